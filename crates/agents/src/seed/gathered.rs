//! What the host has collected for a seed.

use std::collections::HashMap;
use std::{io, iter, thread};

use boxhome_diagnose::contract::profile::{Profile, SettingsFormat};
use boxhome_fs::{AbsPath, Fault, RelPath};

use super::content::{FileOpener, FileScanner, FileToScan, ScannedFile};
use super::dependencies::SentAs;
use super::listing::{HostEntry, HostEntryKind};
use super::references::Reference;
use super::request::SeedPath;

const MAX_THREADS: usize = 4;
/// Fewer files than this are not worth another thread.
const MIN_FILES_PER_THREAD: usize = 64;

/// A file or directory that is seeded in its own right.
pub struct SeedRoot {
    pub profile: &'static Profile,
    pub path: AbsPath,
    pub physical: AbsPath,
    pub setting: SeedPath,
    /// Whether a profile lists it. If not, a setting names it.
    pub is_listed: bool,
}

/// An entry at or below a root.
pub struct GatheredEntry {
    /// The index of its root.
    pub root: usize,
    pub host: HostEntry,
    pub read_as: SentAs,
    pub format: Option<SettingsFormat>,
    pub scanned: ScannedFile,
    pub references: Vec<Reference>,
    /// Whether the file holds a guard, or is the script of one.
    pub is_guard: bool,
}

/// Everything that the host has to send, and the findings about what it left out.
#[derive(Default)]
pub struct SeedFiles {
    pub roots: Vec<SeedRoot>,
    pub entries: Vec<GatheredEntry>,
    /// The index of each entry, by its path.
    positions: HashMap<AbsPath, usize>,
    /// The named files of the project that a push sends.
    pub pushed: Vec<AbsPath>,
    pub faults: Vec<Fault>,
}

impl GatheredEntry {
    pub fn is_sent(&self) -> bool {
        self.host.kind != HostEntryKind::File || self.scanned.content.is_some()
    }
}

impl SeedFiles {
    pub fn position(&self, path: &AbsPath) -> Option<usize> {
        self.positions.get(path).copied()
    }

    /// Adds an unread entry and returns its index, unless its path is there already.
    pub fn add(&mut self, root: usize, host: HostEntry) -> Option<usize> {
        if self.positions.contains_key(&host.path) {
            return None;
        }
        let (profile, template) = (self.roots[root].profile, self.template(root, &host.below));
        let read_as = if profile.has_imports(&template) { SentAs::Instructions } else { SentAs::Data };
        self.positions.insert(host.path.clone(), self.entries.len());
        let (format, scanned, references) = (profile.format(&template), ScannedFile::default(), Vec::new());
        self.entries.push(GatheredEntry { root, host, read_as, format, scanned, references, is_guard: false });
        Some(self.entries.len() - 1)
    }

    /// Whether the box gets a path from this seed or from a push.
    pub fn is_sent(&self, path: &AbsPath) -> bool {
        // What lies behind a symlink that stays one is sent under its other name.
        let is_symlink = |index: usize| matches!(self.entries[index].host.kind, HostEntryKind::Symlink(_));
        let mut above = iter::successors(path.parent(), AbsPath::parent);
        match self.position(path) {
            Some(index) => self.entries[index].is_sent(),
            None => {
                self.pushed.contains(path)
                    || (above.any(|dir| self.position(&dir).is_some_and(is_symlink)) && path.exists())
            }
        }
    }

    /// Returns the template of an entry's own path, which the patterns of its profile are matched against.
    pub fn template(&self, root: usize, below: &RelPath) -> String {
        let top = &self.roots[root].setting.place.template;
        if below.is_empty() { top.clone() } else { format!("{top}/{}", String::from_utf8_lossy(below.as_bytes())) }
    }

    /// Reads the entries at `indexes` on several threads, since the search for secrets is most of a seed's work.
    pub fn scan(&self, scanner: &FileScanner<'_>, indexes: &[usize]) -> Vec<io::Result<ScannedFile>> {
        let scan_part = |part: &[usize]| {
            let mut opener = FileOpener::default();
            let scan = |&index: &usize| {
                let GatheredEntry { root, host, format, .. } = &self.entries[index];
                let (SeedRoot { profile, setting, .. }, template) =
                    (&self.roots[*root], &self.template(*root, &host.below));
                let file = FileToScan {
                    entry: host,
                    profile,
                    template,
                    format: *format,
                    is_credential: setting.is_credential,
                };
                scanner.scan(&file, &mut opener)
            };
            part.iter().map(scan).collect::<Vec<_>>()
        };
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let mut parts = indexes.chunks(indexes.len().div_ceil(threads).max(MIN_FILES_PER_THREAD));
        thread::scope(|scope| {
            let first = parts.next().unwrap_or_default();
            let spawn = |part| (part, thread::Builder::new().spawn_scoped(scope, move || scan_part(part)));
            let others: Vec<_> = parts.map(spawn).collect();
            let mut scanned = scan_part(first);
            for (part, thread) in others {
                // If the thread could not be started, this one does its share.
                scanned.extend(thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| scan_part(part)));
            }
            scanned
        })
    }
}
