//! Reads what a plan and its check need to know about the host besides its listing. Nothing here makes a decision.

pub mod attributes;
pub mod commits;
pub mod git_programs;
mod history;
mod named_programs;
pub mod outgoing;
pub mod settings;
#[cfg(test)]
mod tests;
pub mod uncommitted;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_copy::Endpoint;
use boxhome_fs::{AbsPath, FileKind, RelPath};

pub use self::commits::CommitObserver;
pub use self::git_programs::unsafe_rules;
pub use self::outgoing::FilteredFiles;
pub use self::settings::{incoming_rules, review_rules};
pub use self::uncommitted::{HostWork, LostLines, WorkObserver, committed_entries};
use crate::baseline::PendingChange;
use crate::check::{REPOSITORY_PARTS, unsafe_entry};
use crate::conflict_copy;
use crate::listing::{self, AncestorSearch, SyncSide, folded_path};
use crate::messages::PathState;
use crate::tree::{self, WorkTree};

/// The programs, and the shell and direnv commands, that run the file given as their argument.
const INTERPRETERS: [&str; 16] = [
    "bash",
    "dash",
    "dotenv",
    "dotenv_if_exists",
    "fish",
    "lua",
    "node",
    "perl",
    "php",
    "python",
    "ruby",
    "sh",
    "source",
    "source_env",
    "source_env_if_exists",
    "zsh",
];

/// Looks up paths that the scan skipped, and adds them to the side's unlisted entries.
pub struct UnlistedReader<'t> {
    tree: &'t mut WorkTree,
    unlisted_above: AncestorSearch<()>,
    /// The ignored directories that have been searched for the parts of a repository.
    searched: HashSet<RelPath>,
}

impl<'t> UnlistedReader<'t> {
    pub fn new(tree: &'t mut WorkTree) -> Self {
        Self { tree, unlisted_above: AncestorSearch::default(), searched: HashSet::new() }
    }

    /// Whether the listing cannot tell what is at a path.
    fn is_unseen(&mut self, path: &RelPath) -> bool {
        let SyncSide { items, unlisted, .. } = &self.tree.side;
        let is_unlisted = |path: &RelPath| unlisted.contains_key(path);
        !listing::contains(items, path) && (is_unlisted(path) || self.unlisted_above.any(path, is_unlisted))
    }

    /// Records whether a path exists, without reading its content.
    pub fn peek(&mut self, path: &RelPath) {
        if self.is_unseen(path) && !self.tree.side.unlisted.contains_key(path) {
            let state = match self.tree.stat(path) {
                Ok(inode) if inode.is_dir() => PathState::Dir,
                Err(error) if tree::is_missing(&error) => return,
                _ => PathState::Unknown,
            };
            self.tree.side.unlisted.insert(path.clone(), state);
        }
    }

    /// Records the full state of a path.
    pub fn read(&mut self, path: &RelPath) {
        if self.is_unseen(path) {
            match self.tree.current_state(path).unwrap_or(Some(PathState::Unknown)) {
                Some(state) => self.tree.side.unlisted.insert(path.clone(), state),
                None => self.tree.side.unlisted.remove(path),
            };
        }
    }

    pub fn read_pending(&mut self, pending: &[PendingChange]) {
        for entry in pending {
            self.read(&entry.path);
            entry.copy().into_iter().for_each(|copy| self.read(copy));
        }
    }

    /// Records everything that affects writing the box's version of a path: ancestors, copies and symlink targets.
    pub fn read_for_write(&mut self, path: &RelPath, remote: &SyncSide, label: &str) {
        if self.is_unseen(path) {
            self.read(path);
            let mut dir = path.split().0;
            while self.is_unseen(&dir) && self.searched.insert(dir.clone()) {
                self.peek(&dir);
                let parts = REPOSITORY_PARTS.iter().filter_map(|part| dir.child(part.as_bytes()).ok());
                parts.collect::<Vec<_>>().iter().for_each(|part| self.peek(part));
                dir = dir.split().0;
            }
            for copy in conflict_copy::names(path, label) {
                self.peek(&copy);
                if !self.tree.side.unlisted.contains_key(&copy) {
                    break;
                }
            }
        }
        if let Some(PathState::Symlink(text)) = remote.get(path) {
            let symlinks_at = |step: &RelPath| {
                let theirs = remote.get(step).and_then(symlink_text);
                self.read_symlink(step).into_iter().chain(theirs).collect()
            };
            unsafe_entry::follow_symlink(path, text, symlinks_at, |_| false);
        }
    }

