//! Presents a container image as a `View`. Nothing is extracted, and nothing in the image is trusted.
//!
//! `store` finds the blobs and `manifest` picks one image among them. `layer` reduces each layer to a list of changes,
//! which `stack` applies to a `tree`. `rootfs` fills the same tree from an unpacked root directory.

mod bounds;
pub mod config;
mod digest;
mod folder;
mod layer;
mod manifest;
mod shelf;
mod stack;
mod store;
mod tree;
pub mod view;

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::thread;

use boxhome_fs::{AbsPath, Error, ErrorCode, Gid, Kind, Uid, lock, text};

use self::bounds::{Budget, MOST_READINGS_AGAIN};
use self::config::Config;
use self::folder::RootFolder;
use self::layer::Layer;
use self::manifest::Blob;
pub use self::manifest::Wanted;
use self::store::Store;
pub use self::store::{Pour, Source};
pub use self::tree::Node;
use self::tree::{Body, Tree};

/// Kept low because each layer that is being read may hold a zstd window of 32 MiB.
const MOST_LAYERS_AT_ONCE: usize = 3;

/// An image's configuration and file tree. File contents are read on demand.
pub struct Image {
    pub config: Config,
    tree: Tree,
    contents: Contents,
    /// The error of the first file that could not be read. The checks treat such a file as empty.
    failure: OnceLock<Error>,
}

/// Where the contents of files are read from.
enum Contents {
    Folder(RootFolder),
    Layers { store: Store, blobs: Vec<Blob>, layers: Vec<Mutex<Layer>>, readings: AtomicUsize },
}

impl Image {
    /// Reads an image. `title` is its name in messages.
    pub fn open(title: &str, source: Source, wanted: &Wanted) -> Result<Self, Error> {
        let (config, tree, contents) = match source {
            Source::Path(path) if folder::is_root(&path) => Self::of_folder(title, &path)?,
            source => Self::of_layers(title, source, wanted)?,
        };
        Ok(Self { config, tree, contents, failure: OnceLock::new() })
    }

    fn of_folder(title: &str, path: &Path) -> Result<(Config, Tree, Contents), Error> {
        let (folder, tree) = RootFolder::read(title, path)?;
        Ok((Config::default(), tree, Contents::Folder(folder)))
    }

    fn of_layers(title: &str, source: Source, wanted: &Wanted) -> Result<(Config, Tree, Contents), Error> {
        let budget = Budget::default();
        let store = Store::open(title, source, &budget)?;
        let (config, blobs) = manifest::choose(&store, wanted)?;
        let read = in_parallel(&blobs, |blob| store.layer(blob, &budget));
        let (mut tree, mut layers) = (Tree::new(), Vec::new());
        for (index, (layer, blob)) in read.into_iter().zip(&blobs).enumerate() {
            let mut layer = layer?;
            stack::apply(&mut tree, index as u16, &layer.take_changes()).map_err(|why| store.bad(&blob.title, &why))?;
            layers.push(Mutex::new(layer));
        }
        Ok((config, tree, Contents::Layers { store, blobs, layers, readings: AtomicUsize::new(0) }))
    }

    /// Returns the number of entries, including those that a later layer removed.
    pub fn entries(&self) -> u64 {
        self.tree.len() as u64
    }

    /// Returns the index of the layer that gave an entry its kind, owner and mode.
    pub fn maker(&self, node: Node) -> Option<usize> {
        self.tree.meta(node).layer.map(usize::from)
    }

    /// Adds a directory for `owner` if it is missing, as a container runtime would. Missing parents belong to root.
    pub fn provide(&mut self, path: &AbsPath, owner: (Uid, Gid)) {
        stack::provide(&mut self.tree, path, Kind::Folder, 0o755, owner);
    }

    /// Adds the parts of `/dev` that a symlink or a variable may point to.
    pub fn provide_devices(&mut self) {
        for (path, kind, mode) in [("dev/null", Kind::Device, 0o666), ("dev/shm", Kind::Folder, 0o1777)] {
            stack::provide(&mut self.tree, &AbsPath::root().join(path), kind, mode, (Uid::ROOT, Gid(0)));
        }
    }

    /// Returns the first error in reading a file. If there is one, the results of the checks are not reliable.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// Returns the directories that a check needed and the caller may not read. Only a root directory can have any.
    pub fn unread(&self) -> Vec<AbsPath> {
        let Contents::Folder(folder) = &self.contents else { return Vec::new() };
        folder.missed().into_iter().map(|node| self.tree.path(node)).collect()
    }

    fn note_look_into(&self, node: Node) {
        if let Contents::Folder(folder) = &self.contents {
            folder.note_look_into(node);
        }
    }

    fn read(&self, file: Node, limit: u64) -> io::Result<Vec<u8>> {
        let (meta, path) = (self.tree.meta(file), self.tree.path(file));
        let read = match (&self.contents, meta.body) {
            _ if meta.kind != Kind::File => return Err(io::ErrorKind::InvalidInput.into()),
            _ if meta.size == 0 => Ok(Vec::new()),
            (Contents::Folder(folder), _) => folder.content(&path, limit).map_err(|error| {
                let why = text::reason(&error);
                ErrorCode::Io.because(format!("cannot read {path} in the root folder: {why}; audit it with sudo"))
            }),
            (Contents::Layers { store, blobs, layers, readings }, Body::Member { layer, number }) => {
                let (blob, mut layer) = (&blobs[usize::from(layer)], lock(&layers[usize::from(layer)]));
                layer.content(number, limit.min(meta.size), |wanted| {
                    if readings.fetch_add(1, Relaxed) >= MOST_READINGS_AGAIN {
                        let why = bounds::past(MOST_READINGS_AGAIN as u64, "files that take a second reading");
                        return Err(store.bad(&path.to_string(), &why));
                    }
                    store.member_of(blob, wanted)
                })
            }
            _ => Ok(Vec::new()),
        };
        read.map_err(|error| io::Error::other(self.failure.get_or_init(|| error).clone()))
    }
}

/// Runs `work` on several threads. The results are in the order of `items`, and end at or after the first failure.
fn in_parallel<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> Result<U, Error> + Sync) -> Vec<Result<U, Error>> {
    let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let take_turns = || {
        while let index = next.fetch_add(1, Relaxed)
            && let Some(item) = items.get(index)
        {
            let result = work(item);
            if result.is_err() {
                next.fetch_max(items.len(), Relaxed);
            }
            lock(&done).push((index, result));
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_LAYERS_AT_ONCE).min(items.len());
    thread::scope(|scope| {
        for _ in 1..threads {
            // If a thread cannot be started, this thread does its share.
            let _ = thread::Builder::new().spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
    let mut done = std::mem::take(&mut *lock(&done));
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}
