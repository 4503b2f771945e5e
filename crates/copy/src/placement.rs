//! What the receiver of a copy is told before the first entry: the options, and where each source goes.

use boxhome_fs::{AbsPath, RelPath};
use serde::{Deserialize, Serialize};

use crate::entry::{Body, Entry, Name, Shape, Top};

/// The options of a copy that both the sender and the receiver need.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rules {
    pub excludes: Vec<String>,
    pub delete: bool,
    pub checksum: bool,
    pub dry_run: bool,
    /// Whether `--chmod` was given.
    pub sets_modes: bool,
    /// Whether `--user root` was given, which asks for a copy that the agent cannot change.
    pub is_policy: bool,
}

/// Where each source of a copy goes in the destination.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landing {
    /// The directory below which everything is written. It may not exist yet.
    pub base: AbsPath,
    /// The sources, with the names that they get in the base.
    pub tops: Vec<Top>,
    /// Whether the destination operand names the copy of the single source, and not a directory to copy into. The
    /// operand is then either a missing base, which takes the source's mode and mtime, or one file in the base.
    pub is_the_copy: bool,
    /// The paths below the base that must not be written, replaced or deleted.
    pub protected: Vec<RelPath>,
}

impl Landing {
    /// Returns the path of an entry relative to the base.
    pub fn path_of(&self, name: &Name) -> RelPath {
        self.tops.get(name.top).map_or_else(|| name.path.clone(), |top| top.name.join(&name.path))
    }

    /// Returns the reason why an entry must not be written, if there is one that does not depend on the disk.
    pub fn objection(&self, entry: &Entry) -> Option<&'static str> {
        let is_top = entry.name.path.is_empty();
        let was_asked_for = match (self.tops.get(entry.name.top).map(|top| top.shape), &entry.body) {
            (Some(Shape::Folder | Shape::Archive), _) => entry.is_folder() || !is_top,
            (Some(Shape::File | Shape::Stream), Body::File { .. }) | (Some(Shape::Link), Body::Link(_)) => is_top,
            _ => false,
        };
        if !was_asked_for {
            return Some("it is not what was asked for, or would take the place of the destination");
        }
        let is_fenced = !self.protected.is_empty() && self.is_fenced(&self.path_of(&entry.name), entry.is_folder());
        is_fenced
            .then_some("the contract protects it; with `--user root` a copy is root's, and the agent cannot change it")
    }

    pub fn is_fenced(&self, path: &RelPath, is_folder: bool) -> bool {
        self.protected.iter().any(|protected| fences(protected, path, is_folder))
    }
}

/// Returns true if `path` is at or below `protected`, or would put a non-directory in place of an ancestor of it.
pub fn fences(protected: &RelPath, path: &RelPath, is_folder: bool) -> bool {
    path.is_in(protected) || (!is_folder && protected.is_in(path))
}
