//! The proof that the general writer, the archive readers and git ask for.

use boxhome_fs::{Error, ErrorCode, Uid};
use rustix::process;

/// Proof that this process has the rights of the user that it works for, and no others: it was started by that user,
/// or it has dropped to that user for good.
///
/// Code that is too large to review as root's takes one, so root cannot run it over another user's files. Only this
/// crate can make one.
#[derive(Clone, Copy, Debug)]
pub struct OwnRights {
    uid: Uid,
}

impl OwnRights {
    /// Fails unless this process is `user` by its real and its effective uid, and was not started setuid.
    pub fn of(user: Uid) -> Result<Self, Error> {
        let own = Uid(process::geteuid().as_raw());
        if own != user || process::getuid().as_raw() != user.0 || boxhome_sys::startup::gained_privileges() {
            return Err(ErrorCode::Refused.error(format!("refusing to act for uid {user} as uid {own}")));
        }
        Ok(Self { uid: user })
    }

    /// The user whose rights these are.
    pub fn uid(self) -> Uid {
        self.uid
    }
}
