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
        self.name_and_verb().0
    }

    /// Completes "agent cannot … PATH".
    pub fn verb(self) -> &'static str {
        self.name_and_verb().1
    }

    fn name_and_verb(self) -> (&'static str, &'static str) {
        match self {
            Self::Read => ("read", "read"),
            Self::Write => ("write", "write"),
            Self::Chmod => ("chmod", "chmod"),
            Self::Replace => ("rename", "replace"),
            Self::Create => ("create", "create files in"),
            Self::MakeDir => ("mkdir", "create directories in"),
            Self::WriteNew => ("write", "write data in"),
            Self::ChmodNew => ("chmod", "chmod files in"),
            Self::Lock => ("lock", "lock files in"),
            Self::Rename => ("rename", "rename files in"),
            Self::Remove => ("remove", "remove files from"),
            Self::Execute => ("execute", "execute programs in"),
            Self::Database => ("hold the database", "keep a WAL database in"),
        }
    }
}
