//! Splits texts into lines, and compares them.

use gix_imara_diff::{Algorithm, Diff, InternedInput};

use crate::log::LineCounts;

/// A larger file is not compared line by line.
pub const MAX_TEXT_BYTES: u64 = 8 << 20;
/// A text with more lines is not compared either, since each line takes memory however short it is.
const MAX_LINES: usize = 250_000;
/// git takes a file for binary if it has a NUL among this many bytes.
pub const BINARY_PROBE_BYTES: usize = 8000;

pub fn is_binary(content: &[u8]) -> bool {
    content[..content.len().min(BINARY_PROBE_BYTES)].contains(&0)
}

/// Yields the lines of a text, each with its line ending.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

/// Returns a text as git checks it out where it converts line endings.
pub fn with_crlf(text: &[u8]) -> Vec<u8> {
    let mut converted = Vec::with_capacity(text.len());
    for line in lines(text) {
        match line.strip_suffix(b"\n").filter(|rest| !rest.ends_with(b"\r")) {
            Some(rest) => converted.extend(rest.iter().chain(b"\r\n")),
            None => converted.extend(line),
        }
    }
    converted
}

/// Splits two texts into lines and compares them with git's default algorithm. The hunks have yet to be slid into
/// place. Returns `None` if either text is binary or has too many lines.
pub fn compare<'t>(old: &'t [u8], new: &'t [u8]) -> Option<(InternedInput<&'t [u8]>, Diff)> {
    if [old, new].iter().any(|text| is_binary(text) || lines(text).count() > MAX_LINES) {
        return None;
    }
    let mut input = InternedInput::default();
    input.update_before(lines(old));
    input.update_after(lines(new));
    let diff = Diff::compute(Algorithm::Myers, &input);
    Some((input, diff))
}

pub fn count_lines(old: &[u8], new: &[u8]) -> Option<LineCounts> {
    if old.is_empty() || new.is_empty() {
        return Some(LineCounts { added: lines(new).count() as u64, removed: lines(old).count() as u64 });
    }
    let (_, diff) = compare(old, new)?;
    Some(LineCounts { added: diff.count_additions().into(), removed: diff.count_removals().into() })
}
