//! Transfers objects from a box to the host: the request, the box's pack, and the checks that the pack must pass.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{AbsPath, ErrorCode, RelPath, StagedFile};

use super::{GitFileSource, GitFiles, Repo, lfs, oid_lines, reword_refusal, unless_refused};
use crate::messages::{ObjectRequest, Oid};
use crate::{IoContext, Result, store};

/// The file name under which a box sends its pack.
const PACK: &str = "pack";

/// Whether the host accepts a file of this name in reply to an [`ObjectRequest`].
pub fn is_expected(name: &RelPath) -> bool {
    name.as_bytes() == PACK.as_bytes() || lfs::parse_object_path(name).is_some()
}

impl Repo<'_> {
    /// Builds a request for the `tips` that this repository lacks, if any. The box has the commits in `shared`.
    pub fn request_objects(&self, tips: BTreeSet<&Oid>, shared: Vec<&Oid>) -> Result<Option<ObjectRequest>> {
        let mut known = self.existing_objects(tips.iter().copied())?;
        // An earlier pull with an incomplete pack may have left tips whose history is missing.
        let own: BTreeSet<_> = self.history.tips().collect();
        if unless_refused(self.check_connected(known.iter().filter(|tip| !own.contains(tip)), None))?.is_none() {
            known.retain(|tip| own.contains(tip));
        }
        let wants: Vec<_> = tips.into_iter().filter(|tip| !known.contains(tip)).cloned().collect();
        if wants.is_empty() {
            return Ok(None);
        }
        let haves = self.existing_objects(shared)?.into_iter().filter(|have| !wants.contains(have)).collect();
        Ok(Some(ObjectRequest { path: self.history.path.clone(), wants, haves, wants_lfs: !self.endpoint().dry_run }))
    }

    /// Builds the box's reply to a request: a pack, and the LFS objects if they are wanted.
    pub fn pack_objects(&self, request: &ObjectRequest) -> Result<GitFiles> {
        let revisions =
            [oid_lines("", &request.wants), oid_lines("^", &self.existing_objects(&request.haves)?)].concat();
        let file = self.endpoint().temporary_file()?;
        let mut run = self.git(&["pack-objects", "--revs", "--thin", "--quiet", "--delta-base-offset", "--stdout"])?;
        run.command.stdout(file.try_clone().context("make a pack of", &self.top)?);
        run.output(&revisions)?;
        let large = if request.wants_lfs { self.lfs_files(&revisions, None)? } else { Vec::new() };
        Ok([(PACK.into(), GitFileSource::Open(file))].into_iter().chain(large).collect())
    }

    /// Creates an object directory at `objects` that has this repository's objects as its alternate.
    pub fn create_alternate(&self, objects: &AbsPath) -> Result<()> {
        let own = self.common_dir.join("objects");
        let make = || {
            ["pack", "info"].iter().try_for_each(|name| store::make_dir(&objects.join(name)))?;
            fs::write(objects.join("info/alternates"), [own.as_os_str().as_bytes(), b"\n"].concat())
        };
        make().context("write in", objects)
    }

    /// Redirects new objects to `objects`, so that a dry run leaves the repository unchanged.
    pub fn quarantine_in(&mut self, objects: AbsPath) -> Result<()> {
        self.create_alternate(&objects)?;
        self.quarantine = Some(objects);
        Ok(())
    }

    /// Stores the LFS objects that match their hash, and then a pack that passes git's strictest checks. No ref moves.
    pub fn receive_objects<'n>(
        &self,
        request: &ObjectRequest,
        files: impl Iterator<Item = (&'n RelPath, io::Result<File>)>,
    ) -> Result<()> {
        let mut pack = None;
        // The LFS content goes first, since a second run asks for nothing once the pack is there.
        for (name, file) in files {
            let file = file.context("read what the box sent for", &self.top)?;
            match lfs::parse_object_path(name) {
                Some(oid) if request.wants_lfs => self.store_lfs(&oid, file)?,
                Some(_) => {}
                None => pack = Some(file),
            }
        }
        let pack = pack.ok_or_else(|| ErrorCode::ConnectionLost.retryable_error("the box sent no pack; pull again"));
        let mut run = self.git(&["index-pack", "--strict", "--fix-thin", "--stdin"])?;
        run.command.stdin(pack?);
        let checked = run.output(b"").and_then(|_| self.check_connected(request.wants.iter(), None));
        let what = "the box's commits did not pass git's checks, and nothing was changed";
        checked.map_err(|error| reword_refusal(error, |error| format!("{what}: {error}")))
    }

    fn store_lfs(&self, oid: &Oid, mut content: File) -> Result<()> {
        let name = oid.as_str();
        let dir = self.lfs_store().join(&name[..2]).join(&name[2..4]);
        let mut store = || {
            if lfs::object_id(&content)? != name {
                return Ok(());
            }
            fs::create_dir_all(&dir)?;
            let dir = store::open_dir(&dir)?;
            let mut staged = StagedFile::create(&dir, 0o644)?;
            content.rewind()?;
            io::copy(&mut content, &mut staged.file)?;
            staged.publish(name.as_ref())
        };
        store().context("write", &dir.join(name))
    }
}
