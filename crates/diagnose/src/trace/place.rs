//! From what a call was given to the path that it means, in the tracee's own root and working folder.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use boxhome_fs::access::trail::{End, Reached, Trail, ends_in_dot};
use boxhome_fs::{AbsPath, Kind, View};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::calls::Naming;
use super::tracee::Tracee;

/// A path as the kernel takes it.
pub struct Given {
    /// The link in the tracee's folder in `/proc` that leads to where it starts.
    start: String,
    rest: PathBuf,
}

impl Given {
    /// `None` for an address that is no path.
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
        let start = match folder {
            _ if path.is_absolute() => "root".into(),
            libc::AT_FDCWD => "cwd".into(),
            ..0 => return Ok(None),
            descriptor => format!("fd/{descriptor}"),
        };
        let rest = path.strip_prefix("/").unwrap_or(&path).into();
        let mut given = Self::through_own_link(&path).unwrap_or(Self { start, rest });
        given.rest.extend(ends_in_dot(&path).then_some("."));
        Ok(Some(given))
    }

    /// A path that starts at one of a process's links to its own files, which in this process would lead elsewhere.
    pub fn through_own_link(path: &Path) -> Option<Self> {
        let folders = ["/proc/self", "/proc/thread-self", "/dev"];
        let mut parts = folders.iter().find_map(|folder| path.strip_prefix(folder).ok())?.iter();
        let start = match parts.next()?.to_str()? {
            "fd" => format!("fd/{}", parts.next()?.to_str()?.parse::<u32>().ok()?),
            folder @ ("cwd" | "root") if path.starts_with("/proc") => folder.into(),
            _ => return None,
        };
        Some(Self { start, rest: parts.as_path().into() })
    }

    /// Its link, if it is no more than an open descriptor.
    pub fn descriptor(&self) -> Option<&str> {
        (self.start.starts_with("fd/") && self.rest.as_os_str().is_empty()).then_some(&self.start)
    }

    /// Whether it is surely a folder or missing, with no link on the way, as is usual where `mkdir` fails.
    ///
    /// This takes a tenth of the time of a trail. It asks only the kernel's cache, and so no FUSE server.
    pub fn is_well_shaped(&self, tracee: &Tracee) -> bool {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let rules = ResolveFlags::NO_SYMLINKS | ResolveFlags::CACHED;
        let open = |start| rustix::fs::openat2(start, &self.rest, flags, Mode::empty(), rules);
        matches!(tracee.pin(&self.start).map(open), Ok(Ok(_) | Err(Errno::NOENT)))
    }

    /// `None` where it starts at no file.
    pub fn place(&self, tracee: &Tracee) -> io::Result<Option<Place>> {
        if self.start == "root" {
            return Ok(Some(Place::new(AbsPath::root(), self.rest.clone())));
        }
        // Both are given from our root, where the tracee's lies inside that.
        let (base, root) = (tracee.link(&self.start)?, tracee.link("root")?);
        let inside = |base: &AbsPath| AbsPath::root().join(base.strip_prefix(root).unwrap_or(base));
        Ok(AbsPath::new(base).map(|base| Place::new(inside(&base), self.rest.clone())))
    }
}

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
        Given::of(tracee, naming)?.map_or(Ok(None), |given| given.place(tracee))
    }

    pub fn trail(&self, view: &impl View, follows: bool) -> io::Result<Trail> {
        let mut base = Reached::resolve(view, &self.base)?;
        if base.is_found() {
            base.trail.steps.iter_mut().for_each(|step| step.is_searched = false);
        }
        let follows = follows || ends_in_dot(&self.rest);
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
