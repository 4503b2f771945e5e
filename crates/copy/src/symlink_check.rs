//! Which symlinks may be followed on the way to a source or a destination.

use boxhome_fs::access::control::Adversary;
use boxhome_fs::access::trail::Trail;
use boxhome_fs::{AbsPath, Error, ErrorCode, Kind, Live, Uid, View};

/// Refuses a path through a symlink that `follower` must not follow. For root, that is any symlink that another user
/// could have created. For other users, it is someone else's symlink in a sticky, world-writable directory, which the
/// kernel would refuse too.
pub fn check_links(view: &Live, path: &AbsPath, trail: &Trail, follower: Uid) -> Result<(), Error> {
    let is_strangers = |&step: &usize| {
        let (link, folder) = (&trail.steps[step].inode, &trail.steps[trail.steps[step].parent.unwrap_or(0)].inode);
        link.kind == Kind::Link && folder.mode & 0o1002 == 0o1002 && ![follower, folder.uid].contains(&link.uid)
    };
    let link = match follower.is_root() {
        true => Adversary::AnyoneButRoot(view.id_map()).planted_link(trail),
        false => (0..trail.steps.len()).find(is_strangers),
    };
    link.map_or(Ok(()), |link| {
        Err(ErrorCode::Refused.because(format!(
            "refusing to follow {}, a link that another user could have made, on the way to {path}; if you mean {}, \
             name that",
            trail.path_of(link),
            trail.physical()
        )))
    })
}
