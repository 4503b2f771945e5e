//! Merges a memory file to which a box has only added lines. That is how an index of memories grows, and the host's
//! copy often differs from what the box began with: it has grown too, or `seed` left a secret out of it.

use std::io;

use super::bytes::FileBytes;
use super::document_baseline::is_base;

/// A larger file is not merged.
pub const MAX_MERGED_BYTES: u64 = 1 << 20;

/// Returns where the added lines begin, if a text starts with one of its `bases`.
pub fn start(text: &FileBytes, bases: &[String]) -> Option<u64> {
    let text = (text.length() <= MAX_MERGED_BYTES && !bases.is_empty()).then(|| text.to_vec())?.ok()?;
    let (mut hasher, mut found) = (blake3::Hasher::new(), None);
    for line in str::from_utf8(&text).ok()?.split_inclusive('\n') {
        // The last line of a base may lack its newline.
        let content = line.trim_end_matches(['\r', '\n']);
        for piece in [content, &line[content.len()..]] {
            if is_base(bases, hasher.update(piece.as_bytes()).finalize().into()) {
                found = Some(hasher.count());
            }
        }
    }
    found.filter(|&length| length < text.len() as u64)
}

/// Returns what to put after `ours`. It is empty if the lines are there already, as after a run that was cut.
pub fn missing(ours: &FileBytes, added: &FileBytes) -> io::Result<String> {
    let (ours, added) = (ours.to_vec()?, added.to_vec()?);
    let (ours, added) = (String::from_utf8_lossy(&ours), String::from_utf8_lossy(&added));
    let lines = added.trim_matches(['\r', '\n']);
    if format!("\n{ours}\n").contains(&format!("\n{lines}\n")) {
        return Ok(String::new());
    }
    let is_at_line_start = ours.is_empty() || ours.ends_with('\n') || added.starts_with(['\r', '\n']);
    Ok(format!("{}{added}", if is_at_line_start { "" } else { "\n" }))
}
