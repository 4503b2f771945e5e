//! The receiving end of a teleport. It appends what arrives to its own copy, so a file is only ever created or
//! extended.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use boxhome_copy::{
    CHUNK_BYTES, Chunk, Content, ContentEnd, CopyResult, Endpoint, Entry, ProgressSink, Sink, SourceKind, StreamError,
    Want, channel_stream as stream, io_error,
};
use boxhome_fs::{AbsPath, Advice, Code, Error, ErrorCode, Fault, Severity, escape, text};
use boxhome_protocol::Channel;

use super::exchange::{self, FileRangeContent, MAX_PARTS, PartState};
use super::jsonl::{self, MAX_RECORD_BYTES, PartSource};
use super::request::{ConversationOffer, ConversationPart};
use super::{ConversationStore, PartInspector};

pub struct ConversationReceiver<'a> {
    endpoint: &'a Endpoint<'a>,
    store: &'a dyn ConversationStore,
    offer: &'a ConversationOffer,
    locals: Vec<PartTarget>,
    states: Vec<PartState>,
    /// The index of the next part to write. All earlier parts are done.
    next: usize,
    result: CopyResult,
}

/// Where one offered part goes on this side, and the copy that this side already has.
struct PartTarget {
    target: AbsPath,
    copy: Option<PartSource>,
    /// The size of the target when it was compared.
    size: Option<u64>,
}

fn size_of(path: &AbsPath) -> Option<u64> {
    path.symlink_metadata().ok().map(|found| found.len())
}

/// Compares this side's copy of a part with the offered one.
fn compare(part: &ConversationPart, local: &PartTarget) -> io::Result<PartState> {
    let Some(copy) = &local.copy else { return Ok(PartState::Prefix(0, blake3::hash(b"").into())) };
    let file = copy.open()?;
    let length = exchange::complete_length(&part.name, &file)?;
    let digest = jsonl::digest(&file, length.min(part.length))?;
    Ok(match length.cmp(&part.length) {
        Ordering::Less => PartState::Prefix(length, digest),
        _ if digest != part.digest => PartState::Different,
        Ordering::Greater => PartState::Longer,
        // The same content is stored under another working directory, so it still has to be written to the target.
        _ if copy.generated.is_none() && copy.path != local.target => PartState::Prefix(length, digest),
        _ => PartState::Same,
    })
}

impl<'a> ConversationReceiver<'a> {
    pub fn new(
        endpoint: &'a Endpoint<'a>,
        store: &'a dyn ConversationStore,
        offer: &'a ConversationOffer,
    ) -> Result<Self, Error> {
        if !(1..=MAX_PARTS).contains(&offer.parts.len()) {
            return Err(exchange::bad_part_count(&offer.id));
        }
        let mut seen = HashSet::new();
        let target = |part: &ConversationPart| {
            let name = text::truncated(escape(part.name.as_ref()));
            let invalid = || {
                ErrorCode::Refused.error(format!("refusing the conversation {}: `{name}` is no file of one", offer.id))
            };
            store.target(&offer.id, &part.name).filter(|target| seen.insert(target.clone())).ok_or_else(invalid)
        };
        let targets: Vec<_> = offer.parts.iter().map(target).collect::<Result<_, _>>()?;
        let local = |(target, copy): (AbsPath, Option<_>)| {
            // A file that the store's listing missed, such as one behind a symlink, still counts as this side's copy.
            let size = size_of(&target);
            PartTarget { copy: copy.or_else(|| size.map(|_| PartSource::at(target.clone()))), size, target }
        };
        let locals: Vec<_> = targets.into_iter().zip(store.local_copies(offer)?).map(local).collect();
        let state = |(part, local): (_, &PartTarget)| {
            compare(part, local).map_err(|error| io_error("read", &local.target, &error))
        };
        let mut states: Vec<_> = offer.parts.iter().zip(&locals).map(state).collect::<Result<_, _>>()?;
        if store.depends_on_first_part() && !matches!(states[0], PartState::Prefix(..)) {
            states[1..].fill(PartState::Same);
        }
        Ok(Self { endpoint, store, offer, locals, states, next: 0, result: CopyResult::default() })
    }

