//! What a program tried to do to a path, and which errors of each action count as denials.

use boxhome_fs::access::{Operation, WRITE};
use libc::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileAction {
    /// `stat` and similar calls, which only need to reach the path.
    Stat,
    Chdir,
    /// `access`, for these `rwx` bits.
    Access(u8),
    Read,
    Write {
        creates: bool,
        reads: bool,
    },
    MakeDir,
    /// Creating a symlink, FIFO, device or socket.
    MakeNode,
    HardLink,
    Rename,
    Remove,
    RemoveDir,
    Chmod,
    Chown,
    /// Setting times or extended attributes.
    SetAttrs,
    Execute,
    /// Mapping a file as executable, as when a library is loaded.
    MapExec,
    /// Writing data to a file that is open.
    WriteData,
    Lock,
    Connect,
    /// git's own check of a repository's owner. No system call fails for it.
    GitTrust,
}

/// Matches an error against libc's constants, and gives the name of the one that it equals.
macro_rules! name_among {
    ($errno:expr; $($name:ident)*) => { match $errno { $($name => Some(stringify!($name)),)* _ => None } };
}

/// Returns the symbolic name of an error that can be a denial, such as `EACCES`.
pub fn errno_name(errno: c_int) -> Option<&'static str> {
    name_among!(errno; EACCES EPERM EROFS ENOSPC EDQUOT EXDEV EBUSY ETXTBSY EOPNOTSUPP ENOLCK ENOTCONN ESTALE EIO
        ELOOP ENOTDIR EISDIR ENOENT EEXIST)
}

/// Returns whether an error is an everyday result of looking up a path. Such an error is a denial only if the path has
/// a broken symlink or an entry of the wrong type.
pub fn is_lookup_error(errno: c_int) -> bool {
    matches!(errno, ELOOP | ENOTDIR | EISDIR | ENOENT | EEXIST)
}

impl FileAction {
    /// Returns whether failing with `errno` can mean that this action was denied.
    pub fn is_denied_by(self, errno: c_int) -> bool {
        match (self, errno) {
            (Self::WriteData, ENOSPC | EDQUOT | EROFS | ESTALE) => true,
            (Self::Lock, ENOLCK | EOPNOTSUPP | EPERM) | (Self::MapExec | Self::Connect, EACCES | EPERM) => true,
            // Their other errors are about locks held by others, or about descriptors that are not files.
            (Self::WriteData | Self::Lock | Self::MapExec | Self::Connect, _) => false,
            (_, EACCES | EPERM | EROFS | ENOSPC | EDQUOT | ENOTCONN | ESTALE | EIO | ELOOP) => true,
            (Self::Rename | Self::HardLink, EXDEV) | (Self::Rename | Self::Remove | Self::RemoveDir, EBUSY) => true,
            (Self::Rename | Self::HardLink | Self::MakeNode | Self::Chmod | Self::Chown, EOPNOTSUPP) => true,
            (Self::Write { .. } | Self::Execute, ETXTBSY) => true,
            (Self::MakeDir, ENOENT | ENOTDIR | EEXIST) => true,
            (Self::Write { creates: true, .. }, ENOENT | ENOTDIR | EISDIR) => true,
            _ => false,
        }
    }

    /// Returns whether the action puts something at the path.
    pub fn creates_or_writes(self) -> bool {
        matches!(self, Self::Write { .. } | Self::MakeDir | Self::MakeNode | Self::HardLink | Self::Rename)
    }

    pub fn removes(self) -> bool {
        matches!(self, Self::Remove | Self::RemoveDir)
    }

    /// Returns whether the action needs the path to be writable, or asks whether it is.
    pub fn writes(self) -> bool {
        let asks = matches!(self, Self::Access(bits) if bits & WRITE != 0);
        self.creates_or_writes() || self.removes() || self == Self::Chmod || asks
    }

    /// Returns whether programs use the action to search for a file, as through `PATH`.
    pub fn may_be_search(self) -> bool {
        matches!(self, Self::Stat | Self::Access(_) | Self::Execute)
    }

    /// Returns the most similar of the operations that `doctor` probes.
    pub(super) fn operation(self) -> Operation {
        match self {
            Self::Stat | Self::Chdir | Self::Read | Self::Access(_) => Operation::Read,
            Self::Write { .. } | Self::Connect | Self::GitTrust => Operation::Write,
            Self::MakeDir => Operation::MakeDir,
            Self::MakeNode | Self::HardLink => Operation::Create,
            Self::Rename => Operation::Rename,
            Self::Remove | Self::RemoveDir => Operation::Remove,
            Self::Chmod | Self::Chown | Self::SetAttrs => Operation::Chmod,
            Self::Execute | Self::MapExec => Operation::Execute,
            Self::WriteData => Operation::WriteNew,
            Self::Lock => Operation::Lock,
        }
    }

    /// Returns the verb that completes "npm cannot … PATH".
    pub(super) fn verb(self, exists: bool) -> &'static str {
        match self {
            Self::Stat | Self::Access(0) => "reach",
            Self::Chdir => "enter",
            Self::Access(bits) if bits & WRITE != 0 => "write",
            Self::Access(1) | Self::Execute => "execute",
            Self::Access(_) | Self::Read => "read",
            Self::Write { creates: true, .. } if !exists => "create",
            Self::Write { .. } | Self::WriteData => "write",
            Self::MakeDir | Self::MakeNode => "create",
            Self::HardLink => "link",
            Self::Rename => "rename",
            Self::Remove | Self::RemoveDir => "remove",
            Self::Chmod => "chmod",
            Self::Chown => "chown",
            Self::SetAttrs => "set the times or attributes of",
            Self::MapExec => "load",
            Self::Lock => "lock",
            Self::Connect => "connect to",
            Self::GitTrust => "use",
        }
    }
}
