//! What a pull never writes or deletes: anything through which the box could make the host's git run a program or
//! take the place of one, and any link that leads out of the tree or into a git folder.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::{env, fs};

use super::git::Repo;
use super::items;
use super::tree::Tree;
use crate::access::trail::Reached;
use crate::model::entry::{Body, Entry, Name, RelPath, Stamp};
use crate::model::name::AbsPath;
use crate::model::view::Kind;
use crate::process::lookup;
use crate::tree::case::folded;
use crate::wire::workspace::{Change, Item, State};

const MOST_LINKS: usize = 40;
/// The last parts of the keys whose values git runs.
const COMMANDS: [&str; 18] = [
    "askpass",
    "clean",
    "cmd",
    "command",
    "defaultkeycommand",
    "difffilter",
    "driver",
    "editor",
    "external",
    "fsmonitor",
    "gitproxy",
    "helper",
    "pager",
    "process",
    "program",
    "smudge",
    "sshcommand",
    "textconv",
];

/// With these in it, git takes a folder for a repository.
const PARTS: [&str; 4] = ["head", "objects", "refs", "commondir"];

pub struct Guard<'g> {
    theirs: &'g [Item],
    /// Folded paths that the host's git runs or obeys, and the links on the way to them.
    obeyed: Vec<RelPath>,
    /// The folders of the host's PATH, and those of them that are in the tree, folded.
    search_path: Vec<AbsPath>,
    searched: Vec<RelPath>,
    /// What is about to be written and could be part of a git folder, folded.
    parts: HashSet<String>,
    bare: HashMap<RelPath, bool>,
}

/// In any spelling that HFS+, APFS, NTFS or FAT takes for it.
fn is_git_folder(name: &str) -> bool {
    let is_it =
        |part: &str| matches!(part.split(':').next().unwrap_or(part).trim_end_matches([' ', '.']), ".git" | "git~1");
    name.split('\\').any(is_it)
}

fn has_git_folder(path: &RelPath) -> bool {
    folded(path).split('/').any(is_git_folder)
}

fn obeyed_by(repo: &Repo<'_>) -> Vec<AbsPath> {
    let mut hooks = vec![repo.common.join("hooks")];
    let mut paths = vec![repo.own.clone(), repo.common.clone(), repo.top.join(".lfsconfig")];
    for setting in &repo.settings {
        let (key, value) = (&setting.key, &setting.value);
        let (section, name) = (key.split('.').next().unwrap_or_default(), key.rsplit('.').next().unwrap_or_default());
        paths.extend(setting.file.clone());
        if key == "core.hookspath" || key == "init.templatedir" {
            hooks.push(repo.path_in(&repo.top, value));
        } else if section.starts_with("include") {
            paths.extend(setting.file.as_ref().and_then(AbsPath::parent).map(|folder| repo.path_in(&folder, value)));
        } else if COMMANDS.contains(&name) || section == "pager" || (section == "alias" && value.starts_with(b"!")) {
            let words = shlex::bytes::split(value.strip_prefix(b"!").unwrap_or(value)).unwrap_or_default();
            let named = words.iter().map(|word| (word.contains(&b'/'), repo.path_in(&repo.top, word)));
            paths.extend(
                named
                    .filter(|(is_a_path, path)| path.is_file() || (*is_a_path && !path.exists()))
                    .map(|(_, path)| path),
            );
        }
    }
    for folder in hooks {
        // Each may be a link into the tree.
        let entries: Vec<_> =
            fs::read_dir(&folder).into_iter().flatten().flatten().map(|hook| folder.join(hook.file_name())).collect();
        // Husky's hooks run those of the folder above, and the hooks of these managers what their files say.
        paths.extend(folder.parent().filter(|_| folder.ends_with("_")));
        if entries.iter().any(|hook| hook.extension().is_none()) {
            let files =
                [".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml", ".overcommit.yml"];
            paths.extend(files.map(|name| repo.top.join(name)));
        }
        match folder == repo.top {
            true => paths.extend(
                ["pre-commit", "post-commit", "post-merge", "post-checkout", "pre-push"].map(|hook| folder.join(hook)),
            ),
            false => paths.extend(entries.into_iter().chain([folder])),
        }
    }
    paths
}

fn folded_path(path: &RelPath) -> RelPath {
    RelPath::new(folded(path).as_bytes()).unwrap_or_default()
}

/// Where some paths lead and the links on their way, as far as those are in the tree. They are folded.
fn in_tree<'p>(tree: &Tree<'_>, paths: impl IntoIterator<Item = &'p AbsPath>) -> Vec<RelPath> {
    let inside = |path: AbsPath| RelPath::new(path.strip_prefix(&tree.path).ok()?.as_os_str().as_bytes()).ok();
    let mut found = Vec::new();
    for trail in paths.into_iter().filter_map(|path| Reached::resolve(tree.site.view, path).ok()) {
        let links = (0..trail.steps.len()).filter(|&step| trail.steps[step].inode.kind == Kind::Link);
        let paths = links.map(|link| trail.path_of(link)).chain([trail.physical()]).filter_map(inside);
        found.extend(paths.map(|path| folded_path(&path)));
    }
    found
}

