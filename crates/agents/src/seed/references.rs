//! Finds what a settings or Markdown file refers to, by the rules of its profile.

use std::fs;
use std::sync::LazyLock;

use boxhome_copy::Endpoint;
use boxhome_diagnose::contract::key_rule::{KeyMeaning, KeyRule, matches_pattern};
use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::AbsPath;

use super::dependencies::{Dependency, DependencySearch, SentAs};
use super::document::{ConfigValue, KeyPath, KeyStep};
use super::places::normalized;
use super::rules::{self, RuleSet};
use crate::pattern::{Regex, pattern};

/// Programs that only make a sound or show a message. A hook that needs one of them guards nothing.
const NOTIFIERS: [&str; 9] =
    ["afplay", "say", "osascript", "terminal-notifier", "notify-send", "paplay", "aplay", "pw-play", "powershell.exe"];
/// Values that switch a setting on or off, in place of a command or a path.
const SWITCHES: [&str; 10] = ["", "0", "1", "true", "false", "yes", "no", "on", "off", "none"];

/// A value that works in a box only if its dependencies are there.
#[derive(Debug)]
pub struct Reference {
    /// The value's key. It is empty in a Markdown file.
    pub key: KeyPath,
    /// The keys that are left out if a dependency is missing.
    pub entries: Vec<KeyPath>,
    pub is_guard: bool,
    /// Whether the value is a shell line.
    pub is_shell: bool,
    /// A relative path as it is spelled, and the file that it names on the host.
    pub relative: Option<(String, AbsPath)>,
    pub dependencies: Vec<Dependency>,
}

/// One file of the host that is searched for references.
pub struct ReferenceSearch<'a> {
    pub endpoint: &'a Endpoint<'a>,
    pub profile: &'static Profile,
    /// The file's path as its tool spells it, and with its symlinks resolved.
    pub path: &'a AbsPath,
    pub physical: &'a AbsPath,
    /// The project, if the box has no directory for it, so that a rule about its paths cannot be rewritten.
    pub unmapped_project: Option<&'a AbsPath>,
}

impl Reference {
    fn new(dependencies: Vec<Dependency>, is_guard: bool) -> Self {
        let is_notifier = |dependency: &Dependency| match dependency {
            Dependency::Program(name) => NOTIFIERS.contains(&&name[..]),
            Dependency::ProgramAt(path) => NOTIFIERS.iter().any(|name| path.ends_with(name)),
            _ => false,
        };
        let has_script = dependencies.iter().any(|dependency| matches!(dependency, Dependency::Sent(..)));
        let is_guard = is_guard && (has_script || !dependencies.iter().any(is_notifier));
        // A script that also notifies the user still does its work without that.
        let dependencies = dependencies.into_iter().filter(|one| !(is_guard && is_notifier(one))).collect();
        Self { key: Vec::new(), entries: Vec::new(), is_guard, is_shell: false, relative: None, dependencies }
    }
}

