//! The drop of a worker, which is a second boxhome that root starts to do one job as the user.

use std::ffi::OsString;
use std::io;

use boxhome_fs::{Gid, Uid};
use boxhome_sys::{signals, startup};

use crate::identity;

/// Turns this new process into the worker that `ids` describe. It must be the first thing that the process does.
pub fn enter(ids: &[OsString]) -> io::Result<()> {
    let number = |id: &OsString| id.to_str()?.parse().ok().filter(|&id| id != u32::MAX);
    let ids: Option<Vec<u32>> = ids.iter().map(number).collect();
    let Some([uid, gid, groups @ ..]) = ids.as_deref() else {
        return Err(io::Error::other("a worker takes a uid, a gid and groups"));
    };
    startup::close_inherited_descriptors()?;
    // The controlling terminal would give access to root's terminal, just as a descriptor would.
    startup::start_new_session()?;
    identity::drop_to(Uid(*uid), Gid(*gid), &groups.iter().copied().map(Gid).collect::<Vec<_>>())?;
    // A change of ids clears the parent-death signal, so it is set afterwards.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM))?;
    signals::unblock_inherited();
    Ok(())
}
