//! Collects the problems of a copy and words them as faults. Similar problems are merged, so memory is bounded.

use std::ffi::OsStr;
use std::{io, mem};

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
        let is_similar = |group: &ProblemGroup| group.problem.key() == problem.key();
        let has_room = self.0.iter().filter(|group| is_similar(group)).count() < MAX_GROUPS_PER_PROBLEM;
        let by_blocker = has_room && problem.is_per_blocker();
        let covers = |group: &&mut ProblemGroup| is_similar(group) && (!by_blocker || group.blocker == blocker);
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
    fn key(&self) -> (mem::Discriminant<Self>, Option<i32>, &str) {
        let what = match self {
            Self::MetadataNotSet(what, _) => what,
            Self::SpecialFile(kind) => kind.noun(),
            _ => "",
        };
        (mem::discriminant(self), self.errno(), what)
    }

    fn errno(&self) -> Option<i32> {
        match self {
            Self::WriteFailed(error) | Self::ReadFailed(error) | Self::DeleteFailed(error) => error.raw_os_error(),
            _ => None,
        }
    }

    fn is_per_blocker(&self) -> bool {
        use Problem::{CaseCollision, MountPoint, OpenDatabase, Unsafe, WriteFailed};
        matches!(self, Unsafe(_) | WriteFailed(_) | OpenDatabase | MountPoint | CaseCollision)
    }
}

/// A fault that is being worded.
struct Wording(Fault);

impl Wording {
    fn because(self, why: impl Into<String>) -> Self {
        Self(Fault { why: why.into(), ..self.0 })
    }

    fn advise(self, advice: &str) -> Fault {
        Fault { advice: Advice::for_user(advice), ..self.0 }
    }
}

impl ProblemGroup {
    fn wording(&self, severity: Severity, code: Code, verb: &str) -> Wording {
        let more = if self.more > 0 { format!(" and {} more", self.more) } else { String::new() };
        let what = format!("{verb} {}{more}", text::truncated(self.path.to_string()));
        let fault = Fault::warning(code, &self.path, what, String::new(), Advice::for_user(""));
        Wording(Fault { severity, blocker: self.blocker.clone(), ..fault })
    }

