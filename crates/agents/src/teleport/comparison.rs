//! Validates an offer, and decides for each of its parts what this side needs of it. Nothing is written here.

use std::collections::HashSet;
use std::io;
use std::time::SystemTime;

use boxhome_copy::ContentHash;
use boxhome_fs::{AbsPath, Error, escape, text};

use super::appended_lines::MAX_MERGED_BYTES;
use super::bytes::FileBytes;
use super::document_baseline::{DocumentBaseline, is_base};
use super::mask::masked;
use super::part::{PartKind, PartSource};
use super::request::{ConversationOffer, ConversationPart, MAX_BYTES, MAX_PARTS, MEMORY_ID, PartState, bad_size};
use super::store::{ConversationStore, DirScope, PartTarget, StoreContext, refusal};
use super::{exchanged, records};

/// Why a conversation is offered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OfferReason {
    /// The user gave its id. A copy that this side keeps under another directory is then not enough.
    Named,
    /// The user asked for the box's newest, so the box has chosen the id.
    Newest,
    /// It is one of all those that the box has.
    Listed,
}

/// One offered part, where it goes on this side, and the copy that this side already has.
pub struct IncomingPart<'a> {
    pub offered: &'a ConversationPart,
    pub kind: PartKind,
    pub target: AbsPath,
    pub copy: Option<PartSource>,
    /// What was at the target when it was compared.
    pub found: Option<FileVersion>,
    pub state: PartState,
    /// This side's document, if both sides have changed it. The target is then a copy beside it.
    pub conflicts_with: Option<AbsPath>,
    /// Where the lines begin that are added to this side's document, if the two are merged.
    pub merged_from: Option<u64>,
    /// The conversation of another project that this side's copy belongs to.
    pub foreign_id: Option<String>,
}

#[derive(PartialEq, Eq)]
pub struct FileVersion {
    size: u64,
    modified: Option<SystemTime>,
}

impl FileVersion {
    pub fn of(path: &AbsPath) -> Option<Self> {
        path.symlink_metadata().ok().map(|found| Self { size: found.len(), modified: found.modified().ok() })
    }
}

/// Returns a suffix for the name of a second version of a file.
pub fn version_suffix(digest: ContentHash) -> String {
    blake3::Hash::from_bytes(digest).to_hex()[..8].into()
}

pub fn compare<'a>(
    context: &StoreContext<'_>,
    store: &dyn ConversationStore,
    offer: &'a ConversationOffer,
    reason: OfferReason,
) -> Result<Vec<IncomingPart<'a>>, Error> {
    let (endpoint, mut parts) = (context.endpoint, locate(store, offer)?);
    for part in parts.iter_mut().filter(|_| endpoint.is_host) {
        part.foreign_id = foreign_id(context, store, &offer.id, part, reason);
    }
    if parts.iter().any(|part| part.foreign_id.is_some()) {
        // Nothing is compared, since the answers would let the box guess what that conversation holds.
        parts.iter_mut().for_each(|part| part.state = PartState::Different);
        return Ok(parts);
    }
    let is_known = parts.iter().any(|part| part.copy.is_some());
    let (mut baseline, mut is_previous_wanted) = (None, false);
    for part in &mut parts {
        match part.kind {
            PartKind::Export if is_previous_wanted => {}
            PartKind::Export => part.state = PartState::Same,
            PartKind::Document if endpoint.is_host => {
                part.compare_document(&part.offered.bases, is_known, offer.id == MEMORY_ID)?;
            }
            PartKind::Document => {
                let bases = baseline.get_or_insert_with(|| DocumentBaseline::load(endpoint)).bases(&part.target);
                part.compare_document(&bases, is_known, false)?;
            }
            _ => {
                if let Some(copy) = &part.copy {
                    part.state = copy.checked(part.compare_appended(copy, store, reason))?;
                }
            }
        }
        is_previous_wanted = part.state.prefix_length().is_some();
    }
    Ok(parts)
}

/// Returns the id of the conversation that the host's copy of a part belongs to, if the box has no business with it.
fn foreign_id(
    context: &StoreContext<'_>,
    store: &dyn ConversationStore,
    id: &str,
    part: &IncomingPart<'_>,
    reason: OfferReason,
) -> Option<String> {
    let owner = store.owner(id, &part.offered.name, part.kind, part.copy.as_ref()?)?;
    let is_named = reason == OfferReason::Named && (owner.id == id || part.kind == PartKind::Transcript);
    // A user who asks for one conversation may be in another checkout than the one that sent it.
    let counts =
        |dir: &String| reason != OfferReason::Listed || DirScope::below(&context.workspace).accept(dir).is_some();
    let is_allowed = is_named || context.holds(store, &owner) || exchanged::dirs(context, &owner.id).iter().any(counts);
    (!is_allowed).then_some(owner.id)
}