impl ReferenceSearch<'_> {
    fn dependency_search(&self, sends_scripts: bool) -> DependencySearch<'_> {
        let dir = self.path.parent().unwrap_or_else(AbsPath::root);
        let is_subdirectory = dir.ends_with("hooks") || dir.to_string_lossy().ends_with("-plugin");
        DependencySearch::new(self.endpoint, if is_subdirectory { dir.parent() } else { Some(dir) }, sends_scripts)
    }

    pub fn in_settings(&self, document: &ConfigValue) -> Vec<Reference> {
        let (rules, mut found) = (RuleSet::for_file(self.profile, self.path), Vec::new());
        rules::visit(document, &mut |key, value| {
            let before = found.len();
            if let Some(rule) = rules.whole_value_rule(key) {
                found.extend(self.apply(rule, document, key, value));
            }
            if let ConfigValue::Text(text) = value {
                for (rule, part) in rules.parts(key, text) {
                    found.extend(self.apply(rule, document, key, &ConfigValue::Text(part)));
                }
            }
            found.len() == before
        });
        found
    }

    fn apply(&self, rule: &KeyRule, document: &ConfigValue, key: &[KeyStep], value: &ConfigValue) -> Option<Reference> {
        let impossible = |why: &str| vec![Dependency::Impossible(why.into())];
        let text = value.text().map(str::trim);
        let first_word = text.and_then(|text| text.split_whitespace().next()).unwrap_or_default();
        let table = document.at(key.split_last()?.1);
        let holds = |(name, wanted)| table.and_then(|table| table.get(name)?.text()) == Some(wanted);
        let applies = rule.when.as_ref().and_then(|when| when.split_once('=')).is_none_or(holds);
        if !applies || rule.except.iter().any(|builtin| builtin == first_word) {
            return None;
        }
        let is_off = text.is_some_and(|text| ["", "0", "false", "no", "off"].contains(&&text.to_lowercase()[..]));
        let is_switch = text.is_some_and(|text| SWITCHES.contains(&&text.to_lowercase()[..]));
        let (mut relative, mut is_shell) = (None, false);
        let dependencies = match rule.is {
            KeyMeaning::Projects | KeyMeaning::Project => return None,
            KeyMeaning::Script | KeyMeaning::Program if !is_switch => {
                let mut search = self.dependency_search(rule.is == KeyMeaning::Script);
                is_shell = add_command(&mut search, rule, value, table)?;
                search.found
            }
            _ if is_off || text.is_none() => return None,
            KeyMeaning::HostOnly => impossible("it needs a key or a keychain of this machine"),
            KeyMeaning::Switch => rule.programs.iter().cloned().map(Dependency::Program).collect(),
            _ if is_switch => return None,
            KeyMeaning::Proxy => vec![Dependency::Port(loopback_port(text?)?)],
            KeyMeaning::Rule => {
                let project =
                    self.unmapped_project.filter(|project| rules::mentions(text.unwrap_or_default(), project))?;
                impossible(&format!("it is about {project}, which has not been pushed to this box"))
            }
            _ => {
                let spelled = text?.trim_start_matches("unix://");
                let path = match self.dependency_search(false).path(spelled) {
                    Some(path) => path,
                    None if rule.project_relative || spelled.contains([':', '$', '@', '{']) => return None,
                    None if spelled.starts_with(['!', '-', '+']) => return None,
                    None => relative.insert((spelled.to_owned(), self.beside(spelled))).1.clone(),
                };
                self.path_dependencies(rule.is, path)
            }
        };
        let entries = rules::entries(rule, document, key);
        Some(Reference { key: key.into(), entries, is_shell, relative, ..Reference::new(dependencies, rule.guard) })
    }

    fn path_dependencies(&self, meaning: KeyMeaning, path: AbsPath) -> Vec<Dependency> {
        match meaning {
            KeyMeaning::File => {
                expand_glob(path).into_iter().map(|path| Dependency::Sent(path, SentAs::Data)).collect()
            }
            KeyMeaning::Include => vec![Dependency::Sent(path, SentAs::Settings)],
            KeyMeaning::Scripts => {
                let mut search = self.dependency_search(true);
                search.add_scripts_in(path);
                search.found
            }
            KeyMeaning::Directory => vec![Dependency::Directory(path)],
            _ => vec![Dependency::Path(path)],
        }
    }

    /// Resolves a path relative to this file. If the file is a symlink, the one beside its target is the second choice.
    fn beside(&self, spelled: &str) -> AbsPath {
        let [first, second] = [self.path, self.physical].map(|file| normalized(&file.join(".."), spelled));
        if !first.exists() && second.exists() { second } else { first }
    }

    /// Finds the imports of an instructions file, which are written `@PATH` anywhere outside code.
    pub fn imports(&self, markdown: &str) -> Vec<Reference> {
        static IMPORT: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?s:```.*?```)|`[^`\n]*`|(?:^|\s|\xEF\xBB\xBF)@((?:\\ |[^\s\\#`])+)"));
        let import = |spelled: &[u8]| {
            let spelled = str::from_utf8(spelled).ok()?;
            let unescaped = spelled.replace("\\ ", " ");
            let absolute = self.dependency_search(false).path(&unescaped);
            // Unlike a setting, an import in a file that is a symlink starts at the symlink's target.
            let beside_target =
                || Some(normalized(&self.physical.join(".."), &unescaped)).filter(|path| path.is_file());
            let path = absolute.clone().or_else(beside_target).unwrap_or_else(|| self.beside(&unescaped));
            let relative = absolute.is_none().then(|| (spelled.into(), path.clone()));
            // Any other word after `@` is a person or a package.
            let dependency = path.is_file().then_some(Dependency::Sent(path, SentAs::Instructions))?;
            Some(Reference { relative, ..Reference::new(vec![dependency], false) })
        };
        IMPORT.captures_iter(markdown.as_bytes()).filter_map(|found| import(found.get(1)?.as_bytes())).collect()
    }

    /// Finds the hooks that a skill or a subagent declares in its front matter.
    pub fn front_matter_hooks(&self, markdown: &str) -> Vec<Reference> {
        let hook = |line: &str| {
            let value = line.trim_start_matches([' ', '-']).strip_prefix("command:")?.trim();
            let unquoted = value.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).map(String::from);
            let line = unquoted.or_else(|| serde_json::from_str(value).ok()).unwrap_or_else(|| value.into());
            let mut search = self.dependency_search(true);
            search.add_line(&line);
            Some(Reference::new(search.found, true))
        };
        front_matter_hook_lines(markdown).filter_map(hook).collect()
    }
}

