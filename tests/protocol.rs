//! Pins the messages of the protocol to its version.
//!
//! Images carry older binaries than hosts do, and a host uses the box's own boxhome if the versions are equal. postcard
//! encodes by position, so a changed message under the same version would be misread without an error. The fixture
//! holds the shape of every type that is both serialized and deserialized, which includes every message.

use std::fs;
use std::path::Path;

use boxhome::Code;
use regex::Regex;

const TOP: &str = env!("CARGO_MANIFEST_DIR");

fn read_sources(dir: &Path) -> String {
    let read = |path: &Path| match path.extension() {
        _ if path.file_stem().unwrap() == "tests" => String::new(),
        None if path.is_dir() => read_sources(path),
        Some(extension) if extension == "rs" => fs::read_to_string(path).unwrap(),
        _ => String::new(),
    };
    fs::read_dir(dir).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

/// One line for each type: its serde attributes, and the types of its fields and variants in order.
fn shapes(source: &str) -> Vec<String> {
    let item = Regex::new(r"(?m)^#\[derive\((.*)\)\]\n((?:#\[.*\n)*(?:.*[;}]\n|.*\n(?:(?: .*)?\n)*\}\n))").unwrap();
    // None of these changes the encoding: comments, other attributes, visibility, and the names of fields.
    let noise =
        Regex::new(r"//.*|#\[(cfg_attr|non_exhaustive|default|doc|error).*|pub(\(\w+\))? |\b[a-z_0-9]+: ").unwrap();
    let is_sent = |derives: &str, body: &str| {
        derives.contains("Deserialize") && (derives.contains("Serialize,") || body.contains("try_from"))
    };
    let shape =
        |body: &str| noise.replace_all(body, "").split_whitespace().collect::<Vec<_>>().join(" ").replace(", }", " }");
    let mut shapes: Vec<_> = item
        .captures_iter(source)
        .filter(|found| is_sent(&found[1], &found[2]))
        .map(|found| shape(&found[2]))
        .collect();
    shapes.sort();
    shapes
}

#[test]
fn the_messages_are_those_of_the_protocols_version() {
    let mut lines =
        shapes(&(read_sources(&Path::new(TOP).join("src")) + &read_sources(&Path::new(TOP).join("crates"))));
    // A macro defines this one. Codes are sent by their position.
    lines
        .push(format!("enum Code {{ {} }}", Code::ALL.iter().map(|code| code.as_str()).collect::<Vec<_>>().join(", ")));
    let (found, version) = (lines.join("\n") + "\n", boxhome_protocol::VERSION);

    let fixture = format!("{TOP}/tests/fixtures/protocol-v{version}.txt");
    let Ok(pinned) = fs::read_to_string(&fixture) else {
        fs::write(&fixture, found).unwrap();
        panic!("version {version} had no fixture, and now has: commit {fixture}, and delete the one before");
    };
    let changed: Vec<_> = lines.iter().filter(|line| !pinned.lines().any(|old| old == *line)).collect();
    assert!(found == pinned, "raise VERSION in crates/protocol/src/frame.rs, since these have changed: {changed:#?}");
}

#[test]
fn a_shape_changes_with_the_encoding_and_not_with_names_of_fields_or_comments() {
    let shape = |body: &str| shapes(&format!("#[derive(Serialize, Deserialize)]\n{body}\n"));
    let original = shape("pub struct A {\n    /// One.\n    pub one: u8,\n\n    two: Vec<B>,\n}");
    assert_eq!(original, ["struct A { u8, Vec<B> }"]);
    assert_eq!(original, shape("struct A {\n    first: u8,\n    second: Vec<B>,\n}"));
    assert_ne!(original, shape("struct A {\n    two: Vec<B>,\n    one: u8,\n}"));
    assert_ne!(original, shape("struct A {\n    #[serde(skip)]\n    one: u8,\n    two: Vec<B>,\n}"));
    assert_ne!(shape("enum E {\n    X,\n    Y(u8),\n}"), shape("enum E {\n    Y(u8),\n    X,\n}"));
}
