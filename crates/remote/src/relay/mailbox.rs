//! The mailbox: the scratch directory of one session, which is accessed only through its descriptor.
//!
//! A provider's file API may act as a different user than the relay. So anyone may read an answer, which is encrypted,
//! and anyone may add a file to the inbox, which only the owner can list. All other files are private.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::LIFETIME;
use super::scratch::{CHUNK_BYTES, INBOX, LEAST_PIECE_BYTES, PLACES, PREFIX, answer_name, folder_name, piece_name};
use super::seal::MOST_SEALED_BYTES;

const MOST_PIECES: usize = MOST_SEALED_BYTES / LEAST_PIECE_BYTES + 1;
/// How many answers may be waiting for the host to fetch them.
pub const WINDOW: u64 = 8;

/// The file with the relay's startup configuration.
pub const BRIEF: &str = "brief";
/// The file with the relay's `Result<RelayHello, RelayFailure>`.
pub const HELLO: &str = "hello";
/// The file with the number of chunks that the host had sent when it last began to wait.
pub const SENT: &str = "sent";
/// The file with the number of answers that the relay had stored when it last began to wait.
pub const STORED: &str = "stored";

/// The file name for a chunk that arrived in a command line.
pub fn inline_name(number: u64) -> String {
    format!("inline-{number}")
}

pub struct Mailbox {
    /// The directory. The relay holds a lock on it for as long as it runs.
    pub folder: File,
    /// The index into `PARENT_DIRS` of the directory that contains the mailbox.
    pub place: usize,
    pub path: String,
}

fn room(place: usize) -> u64 {
    rustix::fs::statvfs(PLACES[place]).map_or(0, |found| found.f_bavail.saturating_mul(found.f_frsize))
}

fn path_of(place: usize, conversation: u128) -> String {
    format!("{}/{}", PLACES[place], folder_name(conversation))
}

fn open_folder(above: impl AsFd, name: &str) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(above, name, flags, Mode::empty())?)
}

fn make_folder(above: impl AsFd, name: &str, mode: u32) -> io::Result<OwnedFd> {
    rustix::fs::mkdirat(&above, name, Mode::RWXU)?;
    let folder = open_folder(above, name)?;
    rustix::fs::fchmod(&folder, Mode::from_raw_mode(mode))?;
    Ok(folder)
}

/// Whether this process can create a directory in this parent that no other user can replace.
fn is_fit(&place: &usize) -> bool {
    let place = PLACES[place];
    let is_guarded = |above: &Path| {
        let is_ours = |found: &fs::Metadata| [0, rustix::process::geteuid().as_raw()].contains(&found.uid());
        above.metadata().is_ok_and(|found| is_ours(&found) && (found.mode() & 0o22 == 0 || found.mode() & 0o1000 != 0))
    };
    Path::new(place).ancestors().all(is_guarded) && rustix::fs::access(place, rustix::fs::Access::WRITE_OK).is_ok()
}

/// Sleeps between two polls of the mailbox. The delay grows with the time since `began`.
pub fn pause(began: Instant) {
    thread::sleep((began.elapsed() / 32).clamp(Duration::from_millis(1), Duration::from_millis(100)));
}

impl Mailbox {
    /// Opens a mailbox of this user. The mode is checked too: anyone who can write a directory of root's can move it
    /// here.
    fn at(place: usize, path: String) -> Option<Self> {
        let folder = File::from(open_folder(CWD, &path).ok()?);
        let found = folder.metadata().ok()?;
        let is_ours = found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o22 == 0;
        is_ours.then_some(Self { folder, place, path })
    }

    pub fn find(conversation: u128) -> Option<Self> {
        (0..PLACES.len()).filter(is_fit).find_map(|place| Self::at(place, path_of(place, conversation)))
    }

    /// Creates and locks a mailbox, in the first parent with space for all the chunks in flight, or else in the one
    /// with the most space. If several callers race, only one succeeds.
    pub fn create(conversation: u128) -> io::Result<Self> {
        let fit = (0..PLACES.len()).rev().filter(is_fit).inspect(|&place| Self::sweep(place));
        let place = fit.max_by_key(|&place| room(place).min(4 * WINDOW * CHUNK_BYTES as u64));
        let none = || io::Error::other(format!("none of {} can hold a scratch folder safely", PLACES.join(", ")));
        let place = place.ok_or_else(none)?;
        let path = path_of(place, conversation);
        let mailbox = Self { folder: make_folder(CWD, &path, 0o711)?.into(), place, path };
        let made = mailbox.folder.lock().and_then(|()| make_folder(&mailbox.folder, INBOX, 0o1733));
        made.inspect_err(|_| mailbox.remove()).map(|_| mailbox)
    }

