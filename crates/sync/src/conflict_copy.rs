//! Names the conflict copies, which hold the box's side of a conflict next to the host's file.

use boxhome_fs::RelPath;

const MARKER: &str = ".boxhome-conflict-";
const MAX_NAME_BYTES: usize = 255;
const MAX_COPIES: usize = 1000;

/// Whether a file name is that of a conflict copy. Such a file is never listed, and so never pushed.
pub fn is_copy(name: &[u8]) -> bool {
    name.windows(MARKER.len()).any(|part| part.eq_ignore_ascii_case(MARKER.as_bytes()))
}

/// Yields the names for a copy of `path`, in the order in which to try them. `label` identifies the box.
pub fn names<'n>(path: &'n RelPath, label: &'n str) -> impl Iterator<Item = RelPath> + 'n {
    (1..=MAX_COPIES).filter_map(move |number| {
        let suffix = if number == 1 { format!("{MARKER}{label}") } else { format!("{MARKER}{label}-{number}") };
        let (dir, name) = path.split();
        let name = name.as_encoded_bytes();
        let mut length = name.len().min(MAX_NAME_BYTES - suffix.len());
        // A long name is not cut in the middle of a character.
        while length > 0 && name.get(length).is_some_and(|byte| byte & 0xc0 == 0x80) {
            length -= 1;
        }
        dir.child(&[&name[..length], suffix.as_bytes()].concat()).ok()
    })
}
