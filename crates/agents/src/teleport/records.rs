//! Reads transcripts, which are JSON records, one per line, and makes the records that boxhome adds to them.
//!
//! A receiver ends a transcript with *local records*, which tell its agent the new directory and this side's
//! permissions. While they are the last records they are no part of the conversation: they are not compared or sent,
//! and the next teleport replaces them. Once the agent has written after them, they travel like any other record.

use std::io::{self, BufRead, Read};
use std::time::SystemTime;

use boxhome_fs::now_nanos;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::bytes::FileBytes;
use crate::pattern::{Regex, pattern};

/// The size limit for a record that is held in memory. Records that are only copied may have any length.
pub const MAX_RECORD_BYTES: u64 = 4 << 20;
const FIRST_CHUNK_BYTES: u64 = 256;
const SCAN_CHUNK_BYTES: u64 = 64 * 1024;
const MAX_SEARCH_BYTES: u64 = 64 << 20;
/// How much of an overlong line is kept between reads. It exceeds the length of any match that `scan` looks for.
const OVERLAP_BYTES: usize = 64;
/// The key comes last because Claude Code recognizes the records of a large transcript by their first key.
const LOCAL_RECORD_END: &str = ",\"boxhome\":1}\n";

/// Returns the offset of the last `needle`, searching at most `max_distance` bytes back.
fn find_last(bytes: &FileBytes, needle: &[u8], max_distance: u64) -> io::Result<Option<u64>> {
    let mut upper = bytes.length();
    let limit = upper.saturating_sub(max_distance);
    // The reads start small, since a transcript may end in any number of short local records.
    let mut step = FIRST_CHUNK_BYTES;
    while upper > limit {
        let lower = upper.saturating_sub(step);
        step = SCAN_CHUNK_BYTES.min(step * 2);
        let chunk = bytes.slice(lower, upper + needle.len() as u64 - 1).to_vec()?;
        if chunk.contains(&needle[0])
            && let Some(at) = chunk.windows(needle.len()).rposition(|part| part[0] == needle[0] && part == needle)
        {
            return Ok(Some(lower + at as u64));
        }
        upper = lower;
    }
    Ok(None)
}

/// Whether `needle` occurs near the end.
pub fn mentions(bytes: &FileBytes, needle: &str) -> bool {
    find_last(bytes, needle.as_bytes(), MAX_SEARCH_BYTES).is_ok_and(|found| found.is_some())
}

pub fn line_start(bytes: &FileBytes, within: u64) -> io::Result<u64> {
    Ok(find_last(&bytes.slice(0, within), b"\n", u64::MAX)?.map_or(0, |at| at + 1))
}

pub fn ends_with(bytes: &FileBytes, end: &str) -> io::Result<bool> {
    Ok(bytes.after(bytes.length().saturating_sub(end.len() as u64)).to_vec()? == end.as_bytes())
}

/// Returns the length of a transcript, not counting a last record that is still being written.
pub fn complete_length(bytes: &FileBytes) -> io::Result<u64> {
    let start = line_start(bytes, bytes.length())?;
    let mut rest = bytes.after(start).buffered();
    let is_whole = rest.fill_buf()?.starts_with(b"{") && serde_json::from_reader::<_, IgnoredAny>(rest).is_ok();
    Ok(if is_whole { bytes.length() } else { start })
}

/// Returns the length of a complete transcript without the local records at its end.
pub fn length_before_local_records(bytes: &FileBytes) -> io::Result<u64> {
    let mut length = bytes.length();
    while ends_with(&bytes.slice(0, length), LOCAL_RECORD_END)? {
        length = line_start(bytes, length - 1)?;
    }
    Ok(length)
}

/// Whether the last record is a local one, or would be with a newline after it. No sender's transcript ends so unless a
/// fork builds on that record.
pub fn ends_in_local_record(bytes: &FileBytes) -> io::Result<bool> {
    Ok(ends_with(bytes, LOCAL_RECORD_END)? || ends_with(bytes, LOCAL_RECORD_END.trim_end())?)
}

pub fn is_local(record: &Value) -> bool {
    record["boxhome"] == 1
}

/// Whether a transcript has been moved, as far as its end shows.
pub fn has_local_records(bytes: &FileBytes) -> bool {
    mentions(bytes, LOCAL_RECORD_END)
}

