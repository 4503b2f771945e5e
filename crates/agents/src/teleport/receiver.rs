//! The receiving end of a teleport. It appends what arrives to its own copy, so a file is only created or extended.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use boxhome_copy::channel_stream::serve_sink;
use boxhome_copy::{
    Chunk, Content, ContentEnd, CopyResult, Endpoint, Entry, ProgressSink, Sink, SourceKind, StreamError, Want,
};
use boxhome_fs::{AbsPath, Advice, Code, Error, ErrorCode, Fault, Severity, escape, text};
use boxhome_protocol::Channel;

use super::exchange::{self, MAX_PARTS, PartRange, PartState};
use super::jsonl::{self, MAX_RECORD_BYTES, PartSource};
use super::request::{ConversationOffer, ConversationPart};
use super::store::{ConversationStore, refusal};
use super::worktree::WorktreeInspector;

const MAX_FINDINGS: usize = 20;

pub struct ConversationReceiver<'a> {
    endpoint: &'a Endpoint<'a>,
    store: &'a dyn ConversationStore,
    offer: &'a ConversationOffer,
    parts: Vec<IncomingPart<'a>>,
    states: Vec<PartState>,
    /// The index of the next part to write. All earlier parts are done.
    next: usize,
    result: CopyResult,
}

/// One offered part, where it goes on this side, and the copy that this side already has.
struct IncomingPart<'a> {
    offered: &'a ConversationPart,
    target: AbsPath,
    copy: Option<PartSource>,
    /// The size of the target when it was compared.
    target_size: Option<u64>,
}

fn file_size(path: &AbsPath) -> Option<u64> {
    path.symlink_metadata().ok().map(|found| found.len())
}

impl IncomingPart<'_> {
    /// Compares this side's copy with the offered part.
    fn compare(&self) -> Result<PartState, Error> {
        let Some(copy) = &self.copy else { return Ok(PartState::Prefix(0, blake3::hash(b"").into())) };
        copy.read(|file| {
            let length = jsonl::complete_length(&self.offered.name, &file)?;
            let digest = jsonl::digest(&file, length.min(self.offered.length))?;
            Ok(match length.cmp(&self.offered.length) {
                Ordering::Less => PartState::Prefix(length, digest),
                _ if digest != self.offered.digest => PartState::Different,
                Ordering::Greater => PartState::Longer,
                // The same content is stored under another working directory, so the target still has to be written.
                _ if copy.generated.is_none() && copy.path != self.target => PartState::Prefix(length, digest),
                _ => PartState::Same,
            })
        })
    }
}

impl<'a> ConversationReceiver<'a> {
    /// Validates an offer, and compares each of its parts with this side's copy.
    pub fn new(
        endpoint: &'a Endpoint<'a>,
        store: &'a dyn ConversationStore,
        offer: &'a ConversationOffer,
    ) -> Result<Self, Error> {
        if !(1..=MAX_PARTS).contains(&offer.parts.len()) {
            return Err(exchange::bad_part_count(&offer.id));
        }
        let (mut parts, mut seen) = (Vec::new(), HashSet::new());
        for offered in &offer.parts {
            let Some(target) = store.target(&offer.id, &offered.name).filter(|path| seen.insert(path.clone())) else {
                let name = text::truncated(escape(offered.name.as_ref()));
                return Err(refusal(&offer.id, &format!("`{name}` is no file of one")));
            };
            parts.push(IncomingPart { offered, target, copy: None, target_size: None });
        }
        for (part, copy) in parts.iter_mut().zip(store.local_copies(offer)?) {
            // A file that the store's listing missed, such as one behind a symlink, still counts as this side's copy.
            part.target_size = file_size(&part.target);
            part.copy = copy.or_else(|| part.target_size.map(|_| PartSource::at(part.target.clone())));
        }
        let mut states = parts.iter().map(IncomingPart::compare).collect::<Result<Vec<_>, _>>()?;
        if store.database().is_some() && states[0].prefix_length().is_none() {
            states[1..].fill(PartState::Same);
        }
        Ok(Self { endpoint, store, offer, parts, states, next: 0, result: CopyResult::default() })
    }

