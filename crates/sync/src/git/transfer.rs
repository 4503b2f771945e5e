//! Transfers objects from a box to the host: the request, the box's pack, and the checks that the pack must pass.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::ffi::OsStrExt;

use boxhome_copy::io_error;
use boxhome_fs::staged::StagedFile;
use boxhome_fs::{AbsPath, Error, ErrorCode, RelPath};

use super::{Repo, lfs, oid_lines};
use crate::messages::{ObjectRequest, Oid};
use crate::send::{GitFileSource, GitFiles};
use crate::store;

/// The file name under which a box sends its pack.
const PACK: &str = "pack";

/// Whether the host accepts a file of this name in reply to an [`ObjectRequest`].
pub fn is_expected(name: &RelPath) -> bool {
    name.as_bytes() == PACK.as_bytes() || lfs::parse_object_path(name).is_some()
}

impl Repo<'_> {
    /// Builds a request for the `tips` that this repository lacks. Returns `None` if it has them all.
    pub fn request_objects<'o>(
        &self,
        tips: impl Iterator<Item = &'o Oid>,
        shared: impl Iterator<Item = &'o Oid>,
    ) -> Result<Option<ObjectRequest>, Error> {
        let tips: BTreeSet<_> = tips.collect();
        let mut known = self.existing_objects(tips.iter().copied())?;
        // An earlier pull with an incomplete pack may have left tips whose history is missing.
        let own: BTreeSet<_> = self.history.tips().collect();
        if super::unless_refused(self.check_connected(known.iter().filter(|tip| !own.contains(tip))))?.is_none() {
            known.retain(|tip| own.contains(tip));
        }
        let wants: Vec<_> = tips.into_iter().filter(|tip| !known.contains(tip)).cloned().collect();
        if wants.is_empty() {
            return Ok(None);
        }
        let haves = self.existing_objects(shared)?.into_iter().filter(|have| !wants.contains(have)).collect();
        Ok(Some(ObjectRequest { path: self.history.path.clone(), wants, haves, wants_lfs: !self.site().dry_run }))
    }

    /// Builds the box's reply to a request: a pack, and the LFS objects if they are wanted.
    pub fn pack_objects(&self, request: &ObjectRequest) -> Result<GitFiles, Error> {
        let revisions =
            [oid_lines("", &request.wants), oid_lines("^", &self.existing_objects(&request.haves)?)].concat();
        let file = self.site().temporary_file()?;
        let mut run = self.git(&["pack-objects", "--revs", "--thin", "--quiet", "--delta-base-offset", "--stdout"])?;
        run.command.stdout(file.try_clone().map_err(|error| io_error("make a pack of", &self.top, &error))?);
        run.output(&revisions)?;
        let large = if request.wants_lfs { self.lfs_files(&revisions, None)? } else { Vec::new() };
        Ok([(PACK.into(), GitFileSource::Open(file))].into_iter().chain(large).collect())
    }

    /// Creates an object directory at `objects` that has this repository's objects as its alternate.
    pub fn create_alternate(&self, objects: &AbsPath) -> Result<(), Error> {
        let own = self.common_dir.join("objects");
        let make = || {
            ["pack", "info"].iter().try_for_each(|name| store::make_directory(&objects.join(name)))?;
            fs::write(objects.join("info/alternates"), [own.as_os_str().as_bytes(), b"\n"].concat())
        };
        make().map_err(|error| io_error("write in", objects, &error))
    }

    /// Redirects new objects to `objects`, so that a dry run leaves the repository unchanged.
    pub fn quarantine_in(&mut self, objects: AbsPath) -> Result<(), Error> {
        self.create_alternate(&objects)?;
        self.quarantine = Some(objects);
        Ok(())
    }

    /// Stores the LFS objects that match their hash, and then a pack that passes git's strictest checks. No ref moves.
    pub fn receive_objects<'n>(
        &self,
        request: &ObjectRequest,
        files: impl Iterator<Item = (&'n RelPath, io::Result<File>)>,
    ) -> Result<(), Error> {
        let mut pack = None;
        // The LFS content goes first, since a second run asks for nothing once the pack is there.
        for (name, file) in files {
            let file = file.map_err(|error| io_error("read what the box sent for", &self.top, &error))?;
            match lfs::parse_object_path(name) {
                Some(oid) if request.wants_lfs => self.store_lfs(&oid, file)?,
                Some(_) => {}
                None => pack = Some(file),
            }
        }
        let refused = |error: Error| match error.retryable {
            true => error,
            false => ErrorCode::Io
                .error(format!("the box's commits did not pass git's checks, and nothing was changed: {error}")),
        };
        let mut run = self.git(&["index-pack", "--strict", "--fix-thin", "--stdin"])?;
        run.command
            .stdin(pack.ok_or_else(|| ErrorCode::ConnectionLost.retryable_error("the box sent no pack; pull again"))?);
        run.output(b"").and_then(|_| self.check_connected(&request.wants)).map_err(refused)
    }

    fn store_lfs(&self, oid: &Oid, mut content: File) -> Result<(), Error> {
        let name = oid.as_str();
        let directory = self.lfs_store().join(&name[..2]).join(&name[2..4]);
        let mut store = || {
            if lfs::hash(&content)? != name {
                return Ok(());
            }
            fs::create_dir_all(&directory)?;
            let directory = store::open_directory(&directory)?;
            let mut staged = StagedFile::create(&directory, 0o644)?;
            content.rewind()?;
            io::copy(&mut content, &mut staged.file)?;
            staged.publish(name.as_ref())
        };
        store().map_err(|error| io_error("write", &directory.join(name), &error))
    }
}
