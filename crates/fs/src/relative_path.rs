//! Relative paths that cannot leave the directory that they are resolved against.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub const MAX_NAME_BYTES: usize = 32 * 1024;

/// A relative path with no `.`, `..` or empty component. The empty path is the base directory itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "ByteBuf")]
pub struct RelPath(#[serde(with = "serde_bytes")] Vec<u8>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidName {
    #[error("its name is absolute")]
    Absolute,
    #[error("its name has a `..`")]
    ParentComponent,
    #[error("its name has a NUL byte")]
    Nul,
    #[error("its name is longer than {MAX_NAME_BYTES} bytes")]
    TooLong,
}

impl RelPath {
    /// Validates `name`, and removes `.` components and repeated slashes.
    pub fn new(name: &[u8]) -> Result<Self, InvalidName> {
        if name.starts_with(b"/") {
            return Err(InvalidName::Absolute);
        }
        if name.contains(&0) {
            return Err(InvalidName::Nul);
        }
        let mut path = Vec::with_capacity(name.len());
        for part in name.split(|&byte| byte == b'/').filter(|part| !matches!(*part, [] | b".")) {
            if part == b".." {
                return Err(InvalidName::ParentComponent);
            }
            if !path.is_empty() {
                path.push(b'/');
            }
            path.extend_from_slice(part);
        }
        if path.len() > MAX_NAME_BYTES { Err(InvalidName::TooLong) } else { Ok(Self(path)) }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn join(&self, rest: &Self) -> Self {
        let slash: &[u8] = if self.is_empty() || rest.is_empty() { b"" } else { b"/" };
        Self([&self.0, slash, &rest.0].concat())
    }

    /// Appends a name from a directory listing, and checks the length of the result.
    pub fn child(&self, name: &[u8]) -> Result<Self, InvalidName> {
        Some(self.join(&Self::new(name)?)).filter(|path| path.0.len() <= MAX_NAME_BYTES).ok_or(InvalidName::TooLong)
    }

    /// Splits the path into its parent directory and its last component.
    pub fn split(&self) -> (Self, &OsStr) {
        let slash = self.0.iter().rposition(|&byte| byte == b'/');
        let (dir, name) = slash.map_or((&[][..], &self.0[..]), |at| (&self.0[..at], &self.0[at + 1..]));
        (Self(dir.into()), OsStr::from_bytes(name))
    }

    /// Returns each component, with the length of the path up to that component's end.
    pub fn components(&self) -> impl Iterator<Item = (&OsStr, usize)> {
        self.0.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).scan(0, |start, name| {
            *start += name.len() + 1;
            Some((OsStr::from_bytes(name), *start - 1))
        })
    }

    /// Returns the first `end` bytes of the path. `end` must come from [`Self::components`].
    pub fn prefix(&self, end: usize) -> Self {
        Self(self.0[..end].into())
    }

    /// Returns the path relative to `base`, or `None` if it is not inside `base`.
    pub fn strip_prefix(&self, base: &Self) -> Option<Self> {
        let rest = self.starts_with(base).then(|| &self.0[base.0.len()..])?;
        Some(Self(rest.strip_prefix(b"/").unwrap_or(rest).into()))
    }

    /// Whether the path is `base` or lies below it.
    pub fn starts_with(&self, base: &Self) -> bool {
        base.is_empty() || matches!(self.0.strip_prefix(&base.0[..]), Some([] | [b'/', ..]))
    }
}

impl AsRef<Path> for RelPath {
    fn as_ref(&self) -> &Path {
        OsStr::from_bytes(&self.0).as_ref()
    }
}

impl TryFrom<ByteBuf> for RelPath {
    type Error = InvalidName;

    fn try_from(name: ByteBuf) -> Result<Self, InvalidName> {
        Self::new(&name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(name: &str) -> RelPath {
        RelPath::new(name.as_bytes()).unwrap()
    }

    #[test]
    fn names_are_normalized_or_refused() {
        assert_eq!(path("./a//b/./c/").as_bytes(), b"a/b/c");
        assert_eq!(path("..a/...").as_bytes(), b"..a/...");
        for (name, why) in
            [("/a", InvalidName::Absolute), ("a/../a", InvalidName::ParentComponent), ("a\0", InvalidName::Nul)]
        {
            assert_eq!(RelPath::new(name.as_bytes()), Err(why));
        }
        assert!(path("a/b").starts_with(&path("a")) && !path("ab").starts_with(&path("a")));
    }

    #[test]
    fn a_message_cannot_carry_an_invalid_name() {
        let sent = postcard::to_stdvec(serde_bytes::Bytes::new(b"../x")).unwrap();
        assert!(postcard::from_bytes::<RelPath>(&sent).is_err());
        assert_eq!(postcard::to_stdvec(&path("a/b")).unwrap(), b"\x03a/b");
    }
}
