//! Codex's conversations, which it keeps in `sessions/YYYY/MM/DD/rollout-TIME-ID.jsonl`. A fork refers to a byte offset
//! in its parent's file, so neither file is ever rewritten. Codex's databases are only an index, and are not copied.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs::TryLockError;
use std::io;
use std::ops::Range;

use boxhome_copy::Endpoint;
use boxhome_copy::archive::compression;
use boxhome_fs::{AbsPath, Advice, Code, Error, ErrorCode, Fault, RelPath, escape};
use serde::Deserialize;

use super::jsonl::{self, PartSource, list_files};
use super::request::ConversationOffer;
use super::store::{ConversationStore, ListedConversation, refusal};
use crate::profile_path::profile_path;

const ARCHIVE: &str = "archived_sessions";
const UUID_BYTES: usize = 36;
const UUID_DASHES: [usize; 4] = [8, 13, 18, 23];
/// Where the date lies in a name such as `rollout-2026-01-31T23-59-59-ID.jsonl`.
const DATE_IN_NAME: Range<usize> = 8..18;

pub struct CodexStore<'a> {
    endpoint: &'a Endpoint<'a>,
    home: AbsPath,
    all: OnceCell<Vec<Rollout>>,
}

struct Rollout {
    /// The file's name, without any `.zst`.
    name: String,
    path: AbsPath,
    modified: i64,
}

#[derive(Deserialize)]
struct RolloutRecord {
    payload: RolloutPayload,
}

#[derive(Deserialize)]
struct RolloutPayload {
    id: Option<String>,
    cwd: Option<String>,
    history_base: Option<HistoryBase>,
    source: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct HistoryBase {
    thread_id: String,
}

/// Returns the ids in a rollout's file name: the conversation's, then the file's own if the conversation has several.
fn ids_in_name(name: &str) -> Vec<&str> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let stem = name.strip_suffix(".jsonl").filter(|_| is_plain && name.starts_with("rollout-")).unwrap_or_default();
    let fits = |(at, byte): (_, u8)| if UUID_DASHES.contains(&at) { byte == b'-' } else { byte.is_ascii_hexdigit() };
    let candidates = (0..stem.len()).filter_map(|at| stem.get(at..at + UUID_BYTES));
    candidates.filter(|text| text.bytes().enumerate().all(fits)).collect()
}

fn has_id(name: &str, id: &str) -> bool {
    name.contains(id) && ids_in_name(name).contains(&id)
}

fn file_name(part: &RelPath) -> &str {
    part.split().1.to_str().unwrap_or_default()
}

impl<'a> CodexStore<'a> {
    pub fn open(endpoint: &'a Endpoint<'a>) -> Result<Self, Error> {
        Ok(Self { endpoint, home: profile_path(endpoint, "codex", "{state}")?, all: OnceCell::new() })
    }

