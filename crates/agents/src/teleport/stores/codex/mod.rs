//! Codex's conversations, which it keeps in `sessions/YYYY/MM/DD/rollout-TIME-ID.jsonl`. Each subagent has a rollout of
//! its own. A fork refers to a byte offset in its parent's file, so neither file is ever rewritten. Codex's databases
//! are only an index, and are not copied.

mod index;
mod rollout;
mod settings;

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs::TryLockError;
use std::io;
use std::ops::Range;

use boxhome_copy::archive::compression;
use boxhome_fs::{AbsPath, Advice, Code, Error, ErrorCode, Fault, RelPath, escape};
use serde::Deserialize;

use self::rollout::{HistoryBase, Rollout, RolloutPayload, RolloutRecord, has_id, ids_in_name};
use crate::profile_path::profile_path;
use crate::teleport::bookkeeping::{self, BookkeepingRule};
use crate::teleport::bytes::{self, FileBytes};
use crate::teleport::listing::{ListedFile, list_files};
use crate::teleport::part::{LocalPart, PartKind, PartSource};
use crate::teleport::permissions::{self, with_project};
use crate::teleport::records;
use crate::teleport::request::ConversationOffer;
use crate::teleport::store::{
    ArrivedTranscript, ConversationStore, DirScope, ListedConversation, LocalRecords, PartTarget, StoreContext,
    refusal, wrong_first_record,
};

const ARCHIVE: &str = "archived_sessions";
/// Where the date lies in a name such as `rollout-2026-01-31T23-59-59-ID.jsonl`.
const DATE_IN_NAME: Range<usize> = 8..18;
const MAX_SUBAGENT_DEPTH: usize = 100;

pub struct CodexStore<'a> {
    context: StoreContext<'a>,
    home: AbsPath,
    all: OnceCell<Vec<Rollout>>,
}

#[derive(Deserialize)]
struct TurnRecord {
    payload: TurnContext,
}

#[derive(Deserialize)]
struct TurnContext {
    cwd: String,
    model: Option<String>,
}

