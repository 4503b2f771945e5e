//! The names that a stream has had, at eight bytes each.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use crate::model::entry::{Body, Entry, RelPath};
use crate::tree::case;

#[derive(Clone, Copy, Hash)]
pub enum Mark {
    /// It was an entry, or a folder above one.
    Name,
    /// It was an entry of that kind.
    Folder,
    Link,
    /// It was offered twice.
    Repeated,
}

/// Holds keyed hashes, so a sender cannot make two names collide. If two did by chance, a file would be spared.
#[derive(Default)]
pub struct Seen {
    key: RandomState,
    marks: HashSet<u64>,
    pub ignores_case: bool,
}

impl Seen {
    fn hash(&self, mark: Mark, path: &RelPath) -> u64 {
        if self.ignores_case { self.key.hash_one((mark, case::folded(path))) } else { self.key.hash_one((mark, path)) }
    }

    pub fn has(&self, mark: Mark, path: &RelPath) -> bool {
        self.marks.contains(&self.hash(mark, path))
    }

    /// Returns whether it had that mark already.
    pub fn mark(&mut self, mark: Mark, path: &RelPath) -> bool {
        !self.marks.insert(self.hash(mark, path))
    }

    /// Returns whether the name was seen before.
    pub fn add(&mut self, path: &RelPath, entry: &Entry) -> bool {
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