/// Returns the lines below the key `hooks` of a Markdown file's front matter.
pub fn front_matter_hook_lines(markdown: &str) -> impl Iterator<Item = &str> {
    let mut lines = markdown.trim_start_matches('\u{feff}').lines().map(str::trim_end);
    let has_front_matter = lines.next() == Some("---");
    let hooks = lines.take_while(move |line| has_front_matter && *line != "---").skip_while(|line| *line != "hooks:");
    hooks.skip(1).take_while(|line| line.is_empty() || line.starts_with(' '))
}

/// Adds the command that a value holds, and returns whether it is a shell line. A table's `args` complete the command.
fn add_command(
    search: &mut DependencySearch<'_>,
    rule: &KeyRule,
    value: &ConfigValue,
    table: Option<&ConfigValue>,
) -> Option<bool> {
    let texts =
        |list: &ConfigValue| Some(list.elements()?.iter().filter_map(|word| Some(word.text()?.into())).collect());
    let arguments: Option<Vec<String>> = table.and_then(|table| texts(table.get("args")?));
    match (value, arguments) {
        (ConfigValue::Array(_), _) => search.add_command(&texts(value)?),
        (ConfigValue::Text(program), Some(arguments)) if !arguments.is_empty() => {
            search.add_command(&[vec![program.clone()], arguments].concat())
        }
        (ConfigValue::Text(line), _) => {
            // git marks a shell line with `!`.
            let line = line.trim_start();
            let prefix = if line.starts_with(['!', '/', '~']) { "" } else { &rule.prefix };
            search.add_line(&format!("{prefix}{}", line.trim_start_matches('!')));
            return Some(search.path(line).is_none_or(|path| !path.is_file()) || rule.guard);
        }
        _ => return None,
    }
    Some(false)
}

/// Returns the port of an address on the loopback interface.
fn loopback_port(address: &str) -> Option<u16> {
    let authority = address.rsplit("://").next()?.split('/').next()?.rsplit('@').next()?;
    let (host, port) = authority.rsplit_once(':')?;
    (["localhost", "[::1]"].contains(&host) || host.starts_with("127.")).then(|| port.parse().ok())?
}

/// Returns the files that match a path with `*` in its last name. For a glob further up, it is the directory above that.
fn expand_glob(path: AbsPath) -> Vec<AbsPath> {
    let has_glob = |path: &AbsPath| path.to_string_lossy().contains('*');
    let Some(dir) = std::iter::successors(Some(path.clone()), AbsPath::parent).find(|dir| !has_glob(dir)) else {
        return Vec::new();
    };
    if dir == path || path.parent().as_ref() != Some(&dir) {
        return vec![dir];
    }
    let names = fs::read_dir(&dir).into_iter().flatten().flatten().map(|entry| dir.join(entry.file_name()));
    let glob = path.as_os_str().as_encoded_bytes();
    let mut found: Vec<_> =
        names.filter(|name| matches_pattern(glob, name.as_os_str().as_encoded_bytes(), b'/')).collect();
    found.sort();
    found
}
