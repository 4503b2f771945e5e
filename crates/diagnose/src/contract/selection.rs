//! The caller's choices that decide which contract is loaded.

use std::path::PathBuf;

use boxhome_fs::AbsPath;
use serde::{Deserialize, Serialize};

/// The fields of the library's `Options` that concern the contract. They have the same meanings.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub user: Option<String>,
    pub config: Option<PathBuf>,
    pub profiles: Vec<String>,
    /// The files among `profiles` that were read on the host.
    pub sent_profiles: Vec<SentProfile>,
    pub paths: Vec<PathBuf>,
    pub sqlite: Vec<PathBuf>,
    pub exclude: Vec<String>,
}

/// A profile that `--profile` named on the host, for a box or an image.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SentProfile {
    /// The value of `--profile`.
    pub word: String,
    pub path: AbsPath,
    pub text: Vec<u8>,
}
