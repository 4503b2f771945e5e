//! Sorted listings of a workspace, and the searches and updates on them.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::iter;
use std::ops::Range;

use boxhome_fs::{RelPath, casefold};
use boxhome_protocol::{MAX_BYTES_IN_LIST, MAX_IN_LIST};

use crate::Result;
use crate::messages::{Database, Hash, PathChange, PathState, SyncItem};

/// A larger file is not read. Without a limit, a sparse file that costs nothing to send could take hours to hash.
pub const MAX_FILE_BYTES: u64 = 64 << 30;

/// Everything that a plan knows about the files of one side.
#[derive(Clone, Debug, Default)]
pub struct SyncSide {
    /// The entries that git tracks or does not ignore.
    pub items: Vec<SyncItem>,
    /// Other entries that exist: ignored entries and conflict copies. Those that were not read are `Unknown`.
    pub unlisted: BTreeMap<RelPath, PathState>,
    pub ignores_case: bool,
    pub databases: Vec<Database>,
}

impl SyncSide {
    /// Returns the state of a path, whether it is listed or unlisted.
    pub fn get(&self, path: &RelPath) -> Option<&PathState> {
        find(&self.items, path).or_else(|| self.unlisted.get(path))
    }

    /// Like [`Self::get`], but treats an entry that a sparse checkout leaves out as absent.
    pub fn present(&self, path: &RelPath) -> Option<&PathState> {
        self.get(path).filter(|state| **state != PathState::Sparse)
    }

    pub fn has_unlisted_below(&self, dir: &RelPath) -> bool {
        // The paths that start with the directory's name sort next, and its descendants are among them.
        let following = self.unlisted.range(dir..).map(|(path, _)| path);
        following.take_while(|path| path.as_bytes().starts_with(dir.as_bytes())).any(|path| is_below(path, dir))
    }
}

/// An element of a list that is sorted by the bytes of its paths.
pub trait HasPath {
    fn path(&self) -> &RelPath;
}

impl HasPath for SyncItem {
    fn path(&self) -> &RelPath {
        &self.path
    }
}

impl HasPath for PathChange {
    fn path(&self) -> &RelPath {
        &self.path
    }
}

impl<T: HasPath, U> HasPath for (T, U) {
    fn path(&self) -> &RelPath {
        self.0.path()
    }
}

/// Returns the path in the form in which a case-insensitive filesystem compares it.
pub fn folded_path(path: &RelPath) -> RelPath {
    RelPath::new(casefold::fold_path(path).as_bytes()).unwrap_or_default()
}

/// Returns one file name in the form in which a case-insensitive filesystem compares it.
pub fn folded_name(name: &OsStr) -> String {
    RelPath::new(name.as_encoded_bytes()).map(|name| casefold::fold_path(&name)).unwrap_or_default()
}

pub fn is_below(path: &RelPath, dir: &RelPath) -> bool {
    path != dir && path.starts_with(dir)
}

pub fn finish_hash(hasher: &blake3::Hasher) -> Hash {
    let mut hash = Hash::default();
    hasher.finalize_xof().fill(&mut hash);
    hash
}

pub fn hash_of(bytes: &[u8]) -> Hash {
    finish_hash(blake3::Hasher::new().update(bytes))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn position(sorted: &[impl HasPath], path: &RelPath) -> Option<usize> {
    sorted.binary_search_by(|entry| entry.path().cmp(path)).ok()
}

pub fn contains(sorted: &[impl HasPath], path: &RelPath) -> bool {
    position(sorted, path).is_some()
}

pub fn find<'a>(items: &'a [SyncItem], path: &RelPath) -> Option<&'a PathState> {
    position(items, path).map(|at| &items[at].state)
}

pub fn non_dir(state: Option<&PathState>) -> Option<&PathState> {
    state.filter(|state| !state.is_dir())
}

