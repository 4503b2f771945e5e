//! Finds the paths in the tree that the host's git would run or obey, and those that are on the host's `PATH`.

use std::collections::HashSet;
use std::{env, fs};

use boxhome_fs::{AbsPath, RelPath, casefold, lookup};
use serde::Deserialize;

use super::{is_named_like_a_script, named_paths, resolve_in_tree, scripts_of_interpreters, without_top, words};
use crate::check::UnsafeRules;
use crate::git::{GitConfigEntry, Repo};
use crate::scan::Workspace;
use crate::store;

/// git runs the value of a key whose last part ends in one of these.
const COMMAND_KEYS: [&str; 22] = [
    "askpass",
    "browser",
    "clean",
    "cmd",
    "command",
    "difffilter",
    "driver",
    "editor",
    "external",
    "fsmonitor",
    "gitproxy",
    "helper",
    "pager",
    "path",
    "process",
    "program",
    "receivepack",
    "smtpserver",
    "smudge",
    "textconv",
    "tunnel",
    "uploadpack",
];
/// The keys that name a file which git reads rules from.
const FILE_KEYS: [&str; 3] = ["core.attributesfile", "core.excludesfile", "gpg.ssh.allowedsignersfile"];
/// The hooks of githooks(5).
const HOOKS: [&str; 28] = [
    "applypatch-msg",
    "commit-msg",
    "fsmonitor-watchman",
    "p4-changelist",
    "p4-post-changelist",
    "p4-pre-submit",
    "p4-prepare-changelist",
    "post-applypatch",
    "post-checkout",
    "post-commit",
    "post-index-change",
    "post-merge",
    "post-receive",
    "post-rewrite",
    "post-update",
    "pre-applypatch",
    "pre-auto-gc",
    "pre-commit",
    "pre-merge-commit",
    "pre-push",
    "pre-rebase",
    "pre-receive",
    "prepare-commit-msg",
    "proc-receive",
    "push-to-checkout",
    "reference-transaction",
    "sendemail-validate",
    "update",
];
/// The files that hook managers other than Lefthook read.
const MANAGER_FILES: [&str; 6] = [
    ".pre-commit-config.yaml",
    ".pre-commit-config.yml",
    "prek.toml",
    ".overcommit.yml",
    ".local-overcommit.yml",
    ".git-hooks",
];

pub fn unsafe_rules(workspace: &Workspace<'_>) -> UnsafeRules {
    let (endpoint, top) = (workspace.endpoint, &workspace.tree.path);
    let repos = || workspace.repos.iter().chain(&workspace.enclosing);
    let mut named: HashSet<_> = repos().flat_map(paths_used_by).chain(endpoint.state_dir().ok()).collect();
    named.extend(endpoint.environment.git_settings(endpoint.home.as_ref()).files);

    let dirs = endpoint.environment.get("PATH").into_iter().flat_map(env::split_paths);
    let search_path: Vec<_> = dirs.map(|dir| top.join(dir)).collect();
    let searched = resolve_in_tree(endpoint, top, &search_path);
    let listed = search_path.iter().filter(|_| !searched.is_empty()).filter_map(|dir| fs::read_dir(dir).ok());
    let listed: Vec<_> = listed.flatten().flatten().collect();
    let programs = listed.iter().filter_map(|entry| RelPath::new(entry.file_name().as_encoded_bytes()).ok());
    // One of git's own programs may be a symlink to anywhere in the tree.
    let is_git_program =
        |entry: &&fs::DirEntry| entry.file_name().as_encoded_bytes().split(|&byte| byte == b'-').next() == Some(b"git");
    let git_programs = listed.iter().filter(is_git_program).filter_map(|entry| AbsPath::new(entry.path()));
    named.extend(git_programs.filter(|path| path.is_symlink()));
    let git_dirs: Vec<_> = repos().flat_map(|repo| [repo.git_dir.clone(), repo.common_dir.clone()]).collect();
    UnsafeRules {
        obeyed: without_top(resolve_in_tree(endpoint, top, &Vec::from_iter(named))),
        git_dirs: without_top(resolve_in_tree(endpoint, top, &git_dirs)),
        programs: programs.map(|name| casefold::fold_path(&name)).collect(),
        searched,
    }
}

