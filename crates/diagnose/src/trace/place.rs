//! Works out which path a system call's argument means, given the tracee's root and working directory.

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

/// A path as the kernel receives it: a starting point, and components relative to that.
pub struct Given {
    /// The symlink in `/proc/PID` that leads to the starting point: `root`, `cwd` or `fd/N`.
    start: String,
    rest: PathBuf,
}

impl Given {
    /// Reads an argument from the tracee. Returns `None` if it is not a path, such as a network address.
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

    /// Parses a path that starts at one of a process's own magic symlinks, such as `/proc/self/cwd` or `/dev/fd/3`.
    /// Resolved in the tracer, such a path would lead to the tracer's files.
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

    /// Returns `fd/N` if the path is just an open descriptor.
    pub fn descriptor(&self) -> Option<&str> {
        (self.start.starts_with("fd/") && self.rest.as_os_str().is_empty()).then_some(&self.start)
    }

    /// Returns true if the path is certainly a directory or missing, with no symlink on the way. That is the usual case
    /// when `mkdir` fails.
    ///
    /// This takes a tenth of the time of a full resolution. It uses only the kernel's cache, so it never waits for a
    /// FUSE server.
    pub fn is_well_shaped(&self, tracee: &Tracee) -> bool {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let rules = ResolveFlags::NO_SYMLINKS | ResolveFlags::CACHED;
        let open = |start| rustix::fs::openat2(start, &self.rest, flags, Mode::empty(), rules);
        matches!(tracee.pin(&self.start).map(open), Ok(Ok(_) | Err(Errno::NOENT)))
    }

    /// Looks up the starting point. Returns `None` if that is not a file, such as a pipe.
    pub fn place(&self, tracee: &Tracee) -> io::Result<Option<Place>> {
        if self.start == "root" {
            return Ok(Some(Place::new(AbsPath::root(), self.rest.clone())));
        }
        // The kernel shows both paths relative to our root, if the tracee's root lies inside ours.
        let (base, root) = (tracee.link(&self.start)?, tracee.link("root")?);
        let inside = |base: &AbsPath| AbsPath::root().join(base.strip_prefix(root).unwrap_or(base));
        Ok(AbsPath::new(base).map(|base| Place::new(inside(&base), self.rest.clone())))
    }
}

/// A path that a system call named, relative to the tracee's root.
#[derive(Clone)]
pub struct Place {
    /// The directory where resolution starts. The kernel checks no permissions above it.
    base: AbsPath,
    rest: PathBuf,
    pub path: AbsPath,
}

impl Place {
    pub fn new(base: AbsPath, rest: PathBuf) -> Self {
        // `base` contains no symlink, so a leading `..` means its parent.
        let ups = rest
            .components()
            .filter(|part| *part != Component::CurDir)
            .take_while(|part| *part == Component::ParentDir);
        let start = ups.fold(base.clone(), |folder, _| folder.parent().unwrap_or(folder));
        let below = rest.components().skip_while(|part| matches!(part, Component::CurDir | Component::ParentDir));
        Self { path: start.join(below.collect::<PathBuf>()), base, rest }
    }

    /// Reads and locates an argument. Returns `None` if it is not a file, such as a pipe or a network address.
    pub fn of(tracee: &Tracee, naming: Naming) -> io::Result<Option<Self>> {
        Given::of(tracee, naming)?.map_or(Ok(None), |given| given.place(tracee))
    }

    /// Resolves the path as the kernel did. `follows` tells whether a symlink in the last component is followed.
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
