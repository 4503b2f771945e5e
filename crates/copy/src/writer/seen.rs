//! Remembers the names that a stream has contained, in eight bytes for each, and which of them differ by case.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{Handle, RelPath, casefold};

use crate::entry::{Entry, EntryKind};

/// A fact that is recorded about a path.
#[derive(Clone, Copy, Hash)]
pub enum NameMark {
    /// The path was an entry, or an ancestor of one.
    Name,
    /// The path was a directory entry.
    Dir,
    /// The path was a symlink entry.
    Symlink,
    /// The path was offered twice.
    Repeated,
    /// The entry was not written, so the destination has something else under its name.
    Skipped,
    /// The path was seen in exactly this spelling. This is recorded only if `Name` ignores case.
    Spelling,
    /// The path is the collision key of a name that was seen.
    FoldedKey,
    /// An earlier name in the same directory has the same collision key, so the two may collide.
    CaseVariant,
    /// The destination is known to tell this variant from the earlier name.
    Distinct,
}

/// A set of marked paths. It stores keyed hashes, so a sender cannot make two names collide. A collision by chance
/// would only keep `--delete` from removing a file.
#[derive(Default)]
pub struct SeenNames {
    key: RandomState,
    marks: HashSet<u64>,
    pub ignores_case: bool,
    /// Whether any name has the mark `CaseVariant`.
    pub has_variants: bool,
}

impl SeenNames {
    fn hash(&self, mark: NameMark, path: &RelPath) -> u64 {
        use NameMark::{Dir, Name, Repeated, Symlink};
        let folds = self.ignores_case && matches!(mark, Name | Dir | Symlink | Repeated);
        if folds { self.key.hash_one((mark, casefold::fold_path(path))) } else { self.key.hash_one((mark, path)) }
    }

    pub fn has(&self, mark: NameMark, path: &RelPath) -> bool {
        self.marks.contains(&self.hash(mark, path))
    }

    /// Marks a path, and returns whether it already had that mark.
    pub fn mark(&mut self, mark: NameMark, path: &RelPath) -> bool {
        !self.marks.insert(self.hash(mark, path))
    }

    /// Marks each new prefix of `path` that has the same collision key as an earlier name in its directory.
    fn mark_variants(&mut self, path: &RelPath) {
        let exact = if self.ignores_case { NameMark::Spelling } else { NameMark::Name };
        let mut path = Cow::Borrowed(path);
        while !path.is_empty() && !self.has(exact, &path) {
            let (parent, name) = path.split();
            let key = casefold::collision_key(name);
            // Most names are their own key, and then cost no memory.
            let is_variant = match key.as_bytes() == name.as_bytes() {
                true => self.has(NameMark::FoldedKey, &path),
                false => parent
                    .child(key.as_bytes())
                    .is_ok_and(|key| self.mark(NameMark::FoldedKey, &key) || self.has(exact, &key)),
            };
            if is_variant {
                self.has_variants = true;
                self.mark(NameMark::CaseVariant, &path);
            }
            if self.ignores_case {
                self.mark(NameMark::Spelling, &path);
            }
            path = Cow::Owned(parent);
        }
    }

    /// Records an entry and its ancestors, and returns whether its name was seen before.
    pub fn add(&mut self, path: &RelPath, entry: &Entry) -> bool {
        self.mark_variants(path);
        match entry.kind {
            EntryKind::Dir => drop(self.mark(NameMark::Dir, path)),
            EntryKind::Symlink(_) => drop(self.mark(NameMark::Symlink, path)),
            EntryKind::File { .. } | EntryKind::HardLink(_) => {}
        }
        let mut ancestor = path.split().0;
        let is_repeat = self.mark(NameMark::Name, path);
        while !is_repeat && !ancestor.is_empty() && !self.mark(NameMark::Name, &ancestor) {
            ancestor = ancestor.split().0;
        }
        is_repeat
    }
}

/// What one listing of a destination directory says about names that differ only by case.
pub struct CaseListing {
    pub dir: RelPath,
    /// The collision keys for which the directory lists more than one name.
    pub distinct: HashSet<String>,
    pub has_collision: bool,
}

impl CaseListing {
    /// If the directory cannot be listed, no name is distinct, so a variant that a lookup finds counts as a collision.
    pub fn read(handle: Option<&Handle>, dir: RelPath) -> Self {
        let (mut keys, mut distinct) = (HashSet::new(), HashSet::new());
        let key = |name: &[u8]| casefold::collision_key(OsStr::from_bytes(name)).into_owned();
        let _ = handle.map(|handle| handle.list(|entry| distinct.extend(keys.replace(key(entry.name.to_bytes())))));
        Self { dir, distinct, has_collision: false }
    }
}