/// Returns the range of a sorted list whose paths lie below `dir`.
pub fn range_below<'a, 't, T>(sorted: &'a [T], dir: &RelPath, path: impl Fn(&'a T) -> &'t [u8]) -> Range<usize> {
    let first_from = |byte: u8| {
        let bound = [dir.as_bytes(), &[byte]].concat();
        let (Ok(at) | Err(at)) = sorted.binary_search_by(|entry| path(entry).cmp(&bound).then(Ordering::Greater));
        at
    };
    if dir.is_empty() { 0..sorted.len() } else { first_from(b'/')..first_from(b'/' + 1) }
}

pub fn below<'a, T: HasPath>(sorted: &'a [T], dir: &RelPath) -> &'a [T] {
    sorted.get(range_below(sorted, dir, |entry| entry.path().as_bytes())).unwrap_or_default()
}

/// Returns the ancestors of a path from the top down, without the top itself.
///
/// The cost is quadratic in the path's depth. Code that goes through a whole listing uses [`AncestorSearch`].
pub fn ancestors(path: &RelPath) -> impl Iterator<Item = RelPath> {
    path.components().filter(|&(_, end)| end < path.as_bytes().len()).map(|(_, end)| path.prefix(end))
}

/// Finds the topmost ancestor of a path that passes a test. Given paths in sorted order, it tests each directory once,
/// so a pass over a listing is linear in the listing's size, however deep the tree is.
pub struct AncestorSearch<T> {
    /// The last directory that failed the test. All of its ancestors failed too.
    rejected: RelPath,
    found: Option<(RelPath, T)>,
}

impl<T> Default for AncestorSearch<T> {
    fn default() -> Self {
        Self { rejected: RelPath::default(), found: None }
    }
}

impl<T> AncestorSearch<T> {
    pub fn find(&mut self, path: &RelPath, mut test: impl FnMut(&RelPath) -> Option<T>) -> Option<&(RelPath, T)> {
        if self.found.as_ref().is_some_and(|(dir, _)| is_below(path, dir)) {
            return self.found.as_ref();
        }
        self.found = None;
        let (bytes, rejected) = (path.as_bytes(), self.rejected.as_bytes());
        let shared = bytes.iter().zip(rejected).take_while(|(a, b)| a == b).count();
        let first_untested = if matches!(rejected.get(shared), None | Some(b'/')) { shared + 1 } else { shared };
        for end in (first_untested..bytes.len()).filter(|&end| bytes[end] == b'/') {
            let dir = path.prefix(end);
            match test(&dir) {
                Some(value) => return Some(self.found.insert((dir, value))),
                None => self.rejected = dir,
            }
        }
        None
    }
}

impl AncestorSearch<()> {
    /// Whether any ancestor of `path` passes the test.
    pub fn any(&mut self, path: &RelPath, mut test: impl FnMut(&RelPath) -> bool) -> bool {
        self.find(path, |dir| test(dir).then_some(())).is_some()
    }
}

/// Yields each path of either listing in order, with its state in the left and in the right.
pub fn zip_by_path<'a>(
    left: &'a [SyncItem],
    right: &'a [SyncItem],
) -> impl Iterator<Item = (&'a RelPath, Option<&'a PathState>, Option<&'a PathState>)> {
    let (mut left, mut right) = (left.iter().peekable(), right.iter().peekable());
    iter::from_fn(move || {
        let order = match (left.peek(), right.peek()) {
            (Some(a), Some(b)) => a.path.cmp(&b.path),
            (Some(_), None) => Ordering::Less,
            (None, _) => Ordering::Greater,
        };
        let (a, b) = (left.next_if(|_| order.is_le()), right.next_if(|_| order.is_ge()));
        Some((&a.or(b)?.path, a.map(|item| &item.state), b.map(|item| &item.state)))
    })
}