fn locate<'a>(store: &dyn ConversationStore, offer: &'a ConversationOffer) -> Result<Vec<IncomingPart<'a>>, Error> {
    if !(1..=MAX_PARTS).contains(&offer.parts.len()) || offer.total_length() > MAX_BYTES {
        return Err(bad_size(&offer.id));
    }
    let (mut parts, mut seen) = (Vec::new(), HashSet::new());
    for offered in &offer.parts {
        let target = store.target(offer, &offered.name).filter(|target| seen.insert(target.path.clone()));
        let Some(PartTarget { path: target, kind }) = target else {
            let name = text::truncated(escape(offered.name.as_ref()));
            return Err(refusal(&offer.id, &format!("`{name}` is no file of one")));
        };
        let (found, state) = (FileVersion::of(&target), PartState::missing());
        parts.push(IncomingPart {
            offered,
            kind,
            target,
            copy: None,
            found,
            state,
            conflicts_with: None,
            merged_from: None,
            foreign_id: None,
        });
    }
    for (part, copy) in parts.iter_mut().zip(store.local_copies(offer)?) {
        // A file that the store's listing missed, such as one behind a symlink, still counts as this side's copy.
        part.copy = copy.or_else(|| part.found.as_ref().map(|_| PartSource::at(part.target.clone())));
    }
    Ok(parts)
}

impl IncomingPart<'_> {
    /// Compares the two copies without the bookkeeping at their ends. What this side has of that is never part of the
    /// prefix that it names, so the sender's records take its place.
    fn compare_appended(
        &self,
        copy: &PartSource,
        store: &dyn ConversationStore,
        reason: OfferReason,
    ) -> io::Result<PartState> {
        let mut bytes = masked(store.mask_rule(self.kind), copy.shared(self.kind)?)?;
        // Local records begin on a line of their own, so they may have added a newline to the last record.
        if self.kind.has_records() && self.is_longer_by_a_newline(&bytes)? {
            bytes = bytes.slice(0, self.offered.length);
        }
        let ours = copy.turns_length(self.kind, &bytes, store.bookkeeping_rule())?;
        let bookkeeping_at = self.offered.appended_at.filter(|&at| self.kind.has_records() && at < self.offered.length);
        let theirs = bookkeeping_at.unwrap_or(self.offered.length);
        let digest_to = |length| bytes.slice(0, length).digest();
        let has_theirs = match bookkeeping_at {
            _ if bytes.length() < theirs => false,
            Some(_) => is_base(&self.offered.bases, digest_to(theirs)?),
            None => digest_to(theirs)? == self.offered.digest,
        };
        let is_elsewhere = copy.is_misplaced || (copy.generated.is_none() && copy.path != self.target);
        Ok(match has_theirs {
            false if ours < theirs => PartState::Prefix(ours, digest_to(ours)?),
            false => PartState::Different,
            true if ours > theirs => PartState::Ahead,
            true if is_elsewhere && reason != OfferReason::Listed => PartState::Prefix(ours, digest_to(ours)?),
            true => PartState::Same,
        })
    }

    fn is_longer_by_a_newline(&self, bytes: &FileBytes) -> io::Result<bool> {
        Ok(bytes.length().checked_sub(1) == Some(self.offered.length) && records::ends_with(bytes, "\n")?)
    }

    /// `is_known` says whether this side has any of the conversation, so that a missing document was deleted here.
    fn compare_document(&mut self, bases: &[String], is_known: bool, may_merge: bool) -> Result<(), Error> {
        let digest_of = |copy: &PartSource| copy.checked(copy.shared(self.kind).and_then(|bytes| bytes.digest()));
        let (ours, theirs) = (self.copy.as_ref().map(digest_of).transpose()?, self.offered.digest);
        let mut beside = self.target.as_os_str().to_owned();
        beside.push(format!(".boxhome-conflict-{}", version_suffix(theirs)));
        let beside = AbsPath::root().join(beside);
        let has_copy_beside = FileBytes::open(&beside).and_then(|bytes| bytes.digest()).is_ok_and(|it| it == theirs);

        let is_conflict = match ours {
            Some(ours) if ours == theirs => {
                self.state = PartState::Same;
                false
            }
            Some(_) if has_copy_beside => {
                self.state = PartState::Same;
                true
            }
            _ if is_known && is_base(bases, theirs) => {
                self.state = PartState::Ahead;
                false
            }
            Some(ours) => !is_base(bases, ours),
            None => false,
        };
        let is_small = self.found.as_ref().is_some_and(|ours| ours.size.max(self.offered.length) <= MAX_MERGED_BYTES);
        if is_conflict && may_merge && is_small && !has_copy_beside {
            self.merged_from = self.offered.appended_at;
        }
        if is_conflict && self.merged_from.is_none() {
            self.found = FileVersion::of(&beside);
            self.copy = self.found.as_ref().map(|_| PartSource::at(beside.clone()));
            self.conflicts_with = Some(std::mem::replace(&mut self.target, beside));
        }
        Ok(())
    }
}