pub fn parse<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)).ok()
}

/// Returns the first line, with its newline.
pub fn first_line(from: impl Read) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    io::BufReader::new(from.take(MAX_RECORD_BYTES)).read_until(b'\n', &mut line).map(|_| line)
}

pub fn first_record<T: DeserializeOwned>(from: impl Read) -> Option<T> {
    parse(&first_line(from).ok()?)
}

/// Parses the JSON value that the bytes begin with. Only the fields of `T` are held in memory.
pub fn first_value<T: DeserializeOwned>(bytes: &FileBytes) -> Option<T> {
    serde_json::Deserializer::from_reader(bytes.slice(0, MAX_SEARCH_BYTES).buffered()).into_iter().next()?.ok()
}

pub fn last_record<T: DeserializeOwned>(bytes: &FileBytes) -> Option<T> {
    first_value(&bytes.after(line_start(bytes, bytes.length().checked_sub(1)?).ok()?))
}

/// Returns the bytes from the last record that contains `needle` on, if there is one near the end.
pub fn from_last_record_with(bytes: &FileBytes, needle: &str) -> Option<FileBytes> {
    let at = find_last(bytes, needle.as_bytes(), MAX_SEARCH_BYTES).ok()??;
    Some(bytes.after(line_start(bytes, at).ok()?))
}

/// Parses the last record that contains `needle`, if there is one near the end.
pub fn last_record_with<T: DeserializeOwned>(bytes: &FileBytes, needle: &str) -> Option<T> {
    first_value(&from_last_record_with(bytes, needle)?)
}

/// Returns a pattern for the records that may hold one of `words` as a key or a value. It also matches the `\u` escape
/// of a letter, with which a hostile transcript could spell any word. Inside a string, either would follow a backslash.
pub fn word_pattern(words: &str) -> Regex {
    pattern(&format!(r#"[^\\](?:"(?:{words})"|\\u00(?:[4-7]|2[dDeE]))"#))
}

/// A record that `scan` found.
pub struct ScannedRecord<'a> {
    pub offset: u64,
    pub length: u64,
    /// Its text, or `None` if it is too long to hold.
    pub line: Option<&'a [u8]>,
}

impl ScannedRecord<'_> {
    /// A check has to assume the worst of `None`, since an agent may be able to parse what cannot be parsed here.
    pub fn value(&self) -> Option<Value> {
        parse(self.line?)
    }
}

/// Calls `visit` with each record that matches `wanted`.
pub fn scan(bytes: &FileBytes, wanted: &Regex, mut visit: impl FnMut(ScannedRecord<'_>)) -> io::Result<()> {
    let mut reader = io::BufReader::with_capacity(SCAN_CHUNK_BYTES as usize, bytes.clone());
    let (mut line, mut position) = (Vec::new(), 0);
    while !reader.fill_buf()?.is_empty() {
        let (offset, mut is_match, mut is_whole) = (position, false, true);
        line.clear();
        loop {
            let length = reader.by_ref().take(MAX_RECORD_BYTES).read_until(b'\n', &mut line)? as u64;
            position += length;
            is_match = is_match || (line.contains(&b'"') || line.contains(&b'\\')) && wanted.is_match(&line);
            if length < MAX_RECORD_BYTES || line.ends_with(b"\n") {
                break;
            }
            is_whole = false;
            line.drain(..line.len() - OVERLAP_BYTES);
        }
        if is_match {
            visit(ScannedRecord { offset, length: position - offset, line: is_whole.then_some(&line) });
        }
    }
    Ok(())
}

/// Returns the line of a local record. Its fields keep their order, and those whose value is null are left out.
pub fn local_record(fields: &[(&str, Value)]) -> String {
    let fields = fields.iter().filter(|(_, value)| !value.is_null());
    let fields: Vec<_> = fields.map(|(key, value)| format!("\"{key}\":{value}")).collect();
    format!("{{{}{LOCAL_RECORD_END}", fields.join(","))
}

pub fn timestamp() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

/// Returns an id in the form of a random UUID. Ids that are made at the same time differ by their `seed`.
pub fn new_uuid(seed: &str) -> String {
    let hex = blake3::hash(format!("{seed} {} {}", now_nanos(), std::process::id()).as_bytes()).to_hex();
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}
