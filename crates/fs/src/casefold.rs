//! Compares names as a case-insensitive filesystem does, such as the default on macOS, and detects such filesystems.

use std::borrow::Cow;
use std::ffi::{CString, OsStr};

use unicode_normalization::UnicodeNormalization;

use crate::staged::StagedFile;
use crate::{AbsPath, Handle, RelPath};

/// Folds a path for comparison on a filesystem that ignores case and Unicode normalization.
pub fn fold_path(path: &RelPath) -> String {
    fold(&String::from_utf8_lossy(path.as_bytes()))
}

fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let is_ignorable =
        |c| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let kept = text.nfd().filter(|&c| !is_ignorable(c));
    kept.flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfd().collect()
}

/// Returns a key that is equal for two names that any filesystem might treat as one. FAT also drops trailing dots.
pub fn collision_key(name: &OsStr) -> Cow<'_, str> {
    let is_folded = |text: &&str| text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
    let mut key = name.to_str().filter(is_folded).map_or_else(|| fold(&name.to_string_lossy()).into(), Cow::Borrowed);
    let length = key.trim_end_matches(['.', ' ']).len();
    if (1..key.len()).contains(&length) {
        key.to_mut().truncate(length);
    }
    key
}

/// Whether a directory that is about to be written ignores case. May create a temporary file to have a name to test.
pub fn probe_ignores_case(dir: &Handle) -> Option<bool> {
    test_with_existing_name(dir).or_else(|| {
        let _temporary = StagedFile::create_named(dir, 0o600).ok()?;
        test_with_existing_name(dir)
    })
}

/// Whether the directory at `path` ignores case. If it is missing or has no name to test, its nearest ancestor decides.
pub fn ignores_case_at(path: &AbsPath) -> bool {
    let mut ancestors = std::iter::successors(Some(path.clone()), AbsPath::parent);
    ancestors.find_map(|path| test_with_existing_name(&Handle::open_physical(&path).ok()?)).unwrap_or(false)
}

/// Looks up one of the directory's names with its case swapped. Returns `None` if no name has an ASCII letter.
fn test_with_existing_name(dir: &Handle) -> Option<bool> {
    let listing = dir.open_listing().ok()?;
    let mut names = std::iter::from_fn(|| listing.list_batch().ok()?).flatten().map(|entry| entry.name);
    let name = names.find(|name| name.to_bytes().iter().any(u8::is_ascii_alphabetic))?;
    let swap_case = |byte: &u8| if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { *byte };
    let (other, mut is_listed) = (CString::new(name.to_bytes().iter().map(swap_case).collect::<Vec<_>>()).ok()?, false);
    Some(dir.stat_child(&other).is_ok() && dir.list(|entry| is_listed |= entry.name == other).is_ok() && !is_listed)
}

#[cfg(test)]
mod tests {
    use super::collision_key;

    #[test]
    fn names_that_a_filesystem_may_take_for_one_have_one_key() {
        for (one, other) in [("README", "readme"), ("\u{c9}", "e\u{301}"), ("a.", "A"), ("\u{212a}", "k")] {
            assert_eq!(collision_key(one.as_ref()), collision_key(other.as_ref()));
        }
        assert_ne!(collision_key("\u{e9}".as_ref()), collision_key("e".as_ref()));
    }
}
