//! Copilot CLI's conversations. Each has a directory `session-state/ID/`, with its events and those of its subagents in
//! `events.jsonl`. The index of all conversations, `session-store.db`, is not copied.

mod events;
mod workspace;

use std::{fs, io};

use boxhome_copy::snapshot;
use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, Error, RelPath};
use rustix::process::{Pid, test_kill_process};
use serde_json::Value;

use crate::profile_path::profile_path;
use crate::teleport::bookkeeping::{self, BookkeepingRule};
use crate::teleport::listing::{ListedFile, list_files, open_dir};
use crate::teleport::mask::MaskRule;
use crate::teleport::part::{LocalPart, PartKind, PartSource, name_as_text, name_below};
use crate::teleport::permissions::project::json_string;
use crate::teleport::permissions::with_project;
use crate::teleport::records::{self, MAX_RECORD_BYTES};
use crate::teleport::request::{ConversationOffer, ConversationPart};
use crate::teleport::store::{
    ArrivedTranscript, ConversationStore, DirScope, ListedConversation, LocalRecords, PartTarget, StoreContext,
    refusal, wrong_first_record,
};
use crate::teleport::writing::write_text;

const EVENTS: &str = "events.jsonl";
const WORKSPACE: &str = "workspace.yaml";
/// It holds the conversation's own tables, such as its to-do list.
const DATABASE: &str = "session.db";
/// Nothing else in the directory is moved. It may hold extensions, which are run, and the snapshots for rewinding,
/// which name the files that they overwrite by absolute paths.
const DOCUMENTS: [&str; 2] = ["plan.md", DATABASE];
const DOCUMENT_DIRS: [&str; 3] = ["checkpoints", "files", "research"];

pub struct CopilotStore<'a> {
    context: StoreContext<'a>,
    state: AbsPath,
    sessions: AbsPath,
}

/// A killed Copilot CLI leaves its lock behind, and in a container another process soon has its pid.
fn is_copilot(pid: &str) -> bool {
    match fs::read(format!("/proc/{pid}/cmdline")) {
        Ok(command) => String::from_utf8_lossy(&command).split('\0').take(2).any(|word| word.contains("copilot")),
        Err(_) => pid.parse().ok().and_then(Pid::from_raw).is_some_and(|pid| test_kill_process(pid).is_ok()),
    }
}

impl<'a> CopilotStore<'a> {
    pub fn open(context: StoreContext<'a>) -> Result<Self, Error> {
        let state = profile_path(context.endpoint, "copilot", "{state}")?;
        Ok(Self { context, sessions: state.join("session-state"), state })
    }

    fn read(&self, path: &AbsPath) -> String {
        let bytes = resolve::read_file(self.context.endpoint.view, path, MAX_RECORD_BYTES).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }

    /// Returns this side's copy of a part, if it has one.
    fn source(&self, id: &str, name: &str) -> Result<Option<PartSource>, Error> {
        let (endpoint, dir) = (self.context.endpoint, self.sessions.join(id));
        let mut source = PartSource::at(dir.join(name));
        if !source.path.symlink_metadata().is_ok_and(|found| found.is_file()) {
            return Ok(None);
        }
        if name == DATABASE {
            let dir = source.checked(open_dir(&dir))?;
            if snapshot::is_live(&dir, name.as_ref()) {
                source.generated =
                    Some(source.checked(snapshot::take(&dir, name.as_ref(), &endpoint.contract.temporary))?);
            }
        } else if name == EVENTS {
            source.header = self.read(&dir.join(WORKSPACE));
            source.is_misplaced =
                workspace::scalar(&source.header, "cwd").and_then(AbsPath::new).as_ref() != Some(&self.context.dir);
        }
        Ok(Some(source))
    }
}

