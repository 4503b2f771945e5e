//! Decides what a seed does to one file in the box. Nothing here touches the disk.

#[cfg(test)]
mod tests;

use boxhome_copy::ContentHash;
use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::Stamp;

use super::document::{ConfigDocument, KeyPath, SyntaxError};
use super::manifest::{self, SeedContent, SeedItem};
use super::merge::{self, KeepReason, MergeRules};
use super::secrets;
use crate::seed_baseline::SeedRecord;

/// What the box has at an item's path.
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

/// One offered item, and everything else that decides what becomes of it.
pub struct ItemPlanner<'a> {
    pub item: &'a SeedItem,
    /// The item's record from the previous seed.
    pub last: Option<&'a SeedRecord>,
    pub profile: &'a Profile,
    pub is_credential: bool,
    /// Whether the seed includes credentials.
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
    /// Applying the host's keys to the box's file would not give a valid file.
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
            Self::Settings(_, bytes) => Some(hash(bytes)),
            Self::Symlink(target) => Some(symlink_hash(target)),
            Self::Directory => None,
        }
    }
}

impl ItemPlanner<'_> {
    /// Decides what to do with the item, given what the box has at its path.
    pub fn decide(&self, current: &ExistingEntry) -> Result<SeedDecision, SeedRefusal> {
        let &SeedContent::Settings(format, ref host) = &self.item.content else { return self.decide_whole(current) };
        let host = ConfigDocument::parse(format, host);
        let ExistingEntry::File { bytes, stamp } = current else {
            let mut decision = self.decide_whole(current)?;
            if let (Some(record), Ok(host)) = (&mut decision.record, host) {
                record.keys = Some(merge::record(&host.value, false));
            }
            return Ok(decision);
        };
        match (host, ConfigDocument::parse_as_tool(self.profile, format, bytes)) {
            (Ok(host), Ok(current)) => self.decide_by_key(&host, &current, *stamp).ok_or(SeedRefusal::Unmergeable),
            // A tool may encrypt its credentials, in which case the file parses on neither side.
            (Err(_), Err(_)) => self.decide_whole(current),
            (Err(error), Ok(_)) => Err(SeedRefusal::HostSyntax(error)),
            (Ok(_), Err(error)) => Err(SeedRefusal::BoxSyntax(error)),
        }
    }

    /// Decides for an entry that is replaced whole or not at all.
    fn decide_whole(&self, current: &ExistingEntry) -> Result<SeedDecision, SeedRefusal> {
        let (host_hash, current_hash) = (self.item.content.hash(), current.hash());
        let record = host_hash.clone().map(|hash| SeedRecord { hash, keys: None });
        let mode = self.restrict_mode(self.item.stamp.mode);
        let unchanged = || SeedDecision { record: record.clone(), ..SeedDecision::default() };
        let write = |replaced| SeedDecision { write: Some(SeedWrite { bytes: None, mode, replaced }), ..unchanged() };
        let is_unedited = self.last.is_some_and(|last| Some(&last.hash) == current_hash.as_ref());
        let (bytes, stamp) = match (&self.item.content, current) {
            (_, ExistingEntry::Nothing) => return Ok(write(Vec::new())),
            (SeedContent::Directory, ExistingEntry::Directory) => return Ok(SeedDecision::default()),
            (SeedContent::Symlink(_), _) if host_hash == current_hash => return Ok(unchanged()),
            (SeedContent::File { .. } | SeedContent::Settings(..), ExistingEntry::File { bytes, stamp }) => {
                (bytes, stamp)
            }
            _ if is_unedited => return Ok(write(Vec::new())),
            _ => return Err(SeedRefusal::Occupied),
        };
        if host_hash == current_hash {
            let exec_bit_differs = is_unedited && (stamp.mode ^ mode) & 0o100 != 0;
            return Ok(if self.is_exposed(*stamp) || exec_bit_differs { write(Vec::new()) } else { unchanged() });
        }
        // An earlier seed may have sent the file with its secrets. A seed without credentials does not remove them.
        let name = self.item.path.split().1.to_string_lossy();
        let redacted = (is_unedited && !self.has_credentials).then(|| secrets::redact_file(&name, bytes)).flatten();
        let reason = match self.last {
            _ if redacted.as_ref().is_some_and(|current| current.bytes.as_deref().map(hash) == host_hash) => None,
            _ if is_unedited && redacted.is_none() => return Ok(write(Vec::new())),
            Some(last) if !is_unedited => (Some(&last.hash) != host_hash.as_ref()).then_some(KeepReason::Edited),
            None if self.is_credential && stamp.mtime > self.item.stamp.mtime => Some(KeepReason::NewerLogin),
            _ => return Ok(write(vec![KeyPath::new()])),
        };
        let kept = reason.map(|reason| (reason, KeyPath::new())).into_iter().collect();
        Ok(SeedDecision { kept, ..SeedDecision::default() })
    }

    /// Decides for a settings file that parses on both sides. Returns `None` if the merged file would be invalid.
    fn decide_by_key(&self, host: &ConfigDocument, current: &ConfigDocument, stamp: Stamp) -> Option<SeedDecision> {
        let protected = if self.has_credentials { Vec::new() } else { secrets::secret_keys(current, self.profile) };
        let is_newer_login = self.is_credential.then_some(stamp.mtime > self.item.stamp.mtime);
        let rules = MergeRules { profile: self.profile, protected: &protected, is_newer_login };
        let merged = merge::merge(&host.value, &current.value, self.last.and_then(|last| last.keys.as_ref()), &rules);

        let is_whole = merged.edits.iter().any(|edit| edit.path().is_empty());
        let edited = if is_whole { None } else { Some(current.edited(&merged.edits, host)?) };
        // A file that the box has never touched also takes the host's new comments and order.
        let is_untouched = self.last.is_some_and(|last| last.hash == hash(&current.bytes));
        let bytes = match &edited {
            Some(edited) if !(is_untouched && edited.value == host.value) => &edited.bytes,
            _ => &host.bytes,
        };
        let mode = if self.item.is_private { self.restrict_mode(stamp.mode) } else { stamp.mode & 0o777 };
        let needs_write = *bytes != current.bytes || self.is_exposed(stamp);
        let write = needs_write.then(|| SeedWrite { bytes: Some(bytes.clone()), mode, replaced: merged.replaced });
        let record = SeedRecord { hash: hash(&host.bytes), keys: Some(merged.sent) };
        Some(SeedDecision { write, record: Some(record), kept: merged.kept })
    }

    /// Adjusts a mode so that the owner can write the item and no one else can. Others cannot read a private item.
    fn restrict_mode(&self, mode: u16) -> u16 {
        (mode | 0o600) & if self.item.is_private { 0o700 } else { 0o755 }
    }

    /// Whether the item is private, and its file in the box is open to its group or to others.
    fn is_exposed(&self, current: Stamp) -> bool {
        self.item.is_private && current.mode & 0o077 != 0
    }
}
