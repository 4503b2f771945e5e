//! Decides what a seed does to one file in the box. Nothing here touches the disk.

#[cfg(test)]
mod tests;

use boxhome_copy::ContentHash;
use boxhome_diagnose::contract::profile::{Profile, SettingsFormat};
use boxhome_fs::Stamp;

use super::baseline::SeedRecord;
use super::document::{ConfigDocument, KeyPath, SyntaxError};
use super::manifest::{self, SeedContent, SeedItem};
use super::merge::{self, KeepReason, MergeRules};
use super::secrets;

/// What the box has at an item's path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExistingEntry {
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

pub struct SeedContext<'a> {
    pub profile: &'a Profile,
    /// The format of a file that is merged by key.
    pub format: Option<SettingsFormat>,
    pub is_credential: bool,
    pub has_credentials: bool,
}

#[derive(Debug, Default)]
pub struct SeedDecision {
    pub write: Option<SeedWrite>,
    /// The file's record in the baseline once the write, if there is one, is done.
    pub record: Option<SeedRecord>,
    /// The keys that keep the box's value although the host's differs. An empty path stands for the whole file.
    pub kept: Vec<(KeepReason, KeyPath)>,
}

#[derive(Debug)]
pub struct SeedWrite {
    /// The merged file, or `None` if the host's content is written unchanged.
    pub bytes: Option<Vec<u8>>,
    pub mode: u16,
    /// The replaced keys. If there are any, the box's file is backed up. An empty path stands for the whole file.
    pub replaced: Vec<KeyPath>,
}

/// Why an item is not written.
#[derive(Debug, PartialEq, Eq)]
pub enum SeedRefusal {
    /// The box has another kind of entry at that path, or a symlink of its own.
    Occupied,
    BoxSyntax(SyntaxError),
    /// The host's credentials file does not parse, while the box's does.
    HostSyntax(SyntaxError),
    Unmergeable,
}

fn hex(digest: ContentHash) -> String {
    blake3::Hash::from(digest).to_hex()[..32].into()
}

pub fn hash(bytes: &[u8]) -> String {
    hex(manifest::digest(bytes))
}

fn symlink_hash(target: &[u8]) -> String {
    format!("symlink:{}", hash(target))
}

impl ExistingEntry {
    pub fn hash(&self) -> Option<String> {
        match self {
            Self::File { bytes, .. } => Some(hash(bytes)),
            Self::Symlink(target) => Some(symlink_hash(target)),
            Self::Nothing | Self::Directory | Self::Other => None,
        }
    }
}

