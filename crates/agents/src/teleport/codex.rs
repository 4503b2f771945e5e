//! Codex's conversations, which it keeps in `sessions/YYYY/MM/DD/rollout-TIME-ID.jsonl`. A fork refers to a byte offset
//! in its parent's file, so neither file is ever rewritten. Codex's databases are only an index, and are not copied.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs::TryLockError;
use std::io;

use boxhome_copy::archive::compression;
use boxhome_copy::{Site, cannot};
use boxhome_fs::{AbsPath, Advice, Code, Error, ErrorCode, Fault, RelPath, escape};
use serde::Deserialize;

use super::records::{self, Source};
use super::request::Offer;
use super::{Known, Store};
use crate::profile_path::profile_path;

const ARCHIVE: &str = "archived_sessions";
const ID_BYTES: usize = 36;
/// The length of a prefix such as `rollout-2026-01-31T23-59-59-`.
const PREFIX_BYTES: usize = 28;

pub struct Rollouts<'a> {
    site: &'a Site<'a>,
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
struct Record {
    payload: Payload,
}

#[derive(Deserialize)]
struct Payload {
    id: Option<String>,
    cwd: Option<String>,
    history_base: Option<Base>,
    source: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct Base {
    thread_id: String,
}

/// Returns the ids in a rollout's file name: the conversation's, then the file's own if the conversation has several.
fn ids(name: &str) -> Vec<&str> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let stem = name.strip_suffix(".jsonl").filter(|_| is_plain && name.starts_with("rollout-")).unwrap_or_default();
    let is_uuid = |text: &&str| {
        text.bytes()
            .enumerate()
            .all(|(at, byte)| if [8, 13, 18, 23].contains(&at) { byte == b'-' } else { byte.is_ascii_hexdigit() })
    };
    (0..stem.len()).filter_map(|at| stem.get(at..at + ID_BYTES)).filter(is_uuid).collect()
}

fn file_name(part: &RelPath) -> &str {
    part.split().1.to_str().unwrap_or_default()
}

impl<'a> Rollouts<'a> {
    pub fn open(site: &'a Site<'a>) -> Result<Self, Error> {
        Ok(Self { site, home: profile_path(site, "codex", "{state}")?, all: OnceCell::new() })
    }

    /// Lists all rollouts. Of two copies of one file, only the one that Codex would resume is listed.
    fn all(&self) -> &[Rollout] {
        self.all.get_or_init(|| {
            let files = ["sessions", ARCHIVE].into_iter().flat_map(|top| records::files_below(&self.home.join(top), 3));
            let mut seen = HashSet::new();
            let rollout = |(path, modified): (AbsPath, _)| {
                let name = path.file_name()?.to_str()?.trim_end_matches(".zst").to_owned();
                (!ids(&name).is_empty() && seen.insert(name.clone())).then_some(Rollout { name, path, modified })
            };
            files.filter_map(rollout).collect()
        })
    }

    fn of(&self, id: &str) -> impl Iterator<Item = &Rollout> {
        self.all().iter().filter(move |rollout| rollout.name.contains(id) && ids(&rollout.name).contains(&id))
    }

    /// Opens a rollout for sending. A compressed one is decompressed, because every version of Codex resumes a plain
    /// file.
    fn source(&self, rollout: &Rollout) -> Result<Source, Error> {
        let mut source = Source::at(rollout.path.clone());
        if rollout.path.extension().is_some_and(|ending| ending == "zst") {
            let mut plain = self.site.temporary_file()?;
            let unpacked =
                source.open().and_then(compression::decoder).and_then(|mut from| io::copy(&mut from, &mut plain));
            source.made = unpacked.map(|_| Some(plain)).map_err(|error| cannot("read", &rollout.path, &error))?;
        }
        Ok(source)
    }

    /// Returns `YYYY/MM/DD/NAME`. The date is that of the rollout's directory or, if it is archived, that in its name.
    fn part_name(&self, rollout: &Rollout) -> Option<RelPath> {
        let inside = rollout
            .path
            .parent()?
            .strip_prefix(self.home.join("sessions"))
            .ok()
            .and_then(|day| day.to_str().map(String::from));
        let day = inside.or_else(|| Some(rollout.name.get(8..PREFIX_BYTES - 10)?.replace('-', "/")))?;
        RelPath::new(format!("./{day}/{}", rollout.name).as_bytes()).ok()
    }
}

fn beginning(path: &AbsPath) -> Option<Payload> {
    records::first(compression::decoder(records::open(path).ok()?).ok()?).map(|record: Record| record.payload)
}

