//! Decides what a seed does to one file in the box. Nothing here touches the disk.

#[cfg(test)]
mod tests;

use boxhome_copy::Digest;
use boxhome_diagnose::contract::profile::{Format, Profile};
use boxhome_fs::Stamp;

use super::baseline::Record;
use super::document::{Document, KeyPath, SyntaxError};
use super::manifest::{self, Content, Item};
use super::merge::{self, Reason, Rules};
use super::secrets;

/// What the box has at an item's path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Existing {
    Nothing,
    Directory,
    File {
        bytes: Vec<u8>,
        stamp: Stamp,
    },
    Symlink(Vec<u8>),
    /// A socket, a device, or a file that is too large to compare.
    Other,
}

pub struct Context<'a> {
    pub profile: &'a Profile,
    /// The format of a file that is merged by key.
    pub format: Option<Format>,
    pub is_credential: bool,
    pub has_credentials: bool,
}

#[derive(Debug, Default)]
pub struct Decision {
    pub write: Option<Write>,
    /// The file's record in the baseline once the write, if there is one, is done.
    pub record: Option<Record>,
    /// The keys that keep the box's value although the host's differs. An empty path stands for the whole file.
    pub kept: Vec<(Reason, KeyPath)>,
}

#[derive(Debug)]
pub struct Write {
    /// The merged file, or `None` if the host's content is written unchanged.
    pub bytes: Option<Vec<u8>>,
    pub mode: u16,
    /// The replaced keys. If there are any, the box's file is backed up. An empty path stands for the whole file.
    pub replaced: Vec<KeyPath>,
}

/// Why an item is not written.
#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The box has another kind of entry at that path, or a symlink of its own.
    Occupied,
    BoxSyntax(SyntaxError),
    /// The host's credentials file does not parse, while the box's does.
    HostSyntax(SyntaxError),
    Unmergeable,
}

fn hex(digest: Digest) -> String {
    blake3::Hash::from(digest).to_hex()[..32].into()
}

pub fn hash(bytes: &[u8]) -> String {
    hex(manifest::digest(bytes))
}

fn symlink_hash(target: &[u8]) -> String {
    format!("symlink:{}", hash(target))
}

impl Existing {
    pub fn hash(&self) -> Option<String> {
        match self {
            Self::File { bytes, .. } => Some(hash(bytes)),
            Self::Symlink(target) => Some(symlink_hash(target)),
            Self::Nothing | Self::Directory | Self::Other => None,
        }
    }
}

impl Content {
    pub fn hash(&self) -> Option<String> {
        match self {
            Self::File { digest, .. } => Some(hex(*digest)),
            Self::Settings(bytes) => Some(hash(bytes)),
            Self::Symlink(target) => Some(symlink_hash(target)),
            Self::Directory => None,
        }
    }
}

/// Returns the mode to give an item. Its owner can always write it, and no one else can.
fn mode_for(item: &Item, mode: u16) -> u16 {
    (mode | 0o600) & if item.is_private { 0o700 } else { 0o755 }
}

/// Whether a private item's file in the box is open to its group or to others.
fn is_exposed(item: &Item, own: Stamp) -> bool {
    item.is_private && own.mode & 0o077 != 0
}

/// Decides what to do with `item`, given what the box has now and the record of the `last` seed.
pub fn decide(item: &Item, own: &Existing, last: Option<&Record>, context: &Context<'_>) -> Result<Decision, Refusal> {
    let (Content::Settings(host), Some(format)) = (&item.content, context.format) else {
        return decide_whole(item, own, last, context);
    };
    let host = Document::parse(format, host);
    let Existing::File { bytes, stamp } = own else {
        let mut decision = decide_whole(item, own, last, context)?;
        if let (Some(record), Ok(host)) = (&mut decision.record, host) {
            record.keys = Some(merge::record_new(&host.value));
        }
        return Ok(decision);
    };
    match (host, Document::parse(format, bytes)) {
        (Ok(host), Ok(own)) => decide_by_key(item, &host, (&own, *stamp), last, context),
        // A tool may encrypt its credentials, in which case the file parses on neither side.
        (Err(_), Err(_)) => decide_whole(item, own, last, context),
        (Err(error), Ok(_)) => Err(Refusal::HostSyntax(error)),
        (Ok(_), Err(error)) => Err(Refusal::BoxSyntax(error)),
    }
}

