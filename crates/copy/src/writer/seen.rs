//! Remembers the names that a stream has contained, in eight bytes for each.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{RelPath, case};

use crate::entry::{Body, Entry};

/// A fact that is recorded about a path.
#[derive(Clone, Copy, Hash)]
pub enum Mark {
    /// The path was an entry, or an ancestor of one.
    Name,
    /// The path was a directory entry.
    Folder,
    /// The path was a symlink entry.
    Link,
    /// The path was offered twice.
    Repeated,
    /// The entry was not written, so the destination has something else under its name.
    Left,
    /// The path was seen in exactly this spelling. This is recorded only if `Name` ignores case.
    Spelling,
    /// The path is the collision key of a name that was seen.
    Variant,
    /// An earlier name in the same directory has the same collision key, so the two may collide.
    Twin,
    /// The destination is known to tell this variant from the earlier name.
    Distinct,
}

/// A set of marked paths. It stores keyed hashes, so a sender cannot make two names collide. A collision by chance
/// would only keep `--delete` from removing a file.
#[derive(Default)]
pub struct Seen {
    key: RandomState,
    marks: HashSet<u64>,
    pub ignores_case: bool,
    /// Whether any name has the mark `CaseVariant`.
    pub has_twins: bool,
}

impl Seen {
    fn hash(&self, mark: Mark, path: &RelPath) -> u64 {
        let folds = self.ignores_case && matches!(mark, Mark::Name | Mark::Folder | Mark::Link | Mark::Repeated);
        if folds { self.key.hash_one((mark, case::folded(path))) } else { self.key.hash_one((mark, path)) }
    }

    pub fn has(&self, mark: Mark, path: &RelPath) -> bool {
        self.marks.contains(&self.hash(mark, path))
    }

    /// Marks a path, and returns whether it already had that mark.
    pub fn mark(&mut self, mark: Mark, path: &RelPath) -> bool {
        !self.marks.insert(self.hash(mark, path))
    }

    /// Marks each new prefix of `path` that has the same collision key as an earlier name in its directory.
    fn look_for_twins(&mut self, path: &RelPath) {
        let exact = if self.ignores_case { Mark::Spelling } else { Mark::Name };
        let mut path = Cow::Borrowed(path);
        while !path.is_empty() && !self.has(exact, &path) {
            let (parent, name) = path.split();
            let key = case::collision_key(name);
            // Most names are their own key, and then cost no memory.
            let is_twin = match key.as_bytes() == name.as_bytes() {
                true => self.has(Mark::Variant, &path),
                false => parent
                    .child(key.as_bytes())
                    .is_ok_and(|key| self.mark(Mark::Variant, &key) || self.has(exact, &key)),
            };
            if is_twin {
                self.has_twins = true;
                self.mark(Mark::Twin, &path);
            }
            if self.ignores_case {
                self.mark(Mark::Spelling, &path);
            }
            path = Cow::Owned(parent);
        }
    }

    /// Records an entry and its ancestors, and returns whether its name was seen before.
    pub fn add(&mut self, path: &RelPath, entry: &Entry) -> bool {
        self.look_for_twins(path);
        match entry.body {
            Body::Folder => drop(self.mark(Mark::Folder, path)),
            Body::Link(_) => drop(self.mark(Mark::Link, path)),
            Body::File { .. } | Body::HardLink(_) => {}
        }
        let mut above = path.split().0;
        let is_repeat = self.mark(Mark::Name, path);
        while !is_repeat && !above.is_empty() && !self.mark(Mark::Name, &above) {
            above = above.split().0;
        }
        is_repeat
    }
}
