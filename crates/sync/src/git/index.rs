//! The entries of a repository's index, parsed from the output of `git ls-files`.

use std::collections::BTreeMap;
use std::ops::Range;

use boxhome_fs::RelPath;
use serde::{Deserialize, Serialize};

use super::pipes::split_nul;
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

pub type GitEntries = BTreeMap<RelPath, GitEntry>;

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

    pub fn paths_below(&self, dir: &RelPath) -> impl Iterator<Item = &[u8]> {
        let range = listing::range_below(&self.entries, dir, |(_, path)| &self.text[path.clone()]);
        self.entries.get(range).unwrap_or_default().iter().map(|(_, path)| &self.text[path.clone()])
    }

    pub fn paths(&self) -> impl Iterator<Item = RelPath> {
        self.entries.iter().filter_map(|(_, path)| RelPath::new(&self.text[path.clone()]).ok())
    }

    /// The paths with the skip-worktree bit, which a sparse checkout sets.
    pub fn skipped(&self) -> impl Iterator<Item = RelPath> {
        let skipped = self.entries.iter().filter(|(start, _)| self.text[*start] == b'S');
        skipped.filter_map(|(_, path)| RelPath::new(&self.text[path.clone()]).ok())
    }

    pub fn submodules(&self) -> impl Iterator<Item = RelPath> {
        let found = self.entries.iter().filter(|(start, _)| self.text[start + TAG_BYTES..].starts_with(b"160000"));
        found.filter_map(|(_, path)| RelPath::new(&self.text[path.clone()]).ok())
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
