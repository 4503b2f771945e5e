//! Absolute paths, and the escaping of file names for terminals and shells. Names are bytes and need not be UTF-8.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

/// An absolute path with no `.` component and no repeated or trailing slash. `Display` escapes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<u8>", into = "Vec<u8>")]
pub struct AbsPath(PathBuf);

impl AbsPath {
    pub fn root() -> Self {
        Self("/".into())
    }

    /// Normalizes `path`. Returns `None` if it is relative.
    pub fn new(path: impl AsRef<Path>) -> Option<Self> {
        path.as_ref().is_absolute().then(|| Self::root().join(path))
    }

    /// Appends `path`, keeping any `..` because its meaning depends on symlinks. An absolute `path` replaces this one.
    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        let mut joined = self.0.clone();
        joined.extend(path.as_ref().components().filter(|part| *part != Component::CurDir));
        Self(joined)
    }

    pub fn parent(&self) -> Option<Self> {
        self.0.parent().map(|parent| Self(parent.into()))
    }

    /// Returns the longest path that both paths start with.
    pub fn common_ancestor(&self, other: &Self) -> Self {
        let pairs = self.0.components().zip(other.0.components());
        Self(pairs.take_while(|(ours, theirs)| ours == theirs).map(|(part, _)| part).collect())
    }
}

impl Deref for AbsPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for AbsPath {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl From<Vec<u8>> for AbsPath {
    fn from(bytes: Vec<u8>) -> Self {
        Self::root().join(OsString::from_vec(bytes))
    }
}

impl From<AbsPath> for Vec<u8> {
    fn from(path: AbsPath) -> Self {
        path.0.into_os_string().into_vec()
    }
}

impl fmt::Display for AbsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Very deep paths are shortened to keep messages readable. The JSON path fields are never shortened.
        const KEPT_AT_EACH_END: usize = 12;
        let parts: Vec<_> = self.0.components().collect();
        if parts.len() <= 3 * KEPT_AT_EACH_END {
            return f.write_str(&escape(&self.0));
        }
        let head: PathBuf = parts[..KEPT_AT_EACH_END].iter().collect();
        let tail: PathBuf = parts[parts.len() - KEPT_AT_EACH_END..].iter().collect();
        let cut = parts.len() - 2 * KEPT_AT_EACH_END;
        write!(f, "{}/[{cut} more]/{}", escape(head), escape(tail))
    }
}

/// Whether a character moves the cursor, reorders a line or is invisible.
fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Whether a name is UTF-8 that a terminal shows as it is.
pub fn is_printable(name: impl AsRef<OsStr>) -> bool {
    name.as_ref().to_str().is_some_and(|text| !text.contains(is_unprintable))
}

/// Converts a name to text that is safe in a terminal. Different names always give different text.
pub fn escape(name: impl AsRef<OsStr>) -> String {
    let hex = |byte: u8| format!("\\x{byte:02x}");
    let mut text = String::new();
    for chunk in name.as_ref().as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\\' | '\n' | '\r' | '\t' => text.extend(c.escape_default()),
                c if is_unprintable(c) => text.extend(c.to_string().bytes().map(hex)),
                c => text.push(c),
            }
        }
        text.extend(chunk.invalid().iter().copied().map(hex));
    }
    text
}

/// Escapes unprintable characters in untrusted text. Backslashes are kept, so names escaped earlier stay unchanged.
pub fn sanitize(text: &mut String) {
    if text.contains(is_unprintable) {
        *text = text.chars().map(|c| if is_unprintable(c) { escape(c.to_string()) } else { c.into() }).collect();
    }
}

/// Quotes a name as one shell word. Unprintable names use `$'…'`, which is in POSIX.1-2024.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+:,@%".contains(c);
    match word.to_str() {
        Some(text) if !text.is_empty() && text.chars().all(is_plain) => text.into(),
        Some(text) if is_printable(text) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => format!("$'{}'", escape(word).replace('\'', r"\'")),
    }
}

/// Returns the last component as written. Unlike `Path::file_name`, this keeps `.` and `..`.
pub fn last_component(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').find(|part| !part.is_empty()).unwrap_or_default()
}

/// Whether a path can only be a directory, because it ends in `/`, `.` or `..`.
pub fn names_a_dir(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/") || matches!(last_component(path), b"." | b"..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_normalized_but_keep_parent_components() {
        let path = AbsPath::new("//a/./b//../c/").unwrap();
        assert_eq!(path.as_os_str(), "/a/b/../c");
        assert_eq!(AbsPath::root().join("./x").as_os_str(), "/x");
        assert_eq!(AbsPath::new("a"), None);
    }

    #[test]
    fn escaping_leaves_no_control_or_invalid_byte() {
        let name = OsStr::from_bytes(b"a\x1b[2J\n\xff\\ \xc3\xa9\xe2\x80\xae");
        assert_eq!(escape(name), r"a\x1b[2J\n\xff\\ é\xe2\x80\xae");
    }

    #[test]
    fn a_shell_reads_any_quoted_word_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = b"a1 '\"\\$`\n\t!*~-=\x1b\x7f\xc3\xa9\xff";
        let mut word = || (0..random.usize(..6)).map(|_| *random.choice(alphabet).unwrap()).collect();
        let words: Vec<Vec<u8>> = (0..500).map(|_| word()).collect();
        let quoted: Vec<_> = words.iter().map(|word| quote(OsStr::from_bytes(word))).collect();
        let line = format!("printf '%s\\0' {}", quoted.join(" "));
        let printed = std::process::Command::new("bash").args(["-c", &line]).output().unwrap();
        assert_eq!(printed.stdout, [words.join(&0), vec![0]].concat());
    }
}
