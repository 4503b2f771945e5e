//! Receives the stream of a push or pull. It accepts only the entries that were requested, and only into staging.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use boxhome_copy::{
    Chunk, Content, ContentEnd, CopyResult, Endpoint, Entry, EntryKind, Problem, ProblemLog, Sink, StreamError, Want,
};
use boxhome_fs::{AbsPath, RelPath, Stamp};
use boxhome_protocol::MAX_IN_LIST;

use super::Staging;
use super::staging::StagingSlot;
use crate::listing::MAX_FILE_BYTES;
use crate::messages::PathState;
use crate::{Result, tree};

const UNREQUESTED: &str = "it is not what was asked for";

/// The staged files for one git directory, each with its path in that directory.
pub type StagedFiles = Vec<(RelPath, StagingSlot)>;

/// The entries that a stream is allowed to contain.
pub struct ExpectedEntries<'e> {
    pub endpoint: &'e Endpoint<'e>,
    /// The workspace, for messages.
    pub workspace: &'e AbsPath,
    /// The files and directories, sorted by path, as they were listed.
    pub entries: &'e [(&'e RelPath, &'e PathState)],
    /// The number of sources after the tree, one for each git directory.
    pub git_sources: usize,
    pub is_git_file: fn(&RelPath) -> bool,
}

#[derive(Default)]
pub struct ReceivedEntries {
    /// For each expected entry, whether some version of it arrived.
    pub has_arrived: Vec<bool>,
    /// The indices of the files whose content differs from the listing, each with the state that arrived.
    pub newer: Vec<(usize, PathState)>,
    pub git_files: Vec<StagedFiles>,
}

pub struct StagingSink<'r> {
    expected: ExpectedEntries<'r>,
    staging: &'r mut Staging,
    pub received: ReceivedEntries,
    git_names: HashSet<(usize, RelPath)>,
    problems: ProblemLog,
    /// Whether the whole stream arrived and was stored.
    pub is_whole: bool,
}

enum ReceiveError {
    Write(io::Error),
    Stream(StreamError),
    /// The sender could not read the file, and reports the reason itself.
    Abandoned,
}

impl From<io::Error> for ReceiveError {
    fn from(error: io::Error) -> Self {
        Self::Write(error)
    }
}

impl<'r> StagingSink<'r> {
    pub fn new(expected: ExpectedEntries<'r>, staging: &'r mut Staging) -> Self {
        let has_arrived = vec![false; expected.entries.len()];
        let git_files = vec![Vec::new(); expected.git_sources];
        let received = ReceivedEntries { has_arrived, newer: Vec::new(), git_files };
        Self {
            expected,
            staging,
            received,
            git_names: HashSet::new(),
            problems: ProblemLog::default(),
            is_whole: false,
        }
    }

    fn refuse(&mut self, why: &str, path: &RelPath) -> Result<(), StreamError> {
        self.problems.add(Problem::Unsafe(why.into()), self.expected.workspace.join(path));
        Ok(())
    }

    fn put_in_tree(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), StreamError> {
        let (path, entries) = (&entry.name.path, self.expected.entries);
        let found = entries.binary_search_by(|(other, _)| (*other).cmp(path)).ok();
        let found = found.filter(|&at| !self.received.has_arrived[at]);
        let Some(at) = found else { return self.refuse(UNREQUESTED, path) };
        let (listed, is_executable) = (entries[at].1, entry.stamp.mode & 0o100 != 0);
        // A box may not decide who can write the host's files.
        let host_mode = entry.stamp.mode & 0o755 | if entry.is_dir() { 0o700 } else { 0o400 };
        let mode = if self.expected.endpoint.is_host { host_mode } else { entry.safe_mode() };
        let stamp = Stamp { mode, ..entry.stamp };
        let (slot, state) = match (listed, &entry.kind) {
            (PathState::Dir, EntryKind::Dir) => (self.staging.new_slot(stamp), PathState::Dir),
            (PathState::File { .. }, EntryKind::File { .. }) if is_executable != listed.is_executable() => {
                return self.refuse("its executable bit changed after it was listed", path);
            }
            (PathState::File { .. }, &EntryKind::File { size, .. }) if size > MAX_FILE_BYTES => {
                self.problems.add(Problem::WriteFailed(tree::too_large()), self.expected.workspace.join(path));
                return Ok(());
            }
            (PathState::File { .. }, &EntryKind::File { size, .. }) => {
                let Some((slot, hasher)) = self.store(path, stamp, size, content)? else { return Ok(()) };
                (slot, tree::file_state(&hasher, is_executable))
            }
            _ => return self.refuse(UNREQUESTED, path),
        };
        self.staging.register(path, &state, slot);
        self.received.has_arrived[at] = true;
        self.received.newer.extend((state != *listed).then_some((at, state)));
        Ok(())
    }

