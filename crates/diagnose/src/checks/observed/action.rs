//! What a program tried to do to a path, and which errors of each action count as denials.

use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::rights::WRITE;
use libc::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// `stat` and similar calls, which only need to reach the path.
    Look,
    Enter,
    /// `access`, for these `rwx` bits.
    Ask(u8),
    Read,
    Write {
        creates: bool,
        reads: bool,
    },
    MakeFolder,
    /// Creating a symlink, FIFO, device or socket.
    MakeEntry,
    Link,
    Rename,
    Remove,
    RemoveFolder,
    Chmod,
    Chown,
    /// Setting times or extended attributes.
    Annotate,
    Execute,
    /// Mapping a file as executable, as when a library is loaded.
    Load,
    /// Writing data to a file that is open.
    Store,
    Lock,
    Connect,
    /// git's own check of a repository's owner. No system call fails for it.
    Trust,
}

const ERRORS: [(c_int, &str); 18] = [
    (EACCES, "EACCES"),
    (EPERM, "EPERM"),
    (EROFS, "EROFS"),
    (ENOSPC, "ENOSPC"),
    (EDQUOT, "EDQUOT"),
    (EXDEV, "EXDEV"),
    (EBUSY, "EBUSY"),
    (ETXTBSY, "ETXTBSY"),
    (EOPNOTSUPP, "EOPNOTSUPP"),
    (ENOLCK, "ENOLCK"),
    (ENOTCONN, "ENOTCONN"),
    (ESTALE, "ESTALE"),
    (EIO, "EIO"),
    (ELOOP, "ELOOP"),
    (ENOTDIR, "ENOTDIR"),
    (EISDIR, "EISDIR"),
    (ENOENT, "ENOENT"),
    (EEXIST, "EEXIST"),
];

/// Returns the symbolic name of an error that can be a denial, such as `EACCES`.
pub fn name_of(errno: c_int) -> Option<&'static str> {
    ERRORS.iter().find(|(known, _)| *known == errno).map(|(_, name)| *name)
}

/// Returns whether an error is an everyday result of looking up a path. Such an error is a denial only if the path has
/// a broken symlink or an entry of the wrong type.
pub fn is_about_shape(errno: c_int) -> bool {
    matches!(errno, ELOOP | ENOTDIR | EISDIR | ENOENT | EEXIST)
}

impl Action {
    /// Returns whether failing with `errno` can mean that this action was denied.
    pub fn is_refused_by(self, errno: c_int) -> bool {
        match (self, errno) {
            (Self::Store, ENOSPC | EDQUOT | EROFS | ESTALE) => true,
            (Self::Lock, ENOLCK | EOPNOTSUPP | EPERM) | (Self::Load | Self::Connect, EACCES | EPERM) => true,
            // Their other errors are about locks held by others, or about descriptors that are not files.
            (Self::Store | Self::Lock | Self::Load | Self::Connect, _) => false,
            (_, EACCES | EPERM | EROFS | ENOSPC | EDQUOT | ENOTCONN | ESTALE | EIO | ELOOP) => true,
            (Self::Rename | Self::Link, EXDEV) | (Self::Rename | Self::Remove | Self::RemoveFolder, EBUSY) => true,
            (Self::Rename | Self::Link | Self::MakeEntry | Self::Chmod | Self::Chown, EOPNOTSUPP) => true,
            (Self::Write { .. } | Self::Execute, ETXTBSY) => true,
            (Self::MakeFolder, ENOENT | ENOTDIR | EEXIST) => true,
            (Self::Write { creates: true, .. }, ENOENT | ENOTDIR | EISDIR) => true,
            _ => false,
        }
    }

    /// Returns whether the action puts something at the path.
    pub fn places(self) -> bool {
        matches!(self, Self::Write { .. } | Self::MakeFolder | Self::MakeEntry | Self::Link | Self::Rename)
    }

    pub fn removes(self) -> bool {
        matches!(self, Self::Remove | Self::RemoveFolder)
    }

    /// Returns whether the action needs the path to be writable, or asks whether it is.
    pub fn writes(self) -> bool {
        self.places() || self.removes() || self == Self::Chmod || matches!(self, Self::Ask(bits) if bits & WRITE != 0)
    }

    /// Returns the most similar of the operations that `doctor` probes.
    pub(super) fn operation(self) -> Operation {
        match self {
            Self::Look | Self::Enter | Self::Read | Self::Ask(_) => Operation::Read,
            Self::Write { .. } | Self::Connect | Self::Trust => Operation::Write,
            Self::MakeFolder => Operation::MakeFolder,
            Self::MakeEntry | Self::Link => Operation::Create,
            Self::Rename => Operation::Rename,
            Self::Remove | Self::RemoveFolder => Operation::Remove,
            Self::Chmod | Self::Chown | Self::Annotate => Operation::Chmod,
            Self::Execute | Self::Load => Operation::Execute,
            Self::Store => Operation::Store,
            Self::Lock => Operation::Lock,
        }
    }

    /// Returns the verb that completes "npm cannot … PATH".
    pub(super) fn verb(self, is_there: bool) -> &'static str {
        match self {
            Self::Look => "reach",
            Self::Enter => "enter",
            Self::Ask(bits) if bits & WRITE != 0 => "write",
            Self::Ask(1) | Self::Execute => "execute",
            Self::Ask(0) => "reach",
            Self::Ask(_) | Self::Read => "read",
            Self::Write { creates: true, .. } if !is_there => "create",
            Self::Write { .. } | Self::Store => "write",
            Self::MakeFolder | Self::MakeEntry => "create",
            Self::Link => "link",
            Self::Rename => "rename",
            Self::Remove | Self::RemoveFolder => "remove",
            Self::Chmod => "chmod",
            Self::Chown => "chown",
            Self::Annotate => "set the times or attributes of",
            Self::Load => "load",
            Self::Lock => "lock",
            Self::Connect => "connect to",
            Self::Trust => "use",
        }
    }
}