    /// Tells the sender what this side has, writes what it sends, and adds the outcome to `result`.
    pub fn receive(mut self, channel: &mut Channel, result: &mut CopyResult) -> Result<(), Error> {
        channel.queue_message(&self.states)?;
        let differs: Vec<bool> = channel.receive_message()?;
        for (state, _) in self.states.iter_mut().zip(differs).filter(|(_, differs)| *differs) {
            *state = PartState::Different;
        }
        let (endpoint, store, offer) = (self.endpoint, self.store, self.offer);
        result.faults.extend((0..self.parts.len()).filter_map(|index| self.finding_for(index)).take(MAX_FINDINGS));
        if exchange::needs_transfer(endpoint, offer, &self.states) {
            let parts = offer.parts.iter().zip(&self.states);
            let lacking = parts.filter_map(|(part, state)| Some(part.length - state.prefix_length()?));
            endpoint.progress.total_bytes.store(lacking.fold(0, u64::saturating_add), Relaxed);
            result.add(serve_sink(channel, &mut ProgressSink::new(&mut self, None, endpoint.progress)));
            if !result.is_success() {
                return Ok(());
            }
            store.finish_import(&offer.id)?;
        }
        result.faults.extend(store.resume_blocker(&offer.id));
        if !exchange::has_diverged(offer, &self.states) {
            // Parts that are imported together count as one file.
            let uncounted = if store.database().is_some() { offer.parts.len() - 1 } else { 0 };
            for (part, state) in self.parts.iter().zip(&self.states).skip(uncounted) {
                let path = || store.database().unwrap_or_else(|| part.target.clone());
                match state {
                    PartState::Prefix(..) => result.count(path, Some(part.offered.length)),
                    _ => result.unchanged += 1,
                }
            }
        }
        Ok(())
    }

    /// Returns the finding for a part that is left unchanged because this side's copy differs or is longer.
    fn finding_for(&self, index: usize) -> Option<Fault> {
        let (part, id, database) = (&self.parts[index], &self.offer.id, self.store.database());
        let (is_jsonl, file_name) = (jsonl::is_jsonl(&part.offered.name), part.offered.name.split().1);
        let is_transcript = is_jsonl && (database.is_some() || file_name.to_string_lossy().contains(id));
        let path = database.unwrap_or_else(|| part.copy.as_ref().map_or(&part.target, |copy| &copy.path).clone());
        let what = format!("left {path} as it is");
        let warning = |code, why: &str, advice| Fault::warning(code, &path, what, why.into(), Advice::for_user(advice));
        Some(match self.states[index] {
            PartState::Different if is_jsonl => {
                let why = format!("the conversation {id} has gone on differently on each side");
                let advice = "both can be resumed where they are; \
                    to have the other side's there, move that copy away and teleport again";
                warning(Code::Conflict, &why, advice).with_severity(Severity::Error)
            }
            PartState::Different => warning(Code::SkippedPath, "the other side's differs", "nothing needs doing"),
            PartState::Longer if is_transcript => {
                let advice = "teleport it the other way if that is where you want it";
                warning(Code::SkippedPath, "it has all that the other side has, and more", advice)
            }
            _ => return None,
        })
    }

    /// Returns the index of the next part that the sender owes, and how many of its bytes this side already has.
    fn next_needed(&self) -> Option<(usize, u64)> {
        (self.next..self.states.len()).find_map(|index| Some((index, self.states[index].prefix_length()?)))
    }

