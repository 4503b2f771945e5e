//! Disarms the records of a transcript that no later record can take back.
//!
//! The receiver overwrites one word in each, so that its agent no longer recognizes it. The length stays the same, and
//! both sides compare their copies with that word overwritten, so neither takes the other's for a different one.

use std::io;
use std::sync::LazyLock;

use serde_json::Value;

use super::bytes::FileBytes;
use super::records;
use crate::pattern::Regex;

const MAX_MASKED: usize = 1_000_000;

pub struct MaskRule {
    /// Matches each record that may be one to disarm, however it is spelled.
    pub candidates: LazyLock<Regex>,
    pub applies_to: fn(&Value) -> bool,
    pub word: &'static [u8],
    /// It is as long as `word`.
    pub replacement: &'static [u8],
    /// Whether a box too stores the records disarmed. The host always does.
    pub holds_in_box: bool,
    /// Why a record that could not be disarmed is refused, with a remedy.
    pub refusal: &'static str,
}

impl MaskRule {
    /// Returns the records with the word overwritten. A record that does not parse is taken for one to disarm.
    pub fn apply(&self, bytes: FileBytes) -> io::Result<FileBytes> {
        let mut offsets = Vec::new();
        records::scan(&bytes, &self.candidates, |record| {
            if offsets.len() <= MAX_MASKED && record.value().is_none_or(|value| (self.applies_to)(&value)) {
                let windows = record.line.unwrap_or_default().windows(self.word.len()).zip(record.offset..);
                offsets.extend(windows.filter(|(window, _)| *window == self.word).map(|(_, offset)| offset));
            }
        })?;
        if offsets.len() > MAX_MASKED {
            return Err(io::Error::other(self.refusal));
        }
        Ok(bytes.overwritten(&offsets, self.replacement))
    }

    /// Fails if a record is still armed, because it spells the word with escapes or is too long to hold.
    pub fn check(&self, masked: &FileBytes) -> io::Result<()> {
        let mut is_armed = false;
        records::scan(masked, &self.candidates, |record| {
            is_armed |= record.value().is_none_or(|value| (self.applies_to)(&value));
        })?;
        if is_armed { Err(io::Error::other(self.refusal)) } else { Ok(()) }
    }
}

/// Returns bytes as they are compared with the other side's.
pub fn masked(rule: Option<&MaskRule>, bytes: FileBytes) -> io::Result<FileBytes> {
    match rule {
        Some(rule) => rule.apply(bytes),
        None => Ok(bytes),
    }
}
