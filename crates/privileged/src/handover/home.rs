//! Creates a missing home directory, as is needed after `useradd` without `--create-home`.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use boxhome_fs::access::control::Adversary;
use boxhome_fs::access::trail::{End, Reached};
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Credentials, Live, View, text};

use super::folder;
use super::run_by_root::Places;

/// Creates the home for the user, but only where no one except root controls its path. New directories above the home
/// stay root's.
pub fn create_if_missing(view: &Live, accounts: &Accounts, home: &AbsPath, user: &Credentials) -> io::Result<()> {
    let trail = Reached::resolve(view, home)?;
    if let Some(error) = trail.shortage() {
        return Err(io::Error::other(text::reason(error)));
    }
    let others = Adversary::AnyoneButRoot(view.id_map());
    if !matches!(trail.end, End::Missing { dangling: None })
        || others.control(&trail).is_some()
        || others.could_have_placed(&trail, trail.steps.len() - 1)
    {
        return Ok(());
    }
    if Places::new(accounts.roots_home(), None).overlap(&trail.physical()) {
        return Err(io::Error::other("root runs or obeys what lies there, so it cannot be a user's home"));
    }
    let Some((name, parents)) = trail.rest.split_last() else { return Ok(()) };
    let make_parent = |above: Arc<_>, name: &OsString| folder::make(&above, name, |_| Ok(())).map(Arc::new);
    let above = parents.iter().try_fold(Arc::clone(&trail.node), make_parent)?;
    // A filesystem that refuses the chown may still let the user write, so the home is kept.
    let mut given = Ok(());
    folder::make(&above, name, |made| {
        given = made.chown(user.uid, Some(user.gid));
        Ok(())
    })?;
    given
}