    /// Lists all rollouts. Of two copies of one file, only the one that Codex would resume is listed.
    fn all(&self) -> &[Rollout] {
        self.all.get_or_init(|| {
            let files = ["sessions", ARCHIVE].into_iter().flat_map(|top| list_files(&self.home.join(top), 3).files);
            let mut seen = HashSet::new();
            let rollout = |(path, modified): (AbsPath, _)| {
                let name = path.file_name()?.to_str()?.trim_end_matches(".zst").to_owned();
                let is_listed = !ids_in_name(&name).is_empty() && seen.insert(name.clone());
                is_listed.then_some(Rollout { name, path, modified })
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
            let mut plain = self.endpoint.temporary_file()?;
            source.read(|file| io::copy(&mut compression::decoder(file)?, &mut plain))?;
            source.generated = Some(plain);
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
}

fn first_payload(path: &AbsPath) -> Option<RolloutPayload> {
    jsonl::first_record(compression::decoder(jsonl::open(path).ok()?).ok()?).map(|record: RolloutRecord| record.payload)
}

impl ConversationStore for CodexStore<'_> {
    fn list(&self) -> Result<Vec<ListedConversation>, Error> {
        let listed = |rollout: &Rollout| ListedConversation {
            id: ids_in_name(&rollout.name)[0].into(),
            modified: rollout.modified,
            location: rollout.path.clone(),
        };
        Ok(self.all().iter().map(listed).collect())
    }

    /// A conversation belongs to the directory where it began and to that of its last turn. Archived conversations and
    /// those of subagents belong to none, so they are never picked as the newest.
    fn belongs_to(&self, listed: &ListedConversation, dir: &AbsPath) -> bool {
        let path = &listed.location;
        let is_archived = !path.starts_with(self.home.join("sessions"));
        let Some(first) = (if is_archived { None } else { first_payload(path) }) else { return false };
        let is_subagent = first.source.as_ref().is_some_and(|source| source.get("subagent").is_some());
        let is_there = |payload: RolloutPayload| payload.cwd.and_then(AbsPath::new).as_ref() == Some(dir);
        let last_turn = || jsonl::last_record_with::<RolloutRecord>(&jsonl::open(path).ok()?, r#""turn_context""#);
        !is_subagent && (is_there(first) || last_turn().is_some_and(|last| is_there(last.payload)))
    }

    fn parts(&self, id: &str) -> Result<Vec<(RelPath, PartSource)>, Error> {
        let (mut found, mut at) = (self.with_id(id).collect::<Vec<_>>(), 0);
        found.reverse();
        while let Some(rollout) = found.get(at) {
            if let Some(HistoryBase { thread_id }) = first_payload(&rollout.path).and_then(|first| first.history_base) {
                let parents: Vec<_> = self.with_id(&thread_id).collect();
                if parents.is_empty() {
                    let fork = format!("{} is a fork of the conversation {}", rollout.path, escape(thread_id));
                    let message = format!("{fork}, which is gone, so Codex cannot resume it; put that back");
                    return Err(ErrorCode::Io.error(message));
                }
                let is_new = |parent: &&Rollout| found.iter().all(|known| known.name != parent.name);
                found.extend(parents.into_iter().rev().filter(is_new).collect::<Vec<_>>());
            }
            at += 1;
        }
        let part = |rollout: &Rollout| Ok((self.part_name(rollout).unwrap_or_default(), self.source(rollout)?));
        found.into_iter().rev().map(part).collect()
    }

    fn target(&self, _: &str, name: &RelPath) -> Option<AbsPath> {
        let (day, file) = (name.split().0, file_name(name));
        let is_a_day =
            day.components().count() <= 3 && day.as_bytes().iter().all(|byte| byte.is_ascii_digit() || *byte == b'/');
        if !is_a_day || ids_in_name(file).is_empty() {
            return None;
        }
        // Root calls this too, and must not list the user's directories.
        match if self.endpoint.is_user() { self.named(file) } else { None } {
            Some(local) => Some(local.path.parent()?.join(file)),
            None => Some(self.home.join("sessions").join(name)),
        }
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
        names.iter().map(|name| self.named(name).map(|rollout| self.source(rollout)).transpose()).collect()
    }

    /// A new rollout may neither claim another conversation's id, nor fork from one that was not offered with it.
    fn accepts_first_record(&self, offer: &ConversationOffer, name: &RelPath, first: &[u8]) -> bool {
        let Some(RolloutRecord { payload }) = jsonl::parse(first) else { return false };
        let is_offered = |id: &str| offer.parts.iter().any(|part| has_id(file_name(&part.name), id));
        payload.id.is_some_and(|id| has_id(file_name(name), &id))
            && payload.history_base.is_none_or(|base| is_offered(&base.thread_id))
    }

    /// Codex holds a lock on each conversation that it has loaded.
    fn is_open(&self, name: &RelPath) -> bool {
        ids_in_name(file_name(name)).iter().any(|id| {
            let lock = jsonl::open(&self.home.join(format!("thread-writer-locks/{id}.lock")));
            lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
        })
    }

    /// Reports an archived conversation. Codex's database records the archiving too, so only Codex can undo it.
    fn resume_blocker(&self, id: &str) -> Option<Fault> {
        let Rollout { path, .. } = self.with_id(id).find(|local| local.path.starts_with(self.home.join(ARCHIVE)))?;
        let (what, why) = (format!("left {path} archived"), "Codex resumes no conversation that is".into());
        let advice = Advice::for_user(format!("run `codex unarchive {id}` on that side first"));
        Some(Fault::warning(Code::SkippedPath, path, what, why, advice))
    }
}
