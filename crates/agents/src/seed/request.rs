//! What the host asks of a box in a seed, and what the box answers first.

use std::path::Path;

use boxhome_copy::SourceKind;
use boxhome_fs::AbsPath;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The profiles to seed, the settings that the host has for them, and its questions about the box.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeedMessage {
    pub profiles: Vec<String>,
    /// The project's directory in the box, as the operand names it.
    pub project: Option<ByteBuf>,
    pub settings: Vec<SeedPath>,
    /// The places whose paths in the box the host has to know, to rewrite the paths in the settings.
    pub places: Vec<SeedPlace>,
    pub needs: Vec<BoxNeed>,
    /// Whether to add `boxhome hook` to the agents' settings afterwards.
    pub installs_hook: bool,
}

/// What to seed.
pub struct SeedOptions<'a> {
    pub profiles: &'a [String],
    pub credentials: SentCredentials,
    pub exclude: &'a [String],
    /// The project on the host, whose trust, memory and local settings may come.
    pub project: Option<&'a AbsPath>,
    /// The project's directory in the box. Without it, nothing of the project is sent.
    pub box_dir: Option<&'a Path>,
    pub installs_hook: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SentCredentials {
    #[default]
    None,
    /// Only logins that expire, without the tokens that renew them.
    Expiring,
    All,
}

/// A path that each side expands for itself, such as `{state}/skills` in the profile `codex`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeedPlace {
    pub profile: String,
    pub template: String,
}

/// One file or directory that is seeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeedPath {
    pub place: SeedPlace,
    pub shape: SourceKind,
    pub is_credential: bool,
}

/// Something that a setting depends on, and that the seed does not bring.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BoxNeed {
    /// A program on the agent's `PATH`.
    Program(String),
    /// A program at a path. If `or_by_name` is set, one of the same name on `PATH` will do.
    ProgramAt {
        place: SeedPlace,
        or_by_name: bool,
    },
    Path(SeedPlace),
    /// A directory that the agent can write to, or create.
    Directory(SeedPlace),
    /// A server on this port of the loopback interface.
    Port(u16),
    /// A kernel and a processor that run the binary which starts with these bytes.
    Machine(ByteBuf),
}

/// The box's answers, in the order of the message's `places` and `needs`.
#[derive(Debug, Serialize, Deserialize)]
pub struct BoxAnswers {
    pub places: Vec<Option<AbsPath>>,
    pub needs: Vec<NeedAnswer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NeedAnswer {
    Met,
    /// The box has the program at this other path.
    Elsewhere(AbsPath),
    Unmet,
}
