//! Reads and writes one seeded path in the box, with the agent's rights. The path itself may lead through symlinks, but
//! no symlink below it is followed.

use std::io;
use std::os::unix::ffi::OsStringExt;

use boxhome_copy::landing::Plan;
use boxhome_copy::receiver::Receiver;
use boxhome_copy::{
    Body, Cause, Content, Ending, Entry, Name, Notes, PIECE_BYTES, Piece, Receipt, Shape, Sink, Site, Stop,
};
use boxhome_fs::{AbsPath, Handle, Kind, RelPath, Stamp, view};

use super::gather;
use super::manifest::MAX_FILE_BYTES;
use super::plan::Existing;

pub struct Destination<'a> {
    site: &'a Site<'a>,
    /// The path as the agent's tool spells it, with symlinks unresolved.
    pub path: AbsPath,
    plan: Plan,
    /// The writer. Opening it creates missing directories, so that is put off until the first write.
    writer: Option<Result<Receiver, Receipt>>,
}

impl<'a> Destination<'a> {
    /// Plans the writes to `path`. The error holds a finding that says why nothing may be written there.
    pub fn new(site: &'a Site<'a>, path: AbsPath, shape: Shape) -> Result<Self, Receipt> {
        let refuse = |cause| {
            let mut notes = Notes::default();
            notes.add(cause, path.clone());
            Receipt { faults: notes.faults(), ..Receipt::default() }
        };
        let plan = site.plan(&path, shape).map_err(|error| refuse(Cause::Unsafe(error.message)))?;
        Ok(Self { site, path, plan, writer: None })
    }

    /// Returns the path of an entry, with the symlinks that lead to the destination resolved.
    fn physical(&self, below: &RelPath) -> AbsPath {
        self.plan.physical.join(self.plan.landing.path_of(&Name { top: 0, path: below.clone() }))
    }

    /// Returns what the box currently has at a path below the destination.
    pub fn read(&self, below: &RelPath) -> io::Result<Existing> {
        let entry = match Handle::at(&self.physical(below)) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(Existing::Nothing);
            }
            entry => entry?,
        };
        Ok(match entry.inode().kind {
            Kind::Folder => Existing::Directory,
            Kind::Link => Existing::Symlink(entry.link_target()?.into_os_string().into_vec()),
            Kind::File => gather::read(&entry, MAX_FILE_BYTES)?
                .map_or(Existing::Other, |bytes| Existing::File { bytes, stamp: entry.inode().stamp() }),
            _ => Existing::Other,
        })
    }

    /// Starts a write. It is complete, and any failure is reported, once [`Self::finish`] returns.
    pub fn write(&mut self, below: &RelPath, body: Body, stamp: Stamp, bytes: &[u8]) {
        if let Ok(writer) = self.writer.get_or_insert_with(|| self.site.open(&self.plan)) {
            let entry = Entry { name: Name { top: 0, path: below.clone() }, body, stamp };
            // The writer stops only when the disk is full, and its result reports that.
            let _ = writer.put(&entry, &mut Pieces(bytes.chunks(PIECE_BYTES)));
        }
    }

    /// Writes `bytes` to a private file named after an entry plus `suffix`, and returns its path once it is complete.
    pub fn write_beside(&self, below: &RelPath, suffix: &str, bytes: &[u8]) -> Result<AbsPath, Receipt> {
        let mut path = self.path.join(below).as_os_str().to_owned();
        path.push(suffix);
        let path = AbsPath::root().join(path);
        match RelPath::new(&[below.as_bytes(), suffix.as_bytes()].concat()) {
            // Go through the destination: a full path would follow a symlink that has replaced a directory.
            Ok(name) if !below.is_empty() => {
                Self::new(self.site, self.path.clone(), Shape::Folder)?.write_private(&name, bytes)?
            }
            _ => write_private(self.site, &path, bytes)?,
        }
        Ok(path)
    }

    fn write_private(mut self, below: &RelPath, bytes: &[u8]) -> Result<(), Receipt> {
        self.write(below, file_body(bytes), Stamp { mode: 0o600, modified: view::now() }, bytes);
        let receipt = self.finish();
        if receipt.is_success() { Ok(()) } else { Err(receipt) }
    }

    /// Completes all writes and returns their errors and warnings. The caller counts the files.
    pub fn finish(&mut self) -> Receipt {
        let receipt =
            self.writer.take().map(|writer| writer.map_or_else(|refusal| refusal, |mut open| open.finish(true)));
        let Receipt { faults, error, .. } = receipt.unwrap_or_default();
        Receipt { faults, error, ..Receipt::default() }
    }
}

/// Writes a whole file that only the agent can read.
pub fn write_private(site: &Site<'_>, path: &AbsPath, bytes: &[u8]) -> Result<(), Receipt> {
    Destination::new(site, path.clone(), Shape::File)?.write_private(&RelPath::default(), bytes)
}

pub fn file_body(bytes: &[u8]) -> Body {
    Body::File { size: bytes.len() as u64, changed: 0 }
}

struct Pieces<'a>(std::slice::Chunks<'a, u8>);

impl Content for Pieces<'_> {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        Ok(self.0.next().map_or(Piece::End(Ending::Whole), Piece::Data))
    }
}
