//! What the host asks of a box in a teleport.

use std::ffi::OsString;

use boxhome_copy::ContentHash;
use boxhome_fs::{AbsPath, RelPath};
use serde::{Deserialize, Serialize};

use super::agent::Agent;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TeleportMessage {
    /// Store the offered conversation under the box's working directory `dir`.
    Receive { agent: Agent, dir: OsString, offer: ConversationOffer },
    /// Send a conversation of the box's `dir`. One that was never resumed there still names `host_dir`.
    Send { agent: Agent, dir: OsString, id: Option<String>, host_dir: AbsPath },
}

/// The list of files that make up one conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConversationOffer {
    pub id: String,
    pub parts: Vec<ConversationPart>,
}

/// One file of a conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConversationPart {
    /// The part's name, which the agent's `ConversationStore` maps to a path. It is not itself a path on either side.
    pub name: RelPath,
    pub length: u64,
    pub digest: ContentHash,
}