fn paths_used_by(repo: &Repo<'_>) -> Vec<AbsPath> {
    let mut hook_dirs = vec![repo.common_dir.join("hooks")];
    let mut paths = vec![repo.git_dir.clone(), repo.common_dir.clone(), repo.top.join(".lfsconfig")];
    for setting in &repo.settings {
        let (key, value) = (&setting.key[..], &setting.value);
        paths.extend(setting.file.clone());
        if key == "core.hookspath" || key == "init.templatedir" {
            hook_dirs.push(repo.path_in(&repo.top, value));
        } else if key.starts_with("include") {
            let dir = setting.file.as_ref().and_then(AbsPath::parent);
            paths.extend(dir.map(|dir| repo.path_in(&dir, value)));
        } else if FILE_KEYS.contains(&key) {
            paths.push(repo.path_in(&repo.top, value));
        } else if is_command(setting) {
            paths.extend(programs_in(repo, value, key.starts_with("alias.")));
        }
    }
    let mut has_hooks = repo.settings.iter().any(|setting| setting.key.starts_with("hook."));
    for dir in hook_dirs {
        // Husky's hooks run those of the directory above.
        let above = dir.parent().filter(|_| dir.ends_with("_"));
        has_hooks |= HOOKS.iter().any(|hook| dir.join(hook).exists());
        for dir in above.into_iter().chain([dir]) {
            // Each hook may be a symlink into the tree. In the tree's top directory, only the hooks are protected.
            paths.extend(HOOKS.map(|hook| dir.join(hook)));
            if fs::canonicalize(&dir).is_ok_and(|real| repo.top.starts_with(real)) {
                continue;
            }
            paths.extend(store::names_in(&dir).map(|name| dir.join(name)));
            paths.push(dir);
        }
    }
    if has_hooks {
        paths.extend(MANAGER_FILES.map(|name| repo.top.join(name)));
        paths.extend(lefthook_files(&repo.top));
    }
    paths
}

fn is_command(setting: &GitConfigEntry) -> bool {
    let (section, name) = setting.section_and_name();
    COMMAND_KEYS.iter().any(|ending| name.ends_with(ending)) || section == "pager" || setting.value.starts_with(b"!")
}

/// Returns the files that a command line names, or would name if the box created them. An alias may read any file of
/// the project, so for an alias only programs count.
fn programs_in(repo: &Repo<'_>, line: &[u8], is_alias: bool) -> Vec<AbsPath> {
    // A value may also be one path with spaces in it, or quote such a path.
    let quoted = shlex::bytes::split(line.strip_prefix(b"!").unwrap_or(line)).unwrap_or_default();
    let spaced = quoted.iter().map(Vec::as_slice).chain([line]).map(|word| repo.path_in(&repo.top, word));
    let mut paths: Vec<_> = spaced.filter(|path| path.is_file()).collect();
    for word in words(line) {
        let could_be_made = |path: &AbsPath| !path.exists() && (word.contains(&b'/') || is_named_like_a_script(path));
        let named = named_paths(&repo.top, word).chain([repo.path_in(&repo.top, word)]);
        paths.extend(named.filter(|path| path.is_file() || could_be_made(path)));
    }
    paths.retain(|path| !is_alias || !path.exists() || lookup::is_executable(path) || is_named_like_a_script(path));
    let scripts = scripts_of_interpreters(line).flat_map(|word| named_paths(&repo.top, word));
    paths.extend(scripts.filter(|path| !path.is_dir()));
    paths
}

/// The keys of Lefthook's settings that name further files.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lefthook {
    extends: Vec<String>,
    rc: Option<String>,
    source_dir: Option<String>,
    source_dir_local: Option<String>,
}

/// Returns every path that Lefthook reads settings from, its script directories, and the paths that its current
/// settings name. A path may be a glob.
fn lefthook_files(top: &AbsPath) -> HashSet<AbsPath> {
    let stems = ["lefthook", ".lefthook", ".config/lefthook"].map(|name| [name.to_string(), format!("{name}-local")]);
    let files =
        |stem: &String| ["yml", "yaml", "toml", "json", "jsonc"].map(|ending| top.join(format!("{stem}.{ending}")));
    let mut unread: Vec<_> = stems.iter().flatten().flat_map(files).collect();
    let mut paths: HashSet<_> =
        stems.iter().flatten().filter(|stem| stem.starts_with('.')).map(|stem| top.join(stem)).collect();
    while let Some(file) = unread.pop() {
        if !paths.insert(file.clone()) || !file.is_file() {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap_or_default();
        let is_toml = file.extension().is_some_and(|extension| extension == "toml");
        let parsed = if is_toml { toml::from_str(&text).ok() } else { serde_saphyr::from_str(&text).ok() };
        let Lefthook { extends, rc, source_dir, source_dir_local } = parsed.unwrap_or_default();
        unread.extend(extends.iter().map(|named| top.join(named)));
        paths.extend([rc, source_dir, source_dir_local].iter().flatten().map(|named| top.join(named)));
    }
    paths
}
