//! Collects the problems of a copy and words them as faults. Similar problems are merged, so memory is bounded.

use std::ffi::OsStr;
use std::io;

use boxhome_fs::{AbsPath, Advice, Code, Fault, Kind, Severity, escape, text};

/// Problems that are reported once for each blocker, such as unsafe members, are merged past this count.
const MOST_OF_ONE_CAUSE: usize = 20;

/// Something that went wrong with one entry of a copy, or that deserves a warning.
#[derive(Debug)]
pub enum Cause {
    /// An entry that must not be written, with the reason.
    Unsafe(String),
    /// The system refused to write the entry. The blocker is the directory or file that refused.
    Unwritten(io::Error),
    Unread(io::Error),
    Undeleted(io::Error),
    /// The entry was removed or replaced between being listed and being read.
    Vanished,
    Shrank,
    /// The file was rewritten while it was being read, so what was read is discarded.
    Changed,
    /// The file was appended to while it was being read.
    Grew,
    /// A SQLite database of which no snapshot could be taken.
    NoSnapshot(io::Error),
    /// A SQLite database in the destination that a program has open.
    OpenDatabase,
    /// A SQLite database in the destination has a WAL or journal, and the box's own tar does the writing.
    DatabaseHasLog,
    /// A file in the destination that is a mount point.
    Mounted,
    /// The destination treats this name as that of an earlier entry. The blocker is the name that collides.
    Collision,
    Special(Kind),
    KernelMount,
    Setuid,
    OutsideLink,
    /// A copy made for root that any user can write.
    OpenToAll,
    /// A copy made for root that another user can replace, because that user owns its directory.
    Replaceable,
    LiveDatabase,
    FolderInTheWay,
    FileInTheWay,
    ReplacedLink,
    InPlace,
    /// The named attribute, "mode" or "time", could not be set.
    Unstamped(&'static str, io::Error),
}

/// The first occurrence of a problem, and how many `more` were merged into it.
struct Note {
    cause: Cause,
    path: AbsPath,
    blocker: AbsPath,
    more: u64,
}

/// The problems of one end of a copy.
#[derive(Default)]
pub struct Notes(Vec<Note>);

impl Notes {
    pub fn add(&mut self, cause: Cause, path: AbsPath) {
        self.add_at(cause, path.clone(), path);
    }

    /// Records a problem with `path` that is caused by another path, `blocker`.
    pub fn add_at(&mut self, cause: Cause, path: AbsPath, blocker: AbsPath) {
        let is_named_apart = matches!(
            cause,
            Cause::Unsafe(_) | Cause::Unwritten(_) | Cause::OpenDatabase | Cause::Mounted | Cause::Collision
        );
        let has_room = self.0.iter().filter(|note| note.cause.key() == cause.key()).count() < MOST_OF_ONE_CAUSE;
        let covers = |note: &&mut Note| {
            note.cause.key() == cause.key() && (!is_named_apart || !has_room || note.blocker == blocker)
        };
        match self.0.iter_mut().rev().find(covers) {
            Some(note) => note.more += 1,
            None => self.0.push(Note { cause, path, blocker, more: 0 }),
        }
    }

    /// Records an archive member whose name is not a valid path below `dir`.
    pub fn add_misnamed(&mut self, name: &OsStr, why: impl ToString, folder: &AbsPath) {
        let why = format!("the member `{}` is unsafe: {}", text::shortened(escape(name)), why.to_string());
        self.add(Cause::Unsafe(why), folder.join(name));
    }

    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|note| note.fault().is_error())
    }

    pub fn faults(&self) -> Vec<Fault> {
        self.0.iter().map(Note::fault).collect()
    }
}

impl Cause {
    /// Returns a key that is equal for problems that may be merged into one finding.
    fn key(&self) -> (std::mem::Discriminant<Self>, Option<i32>, &str) {
        let (errno, what) = match self {
            Self::Unwritten(error) | Self::Unread(error) | Self::Undeleted(error) => (error.raw_os_error(), ""),
            Self::Unstamped(what, _) => (None, *what),
            Self::Special(kind) => (None, kind.noun()),
            _ => (None, ""),
        };
        (std::mem::discriminant(self), errno, what)
    }
}

