//! Redacts the secrets in a file and leaves the rest of it unchanged. Nothing here touches the disk.

mod heuristics;
mod settings;
#[cfg(test)]
mod tests;
mod text;

use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::escape;

pub use self::heuristics::MASK;
use self::text::{SecretMatch, TextContext, masked};
use super::document::{ConfigDocument, KeyPath, KeyStep, dotted};

/// The result of redacting a file that held secrets.
#[derive(Debug)]
pub struct Redacted {
    /// The redacted content, or `None` if the file would be useless without its secrets and must be left out.
    pub bytes: Option<Vec<u8>>,
    /// The key or line of each secret, for messages. A value is never shown.
    pub locations: Vec<String>,
}

/// Redacts a file of unknown format. Returns `None` if it holds no secret.
pub fn redact_file(name: &str, bytes: &[u8]) -> Option<Redacted> {
    if bytes.contains(&0) {
        let is_utf16 = bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff");
        let found = if is_utf16 {
            text::find(&bytes.iter().copied().filter(|&byte| byte != 0).collect::<Vec<_>>(), TextContext::Document)
        } else {
            text::find_known_formats(bytes)
        };
        return (!found.is_empty()).then(|| Redacted { bytes: None, locations: Vec::new() });
    }
    // A file such as `token.txt` may hold nothing but the secret.
    let has_secret_name = heuristics::classify_name(name.trim_end_matches(".txt")).suggests_secret();
    if has_secret_name && str::from_utf8(bytes).is_ok_and(|content| heuristics::is_opaque(content.trim(), 12)) {
        return Some(Redacted { bytes: None, locations: Vec::new() });
    }
    let found = text::find(bytes, TextContext::Document);
    let locations = line_labels(bytes, &found);
    (!found.is_empty()).then(|| Redacted { bytes: Some(text::replace(bytes, &found)), locations })
}

/// Redacts a settings file and keeps it valid. Returns `None` if it holds no secret.
pub fn redact_settings(document: &ConfigDocument, profile: &Profile) -> Option<Redacted> {
    let edits = settings::edits(&document.value, profile);
    let mut locations: Vec<_> = edits.iter().map(|edit| key_name(edit.path())).collect();
    let bytes = document.edited(&edits, document).map(|edited| {
        let found = in_comments(&edited);
        if !found.is_empty() {
            // Report the line numbers of the original file, since removing keys shifts them.
            locations.extend(line_labels(&document.bytes, &in_comments(document)));
        }
        text::replace(&edited.bytes, &found)
    });
    (bytes.as_deref() != Some(&document.bytes[..])).then_some(Redacted { bytes, locations })
}

/// Whether a value that is really used, such as a command line, holds a secret and does not only say where one is.
pub fn has_secret(value: &str) -> bool {
    !text::find(value.as_bytes(), TextContext::Setting).is_empty()
}

/// Returns a message without the secrets in it.
pub fn masked_text(message: &str) -> String {
    let found = text::find(message.as_bytes(), TextContext::Document);
    String::from_utf8_lossy(&text::replace(message.as_bytes(), &found)).into()
}

/// Returns the keys of a settings file whose values are or contain secrets.
pub fn secret_keys(document: &ConfigDocument, profile: &Profile) -> Vec<KeyPath> {
    settings::edits(&document.value, profile).iter().map(|edit| edit.path().to_vec()).collect()
}

/// Formats a key for a message, with secrets masked. A key can hold one, as git's `url.ADDRESS.insteadOf` does.
pub fn key_name(path: &[KeyStep]) -> String {
    let shown = |step: &KeyStep| match step {
        KeyStep::Key(key) => {
            let found = text::find(key.as_bytes(), TextContext::Setting);
            let mask = |secret: SecretMatch| {
                let is_userinfo = key.as_bytes()[secret.range.clone()].ends_with(b"@");
                masked(secret.range.start..secret.range.end - usize::from(is_userinfo))
            };
            let masks: Vec<_> = found.into_iter().map(mask).collect();
            KeyStep::Key(String::from_utf8_lossy(&text::replace(key.as_bytes(), &masks)).into())
        }
        index => index.clone(),
    };
    let name = dotted(&path.iter().map(shown).collect::<Vec<_>>());
    // A format such as git's has a list for every key, which mostly holds one value.
    format!("`{}`", escape(name.strip_suffix("[0]").filter(|_| path.len() == 2).unwrap_or(&name)))
}

/// Finds the secrets in comments, and in the other parts of a file that its keys do not represent.
fn in_comments(document: &ConfigDocument) -> Vec<SecretMatch> {
    let bytes = &document.bytes;
    let mut hidden = vec![b'\n'; bytes.len()];
    for range in document.hidden_ranges() {
        hidden[range.clone()].copy_from_slice(&bytes[range]);
    }
    text::find(&hidden, TextContext::Document)
}

fn line_labels(bytes: &[u8], found: &[SecretMatch]) -> Vec<String> {
    let (mut line, mut offset, mut locations) = (1, 0, Vec::new());
    for secret in found {
        line += bytes[offset..secret.range.start].iter().filter(|&&byte| byte == b'\n').count();
        offset = secret.range.start;
        locations.push(format!("line {line}"));
    }
    locations.dedup();
    locations
}