    fn put_git_file(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), StreamError> {
        let (source, path) = (entry.name.source - 1, &entry.name.path);
        let is_expected = source < self.expected.git_sources
            && matches!(entry.kind, EntryKind::File { .. })
            && (self.expected.is_git_file)(path)
            && self.git_names.len() < MAX_IN_LIST
            && self.git_names.insert((source, path.clone()));
        if !is_expected {
            return self.refuse(UNREQUESTED, path);
        }
        let mode = if self.expected.endpoint.is_host { 0o600 } else { entry.safe_mode() | 0o400 };
        let stored = self.store(&RelPath::default(), Stamp { mode, ..entry.stamp }, entry.size(), content)?;
        // A repository that lacks one of its files is of no use.
        self.received.git_files[source].push((path.clone(), stored.ok_or(StreamError::Sink)?.0));
        Ok(())
    }

    /// Writes a file into staging. Returns `None` if the sender abandoned the file.
    fn store(
        &mut self,
        path: &RelPath,
        stamp: Stamp,
        size: u64,
        content: &mut dyn Content,
    ) -> Result<Option<(StagingSlot, blake3::Hasher)>, StreamError> {
        match self.staging.write(stamp, |file| write_content(file, size, content)) {
            Ok(stored) => Ok(Some(stored)),
            Err(ReceiveError::Abandoned) => Ok(None),
            Err(ReceiveError::Stream(error)) => Err(error),
            Err(ReceiveError::Write(error)) => {
                let workspace = self.expected.workspace;
                self.problems.add_at(Problem::WriteFailed(error), workspace.join(path), workspace.clone());
                Err(StreamError::Sink)
            }
        }
    }
}

/// Writes and hashes content of at most `size` bytes.
fn write_content(file: &File, size: u64, content: &mut dyn Content) -> Result<blake3::Hasher, ReceiveError> {
    let (mut hasher, mut ends_in_hole) = (blake3::Hasher::new(), false);
    loop {
        let left = size - hasher.count();
        match content.next().map_err(ReceiveError::Stream)? {
            Chunk::Data(data) if data.len() as u64 <= left => {
                file.write_all_at(data, hasher.count())?;
                hasher.update(data);
                ends_in_hole &= data.is_empty();
            }
            // The size limit bounds the time that hashing zeros can take.
            Chunk::Hole(length) if length <= left && size <= MAX_FILE_BYTES => {
                hasher.update_reader(io::repeat(0).take(length))?;
                ends_in_hole = true;
            }
            Chunk::End(ContentEnd::Complete) if left == 0 => break,
            _ => return Err(ReceiveError::Abandoned),
        }
    }
    if ends_in_hole {
        file.set_len(size)?;
    }
    Ok(hasher)
}

impl Sink for StagingSink<'_> {
    fn offer(&mut self, _: &[Entry]) -> Result<(), StreamError> {
        self.refuse(UNREQUESTED, &RelPath::default()).and(Err(StreamError::Sink))
    }

    fn wants(&mut self) -> Result<Vec<Want>, StreamError> {
        Err(StreamError::Sink)
    }

    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), StreamError> {
        if entry.name.source == 0 { self.put_in_tree(entry, content) } else { self.put_git_file(entry, content) }
    }

    fn finish(&mut self, is_whole: bool) -> CopyResult {
        self.is_whole = is_whole;
        if !is_whole && !self.problems.has_errors() {
            let why = io::Error::other("the other side did not send all of it");
            self.problems.add(Problem::WriteFailed(why), self.expected.workspace.clone());
        }
        CopyResult { faults: (self.expected.endpoint.explain)(self.problems.faults()), ..CopyResult::default() }
    }
}
