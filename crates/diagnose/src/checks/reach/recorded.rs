//! Follows the paths that tools record: a virtual environment's Python, an agent's plugins, and browsers.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{AbsPath, Advice, Code, Environment, FileKind, Severity, Uid, account, quote};
use boxhome_privileged::contract::{Contract, Need, Role};
use serde_json::Value;

use super::broken::{BrokenTool, BrokenTools, FollowedPath};
use super::follow::{Obstacle, ObstacleKind, ToolFollower};
use crate::checks::request::VariablePath;
use crate::program::ProgramView;

const MAX_RECORD_BYTES: u64 = 1 << 20;
/// The limit on the plugins in one file, and on the browsers in one cache.
const MAX_ENTRIES: usize = 200;
const ACTIVE_VENV: &str = "VIRTUAL_ENV";
/// Each variable that moves a cache of browsers, with the cache's usual place in a home.
const BROWSER_CACHES: [(&str, &str); 3] = [
    ("PLAYWRIGHT_BROWSERS_PATH", ".cache/ms-playwright"),
    ("PUPPETEER_CACHE_DIR", ".cache/puppeteer"),
    ("CYPRESS_CACHE_FOLDER", ".cache/Cypress"),
];
/// Claude Code's lists of plugins, each with the key that holds a path.
const PLUGIN_LISTS: [(&str, &str); 2] =
    [("plugins/installed_plugins.json", "installPath"), ("plugins/known_marketplaces.json", "installLocation")];

/// Returns the variables that say where tools are installed.
pub fn tool_variables(environment: &Environment) -> Vec<VariablePath> {
    let names = BROWSER_CACHES.iter().map(|&(name, _)| name).chain([ACTIVE_VENV]);
    names
        .filter_map(|name| Some(VariablePath { name: name.into(), path: AbsPath::new(environment.get(name)?)? }))
        .collect()
}