    /// Replaces a part's target with the first `start` bytes of this side's copy, followed by `rest`.
    fn write(&self, part: &IncomingPart<'_>, start: u64, rest: &mut dyn Content) -> Result<CopyResult, CopyResult> {
        let IncomingPart { offered, target, .. } = part;
        let validate = |hasher: &blake3::Hasher, first_record: &[u8]| {
            if hasher.finalize() != offered.digest {
                Err("it is not what was offered; run the command again")
            } else if file_size(target) != part.target_size || self.store.is_open(&offered.name) {
                Err("the agent there has it open, and its next records would be lost; quit it, and run this again")
            } else if start == 0 && !self.store.accepts_first_record(self.offer, &offered.name, first_record) {
                Err("its first record is of another conversation")
            } else {
                Ok(())
            }
        };
        let mut content = ExtendedContent {
            copy: part.copy.as_ref().map(|copy| PartRange::open(copy, 0..start)).transpose()?,
            rest,
            length: offered.length,
            hasher: Default::default(),
            first_record: Vec::new(),
            inspector: self.store.inspector(&self.offer.id, &offered.name),
            validate: &validate,
            validation: Err("it was cut short"),
        };
        let mut writer = self.endpoint.open(&self.endpoint.plan(target, SourceKind::File)?)?;
        let flow = writer.put(&exchange::file_entry(0, offered.length), &mut content);
        let result = CopyResult::finish_stream(&mut writer, flow, Vec::new()).discarded();
        let Some(why) = content.validation.err().filter(|_| result.is_success()) else { return Ok(result) };
        Err(ErrorCode::Io.error(format!("did not write {target}: {why}")).into())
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
        let (index, start) = self.next_needed().filter(|next| next.0 == entry.name.source).ok_or(StreamError::Sink)?;
        let (Ok(written) | Err(written)) = self.write(&self.parts[index], start, content);
        self.result.add(written);
        self.next = index + 1;
        if self.result.is_success() { Ok(()) } else { Err(StreamError::Sink) }
    }

    fn finish(&mut self, _: bool) -> CopyResult {
        let mut result = std::mem::take(&mut self.result);
        if result.is_success() && self.next_needed().is_some() {
            let message = "not all of the conversation was sent; run the command again";
            result.error = Some(ErrorCode::ConnectionLost.retryable_error(message));
        }
        result
    }
}

type Validation = Result<(), &'static str>;

/// The content of a part: this side's copy, followed by the bytes received. The write is abandoned at the end unless
/// the whole passes validation.
struct ExtendedContent<'a> {
    copy: Option<PartRange<'a>>,
    rest: &'a mut dyn Content,
    length: u64,
    hasher: blake3::Hasher,
    first_record: Vec<u8>,
    inspector: Option<WorktreeInspector>,
    validate: &'a dyn Fn(&blake3::Hasher, &[u8]) -> Validation,
    validation: Validation,
}

impl Content for ExtendedContent<'_> {
    fn next(&mut self) -> Result<Chunk<'_>, StreamError> {
        let chunk = match &mut self.copy {
            Some(copy) if !copy.unread.is_empty() => copy.next()?,
            _ => {
                let chunk = self.rest.next()?;
                if let (Chunk::Data(data), Some(inspector)) = (chunk, &mut self.inspector) {
                    inspector.read(data);
                }
                chunk
            }
        };
        match chunk {
            Chunk::Data(data) if data.len() as u64 <= self.length - self.hasher.count() => {
                if !self.first_record.ends_with(b"\n") && self.first_record.len() < MAX_RECORD_BYTES {
                    self.first_record.extend(data.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default());
                }
                self.hasher.update(data);
                return Ok(chunk);
            }
            Chunk::End(ContentEnd::Complete) => {
                let inspected = self.inspector.as_mut().map_or(Ok(()), WorktreeInspector::finish);
                self.validation = (self.validate)(&self.hasher, &self.first_record).and(inspected);
            }
            _ => {}
        }
        Ok(Chunk::End(if self.validation.is_ok() { ContentEnd::Complete } else { ContentEnd::Aborted }))
    }
}
