//! What the host tells the box about the files that it has for it.
//!
//! The host sends whether credentials are included, and then its list of items. The box answers with the positions of
//! the files whose content it needs, and the host sends each as a list of pieces. The box ends with a receipt.

use boxhome_copy::Digest;
use boxhome_fs::{RelPath, Stamp};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// A file is held in memory, so that the bytes that are scanned for secrets are those that are sent.
pub const MAX_FILE_BYTES: u64 = 32 << 20;
/// The limit for a file that is merged by key.
pub const MAX_SETTINGS_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    /// The position of its [`Setting`](crate::wire::trip::Setting) in the request.
    pub setting: usize,
    /// Its path below that setting, which is empty for the setting itself.
    pub path: RelPath,
    pub stamp: Stamp,
    /// Whether it is a credential or holds a secret, so that only the agent may read it.
    pub is_private: bool,
    pub content: Content,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Content {
    Directory,
    Symlink(ByteBuf),
    /// A file that is taken whole or not at all. Its bytes follow if the box asks for them.
    File {
        digest: Digest,
        size: u64,
    },
    /// A file that is merged by key.
    Settings(ByteBuf),
}

pub fn digest(bytes: &[u8]) -> Digest {
    blake3::hash(bytes).into()
}
