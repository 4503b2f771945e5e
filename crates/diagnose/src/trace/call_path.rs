//! Works out which path a system call's argument means, given the tracee's root and working directory.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use boxhome_fs::access::resolve::ends_in_dot;
use boxhome_fs::access::{Resolution, ResolveEnd, Resolved};
use boxhome_fs::{AbsPath, FileKind, View};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::syscalls::FileArg;
use super::tracee::Tracee;

/// A path as the kernel receives it: a starting point, and components relative to that.
pub struct RawPath {
    /// The symlink in `/proc/PID` that leads to the starting point: `root`, `cwd` or `fd/N`.
    start: String,
    rest: PathBuf,
}

impl RawPath {
    /// Reads an argument from the tracee. Returns `None` if it is not a path, such as a network address.
    pub fn of(tracee: &Tracee, argument: FileArg) -> io::Result<Option<Self>> {
        let (dir, bytes) = match argument {
            FileArg::Fd(descriptor) | FileArg::At(descriptor, 0) => (descriptor, Vec::new()),
            FileArg::At(dir, address) => (dir, tracee.read_c_string(address)?),
            FileArg::Socket(address, size) => {
                let bytes = tracee.read_memory(address, (size as u32 as usize).min(size_of::<libc::sockaddr_un>()))?;
                let name = bytes.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()).unwrap_or_default();
                match name.split(|&byte| byte == 0).next() {
                    None | Some([]) => return Ok(None),
                    Some(name) => (libc::AT_FDCWD, name.to_vec()),
                }
            }
        };
        let path = PathBuf::from(OsString::from_vec(bytes));
        let start = match dir {
            _ if path.is_absolute() => "root".into(),
            libc::AT_FDCWD => "cwd".into(),
            ..0 => return Ok(None),
            descriptor => format!("fd/{descriptor}"),
        };
        let rest = path.strip_prefix("/").unwrap_or(&path).into();
        let mut raw = Self::via_proc_self(&path).unwrap_or(Self { start, rest });
        raw.rest.extend(ends_in_dot(&path).then_some("."));
        Ok(Some(raw))
    }

    /// Parses a path that starts at one of a process's own magic symlinks, such as `/proc/self/cwd` or `/dev/fd/3`.
    /// Resolved in the tracer, such a path would lead to the tracer's files.
    pub fn via_proc_self(path: &Path) -> Option<Self> {
        let dirs = ["/proc/self", "/proc/thread-self", "/dev"];
        let mut parts = dirs.iter().find_map(|dir| path.strip_prefix(dir).ok())?.iter();
        let start = match parts.next()?.to_str()? {
            "fd" => format!("fd/{}", parts.next()?.to_str()?.parse::<u32>().ok()?),
            dir @ ("cwd" | "root") if path.starts_with("/proc") => dir.into(),
            _ => return None,
        };
        Some(Self { start, rest: parts.as_path().into() })
    }

    /// Returns `fd/N` if the path is just an open descriptor.
    pub fn descriptor(&self) -> Option<&str> {
        (self.start.starts_with("fd/") && self.rest.as_os_str().is_empty()).then_some(&self.start)
    }

    /// Returns true if the path is certainly a directory or missing, with no symlink on the way, as is usual when
    /// `mkdir` fails. This takes a tenth of the time of a full resolution. It uses only the kernel's cache, so it never
    /// waits for a FUSE server.
    pub fn is_dir_or_missing(&self, tracee: &Tracee) -> bool {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let rules = ResolveFlags::NO_SYMLINKS | ResolveFlags::CACHED;
        let open = |start| rustix::fs::openat2(start, &self.rest, flags, Mode::empty(), rules);
        matches!(tracee.open_path(&self.start).map(open), Ok(Ok(_) | Err(Errno::NOENT)))
    }

    /// Looks up the starting point. Returns `None` if that is not a file, such as a pipe.
    pub fn locate(&self, tracee: &Tracee) -> io::Result<Option<CallPath>> {
        if self.start == "root" {
            return Ok(Some(CallPath::new(AbsPath::root(), self.rest.clone())));
        }
        // The kernel shows both paths relative to our root, if the tracee's root lies inside ours.
        let (base, root) = (tracee.read_link(&self.start)?, tracee.read_link("root")?);
        let inside = |base: &AbsPath| AbsPath::root().join(base.strip_prefix(root).unwrap_or(base));
        Ok(AbsPath::new(base).map(|base| CallPath::new(inside(&base), self.rest.clone())))
    }
}

/// A path that a system call named, relative to the tracee's root.
pub struct CallPath {
    /// The directory where resolution starts. The kernel checks no permissions above it.
    base: AbsPath,
    rest: PathBuf,
    pub path: AbsPath,
}

impl CallPath {
    pub fn new(base: AbsPath, rest: PathBuf) -> Self {
        // `base` contains no symlink, so a leading `..` means its parent.
        let parts = rest.components().filter(|part| *part != Component::CurDir);
        let ups = parts.clone().take_while(|part| *part == Component::ParentDir);
        let start = ups.fold(base.clone(), |dir, _| dir.parent().unwrap_or(dir));
        let below = parts.skip_while(|part| *part == Component::ParentDir);
        Self { path: start.join(below.collect::<PathBuf>()), base, rest }
    }

    /// Reads and locates an argument. Returns `None` if it is not a file, such as a pipe or a network address.
    pub fn of(tracee: &Tracee, argument: FileArg) -> io::Result<Option<Self>> {
        RawPath::of(tracee, argument)?.map_or(Ok(None), |raw| raw.locate(tracee))
    }

    /// Resolves the path as the kernel did. `follows` tells whether a symlink in the last component is followed.
    pub fn resolve(&self, view: &impl View, follows: bool) -> io::Result<Resolution> {
        let mut base = Resolved::resolve(view, &self.base)?;
        if base.is_found() {
            base.resolution.steps.iter_mut().for_each(|step| step.is_searched = false);
        }
        let follows = follows || ends_in_dot(&self.rest);
        let Some((dir, name)) = self.rest.parent().zip(self.rest.file_name()).filter(|_| !follows) else {
            return Ok(base.join(view, &self.rest).resolution);
        };
        let dir = base.join(view, dir);
        let (last, mut resolved) = (dir.steps.len(), dir.join(view, name).resolution);
        if resolved.steps.get(last).is_some_and(|step| step.inode.kind == FileKind::Symlink) {
            resolved.steps.truncate(last + 1);
            (resolved.last_index, resolved.end, resolved.unresolved) = (last, ResolveEnd::Found, Vec::new());
        }
        Ok(resolved)
    }
}