    fn fault(&self) -> Fault {
        let error = |code, verb: &str| self.wording(Severity::Error, code, verb);
        let warning = |code, verb: &str| self.wording(Severity::Warning, code, verb);
        let system_says = |cause| format!("the system says \"{}\"", text::error_reason(cause));
        let fault = match &self.problem {
            Problem::Unsafe(why) => error(Code::UnsafeEntry, "refused")
                .because(why)
                .advise("leave it out of the source, or out of the copy with --exclude"),
            Problem::WriteFailed(cause) => {
                let (code, advice) = match cause.raw_os_error() {
                    Some(libc::ENOSPC | libc::EDQUOT) => {
                        (Code::NoSpace, "free some space, and copy again; what has arrived is not sent twice")
                    }
                    Some(libc::ENAMETOOLONG) => (Code::CopyFailed, "shorten the name, or leave it out with --exclude"),
                    None | Some(libc::ENOENT) => (Code::CopyFailed, "copy again, or leave it out with --exclude"),
                    _ => (Code::CopyFailed, "run `boxhome doctor` on that directory to see what is in the way"),
                };
                error(code, "could not write").because(system_says(cause)).advise(advice)
            }
            Problem::ReadFailed(cause) => error(Code::CopyFailed, "could not read")
                .because(system_says(cause))
                .advise("make it readable, or leave it out with --exclude"),
            Problem::DeleteFailed(cause) => error(Code::CopyFailed, "could not delete")
                .because(system_says(cause))
                .advise("run `boxhome fix` on its directory, or skip it with --exclude"),
            Problem::Vanished => warning(Code::SkippedPath, "left out")
                .because("it went or was replaced during the copy")
                .advise("copy again"),
            Problem::Shrank => error(Code::CopyFailed, "could not read")
                .because("it shrank while it was being read")
                .advise("copy again once nothing writes it"),
            Problem::Rewritten => error(Code::LiveFile, "left out")
                .because("it was rewritten while it was being read")
                .advise("copy again once nothing writes it, or leave it out with --exclude"),
            Problem::Grew => warning(Code::LiveFile, "copied only the beginning of")
                .because("it grew while it was being read, and the copy has what it held when it was opened")
                .advise("copy again for the rest"),
            Problem::NoSnapshot(cause) => error(Code::LiveFile, "left out the SQLite database")
                .because(format!("no snapshot of it could be taken: {}", text::error_reason(cause)))
                .advise(snapshot_advice(cause)),
            Problem::OpenDatabase => error(Code::LiveFile, "did not write")
                .because("a program has that SQLite database open, and replacing its files would corrupt it")
                .advise("stop that program and copy again, or leave the database out with --exclude"),
            Problem::DatabaseHasLog => error(Code::LiveFile, "did not write")
                .because("the SQLite database there has a -wal or -journal file, which would corrupt a new one")
                .advise("close that database or remove its files, or add boxhome to the image, and copy again"),
            Problem::MountPoint => error(Code::FileIsMount, "did not replace")
                .because("it is a mount point, so its content is also a file outside the destination")
                .advise(
                    "to overwrite it, name it as the destination of a copy; to keep it, leave it out with --exclude",
                ),
            Problem::CaseCollision => error(Code::Conflict, "did not write")
                .because(format!(
                    "the destination ignores letter case, and takes {} for a name that this copy has already used",
                    text::truncated(self.blocker.to_string())
                ))
                .advise("rename one of the two, copy this one to another name, or leave it out with --exclude"),
            Problem::SpecialFile(FileKind::Device) => warning(Code::SkippedPrivileged, "left out")
                .because("it is a device")
                .advise("devices are never copied"),
            Problem::SpecialFile(kind) => warning(Code::SkippedPath, "left out")
                .because(format!("it is a {}", kind.noun()))
                .advise("only files, directories and symlinks are copied"),
            Problem::KernelMount => warning(Code::SkippedMount, "left out")
                .because("it shows the kernel's state, and holds no files")
                .advise("nothing needs doing"),
            Problem::Setuid => warning(Code::SkippedPrivileged, "dropped the setuid or setgid bit of")
                .because("a copy never has one")
                .advise("set it by hand if it is needed"),
            Problem::EscapingSymlink => warning(Code::OutsideLink, "stored the symlink")
                .because("it may lead out of what was copied, to something that its sender chose")
                .advise("look where it leads before anything is written or run through it"),
            Problem::WorldWritable => warning(Code::ProtectedWritable, "anyone can change")
                .because("it is root's, but has its source's mode")
                .advise("copy it with --chmod go-w"),
            Problem::Replaceable => warning(Code::ProtectedWritable, "another user can replace")
                .because("it is root's, but its directory is not")
                .advise("if it must not change, copy it to a directory that is root's"),
            Problem::LiveDatabase => warning(Code::LiveFile, "took no consistent snapshot of the SQLite database")
                .because("it has a -wal or -journal file, so it may be in use")
                .advise(
                    "stop the program that has it open and copy again, or copy what `sqlite3 FILE '.backup COPY'` \
                     writes",
                ),
            Problem::DirInTheWay => error(Code::WrongType, "could not write")
                .because("a directory that is not empty has that name")
                .advise("move the directory away, or let `cp --delete` remove it"),
            Problem::FileInTheWay => error(Code::WrongType, "could not write")
                .because(format!("{} is not a directory", self.blocker))
                .advise("move it away, and copy again"),
            Problem::ReplacedSymlink => warning(Code::WrongType, "put a directory in place of the symlink")
                .because("nothing is written through a symlink inside the destination; what it led to is as it was")
                .advise("to write through a symlink, name it as the destination"),
            Problem::WrittenInPlace => warning(Code::NonAtomicWrite, "wrote in place")
                .because("a whole file cannot be renamed to that name, so a reader could have seen it half written")
                .advise(
                    "nothing needs doing; to avoid it, mount the directory and not the file, on a filesystem that can \
                     rename",
                ),
            Problem::MetadataNotSet(what, cause) => {
                warning(Code::UnsupportedOperation, &format!("could not set the {what} of"))
                    .because(system_says(cause))
                    .advise("nothing needs doing, unless something depends on it")
            }
        };
        match self.problem.errno() {
            Some(libc::EMFILE) => Wording(fault).advise("raise `ulimit -n` to 128 or more, and copy again"),
            _ => fault,
        }
    }
}

fn snapshot_advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::InvalidData => "repair it with sqlite3, or leave it out with --exclude",
        io::ErrorKind::ResourceBusy => "stop the program that has it open, and copy again",
        _ => "make its -wal or -journal file readable and give TMPDIR room for it, or close it and copy again",
    }
}