fn last_turn(rollout: &FileBytes) -> Option<TurnContext> {
    records::last_record_with(rollout, r#""turn_context""#).map(|record: TurnRecord| record.payload)
}

fn file_name(part: &RelPath) -> &str {
    part.split().1.to_str().unwrap_or_default()
}

fn is_offered(offer: &ConversationOffer, id: &str) -> bool {
    offer.parts.iter().any(|part| has_id(file_name(&part.name), id))
}

impl<'a> CodexStore<'a> {
    pub fn open(context: StoreContext<'a>) -> Result<Self, Error> {
        Ok(Self { home: profile_path(context.endpoint, "codex", "{state}")?, context, all: OnceCell::new() })
    }

    /// Lists all rollouts. Of two copies of one file, only the one that Codex would resume is listed.
    fn all(&self) -> &[Rollout] {
        self.all.get_or_init(|| {
            let files = ["sessions", ARCHIVE].into_iter().flat_map(|top| list_files(&self.home.join(top), 3));
            let mut seen = HashSet::new();
            let rollout = |file: ListedFile| {
                let name = file.file_name().trim_end_matches(".zst").to_owned();
                let is_listed = !ids_in_name(&name).is_empty() && seen.insert(name.clone());
                is_listed.then(|| Rollout::new(name, file.path, file.modified))
            };
            files.filter_map(rollout).collect()
        })
    }

    fn with_id(&self, id: &str) -> impl Iterator<Item = &Rollout> {
        self.all().iter().filter(move |rollout| has_id(&rollout.name, id))
    }

    fn named(&self, name: &str) -> Option<&Rollout> {
        self.all().iter().find(|rollout| rollout.name == name)
    }

    /// Returns a rollout's content. It is decompressed if need be, since every version of Codex resumes a plain file.
    fn source(&self, rollout: &Rollout) -> Result<PartSource, Error> {
        let mut source = PartSource::at(rollout.path.clone());
        if rollout.path.extension().is_some_and(|ending| ending == "zst") {
            let mut plain = self.context.endpoint.temporary_file()?;
            let decoder = bytes::open(&rollout.path).and_then(compression::decoder);
            source.checked(decoder.and_then(|mut decoder| io::copy(&mut decoder, &mut plain)))?;
            source.generated = Some(plain);
        }
        let stored = source.checked(source.stored())?;
        let complete = stored.slice(0, source.checked(records::complete_length(&stored))?);
        if source.checked(bookkeeping::start(&complete, bookkeeping::of_codex))? < complete.length() {
            let bases = self.all().iter().filter_map(|fork| fork.first()?.history_base.as_ref());
            let own = bases.filter(|base| ids_in_name(&rollout.name).last() == Some(&&base.thread_id[..]));
            source.pinned_length = own.map(|base| base.end_byte_offset).max().unwrap_or(0);
        }
        Ok(source)
    }

    /// Returns this side's copy of a rollout of the conversation `id`, or of one that comes with it.
    fn local_copy(&self, id: &str, rollout: &Rollout) -> Result<PartSource, Error> {
        let mut source = self.source(rollout)?;
        if has_id(&rollout.name, id) && source.generated.is_none() {
            let is_elsewhere =
                |turn: TurnContext| turn.model.is_some() && self.context.dir.as_os_str() != &turn.cwd[..];
            source.is_misplaced = last_turn(&source.checked(source.stored())?).is_some_and(is_elsewhere);
        }
        Ok(source)
    }

    /// Returns `YYYY/MM/DD/NAME`. The date is that of the rollout's directory or, if it is archived, that in its name.
    fn part_name(&self, rollout: &Rollout) -> Option<RelPath> {
        let dir = rollout.path.parent()?;
        let day = match dir.strip_prefix(self.home.join("sessions")).ok().and_then(|day| day.to_str()) {
            Some(day) => day.into(),
            None => rollout.name.get(DATE_IN_NAME)?.replace('-', "/"),
        };
        RelPath::new(format!("./{day}/{}", rollout.name).as_bytes()).ok()
    }

    /// Returns the rollouts of a conversation, followed by those of its subagents and of theirs.
    fn with_subagents(&self, id: &str) -> Vec<&Rollout> {
        let (mut found, mut at) = (self.with_id(id).collect::<Vec<_>>(), 0);
        while let Some(&parent) = found.get(at) {
            let parent_id = ids_in_name(&parent.name)[0];
            for child in self.all().iter().filter(|child| child.first().and_then(|it| it.parent()) == Some(parent_id)) {
                if found.iter().all(|known| known.name != child.name) {
                    found.push(child);
                }
            }
            at += 1;
        }
        found
    }

    /// Returns the rollouts that a fork continues, or none if it is no fork.
    fn bases_of(&self, rollout: &Rollout) -> Result<Vec<&Rollout>, Error> {
        let Some(HistoryBase { thread_id, .. }) = rollout.first().and_then(|first| first.history_base.as_ref()) else {
            return Ok(Vec::new());
        };
        let bases: Vec<_> = self.with_id(thread_id).collect();
        if bases.is_empty() {
            let fork = format!("{} is a fork of the conversation {}", rollout.path, escape(thread_id));
            return Err(ErrorCode::Io.error(format!("{fork}, which is gone, so Codex cannot resume it; put that back")));
        }
        Ok(bases)
    }

    /// Returns the conversation that a rollout belongs to, which for a subagent's is the one that started it.
    fn top_conversation(&self, rollout: &Rollout) -> Option<ListedConversation> {
        let mut top = rollout;
        for _ in 0..MAX_SUBAGENT_DEPTH {
            let Some(parent) = top.first().and_then(|first| self.with_id(first.parent()?).next()) else { break };
            top = parent;
        }
        Some(ListedConversation::at(ids_in_name(&top.name).first()?, top.path.clone()))
    }

    /// Whether a new rollout would join another project: as a subagent of one of its conversations or, if it has no
    /// turn that local records could follow, by naming a directory in which Codex has worked.
    fn joins_another_project(&self, first: &RolloutPayload, offer: &ConversationOffer, has_turn: bool) -> bool {
        let parent = first.parent().filter(|parent| !is_offered(offer, parent));
        let parent = parent.and_then(|parent| self.top_conversation(self.with_id(parent).next()?));
        if parent.is_some_and(|parent| !self.context.holds(self, &parent)) {
            return true;
        }
        let scope = DirScope::below(&self.context.workspace);
        let Some(dir) = first.cwd.as_ref().filter(|dir| !has_turn && scope.accept(dir).is_none()) else { return false };
        let last_dir = |other: &Rollout| Some(last_turn(&FileBytes::open(&other.path).ok()?)?.cwd);
        let mut began_there = self.all().iter().filter(|other| other.first().is_some_and(|it| it.cwd == first.cwd));
        began_there.any(|other| last_dir(other).as_ref() == Some(dir))
    }

    fn has_index(&self) -> bool {
        let Ok(dir) = profile_path(self.context.endpoint, "codex", "{databases}") else { return false };
        list_files(&dir, 0).iter().any(|file| file.file_name().starts_with("state_"))
    }
}

impl ConversationStore for CodexStore<'_> {
    fn list(&self, _: i64) -> Result<Vec<ListedConversation>, Error> {
        let listed = |rollout: &Rollout| ListedConversation {
            id: ids_in_name(&rollout.name)[0].into(),
            modified: rollout.modified,
            location: rollout.path.clone(),
            is_active: rollout.path.starts_with(self.home.join("sessions")),
        };
        Ok(self.all().iter().map(listed).collect())
    }

    /// A conversation belongs to the directory of its last turn and to that where it began. On the host, the latter
    /// does not count once it has been moved, since a box may have chosen it.
    fn held_in(&self, listed: &ListedConversation, scope: DirScope<'_>) -> Option<AbsPath> {
        let rollout = Rollout::new(String::new(), listed.location.clone(), listed.modified);
        let began = rollout.first().filter(|first| !first.is_subagent())?.cwd.as_ref();
        let bytes = FileBytes::open(&listed.location).ok()?;
        let is_trusted = |_: &AbsPath| !self.context.endpoint.is_host || !records::has_local_records(&bytes);
        began.and_then(|dir| scope.accept(dir)).filter(is_trusted).or_else(|| scope.accept(last_turn(&bytes)?.cwd))
    }

    fn owner(&self, _: &str, name: &RelPath, _: PartKind, copy: &PartSource) -> Option<ListedConversation> {
        self.top_conversation(&Rollout::new(file_name(name).into(), copy.path.clone(), 0))
    }

    fn parts(&self, id: &str) -> Result<Vec<LocalPart>, Error> {
        let (mut found, mut at) = (self.with_subagents(id), 0);
        found.reverse();
        while let Some(&rollout) = found.get(at) {
            for base in self.bases_of(rollout)?.into_iter().rev() {
                if found.iter().all(|known| known.name != base.name) {
                    found.push(base);
                }
            }
            at += 1;
        }
        let part = |rollout| {
            Ok(LocalPart { name: self.part_name(rollout).unwrap_or_default(), source: self.source(rollout)? })
        };
        found.into_iter().rev().map(part).collect()
    }

    fn bookkeeping_rule(&self) -> Option<BookkeepingRule> {
        Some(bookkeeping::of_codex)
    }

    fn target(&self, offer: &ConversationOffer, name: &RelPath) -> Option<PartTarget> {
        let (day, file) = (name.split().0, file_name(name));
        let is_a_day =
            day.components().count() <= 3 && day.as_bytes().iter().all(|byte| byte.is_ascii_digit() || *byte == b'/');
        // Codex writes ids in lower case, and would take one in upper case for the same.
        if !is_a_day || ids_in_name(file).is_empty() || file.contains(|c| matches!(c, 'A'..='F')) {
            return None;
        }
        // Root calls this too, and must not list the user's directories.
        let path = match if self.context.endpoint.is_user() { self.named(file) } else { None } {
            Some(local) => local.path.parent()?.join(file),
            None => self.home.join("sessions").join(name),
        };
        let kind = if has_id(file, &offer.id) { PartKind::Transcript } else { PartKind::SideTranscript };
        Some(PartTarget { path, kind })
    }

    fn local_copies(&self, offer: &ConversationOffer) -> Result<Vec<Option<PartSource>>, Error> {
        let names: Vec<_> = offer.parts.iter().map(|part| file_name(&part.name)).collect();
        if !names.iter().any(|name| has_id(name, &offer.id)) {
            return Err(refusal(&offer.id, "none of its files has that id"));
        }
        // A file with a new name and a known id could shadow a conversation that it does not extend.
        let new_ids = names.iter().filter(|name| self.named(name).is_none()).flat_map(|name| ids_in_name(name));
        let shadowed = new_ids.flat_map(|id| self.with_id(id)).find(|local| !names.contains(&&local.name[..]));
        if let Some(Rollout { path, .. }) = shadowed {
            let why = format!("it has a file with the id of {path}, and does not extend that; move one of them away");
            return Err(refusal(&offer.id, &why));
        }
        names.iter().map(|name| self.named(name).map(|local| self.local_copy(&offer.id, local)).transpose()).collect()
    }

    /// A new rollout may neither claim another conversation's id, nor fork from one that was not offered with it.
    fn localize(&self, arrived: &ArrivedTranscript<'_>) -> io::Result<LocalRecords> {
        let RolloutRecord { payload: first } =
            records::first_record(arrived.all.clone()).ok_or_else(wrong_first_record)?;
        let is_own = first.id.as_ref().is_some_and(|id| has_id(file_name(&arrived.part.name), id))
            && first.history_base.as_ref().is_none_or(|base| is_offered(arrived.offer, &base.thread_id));
        if arrived.is_new() && !is_own {
            return Err(wrong_first_record());
        }
        let StoreContext { endpoint, dir, .. } = &self.context;
        let permissions = with_project(endpoint, dir, |project| permissions::codex::resolve(&self.home, project));
        let after = settings::local_records(&arrived.all, &first, dir, &permissions)?;
        if endpoint.is_host && arrived.is_new() && self.joins_another_project(&first, arrived.offer, !after.is_empty())
        {
            return Err(io::Error::other("Codex would file it under another project here; continue it in the box"));
        }
        Ok(LocalRecords { after, ..LocalRecords::default() })
    }

    /// Codex holds a lock on each conversation that it has loaded.
    fn is_open(&self, _: &str, name: &RelPath) -> bool {
        ids_in_name(file_name(name)).iter().any(|id| {
            let lock = bytes::open(&self.home.join(format!("thread-writer-locks/{id}.lock")));
            lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
        })
    }

    /// A Codex with no index yet makes one when it starts.
    fn finish(&self, offer: &ConversationOffer, _: &[&RelPath]) -> Result<(), Error> {
        if let Some(codex) = self.context.command("codex").filter(|_| self.has_index()) {
            // The conversation is whole, and resumes by its id, whether or not this Codex starts and knows the request.
            let _ = index::refresh(codex, &offer.id);
        }
        Ok(())
    }

    /// Reports an archived conversation. Codex's database records the archiving too, so only Codex can undo it.
    fn resume_blocker(&self, id: &str) -> Option<Fault> {
        let Rollout { path, .. } = self.with_id(id).find(|local| local.path.starts_with(self.home.join(ARCHIVE)))?;
        let (what, why) = (format!("left {path} archived"), "Codex resumes no conversation that is".into());
        let advice = Advice::for_user(format!("run `codex unarchive {id}` on that side first"));
        Some(Fault::warning(Code::SkippedPath, path, what, why, advice))
    }
}
