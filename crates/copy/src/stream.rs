//! The stream of entries that every copy is: from a tree, an archive or the wire, into any of the three.

use boxhome_fs::{AbsPath, Error, Fault, defuse};
use serde::{Deserialize, Serialize};

use crate::entry::Entry;

/// Content moves in pieces of at most this size.
pub const PIECE_BYTES: usize = 256 * 1024;
/// How many offers a sender may make before it asks what is wanted of the oldest.
pub const MOST_OPEN_OFFERS: usize = 16;
pub const MOST_ENTRIES_IN_OFFER: usize = 2048;
pub const MOST_LISTED: usize = 100;

pub type Digest = [u8; 32];

/// Where entries go. A sender that can see its entries ahead offers them, and puts those that are wanted.
pub trait Sink {
    /// Whether each wait for an answer costs a request. A sender then makes all its offers before it asks for one.
    fn takes_turns(&self) -> bool {
        false
    }
    fn offer(&mut self, entries: &[Entry]) -> Result<(), Stop>;
    /// The answer to the oldest offer: one for each of its entries.
    fn wants(&mut self) -> Result<Vec<Want>, Stop>;
    /// The content need not be read to its end.
    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), Stop>;
    /// Called once, whatever happened. `is_whole` says that every entry of the sources was offered or put.
    fn finish(&mut self, is_whole: bool) -> Receipt;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Want {
    No,
    Yes,
    /// Its content is wanted only if it does not have this digest.
    Unless(Digest),
}

pub trait Content {
    fn next(&mut self) -> Result<Piece<'_>, Stop>;
}

#[derive(Clone, Copy, Debug)]
pub enum Piece<'a> {
    Data(&'a [u8]),
    /// This many zeros.
    Hole(u64),
    End(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Whole,
    /// In place of any content: it has the digest that the sink gave.
    Same,
    /// The sender could not read it all, and says why itself.
    Abandoned,
}

/// Content that has nothing but its ending.
impl Content for Ending {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        Ok(Piece::End(*self))
    }
}

/// Why a stream ends early.
#[derive(Debug)]
pub enum Stop {
    /// The sink's receipt says why.
    Sink,
    Source(Error),
}

/// What a sink did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// Files and links written.
    pub files: u64,
    pub bytes: u64,
    pub unchanged: u64,
    pub deleted: u64,
    /// In a dry run, the first few paths that would change.
    pub listed: Vec<(Action, AbsPath)>,
    pub faults: Vec<Fault>,
    pub error: Option<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Write,
    Delete,
}

impl From<Error> for Receipt {
    fn from(error: Error) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}

impl Receipt {
    pub fn is_success(&self) -> bool {
        self.error.is_none() && !self.faults.iter().any(Fault::is_error)
    }

    /// For what was written and then thrown away.
    pub fn unwritten(self) -> Self {
        Self { files: 0, bytes: 0, ..self }
    }

    /// Makes the text that came from a box fit for a terminal.
    pub fn defused(mut self) -> Self {
        self.faults.iter_mut().for_each(Fault::defuse);
        self.error.iter_mut().for_each(|error| defuse(&mut error.message));
        self.listed.truncate(MOST_LISTED);
        self
    }

    pub fn and(mut self, other: Self) -> Self {
        self.files = self.files.saturating_add(other.files);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.unchanged = self.unchanged.saturating_add(other.unchanged);
        self.deleted = self.deleted.saturating_add(other.deleted);
        self.listed.extend(other.listed);
        self.faults.extend(other.faults);
        self.error = self.error.or(other.error);
        self
    }

    /// Adds what another sink did.
    pub fn add(&mut self, other: Self) {
        *self = std::mem::take(self).and(other);
    }

    /// Counts a file or symlink that was written, or that was deleted if it has no size.
    pub fn count(&mut self, path: impl FnOnce() -> AbsPath, size: Option<u64>) {
        *if size.is_some() { &mut self.files } else { &mut self.deleted } += 1;
        self.bytes = self.bytes.saturating_add(size.unwrap_or(0));
        if self.listed.len() < MOST_LISTED {
            self.listed.push((size.map_or(Action::Delete, |_| Action::Write), path()));
        }
    }

    /// Ends a stream that stopped as `flow` says. `faults` are the sender's own, and an error among them means that
    /// something was left out.
    pub fn close(sink: &mut dyn Sink, flow: Result<(), Stop>, faults: Vec<Fault>) -> Self {
        let is_whole = flow.is_ok() && !faults.iter().any(Fault::is_error);
        let error = if let Err(Stop::Source(error)) = flow { Some(error) } else { None };
        Self { faults, error, ..Self::default() }.and(sink.finish(is_whole))
    }
}
