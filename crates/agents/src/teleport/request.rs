//! What the host and a box say to each other in a teleport.

use std::ffi::OsString;

use boxhome_copy::ContentHash;
use boxhome_fs::{AbsPath, Error, ErrorCode, RelPath};
use serde::{Deserialize, Serialize};

use super::agent::Agent;

pub const MAX_PARTS: usize = 20_000;
/// The size limit for one conversation, and for all that a box offers of one project.
pub const MAX_BYTES: u64 = 32 << 30;
pub const MEMORY_ID: &str = "memory";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TeleportMessage {
    /// Store the offered conversation under the box's working directory `dir`.
    Receive { agent: Agent, dir: OsString, offer: ConversationOffer },
    /// Send a conversation of the box's `dir`. One that was never resumed there may still name `host_dir`.
    Send { agent: Agent, dir: OsString, id: Option<String>, host_dir: AbsPath },
    /// Offer every agent's conversations and memory of `dir` and of the directories below it.
    SendAll { dir: OsString, host_dir: AbsPath },
}

/// The list of files that make up one conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConversationOffer {
    pub id: String,
    pub parts: Vec<ConversationPart>,
}

/// One file of a conversation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConversationPart {
    /// The part's name, which the agent's `ConversationStore` maps to a path. It is not itself a path on either side.
    pub name: RelPath,
    pub length: u64,
    pub digest: ContentHash,
    /// What the sender's agent keeps about the part that names the sender's directory, and so differs between sides.
    /// The receiver takes only harmless fields from it.
    pub header: String,
    /// The digests, in hex, that a box's document had when it was last exchanged with the host. For a transcript
    /// that ends in bookkeeping, the digest of what comes before that.
    pub bases: Vec<String>,
    /// Where the lines begin that a box has added to a memory file, if it has changed nothing else since then.
    /// For a transcript, where the bookkeeping at its end begins.
    pub appended_at: Option<u64>,
}

/// The receiver's answer to an offer. It is empty if the receiver declines.
#[derive(Default, Serialize, Deserialize)]
pub struct OfferReply {
    pub states: Vec<PartState>,
    /// Whether each part is stored beside the receiver's own version, and not in its place.
    pub conflicts: Vec<bool>,
}

/// One thing that a box has kept of a project.
#[derive(Serialize, Deserialize)]
pub struct ReturnOffer {
    pub agent: Agent,
    /// The directory in the project that it belongs to.
    pub subdir: RelPath,
    pub content: ReturnContent,
}

#[derive(Serialize, Deserialize)]
pub enum ReturnContent {
    Files(ReturnSubject, ConversationOffer),
    /// The host answers whether its conversation has the same `ConversationStore::summary`. If not, the files follow.
    Summary {
        id: String,
        digest: ContentHash,
    },
    /// Why the box cannot make an offer.
    Failure(Error),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReturnSubject {
    Conversation,
    /// A conversation that names only the host's directory. The box may have another project at that path, so the host
    /// takes it only if it has the conversation already.
    HostsConversation,
    Memory,
}

/// How the receiver's copy of a part compares with the sender's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartState {
    /// The receiver has this many bytes with this digest, which may be a prefix of the sender's part.
    Prefix(u64, ContentHash),
    Same,
    /// The receiver's copy is the later one.
    Ahead,
    Different,
}

impl PartState {
    /// The state of a part that has to be sent whole.
    pub fn missing() -> Self {
        Self::Prefix(0, blake3::hash(b"").into())
    }

    /// Returns how many bytes the receiver has of a part that must be sent, or `None` for any other part.
    pub fn prefix_length(self) -> Option<u64> {
        if let Self::Prefix(length, _) = self { Some(length) } else { None }
    }
}

pub fn is_jsonl(name: &RelPath) -> bool {
    name.as_bytes().ends_with(b".jsonl")
}

/// Whether the receiver lacks any bytes. Only then does the exchange go on after the states have been sent.
pub fn is_any_wanted(states: &[PartState]) -> bool {
    states.iter().any(|state| state.prefix_length().is_some())
}

impl ConversationOffer {
    /// Whether a transcript has been continued differently on each side. No part is then sent.
    pub fn has_diverged(&self, states: &[PartState]) -> bool {
        self.parts.iter().zip(states).any(|(part, state)| *state == PartState::Different && is_jsonl(&part.name))
    }

    pub fn total_length(&self) -> u64 {
        self.parts.iter().map(|part| part.length).fold(0, u64::saturating_add)
    }

    pub fn has_part(&self, name: &str) -> bool {
        self.parts.iter().any(|part| part.name.as_bytes() == name.as_bytes())
    }
}

pub fn bad_size(id: &str) -> Error {
    let limits = format!("more than {MAX_PARTS} or {} GiB of them", MAX_BYTES >> 30);
    ErrorCode::Refused.error(format!("the conversation {id} has no files, or {limits}; copy it with `boxhome cp`"))
}
