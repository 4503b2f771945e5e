//! Collects the problems of a copy and words them as faults. Similar problems are merged, so memory is bounded.

use std::ffi::OsStr;
use std::io;

use boxhome_fs::{AbsPath, Advice, Code, Fault, FileKind, Severity, escape, text};

/// Problems that are reported once for each blocker, such as unsafe members, are merged past this count.
const MAX_GROUPS_PER_PROBLEM: usize = 20;

/// Something that went wrong with one entry of a copy, or that deserves a warning.
#[derive(Debug)]
pub enum Problem {
    /// An entry that must not be written, with the reason.
    Unsafe(String),
    /// The system refused to write the entry. The blocker is the directory or file that refused.
    WriteFailed(io::Error),
    ReadFailed(io::Error),
    DeleteFailed(io::Error),
    /// The entry was removed or replaced between being listed and being read.
    Vanished,
    Shrank,
    /// The file was rewritten while it was being read, so what was read is discarded.
    Rewritten,
    /// The file was appended to while it was being read.
    Grew,
    /// A SQLite database of which no snapshot could be taken.
    NoSnapshot(io::Error),
    /// A SQLite database in the destination that a program has open.
    OpenDatabase,
    /// A SQLite database in the destination has a WAL or journal, and the box's own tar does the writing.
    DatabaseHasLog,
    /// A file in the destination that is a mount point.
    MountPoint,
    /// The destination treats this name as that of an earlier entry. The blocker is the name that collides.
    CaseCollision,
    SpecialFile(FileKind),
    KernelMount,
    Setuid,
    EscapingSymlink,
    /// A copy made for root that any user can write.
    WorldWritable,
    /// A copy made for root that another user can replace, because that user owns its directory.
    Replaceable,
    LiveDatabase,
    DirInTheWay,
    FileInTheWay,
    ReplacedSymlink,
    WrittenInPlace,
    /// The named attribute, "mode" or "time", could not be set.
    MetadataNotSet(&'static str, io::Error),
}

/// The first occurrence of a problem, and how many `more` were merged into it.
struct ProblemGroup {
    problem: Problem,
    path: AbsPath,
    blocker: AbsPath,
    more: u64,
}

/// The problems of one end of a copy.
#[derive(Default)]
pub struct ProblemLog(Vec<ProblemGroup>);

impl ProblemLog {
    pub fn add(&mut self, problem: Problem, path: AbsPath) {
        self.add_at(problem, path.clone(), path);
    }

    /// Records a problem with `path` that is caused by another path, `blocker`.
    pub fn add_at(&mut self, problem: Problem, path: AbsPath, blocker: AbsPath) {
        let is_per_blocker = matches!(
            problem,
            Problem::Unsafe(_)
                | Problem::WriteFailed(_)
                | Problem::OpenDatabase
                | Problem::MountPoint
                | Problem::CaseCollision
        );
        let has_room =
            self.0.iter().filter(|group| group.problem.key() == problem.key()).count() < MAX_GROUPS_PER_PROBLEM;
        let covers = |group: &&mut ProblemGroup| {
            group.problem.key() == problem.key() && (!is_per_blocker || !has_room || group.blocker == blocker)
        };
        match self.0.iter_mut().rev().find(covers) {
            Some(group) => group.more += 1,
            None => self.0.push(ProblemGroup { problem, path, blocker, more: 0 }),
        }
    }

    /// Records an archive member whose name is not a valid path below `dir`.
    pub fn add_bad_name(&mut self, name: &OsStr, why: impl ToString, dir: &AbsPath) {
        let why = format!("the member `{}` is unsafe: {}", text::truncated(escape(name)), why.to_string());
        self.add(Problem::Unsafe(why), dir.join(name));
    }

    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|group| group.fault().is_error())
    }

    pub fn faults(&self) -> Vec<Fault> {
        self.0.iter().map(ProblemGroup::fault).collect()
    }
}

