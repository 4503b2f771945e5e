//! The rules that both ends of a teleport share, and the sending end. Only the bytes that the receiver lacks are sent.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use boxhome_copy::channel_stream::FarSink;
use boxhome_copy::{
    Body, Content, Digest, Ending, Entry, Gate, Name, PIECE_BYTES, Piece, Receipt, Sink, Site, Stop, cannot,
};
use boxhome_fs::{AbsPath, Error, ErrorCode, RelPath, Stamp, view};
use boxhome_protocol::Channel;
use serde::{Deserialize, Serialize};

use super::records::{self, Source};
use super::request::{Offer, Part};

pub const MOST_PARTS: usize = 20_000;

/// How the receiver's copy of a part compares with the sender's.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Have {
    /// The receiver has this many bytes with this digest, which may be a prefix of the sender's part.
    Start(u64, Digest),
    Same,
    More,
    Other,
}

/// Whether anything needs to be sent. Nothing is sent if the conversation has diverged.
pub fn is_due(site: &Site<'_>, offer: &Offer, haves: &[Have]) -> bool {
    !site.dry_run && !has_diverged(offer, haves) && haves.iter().any(|have| matches!(have, Have::Start(..)))
}

/// Whether a transcript has been continued differently on each side.
pub fn has_diverged(offer: &Offer, haves: &[Have]) -> bool {
    offer.parts.iter().zip(haves).any(|(part, have)| *have == Have::Other && records::has_records(&part.name))
}

/// Returns the length of a part, not counting a last record that is still being written.
pub fn measure(name: &RelPath, file: &File) -> io::Result<u64> {
    if records::has_records(name) { records::whole_length(file) } else { Ok(file.metadata()?.len()) }
}

pub fn too_many(id: &str) -> Error {
    ErrorCode::Refused
        .because(format!("the conversation {id} has no files, or more than {MOST_PARTS}; copy it with `boxhome cp`"))
}

pub struct Giver {
    pub offer: Offer,
    sources: Vec<Source>,
}

impl Giver {
    /// Measures and hashes the parts. Returns `None` if there are none.
    pub fn new(id: &str, parts: Vec<(RelPath, Source)>) -> Result<Option<Self>, Error> {
        if parts.len() > MOST_PARTS {
            return Err(too_many(id));
        }
        let describe = |(name, source): &(RelPath, Source)| {
            let read = || {
                let file = source.open()?;
                let length = measure(name, &file)?;
                Ok(Part { name: name.clone(), length, digest: records::digest(&file, length)? })
            };
            read().map_err(|error| cannot("read", &source.path, &error))
        };
        let offer = Offer { id: id.into(), parts: parts.iter().map(describe).collect::<Result<_, _>>()? };
        Ok((!parts.is_empty()).then(|| Self { offer, sources: parts.into_iter().map(|(_, source)| source).collect() }))
    }

    /// Learns what the receiver has, tells it which of its copies differ, and sends the bytes that it lacks.
    pub fn give(&self, site: &Site<'_>, channel: &mut Channel) -> Result<(), Error> {
        let mut haves: Vec<Have> = channel.hear()?;
        haves.resize(self.sources.len(), Have::Other);
        for ((have, part), source) in haves.iter_mut().zip(&self.offer.parts).zip(&self.sources) {
            let Have::Start(length, digest) = *have else { continue };
            let begins_so = |file: File| Ok(length <= part.length && records::digest(&file, length)? == digest);
            match source.open().and_then(begins_so).map_err(|error| cannot("read", &source.path, &error))? {
                true => drop(site.progress.found.fetch_add(part.length - length, Relaxed)),
                false => *have = Have::Other,
            }
        }
        channel.say(&haves.iter().map(|have| *have == Have::Other).collect::<Vec<_>>())?;
        if !is_due(site, &self.offer, &haves) {
            return Ok(());
        }
        let (mut far, mut buffer) = (FarSink::new(channel), vec![0; PIECE_BYTES]);
        let mut sink = Gate::new(&mut far, None, site.progress);
        let flow = haves.iter().enumerate().try_for_each(|(top, have)| {
            let (&Have::Start(at, _), source, end) = (have, &self.sources[top], self.offer.parts[top].length) else {
                return Ok(());
            };
            let file = source.open().map_err(|error| Stop::Source(cannot("read", &source.path, &error)))?;
            let entry = file_entry(top, end - at);
            sink.put(&entry, &mut Stretch { file: &file, path: &source.path, at, end, buffer: &mut buffer })
        });
        // The receiving side reports its own findings.
        Receipt::close(&mut sink, flow, Vec::new()).error.map_or(Ok(()), Err)
    }
}

/// Returns the entry for a part. It is dated now, so that the conversation becomes the newest in its directory.
pub fn file_entry(top: usize, size: u64) -> Entry {
    let (name, stamp) = (Name { top, path: RelPath::default() }, Stamp { mode: 0o600, modified: view::now() });
    Entry { name, body: Body::File { size, changed: 0 }, stamp }
}

/// The bytes of a file from `offset` to `end`, as content for a sink.
pub struct Stretch<'a> {
    pub file: &'a File,
    pub path: &'a AbsPath,
    pub at: u64,
    pub end: u64,
    pub buffer: &'a mut [u8],
}

impl Content for Stretch<'_> {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        let length = (self.end - self.at).min(self.buffer.len() as u64) as usize;
        let piece = &mut self.buffer[..length];
        self.file.read_exact_at(piece, self.at).map_err(|error| Stop::Source(cannot("read", self.path, &error)))?;
        self.at += length as u64;
        Ok(if length == 0 { Piece::End(Ending::Whole) } else { Piece::Data(piece) })
    }
}
