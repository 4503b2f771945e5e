//! The interface between the two ends of a copy. Every copy is a stream of entries from a tree, an archive or a channel
//! into a [`Sink`], which is again one of those three.

use boxhome_fs::{AbsPath, Error, Fault, defuse};
use serde::{Deserialize, Serialize};

use crate::entry::Entry;

/// The largest chunk in which file content is passed to a sink.
pub const PIECE_BYTES: usize = 256 * 1024;
/// How many offers a sender may make before it must read the answer to the oldest.
pub const MOST_OPEN_OFFERS: usize = 16;
pub const MOST_ENTRIES_IN_OFFER: usize = 2048;
/// How many of the paths that would change are listed by a dry run.
pub const MOST_LISTED: usize = 100;

/// The BLAKE3 hash of a file's content.
pub type Digest = [u8; 32];

/// The receiving end of a copy. A sender that can list its entries in advance offers them in batches, and then puts
/// those that the sink wants. Any other sender, such as an archive, just puts every entry.
pub trait Sink {
    /// Whether each wait for an answer costs a network request. If so, the sender makes all of its offers before it
    /// reads the first answer.
    fn takes_turns(&self) -> bool {
        false
    }
    /// Announces a batch of entries. The answer is read later, with [`Self::wants`].
    fn offer(&mut self, entries: &[Entry]) -> Result<(), Stop>;
    /// Returns the answer to the oldest unanswered offer, with one item for each of its entries.
    fn wants(&mut self) -> Result<Vec<Want>, Stop>;
    /// Stores one entry. The sink need not read `content` to its end.
    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), Stop>;
    /// Ends the stream. It must be called exactly once, even after an error. `is_complete` says that every entry of the
    /// sources was offered or put.
    fn finish(&mut self, is_whole: bool) -> Receipt;
}

/// A sink's answer for one offered entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Want {
    No,
    Yes,
    /// The content is wanted only if its hash differs from this one.
    Unless(Digest),
}

/// The content of a file, which is read one chunk at a time up to a [`Chunk::End`].
pub trait Content {
    fn next(&mut self) -> Result<Piece<'_>, Stop>;
}

#[derive(Clone, Copy, Debug)]
pub enum Piece<'a> {
    Data(&'a [u8]),
    /// A run of this many zero bytes.
    Hole(u64),
    End(Ending),
}

/// How the content of a file ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Whole,
    /// Sent in place of any content when the file has the hash that the sink gave in [`Want::Unless`].
    Same,
    /// The sender could not read the whole file. The sender reports the reason itself.
    Abandoned,
}

/// Content that has no data and ends at once.
impl Content for Ending {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        Ok(Piece::End(*self))
    }
}

/// Which end stopped a stream early.
#[derive(Debug)]
pub enum Stop {
    /// The sink stopped. The reason is in the result of [`Sink::finish`].
    Sink,
    Source(Error),
}

/// What a sink did, and what went wrong.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The number of files, symlinks and hard links written.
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

    /// Resets the counts, for output that was written and then thrown away.
    pub fn unwritten(self) -> Self {
        Self { files: 0, bytes: 0, ..self }
    }

    /// Makes a result that came from a box safe to print on a terminal.
    pub fn defused(mut self) -> Self {
        self.faults.iter_mut().for_each(Fault::defuse);
        self.error.iter_mut().for_each(|error| defuse(&mut error.message));
        self.listed.truncate(MOST_LISTED);
        self
    }

    /// Adds up two results. If both have an error, that of `self` is kept.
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

    /// Finishes `sink` after a stream that ended with `outcome`. `faults` are those of the sender, and an error among
    /// them means that the stream is incomplete.
    pub fn close(sink: &mut dyn Sink, flow: Result<(), Stop>, faults: Vec<Fault>) -> Self {
        let is_whole = flow.is_ok() && !faults.iter().any(Fault::is_error);
        let error = if let Err(Stop::Source(error)) = flow { Some(error) } else { None };
        Self { faults, error, ..Self::default() }.and(sink.finish(is_whole))
    }
}