impl Problem {
    /// Returns a key that is equal for problems that may be merged into one finding.
    fn key(&self) -> (std::mem::Discriminant<Self>, Option<i32>, &str) {
        let (errno, what) = match self {
            Self::WriteFailed(error) | Self::ReadFailed(error) | Self::DeleteFailed(error) => {
                (error.raw_os_error(), "")
            }
            Self::MetadataNotSet(what, _) => (None, *what),
            Self::SpecialFile(kind) => (None, kind.noun()),
            _ => (None, ""),
        };
        (std::mem::discriminant(self), errno, what)
    }
}

impl ProblemGroup {
    fn fault(&self) -> Fault {
        use Severity::{Error, Warning};
        let system_error = |error: &io::Error| format!("the system says \"{}\"", text::error_reason(error));
        let owned = |why: &str| why.to_owned();
        let (code, severity, verb, why, advice) = match &self.problem {
            Problem::Unsafe(why) => (
                Code::UnsafeEntry,
                Error,
                "refused",
                why.clone(),
                "leave it out of the source, or out of the copy with --exclude",
            ),
            Problem::WriteFailed(error) => {
                let (code, advice) = match error.raw_os_error() {
                    Some(libc::ENOSPC | libc::EDQUOT) => {
                        (Code::NoSpace, "free some space, and copy again; what has arrived is not sent twice")
                    }
                    Some(libc::ENAMETOOLONG) => (Code::CopyFailed, "shorten the name, or leave it out with --exclude"),
                    None | Some(libc::ENOENT) => (Code::CopyFailed, "copy again, or leave it out with --exclude"),
                    _ => (Code::CopyFailed, "run `boxhome doctor` on that directory to see what is in the way"),
                };
                (code, Error, "could not write", system_error(error), advice)
            }
            Problem::ReadFailed(error) => (
                Code::CopyFailed,
                Error,
                "could not read",
                system_error(error),
                "make it readable, or leave it out with --exclude",
            ),
            Problem::DeleteFailed(error) => (
                Code::CopyFailed,
                Error,
                "could not delete",
                system_error(error),
                "run `boxhome fix` on its directory, or spare it with --exclude",
            ),
            Problem::Vanished => {
                (Code::SkippedPath, Warning, "left out", owned("it went or was replaced during the copy"), "copy again")
            }
            Problem::Shrank => (
                Code::CopyFailed,
                Error,
                "could not read",
                owned("it shrank while it was being read"),
                "copy again once nothing writes it",
            ),
            Problem::Rewritten => (
                Code::LiveFile,
                Error,
                "left out",
                owned("it was rewritten while it was being read"),
                "copy again once nothing writes it, or leave it out with --exclude",
            ),
            Problem::Grew => (
                Code::LiveFile,
                Warning,
                "copied only the beginning of",
                owned("it grew while it was being read, and the copy has what it held when it was opened"),
                "copy again for the rest",
            ),
            Problem::NoSnapshot(error) => (
                Code::LiveFile,
                Error,
                "left out the SQLite database",
                format!("no snapshot of it could be taken: {}", text::error_reason(error)),
                match error.kind() {
                    io::ErrorKind::InvalidData => "repair it with sqlite3, or leave it out with --exclude",
                    io::ErrorKind::ResourceBusy => "stop the program that has it open, and copy again",
                    _ => {
                        "make its -wal or -journal file readable and give TMPDIR room for it, or close it and copy again"
                    }
                },
            ),
            Problem::OpenDatabase => (
                Code::LiveFile,
                Error,
                "did not write",
                owned("a program has that SQLite database open, and replacing its files would corrupt it"),
                "stop that program and copy again, or leave the database out with --exclude",
            ),
            Problem::DatabaseHasLog => (
                Code::LiveFile,
                Error,
                "did not write",
                owned("the SQLite database there has a -wal or -journal file, which would corrupt a new one"),
                "close that database or remove its files, or add boxhome to the image, and copy again",
            ),
            Problem::MountPoint => (
                Code::FileIsMount,
                Error,
                "did not replace",
                owned("it is a mount point, so its content is also a file outside the destination"),
                "to overwrite it, name it as the destination of a copy; to keep it, leave it out with --exclude",
            ),
            Problem::CaseCollision => (
                Code::Conflict,
                Error,
                "did not write",
                format!(
                    "the destination ignores letter case, and takes {} for a name that this copy has already used",
                    text::truncated(self.blocker.to_string())
                ),
                "rename one of the two, copy this one to another name, or leave it out with --exclude",
            ),
            Problem::SpecialFile(FileKind::Device) => {
                (Code::SkippedPrivileged, Warning, "left out", owned("it is a device"), "devices are never copied")
            }
            Problem::SpecialFile(kind) => (
                Code::SkippedPath,
                Warning,
                "left out",
                format!("it is a {}", kind.noun()),
                "only files, directories and links are copied",
            ),
            Problem::KernelMount => (
                Code::SkippedMount,
                Warning,
                "left out",
                owned("it shows the kernel's state, and holds no files"),
                "nothing needs doing",
            ),
            Problem::Setuid => (
                Code::SkippedPrivileged,
                Warning,
                "dropped the setuid or setgid bit of",
                owned("a copy never has one"),
                "set it by hand if it is needed",
            ),
            Problem::EscapingSymlink => (
                Code::OutsideLink,
                Warning,
                "stored the link",
                owned("it may lead out of what was copied, to something that its sender chose"),
                "look where it leads before anything is written or run through it",
            ),
            Problem::WorldWritable => (
                Code::ProtectedWritable,
                Warning,
                "anyone can change",
                owned("it is root's, but has its source's mode"),
                "copy it with --chmod go-w",
            ),
            Problem::Replaceable => (
                Code::ProtectedWritable,
                Warning,
                "another user can replace",
                owned("it is root's, but its directory is not"),
                "if it must not change, copy it to a directory that is root's",
            ),
            Problem::LiveDatabase => (
                Code::LiveFile,
                Warning,
                "took no consistent snapshot of the SQLite database",
                owned("it has a -wal or -journal file, so it may be in use"),
                "stop the program that has it open and copy again, or copy what `sqlite3 FILE '.backup COPY'` writes",
            ),
            Problem::DirInTheWay => (
                Code::WrongType,
                Error,
                "could not write",
                owned("a directory that is not empty has that name"),
                "move the directory away, or let `cp --delete` remove it",
            ),
            Problem::FileInTheWay => (
                Code::WrongType,
                Error,
                "could not write",
                format!("{} is not a directory", self.blocker),
                "move it away, and copy again",
            ),
            Problem::ReplacedSymlink => (
                Code::WrongType,
                Warning,
                "put a directory in place of the link",
                owned("nothing is written through a link inside the destination; what it led to is as it was"),
                "to write through a link, name it as the destination",
            ),
            Problem::WrittenInPlace => (
                Code::NonAtomicWrite,
                Warning,
                "wrote in place",
                owned("a whole file cannot be renamed to that name, so a reader could have seen it half written"),
                "nothing needs doing; to avoid it, mount the directory and not the file, on a filesystem that can rename",
            ),
            Problem::MetadataNotSet(what, error) => {
                let verb = if *what == "mode" { "could not set the mode of" } else { "could not set the time of" };
                (
                    Code::UnsupportedOperation,
                    Warning,
                    verb,
                    system_error(error),
                    "nothing needs doing, unless something depends on it",
                )
            }
        };
        let advice = match &self.problem {
            Problem::WriteFailed(error) | Problem::ReadFailed(error) | Problem::DeleteFailed(error)
                if error.raw_os_error() == Some(libc::EMFILE) =>
            {
                "raise `ulimit -n` to 128 or more, and copy again"
            }
            _ => advice,
        };
        let more = if self.more > 0 { format!(" and {} more", self.more) } else { String::new() };
        let what = format!("{verb} {}{more}", text::truncated(self.path.to_string()));
        let fault = Fault::warning(code, &self.path, what, why, Advice::for_user(advice));
        Fault { severity, blocker: self.blocker.clone(), ..fault }
    }
}
