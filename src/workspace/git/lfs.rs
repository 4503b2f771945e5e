//! The content that LFS pointers name. It is moved without git-lfs, which would obey the tree's settings.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};

use sha2::{Digest, Sha256};

use super::{Repo, listed};
use crate::model::entry::{RelPath, Shape};
use crate::model::error::Error;
use crate::model::name::AbsPath;
use crate::model::stream::{PIECE_BYTES, Receipt};
use crate::transfer::site::cannot;
use crate::wire::workspace::Oid;
use crate::workspace::items;
use crate::workspace::send::{Cargo, Load, Sender};

const MOST_POINTER_BYTES: usize = 1024;
/// So many small blobs are in memory at once.
const BATCH: usize = 4096;

impl Repo<'_> {
    fn lfs_store(&self) -> AbsPath {
        self.path_in(&self.common, self.setting("lfs.storage").unwrap_or(b"lfs")).join("objects")
    }

    pub fn uses_lfs(&self) -> bool {
        self.lfs_store().is_dir()
    }

    /// What the pointers among some objects name, each as `lfs/objects/…`. `revisions` is as for `git rev-list`.
    fn pointers(&self, revisions: &[u8], shallow: Option<&AbsPath>) -> Result<BTreeSet<String>, Error> {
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

    /// Stores each file of `hold` whose content is what its name says.
    pub fn receive_lfs(&self, hold: &AbsPath) -> Receipt {
        let store = || {
            let names = genuine(hold).map_err(|error| cannot("read", hold, &error))?;
            let mut writer = self.site.open(&self.site.plan(&self.lfs_store(), Shape::Archive)?)?;
            let mut sender = Sender::new(&mut writer);
            let flow = names.iter().try_for_each(|name| sender.send_path(name, &hold.join(name)));
            let faults = sender.notes.faults();
            Ok(Receipt::close(&mut writer, flow, faults).unwritten())
        };
        if hold.exists() { store().unwrap_or_else(|refusal| refusal) } else { Receipt::default() }
    }
}

pub fn is_name(name: &RelPath) -> bool {
    let parts: Vec<_> = name.as_bytes().split(|&byte| byte == b'/').collect();
    let [b"lfs", b"objects", one @ [_, _], two @ [_, _], oid] = parts[..] else { return false };
    Oid::parse(oid).is_some() && oid.starts_with(&[one, two].concat())
}

/// The files below a folder that are named by their hash, each as `AB/CD/ABCD…`.
fn genuine(hold: &AbsPath) -> io::Result<Vec<String>> {
    let (mut names, mut buffer) = (Vec::new(), vec![0; PIECE_BYTES]);
    for outer in fs::read_dir(hold)? {
        for inner in fs::read_dir(outer?.path())? {
            for entry in fs::read_dir(inner?.path())? {
                let (path, mut hasher) = (entry?.path(), Sha256::new());
                let mut file = File::open(&path)?;
                while let length @ 1.. = file.read(&mut buffer)? {
                    hasher.update(&buffer[..length]);
                }
                let oid = items::hex(&hasher.finalize());
                names.extend(Some(format!("{}/{}/{oid}", &oid[..2], &oid[2..4])).filter(|name| path.ends_with(name)));
            }
        }
    }
    Ok(names)
}