    pub fn receive(mut self, channel: &mut Channel, log: &mut CopyResult) -> Result<(), Error> {
        channel.queue_message(&self.states)?;
        let differs: Vec<bool> = channel.receive_message()?;
        self.states
            .iter_mut()
            .zip(differs)
            .filter(|(_, differs)| *differs)
            .for_each(|(state, _)| *state = PartState::Different);
        let (endpoint, offer) = (self.endpoint, self.offer);
        let has_diverged = exchange::has_diverged(offer, &self.states);
        log.faults.extend((0..self.locals.len()).filter_map(|index| self.finding_for(index)).take(20));
        if exchange::needs_transfer(endpoint, offer, &self.states) {
            let lacking = |(part, state): (&ConversationPart, &PartState)| {
                if let PartState::Prefix(length, _) = state { part.length - length } else { 0 }
            };
            let bytes = offer.parts.iter().zip(&self.states).map(lacking).fold(0, u64::saturating_add);
            endpoint.progress.total_bytes.store(bytes, Relaxed);
            log.add(stream::serve_sink(channel, &mut ProgressSink::new(&mut self, None, endpoint.progress)));
            if !log.is_success() {
                return Ok(());
            }
            self.store.finish_import(&offer.id)?;
        }
        log.faults.extend(self.store.resume_blocker(&offer.id));
        let counted = if self.store.depends_on_first_part() { offer.parts.len() - 1 } else { 0 };
        for ((part, local), state) in
            offer.parts.iter().zip(&self.locals).zip(&self.states).skip(counted).filter(|_| !has_diverged)
        {
            match state {
                PartState::Prefix(..) => log.count(|| self.store.display_path(&local.target), Some(part.length)),
                _ => log.unchanged += 1,
            }
        }
        Ok(())
    }

    /// Returns the finding for a part that is left unchanged because this side's copy differs or is longer.
    fn finding_for(&self, index: usize) -> Option<Fault> {
        let (local, id) = (&self.locals[index], &self.offer.id);
        let path = self.store.display_path(local.copy.as_ref().map_or(&local.target, |copy| &copy.path));
        let is_jsonl = jsonl::is_jsonl(&self.offer.parts[index].name);
        let (code, severity, why, advice) = match self.states[index] {
            PartState::Different if is_jsonl => (
                Code::Conflict,
                Severity::Error,
                format!("the conversation {id} has gone on differently on each side"),
                "both can be resumed where they are; to have the other side's there, move that copy away and teleport again",
            ),
            PartState::Different => {
                (Code::SkippedPath, Severity::Warning, "the other side's differs".into(), "nothing needs doing")
            }
            PartState::Longer if self.store.is_transcript(id, &self.offer.parts[index].name) => (
                Code::SkippedPath,
                Severity::Warning,
                "it has all that the other side has, and more".into(),
                "teleport it the other way if that is where you want it",
            ),
            _ => return None,
        };
        Some(
            Fault::warning(code, &path, format!("left {path} as it is"), why, Advice::for_user(advice))
                .with_severity(severity),
        )
    }

    /// Returns the index of the next part that the sender owes, and how many of its bytes this side already has.
    fn next_needed(&self) -> Option<(usize, u64)> {
        let lacking = |(index, state): (usize, &PartState)| {
            if let PartState::Prefix(length, _) = state { Some((index, *length)) } else { None }
        };
        self.states.iter().enumerate().skip(self.next).find_map(lacking)
    }

