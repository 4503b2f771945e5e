//! Reads a layer once and reduces it to a list of changes. They are applied later, because a stream may bring the
//! layers in any order.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;

use boxhome_copy::archive::compression;
use boxhome_copy::archive::tape::Tape;
use boxhome_fs::{Acl, Error, ErrorCode, account, text};
use serde::{Deserialize, Serialize};
use tar_core::EntryType;
use tar_core::parse::ParsedEntry;

use super::bounds::{Budget, Likely};
use super::digest::{Digest, Hashing};

pub const IF_CUT: &str = "save or fetch the image again";
/// The path suffixes of files that checks usually read. Caching them only saves reading the layer again.
const LIKELY_READ: [(Likely, &[&str]); 2] = [
    (Likely::System, &["passwd", "group", "subuid", account::FORMER_IDS, "boxhome.toml", "policy.yaml"]),
    (Likely::Project, &[".git", "commondir", "gitconfig", "git/config", "package.json"]),
];

#[derive(Clone)]
pub struct Layer {
    /// The digest of the blob as it is stored.
    pub digest: Digest,
    /// The digest of the uncompressed tar.
    pub diff_id: Digest,
    changes: Changes,
    /// The first bytes of some members, by member number.
    kept: HashMap<u32, Arc<[u8]>>,
}

/// A layer's changes in a compact encoding. Each path stores only the suffix that differs from the previous path.
#[derive(Clone, Default)]
pub struct Changes(Arc<Vec<u8>>);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    File,
    Folder,
    Link,
    HardLink,
    Fifo,
    Device,
    /// The character device 0:0, which is how overlayfs itself spells a whiteout.
    Removal,
}

/// The metadata of one member of a layer.
#[derive(Serialize, Deserialize)]
pub struct Change<'a> {
    pub shape: Shape,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    #[serde(with = "serde_bytes")]
    pub target: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub acl: &'a [u8],
}

/// A request for the start of one member: the member's number, and how many bytes.
#[derive(Clone, Copy)]
pub struct Excerpt(u32, u64);

impl Layer {
    pub fn read(title: &str, from: &mut dyn Read, budget: &Budget) -> Result<Self, Error> {
        let (mut changes, mut kept, mut previous) = (Vec::new(), HashMap::new(), Vec::new());
        let (digest, diff_id) = unwrap(title, from, |tape| {
            for number in 0.. {
                let record = |parsed: &ParsedEntry<'_>, size| -> Result<bool, String> {
                    let (change, path) = (Change::of(parsed, size)?, &parsed.path[..]);
                    budget.spend(1, (path.len() + change.target.len() + change.acl.len()) as u64)?;
                    let shared = previous.iter().zip(path).take_while(|(old, new)| old == new).count();
                    let record = (shared, serde_bytes::Bytes::new(&path[shared..]), &change);
                    postcard::to_io(&record, &mut changes).map_err(|error| error.to_string())?;
                    path.clone_into(&mut previous);
                    Ok(size > 0 && likely_read(path).is_some_and(|kind| budget.may_keep(kind, size)))
                };
                let Some((is_kept, mut member)) = tape.next(record)? else { break };
                if is_kept == Ok(true) {
                    // A read error is reported by `finish` below.
                    kept.insert(number, compression::head(&mut member, usize::MAX).unwrap_or_default().into());
                }
                member.finish()?;
                is_kept.map_err(|why| tape.bad(&why, "it was not audited"))?;
            }
            Ok(())
        })?;
        changes.shrink_to_fit();
        Ok(Self { digest, diff_id, changes: Changes(changes.into()), kept })
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// Returns the first `length` bytes of a member, from the cache or through `read_again`. The member must be that
    /// long.
    pub fn content(
        &mut self,
        number: u32,
        length: u64,
        read_again: impl FnOnce(Excerpt) -> Result<Vec<u8>, Error>,
    ) -> Result<Vec<u8>, Error> {
        if let Some(kept) = self.kept.get(&number).and_then(|kept| kept.get(..length as usize)) {
            return Ok(kept.into());
        }
        read_again(Excerpt(number, length)).inspect(|bytes| drop(self.kept.insert(number, bytes[..].into())))
    }
}