impl ConversationStore for CopilotStore<'_> {
    fn list(&self, _: i64) -> Result<Vec<ListedConversation>, Error> {
        let listed = |file: ListedFile| {
            let id = name_as_text(&file.name).strip_suffix(EVENTS)?.strip_suffix('/')?.into();
            Some(ListedConversation { id, modified: file.modified, location: file.path, is_active: true })
        };
        Ok(list_files(&self.sessions, 1).into_iter().filter_map(listed).collect())
    }

    fn held_in(&self, listed: &ListedConversation, scope: DirScope<'_>) -> Option<AbsPath> {
        scope.accept(workspace::scalar(&self.read(&listed.location.parent()?.join(WORKSPACE)), "cwd")?)
    }

    fn parts(&self, id: &str) -> Result<Vec<LocalPart>, Error> {
        let Some(events) = self.source(id, EVENTS)? else { return Ok(Vec::new()) };
        let mut parts = Vec::new();
        for dir in DOCUMENT_DIRS {
            parts.extend(LocalPart::all_below(dir, &self.sessions.join(id).join(dir))?);
        }
        for name in DOCUMENTS {
            parts.extend(self.source(id, name)?.map(|source| LocalPart::new(name, source)));
        }
        parts.push(LocalPart::new(EVENTS, events));
        Ok(parts)
    }

    fn mask_rule(&self, kind: PartKind) -> Option<&'static MaskRule> {
        (kind == PartKind::Transcript).then_some(&events::GRANTS)
    }

    fn bookkeeping_rule(&self) -> Option<BookkeepingRule> {
        Some(bookkeeping::of_copilot)
    }

    fn target(&self, offer: &ConversationOffer, name: &RelPath) -> Option<PartTarget> {
        let kind = match name_as_text(name) {
            EVENTS => PartKind::Transcript,
            text if DOCUMENTS.contains(&text) => PartKind::Document,
            _ => DOCUMENT_DIRS.iter().find_map(|dir| name_below(name, dir)).and(Some(PartKind::Document))?,
        };
        Some(PartTarget { path: self.sessions.join(&offer.id).join(name), kind })
    }

    fn local_copies(&self, offer: &ConversationOffer) -> Result<Vec<Option<PartSource>>, Error> {
        if offer.parts.last().is_none_or(|part| name_as_text(&part.name) != EVENTS) {
            return Err(refusal(&offer.id, "it has no transcript"));
        }
        offer.parts.iter().map(|part| self.source(&offer.id, name_as_text(&part.name))).collect()
    }

    fn localize(&self, arrived: &ArrivedTranscript<'_>) -> io::Result<LocalRecords> {
        let first: Value = records::first_record(arrived.all.clone()).unwrap_or_default();
        if arrived.is_new() && first["data"]["sessionId"] != arrived.offer.id {
            return Err(wrong_first_record());
        }
        let is_host = self.context.endpoint.is_host;
        let default_mode = json_string(&self.read(&self.state.join("settings.json")), &["defaultMode"]);
        let mode = if default_mode.as_deref() == Some("plan") { "plan" } else { "interactive" };
        Ok(LocalRecords { after: events::local_records(&arrived.all, mode, is_host)?, ..LocalRecords::default() })
    }

    fn is_open(&self, id: &str, _: &RelPath) -> bool {
        let holds_it = |lock: &ListedFile| {
            lock.file_name().strip_prefix("inuse.").and_then(|rest| rest.strip_suffix(".lock")).is_some_and(is_copilot)
        };
        list_files(&self.sessions.join(id), 0).iter().any(holds_it)
    }

    fn prepare(&self, id: &str, part: &ConversationPart) -> Result<(), Error> {
        if name_as_text(&part.name) != EVENTS {
            return Ok(());
        }
        let (StoreContext { endpoint, dir, .. }, path) = (&self.context, self.sessions.join(id).join(WORKSPACE));
        let top = with_project(endpoint, dir, |project| project.top.clone());
        let git_root = top.join(".git").exists().then_some(&top);
        write_text(endpoint, &path, &workspace::rewritten(id, dir, git_root, &self.read(&path), &part.header))
    }
}
