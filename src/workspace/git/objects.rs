//! Questions about a repository's objects, and the LFS content that they point to.

use std::collections::BTreeSet;
use std::fs::File;
use std::{io, str};

use sha2::{Digest, Sha256};

use super::{Repo, lines, listed};
use crate::model::entry::RelPath;
use crate::model::error::Error;
use crate::model::name::AbsPath;
use crate::wire::workspace::Oid;
use crate::workspace::send::{Cargo, Load};

const MOST_POINTER_BYTES: usize = 1024;
/// So many small blobs are in memory at once.
const BATCH: usize = 4096;

impl Repo<'_> {
    /// Those that it has.
    pub fn known<'o>(&self, oids: impl IntoIterator<Item = &'o Oid>) -> Result<BTreeSet<Oid>, Error> {
        let tips: BTreeSet<_> = self.history.tips().collect();
        let (sure, doubtful): (BTreeSet<_>, BTreeSet<_>) = oids.into_iter().partition(|oid| tips.contains(oid));
        let found = match doubtful.is_empty() {
            true => Vec::new(),
            false => lines(&self.git(&["cat-file", "--batch-check=%(objectname)"])?.output(&listed("", doubtful))?),
        };
        Ok(sure.into_iter().cloned().chain(found).collect())
    }

    /// False too where it lacks one of them.
    pub fn is_ancestor(&self, old: &Oid, new: &Oid) -> bool {
        let ask = || self.git(&["merge-base", "--is-ancestor", old.as_str(), new.as_str()])?.output(b"");
        old == new || ask().is_ok()
    }

    /// Fails unless it has all that these lead to.
    pub fn check_whole<'o>(&self, tips: impl IntoIterator<Item = &'o Oid>) -> Result<(), Error> {
        match listed("", tips) {
            none if none.is_empty() => Ok(()),
            tips => {
                self.git(&["rev-list", "--objects", "--quiet", "--stdin", "--not", "--all"])?.output(&tips).map(drop)
            }
        }
    }

    fn lfs_store(&self) -> AbsPath {
        self.path_in(&self.common, self.setting("lfs.storage").unwrap_or(b"lfs")).join("objects")
    }

    pub fn uses_lfs(&self) -> bool {
        self.lfs_store().is_dir()
    }

    /// What the pointers among some objects name, each as `lfs/objects/…`. `revisions` is as for `git rev-list`.
    pub fn pointers(&self, revisions: &[u8], shallow: Option<&AbsPath>) -> Result<BTreeSet<String>, Error> {
        let limit = format!("--filter=blob:limit={MOST_POINTER_BYTES}");
        let mut run = self.git(&["rev-list", "--objects", "--no-object-names", &limit, "--stdin"])?;
        run.command.envs(shallow.map(|file| ("GIT_SHALLOW_FILE", file.as_os_str())));
        let kinds = self.git(&["cat-file", "--batch-check"])?.output(&run.output(revisions)?)?;
        let small_blob = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [oid, "blob", size] if size.parse().is_ok_and(|size| (100..MOST_POINTER_BYTES).contains(&size)) => {
                Oid::parse(oid.as_bytes())
            }
            _ => None,
        };
        let blobs: Vec<_> = String::from_utf8_lossy(&kinds).lines().filter_map(small_blob).collect();
        let mut names = BTreeSet::new();
        for batch in blobs.chunks(BATCH) {
            let text = self.git(&["cat-file", "--batch"])?.output(&listed("", batch))?;
            let oids =
                text.split(|&byte| byte == b'\n').filter_map(|line| Oid::parse(line.strip_prefix(b"oid sha256:")?));
            names.extend(oids.map(|oid| format!("lfs/objects/{}/{}/{oid}", &oid.as_str()[..2], &oid.as_str()[2..4])));
        }
        Ok(names)
    }

    /// The content that it has of those.
    pub fn lfs_load(&self, revisions: &[u8], shallow: Option<&AbsPath>) -> Result<Load, Error> {
        let names = if self.uses_lfs() { self.pointers(revisions, shallow)? } else { BTreeSet::new() };
        let stored = |name: String| {
            let path = self.lfs_store().join(name.strip_prefix("lfs/objects/")?);
            path.symlink_metadata().is_ok_and(|found| found.is_file()).then_some((name, Cargo::Path(path)))
        };
        Ok(names.into_iter().filter_map(stored).collect())
    }

    /// The folder that has `objects` for LFS.
    pub fn lfs_folder(&self) -> Option<AbsPath> {
        self.lfs_store().parent()
    }
}

pub fn is_lfs_name(name: &RelPath) -> bool {
    let parts: Vec<_> = name.as_bytes().split(|&byte| byte == b'/').collect();
    matches!(parts[..], [b"lfs", b"objects", one, two, oid] if Oid::parse(oid).is_some() && oid.starts_with(&[one, two].concat()))
}

/// Whether a file's content is what its name says.
pub fn is_genuine(path: &AbsPath) -> bool {
    let digest = || {
        let (mut file, mut hasher, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 1 << 16]);
        while let length @ 1.. = io::Read::read(&mut file, &mut buffer)? {
            hasher.update(&buffer[..length]);
        }
        io::Result::Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect::<String>())
    };
    digest().is_ok_and(|digest| path.ends_with(digest))
}