impl Store for Rollouts<'_> {
    fn list(&self) -> Result<Vec<Known>, Error> {
        let known = |rollout: &Rollout| Known {
            id: ids(&rollout.name)[0].into(),
            modified: rollout.modified,
            place: rollout.path.clone(),
        };
        Ok(self.all().iter().map(known).collect())
    }

    /// A conversation belongs to the directory where it began and to that of its last turn. Archived conversations and
    /// those of subagents belong to none, so they are never picked as the newest.
    fn is_of(&self, known: &Known, folder: &AbsPath) -> bool {
        let is_there = |payload: &Payload| payload.cwd.as_ref().and_then(AbsPath::new).as_ref() == Some(folder);
        let last_turn = || records::last_with::<Record>(&records::open(&known.place).ok()?, r#""turn_context""#);
        let first = known.place.starts_with(self.home.join("sessions")).then(|| beginning(&known.place)).flatten();
        let is_users = |first: &Payload| first.source.as_ref().is_none_or(|source| source.get("subagent").is_none());
        first
            .filter(is_users)
            .is_some_and(|first| is_there(&first) || last_turn().is_some_and(|last| is_there(&last.payload)))
    }

    fn parts(&self, id: &str) -> Result<Vec<(RelPath, Source)>, Error> {
        let (mut found, mut at) = (self.of(id).collect::<Vec<_>>(), 0);
        found.reverse();
        while let Some(rollout) = found.get(at) {
            if let Some(Base { thread_id }) = beginning(&rollout.path).and_then(|first| first.history_base) {
                let parents: Vec<_> = self.of(&thread_id).collect();
                if parents.is_empty() {
                    return Err(ErrorCode::Io.because(format!(
                        "{} is a fork of the conversation {}, which is gone, so Codex cannot resume it; put that back",
                        rollout.path,
                        escape(thread_id)
                    )));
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
            day.steps().count() <= 3 && day.as_bytes().iter().all(|byte| byte.is_ascii_digit() || *byte == b'/');
        // Root calls this too, and must not list the user's directories.
        let own = self.site.is_user().then(|| self.all().iter().find(|rollout| rollout.name == file)).flatten();
        let own = own.and_then(|rollout| Some(rollout.path.parent()?.join(file)));
        (is_a_day && !ids(file).is_empty()).then(|| own.unwrap_or_else(|| self.home.join("sessions").join(name)))
    }

    fn copies(&self, offer: &Offer) -> Result<Vec<Option<Source>>, Error> {
        let names: Vec<_> = offer.parts.iter().map(|part| file_name(&part.name)).collect();
        let own = |name: &str| self.all().iter().find(|rollout| rollout.name == name);
        let refuse =
            |why: String| Err(ErrorCode::Refused.because(format!("refusing the conversation {}: {why}", offer.id)));
        if !names.iter().any(|name| ids(name).contains(&&offer.id[..])) {
            return refuse("none of its files has that id".into());
        }
        // A file with a new name and a known id could shadow a conversation that it does not extend.
        let mut rivals =
            names.iter().filter(|name| own(name).is_none()).flat_map(|name| ids(name)).flat_map(|id| self.of(id));
        if let Some(rival) = rivals.find(|rival| !names.contains(&&rival.name[..])) {
            return refuse(format!(
                "it has a file with the id of {}, and does not extend that; move one of them away",
                rival.path
            ));
        }
        names.iter().map(|name| own(name).map(|rollout| self.source(rollout)).transpose()).collect()
    }

    /// A new rollout may neither claim another conversation's id, nor fork from one that was not offered with it.
    fn admits(&self, offer: &Offer, name: &RelPath, first: &[u8]) -> bool {
        let is_offered =
            |base: Base| offer.parts.iter().any(|part| ids(file_name(&part.name)).contains(&&base.thread_id[..]));
        records::parse(first).is_some_and(|Record { payload }| {
            payload.id.is_some_and(|id| ids(file_name(name)).contains(&&id[..]))
                && payload.history_base.is_none_or(is_offered)
        })
    }

    /// Codex holds a lock on each conversation that it has loaded.
    fn is_open(&self, name: &RelPath) -> bool {
        ids(file_name(name)).iter().any(|id| {
            let lock = records::open(&self.home.join(format!("thread-writer-locks/{id}.lock")));
            lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
        })
    }

    /// Reports an archived conversation. Codex's database records the archiving too, so only Codex can undo it.
    fn hindrance(&self, id: &str) -> Option<Fault> {
        let Rollout { path, .. } = self.of(id).find(|own| own.path.starts_with(self.home.join(ARCHIVE)))?;
        let (what, why) = (format!("left {path} archived"), "Codex resumes no conversation that is".into());
        let advice = Advice::for_user(format!("run `codex unarchive {id}` on that side first"));
        Some(Fault::warning(Code::SkippedPath, path, what, why, advice))
    }
}
