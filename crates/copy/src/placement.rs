//! What the receiver of a copy is told before the first entry.

use boxhome_fs::{AbsPath, RelPath};
use serde::{Deserialize, Serialize};

use crate::entry::{Body, Entry, Name, Shape, Top};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rules {
    pub excludes: Vec<String>,
    pub delete: bool,
    pub checksum: bool,
    pub dry_run: bool,
    /// Whether the modes are the caller's choice.
    pub sets_modes: bool,
    /// Whether root was named as the user, so that the agent cannot change what is written.
    pub is_policy: bool,
}

/// Where each source goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landing {
    /// The folder that everything is written in or below. It may still have to be made.
    pub base: AbsPath,
    /// The sources, by the names that they get there.
    pub tops: Vec<Top>,
    /// Whether the destination that was named is itself the copy of the one source. That is a base that was missing,
    /// and then takes the source's mode and time, or the one file in the base.
    pub is_the_copy: bool,
    /// What may not be written, replaced or deleted below the base.
    pub protected: Vec<RelPath>,
}

impl Landing {
    /// Its path below the base.
    pub fn path_of(&self, name: &Name) -> RelPath {
        self.tops.get(name.top).map_or_else(|| name.path.clone(), |top| top.name.join(&name.path))
    }

    /// Why an entry may not be written, whatever is in the destination.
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

/// Whether a path is or lies in something protected, or would stand in the way to it.
pub fn fences(protected: &RelPath, path: &RelPath, is_folder: bool) -> bool {
    path.is_in(protected) || (!is_folder && protected.is_in(path))
}
