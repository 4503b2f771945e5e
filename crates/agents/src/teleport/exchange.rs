//! The rules that both ends of a teleport share, and the sending end. Only the bytes that the receiver lacks are sent.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use boxhome_copy::channel_stream::RemoteSink;
use boxhome_copy::{
    CHUNK_BYTES, Chunk, Content, ContentEnd, ContentHash, CopyResult, Endpoint, Entry, EntryKind, EntryName,
    ProgressSink, Sink, StreamError, io_error,
};
use boxhome_fs::{AbsPath, Error, ErrorCode, RelPath, Stamp, view};
use boxhome_protocol::Channel;
use serde::{Deserialize, Serialize};

use super::jsonl::{self, PartSource};
use super::request::{ConversationOffer, ConversationPart};

pub const MAX_PARTS: usize = 20_000;

/// How the receiver's copy of a part compares with the sender's.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartState {
    /// The receiver has this many bytes with this digest, which may be a prefix of the sender's part.
    Prefix(u64, ContentHash),
    Same,
    Longer,
    Different,
}

/// Whether anything needs to be sent. Nothing is sent if the conversation has diverged.
pub fn needs_transfer(endpoint: &Endpoint<'_>, offer: &ConversationOffer, states: &[PartState]) -> bool {
    !endpoint.dry_run
        && !has_diverged(offer, states)
        && states.iter().any(|state| matches!(state, PartState::Prefix(..)))
}

/// Whether a transcript has been continued differently on each side.
pub fn has_diverged(offer: &ConversationOffer, states: &[PartState]) -> bool {
    offer.parts.iter().zip(states).any(|(part, state)| *state == PartState::Different && jsonl::is_jsonl(&part.name))
}

/// Returns the length of a part, not counting a last record that is still being written.
pub fn complete_length(name: &RelPath, file: &File) -> io::Result<u64> {
    if jsonl::is_jsonl(name) { jsonl::whole_length(file) } else { Ok(file.metadata()?.len()) }
}

pub fn bad_part_count(id: &str) -> Error {
    ErrorCode::Refused
        .error(format!("the conversation {id} has no files, or more than {MAX_PARTS}; copy it with `boxhome cp`"))
}

pub struct ConversationSender {
    pub offer: ConversationOffer,
    sources: Vec<PartSource>,
}

impl ConversationSender {
    /// Measures and hashes the parts. Returns `None` if there are none.
    pub fn new(id: &str, parts: Vec<(RelPath, PartSource)>) -> Result<Option<Self>, Error> {
        if parts.len() > MAX_PARTS {
            return Err(bad_part_count(id));
        }
        let describe = |(name, source): &(RelPath, PartSource)| {
            let read = || {
                let file = source.open()?;
                let length = complete_length(name, &file)?;
                Ok(ConversationPart { name: name.clone(), length, digest: jsonl::digest(&file, length)? })
            };
            read().map_err(|error| io_error("read", &source.path, &error))
        };
        let offer = ConversationOffer { id: id.into(), parts: parts.iter().map(describe).collect::<Result<_, _>>()? };
        Ok((!parts.is_empty()).then(|| Self { offer, sources: parts.into_iter().map(|(_, source)| source).collect() }))
    }

    /// Learns what the receiver has, tells it which of its copies differ, and sends the bytes that it lacks.
    pub fn send(&self, endpoint: &Endpoint<'_>, channel: &mut Channel) -> Result<(), Error> {
        let mut states: Vec<PartState> = channel.receive_message()?;
        states.resize(self.sources.len(), PartState::Different);
        for ((state, part), source) in states.iter_mut().zip(&self.offer.parts).zip(&self.sources) {
            let PartState::Prefix(length, digest) = *state else { continue };
            let is_prefix = |file: File| Ok(length <= part.length && jsonl::digest(&file, length)? == digest);
            match source.open().and_then(is_prefix).map_err(|error| io_error("read", &source.path, &error))? {
                true => drop(endpoint.progress.total_bytes.fetch_add(part.length - length, Relaxed)),
                false => *state = PartState::Different,
            }
        }
        channel.queue_message(&states.iter().map(|state| *state == PartState::Different).collect::<Vec<_>>())?;
        if !needs_transfer(endpoint, &self.offer, &states) {
            return Ok(());
        }
        let (mut remote, mut buffer) = (RemoteSink::new(channel), vec![0; CHUNK_BYTES]);
        let mut sink = ProgressSink::new(&mut remote, None, endpoint.progress);
        let flow = states.iter().enumerate().try_for_each(|(top, state)| {
            let (&PartState::Prefix(offset, _), source, end) =
                (state, &self.sources[top], self.offer.parts[top].length)
            else {
                return Ok(());
            };
            let file = source.open().map_err(|error| StreamError::Source(io_error("read", &source.path, &error)))?;
            let entry = file_entry(top, end - offset);
            sink.put(
                &entry,
                &mut FileRangeContent { file: &file, path: &source.path, offset, end, buffer: &mut buffer },
            )
        });
        // The receiving side reports its own findings.
        CopyResult::finish_stream(&mut sink, flow, Vec::new()).error.map_or(Ok(()), Err)
    }
}

/// Returns the entry for a part. It is dated now, so that the conversation becomes the newest in its directory.
pub fn file_entry(top: usize, size: u64) -> Entry {
    let (name, stamp) =
        (EntryName { source: top, path: RelPath::default() }, Stamp { mode: 0o600, mtime: view::now_nanos() });
    Entry { name, kind: EntryKind::File { size, ctime: 0 }, stamp }
}

/// The bytes of a file from `offset` to `end`, as content for a sink.
pub struct FileRangeContent<'a> {
    pub file: &'a File,
    pub path: &'a AbsPath,
    pub offset: u64,
    pub end: u64,
    pub buffer: &'a mut [u8],
}

impl Content for FileRangeContent<'_> {
    fn next(&mut self) -> Result<Chunk<'_>, StreamError> {
        let length = (self.end - self.offset).min(self.buffer.len() as u64) as usize;
        let piece = &mut self.buffer[..length];
        self.file
            .read_exact_at(piece, self.offset)
            .map_err(|error| StreamError::Source(io_error("read", self.path, &error)))?;
        self.offset += length as u64;
        Ok(if length == 0 { Chunk::End(ContentEnd::Complete) } else { Chunk::Data(piece) })
    }
}