/// Sets each `Ok` entry in a sorted list, and removes each `Err` path from it. No path may be updated twice.
pub fn amend<T: HasPath>(list: &mut Vec<T>, updates: impl IntoIterator<Item = Result<T, RelPath>>) {
    let (known, mut removed) = (list.len(), Vec::new());
    for update in updates {
        let path = update.as_ref().map_or_else(|path| path, T::path);
        match (position(&list[..known], path), update) {
            (Some(at), Ok(new)) => list[at] = new,
            (Some(at), Err(_)) => removed.push(at),
            (None, new) => list.extend(new),
        }
    }
    let has_grown = list.len() > known;
    removed.sort_unstable();
    let mut positions = 0..;
    list.retain(|_| positions.next().is_some_and(|at| removed.binary_search(&at).is_err()));
    if has_grown {
        list.sort_unstable_by(|a, b| a.path().cmp(b.path()));
        list.dedup_by(|a, b| a.path() == b.path());
    }
}

pub fn amend_items(items: &mut Vec<SyncItem>, updates: impl IntoIterator<Item = (RelPath, Option<PathState>)>) {
    let update = |(path, state)| match state {
        Some(state) => Ok(SyncItem { path, state }),
        None => Err(path),
    };
    amend(items, updates.into_iter().map(update));
}

/// Turns an untrusted listing into a tree: adds each item's missing ancestors, and drops the items that lie below a
/// non-directory. The error says why the listing cannot be used.
pub fn into_tree(mut items: Vec<SyncItem>) -> Result<Vec<SyncItem>, &'static str> {
    if items.first().is_some_and(|first| first.path.is_empty()) || !items.is_sorted_by(|a, b| a.path < b.path) {
        return Err("its listing is out of order");
    }
    let (mut missing, mut bytes, mut strays) = (HashSet::new(), 0, Vec::new());
    let mut search = AncestorSearch::default();
    for item in &items {
        let is_stray = search.find(&item.path, |dir| match find(&items, dir) {
            Some(state) => (!state.is_dir()).then_some(()),
            None => {
                bytes += dir.as_bytes().len();
                missing.insert(dir.clone());
                None
            }
        });
        strays.extend(is_stray.map(|_| (item.path.clone(), None)));
        if items.len() + missing.len() > MAX_IN_LIST || bytes > MAX_BYTES_IN_LIST {
            return Err("its listing is past the limit");
        }
    }
    amend_items(&mut items, missing.into_iter().map(|path| (path, Some(PathState::Dir))).chain(strays));
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{items, path};

    #[test]
    fn a_search_tests_each_directory_once_and_agrees_with_a_plain_one() {
        let listing =
            items(&["a/", "a-b/x=1", "a/b/c/d=1", "a/b/e=1", "a/bb/f=1", "a/g=1", "ab/h=1", "b/bb/i=1", "c=1"]);
        for wanted in ["a", "a/b", "a/bb", "ab", "a/b/c", "none"] {
            let (mut search, mut tested) = (AncestorSearch::default(), Vec::new());
            for SyncItem { path: name, .. } in &listing {
                let found = search.find(name, |dir| {
                    tested.push(dir.clone());
                    (*dir == path(wanted)).then_some(())
                });
                assert_eq!(found.is_some(), ancestors(name).any(|above| above == path(wanted)), "{name:?}");
            }
            let distinct: HashSet<_> = tested.iter().collect();
            assert!(tested.len() <= distinct.len() + 1, "{tested:?}");
        }
    }

    #[test]
    fn a_foreign_listing_becomes_a_tree_or_is_refused() {
        let item = |name: &str, state| SyncItem { path: path(name), state };
        let loose = vec![
            item("a/b/c", PathState::Unknown),
            item("l", PathState::Symlink(vec![])),
            item("l/x", PathState::Unknown),
        ];
        let names: Vec<_> = into_tree(loose.clone()).unwrap().into_iter().map(|item| item.path).collect();
        assert_eq!(names, ["a", "a/b", "a/b/c", "l"].map(path));
        assert!(into_tree(loose.into_iter().rev().collect()).is_err());
    }
}