    /// Removes what a host that never came back left behind: the parts of a binary, or the mailbox of a killed relay.
    fn sweep(place: usize) {
        let paths = fs::read_dir(PLACES[place]).into_iter().flatten().flatten();
        let paths = paths.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()));
        for mailbox in paths.filter_map(|entry| Self::at(place, entry.path().to_str()?.into())) {
            let age =
                mailbox.folder.metadata().and_then(|found| found.modified()).ok().and_then(|at| at.elapsed().ok());
            if age > Some(LIFETIME) && !mailbox.has_relay() {
                mailbox.remove();
            }
        }
    }

    pub fn room(&self) -> u64 {
        room(self.place)
    }

    /// Whether a relay holds the lock. The relay itself must not call this, as that would release its lock.
    pub fn has_relay(&self) -> bool {
        self.folder.try_lock_shared().map(|()| self.folder.unlock()).is_err()
    }

    fn open(&self, name: &str) -> Option<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        self.size(name)?;
        rustix::fs::openat(&self.folder, name, flags, Mode::empty()).ok().map(File::from)
    }

    /// The size of a regular file in the mailbox, without opening it.
    pub fn size(&self, name: &str) -> Option<u64> {
        let found = rustix::fs::statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        rustix::fs::FileType::from_raw_mode(found.st_mode).is_file().then_some(found.st_size as u64)
    }

    /// The sizes and names of the files that have arrived for one chunk so far.
    fn pieces(&self, name: &str) -> impl Iterator<Item = (u64, String)> {
        (0..MOST_PIECES).map(move |index| piece_name(name, index)).map_while(|piece| Some((self.size(&piece)?, piece)))
    }

    /// Reads a chunk. Returns `None` while the file API is still writing it.
    pub fn chunk(&self, name: &str) -> Option<Vec<u8>> {
        let (mut head, pieces) = ([0; 4], self.pieces(name).collect::<Vec<_>>());
        self.open(name)?.read_exact_at(&mut head, 0).ok()?;
        let size = pieces.iter().fold(0, |sum, (size, _)| size.saturating_add(sum));
        let is_whole = size == u64::from(u32::from_be_bytes(head)) && size <= MOST_SEALED_BYTES as u64;
        let mut bytes = is_whole.then(|| Vec::with_capacity(size as usize))?;
        for (size, piece) in pieces {
            self.open(&piece)?.take(size).read_to_end(&mut bytes).ok()?;
        }
        Some(bytes)
    }

    pub fn discard_chunk(&self, name: &str) {
        self.pieces(name).for_each(|(_, piece)| self.discard(&piece));
    }

    /// Writes a file atomically.
    fn write(&self, name: &str, bytes: &[u8], mode: u32) -> io::Result<()> {
        let new = format!("new-{}", std::process::id());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(&self.folder, &new, flags, Mode::RUSR | Mode::WUSR)?);
        rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))?;
        file.write_all(bytes).inspect_err(|_| self.discard(&new))?;
        Ok(rustix::fs::renameat(&self.folder, &new, &self.folder, name)?)
    }

    pub fn store(&self, name: &str, sealed: &[u8]) -> io::Result<()> {
        self.write(name, sealed, 0o644)
    }

    pub fn note(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        self.write(name, &postcard::to_stdvec(value).map_err(io::Error::other)?, 0o600)
    }

    pub fn noted<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let mut bytes = Vec::new();
        self.open(name)?.read_to_end(&mut bytes).ok()?;
        postcard::from_bytes(&bytes).ok()
    }

    fn discard(&self, name: &str) {
        // The file may be gone already.
        let _ = rustix::fs::unlinkat(&self.folder, name, AtFlags::empty());
    }

    /// Removes the answers that the host no longer needs, now that it has asked for answer `number`.
    pub fn discard_answers_before(&self, number: u64) {
        (number.saturating_sub(WINDOW)..number).for_each(|older| self.discard(&answer_name(older)));
    }

    pub fn is_closed(&self) -> bool {
        rustix::fs::statat(&self.folder, INBOX, AtFlags::SYMLINK_NOFOLLOW).is_err()
    }

    /// Removes all files. Only the inbox is entered, because anyone could have moved another directory into it.
    pub fn empty(&self) {
        for folder in [INBOX, "."].into_iter().filter_map(|name| open_folder(&self.folder, name).ok()) {
            for entry in Dir::read_from(&folder).into_iter().flatten().map_while(Result::ok) {
                let _ = rustix::fs::unlinkat(&folder, entry.file_name(), AtFlags::empty());
            }
        }
    }

    pub fn remove(&self) {
        // The relay may still be storing an answer.
        for _ in 0..8 {
            self.empty();
            let _ = rustix::fs::unlinkat(&self.folder, INBOX, AtFlags::REMOVEDIR);
            if fs::remove_dir(&self.path).err().is_none_or(|error| error.kind() != io::ErrorKind::DirectoryNotEmpty) {
                return;
            }
        }
        // The inbox holds something that cannot be removed. Renaming the inbox still tells the relay to exit.
        let _ = rustix::fs::renameat(&self.folder, INBOX, &self.folder, "left");
    }
}
