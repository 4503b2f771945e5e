//! The receiving end of a copy into a folder, in a process that is the user.

use std::io;
use std::sync::Arc;

use rustix::fs::Mode;
use rustix::io::Errno;

use super::check_links;
use crate::access::trail::{self, End, Reached};
use crate::account::{self, Accounts};
use crate::checks;
use crate::model::code::Code;
use crate::model::contract::{Contract, Need, Origin, Role};
use crate::model::entry::Entry;
use crate::model::fault::Fault;
use crate::model::name::AbsPath;
use crate::model::notes::{Cause, Notes};
use crate::model::stream::{Content, Receipt, Sink, Stop, Want};
use crate::model::trial::Confinement;
use crate::probe::Asking;
use crate::tree::handle::Handle;
use crate::tree::live::Live;
use crate::tree::writer::{Hand, PLAIN_MODE, Writer};
use crate::wire::{Delivery, Depth, Examination};

/// On every filesystem that a box or a host is likely to have.
const MOST_COMPONENT_BYTES: usize = 255;

pub struct Receiver {
    writer: Writer,
    job: Examination,
}

impl Receiver {
    /// Resolves the base for the last time, and makes what is missing of it.
    pub fn open(Delivery { contract, confinement, landing, rules }: Delivery) -> Result<Self, Receipt> {
        let (view, user) = (Live::new(), contract.user.ids.uid);
        let hand = Hand { owner: user, adopt: None, temporary: contract.temporary.clone() };
        let job = Examination { contract, confinement, depth: Depth::Paths };
        let refused = |error| {
            let mut notes = Notes::default();
            notes.add(Cause::Unwritten(error), landing.base.clone());
            Receipt { faults: explain(&job, notes.faults()), ..Receipt::default() }
        };
        let trail = Reached::resolve(&view, &landing.base).map_err(refused)?;
        check_links(&view, &landing.base, &trail, user)?;
        let base = if rules.dry_run && trail.is_missing() { None } else { Some(make(&trail).map_err(refused)?) };
        Ok(Self { writer: Writer::new(base, landing, rules, hand)?, job })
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
            // Only the umask is undone, and a filesystem that refuses that has modes of its own.
            let _ = folder.chmod(inode.mode | PLAIN_MODE);
        }
        Ok(folder)
    })
}

/// The same as a receiver does to its own findings, for a writer that acts for the contract's user.
pub fn explain_for(contract: &Contract, confinement: &Confinement, faults: Vec<Fault>) -> Vec<Fault> {
    if faults.is_empty() {
        return faults;
    }
    explain(&Examination { contract: contract.clone(), confinement: confinement.clone(), depth: Depth::Paths }, faults)
}

/// Puts what `doctor` says of a place in place of the system's bare refusal, and leaves out ignored warnings.
fn explain(job: &Examination, faults: Vec<Fault>) -> Vec<Fault> {
    let is_ignored = |fault: &Fault| !fault.is_error() && job.contract.ignores.iter().any(|rule| rule.hides(fault));
    let causes = |path: &AbsPath| {
        let view = Live::new();
        let accounts = Accounts::load(|path| trail::read(&view, path, account::MOST_BYTES));
        let needs = vec![Need::new(path.clone(), Role::Writable, Origin::Operand)];
        let contract = Contract { needs, is_whole: false, ignores: Vec::new(), ..job.contract.clone() };
        let job = Examination { contract, confinement: job.confinement.clone(), depth: job.depth };
        checks::examine(&view, Some(&Asking), &accounts, &job).ok()?.faults.into_iter().find(Fault::is_error)
    };
    let explained = |fault: Fault| {
        // A name that no folder can hold is no fault of the place.
        let could_exist = fault.path.iter().all(|name| name.len() <= MOST_COMPONENT_BYTES);
        let is_bare = fault.code == Code::CopyFailed && could_exist;
        let cause = is_bare.then(|| causes(&fault.blocker).or_else(|| causes(&fault.path))).flatten();
        cause.map_or(fault.clone(), |cause| Fault { what: fault.what, path: fault.path, ..cause })
    };
    faults.into_iter().filter(|fault| !is_ignored(fault)).map(explained).collect()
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
        Receipt { faults: explain(&self.job, receipt.faults), ..receipt }
    }
}
