//! The output file of `pack`. An existing file is replaced only once the new archive is complete.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter};

use boxhome_fs::access::Resolved;
use boxhome_fs::{AbsPath, Error, ErrorCode, FileId, FileKind, Globs, Handle, LiveView, StagedFile, Uid, staged, text};
use boxhome_privileged::output_file;

use crate::archive::compression::{Compression, Encoder};
use crate::archive::sink::ArchiveSink;
use crate::archive_guard::ArchiveGuard;
use crate::symlink_check::check_symlinks;
use crate::{CHUNK_BYTES, CopyResult, Placement, Sink};

pub struct ArchiveOutput {
    title: String,
    compression: Compression,
    target: OutputTarget,
}

enum OutputTarget {
    /// Standard output, a pipe or a device, which is written directly.
    Open(File),
    /// A name in a directory, to which the complete archive is renamed.
    Named(Handle, OsString),
}

impl ArchiveOutput {
    pub fn stream(file: File) -> Self {
        Self { title: "the archive".into(), compression: Compression::None, target: OutputTarget::Open(file) }
    }

    pub fn at(view: &LiveView, path: &AbsPath, caller: Uid) -> Result<Self, Error> {
        let (title, compression) = (path.to_string(), Compression::for_file(path)?);
        let failed = |error: io::Error| cannot_write(&title, &error);
        let resolved = Resolved::resolve(view, path).map_err(failed)?;
        let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
        if is_device || (resolved.is(FileKind::Fifo) && !caller.is_root()) {
            let file = if caller.is_root() { output_file::create(path) } else { File::create(path) };
            return Ok(Self { target: OutputTarget::Open(file.map_err(failed)?), title, compression });
        }
        check_symlinks(view, path, &resolved, caller)?;
        if resolved.is_found() && !resolved.is(FileKind::File) {
            return Err(failed(io::Error::other(format!("it is a {}", resolved.last().inode.kind.noun()))));
        }
        let physical = resolved.physical_path();
        let (parent, name) =
            physical.parent().zip(physical.file_name()).ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
        let dir = Handle::open_physical(&parent).map_err(failed)?;
        Ok(Self { target: OutputTarget::Named(dir, name.into()), title, compression })
    }

    /// Identifies the archive's own file, so that it can be skipped if it lies in the directory being packed.
    pub fn file_id(&self) -> Option<FileId> {
        let found = match &self.target {
            OutputTarget::Open(file) => Handle::from_file(file, boxhome_fs::MountId(0)),
            OutputTarget::Named(dir, name) => dir.child(name),
        };
        found.ok().map(|file| file.inode().id)
    }

    /// Calls `send` with a sink that writes the archive.
    pub fn write(
        self,
        placement: &Placement,
        excludes: &Globs,
        dry_run: bool,
        send: impl FnOnce(&mut dyn Sink) -> CopyResult,
    ) -> CopyResult {
        let pack = |file: Option<&File>| -> io::Result<CopyResult> {
            let buffered = |file| self.compression.encoder(BufWriter::with_capacity(CHUNK_BYTES, file));
            let mut encoder = file.map(buffered).transpose()?;
            let mut archive = ArchiveSink::new(encoder.as_mut().map(Encoder::writer), self.title.clone(), placement);
            let result = send(&mut ArchiveGuard::new(&mut archive, placement, excludes));
            match encoder.map_or(Ok(()), Encoder::finish) {
                Err(error) if result.error.is_none() => Err(error),
                _ => Ok(result),
            }
        };
        let packed = match &self.target {
            _ if dry_run => pack(None),
            OutputTarget::Open(file) => pack(Some(file)),
            OutputTarget::Named(dir, name) => {
                staged::remove_stale_files(dir);
                // Replacing a private archive must not make it readable to others.
                let mode = dir.stat_child(name).map_or(0o666, |old| old.mode & 0o666);
                StagedFile::create(dir, mode).and_then(|mut staged| {
                    let result = pack(Some(&staged.file))?;
                    if result.is_success() { staged.publish(name).map(|()| result) } else { Ok(result.discarded()) }
                })
            }
        };
        packed.unwrap_or_else(|error| cannot_write(&self.title, &error).into())
    }
}

fn cannot_write(title: &str, error: &io::Error) -> Error {
    let why = text::error_reason(error);
    ErrorCode::Io.error(format!("cannot write {title}: {why}; give --output a file in a directory that has room"))
}
