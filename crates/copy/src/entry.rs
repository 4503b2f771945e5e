//! What a copy is made of: entries, with names that cannot leave the folder they are read against.

use boxhome_fs::{LIVE_DATABASE, RelPath, Stamp};
use serde::{Deserialize, Serialize};

/// A name below one of a copy's sources. The receiver decides what that source is called, so a sender cannot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    /// Which source.
    pub top: usize,
    /// Empty for the source itself.
    pub path: RelPath,
}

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
        /// Of a stream, 0: its content says when it ends.
        size: u64,
        /// The source's ctime, which tells that a file was rewritten even if its mtime was put back.
        changed: i64,
    },
    Link(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Another name for an earlier file.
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

    /// The mode that a copy may have. Nothing that is copied is setuid or setgid.
    pub fn harmless_mode(&self) -> u16 {
        self.stamp.mode & if self.is_folder() { 0o1777 } else { 0o777 }
    }

    pub fn is_privileged(&self) -> bool {
        matches!(self.body, Body::File { .. }) && self.stamp.mode & 0o6000 != 0
    }

    /// Whether it is a link that may lead out of its source. A `..` after a name may, since that name may be a link.
    pub fn leads_out(&self) -> bool {
        let Body::Link(target) = &self.body else { return false };
        let mut parts = target.split(|&byte| byte == b'/').filter(|part| !matches!(*part, [] | b"."));
        let ups = parts.by_ref().take_while(|part| part == b"..").count();
        target.starts_with(b"/") || ups >= self.name.path.steps().count() || parts.any(|part| part == b"..")
    }
}

/// One source of a copy, as its receiver is told of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Top {
    /// What it is called in a folder that it is copied into. Empty where only its contents are copied.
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
    /// The contents of a folder, without that folder's mode and time.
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