    fn read_symlink(&mut self, path: &RelPath) -> Option<Vec<u8>> {
        if self.is_unseen(path) && self.tree.stat(path).is_ok_and(|inode| inode.kind == FileKind::Symlink) {
            self.read(path);
        }
        self.tree.side.get(path).and_then(symlink_text)
    }
}

fn symlink_text(state: &PathState) -> Option<Vec<u8>> {
    if let PathState::Symlink(text) = state { Some(text.clone()) } else { None }
}

/// Resolves `paths`, and returns the targets and the symlinks on the way that lie in the tree, case-folded.
fn resolve_in_tree(endpoint: &Endpoint<'_>, top: &AbsPath, paths: &[AbsPath]) -> Vec<RelPath> {
    let inside = |path: AbsPath| RelPath::new(path.strip_prefix(top).ok()?.as_os_str().as_bytes()).ok();
    // The box can make a missing directory, and `..` after it then leads back out.
    let spellings = paths.iter().cloned().chain(paths.iter().filter_map(strip_dot_dot));
    spellings.flat_map(|path| endpoint.resolve(&path)).filter_map(inside).map(|path| folded_path(&path)).collect()
}

fn without_top(mut paths: Vec<RelPath>) -> Vec<RelPath> {
    paths.retain(|path| !path.is_empty());
    paths
}

/// Removes each `..` from a path, together with the name before it. Returns `None` if the path has no `..`.
fn strip_dot_dot(path: &AbsPath) -> Option<AbsPath> {
    let step = |at: AbsPath, name: &OsStr| if name == ".." { at.parent().unwrap_or(at) } else { at.join(name) };
    path.iter().any(|name| name == "..").then(|| path.iter().fold(AbsPath::root(), step))
}

/// Yields the first argument that is not an option for each interpreter in a command line.
fn scripts_of_interpreters(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_interpreter = |word: &[u8]| {
        let name = word.rsplit(|&byte| byte == b'/').next().unwrap_or(word);
        let version = name.iter().rev().take_while(|byte| b"0123456789.".contains(byte)).count();
        word == b"." || INTERPRETERS.iter().any(|known| known.as_bytes() == &name[..name.len() - version])
    };
    let words: Vec<_> = words(line).collect();
    let script = |at: usize| {
        let mut arguments = words[at + 1..].iter().take_while(|word| !matches!(**word, b"-c" | b"-e" | b"-m"));
        arguments.find(|word| !word.starts_with(b"-")).copied()
    };
    (0..words.len()).filter(|&at| is_interpreter(words[at])).filter_map(script).collect::<Vec<_>>().into_iter()
}

/// Yields the words of a command line or of a settings file that could be paths.
fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| byte.is_ascii_whitespace() || b"\"'`;&|<>(){}[],=:!\\".contains(byte))
        .filter(|word| !word.is_empty())
}

/// Yields the paths that a word may name, for a command that runs in `dir`. A path after a variable, as in
/// `$PROJECT/run.sh`, is assumed to be in that directory too.
fn named_paths(dir: &AbsPath, word: &[u8]) -> impl Iterator<Item = AbsPath> {
    let after_variable = word.iter().position(|&byte| byte == b'/').filter(|&at| at == 0 || word[0] == b'$');
    let spellings = [Some(word), after_variable.map(|at| &word[at + 1..])].into_iter().flatten();
    spellings.filter(|word| !word.is_empty()).map(|word| dir.join(OsStr::from_bytes(word)))
}

/// Whether a file's name says that an interpreter runs it.
fn is_named_like_a_script(path: &AbsPath) -> bool {
    let extensions =
        ["bash", "cjs", "fish", "js", "lua", "mjs", "mts", "php", "pl", "ps1", "py", "rb", "sh", "ts", "zsh"];
    path.extension().is_some_and(|extension| extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}
