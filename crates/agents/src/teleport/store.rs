//! The interface that hides how each agent keeps its conversations.

use std::io;
use std::process::Command;

use boxhome_copy::{ContentHash, Endpoint};
use boxhome_fs::{AbsPath, Error, ErrorCode, Fault, RelPath};

use super::bookkeeping::BookkeepingRule;
use super::bytes::FileBytes;
use super::mask::MaskRule;
use super::part::{LocalPart, PartKind, PartSource};
use super::request::{ConversationOffer, ConversationPart};

/// One agent's conversations on this side, as seen from one working directory.
pub trait ConversationStore {
    /// Lists the conversations of all directories. It may leave out those that have not changed after `since`.
    fn list(&self, since: i64) -> Result<Vec<ListedConversation>, Error>;
    /// Returns the working directory in `scope` in which a conversation was held. A subagent's has none.
    fn held_in(&self, listed: &ListedConversation, scope: DirScope<'_>) -> Option<AbsPath>;
    /// Returns the parts of a conversation, with those that it builds on first. The list is empty for an unknown id.
    fn parts(&self, id: &str) -> Result<Vec<LocalPart>, Error>;
    /// Returns the directory that holds the agent's memory of this project, if it keeps one.
    fn memory(&self) -> Option<MemoryDir> {
        None
    }
    /// Returns a hash that two sides share only if they have the same conversation, where that is much quicker to get
    /// than its parts.
    fn summary(&self, _id: &str) -> Option<ContentHash> {
        None
    }
    /// Returns the rule for the records of a part that have to be disarmed on arrival.
    fn mask_rule(&self, _kind: PartKind) -> Option<&'static MaskRule> {
        None
    }
    /// Returns the rule for the records that hold no turn, if the agent appends any when it quits or resumes.
    fn bookkeeping_rule(&self) -> Option<BookkeepingRule> {
        None
    }
    /// Returns the conversation that this side's copy of a part of the conversation `id` belongs to, unless the part
    /// is kept below the conversation `id` anyway.
    fn owner(&self, id: &str, _name: &RelPath, kind: PartKind, copy: &PartSource) -> Option<ListedConversation> {
        (kind == PartKind::Transcript).then(|| ListedConversation::at(id, copy.path.clone()))
    }

    /// Returns where a part belongs on this side, or `None` if no part of that conversation can have that name.
    fn target(&self, offer: &ConversationOffer, name: &RelPath) -> Option<PartTarget>;
    /// Returns this side's copy of each offered part, unless that is simply the file at its target. Fails if the offer
    /// cannot be a single conversation.
    fn local_copies(&self, offer: &ConversationOffer) -> Result<Vec<Option<PartSource>>, Error>;
    /// Checks a transcript that has arrived, and returns what it needs on this side. An error gives the reason for
    /// refusing it and a remedy.
    fn localize(&self, _arrived: &ArrivedTranscript<'_>) -> io::Result<LocalRecords> {
        Ok(LocalRecords::default())
    }
    /// Whether the agent has a part open, and so would keep writing to the old file after it was replaced.
    fn is_open(&self, _id: &str, _name: &RelPath) -> bool {
        false
    }
    /// Is called just before a part is written. It writes what the agent needs in order to find it, or refuses it.
    fn prepare(&self, _id: &str, _part: &ConversationPart) -> Result<(), Error> {
        Ok(())
    }
    /// Tells the agent of a conversation, after the parts with these names have been written.
    fn finish(&self, _offer: &ConversationOffer, _written: &[&RelPath]) -> Result<(), Error> {
        Ok(())
    }
    /// Returns a finding if something must be done to this side's copy before it can be resumed.
    fn resume_blocker(&self, _id: &str) -> Option<Fault> {
        None
    }
    /// Returns the database that the transcripts are imported into, if the agent keeps no files. Messages name it.
    fn database(&self) -> Option<AbsPath> {
        None
    }
    /// Returns the directories that root has to make writable for the user. Root reads nothing in the user's home.
    fn dirs_to_prepare(&self, offer: &ConversationOffer) -> Vec<AbsPath> {
        offer.parts.iter().filter_map(|part| self.target(offer, &part.name)?.path.parent()).collect()
    }
}

/// What a store is opened for.
#[derive(Clone)]
pub struct StoreContext<'a> {
    pub endpoint: &'a Endpoint<'a>,
    /// The working directory. It has every symlink resolved, because that is how the agents see it.
    pub dir: AbsPath,
    /// The top of the project: `dir`, or a directory above it.
    pub workspace: AbsPath,
}

