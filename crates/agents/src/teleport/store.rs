//! The interface that hides how each agent keeps its conversations.

use boxhome_fs::{AbsPath, Error, ErrorCode, Fault, RelPath};

use super::jsonl::PartSource;
use super::request::ConversationOffer;
use super::worktree::WorktreeInspector;

/// One agent's conversations on this side, as seen from one working directory.
pub trait ConversationStore {
    fn list(&self) -> Result<Vec<ListedConversation>, Error>;
    /// Whether a conversation was held in the given working directory.
    fn belongs_to(&self, listed: &ListedConversation, dir: &AbsPath) -> bool;
    /// Returns the parts of a conversation, with those that it builds on first. The list is empty for an unknown id.
    fn parts(&self, id: &str) -> Result<Vec<(RelPath, PartSource)>, Error>;
    /// Returns the path at which a part belongs on this side, or `None` if no part can have that name.
    fn target(&self, id: &str, name: &RelPath) -> Option<AbsPath>;
    /// Returns this side's copy of each offered part. Fails if the offer cannot be a single conversation.
    fn local_copies(&self, offer: &ConversationOffer) -> Result<Vec<Option<PartSource>>, Error>;
    /// Whether a part that is new on this side may begin with the given record.
    fn accepts_first_record(&self, _offer: &ConversationOffer, _name: &RelPath, _first: &[u8]) -> bool {
        true
    }
    /// Whether the agent has a part open, and so would keep writing to the old file after it was replaced.
    fn is_open(&self, _name: &RelPath) -> bool {
        false
    }
    /// Returns a finding if something must be done to this side's copy before it can be resumed.
    fn resume_blocker(&self, _id: &str) -> Option<Fault> {
        None
    }
    /// Returns the database that the parts are imported into, if the agent keeps no files. Messages then name the
    /// database rather than a part, and the other parts are needed only if the first has grown.
    fn database(&self) -> Option<AbsPath> {
        None
    }
    /// Completes the import, after all parts have arrived.
    fn finish_import(&self, _id: &str) -> Result<(), Error> {
        Ok(())
    }
    /// Returns a check for the bytes appended to a part, if a record in them could widen the agent's permissions.
    fn inspector(&self, _id: &str, _name: &RelPath) -> Option<WorktreeInspector> {
        None
    }
}

/// A conversation in a store's listing.
pub struct ListedConversation {
    pub id: String,
    pub modified: i64,
    /// The conversation's file or, for OpenCode, the working directory that it records.
    pub location: AbsPath,
}

/// Returns the error for an offered conversation that this side does not accept.
pub fn refusal(id: &str, why: &str) -> Error {
    ErrorCode::Refused.error(format!("refusing the conversation {id}: {why}"))
}
