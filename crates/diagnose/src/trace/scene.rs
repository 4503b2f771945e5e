//! The context in which a traced process makes its calls: its root, mounts, ids and sandbox.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use boxhome_fs::access::trail;
use boxhome_fs::mounts::{self, Record};
use boxhome_fs::{AbsPath, Credentials, Elsewhere, Environment, Handle, Live, MountId};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::tracee::Tracee;
use crate::probe::confinement;
use crate::trial::Confinement;

const MOST_REMEMBERED: usize = 8;
const MOST_BYTES: u64 = 1 << 20;

pub struct Scene {
    pub view: Live,
    pub ids: Credentials,
    pub confinement: Confinement,
    /// The targets of `/proc/PID/ns/mnt` and `/proc/PID/root`, which identify the mount namespace and the root.
    names: [Option<PathBuf>; 2],
    /// The open `mountinfo` file. It keeps the mounts alive after their processes exit, and polls ready when they
    /// change.
    table: File,
}

/// The most recently created contexts. Most processes of a command share one.
pub struct Scenes {
    recent: VecDeque<Rc<Scene>>,
    /// Whether Landlock confines the command or any of its processes. No file in `/proc` tells which ones.
    pub landlock: bool,
}

impl Scenes {
    /// Call this before the command starts, so that the mounts that already exist are recorded.
    pub fn new(landlock: bool) -> Self {
        LazyLock::force(&mounts::TABLE);
        Self { recent: VecDeque::new(), landlock }
    }

    pub fn of(&mut self, tracee: &Tracee) -> io::Result<Rc<Scene>> {
        let (ids, names) = (tracee.credentials()?, ["ns/mnt", "root"].map(|name| tracee.link(name).ok()));
        self.recent.retain(|scene| scene.confinement.landlock == self.landlock && !has_changed(&scene.table));
        if let Some(scene) = self.recent.iter().find(|scene| scene.ids == ids && scene.names == names) {
            return Ok(Rc::clone(scene));
        }
        let (table, mut text) = (File::open(tracee.entry("mountinfo"))?, Vec::new());
        (&table).take(MOST_BYTES).read_to_end(&mut text)?;
        let view = Live::at(enter(tracee, mounts::parse(&text))?);

        let first_process = trail::read(&view, &AbsPath::root().join("proc/1/cmdline"), MOST_BYTES).unwrap_or_default();
        let variables = Environment::of(tracee.read_entry("environ").unwrap_or_default().split(|&byte| byte == 0));
        let is_set = |name: &str| variables.get(name).is_some();
        let confinement = confinement::around(&tracee.entry(""), &first_process, is_set, self.landlock);
        let scene = Rc::new(Scene { view, ids, confinement, names, table });
        self.recent.truncate(MOST_REMEMBERED - 1);
        self.recent.push_front(Rc::clone(&scene));
        Ok(scene)
    }
}

fn has_changed(table: &File) -> bool {
    poll(&mut [PollFd::new(table, PollFlags::PRI)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

fn enter(tracee: &Tracee, mounts: Vec<Record>) -> io::Result<Elsewhere> {
    // Never enter a FUSE mount that is new. The command itself may serve it, and a server that is stopped by the tracer
    // cannot answer the tracer.
    let is_new = |mount: &&Record| mounts::TABLE.iter().all(|known| known.device != mount.device);
    let new_servers = mounts.iter().filter(|mount| mount.filesystem.starts_with("fuse")).filter(is_new);
    let closed: Vec<_> = new_servers.map(|mount| mount.point.clone()).collect();
    if closed.contains(&AbsPath::root()) {
        return Err(io::ErrorKind::Deadlock.into());
    }
    let root = match tracee.pin("root") {
        Ok(root) => Handle::of_file(&root, MountId(0))?,
        // A process that is not dumpable hides its root but still shows its mounts.
        Err(_) if mounts.first() == mounts::TABLE.first() => Handle::root()?,
        Err(error) => return Err(error),
    };
    Ok(Elsewhere { root: Arc::new(root), mounts, closed })
}
