//! Filesystems that ignore letter case, as a Mac's does.

use std::ffi::CString;

use super::handle::Handle;
use crate::model::entry::RelPath;
use crate::model::name::AbsPath;

/// A name as a filesystem that ignores case compares it.
pub fn folded(path: &RelPath) -> String {
    let is_ignorable =
        |c| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let text = String::from_utf8_lossy(path.as_bytes());
    text.chars().filter(|&c| !is_ignorable(c)).flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// Whether a name in a folder is found in another case too. One with no such name, or none yet, goes by those above it.
pub fn is_ignored_in(path: &AbsPath) -> bool {
    let mut upwards = std::iter::successors(Some(path.clone()), AbsPath::parent);
    upwards.find_map(|path| try_a_name(&Handle::at(&path).ok()?)).unwrap_or(false)
}

fn try_a_name(folder: &Handle) -> Option<bool> {
    let listing = folder.for_listing().ok()?;
    let mut names = std::iter::from_fn(|| listing.list_some().ok()?).flatten().map(|entry| entry.name);
    let name = names.find(|name| name.to_bytes().iter().any(u8::is_ascii_alphabetic))?;
    let swap = |byte: &u8| if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { *byte };
    let (other, mut is_listed) = (CString::new(name.to_bytes().iter().map(swap).collect::<Vec<_>>()).ok()?, false);
    Some(folder.peek(&other).is_ok() && folder.list(|entry| is_listed |= entry.name == other).is_ok() && !is_listed)
}