impl<'g> Guard<'g> {
    pub fn new(tree: &Tree<'_>, theirs: &'g [Item]) -> Self {
        let site = tree.site;
        let own = site.environment.git_settings(site.home.as_ref()).files.into_iter().chain(site.state_folder().ok());
        let named: HashSet<_> = tree.repos.iter().chain(&tree.around).flat_map(obeyed_by).chain(own).collect();
        let obeyed = in_tree(tree, &named).into_iter().filter(|path| !path.is_empty()).collect();
        let folders = site.environment.get("PATH").into_iter().flat_map(env::split_paths);
        let search_path: Vec<_> = folders.map(|folder| tree.path.join(folder)).collect();
        let searched = in_tree(tree, &search_path);
        Self { theirs, obeyed, search_path, searched, parts: HashSet::new(), bare: HashMap::new() }
    }

    /// Takes note of what is about to be written. A box need not list the folders that its files lie in.
    pub fn expect<'c>(&mut self, changes: impl Iterator<Item = &'c Change>) {
        for name in changes.map(|change| folded_path(change.place())) {
            let parts = name.steps().filter(|(step, _)| PARTS.iter().any(|part| step == part));
            self.parts.extend(parts.map(|(_, end)| folded(&name.up_to(end))));
        }
        self.bare.clear();
    }

    pub fn objection(&mut self, tree: &mut Tree<'_>, change: &Change) -> Option<&'static str> {
        let (path, is_folder) = (change.place(), change.to.as_ref().or(change.from.as_ref()) == Some(&State::Folder));
        let name = folded_path(path);
        // The top has the workspace's own files too, so there only git's are withheld.
        let is_gits = |(step, _): (&OsStr, _)| PARTS.iter().chain(&["config", "hooks"]).any(|part| step == *part);
        let top = name.steps().take(1).any(is_gits).then(RelPath::default);
        let mut folders = top.into_iter().chain(items::above(path)).chain(is_folder.then(|| path.clone()));
        if has_git_folder(path) {
            Some("it is, or lies in, something that a filesystem may take for `.git`")
        } else if self.obeyed.iter().any(|obeyed| name.is_in(obeyed) || (!is_folder && obeyed.is_in(&name))) {
            Some("git on this machine would run it or obey it; read it in the box, and copy it by hand if it is right")
        } else if self.shadows_a_program(&name, change) {
            Some("it would be on your PATH, and be run in place of a program of this machine")
        } else if folders.any(|folder| self.is_bare(tree, folder)) {
            Some("it is part of an embedded bare repository, whose settings git would obey in that folder")
        } else if matches!(&change.to, Some(State::Link(target)) if !self.stays_inside(tree, path, target)) {
            Some("it is a link that may lead out of the workspace, or into `.git`")
        } else {
            None
        }
    }

    /// As in a virtual environment that is active. The pull itself runs git, and the box's client next time.
    fn shadows_a_program(&self, name: &RelPath, Change { from, to, .. }: &Change) -> bool {
        let runs = |state: &_| matches!(state, &Some(State::Link(_) | State::File { is_executable: true, .. }));
        let (folder, program) = name.split();
        let is_gits = program == "git" || program.as_bytes().starts_with(b"git-");
        let is_taken = || self.search_path.iter().any(|other| lookup::is_executable(&other.join(program)));
        (matches!(to, Some(State::Link(_))) && self.searched.iter().any(|searched| searched.is_in(name)))
            || (runs(to) && self.searched.contains(&folder) && (is_gits || (!runs(from) && is_taken())))
    }

    /// Whether git would take a folder for a repository, with what both sides have in it.
    fn is_bare(&mut self, tree: &mut Tree<'_>, folder: RelPath) -> bool {
        let parts = &self.parts;
        *self.bare.entry(folder).or_insert_with_key(|folder| {
            let mut has = |name: &str| {
                folder
                    .child(name.as_bytes())
                    .is_ok_and(|path| parts.contains(&folded(&path)) || tree.peek(&path).is_ok())
            };
            has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
        })
    }

    /// Through the host's links and through the box's, since either may be what is there in the end.
    fn stays_inside(&self, tree: &mut Tree<'_>, path: &RelPath, target: &[u8]) -> bool {
        let mut pending = VecDeque::from([(path.clone(), target.to_vec(), RelPath::default())]);
        for _ in 0..MOST_LINKS {
            let Some((link, target, rest)) = pending.pop_front() else { return true };
            let (name, stamp) = (Name { top: 0, path: link.clone() }, Stamp { mode: 0, modified: 0 });
            if (Entry { name, body: Body::Link(target.clone()), stamp }).leads_out() {
                return false;
            }
            let step = |at: RelPath, part: &[u8]| if part == b".." { Ok(at.split().0) } else { at.child(part) };
            let Ok(end) = target.split(|&byte| byte == b'/').try_fold(link.split().0, step).map(|end| end.join(&rest))
            else {
                return false;
            };
            if has_git_folder(&end)
                || items::above(&end)
                    .chain([end.clone()])
                    .any(|folder| tree.repos.iter().any(|repo| repo.common == tree.path.join(&folder)))
            {
                return false;
            }
            for step in items::above(&end).chain([end.clone()]).filter(|step| !step.is_empty()) {
                let theirs = items::find(self.theirs, &step).cloned();
                let ours =
                    tree.peek(&step).is_ok_and(|found| found.kind == Kind::Link).then(|| tree.look(&step)).flatten();
                for state in ours.iter().chain(theirs.iter().filter(|theirs| Some(*theirs) != ours.as_ref())) {
                    if let State::Link(target) = state {
                        pending.push_back((step.clone(), target.clone(), end.below(&step).unwrap_or_default()));
                    }
                }
            }
        }
        false
    }
}