impl Excerpt {
    /// Reads the excerpt. Also returns the layer's diff id, because the blob may have been replaced since it was first
    /// read.
    pub fn read(self, title: &str, from: &mut dyn Read) -> Result<(Vec<u8>, Digest), Error> {
        let mut bytes = Vec::new();
        let (_, diff_id) = unwrap(title, from, |tape| {
            for number in 0..=self.0 {
                let Some(((), mut member)) = tape.next(|_, _| ())? else { break };
                if number == self.0 {
                    bytes = compression::head(&mut member, self.1 as usize).unwrap_or_default();
                }
                member.finish()?;
            }
            Ok(())
        })?;
        Ok((bytes, diff_id))
    }
}

/// Calls `visit` with the tar in a blob, and returns the digests of the blob and of the tar.
fn unwrap(
    title: &str,
    from: &mut dyn Read,
    look: impl FnOnce(&mut Tape<'_, &mut dyn Read>) -> Result<(), Error>,
) -> Result<(Digest, Digest), Error> {
    let failed = |error: io::Error| {
        let why = text::reason(&error);
        ErrorCode::BadArchive
            .because(format!("cannot read {title}: {why}; a layer is a whole tar, plain, gzip or zstd"))
    };
    let look_at = |plain: &mut dyn Read| {
        let head = compression::head(&mut *plain, 1).map_err(failed)?;
        // Some builders write an empty blob for a step that changed nothing.
        if head.is_empty() { Ok(()) } else { look(&mut Tape::new(&mut head.chain(plain), title, IF_CUT)) }
    };
    let head = compression::head(&mut *from, 16).map_err(failed)?;
    let mut blob = Hashing::new(head.chain(from)).map_err(failed)?;
    let diff_id = if compression::is_compressed(&head) {
        let mut plain = compression::decoder(&mut blob).and_then(Hashing::new).map_err(failed)?;
        look_at(&mut plain)?;
        Some(plain.finish().map_err(failed)?)
    } else {
        look_at(&mut blob)?;
        None
    };
    let digest = blob.finish().map_err(failed)?;
    Ok((digest.clone(), diff_id.unwrap_or(digest)))
}

fn likely_read(path: &[u8]) -> Option<Likely> {
    let &(kind, _) = LIKELY_READ.iter().find(|(_, ends)| ends.iter().any(|end| path.ends_with(end.as_bytes())))?;
    path.split(|&byte| byte == b'/').all(|name| name != b"node_modules").then_some(kind)
}

impl<'a> Change<'a> {
    fn of(parsed: &'a ParsedEntry<'_>, size: u64) -> Result<Self, String> {
        let shape = match parsed.entry_type {
            EntryType::Directory => Shape::Folder,
            EntryType::Regular if parsed.path.ends_with(b"/") => Shape::Folder,
            EntryType::Symlink => Shape::Link,
            EntryType::Link => Shape::HardLink,
            EntryType::Char if parsed.dev_major.unwrap_or(0) | parsed.dev_minor.unwrap_or(0) == 0 => Shape::Removal,
            EntryType::Char | EntryType::Block => Shape::Device,
            EntryType::Fifo => Shape::Fifo,
            _ => Shape::File,
        };
        let is_link = matches!(shape, Shape::Link | Shape::HardLink);
        let target = parsed.link_target.as_deref().filter(|_| is_link).unwrap_or_default();
        if parsed.path.contains(&0) || target.contains(&0) || (is_link && target.is_empty()) {
            return Err("no file can have its name or its target".into());
        }
        let acl = parsed.xattrs.iter().rfind(|(name, _)| **name == *Acl::ATTRIBUTE.as_bytes());
        let acl = acl.map_or(&[][..], |(_, value)| value);
        if !acl.is_empty() && Acl::parse(acl).is_none() {
            return Err("its ACL is malformed".into());
        }
        let id = |id| u32::try_from(id).map_err(|_| format!("its owner or group, {id}, is no 32-bit id"));
        Ok(Self {
            shape,
            mode: (parsed.mode & 0o7777) as u16,
            uid: id(parsed.uid)?,
            gid: id(parsed.gid)?,
            size,
            target,
            acl,
        })
    }
}

impl Changes {
    /// Calls `each` with every member's number, path and change.
    pub fn replay<E>(&self, mut each: impl FnMut(u32, &[u8], &Change<'_>) -> Result<(), E>) -> Result<(), E> {
        let (mut rest, mut path, mut number) = (&self.0[..], Vec::new(), 0);
        while let Ok(((shared, end, change), after)) = postcard::take_from_bytes::<(usize, &[u8], Change<'_>)>(rest) {
            path.truncate(shared);
            path.extend_from_slice(end);
            each(number, &path, &change)?;
            (rest, number) = (after, number + 1);
        }
        Ok(())
    }
}