/// Decides for an entry that is replaced whole or not at all.
fn decide_whole(
    item: &Item,
    own: &Existing,
    last: Option<&Record>,
    context: &Context<'_>,
) -> Result<Decision, Refusal> {
    let (host_hash, own_hash) = (item.content.hash(), own.hash());
    let record = host_hash.clone().map(|hash| Record { hash, keys: None });
    let mode = mode_for(item, item.stamp.mode);
    let write = |replaced| Decision {
        write: Some(Write { bytes: None, mode, replaced }),
        record: record.clone(),
        kept: Vec::new(),
    };
    let unchanged = || Decision { record: record.clone(), ..Decision::default() };
    let is_unedited = last.is_some_and(|last| Some(&last.hash) == own_hash.as_ref());
    let (bytes, stamp) = match (&item.content, own) {
        (_, Existing::Nothing) => return Ok(write(Vec::new())),
        (Content::Directory, Existing::Directory) => return Ok(Decision::default()),
        (Content::Symlink(_), _) if host_hash == own_hash => return Ok(unchanged()),
        (Content::File { .. } | Content::Settings(_), Existing::File { bytes, stamp }) => (bytes, *stamp),
        _ if is_unedited => return Ok(write(Vec::new())),
        _ => return Err(Refusal::Occupied),
    };
    if host_hash == own_hash {
        let has_other_use = is_unedited && (stamp.mode ^ mode) & 0o100 != 0;
        return Ok(if is_exposed(item, stamp) || has_other_use { write(Vec::new()) } else { unchanged() });
    }
    // An earlier seed may have sent the file with its secrets. A seed without credentials does not remove them.
    let name = item.path.split().1.to_string_lossy();
    let redacted = (is_unedited && !context.has_credentials).then(|| secrets::redact_file(&name, bytes)).flatten();
    let reason = match last {
        _ if redacted.as_ref().is_some_and(|own| own.bytes.as_deref().map(hash) == host_hash) => None,
        _ if is_unedited && redacted.is_none() => return Ok(write(Vec::new())),
        Some(last) if !is_unedited => (Some(&last.hash) != host_hash.as_ref()).then_some(Reason::Edited),
        None if context.is_credential && stamp.modified > item.stamp.modified => Some(Reason::NewerLogin),
        _ => return Ok(write(vec![KeyPath::new()])),
    };
    Ok(Decision { kept: reason.map(|reason| (reason, KeyPath::new())).into_iter().collect(), ..Decision::default() })
}

/// Decides for a settings file that parses on both sides, and so is merged by key.
fn decide_by_key(
    item: &Item,
    host: &Document,
    (own, stamp): (&Document, Stamp),
    last: Option<&Record>,
    context: &Context<'_>,
) -> Result<Decision, Refusal> {
    let protected = if context.has_credentials { Vec::new() } else { secrets::secret_keys(own, context.profile) };
    let is_newer_login = context.is_credential.then_some(stamp.modified > item.stamp.modified);
    let rules = Rules { profile: context.profile, protected: &protected, is_newer_login };
    let merged = merge::merge(&host.value, &own.value, last.and_then(|last| last.keys.as_ref()), &rules);

    let is_whole = merged.edits.iter().any(|edit| edit.path().is_empty());
    let edited = if is_whole { None } else { Some(own.edited(&merged.edits, host).ok_or(Refusal::Unmergeable)?) };
    // A file that the box has never touched also takes the host's new comments and order.
    let is_untouched = last.is_some_and(|last| last.hash == hash(own.bytes()));
    let bytes = match &edited {
        Some(edited) if !(is_untouched && edited.value == host.value) => edited.bytes(),
        _ => host.bytes(),
    };
    let write = (bytes != own.bytes() || is_exposed(item, stamp)).then(|| Write {
        bytes: Some(bytes.into()),
        mode: if item.is_private { mode_for(item, stamp.mode) } else { stamp.mode & 0o777 },
        replaced: merged.replaced,
    });
    Ok(Decision {
        write,
        record: Some(Record { hash: hash(host.bytes()), keys: Some(merged.sent) }),
        kept: merged.kept,
    })
}
