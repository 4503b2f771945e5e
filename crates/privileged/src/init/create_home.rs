//! Creates a missing home directory, as is needed after `useradd` without `--create-home`.

use std::io;

use boxhome_fs::access::{Adversary, ResolveEnd, Resolved};
use boxhome_fs::{AbsPath, Accounts, Credentials, LiveView, View, text};

use crate::chown::run_by_root::ListedPaths;
use crate::mkdir;

/// Creates the home for the user, but only where no one except root controls its path. New directories above the home
/// stay root's.
pub fn create_if_missing(view: &LiveView, accounts: &Accounts, home: &AbsPath, user: &Credentials) -> io::Result<()> {
    let resolved = Resolved::resolve(view, home)?;
    if let Some(error) = resolved.resource_error() {
        return Err(io::Error::other(text::error_reason(error)));
    }
    let others = Adversary::AnyoneButRoot(view.id_map());
    if !matches!(resolved.end, ResolveEnd::Missing { dangling: None })
        || others.control(&resolved).is_some()
        || others.could_have_placed(&resolved, resolved.steps.len() - 1)
    {
        return Ok(());
    }
    if ListedPaths::new(accounts.roots_home(), None).overlaps(&resolved.physical_path()) {
        return Err(io::Error::other("root runs or obeys what lies there, so it cannot be a user's home"));
    }
    // A filesystem that refuses the chown may still let the user write, so the home is kept.
    let mut chowned = Ok(());
    mkdir::create_all(&resolved.node, &resolved.unresolved, |created| {
        chowned = created.chown(user.uid, Some(user.gid));
        Ok(())
    })?;
    chowned
}
