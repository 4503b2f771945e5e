//! The user that a transport logs in as.

use boxhome_fs::Uid;
use serde::{Deserialize, Serialize};

/// Who a command in the box would have run as, had the host not asked for root.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Login {
    /// The helper's own user.
    #[default]
    Same,
    /// A container's, as its engine tells it.
    Container { user: String, groups: Vec<String>, environment: Vec<String> },
    /// The shell that ran `sudo`.
    Shell { uid: Uid, pid: u32 },
}
