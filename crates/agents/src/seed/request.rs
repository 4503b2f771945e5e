//! What the host asks of a box in a seed.

use boxhome_copy::SourceKind;
use serde::{Deserialize, Serialize};

/// The profiles to seed, and the settings that the host has for them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeedMessage {
    pub profiles: Vec<String>,
    pub settings: Vec<SeedPath>,
}

/// What to seed. The fields mean the same as those of the library's `SeedRequest`.
pub struct SeedOptions<'a> {
    pub profiles: &'a [String],
    pub credentials: bool,
    pub exclude: &'a [String],
}

/// One file or directory that a profile lists for seeding. Each side expands `template` for itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeedPath {
    pub profile: String,
    pub template: String,
    pub shape: SourceKind,
    pub is_credential: bool,
}