impl SeedContent {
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
fn mode_for(item: &SeedItem, mode: u16) -> u16 {
    (mode | 0o600) & if item.is_private { 0o700 } else { 0o755 }
}

/// Whether a private item's file in the box is open to its group or to others.
fn is_exposed(item: &SeedItem, current: Stamp) -> bool {
    item.is_private && current.mode & 0o077 != 0
}

/// Decides what to do with `item`, given what the box has now and the record of the `last` seed.
pub fn decide(
    item: &SeedItem,
    current: &ExistingEntry,
    last: Option<&SeedRecord>,
    context: &SeedContext<'_>,
) -> Result<SeedDecision, SeedRefusal> {
    let (SeedContent::Settings(host), Some(format)) = (&item.content, context.format) else {
        return decide_whole(item, current, last, context);
    };
    let host = ConfigDocument::parse(format, host);
    let ExistingEntry::File { bytes, stamp } = current else {
        let mut decision = decide_whole(item, current, last, context)?;
        if let (Some(record), Ok(host)) = (&mut decision.record, host) {
            record.keys = Some(merge::record_new(&host.value));
        }
        return Ok(decision);
    };
    match (host, ConfigDocument::parse(format, bytes)) {
        (Ok(host), Ok(current)) => decide_by_key(item, &host, (&current, *stamp), last, context),
        // A tool may encrypt its credentials, in which case the file parses on neither side.
        (Err(_), Err(_)) => decide_whole(item, current, last, context),
        (Err(error), Ok(_)) => Err(SeedRefusal::HostSyntax(error)),
        (Ok(_), Err(error)) => Err(SeedRefusal::BoxSyntax(error)),
    }
}

/// Decides for an entry that is replaced whole or not at all.
fn decide_whole(
    item: &SeedItem,
    current: &ExistingEntry,
    last: Option<&SeedRecord>,
    context: &SeedContext<'_>,
) -> Result<SeedDecision, SeedRefusal> {
    let (host_hash, current_hash) = (item.content.hash(), current.hash());
    let record = host_hash.clone().map(|hash| SeedRecord { hash, keys: None });
    let mode = mode_for(item, item.stamp.mode);
    let write = |replaced| SeedDecision {
        write: Some(SeedWrite { bytes: None, mode, replaced }),
        record: record.clone(),
        kept: Vec::new(),
    };
    let unchanged = || SeedDecision { record: record.clone(), ..SeedDecision::default() };
    let is_unedited = last.is_some_and(|last| Some(&last.hash) == current_hash.as_ref());
    let (bytes, stamp) = match (&item.content, current) {
        (_, ExistingEntry::Nothing) => return Ok(write(Vec::new())),
        (SeedContent::Directory, ExistingEntry::Directory) => return Ok(SeedDecision::default()),
        (SeedContent::Symlink(_), _) if host_hash == current_hash => return Ok(unchanged()),
        (SeedContent::File { .. } | SeedContent::Settings(_), ExistingEntry::File { bytes, stamp }) => (bytes, *stamp),
        _ if is_unedited => return Ok(write(Vec::new())),
        _ => return Err(SeedRefusal::Occupied),
    };
    if host_hash == current_hash {
        let exec_bit_differs = is_unedited && (stamp.mode ^ mode) & 0o100 != 0;
        return Ok(if is_exposed(item, stamp) || exec_bit_differs { write(Vec::new()) } else { unchanged() });
    }
    // An earlier seed may have sent the file with its secrets. A seed without credentials does not remove them.
    let name = item.path.split().1.to_string_lossy();
    let redacted = (is_unedited && !context.has_credentials).then(|| secrets::redact_file(&name, bytes)).flatten();
    let reason = match last {
        _ if redacted.as_ref().is_some_and(|current| current.bytes.as_deref().map(hash) == host_hash) => None,
        _ if is_unedited && redacted.is_none() => return Ok(write(Vec::new())),
        Some(last) if !is_unedited => (Some(&last.hash) != host_hash.as_ref()).then_some(KeepReason::Edited),
        None if context.is_credential && stamp.mtime > item.stamp.mtime => Some(KeepReason::NewerLogin),
        _ => return Ok(write(vec![KeyPath::new()])),
    };
    Ok(SeedDecision {
        kept: reason.map(|reason| (reason, KeyPath::new())).into_iter().collect(),
        ..SeedDecision::default()
    })
}

/// Decides for a settings file that parses on both sides, and so is merged by key.
fn decide_by_key(
    item: &SeedItem,
    host: &ConfigDocument,
    (current, stamp): (&ConfigDocument, Stamp),
    last: Option<&SeedRecord>,
    context: &SeedContext<'_>,
) -> Result<SeedDecision, SeedRefusal> {
    let protected = if context.has_credentials { Vec::new() } else { secrets::secret_keys(current, context.profile) };
    let is_newer_login = context.is_credential.then_some(stamp.mtime > item.stamp.mtime);
    let rules = MergeRules { profile: context.profile, protected: &protected, is_newer_login };
    let merged = merge::merge(&host.value, &current.value, last.and_then(|last| last.keys.as_ref()), &rules);

    let is_whole = merged.edits.iter().any(|edit| edit.path().is_empty());
    let edited =
        if is_whole { None } else { Some(current.edited(&merged.edits, host).ok_or(SeedRefusal::Unmergeable)?) };
    // A file that the box has never touched also takes the host's new comments and order.
    let is_untouched = last.is_some_and(|last| last.hash == hash(current.bytes()));
    let bytes = match &edited {
        Some(edited) if !(is_untouched && edited.value == host.value) => edited.bytes(),
        _ => host.bytes(),
    };
    let write = (bytes != current.bytes() || is_exposed(item, stamp)).then(|| SeedWrite {
        bytes: Some(bytes.into()),
        mode: if item.is_private { mode_for(item, stamp.mode) } else { stamp.mode & 0o777 },
        replaced: merged.replaced,
    });
    Ok(SeedDecision {
        write,
        record: Some(SeedRecord { hash: hash(host.bytes()), keys: Some(merged.sent) }),
        kept: merged.kept,
    })
}
