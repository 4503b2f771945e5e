//! From what a call was given to the path that it means, in the tracee's own root and working folder.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use super::calls::Naming;
use crate::access::trail::{End, Reached, Trail};
use crate::model::name::AbsPath;
use crate::model::view::{Kind, View};
use crate::process::tracee::Tracee;

#[derive(Clone)]
pub struct Place {
    /// Where the kernel starts. It checks nothing above that.
    base: AbsPath,
    rest: PathBuf,
    pub path: AbsPath,
}

impl Place {
    pub fn new(base: AbsPath, rest: PathBuf) -> Self {
        // The base has no link in it, so `..` means its parent.
        let ups = rest
            .components()
            .filter(|part| *part != Component::CurDir)
            .take_while(|part| *part == Component::ParentDir);
        let start = ups.fold(base.clone(), |folder, _| folder.parent().unwrap_or(folder));
        let below = rest.components().skip_while(|part| matches!(part, Component::CurDir | Component::ParentDir));
        Self { path: start.join(below.collect::<PathBuf>()), base, rest }
    }

    /// `None` for what is no file, such as a pipe or a network address.
    pub fn of(tracee: &Tracee, naming: Naming) -> io::Result<Option<Self>> {
        let (folder, bytes) = match naming {
            Naming::Open(descriptor) | Naming::At(descriptor, 0) => (descriptor, Vec::new()),
            Naming::At(folder, address) => (folder, tracee.string(address)?),
            Naming::Socket(address, size) => {
                let bytes = tracee.bytes(address, (size as u32 as usize).min(size_of::<libc::sockaddr_un>()))?;
                let name = bytes.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()).unwrap_or_default();
                match name.split(|&byte| byte == 0).next() {
                    None | Some([]) => return Ok(None),
                    Some(name) => (libc::AT_FDCWD, name.to_vec()),
                }
            }
        };
        let path = PathBuf::from(OsString::from_vec(bytes));
        let (start, rest) = match through_descriptor(&path) {
            Some((descriptor, rest)) => (descriptor, rest.into()),
            None if path.is_absolute() => return Ok(Some(Self::new(AbsPath::root(), path))),
            None => (folder, path),
        };
        let link = match start {
            libc::AT_FDCWD => "cwd".into(),
            ..0 => return Ok(None),
            descriptor => format!("fd/{descriptor}"),
        };
        // Both are given from our root, where the tracee's lies inside that.
        let (base, root) = (fs::read_link(tracee.entry(link))?, fs::read_link(tracee.entry("root"))?);
        let inside = |base: &AbsPath| AbsPath::root().join(base.strip_prefix(root).unwrap_or(base));
        Ok(AbsPath::new(base).map(|base| Self::new(inside(&base), rest)))
    }

    pub fn trail(&self, view: &impl View, follows: bool) -> io::Result<Trail> {
        let mut base = Reached::resolve(view, &self.base)?;
        if base.is_found() {
            base.trail.steps.iter_mut().for_each(|step| step.is_searched = false);
        }
        let Some((folder, name)) = self.rest.parent().zip(self.rest.file_name()).filter(|_| !follows) else {
            return Ok(base.join(view, &self.rest).trail);
        };
        let folder = base.join(view, folder);
        let (last, mut trail) = (folder.steps.len(), folder.join(view, name).trail);
        if trail.steps.get(last).is_some_and(|step| step.inode.kind == Kind::Link) {
            trail.steps.truncate(last + 1);
            (trail.at, trail.end, trail.rest) = (last, End::Found, Vec::new());
        }
        Ok(trail)
    }
}

/// Splits a path that starts at one of the tracee's descriptors, which in this process would lead elsewhere.
fn through_descriptor(path: &Path) -> Option<(i32, &Path)> {
    let tables = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];
    let mut parts = tables.iter().find_map(|table| path.strip_prefix(table).ok())?.iter();
    Some((parts.next()?.to_str()?.parse().ok()?, parts.as_path()))
}
