//! The output file of `pack`. An existing file is replaced only once the new archive is complete.

use std::fs::File;
use std::io::{self, BufWriter};
use std::sync::Arc;

use boxhome_fs::access::trail::Reached;
use boxhome_fs::staged::{self, Staged};
use boxhome_fs::{AbsPath, Error, ErrorCode, FileId, Globs, Handle, Kind, Live, Uid, text};
use boxhome_privileged::handover::output;

use crate::archive::compression::Compression;
use crate::archive::write::Packer;
use crate::placement::Landing;
use crate::screen::Screen;
use crate::stream::{PIECE_BYTES, Receipt, Sink};
use crate::symlink_check::check_links;

pub struct Parcel {
    title: String,
    compression: Compression,
    place: Place,
}

enum Place {
    /// Standard output, a pipe or a device, which is written directly.
    Open(File),
    Named {
        folder: Arc<Handle>,
        name: std::ffi::OsString,
    },
}

impl Parcel {
    pub fn stream(file: File) -> Self {
        Self { title: "the archive".into(), compression: Compression::None, place: Place::Open(file) }
    }

    pub fn at(view: &Live, path: &AbsPath, caller: Uid) -> Result<Self, Error> {
        let (title, compression) = (path.to_string(), Compression::for_file(path)?);
        let failed = |error: io::Error| cannot_write(&title, &error);
        let trail = Reached::resolve(view, path).map_err(failed)?;
        if path.starts_with("/dev") && !path.starts_with("/dev/shm") || trail.is(Kind::Fifo) && !caller.is_root() {
            let file = if caller.is_root() { output::create(path) } else { File::create(path) };
            return Ok(Self { place: Place::Open(file.map_err(failed)?), title, compression });
        }
        check_links(view, path, &trail, caller)?;
        if trail.is_found() && !trail.is(Kind::File) {
            return Err(failed(io::Error::other(format!("it is a {}", trail.last().inode.kind.noun()))));
        }
        let physical = trail.physical();
        let (above, name) =
            physical.parent().zip(physical.file_name()).ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
        let folder = Arc::new(Handle::at(&above).map_err(failed)?);
        Ok(Self { place: Place::Named { folder, name: name.into() }, title, compression })
    }

    /// Identifies the archive's own file, so that it can be skipped if it lies in the directory being packed.
    pub fn own_file(&self) -> Option<FileId> {
        let found = match &self.place {
            Place::Open(file) => Handle::of_file(file, boxhome_fs::MountId(0)),
            Place::Named { folder, name } => folder.child(name),
        };
        found.ok().map(|file| file.inode().id)
    }

    /// Calls `send` with a sink that writes the archive.
    pub fn fill(
        self,
        landing: &Landing,
        excludes: &Globs,
        dry_run: bool,
        pour: impl FnOnce(&mut dyn Sink) -> Receipt,
    ) -> Receipt {
        let pack = |file: Option<&File>| -> io::Result<Receipt> {
            let buffered = |file| self.compression.encoder(BufWriter::with_capacity(PIECE_BYTES, file));
            let mut encoder = file.map(buffered).transpose()?;
            let mut packer = Packer::new(encoder.as_mut().map(|encoder| encoder.writer()), self.title.clone(), landing);
            let receipt = pour(&mut Screen::new(&mut packer, landing, excludes));
            match encoder.map_or(Ok(()), |encoder| encoder.finish()) {
                Err(error) if receipt.error.is_none() => Err(error),
                _ => Ok(receipt),
            }
        };
        let packed = match &self.place {
            _ if dry_run => pack(None),
            Place::Open(file) => pack(Some(file)),
            Place::Named { folder, name } => {
                staged::sweep(folder);
                // Replacing a private archive must not make it readable to others.
                let mode = folder.peek(name).map_or(0o666, |old| old.mode & 0o666);
                Staged::create(folder, mode).and_then(|mut staged| {
                    let receipt = pack(Some(&staged.file))?;
                    if receipt.is_success() { staged.publish(name).map(|()| receipt) } else { Ok(receipt.unwritten()) }
                })
            }
        };
        packed.unwrap_or_else(|error| cannot_write(&self.title, &error).into())
    }
}

fn cannot_write(title: &str, error: &io::Error) -> Error {
    ErrorCode::Io.because(format!(
        "cannot write {title}: {}; give --output a file in a folder that has room",
        text::reason(error)
    ))
}