impl StoreContext<'_> {
    /// Returns a command that runs an agent's program. The host runs none from the workspace, which a box can write.
    pub fn command(&self, program: &str) -> Option<Command> {
        let holds_home = self.endpoint.home.as_ref().is_some_and(|home| home.starts_with(&self.workspace));
        let excluded = (self.endpoint.is_host && !holds_home).then_some(&self.workspace);
        Some(self.endpoint.command_for(&self.endpoint.find_program(program, excluded)?))
    }

    /// Whether a conversation was held in the project or below it.
    pub fn holds(&self, store: &dyn ConversationStore, listed: &ListedConversation) -> bool {
        store.held_in(listed, DirScope::below(&self.workspace)).is_some()
    }

    /// Names this side in a message.
    pub fn side_name(&self) -> &'static str {
        if self.endpoint.is_host { "here" } else { "in the box" }
    }
}

/// The working directories whose conversations are wanted.
#[derive(Clone, Copy)]
pub struct DirScope<'a> {
    pub top: &'a AbsPath,
    pub includes_subdirs: bool,
}

impl<'a> DirScope<'a> {
    pub fn only(top: &'a AbsPath) -> Self {
        Self { top, includes_subdirs: false }
    }

    pub fn below(top: &'a AbsPath) -> Self {
        Self { top, includes_subdirs: true }
    }

    /// Returns a directory that an agent has recorded, if it is one of these.
    pub fn accept(self, dir: impl AsRef<std::path::Path>) -> Option<AbsPath> {
        let dir = AbsPath::new(dir)?;
        let subdir = subdir_of(self.top, &dir)?;
        (self.includes_subdirs || subdir.is_empty()).then_some(dir)
    }
}

/// Returns the path of `dir` below `top`, if it is there.
pub fn subdir_of(top: &AbsPath, dir: &AbsPath) -> Option<RelPath> {
    RelPath::new(dir.strip_prefix(top).ok()?.as_os_str().as_encoded_bytes()).ok()
}

/// A conversation in a store's listing.
pub struct ListedConversation {
    pub id: String,
    pub modified: i64,
    /// The conversation's file or, for OpenCode, the working directory that it records.
    pub location: AbsPath,
    /// Whether the agent would continue it. It would not continue one that is archived.
    pub is_active: bool,
}

impl ListedConversation {
    pub fn at(id: &str, location: AbsPath) -> Self {
        Self { id: id.into(), modified: 0, location, is_active: true }
    }
}

pub struct PartTarget {
    pub path: AbsPath,
    pub kind: PartKind,
}

pub struct MemoryDir {
    pub path: AbsPath,
    /// Whether a file in it is memory, rather than something that the agent runs or obeys.
    pub holds: fn(&RelPath) -> bool,
}

/// A transcript as it is about to be written: this side's copy, followed by what has arrived.
pub struct ArrivedTranscript<'a> {
    pub offer: &'a ConversationOffer,
    pub part: &'a ConversationPart,
    pub kind: PartKind,
    pub all: FileBytes,
    /// The end of `all` that the other side sent.
    pub added: FileBytes,
    pub copy: Option<&'a PartSource>,
}

impl ArrivedTranscript<'_> {
    /// Whether the first record came from the other side.
    pub fn is_new(&self) -> bool {
        self.added.length() == self.all.length()
    }
}

/// The lines that a transcript has on this side only.
#[derive(Default)]
pub struct LocalRecords {
    pub before: String,
    pub after: String,
}

/// Returns the reason for refusing a transcript whose first record names another conversation.
pub fn wrong_first_record() -> io::Error {
    io::Error::other("its first record is of another conversation")
}

/// Returns the error for an offered conversation that this side does not accept.
pub fn refusal(id: &str, why: &str) -> Error {
    ErrorCode::Refused.error(format!("refusing the conversation {id}: {why}"))
}

/// Whether `id` is safe to use as a conversation id: it cannot be mistaken for an option, a path or a pattern.
pub fn is_valid_id(id: &str) -> bool {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_plain && id.len() <= 128 && id.starts_with(|c: char| c.is_ascii_alphanumeric())
}

pub const UUID_BYTES: usize = 36;

/// An id that is not a UUID could name a directory with another purpose, such as `memory`.
pub fn is_uuid(id: &str) -> bool {
    let fits =
        |(at, byte): (_, u8)| if [8, 13, 18, 23].contains(&at) { byte == b'-' } else { byte.is_ascii_hexdigit() };
    id.len() == UUID_BYTES && id.bytes().enumerate().all(fits)
}
