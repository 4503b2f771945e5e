//! The flags of `init` that decide the user's ids and the repair.

use std::path::PathBuf;

pub struct InitRequest {
    /// The values of `--uid` and `--gid`, as they were typed.
    pub uid: Option<String>,
    pub gid: Option<String>,
    /// The path whose owner and group the user is to have.
    pub match_path: Option<PathBuf>,
    pub repairs: bool,
    pub from_owners: Vec<String>,
}
