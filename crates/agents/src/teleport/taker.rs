//! The receiving end of a teleport. It appends what arrives to its own copy, so a file is only ever created or
//! extended.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use boxhome_copy::{
    Content, Ending, Entry, Gate, PIECE_BYTES, Piece, Receipt, Shape, Sink, Site, Stop, Want, cannot,
    channel_stream as stream,
};
use boxhome_fs::{AbsPath, Advice, Code, Error, ErrorCode, Fault, Severity, escape, text};
use boxhome_protocol::Channel;

use super::exchange::{self, Have, MOST_PARTS, Stretch};
use super::records::{self, MOST_RECORD_BYTES, Source};
use super::request::{Offer, Part};
use super::{Inspector, Store};

pub struct Taker<'a> {
    site: &'a Site<'a>,
    store: &'a dyn Store,
    offer: &'a Offer,
    slots: Vec<Slot>,
    haves: Vec<Have>,
    /// The index of the next part to write. All earlier parts are done.
    next: usize,
    receipt: Receipt,
}

/// Where one offered part goes on this side, and the copy that this side already has.
struct Slot {
    target: AbsPath,
    own: Option<Source>,
    /// The size of the target when it was compared.
    size: Option<u64>,
}

fn size_of(path: &AbsPath) -> Option<u64> {
    path.symlink_metadata().ok().map(|found| found.len())
}

/// Compares this side's copy of a part with the offered one.
fn compare(part: &Part, slot: &Slot) -> io::Result<Have> {
    let Some(own) = &slot.own else { return Ok(Have::Start(0, blake3::hash(b"").into())) };
    let file = own.open()?;
    let length = exchange::measure(&part.name, &file)?;
    let digest = records::digest(&file, length.min(part.length))?;
    Ok(match length.cmp(&part.length) {
        Ordering::Less => Have::Start(length, digest),
        _ if digest != part.digest => Have::Other,
        Ordering::Greater => Have::More,
        // The same content is stored under another working directory, so it still has to be written to the target.
        _ if own.made.is_none() && own.path != slot.target => Have::Start(length, digest),
        _ => Have::Same,
    })
}

impl<'a> Taker<'a> {
    pub fn new(site: &'a Site<'a>, store: &'a dyn Store, offer: &'a Offer) -> Result<Self, Error> {
        if !(1..=MOST_PARTS).contains(&offer.parts.len()) {
            return Err(exchange::too_many(&offer.id));
        }
        let mut seen = HashSet::new();
        let target = |part: &Part| {
            let name = text::shortened(escape(part.name.as_ref()));
            let unfit = || {
                ErrorCode::Refused
                    .because(format!("refusing the conversation {}: `{name}` is no file of one", offer.id))
            };
            store.target(&offer.id, &part.name).filter(|target| seen.insert(target.clone())).ok_or_else(unfit)
        };
        let targets: Vec<_> = offer.parts.iter().map(target).collect::<Result<_, _>>()?;
        let slot = |(target, own): (AbsPath, Option<_>)| {
            // A file that the store's listing missed, such as one behind a symlink, still counts as this side's copy.
            let size = size_of(&target);
            Slot { own: own.or_else(|| size.map(|_| Source::at(target.clone()))), size, target }
        };
        let slots: Vec<_> = targets.into_iter().zip(store.copies(offer)?).map(slot).collect();
        let have = |(part, slot): (_, &Slot)| compare(part, slot).map_err(|error| cannot("read", &slot.target, &error));
        let mut haves: Vec<_> = offer.parts.iter().zip(&slots).map(have).collect::<Result<_, _>>()?;
        if store.hangs_on_first() && !matches!(haves[0], Have::Start(..)) {
            haves[1..].fill(Have::Same);
        }
        Ok(Self { site, store, offer, slots, haves, next: 0, receipt: Receipt::default() })
    }

    pub fn take(mut self, channel: &mut Channel, log: &mut Receipt) -> Result<(), Error> {
        channel.say(&self.haves)?;
        let differs: Vec<bool> = channel.hear()?;
        self.haves.iter_mut().zip(differs).filter(|(_, differs)| *differs).for_each(|(have, _)| *have = Have::Other);
        let (site, offer) = (self.site, self.offer);
        let has_diverged = exchange::has_diverged(offer, &self.haves);
        log.faults.extend((0..self.slots.len()).filter_map(|at| self.remark(at)).take(20));
        if exchange::is_due(site, offer, &self.haves) {
            let lacking =
                |(part, have): (&Part, &Have)| if let Have::Start(length, _) = have { part.length - length } else { 0 };
            let bytes = offer.parts.iter().zip(&self.haves).map(lacking).fold(0, u64::saturating_add);
            site.progress.found.store(bytes, Relaxed);
            log.add(stream::relay(channel, &mut Gate::new(&mut self, None, site.progress)));
            if !log.is_success() {
                return Ok(());
            }
            self.store.complete(&offer.id)?;
        }
        log.faults.extend(self.store.hindrance(&offer.id));
        let counted = if self.store.hangs_on_first() { offer.parts.len() - 1 } else { 0 };
        for ((part, slot), have) in
            offer.parts.iter().zip(&self.slots).zip(&self.haves).skip(counted).filter(|_| !has_diverged)
        {
            match have {
                Have::Start(..) => log.count(|| self.store.shown(&slot.target), Some(part.length)),
                _ => log.unchanged += 1,
            }
        }
        Ok(())
    }

