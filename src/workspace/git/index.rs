//! An index's entries, as `git ls-files --stage -z` prints them.

use std::ops::Range;

use crate::model::entry::RelPath;
use crate::wire::workspace::Mark;
use crate::workspace::items;

#[derive(Default)]
pub struct Index {
    text: Vec<u8>,
    /// Where each entry begins, and where its path is.
    entries: Vec<(usize, Range<usize>)>,
}

impl Index {
    pub fn new(text: Vec<u8>) -> Self {
        let (mut entries, mut start) = (Vec::new(), 0);
        for line in text.split(|&byte| byte == 0) {
            let tab = line.iter().position(|&byte| byte == b'\t');
            entries.extend(tab.map(|tab| (start, start + tab + 1..start + line.len())));
            start += line.len() + 1;
        }
        Self { text, entries }
    }

    pub fn mark(&self) -> Mark {
        items::mark_of(&self.text)
    }

    /// Its "MODE OID STAGE".
    pub fn get(&self, path: &[u8]) -> Option<&[u8]> {
        let at = self.entries.binary_search_by(|(_, other)| self.text[other.clone()].cmp(path)).ok()?;
        let (start, path) = &self.entries[at];
        Some(&self.text[*start..path.start - 1])
    }

    pub fn has(&self, path: &[u8]) -> bool {
        self.get(path).is_some()
    }

    pub fn has_below(&self, folder: &RelPath) -> bool {
        !items::below(&self.entries, folder, |(_, path)| &self.text[path.clone()]).is_empty()
    }

    /// The names of the blobs, in hexadecimal. A submodule's commit is none.
    pub fn blobs(&self) -> impl Iterator<Item = &[u8]> {
        let heads = self.entries.iter().map(|(start, path)| &self.text[*start..path.start]);
        heads.filter(|head| !head.starts_with(b"160000")).filter_map(|head| head.split(|&byte| byte == b' ').nth(1))
    }
}