    fn write(&self, index: usize, start: u64, rest: &mut dyn Content) -> Result<CopyResult, CopyResult> {
        let (part, local, mut buffer) = (&self.offer.parts[index], &self.locals[index], vec![0; CHUNK_BYTES]);
        let open = |copy: &PartSource| copy.open().map_err(|error| io_error("read", &copy.path, &error));
        let file = local.copy.as_ref().map(open).transpose()?;
        let copy = file.as_ref().map(|file| FileRangeContent {
            file,
            path: &local.target,
            offset: 0,
            end: start,
            buffer: &mut buffer,
        });
        let validate = |hasher: &blake3::Hasher, first: &[u8]| match () {
            _ if hasher.finalize() != part.digest => Err("it is not what was offered; run the command again"),
            _ if size_of(&local.target) != local.size || self.store.is_open(&part.name) => {
                Err("the agent there has it open, and its next words would be lost; quit it, and run this again")
            }
            _ if start == 0 && !self.store.accepts_first_record(self.offer, &part.name, first) => {
                Err("its first record is of another conversation")
            }
            _ => Ok(()),
        };
        let mut whole = ExtendedContent {
            copy,
            rest,
            length: part.length,
            hasher: Default::default(),
            first: Vec::new(),
            inspector: self.store.inspector(&self.offer.id, &part.name),
            validate: &validate,
            validation: Err("it was cut short"),
        };
        let mut writer = self.endpoint.open(&self.endpoint.plan(&local.target, SourceKind::File)?)?;
        let flow = writer.put(&exchange::file_entry(0, part.length), &mut whole);
        let result = CopyResult::finish_stream(&mut writer, flow, Vec::new()).discarded();
        match whole.validation {
            Err(why) if result.is_success() => {
                Err(ErrorCode::Io.error(format!("did not write {}: {why}", local.target)).into())
            }
            _ => Ok(result),
        }
    }
}

impl Sink for ConversationReceiver<'_> {
    fn offer(&mut self, _: &[Entry]) -> Result<(), StreamError> {
        Err(StreamError::Sink)
    }

    fn wants(&mut self) -> Result<Vec<Want>, StreamError> {
        Err(StreamError::Sink)
    }

    /// Writes the next part. Parts must come in order, so that none exists before the parts that it builds on.
    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), StreamError> {
        let (index, start) =
            self.next_needed().filter(|&(index, _)| index == entry.name.source).ok_or(StreamError::Sink)?;
        let written = self.write(index, start, content).unwrap_or_else(|failure| failure);
        self.result = std::mem::take(&mut self.result).merge(written);
        self.next = index + 1;
        if self.result.is_success() { Ok(()) } else { Err(StreamError::Sink) }
    }

    fn finish(&mut self, _: bool) -> CopyResult {
        let mut result = std::mem::take(&mut self.result);
        if result.is_success() && self.next_needed().is_some() {
            result.error = Some(
                ErrorCode::ConnectionLost
                    .retryable_error("not all of the conversation was sent; run the command again"),
            );
        }
        result
    }
}

type Validation = Result<(), &'static str>;

/// The content of a part: this side's copy, followed by the bytes received. The write is abandoned at the end unless
/// the whole passes validation.
struct ExtendedContent<'a> {
    copy: Option<FileRangeContent<'a>>,
    rest: &'a mut dyn Content,
    length: u64,
    hasher: blake3::Hasher,
    first: Vec<u8>,
    inspector: Option<Box<dyn PartInspector>>,
    validate: &'a dyn Fn(&blake3::Hasher, &[u8]) -> Validation,
    validation: Validation,
}

impl Content for ExtendedContent<'_> {
    fn next(&mut self) -> Result<Chunk<'_>, StreamError> {
        let piece = match &mut self.copy {
            Some(copy) if copy.offset < copy.end => copy.next()?,
            _ => {
                let piece = self.rest.next()?;
                if let (Chunk::Data(data), Some(inspector)) = (piece, &mut self.inspector) {
                    inspector.read(data);
                }
                piece
            }
        };
        match piece {
            Chunk::Data(data) if data.len() as u64 <= self.length - self.hasher.count() => {
                if !self.first.ends_with(b"\n") && self.first.len() < MAX_RECORD_BYTES {
                    self.first.extend(data.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default());
                }
                self.hasher.update(data);
                return Ok(piece);
            }
            Chunk::End(ContentEnd::Complete) => {
                let inspected = self.inspector.as_mut().map_or(Ok(()), |inspector| inspector.finish());
                self.validation = (self.validate)(&self.hasher, &self.first).and(inspected);
            }
            _ => {}
        }
        Ok(Chunk::End(if self.validation.is_ok() { ContentEnd::Complete } else { ContentEnd::Aborted }))
    }
}