    /// Returns the finding for a part that is left unchanged because this side's copy differs or is longer.
    fn remark(&self, at: usize) -> Option<Fault> {
        let (slot, id) = (&self.slots[at], &self.offer.id);
        let path = self.store.shown(slot.own.as_ref().map_or(&slot.target, |own| &own.path));
        let is_of_records = records::has_records(&self.offer.parts[at].name);
        let (code, severity, why, advice) = match self.haves[at] {
            Have::Other if is_of_records => (
                Code::Conflict,
                Severity::Error,
                format!("the conversation {id} has gone on differently on each side"),
                "both can be resumed where they are; to have the other side's there, move that copy away and teleport again",
            ),
            Have::Other => {
                (Code::SkippedPath, Severity::Warning, "the other side's differs".into(), "nothing needs doing")
            }
            Have::More if self.store.is_main(id, &self.offer.parts[at].name) => (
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
    fn due(&self) -> Option<(usize, u64)> {
        let lacking =
            |(at, have): (usize, &Have)| if let Have::Start(length, _) = have { Some((at, *length)) } else { None };
        self.haves.iter().enumerate().skip(self.next).find_map(lacking)
    }

    fn write(&self, at: usize, start: u64, rest: &mut dyn Content) -> Result<Receipt, Receipt> {
        let (part, slot, mut buffer) = (&self.offer.parts[at], &self.slots[at], vec![0; PIECE_BYTES]);
        let open = |own: &Source| own.open().map_err(|error| cannot("read", &own.path, &error));
        let file = slot.own.as_ref().map(open).transpose()?;
        let own =
            file.as_ref().map(|file| Stretch { file, path: &slot.target, at: 0, end: start, buffer: &mut buffer });
        let judge = |hasher: &blake3::Hasher, first: &[u8]| match () {
            _ if hasher.finalize() != part.digest => Err("it is not what was offered; run the command again"),
            _ if size_of(&slot.target) != slot.size || self.store.is_open(&part.name) => {
                Err("the agent there has it open, and its next words would be lost; quit it, and run this again")
            }
            _ if start == 0 && !self.store.admits(self.offer, &part.name, first) => {
                Err("its first record is of another conversation")
            }
            _ => Ok(()),
        };
        let mut whole = Joined {
            own,
            rest,
            length: part.length,
            hasher: Default::default(),
            first: Vec::new(),
            inspector: self.store.inspector(&self.offer.id, &part.name),
            judge: &judge,
            verdict: Err("it was cut short"),
        };
        let mut writer = self.site.open(&self.site.plan(&slot.target, Shape::File)?)?;
        let flow = writer.put(&exchange::file_entry(0, part.length), &mut whole);
        let receipt = Receipt::close(&mut writer, flow, Vec::new()).unwritten();
        match whole.verdict {
            Err(why) if receipt.is_success() => {
                Err(ErrorCode::Io.because(format!("did not write {}: {why}", slot.target)).into())
            }
            _ => Ok(receipt),
        }
    }
}

impl Sink for Taker<'_> {
    fn offer(&mut self, _: &[Entry]) -> Result<(), Stop> {
        Err(Stop::Sink)
    }

    fn wants(&mut self) -> Result<Vec<Want>, Stop> {
        Err(Stop::Sink)
    }

    /// Writes the next part. Parts must come in order, so that none exists before the parts that it builds on.
    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), Stop> {
        let (at, start) = self.due().filter(|&(at, _)| at == entry.name.top).ok_or(Stop::Sink)?;
        let written = self.write(at, start, content).unwrap_or_else(|failure| failure);
        self.receipt = std::mem::take(&mut self.receipt).and(written);
        self.next = at + 1;
        if self.receipt.is_success() { Ok(()) } else { Err(Stop::Sink) }
    }

    fn finish(&mut self, _: bool) -> Receipt {
        let mut receipt = std::mem::take(&mut self.receipt);
        if receipt.is_success() && self.due().is_some() {
            receipt.error =
                Some(ErrorCode::ConnectionLost.for_now("not all of the conversation was sent; run the command again"));
        }
        receipt
    }
}

type Verdict = Result<(), &'static str>;

/// The content of a part: this side's copy, followed by the bytes received. The write is abandoned at the end unless
/// the whole passes validation.
struct Joined<'a> {
    own: Option<Stretch<'a>>,
    rest: &'a mut dyn Content,
    length: u64,
    hasher: blake3::Hasher,
    first: Vec<u8>,
    inspector: Option<Box<dyn Inspector>>,
    judge: &'a dyn Fn(&blake3::Hasher, &[u8]) -> Verdict,
    verdict: Verdict,
}

impl Content for Joined<'_> {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        let piece = match &mut self.own {
            Some(own) if own.at < own.end => own.next()?,
            _ => {
                let piece = self.rest.next()?;
                if let (Piece::Data(data), Some(inspector)) = (piece, &mut self.inspector) {
                    inspector.read(data);
                }
                piece
            }
        };
        match piece {
            Piece::Data(data) if data.len() as u64 <= self.length - self.hasher.count() => {
                if !self.first.ends_with(b"\n") && self.first.len() < MOST_RECORD_BYTES {
                    self.first.extend(data.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default());
                }
                self.hasher.update(data);
                return Ok(piece);
            }
            Piece::End(Ending::Whole) => {
                let inspected = self.inspector.as_mut().map_or(Ok(()), |inspector| inspector.finish());
                self.verdict = (self.judge)(&self.hasher, &self.first).and(inspected);
            }
            _ => {}
        }
        Ok(Piece::End(if self.verdict.is_ok() { Ending::Whole } else { Ending::Abandoned }))
    }
}
