//! Gemini CLI's conversations. Each working directory has a directory in `tmp/`, whose `.project_root` names it. There,
//! a conversation has a transcript in `chats/session-TIME-ID.jsonl`, those of its subagents in `chats/ID/`, the output
//! of its tools in `tool-outputs/session-ID/`, and its plans and tasks in `ID/`.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::io;

use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, Error, ErrorCode, RelPath};
use serde::Deserialize;
use serde_json::json;

use crate::profile_path::profile_path;
use crate::teleport::bookkeeping::{self, BookkeepingRule};
use crate::teleport::bytes::FileBytes;
use crate::teleport::listing::{ListedFile, list_files};
use crate::teleport::part::{LocalPart, PartKind, PartSource, name_as_text, name_below};
use crate::teleport::records::{self, MAX_RECORD_BYTES, local_record};
use crate::teleport::request::{ConversationOffer, ConversationPart, is_jsonl};
use crate::teleport::store::{
    ArrivedTranscript, ConversationStore, DirScope, ListedConversation, LocalRecords, MemoryDir, PartTarget,
    StoreContext, is_valid_id, refusal, wrong_first_record,
};
use crate::teleport::writing::write_text;

const OWNER_FILE: &str = ".project_root";
/// An id that is one of these names would lead into a directory with another purpose.
const SHARED_DIRS: [&str; 8] = ["chats", "checkpoints", "logs", "memory", "plans", "tasks", "tool-outputs", "tracker"];

pub struct GeminiStore<'a> {
    context: StoreContext<'a>,
    state: AbsPath,
    project: OnceCell<AbsPath>,
    chats: OnceCell<Vec<GeminiChat>>,
}

struct GeminiChat {
    id: String,
    /// The directory in `tmp/` that it is in.
    project: AbsPath,
    file: ListedFile,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GeminiHeader {
    session_id: String,
}

/// `projects.json`.
#[derive(Default, Deserialize)]
struct GeminiRegistry {
    /// The name in `tmp/` of each working directory.
    projects: BTreeMap<String, String>,
}

/// Returns the name that Gemini CLI tries first for a working directory.
fn slug(dir: &AbsPath) -> String {
    let name = dir.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "project".into() } else { words.join("-") }
}

/// A transcript's name ends in the first eight characters of its id.
fn is_transcript_of(id: &str, name: &str) -> bool {
    let stem = name.strip_suffix(".jsonl").filter(|stem| is_valid_id(stem) && stem.starts_with("session-"));
    stem.is_some_and(|stem| stem.ends_with(&format!("-{}", id.get(..8).unwrap_or(id))))
}

