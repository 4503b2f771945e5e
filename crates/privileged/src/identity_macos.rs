//! This process's ids on macOS, where boxhome acts only as its caller.

use std::io;

use boxhome_fs::{Credentials, Gid, Uid};
use rustix::process;

pub fn current() -> Credentials {
    let uid = Uid(process::geteuid().as_raw());
    Credentials {
        uid,
        gid: Gid(process::getegid().as_raw()),
        groups: process::getgroups().unwrap_or_default().into_iter().map(|gid| Gid(gid.as_raw())).collect(),
        overrides_modes: uid.is_root(),
        overrides_owners: uid.is_root(),
    }
}

pub fn can_chown() -> bool {
    false
}

pub fn can_switch_user() -> bool {
    false
}

pub fn drop_to(_uid: Uid, _gid: Gid, _groups: &[Gid]) -> io::Result<()> {
    Err(io::Error::other("only on Linux does boxhome act for another user; run it as that user"))
}
