//! What the host asks of a box in a teleport.

use std::ffi::OsString;

use boxhome_copy::Digest;
use boxhome_fs::{AbsPath, RelPath};
use serde::{Deserialize, Serialize};

use super::agent::Agent;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TeleportMessage {
    /// Store this conversation, as one of the box's `dir`.
    Receive { agent: Agent, dir: OsString, offer: Offer },
    /// Send a conversation of the box's `dir`. One that was never resumed there still names `host_dir`.
    Send { agent: Agent, dir: OsString, id: Option<String>, host_dir: AbsPath },
}

/// The files of one conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub id: String,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// The agent's store says what it means. It is no path on either side.
    pub name: RelPath,
    pub length: u64,
    pub digest: Digest,
}
