//! A workspace as one side describes it to the other, and as a baseline remembers it.
//!
//! The stored formats hold these types, so a change here is a new version of those too.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::entry::RelPath;
use crate::model::name::{AbsPath, is_printable};

/// The first half of a BLAKE3 hash.
pub type Mark = [u8; 16];

pub const MOST_STASHES: usize = 100;

/// Lists of them are sorted by the bytes of their paths.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    pub path: RelPath,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    File {
        size: u64,
        mark: Mark,
        is_executable: bool,
    },
    Link(#[serde(with = "serde_bytes")] Vec<u8>),
    Folder,
    /// It is there, and nothing can be said of it or of what lies below it.
    Unknown,
}

/// Tells a workspace from another at the same path, and from an older copy of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pairing {
    pub id: Mark,
    /// How many pushes and pulls have changed it, or found it changed.
    pub age: u64,
}

/// The box's first word. Its items follow, and then what it could not read.
#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub folder: AbsPath,
    /// As it was found, and as it is once it has been pulled.
    pub pairing: Option<Pairing>,
    pub next_pairing: Option<Pairing>,
    pub repositories: Vec<Repository>,
    pub has_lfs: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repository {
    pub history: History,
    pub shallow: Vec<Oid>,
    /// Only a pull is told of them, the newest first.
    pub stashes: Vec<Oid>,
    /// Why git cannot be run on it, if that is so.
    pub trouble: Option<String>,
    /// Where it was asked for, the tree of all that git does not ignore.
    pub snapshot: Option<Oid>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub path: RelPath,
    pub head: Head,
    pub refs: BTreeMap<RefName, Oid>,
    /// Of the index's entries. Only git can tell.
    pub index: Option<Mark>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Head {
    Branch(RefName),
    Detached(Oid),
}

/// What the receiving side is to do with one path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub path: RelPath,
    /// What is expected to be there.
    pub from: Option<State>,
    pub to: Option<State>,
    /// For a conflict, the free name that it gets instead.
    pub beside: Option<RelPath>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    Missed,
    Done,
    /// It was done, with the content that the source had by then.
    Newer(State),
    /// The receiving side no longer had what was expected.
    Overtaken,
}

/// The host's answer in a push. The changes follow, and a stream: source 0 is the tree, and each further one the git
/// folder of one update.
#[derive(Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub is_paired: bool,
    pub force: bool,
    pub updates: Vec<Update>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Update {
    pub path: RelPath,
    pub refs: Vec<(RefName, Option<Oid>)>,
    /// If there is one, the stream has the index too.
    pub head: Option<Head>,
}

/// The host's wish for one repository's objects. They come as one further source of the stream.
#[derive(Debug, Serialize, Deserialize)]
pub struct Wish {
    pub path: RelPath,
    pub wants: Vec<Oid>,
    pub haves: Vec<Oid>,
}

/// The name of a git object, in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Oid(String);

/// The whole name of a branch, a tag or a remote's branch, as git allows it, and printable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RefName(String);

pub const HEADS: &str = "refs/heads/";
pub const TAGS: &str = "refs/tags/";
pub const REMOTES: &str = "refs/remotes/";

impl TryFrom<String> for Oid {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let is_fit = is_hex && matches!(text.len(), 40 | 64) && text.bytes().any(|byte| byte != b'0');
        is_fit.then_some(Self(text)).ok_or("no object's name")
    }
}

impl TryFrom<String> for RefName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_bad_part = |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
        let is_fit = [HEADS, TAGS, REMOTES].iter().any(|kind| text.starts_with(kind))
            && text.len() < 1024
            && is_printable(&text)
            && !text.contains([' ', '~', '^', ':', '?', '*', '[', '\\'])
            && !(text.contains("..") || text.contains("@{") || text.ends_with('.'))
            && !text.split('/').any(is_bad_part);
        is_fit.then_some(Self(text)).ok_or("no ref's name")
    }
}

impl Oid {
    pub fn parse(text: &[u8]) -> Option<Self> {
        String::from_utf8(text.trim_ascii().into()).ok()?.try_into().ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl RefName {
    pub fn parse(text: &[u8]) -> Option<Self> {
        String::from_utf8(text.trim_ascii().into()).ok()?.try_into().ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_in(&self, kind: &str) -> bool {
        self.0.starts_with(kind)
    }

    /// Without its kind.
    pub fn short(&self) -> &str {
        self.0.splitn(3, '/').last().unwrap_or_default()
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for RefName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Head {
    pub fn branch(&self) -> Option<&RefName> {
        if let Self::Branch(name) = self { Some(name) } else { None }
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Branch(name) => name.as_str(),
            Self::Detached(oid) => oid.as_str(),
        }
    }
}

impl History {
    /// `None` on a branch that has no commit yet.
    pub fn commit(&self) -> Option<&Oid> {
        match &self.head {
            Head::Branch(name) => self.refs.get(name),
            Head::Detached(oid) => Some(oid),
        }
    }

    pub fn tips(&self) -> impl Iterator<Item = &Oid> {
        self.refs.values().chain(self.commit())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_can_pass_for_an_option_a_path_or_a_second_line() {
        assert_eq!(RefName::parse(b"refs/heads/a/b\n").unwrap().short(), "a/b");
        for name in ["HEAD", "refs/replace/a", "refs/heads/../../config", "refs/heads/a\nb", "refs/heads/", "-x"] {
            assert_eq!(RefName::parse(name.as_bytes()), None, "{name}");
        }
        for oid in ["--all", "HEAD", &"0".repeat(40), &"a".repeat(39)] {
            assert_eq!(Oid::parse(oid.as_bytes()), None, "{oid}");
        }
    }
}
