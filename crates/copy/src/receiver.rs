//! The receiving end of a copy into a directory, in a process that runs as the user. It wraps the tree writer, and
//! diagnoses the writes that the system refused.

use std::io;
use std::sync::Arc;

use boxhome_fs::access::trail::{End, Reached};
use boxhome_fs::staged::PLAIN_MODE;
use boxhome_fs::{Fault, Handle, Live};
use boxhome_privileged::OwnRights;
use boxhome_privileged::contract::Contract;
use rustix::fs::Mode;
use rustix::io::Errno;

use crate::entry::Entry;
use crate::notes::{Cause, Notes};
use crate::placement::{Landing, Rules};
use crate::stream::{Content, Receipt, Sink, Stop, Want};
use crate::symlink_check::check_links;
use crate::writer::{Hand, Writer};

/// Replaces the system's bare refusal in each fault with its cause. The checks that do so are in a higher crate.
pub type Explainer = Arc<dyn Fn(Vec<Fault>) -> Vec<Fault> + Send + Sync>;

pub struct Receiver {
    writer: Writer,
    explain: Explainer,
}

impl Receiver {
    /// Resolves the base directory for the last time, and creates any missing part of it.
    pub fn open(contract: &Contract, landing: Landing, rules: Rules, explain: Explainer) -> Result<Self, Receipt> {
        let (view, user) = (Live::new(), OwnRights::of(contract.user.ids.uid)?.uid());
        let hand = Hand { owner: user, adopt: None, temporary: contract.temporary.clone() };

        let refused = |error| {
            let mut notes = Notes::default();
            notes.add(Cause::Unwritten(error), landing.base.clone());
            Receipt { faults: explain(notes.faults()), ..Receipt::default() }
        };
        let trail = Reached::resolve(&view, &landing.base).map_err(refused)?;
        check_links(&view, &landing.base, &trail, user)?;
        let base = if rules.dry_run && trail.is_missing() { None } else { Some(make(&trail).map_err(refused)?) };
        Ok(Self { writer: Writer::new(base, landing, rules, hand)?, explain })
    }
}

fn make(trail: &Reached<Arc<Handle>>) -> io::Result<Handle> {
    if let End::Unreadable(error) = &trail.end {
        return Err(error.raw_os_error().map_or_else(|| io::Error::other(error.clone()), io::Error::from_raw_os_error));
    }
    trail.rest.iter().try_fold(trail.node.child(c".")?, |above, name| {
        let made = rustix::fs::mkdirat(&above, name, Mode::from_raw_mode(PLAIN_MODE.into()));
        let folder = made
            .or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })
            .map(|()| above.child(name))??;
        let inode = folder.inode();
        if !inode.is_folder() || name == ".." {
            return Err(Errno::NOTDIR.into());
        }
        if made.is_ok() && inode.mode & PLAIN_MODE != PLAIN_MODE {
            // This only undoes the umask. A filesystem that refuses the change has fixed modes of its own.
            let _ = folder.chmod(inode.mode | PLAIN_MODE);
        }
        Ok(folder)
    })
}

impl Sink for Receiver {
    fn offer(&mut self, entries: &[Entry]) -> Result<(), Stop> {
        self.writer.offer(entries)
    }

    fn wants(&mut self) -> Result<Vec<Want>, Stop> {
        self.writer.wants()
    }

    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), Stop> {
        self.writer.put(entry, content)
    }

    fn finish(&mut self, is_whole: bool) -> Receipt {
        let receipt = self.writer.finish(is_whole);
        Receipt { faults: (self.explain)(receipt.faults), ..receipt }
    }
}