impl<V: ProgramView> ToolFollower<'_, V> {
    /// Checks the tools of a contract. One that operands have narrowed has only the virtual environments in them.
    pub fn check_tools(
        &self,
        contract: &Contract,
        variables: &[VariablePath],
        working_dir: Option<&AbsPath>,
    ) -> Vec<BrokenTool> {
        let paths_of = |role| contract.needs.iter().filter(move |need| need.role == role).map(|need| &need.path);
        let variable = |name: &str| variables.iter().find(|it| it.name == name).map(|it| it.path.clone());
        let on_path = self.search_path.iter().filter_map(AbsPath::parent);
        let active = variable(ACTIVE_VENV).into_iter().chain(on_path).filter(|_| contract.is_whole);
        let projects = paths_of(Role::Writable).chain(working_dir);
        let idle = projects.flat_map(|top| [top.clone(), top.join(".venv"), top.join("venv")]);

        let (mut broken, mut broken_venvs, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for (venv, is_active) in active.map(|venv| (venv, true)).chain(idle.map(|venv| (venv, false))) {
            let physical = self.resolve(&venv).physical_path();
            if seen.insert(physical.clone())
                && let Some(tool) = self.check_venv(&venv, is_active)
            {
                broken.push(tool);
                broken_venvs.push(physical);
            }
        }
        if !contract.is_whole {
            return broken;
        }
        broken.extend(self.check_programs(&broken_venvs));
        let home = paths_of(Role::Home).next();
        for (name, in_home) in BROWSER_CACHES {
            broken.extend(match variable(name) {
                Some(cache) => self.check_browsers(name, &cache),
                None => home.and_then(|home| self.check_usual_browsers(name, home, in_home)),
            });
        }
        let is_claudes =
            |need: &&Need| need.role == Role::Dir && need.tool().is_some_and(|tool| tool.profile == "claude");
        broken.extend(contract.needs.iter().filter(is_claudes).flat_map(|need| self.check_plugins(&need.path)));
        broken
    }

    fn read_record(&self, path: &AbsPath) -> Option<Vec<u8>> {
        let file = self.resolve(path);
        file.is(FileKind::File).then(|| self.view.record(&file.node, MAX_RECORD_BYTES))?
    }

    fn check_venv(&self, venv: &AbsPath, is_active: bool) -> Option<BrokenTool> {
        let config = venv.join("pyvenv.cfg");
        let found = self.resolve(&config);
        // A virtual environment that the user cannot even enter is reported as a directory on PATH or in a tree.
        if !found.is(FileKind::File) || self.user.check_search(&found).is_err() {
            return None;
        }
        let mut pythons = ["bin/python", "bin/python3"].into_iter().map(|name| venv.join(name));
        let python = pythons.find(|path| {
            let resolved = self.resolve(path);
            !resolved.is_missing() || resolved.names_an_entry()
        })?;
        let resolved = self.resolve(&python);
        // A Python that was copied still loads its library from `home`. One behind a symlink may do without.
        let by_home = || {
            let is_copy = resolved.physical_path().starts_with(found.physical_path().parent()?);
            let home = venv_home(&self.read_record(&config)?).filter(|_| is_copy)?;
            let obstacle = self.obstacle_on_the_way(&home, &self.resolve(&home).join(self.view, "."))?;
            Some(Obstacle { named_by: Some(found.physical_path()), ..obstacle })
        };
        let obstacle = self.obstacle_to_running(&python, &resolved).or_else(by_home)?;
        // A mounted project often holds the host's own virtual environment, which nothing in the box uses.
        let is_hosts = !is_active && obstacle.kind == ObstacleKind::Missing;
        let remedy = format!(
            "make the virtual environment again, with a Python that {} can reach. For uv, first set \
             UV_PYTHON_INSTALL_DIR to a directory such as /opt/python",
            self.account
        );
        let action = format!("run {python}, the Python of a virtual environment");
        let severity = if is_hosts { Severity::Warning } else { Severity::Error };
        Some(self.describe(FollowedPath { path: &python, action, remedy, severity }, obstacle))
    }

    /// Checks a cache and the browsers in it. One that is missing is fine, since its tool creates it.
    fn check_browsers(&self, variable: &str, cache: &AbsPath) -> Option<BrokenTool> {
        let dir = self.resolve(cache);
        let names = if dir.is(FileKind::Dir) { self.view.names(&dir.node, |_| true) } else { Vec::new() };
        let browsers = names.iter().filter(|name| !name.as_bytes().starts_with(b".")).take(MAX_ENTRIES);
        let mut paths = [cache.clone()].into_iter().chain(browsers.map(|name| cache.join(name)));
        let obstacle = paths.find_map(|path| {
            self.obstacle_to_reading(&path, &self.resolve(&path)).filter(|it| it.kind != ObstacleKind::Missing)
        })?;
        Some(self.describe_browsers(variable, cache, Severity::Error, obstacle))
    }

    /// Checks the cache in the home. If there is none, root may have installed the browsers into its own.
    fn check_usual_browsers(&self, variable: &str, home: &AbsPath, in_home: &str) -> Option<BrokenTool> {
        let own = home.join(in_home);
        let dir = self.resolve(&home.join(".cache"));
        let has_own = dir.is(FileKind::Dir) && self.view.child(&dir.node, own.file_name()?).is_ok();
        if has_own {
            return self.check_browsers(variable, &own);
        }
        let roots = self.accounts.by_uid(Uid::ROOT)?.home.as_ref()?.join(in_home);
        let resolved = self.resolve(&roots);
        let obstacle = self.obstacle_to_reading(&roots, &resolved).filter(|_| resolved.is_found())?;
        Some(self.describe_browsers(variable, &roots, Severity::Warning, obstacle))
    }

    fn describe_browsers(&self, variable: &str, path: &AbsPath, severity: Severity, obstacle: Obstacle) -> BrokenTool {
        let remedy = format!("set {variable} to a directory such as /opt/browsers, and install the browsers again");
        self.describe(FollowedPath { path, action: format!("use the browsers in {path}"), remedy, severity }, obstacle)
    }

    /// Checks the plugins that are listed in `state`, which is Claude Code's directory.
    fn check_plugins(&self, state: &AbsPath) -> Vec<BrokenTool> {
        let mut broken = BrokenTools::default();
        for (name, key) in PLUGIN_LISTS {
            let (list, mut paths) = (state.join(name), Vec::new());
            let Some(text) = self.read_record(&list) else { continue };
            collect_paths(&serde_json::from_slice(account::trimmed(&text)).unwrap_or_default(), key, &mut paths);
            for path in &paths {
                let Some(obstacle) = self.obstacle_to_reading(path, &self.resolve(path)) else { continue };
                let is_missing = obstacle.kind == ObstacleKind::Missing;
                let followed = FollowedPath {
                    path,
                    action: format!("load {path}, a plugin of Claude Code"),
                    remedy: format!("install the plugin again, as {}", self.account),
                    severity: if is_missing { Severity::Warning } else { Severity::Error },
                };
                let named_by = Some(self.resolve(&list).physical_path());
                let tool = self.describe(followed, Obstacle { named_by, ..obstacle });
                let recorded = path.ancestors().find(|dir| dir.ends_with(".claude")).and_then(AbsPath::new);
                let other = recorded.filter(|dir| {
                    is_missing && self.resolve(dir).physical_path() != self.resolve(state).physical_path()
                });
                broken.add(match other {
                    Some(dir) => as_home_mismatch(tool, &list, state, &dir),
                    None => tool,
                });
            }
        }
        broken.finish("other", "others")
    }
}

/// Rewords a missing plugin of the directory `state`, which was at `recorded` when the plugin was installed.
fn as_home_mismatch(mut tool: BrokenTool, list: &AbsPath, state: &AbsPath, recorded: &AbsPath) -> BrokenTool {
    let (fault, home) = (&mut tool.fault, recorded.parent().unwrap_or_else(AbsPath::root));
    fault.why = format!("{list} records paths under another home, {home}");
    // Rewriting the paths would break the plugins for whoever shares the directory.
    fault.advice = Advice::for_root(format!(
        "mount {state} at {} as well, or give the box a directory of its own and fill it with `boxhome seed`",
        quote(recorded.as_os_str())
    ));
    (fault.code, fault.blocker, fault.diagram) = (Code::HomeMismatch, home, Vec::new());
    tool
}

/// Collects the absolute paths that are the values of `key`, at any depth.
fn collect_paths(value: &Value, key: &str, paths: &mut Vec<AbsPath>) {
    if paths.len() == MAX_ENTRIES {
        return;
    }
    paths.extend(value[key].as_str().and_then(AbsPath::new));
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_paths(item, key, paths)),
        Value::Object(fields) => fields.values().for_each(|field| collect_paths(field, key, paths)),
        _ => {}
    }
}

/// Returns the value of `home` in a `pyvenv.cfg`.
fn venv_home(config: &[u8]) -> Option<AbsPath> {
    config.split(|&byte| byte == b'\n').find_map(|line| {
        let value = account::trimmed(line).strip_prefix(b"home")?.trim_ascii_start().strip_prefix(b"=")?;
        AbsPath::new(OsStr::from_bytes(value.trim_ascii()))
    })
}
