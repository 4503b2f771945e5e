//! Pi's conversations, which it keeps in `sessions/--DIR--/TIME_ID.jsonl`.
//!
//! The first line names the working directory, and Pi resumes there or not at all. Each side therefore has a first
//! line of its own, and only the lines after it are compared and sent.

use std::io;

use boxhome_fs::{AbsPath, Error, RelPath};
use serde::{Deserialize, Serialize};

use crate::profile_path::profile_path;
use crate::teleport::listing::{ListedFile, list_files};
use crate::teleport::part::{LocalPart, PartKind, PartSource, name_as_text};
use crate::teleport::permissions::project::json_string;
use crate::teleport::permissions::with_project;
use crate::teleport::request::ConversationOffer;
use crate::teleport::store::{
    ArrivedTranscript, ConversationStore, DirScope, ListedConversation, LocalRecords, PartTarget, StoreContext,
    is_valid_id, refusal, wrong_first_record,
};
use crate::teleport::{bytes, records};

pub struct PiStore<'a> {
    context: StoreContext<'a>,
    /// The directory of all conversations.
    sessions: AbsPath,
    /// The directory of the working directory's. It is the same if the user has chosen one.
    project: AbsPath,
}

/// The first line. A fork also has the path of its original there, which is left behind.
#[derive(Serialize, Deserialize)]
struct PiHeader {
    r#type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
    id: String,
    #[serde(default)]
    timestamp: String,
    #[serde(default)]
    cwd: String,
}

fn id_in_name(name: &str) -> Option<&str> {
    name.strip_suffix(".jsonl").filter(|stem| is_valid_id(stem))?.split_once('_').map(|(_, id)| id)
}

/// Returns the directory that the user's own settings name. A project's could have come from a box.
fn chosen_dir(context: &StoreContext<'_>, state: &AbsPath) -> Option<AbsPath> {
    let StoreContext { endpoint, dir, .. } = context;
    let in_settings = || {
        let text = with_project(endpoint, dir, |project| (project.read)(&state.join("settings.json")))?;
        json_string(&text, &["sessionDir"])
    };
    let variable = endpoint.environment.get("PI_CODING_AGENT_SESSION_DIR").and_then(|value| value.to_str());
    let variable = variable.filter(|value| !value.is_empty()).map(String::from);
    // Root reads nothing in the user's home, and prepares no directory that the user has named there.
    let chosen = variable.or_else(|| endpoint.is_user().then(in_settings)?).filter(|chosen| !chosen.is_empty())?;
    Some(match chosen.strip_prefix("~/") {
        Some(rest) => endpoint.home.as_ref()?.join(rest),
        None => dir.join(chosen),
    })
}

impl<'a> PiStore<'a> {
    pub fn open(context: StoreContext<'a>) -> Result<Self, Error> {
        let state = profile_path(context.endpoint, "pi", "{state}")?;
        if let Some(sessions) = chosen_dir(&context, &state) {
            return Ok(Self { context, project: sessions.clone(), sessions });
        }
        let name = context.dir.to_string_lossy()[1..].replace(['/', '\\', ':'], "-");
        let sessions = state.join("sessions");
        Ok(Self { context, project: sessions.join(format!("--{name}--")), sessions })
    }

    /// Finds a conversation's file: that of this working directory, or else the longest copy in any other.
    fn transcript(&self, id: &str) -> Option<ListedFile> {
        let longest = |files: Vec<ListedFile>| {
            files.into_iter().filter(|file| id_in_name(file.file_name()) == Some(id)).max_by_key(|file| file.size)
        };
        longest(list_files(&self.project, 0)).or_else(|| longest(list_files(&self.sessions, 1)))
    }

    fn source(&self, path: AbsPath) -> Result<PartSource, Error> {
        let mut source = PartSource::at(path);
        let line = source.checked(bytes::open(&source.path).and_then(records::first_line))?;
        let header = records::parse::<PiHeader>(&line);
        source.is_misplaced = header.is_none_or(|header| self.context.dir.as_os_str() != &header.cwd[..]);
        (source.start, source.header) = (line.len() as u64, String::from_utf8_lossy(&line).into());
        Ok(source)
    }
}

impl ConversationStore for PiStore<'_> {
    fn list(&self, _: i64) -> Result<Vec<ListedConversation>, Error> {
        let listed = |file: ListedFile| {
            let id = id_in_name(file.file_name())?.into();
            Some(ListedConversation { id, modified: file.modified, location: file.path, is_active: true })
        };
        Ok(list_files(&self.sessions, 1).into_iter().filter_map(listed).collect())
    }

    fn held_in(&self, listed: &ListedConversation, scope: DirScope<'_>) -> Option<AbsPath> {
        scope.accept(records::first_record::<PiHeader>(bytes::open(&listed.location).ok()?)?.cwd)
    }

    fn parts(&self, id: &str) -> Result<Vec<LocalPart>, Error> {
        let Some(file) = self.transcript(id) else { return Ok(Vec::new()) };
        let mut source = self.source(file.path.clone())?;
        let header = records::parse::<PiHeader>(source.header.as_bytes());
        source.header = header.and_then(|header| serde_json::to_string(&header).ok()).unwrap_or_default();
        Ok(vec![LocalPart::new(file.file_name(), source)])
    }

    fn target(&self, offer: &ConversationOffer, name: &RelPath) -> Option<PartTarget> {
        let name = Some(name_as_text(name)).filter(|name| id_in_name(name) == Some(&offer.id))?;
        let local = self.context.endpoint.is_user().then(|| self.transcript(&offer.id)).flatten();
        let path = self.project.join(local.as_ref().map_or(name, ListedFile::file_name));
        Some(PartTarget { path, kind: PartKind::Transcript })
    }

    fn local_copies(&self, offer: &ConversationOffer) -> Result<Vec<Option<PartSource>>, Error> {
        if offer.parts.len() != 1 {
            return Err(refusal(&offer.id, "it has more than one transcript"));
        }
        Ok(vec![self.transcript(&offer.id).map(|file| self.source(file.path)).transpose()?])
    }

    fn localize(&self, arrived: &ArrivedTranscript<'_>) -> io::Result<LocalRecords> {
        if let Some(copy) = arrived.copy.filter(|copy| !copy.is_misplaced && copy.header.ends_with('\n')) {
            return Ok(LocalRecords { before: copy.header.clone(), ..LocalRecords::default() });
        }
        let header = records::parse::<PiHeader>(arrived.part.header.as_bytes());
        let header =
            header.filter(|it| it.r#type == "session" && it.id == arrived.offer.id).ok_or_else(wrong_first_record)?;
        let header = PiHeader { cwd: self.context.dir.to_string_lossy().into(), ..header };
        Ok(LocalRecords { before: serde_json::to_string(&header)? + "\n", ..LocalRecords::default() })
    }
}
