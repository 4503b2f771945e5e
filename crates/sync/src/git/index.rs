//! Reads and edits a repository's index.

use std::fs::{self, File};
use std::io;
use std::ops::Range;

use boxhome_copy::io_error;
use boxhome_fs::{AbsPath, Error, RelPath};
use serde::{Deserialize, Serialize};

use super::{Repo, join_nul, split_nul};
use crate::listing;
use crate::messages::{Hash, Oid};

pub const FILE_MODE: u32 = 0o100644;
pub const EXECUTABLE_MODE: u32 = 0o100755;
pub const SYMLINK_MODE: u32 = 0o120000;
pub const SUBMODULE_MODE: u32 = 0o160000;
/// The letter and the space that `git ls-files -t` puts before an entry.
const TAG_BYTES: usize = 2;

/// The mode and the object that a git tree or the index has at one path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitEntry {
    pub mode: u32,
    pub oid: Oid,
}

/// One path that differs between two trees, or that is to change in the index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EntryChange {
    /// The path relative to the repository's top.
    pub path: RelPath,
    pub old: Option<GitEntry>,
    pub new: Option<GitEntry>,
    /// Whether the old and the new entry have the skip-worktree bit, with which git ignores a missing file.
    pub was_skipped: bool,
    pub is_skipped: bool,
}

/// The output of `git ls-files --stage -t -z`.
#[derive(Default)]
pub struct Index {
    text: Vec<u8>,
    /// For each entry, its offset in `text` and the range of its path.
    entries: Vec<(usize, Range<usize>)>,
}

impl GitEntry {
    /// Parses a mode and an object id. Returns `None` for the all-zero id, which stands for no entry.
    pub fn parse(mode: &[u8], oid: &[u8]) -> Option<Self> {
        Some(Self { mode: u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?, oid: Oid::parse(oid)? })
    }
}

impl Index {
    pub fn new(text: Vec<u8>) -> Self {
        let (mut entries, mut start) = (Vec::new(), 0);
        for line in split_nul(&text) {
            let tab = line.iter().position(|&byte| byte == b'\t').filter(|&tab| tab > TAG_BYTES);
            entries.extend(tab.map(|tab| (start, start + tab + 1..start + line.len())));
            start += line.len() + 1;
        }
        Self { text, entries }
    }

    /// Hashes the entries without their tags, so that a sparse checkout has the same hash as a full one.
    pub fn hash(&self) -> Hash {
        let mut hasher = blake3::Hasher::new();
        for batch in self.entries.chunks(1024) {
            let lines: Vec<_> = batch.iter().map(|(start, path)| &self.text[start + TAG_BYTES..=path.end]).collect();
            hasher.update(&lines.concat());
        }
        listing::finish_hash(&hasher)
    }

    fn position(&self, path: &[u8]) -> Option<usize> {
        self.entries.binary_search_by(|(_, other)| self.text[other.clone()].cmp(path)).ok()
    }

    /// Returns the entry at index `at`, unless it is one stage of an unmerged path.
    fn entry(&self, at: usize) -> Option<GitEntry> {
        let (start, path) = &self.entries[at];
        match self.text[start + TAG_BYTES..path.start - 1].split(|&byte| byte == b' ').collect::<Vec<_>>()[..] {
            [mode, oid, b"0"] => GitEntry::parse(mode, oid),
            _ => None,
        }
    }

    pub fn has(&self, path: &[u8]) -> bool {
        self.position(path).is_some()
    }

    pub fn get(&self, path: &RelPath) -> Option<GitEntry> {
        self.entry(self.position(path.as_bytes())?)
    }

    /// Whether the index has exactly `entry` at `path`. An unmerged path never matches.
    pub fn matches(&self, path: &RelPath, entry: Option<&GitEntry>) -> bool {
        entry.map_or_else(|| !self.has(path.as_bytes()), |entry| self.get(path).as_ref() == Some(entry))
    }

    pub fn paths_below(&self, directory: &RelPath) -> impl Iterator<Item = &[u8]> {
        let below = listing::below(&self.entries, directory, |(_, path)| &self.text[path.clone()]);
        below.iter().map(|(_, path)| &self.text[path.clone()])
    }

    pub fn has_below(&self, directory: &RelPath) -> bool {
        self.paths_below(directory).next().is_some()
    }

    /// The paths with the skip-worktree bit, which a sparse checkout sets.
    pub fn skipped(&self) -> impl Iterator<Item = RelPath> {
        let skipped = self.entries.iter().filter(|(start, _)| self.text[*start] == b'S');
        skipped.filter_map(|(_, path)| RelPath::new(&self.text[path.clone()]).ok())
    }

    pub fn is_skipped(&self, path: &RelPath) -> bool {
        self.position(path.as_bytes()).is_some_and(|at| self.text[self.entries[at].0] == b'S')
    }

    /// Returns the ids of the blobs, in hexadecimal. The commits of submodules are left out.
    pub fn blobs(&self) -> impl Iterator<Item = &[u8]> {
        let heads = self.entries.iter().map(|(start, path)| &self.text[start + TAG_BYTES..path.start]);
        heads.filter(|head| !head.starts_with(b"160000")).filter_map(|head| head.split(|&byte| byte == b' ').nth(1))
    }
}

impl Repo<'_> {
    /// Copies the index to a new file. The modification time is kept, since git uses it to detect racily clean entries.
    /// Returns whether there is an index.
    pub fn copy_index(&self, to: &AbsPath) -> Result<bool, Error> {
        let index = self.git_dir.join("index");
        let copy = || {
            let mut original = File::open(&index)?;
            let (found, mut copy) = (original.metadata()?, File::create_new(to)?);
            io::copy(&mut original, &mut copy)?;
            // Some filesystems refuse to set modes and times, which is harmless here.
            let _ = copy.set_permissions(found.permissions());
            let _ = copy.set_modified(found.modified()?);
            Ok::<_, io::Error>(())
        };
        let _ = fs::remove_file(to);
        match copy() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            copied => copied.map(|()| true).map_err(|error| io_error("copy", &index, &error)),
        }
    }

    /// Writes to `file` what the index would be with these changes. No file of the worktree is read or written.
    pub fn write_edited_index(&self, file: &AbsPath, changes: &[EntryChange]) -> Result<(), Error> {
        self.copy_index(file)?;
        let line = |change: &EntryChange| {
            let (mode, entry) = change.new.as_ref().map_or((0, change.old.as_ref()), |new| (new.mode, Some(new)));
            Some([format!("{mode:o} {}\t", entry?.oid).as_bytes(), change.path.as_bytes()].concat())
        };
        let update = |arguments: &[&str], input: Vec<u8>| {
            self.git_with_settings(&["index.sparse=false"], arguments)?
                .env("GIT_INDEX_FILE", file.as_os_str())
                .output(&input)
                .map(drop)
        };
        update(&["update-index", "-z", "--index-info"], join_nul(changes.iter().filter_map(line)))?;
        match join_nul(
            changes
                .iter()
                .filter(|change| change.is_skipped && change.new.is_some())
                .map(|change| change.path.as_bytes()),
        ) {
            none if none.is_empty() => Ok(()),
            paths => update(&["update-index", "--skip-worktree", "-z", "--stdin"], paths),
        }
    }
}
