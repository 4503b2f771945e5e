//! Decides which of the subdirectories that a box names are the project's own on the host.

use std::fs;
use std::path::Path;

use boxhome_fs::{AbsPath, RelPath};

use super::agent::Agent;

/// Spells a path as Claude Code does in the name of its directory, on a file system that folds case.
fn flattened(path: &Path) -> String {
    let plain = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
    path.to_string_lossy().encode_utf16().map(plain).collect::<String>().to_ascii_lowercase() + "-"
}

/// Whether `dir` is flattened to the same name as a directory outside the project, as `app/web` is with `app-web`.
fn shares_its_name(top: &AbsPath, dir: &AbsPath) -> bool {
    let (top_name, dir_name) = (flattened(top), flattened(dir));
    let entries = top.ancestors().skip(1).flat_map(fs::read_dir).flatten().flatten();
    entries.map(|entry| entry.path()).any(|other| {
        let name = flattened(&other);
        name.len() > top_name.len() && dir_name.starts_with(&name) && other.is_dir()
    })
}

/// Whether what `agent` keeps for a subdirectory, which need not exist, is kept for this project alone.
pub fn is_own(agent: Agent, top: &AbsPath, subdir: &RelPath) -> bool {
    let dir = top.join(subdir);
    let is_gits = subdir.components().any(|(name, _)| name.eq_ignore_ascii_case(".git"));
    let has_symlink = dir.ancestors().take(subdir.components().count()).any(Path::is_symlink);
    let flattens_paths = matches!(agent, Agent::Claude | Agent::Pi);
    subdir.is_empty() || !(is_gits || has_symlink || (flattens_paths && shares_its_name(top, &dir)))
}

/// Returns the directory in which a conversation of the box's `subdir` is resumed. That is the top of the project if
/// the host has no such directory of its own, as with a worktree.
pub fn resume_dir(agent: Agent, top: &AbsPath, subdir: &RelPath) -> AbsPath {
    let dir = top.join(subdir);
    if dir.is_dir() && dir.to_str().is_some() && is_own(agent, top, subdir) { dir } else { top.clone() }
}
