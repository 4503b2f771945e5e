//! The requests of `seed`, `teleport`, `push` and `pull`.

use boxhome_agents::seed::request::SeedMessage;
use boxhome_agents::teleport::request::TeleportMessage;
use boxhome_sync::SyncMessage;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trip {
    pub dry_run: bool,
    pub goal: Goal,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Goal {
    Seed(SeedMessage),
    Teleport(TeleportMessage),
    Sync(SyncMessage),
}
