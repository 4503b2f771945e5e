//! The caller's choices that decide which contract is loaded.

use std::path::PathBuf;

/// The fields of the library's `Options` that concern the contract. They have the same meanings.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub user: Option<String>,
    pub config: Option<PathBuf>,
    pub profiles: Vec<String>,
    pub paths: Vec<PathBuf>,
    pub sqlite: Vec<PathBuf>,
    pub exclude: Vec<String>,
}
