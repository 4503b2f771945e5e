//! Finds the symlinks on the way to a source or a destination, and decides whether they may be followed.

use boxhome_fs::access::{Adversary, Resolution};
use boxhome_fs::{AbsPath, Error, ErrorCode, FileKind, LiveView, Uid, View};

/// Refuses a path through a symlink that `follower` must not follow. For root, that is any symlink that another user
/// could have created. For other users, it is someone else's symlink in a sticky, world-writable directory, which the
/// kernel would refuse too.
pub fn check_symlinks(view: &LiveView, path: &AbsPath, resolved: &Resolution, follower: Uid) -> Result<(), Error> {
    let steps = &resolved.steps;
    let is_foreign = |&step: &usize| {
        let (symlink, dir) = (&steps[step].inode, &steps[steps[step].parent.unwrap_or(0)].inode);
        dir.mode & 0o1002 == 0o1002 && ![follower, dir.uid].contains(&symlink.uid)
    };
    let untrusted = match follower.is_root() {
        true => Adversary::AnyoneButRoot(view.id_map()).planted_symlink(resolved),
        false => symlink_steps(resolved).find(is_foreign),
    };
    let Some(step) = untrusted else { return Ok(()) };
    let (symlink, real) = (resolved.path_of(step), resolved.physical_path());
    Err(ErrorCode::Refused.error(format!(
        "refusing to follow {symlink}, a symlink that another user could have made, on the way to {path}; if you mean \
         {real}, name that"
    )))
}

/// Returns each symlink that a resolution passed through, followed by the path that it reached.
pub fn symlinks_and_target(resolved: &Resolution) -> Vec<AbsPath> {
    symlink_steps(resolved).map(|step| resolved.path_of(step)).chain([resolved.physical_path()]).collect()
}

fn symlink_steps(resolved: &Resolution) -> impl Iterator<Item = usize> {
    (0..resolved.steps.len()).filter(|&step| resolved.steps[step].inode.kind == FileKind::Symlink)
}
