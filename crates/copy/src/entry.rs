//! What a copy is made of: entries, with names that cannot leave the folder they are read against.

use boxhome_fs::{LIVE_DATABASE, RelPath, Stamp};
use serde::{Deserialize, Serialize};

/// Identifies an entry by its source and its path below that source. The receiver decides what each source is called in
/// the destination, so a sender cannot choose that name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    /// The index of the source among the sources of the copy.
    pub top: usize,
    /// The path below the source. It is empty for the source itself.
    pub path: RelPath,
}

/// One directory, file, symlink or hard link in the stream of a copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub name: Name,
    pub body: Body,
    pub stamp: Stamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Body {
    Folder,
    File {
        /// The size in bytes. It is 0 for a stream such as standard input, whose length is not known in advance.
        size: u64,
        /// The ctime of the source file, which shows that the file was rewritten even if its mtime was restored.
        changed: i64,
    },
    Link(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Another name for a file that came earlier in the stream.
    HardLink(Name),
}

impl Entry {
    pub fn is_folder(&self) -> bool {
        matches!(self.body, Body::Folder)
    }

    pub fn is_live_database(&self) -> bool {
        matches!(self.body, Body::File { changed: LIVE_DATABASE, .. })
    }

    pub fn size(&self) -> u64 {
        if let Body::File { size, .. } = self.body { size } else { 0 }
    }

    /// Returns the mode without the setuid and setgid bits, which a copy never has. Only a directory keeps the sticky
    /// bit.
    pub fn harmless_mode(&self) -> u16 {
        self.stamp.mode & if self.is_folder() { 0o1777 } else { 0o777 }
    }

    pub fn is_privileged(&self) -> bool {
        matches!(self.body, Body::File { .. }) && self.stamp.mode & 0o6000 != 0
    }

    /// Returns true for a symlink that may point outside its source. A `..` that follows a name always may, because
    /// that name could be a symlink too.
    pub fn leads_out(&self) -> bool {
        let Body::Link(target) = &self.body else { return false };
        let mut parts = target.split(|&byte| byte == b'/').filter(|part| !matches!(*part, [] | b"."));
        let ups = parts.by_ref().take_while(|part| part == b"..").count();
        target.starts_with(b"/") || ups >= self.name.path.steps().count() || parts.any(|part| part == b"..")
    }
}

/// What the receiver is told about one source of a copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Top {
    /// The name that the source gets in the destination directory. It is empty if only the contents are copied.
    pub name: RelPath,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    Folder,
    File,
    Link,
    /// A file without a name, such as standard input.
    Stream,
    /// The contents of a directory, without the mode and mtime of the directory itself.
    Archive,
}

impl Shape {
    pub fn is_tree(self) -> bool {
        matches!(self, Self::Folder | Self::Archive)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(name: &str) -> RelPath {
        RelPath::new(name.as_bytes()).unwrap()
    }

    #[test]
    fn a_link_leads_out_by_its_depth() {
        let leads_out = |name: &str, target: &str| {
            let (name, body) = (Name { top: 0, path: path(name) }, Body::Link(target.into()));
            Entry { name, body, stamp: Stamp { mode: 0, modified: 0 } }.leads_out()
        };
        assert!(!leads_out("l", "x") && !leads_out("a/l", "../x") && !leads_out("a/b/l", "./../../x/y"));
        assert!(leads_out("l", "../x") && leads_out("a/l", "/x") && leads_out("a/l", "other-link/../x"));
    }
}
