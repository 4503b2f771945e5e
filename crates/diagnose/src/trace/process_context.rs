//! The context in which a traced process makes its calls: its root, mounts, ids and sandbox.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use boxhome_fs::access::resolve;
use boxhome_fs::mounts::{self, MountEntry};
use boxhome_fs::{AbsPath, Credentials, Environment, ForeignRoot, Handle, LiveView, MountId};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::tracee::Tracee;
use crate::probe::confinement;
use crate::prober::Confinement;

const MAX_CACHED: usize = 8;
const MAX_BYTES: u64 = 1 << 20;

pub struct ProcessContext {
    pub view: LiveView,
    pub ids: Credentials,
    pub confinement: Confinement,
    /// The targets of `/proc/PID/ns/mnt` and `/proc/PID/root`, which identify the mount namespace and the root.
    identity: [Option<PathBuf>; 2],
    /// While this is open, the mounts outlive their processes. It polls ready when they change.
    mountinfo: File,
}

/// The most recently created contexts. Most processes of a command share one.
pub struct ContextCache {
    recent: VecDeque<Rc<ProcessContext>>,
    /// Whether Landlock confines the command or any of its processes. No file in `/proc` tells which ones.
    pub landlock: bool,
}

impl ContextCache {
    /// Call this before the command starts, so that the mounts that already exist are recorded.
    pub fn new(landlock: bool) -> Self {
        LazyLock::force(&mounts::MOUNT_TABLE);
        Self { recent: VecDeque::new(), landlock }
    }

    pub fn get(&mut self, tracee: &Tracee) -> io::Result<Rc<ProcessContext>> {
        let (ids, identity) = (tracee.credentials()?, ["ns/mnt", "root"].map(|name| tracee.read_link(name).ok()));
        self.recent.retain(|context| context.confinement.landlock == self.landlock && !has_changed(&context.mountinfo));
        if let Some(context) = self.recent.iter().find(|context| context.ids == ids && context.identity == identity) {
            return Ok(Rc::clone(context));
        }
        let (mountinfo, mut text) = (File::open(tracee.proc_path("mountinfo"))?, Vec::new());
        (&mountinfo).take(MAX_BYTES).read_to_end(&mut text)?;
        let view = LiveView::of_process(tracee_root(tracee, mounts::parse(&text))?);

        let init = resolve::read_file(&view, &AbsPath::root().join("proc/1/cmdline"), MAX_BYTES).unwrap_or_default();
        let environ = tracee.read_proc_file("environ").unwrap_or_default();
        let variables = Environment::from_entries(environ.split(|&byte| byte == 0));
        let is_set = |name: &str| variables.get(name).is_some();
        let confinement = confinement::detect_for(&tracee.proc_path(""), &init, is_set, self.landlock);
        let context = Rc::new(ProcessContext { view, ids, confinement, identity, mountinfo });
        self.recent.truncate(MAX_CACHED - 1);
        self.recent.push_front(Rc::clone(&context));
        Ok(context)
    }
}

fn has_changed(mountinfo: &File) -> bool {
    poll(&mut [PollFd::new(mountinfo, PollFlags::PRI)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

fn tracee_root(tracee: &Tracee, mounts: Vec<MountEntry>) -> io::Result<ForeignRoot> {
    // Never enter a FUSE mount that is new. The command itself may serve it, and a server that is stopped by the tracer
    // cannot answer the tracer.
    let is_new = |mount: &&MountEntry| mounts::MOUNT_TABLE.iter().all(|known| known.device != mount.device);
    let new_servers = mounts.iter().filter(|mount| mount.filesystem.starts_with("fuse")).filter(is_new);
    let blocked_mounts: Vec<_> = new_servers.map(|mount| mount.mount_point.clone()).collect();
    if blocked_mounts.contains(&AbsPath::root()) {
        return Err(io::ErrorKind::Deadlock.into());
    }
    let root = match tracee.open_path("root") {
        Ok(root) => Handle::from_file(&root, MountId(0))?,
        // A process that is not dumpable hides its root but still shows its mounts.
        Err(_) if mounts.first() == mounts::MOUNT_TABLE.first() => Handle::root()?,
        Err(error) => return Err(error),
    };
    Ok(ForeignRoot { root: Arc::new(root), mounts, blocked_mounts })
}