/// Each start writes a transcript before anything is said, with a message about the surroundings.
fn has_a_turn(transcript: &FileBytes) -> bool {
    let last_prompt = || records::first_line(records::from_last_record_with(transcript, r#""user""#)?).ok();
    let has_prompt = || last_prompt().is_some_and(|line| !String::from_utf8_lossy(&line).contains("<session_context>"));
    records::mentions(transcript, r#""gemini""#) || has_prompt()
}

/// Returns the id of the subagent whose transcript is the part `name`.
fn subagent_in(name: &RelPath) -> Option<&str> {
    name_as_text(name).strip_prefix("subagents/")?.strip_suffix(".jsonl").filter(|id| is_valid_id(id))
}

impl<'a> GeminiStore<'a> {
    pub fn open(context: StoreContext<'a>) -> Result<Self, Error> {
        let state = profile_path(context.endpoint, "gemini", "{state}")?;
        Ok(Self { context, state, project: OnceCell::new(), chats: OnceCell::new() })
    }

    fn read(&self, path: &AbsPath) -> Option<Vec<u8>> {
        resolve::read_file(self.context.endpoint.view, path, MAX_RECORD_BYTES)
    }

    /// Returns the working directory that a directory in `tmp/` or `history/` belongs to.
    fn owner(&self, project: &AbsPath) -> Option<AbsPath> {
        AbsPath::new(str::from_utf8(&self.read(&project.join(OWNER_FILE))?).ok()?.trim())
    }

    /// Returns the working directory's own in `tmp/`: the one that Gemini CLI uses, or would choose.
    fn project(&self) -> &AbsPath {
        self.project.get_or_init(|| {
            let (dir, bases) = (&self.context.dir, ["tmp", "history"].map(|base| self.state.join(base)));
            let registry = self.read(&self.state.join("projects.json")).and_then(|text| records::parse(&text));
            let GeminiRegistry { projects } = registry.unwrap_or_default();
            let is_anothers =
                |name: &str| bases.iter().any(|base| self.owner(&base.join(name)).is_some_and(|it| it != *dir));
            let registered =
                projects.get(&*dir.to_string_lossy()).filter(|name| is_valid_id(name) && !is_anothers(name));
            let marked = || {
                let mut markers =
                    bases.iter().flat_map(|base| list_files(base, 1)).filter(|it| it.file_name() == OWNER_FILE);
                let marker =
                    markers.find(|it| it.path.parent().and_then(|it| self.owner(&it)).as_ref() == Some(dir))?;
                Some(name_as_text(&marker.name.split().0).to_owned())
            };
            let unused = || {
                let mut names =
                    (0..).map(|number| if number == 0 { slug(dir) } else { format!("{}-{number}", slug(dir)) });
                names.find(|name| !is_anothers(name) && !projects.values().any(|taken| taken == name))
            };
            bases[0].join(registered.cloned().or_else(marked).or_else(unused).unwrap_or_default())
        })
    }

    /// Lists the transcripts of all working directories. Old versions wrote each as one `.json` document.
    fn chats(&self) -> &[GeminiChat] {
        let chat = |file: ListedFile| {
            let (chats, name) = (file.path.parent().filter(|dir| dir.ends_with("chats"))?, file.file_name());
            let is_transcript = name.starts_with("session-") && (name.ends_with(".jsonl") || name.ends_with(".json"));
            let header: GeminiHeader =
                records::first_value(&is_transcript.then(|| FileBytes::open(&file.path))?.ok()?)?;
            Some(GeminiChat { id: header.session_id, project: chats.parent()?, file })
        };
        self.chats.get_or_init(|| list_files(&self.state.join("tmp"), 2).into_iter().filter_map(chat).collect())
    }

    /// Finds a conversation's transcript: the longest in this working directory, or else in any other.
    fn chat(&self, id: &str) -> Option<&GeminiChat> {
        let copies = self.chats().iter().filter(|chat| chat.id == id);
        copies.max_by_key(|chat| (is_jsonl(&chat.file.name), chat.project == *self.project(), chat.file.size))
    }

    /// Whether the output of `owner`'s tools comes with a conversation. That of another conversation never does.
    fn includes_output_of(&self, offer: &ConversationOffer, owner: &str) -> bool {
        owner == offer.id || (offer.has_part(&format!("subagents/{owner}.jsonl")) && self.chat(owner).is_none())
    }
}

impl ConversationStore for GeminiStore<'_> {
    fn list(&self, _: i64) -> Result<Vec<ListedConversation>, Error> {
        let listed = |chat: &GeminiChat| ListedConversation {
            id: chat.id.clone(),
            modified: chat.file.modified,
            location: chat.file.path.clone(),
            is_active: true,
        };
        let is_used = |chat: &&GeminiChat| FileBytes::open(&chat.file.path).is_ok_and(|bytes| has_a_turn(&bytes));
        Ok(self.chats().iter().filter(is_used).map(listed).collect())
    }

    fn held_in(&self, listed: &ListedConversation, scope: DirScope<'_>) -> Option<AbsPath> {
        scope.accept(self.owner(&listed.location.parent()?.parent()?)?)
    }

    fn parts(&self, id: &str) -> Result<Vec<LocalPart>, Error> {
        let Some(GeminiChat { project, file, .. }) = self.chat(id) else { return Ok(Vec::new()) };
        if !is_jsonl(&file.name) {
            let advice = "resume it once with a current Gemini CLI, which converts it";
            return Err(ErrorCode::Io.error(format!("cannot send {}: it has an old format; {advice}", file.path)));
        }
        let mut parts = LocalPart::all_below("subagents", &project.join("chats").join(id))?;
        parts.retain(|part| subagent_in(&part.name).is_some());
        let subagents = parts.iter().filter_map(|part| subagent_in(&part.name)).filter(|id| self.chat(id).is_none());
        for owner in subagents.chain([id]).map(String::from).collect::<Vec<_>>() {
            let outputs = project.join(format!("tool-outputs/session-{owner}"));
            parts.extend(LocalPart::all_below(&format!("tool-outputs/{owner}"), &outputs)?);
        }
        parts.extend(LocalPart::all_below("own", &project.join(id))?);
        parts.push(LocalPart::new(file.file_name(), PartSource::at(file.path.clone())));
        Ok(parts)
    }

    /// Below it are skills and patches that Gemini CLI proposes to install, which are no memory.
    fn memory(&self) -> Option<MemoryDir> {
        let holds = |name: &RelPath| name.components().count() == 1 && name.as_bytes().ends_with(b".md");
        Some(MemoryDir { path: self.project().join("memory"), holds })
    }

    fn bookkeeping_rule(&self) -> Option<BookkeepingRule> {
        Some(bookkeeping::of_gemini)
    }

    fn target(&self, offer: &ConversationOffer, name: &RelPath) -> Option<PartTarget> {
        let id = Some(&offer.id).filter(|id| !SHARED_DIRS.iter().any(|dir| dir.eq_ignore_ascii_case(id)))?;
        let (path, kind) = if is_transcript_of(id, name_as_text(name)) {
            let local = self.chat(id).filter(|chat| is_jsonl(&chat.file.name)).map(|chat| chat.file.file_name());
            (self.project().join("chats").join(local.unwrap_or(name_as_text(name))), PartKind::Transcript)
        } else if let Some(subagent) = subagent_in(name) {
            (self.project().join(format!("chats/{id}/{subagent}.jsonl")), PartKind::SideTranscript)
        } else if let Some(inside) = name_below(name, "own") {
            (self.project().join(id).join(inside), PartKind::Document)
        } else {
            let owner = name.components().nth(1)?.0.to_str().filter(|owner| self.includes_output_of(offer, owner))?;
            let inside = name_below(name, &format!("tool-outputs/{owner}"))?;
            (self.project().join(format!("tool-outputs/session-{owner}")).join(inside), PartKind::Output)
        };
        Some(PartTarget { path, kind })
    }

    fn local_copies(&self, offer: &ConversationOffer) -> Result<Vec<Option<PartSource>>, Error> {
        let is_transcript = |part: &ConversationPart| is_transcript_of(&offer.id, name_as_text(&part.name));
        if offer.parts.iter().position(is_transcript) != Some(offer.parts.len() - 1) {
            return Err(refusal(&offer.id, "it has no transcript, or more than one"));
        }
        // When Gemini CLI clears a conversation away, it deletes every transcript whose name ends the same.
        let mut neighbors = self.chats().iter().filter(|chat| chat.project == *self.project() && chat.id != offer.id);
        if let Some(other) = neighbors.find(|chat| is_transcript_of(&offer.id, chat.file.file_name())) {
            return Err(refusal(&offer.id, &format!("its id begins like that of {}; move that away", other.file.path)));
        }
        let local = self.chat(&offer.id).map(|chat| &chat.file).filter(|file| is_jsonl(&file.name));
        let copy = |part| local.filter(|_| is_transcript(part)).map(|file| PartSource::at(file.path.clone()));
        Ok(offer.parts.iter().map(copy).collect())
    }

    /// The last `$set` of a key decides. This one makes the conversation the latest, keeps it from passing for another,
    /// and takes back the directories that were added to its workspace on the other side.
    fn localize(&self, arrived: &ArrivedTranscript<'_>) -> io::Result<LocalRecords> {
        let (id, now) = (&arrived.offer.id, records::timestamp());
        if arrived.kind != PartKind::Transcript {
            return Ok(LocalRecords::default());
        }
        if records::first_record::<GeminiHeader>(arrived.all.clone()).is_none_or(|first| first.session_id != *id) {
            return Err(wrong_first_record());
        }
        let mut after = String::new();
        let is_named_by_path =
            |part: &ConversationPart| ["tool-outputs", "own"].iter().any(|dir| name_below(&part.name, dir).is_some());
        if arrived.offer.parts.iter().any(is_named_by_path) {
            let text = format!(
                "This conversation has been moved. Its saved tool output and its plans were moved with it, under the \
                same names, to {}/. Use that in place of any directory below .gemini/tmp that was named earlier.",
                self.project()
            );
            after += &local_record(&[
                ("id", json!(records::new_uuid(id))),
                ("timestamp", json!(now)),
                ("type", json!("user")),
                ("content", json!([{ "text": text }])),
            ]);
        }
        let set = json!({ "sessionId": id, "kind": "main", "lastUpdated": now, "directories": [] });
        Ok(LocalRecords { after: after + &local_record(&[("$set", set)]), ..LocalRecords::default() })
    }

    fn prepare(&self, _: &str, _: &ConversationPart) -> Result<(), Error> {
        if self.owner(self.project()).is_some() {
            return Ok(());
        }
        write_text(self.context.endpoint, &self.project().join(OWNER_FILE), &self.context.dir.to_string_lossy())
    }

    /// Which directory in `tmp/` is the right one cannot be told without reading the user's files.
    fn dirs_to_prepare(&self, _: &ConversationOffer) -> Vec<AbsPath> {
        vec![self.state.join("tmp")]
    }
}
