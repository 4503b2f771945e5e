//! The rules that both ends of a teleport share, and the sending end. Only the bytes that the receiver lacks are sent.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use boxhome_copy::{
    CHUNK_BYTES, Chunk, Content, ContentEnd, ContentHash, CopyResult, Endpoint, Entry, EntryKind, EntryName,
    ProgressSink, RemoteSink, Sink, StreamError, io_error,
};
use boxhome_fs::{AbsPath, Error, ErrorCode, RelPath, Stamp, now_nanos};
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

impl PartState {
    /// Returns how many bytes the receiver has of a part that must be sent, or `None` for any other part.
    pub fn prefix_length(self) -> Option<u64> {
        if let Self::Prefix(length, _) = self { Some(length) } else { None }
    }
}

/// Whether anything needs to be sent. Nothing is sent if the conversation has diverged.
pub fn needs_transfer(endpoint: &Endpoint<'_>, offer: &ConversationOffer, states: &[PartState]) -> bool {
    !endpoint.dry_run && !has_diverged(offer, states) && states.iter().any(|state| state.prefix_length().is_some())
}

/// Whether a transcript has been continued differently on each side.
pub fn has_diverged(offer: &ConversationOffer, states: &[PartState]) -> bool {
    offer.parts.iter().zip(states).any(|(part, state)| *state == PartState::Different && jsonl::is_jsonl(&part.name))
}

/// Names this side in a message.
pub fn side_name(endpoint: &Endpoint<'_>) -> &'static str {
    if endpoint.is_host { "here" } else { "in the box" }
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
        let mut sender = Self { offer: ConversationOffer { id: id.into(), parts: Vec::new() }, sources: Vec::new() };
        for (name, source) in parts {
            sender.offer.parts.push(source.read(|file| {
                let length = jsonl::complete_length(&name, &file)?;
                Ok(ConversationPart { name, length, digest: jsonl::digest(&file, length)? })
            })?);
            sender.sources.push(source);
        }
        Ok((!sender.sources.is_empty()).then_some(sender))
    }

    /// Learns what the receiver has, tells it which of its copies differ, and sends the bytes that it lacks.
    pub fn send(&self, endpoint: &Endpoint<'_>, channel: &mut Channel) -> Result<(), Error> {
        let mut states: Vec<PartState> = channel.receive_message()?;
        states.resize(self.sources.len(), PartState::Different);
        for ((state, part), source) in states.iter_mut().zip(&self.offer.parts).zip(&self.sources) {
            let PartState::Prefix(length, digest) = *state else { continue };
            if source.read(|file| Ok(length <= part.length && jsonl::digest(&file, length)? == digest))? {
                endpoint.progress.total_bytes.fetch_add(part.length - length, Relaxed);
            } else {
                *state = PartState::Different;
            }
        }
        channel.queue_message(&states.iter().map(|state| *state == PartState::Different).collect::<Vec<_>>())?;
        if !needs_transfer(endpoint, &self.offer, &states) {
            return Ok(());
        }
        let mut remote = RemoteSink::new(channel);
        let mut sink = ProgressSink::new(&mut remote, None, endpoint.progress);
        let flow = states.iter().enumerate().try_for_each(|(index, state)| {
            let Some(start) = state.prefix_length() else { return Ok(()) };
            let end = self.offer.parts[index].length;
            let mut content = PartRange::open(&self.sources[index], start..end).map_err(StreamError::Source)?;
            sink.put(&file_entry(index, end - start), &mut content)
        });
        // The receiving side reports its own findings.
        CopyResult::finish_stream(&mut sink, flow, Vec::new()).error.map_or(Ok(()), Err)
    }
}

/// Returns the entry for a part. It is dated now, so that the conversation becomes the newest in its directory.
pub fn file_entry(index: usize, size: u64) -> Entry {
    let name = EntryName { source: index, path: RelPath::default() };
    Entry { name, kind: EntryKind::File { size, ctime: 0 }, stamp: Stamp { mode: 0o600, mtime: now_nanos() } }
}

/// A range of a part's bytes, as content for a sink.
pub struct PartRange<'a> {
    file: File,
    path: &'a AbsPath,
    pub unread: Range<u64>,
    buffer: Vec<u8>,
}

impl<'a> PartRange<'a> {
    pub fn open(source: &'a PartSource, range: Range<u64>) -> Result<Self, Error> {
        source.read(|file| Ok(Self { file, path: &source.path, unread: range, buffer: Vec::new() }))
    }
}

impl Content for PartRange<'_> {
    fn next(&mut self) -> Result<Chunk<'_>, StreamError> {
        let length = (self.unread.end - self.unread.start).min(CHUNK_BYTES as u64);
        self.buffer.resize(length as usize, 0);
        let read = self.file.read_exact_at(&mut self.buffer, self.unread.start);
        read.map_err(|error| StreamError::Source(io_error("read", self.path, &error)))?;
        self.unread.start += length;
        Ok(if length == 0 { Chunk::End(ContentEnd::Complete) } else { Chunk::Data(&self.buffer) })
    }
}
