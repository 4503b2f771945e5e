//! Making a home that is missing, as after `useradd` without `--create-home`.

use std::io;
use std::sync::Arc;

use rustix::fs::Mode;

use crate::access::control::Adversary;
use crate::access::trail::{End, Reached};
use crate::model::id::Credentials;
use crate::model::name::AbsPath;
use crate::model::view::View;
use crate::tree::live::Live;

/// Root makes it only where no one else has a say in the path. Folders above it stay root's.
pub fn create_if_missing(view: &Live, home: &AbsPath, user: &Credentials) -> io::Result<()> {
    let trail = Reached::resolve(view, home)?;
    let others = Adversary::AnyoneButRoot(view.id_map());
    if !matches!(trail.end, End::Missing { dangling: None })
        || others.control(&trail).is_some()
        || others.could_have_placed(&trail, trail.steps.len() - 1)
    {
        return Ok(());
    }
    let mut folder = Arc::clone(&trail.node);
    for name in &trail.rest {
        rustix::fs::mkdirat(&*folder, name, Mode::from_raw_mode(0o700))?;
        folder = Arc::new(folder.child(name)?);
        folder.chmod(0o755)?;
    }
    folder.chown(user.uid, Some(user.gid))
}