impl Note {
    fn fault(&self) -> Fault {
        use Severity::{Error, Warning};
        let says = |error: &io::Error| format!("the system says \"{}\"", text::reason(error));
        let told = |why: &str| why.to_owned();
        let (code, severity, verb, why, advice) = match &self.cause {
            Cause::Unsafe(why) => (
                Code::UnsafeEntry,
                Error,
                "refused",
                why.clone(),
                "leave it out of the source, or out of the copy with --exclude",
            ),
            Cause::Unwritten(error) => {
                let (code, advice) = match error.raw_os_error() {
                    Some(libc::ENOSPC | libc::EDQUOT) => {
                        (Code::NoSpace, "free some space, and copy again; what has arrived is not sent twice")
                    }
                    Some(libc::ENAMETOOLONG) => (Code::CopyFailed, "shorten the name, or leave it out with --exclude"),
                    None | Some(libc::ENOENT) => (Code::CopyFailed, "copy again, or leave it out with --exclude"),
                    _ => (Code::CopyFailed, "run `boxhome doctor` on that folder to see what is in the way"),
                };
                (code, Error, "could not write", says(error), advice)
            }
            Cause::Unread(error) => (
                Code::CopyFailed,
                Error,
                "could not read",
                says(error),
                "make it readable, or leave it out with --exclude",
            ),
            Cause::Undeleted(error) => (
                Code::CopyFailed,
                Error,
                "could not delete",
                says(error),
                "run `boxhome fix` on its folder, or spare it with --exclude",
            ),
            Cause::Vanished => {
                (Code::SkippedPath, Warning, "left out", told("it went or was replaced during the copy"), "copy again")
            }
            Cause::Shrank => (
                Code::CopyFailed,
                Error,
                "could not read",
                told("it shrank while it was being read"),
                "copy again once nothing writes it",
            ),
            Cause::Changed => (
                Code::LiveFile,
                Error,
                "left out",
                told("it was rewritten while it was being read"),
                "copy again once nothing writes it, or leave it out with --exclude",
            ),
            Cause::Grew => (
                Code::LiveFile,
                Warning,
                "copied only the beginning of",
                told("it grew while it was being read, and the copy has what it held when it was opened"),
                "copy again for the rest",
            ),
            Cause::NoSnapshot(error) => (
                Code::LiveFile,
                Error,
                "left out the SQLite database",
                format!("no snapshot of it could be taken: {}", text::reason(error)),
                match error.kind() {
                    io::ErrorKind::InvalidData => "repair it with sqlite3, or leave it out with --exclude",
                    io::ErrorKind::ResourceBusy => "stop the program that has it open, and copy again",
                    _ => {
                        "make its -wal or -journal file readable and give TMPDIR room for it, or close it and copy again"
                    }
                },
            ),
            Cause::OpenDatabase => (
                Code::LiveFile,
                Error,
                "did not write",
                told("a program has that SQLite database open, and replacing its files would corrupt it"),
                "stop that program and copy again, or leave the database out with --exclude",
            ),
            Cause::DatabaseHasLog => (
                Code::LiveFile,
                Error,
                "did not write",
                told("the SQLite database there has a -wal or -journal file, which would corrupt a new one"),
                "close that database or remove its files, or add boxhome to the image, and copy again",
            ),
            Cause::Mounted => (
                Code::FileIsMount,
                Error,
                "did not replace",
                told("it is a mount point, so its content is also a file outside the destination"),
                "to overwrite it, name it as the destination of a copy; to keep it, leave it out with --exclude",
            ),
            Cause::Collision => (
                Code::Conflict,
                Error,
                "did not write",
                format!(
                    "the destination ignores letter case, and takes {} for a name that this copy has already used",
                    text::shortened(self.blocker.to_string())
                ),
                "rename one of the two, copy this one to another name, or leave it out with --exclude",
            ),
            Cause::Special(Kind::Device) => {
                (Code::SkippedPrivileged, Warning, "left out", told("it is a device"), "devices are never copied")
            }
            Cause::Special(kind) => (
                Code::SkippedPath,
                Warning,
                "left out",
                format!("it is a {}", kind.noun()),
                "only files, folders and links are copied",
            ),
            Cause::KernelMount => (
                Code::SkippedMount,
                Warning,
                "left out",
                told("it shows the kernel's state, and holds no files"),
                "nothing needs doing",
            ),
            Cause::Setuid => (
                Code::SkippedPrivileged,
                Warning,
                "dropped the setuid or setgid bit of",
                told("a copy never has one"),
                "set it by hand if it is needed",
            ),
            Cause::OutsideLink => (
                Code::OutsideLink,
                Warning,
                "stored the link",
                told("it may lead out of what was copied, to something that its sender chose"),
                "look where it leads before anything is written or run through it",
            ),
            Cause::OpenToAll => (
                Code::ProtectedWritable,
                Warning,
                "anyone can change",
                told("it is root's, but has its source's mode"),
                "copy it with --chmod go-w",
            ),
            Cause::Replaceable => (
                Code::ProtectedWritable,
                Warning,
                "another user can replace",
                told("it is root's, but its folder is not"),
                "if it must not change, copy it to a folder that is root's",
            ),
            Cause::LiveDatabase => (
                Code::LiveFile,
                Warning,
                "took no consistent snapshot of the SQLite database",
                told("it has a -wal or -journal file, so it may be in use"),
                "stop the program that has it open and copy again, or copy what `sqlite3 FILE '.backup COPY'` writes",
            ),
            Cause::FolderInTheWay => (
                Code::WrongType,
                Error,
                "could not write",
                told("a folder that is not empty has that name"),
                "move the folder away, or let `cp --delete` remove it",
            ),
            Cause::FileInTheWay => (
                Code::WrongType,
                Error,
                "could not write",
                format!("{} is not a folder", self.blocker),
                "move it away, and copy again",
            ),
            Cause::ReplacedLink => (
                Code::WrongType,
                Warning,
                "put a folder in place of the link",
                told("nothing is written through a link inside the destination; what it led to is as it was"),
                "to write through a link, name it as the destination",
            ),
            Cause::InPlace => (
                Code::NonAtomicWrite,
                Warning,
                "wrote in place",
                told("a whole file cannot be renamed to that name, so a reader could have seen it half written"),
                "nothing needs doing; to avoid it, mount the folder and not the file, on a filesystem that can rename",
            ),
            Cause::Unstamped(what, error) => {
                let verb = if *what == "mode" { "could not set the mode of" } else { "could not set the time of" };
                (
                    Code::UnsupportedOperation,
                    Warning,
                    verb,
                    says(error),
                    "nothing needs doing, unless something depends on it",
                )
            }
        };
        let advice = match &self.cause {
            Cause::Unwritten(error) | Cause::Unread(error) | Cause::Undeleted(error)
                if error.raw_os_error() == Some(libc::EMFILE) =>
            {
                "raise `ulimit -n` to 128 or more, and copy again"
            }
            _ => advice,
        };
        let more = if self.more > 0 { format!(" and {} more", self.more) } else { String::new() };
        let what = format!("{verb} {}{more}", text::shortened(self.path.to_string()));
        let fault = Fault::warning(code, &self.path, what, why, Advice::for_user(advice));
        Fault { severity, blocker: self.blocker.clone(), ..fault }
    }
}
