//! The file operations that the model judges and that probes perform.

/// Something that a tool does to a file or in a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    // These act on an entry that exists.
    Read,
    Write,
    Chmod,
    Replace,
    // These act on a temporary entry inside a directory.
    Create,
    MakeDir,
    WriteNew,
    ChmodNew,
    Lock,
    Rename,
    Remove,
    Execute,
    Database,
}

impl Operation {
    /// Completes "the filesystem fails to …".
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write | Self::WriteNew => "write",
            Self::Chmod | Self::ChmodNew => "chmod",
            Self::Replace | Self::Rename => "rename",
            Self::Create => "create",
            Self::MakeDir => "mkdir",
            Self::Lock => "lock",
            Self::Remove => "remove",
            Self::Execute => "execute",
            Self::Database => "hold the database",
        }
    }

    /// Completes "agent cannot … PATH".
    pub fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Chmod => "chmod",
            Self::Replace => "replace",
            Self::Create => "create files in",
            Self::MakeDir => "create directories in",
            Self::WriteNew => "write data in",
            Self::ChmodNew => "chmod files in",
            Self::Lock => "lock files in",
            Self::Rename => "rename files in",
            Self::Remove => "remove files from",
            Self::Execute => "execute programs in",
            Self::Database => "keep a WAL database in",
        }
    }
}
