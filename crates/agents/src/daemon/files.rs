//! Reads and writes small files in a home, where any kind of entry may have taken their place.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use boxhome_fs::{AbsPath, Handle, StagedFile, staged, text};
use rustix::fs::OFlags;

const MAX_BYTES: u64 = 64 << 10;

/// Opens a path only if it is a regular file, and never blocks on a FIFO.
pub fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let not_a_file = || io::Error::other("it is not a regular file");
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return Err(not_a_file());
    }
    let file = options.mode(0o600).custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(not_a_file()) }
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path, File::options().read(true))?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it has more than {MAX_BYTES} bytes")));
    }
    Ok(bytes)
}

pub fn read_tail(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (open(path, File::options().read(true))?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_BYTES)))?;
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn make_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file atomically, creating its directory if necessary.
pub fn write(path: &AbsPath, bytes: &[u8]) -> io::Result<()> {
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    make_dir(&dir)?;
    let dir = Handle::open_physical(&AbsPath::root().join(fs::canonicalize(dir)?))?;
    staged::remove_stale_files(&dir);
    let mut staged = StagedFile::create_named(&dir, 0o600)?;
    staged.file.write_all(bytes).and_then(|()| staged.file.sync_all()).and_then(|()| staged.publish(name))
}

/// Renames an entry to an unused name in the same directory, and returns the new path.
pub fn move_aside(path: &AbsPath) -> io::Result<AbsPath> {
    let mut names = (1..).map(|number| with_suffix(path, &format!("aside-{number}")));
    let aside = names.find(|name| !exists(name)).ok_or(io::ErrorKind::AlreadyExists)?;
    fs::rename(path, &aside).map(|()| aside)
}

/// Whether there is an entry at `path`. A dangling symlink counts.
pub fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// Returns the path at which the last run's log or pid file is kept. Codex empties its log at each start.
pub fn previous_path(log: &AbsPath) -> AbsPath {
    with_suffix(log, "previous")
}

fn with_suffix(path: &AbsPath, suffix: &str) -> AbsPath {
    let mut name = path.as_os_str().to_owned();
    name.push(format!(".{suffix}"));
    AbsPath::root().join(name)
}

/// Describes a failed operation on a file.
pub fn cannot(verb: &str, path: impl Display, error: &io::Error) -> String {
    format!("cannot {verb} {path}: {}", text::error_reason(error))
}
