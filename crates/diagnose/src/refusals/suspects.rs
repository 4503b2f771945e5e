//! Lists the actions and the paths that a printed refusal may stand for. A message rarely says all that its call did.

use std::path::{Path, PathBuf};
use std::{fs, iter};

use boxhome_fs::AbsPath;
use boxhome_fs::access::WRITE;
use libc::{EPERM, EROFS};

use super::message::{Attempt, PrintedRefusal, unescaped};
use super::shell_line::{ShellLine, is_from_shell, speaker};
use crate::checks::observed::FileAction;

/// How many paths are tried for one refusal. git keeps its objects in 258 directories.
pub const MAX_PATHS: usize = 300;
pub const CREATE: FileAction = FileAction::Write { creates: true, reads: false };

/// One action on one path that a message may stand for.
pub struct Suspect {
    pub path: AbsPath,
    pub action: FileAction,
}

/// Returns what a message may stand for, the likeliest first.
pub fn suspects(refusal: &PrintedRefusal<'_>, shell: &ShellLine<'_>, dirs: &[AbsPath]) -> Vec<Suspect> {
    let mut suspects = Vec::new();
    for (index, &word) in refusal.paths.iter().rev().take(2).enumerate() {
        // Of two paths, the first is a source, which only a rename changes.
        let attempt = if index == 0 || refusal.attempt == Attempt::Rename { refusal.attempt } else { Attempt::Read };
        let actions = actions(attempt, refusal, word, shell);
        let spellings = unescaped(word).into_iter().chain([word.into()]);
        for path in spellings.flat_map(|name: PathBuf| places(&name, attempt, dirs)) {
            suspects.extend(expand(path, attempt, &actions));
        }
    }
    suspects
}

/// Returns the actions that an attempt on `word` may have been, the likeliest first.
fn actions(attempt: Attempt, refusal: &PrintedRefusal<'_>, word: &str, shell: &ShellLine<'_>) -> Vec<FileAction> {
    // A shell has one message for a program that it cannot start and for a file that it cannot redirect to.
    let may_be_program = is_from_shell(refusal.line) || speaker(refusal.line) == "make";
    let is_program = shell.runs(word) || word.starts_with("./") || word.contains("bin/");
    vec![match attempt {
        Attempt::Unstated if refusal.errno == EROFS || shell.written().contains(&word) => CREATE,
        Attempt::Unstated if refusal.errno == EPERM => return vec![FileAction::Chmod, CREATE, FileAction::Remove],
        Attempt::Unstated if may_be_program && is_program => return vec![FileAction::Execute, FileAction::Read],
        Attempt::Unstated => return vec![FileAction::Read, CREATE, FileAction::Remove],
        Attempt::Read => FileAction::Read,
        Attempt::Enter => FileAction::Chdir,
        Attempt::Write | Attempt::WriteDatabase => CREATE,
        Attempt::MakeDir => FileAction::MakeDir,
        Attempt::Remove => FileAction::Remove,
        Attempt::Rename => FileAction::Rename,
        Attempt::Chmod => FileAction::Chmod,
        Attempt::Chown => FileAction::Chown,
        Attempt::SetTimes => FileAction::SetAttrs,
        Attempt::Execute => FileAction::Execute,
        Attempt::Connect => FileAction::Connect,
        Attempt::AddGitObject => FileAction::Access(WRITE),
        Attempt::TrustRepository => FileAction::GitTrust,
    }]
}

/// Returns the paths that a word of a message may mean.
fn places(word: &Path, attempt: Attempt, dirs: &[AbsPath]) -> Vec<AbsPath> {
    if let Some(path) = AbsPath::new(word) {
        return vec![path];
    }
    // git names its files from the top of the worktree.
    let top = iter::successors(Some(dirs[0].clone()), AbsPath::parent).find(|dir| dir.join(".git").exists());
    let starts = top.iter().filter(|_| word.starts_with(".git")).chain(dirs);
    // Where the parent is missing, the program would have got ENOENT, so it ran in another directory.
    let has_parent = |path: &AbsPath| path.parent().is_none_or(|dir| dir.try_exists().unwrap_or(true));
    starts.map(|dir| dir.join(word)).filter(|path| attempt == Attempt::MakeDir || has_parent(path)).collect()
}

/// Returns each action on a path, and on the other paths that the attempt involves.
pub fn expand(path: AbsPath, attempt: Attempt, actions: &[FileAction]) -> Vec<Suspect> {
    let related: Vec<_> = match attempt {
        Attempt::WriteDatabase => {
            let beside = |suffix: &str| AbsPath::root().join(format!("{}{suffix}", path.display()));
            ["-journal", "-wal", "-shm"].map(beside).into()
        }
        Attempt::AddGitObject => children(&path).filter(|child| child.is_dir()).collect(),
        Attempt::TrustRepository => vec![path.join(".git")],
        _ => Vec::new(),
    };
    let suspect = |path: &AbsPath, action: FileAction| match path.parent() {
        // A symlink is removed or renamed in its own directory, wherever it leads.
        Some(dir) if (action.removes() || action == FileAction::Rename) && path.is_symlink() => {
            Suspect { path: dir, action: FileAction::Access(WRITE) }
        }
        _ => Suspect { path: path.clone(), action },
    };
    let paths = iter::once(&path).chain(&related);
    paths.flat_map(|path| actions.iter().map(move |&action| suspect(path, action))).collect()
}

pub fn children(dir: &AbsPath) -> impl Iterator<Item = AbsPath> {
    fs::read_dir(dir).into_iter().flatten().flatten().take(MAX_PATHS).map(move |entry| dir.join(entry.file_name()))
}
