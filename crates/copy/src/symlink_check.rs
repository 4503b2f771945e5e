//! Which symlinks may be followed on the way to a source or a destination.

use boxhome_fs::access::adversary::Adversary;
use boxhome_fs::access::resolve::Resolution;
use boxhome_fs::{AbsPath, Error, ErrorCode, FileKind, LiveView, Uid, View};

/// Refuses a path through a symlink that `follower` must not follow. For root, that is any symlink that another user
/// could have created. For other users, it is someone else's symlink in a sticky, world-writable directory, which the
/// kernel would refuse too.
pub fn check_symlinks(view: &LiveView, path: &AbsPath, resolution: &Resolution, follower: Uid) -> Result<(), Error> {
    let is_foreign = |&step: &usize| {
        let (symlink, dir) =
            (&resolution.steps[step].inode, &resolution.steps[resolution.steps[step].parent.unwrap_or(0)].inode);
        symlink.kind == FileKind::Symlink && dir.mode & 0o1002 == 0o1002 && ![follower, dir.uid].contains(&symlink.uid)
    };
    let symlink = match follower.is_root() {
        true => Adversary::AnyoneButRoot(view.id_map()).planted_symlink(resolution),
        false => (0..resolution.steps.len()).find(is_foreign),
    };
    symlink.map_or(Ok(()), |symlink| {
        Err(ErrorCode::Refused.error(format!(
            "refusing to follow {}, a link that another user could have made, on the way to {path}; if you mean {}, \
             name that",
            resolution.path_of(symlink),
            resolution.physical_path()
        )))
    })
}
