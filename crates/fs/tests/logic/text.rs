//! Text that is shown to people.

use boxhome_fs::{escape, sanitize, text};

use crate::abs;

#[test]
fn sanitizing_escapes_control_characters_and_leaves_escaped_names_alone() {
    let mut message = format!("{} \x1b[2J", escape("a\\b\n"));
    sanitize(&mut message);
    assert_eq!(message, r"a\\b\n \x1b[2J");
}

#[test]
fn long_names_and_deep_paths_are_shortened() {
    assert_eq!(text::truncated("é".repeat(401)), "é".repeat(400) + "[…]");
    assert_eq!(abs(&"/a".repeat(35)).to_string(), "/a".repeat(35));
    assert_eq!(abs(&"/a".repeat(99)).to_string(), format!("{}/[76 more]{}", "/a".repeat(11), "/a".repeat(12)));
}
