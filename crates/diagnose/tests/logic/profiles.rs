//! Profiles that are not built in, and what the built-in ones expand to.

use std::fs;

use boxhome_diagnose::contract::{LoadedContract, Selection};
use boxhome_fs::{Error, ErrorCode};

use crate::fixture::Fixture;

fn load(fixture: &Fixture, profile: &str, variables: &str) -> Result<LoadedContract, Error> {
    let selection = Selection { profiles: vec![profile.into()], ..Selection::default() };
    fixture.load("", &format!("HOME=@/home {variables}"), selection)
}

fn load_own(fixture: &Fixture, text: impl AsRef<[u8]>) -> Result<LoadedContract, Error> {
    fs::write(fixture.top.join("tool.toml"), text).unwrap();
    load(fixture, "tool.toml", "")
}

/// The paths that the profiles need, with `@` for the top of the fixture.
fn paths(fixture: &Fixture, loaded: &LoadedContract) -> Vec<String> {
    let needs = loaded.contract.needs.iter().filter(|need| need.tool().is_some());
    needs.map(|need| need.path.to_string().replace(&fixture.top.to_string(), "@")).collect()
}

#[test]
fn a_profile_of_version_1_opens_however_it_was_saved() {
    let fixture = Fixture::new();
    let clean = include_str!("../../../../tests/fixtures/profile-v1.toml");
    for text in [clean.to_owned(), format!("\u{feff}{}", clean.replace('\n', " \r\n\r\n"))] {
        let loaded = load_own(&fixture, text).unwrap();
        assert_eq!(loaded.contract.profiles, ["tool"]);
        assert_eq!(paths(&fixture, &loaded), ["@/home/.tool", "/srv/tool-54321", "@/home/.tool/key"]);
        let tools = loaded.contract.needs.iter().filter_map(|need| need.tool());
        assert_eq!(tools.map(|tool| tool.is_literal_path).collect::<Vec<_>>(), [false, true, false]);
    }
}

#[test]
fn every_built_in_profile_is_valid_as_a_file_and_means_the_same() {
    let fixture = Fixture::new();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/profiles")).unwrap() {
        let file = entry.unwrap().path();
        let own = load(&fixture, file.to_str().unwrap(), "").unwrap();
        let built_in = load(&fixture, file.file_stem().unwrap().to_str().unwrap(), "").unwrap();
        assert_eq!(paths(&fixture, &own), paths(&fixture, &built_in), "{file:?}");
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_key() {
    let fixture = Fixture::new();
    let doubling: String = (0..40).map(|n| format!("p{n} = ['{{p{0}}}', '{{p{0}}}']\n", n + 1)).collect();
    for (text, line, words) in [
        ("title = 'a'\nfoldrs = []", 2, "did you mean `folders`"),
        ("\nfolders = '~/a'", 2, "in `folders`: invalid type"),
        ("folders = [\n'~/a',\n1]", 3, "in `folders`: invalid type"),
        ("folders = [", 1, "not valid TOML"),
        ("future = 1\nversion = 2", 2, "newer boxhome"),
        ("title = \"\\u001b[2J\"", 1, "in `title`"),
        ("programs = ['/bin/sh']", 1, "in `programs`"),
        ("files = ['~/a',\n'a/b']", 2, "in `files`: `a/b` must start with"),
        ("files = ['']", 1, "is empty"),
        ("files = ['$']", 1, "must start with"),
        ("files = ['~//etc']", 1, "`//`"),
        ("files = ['~/../b']", 1, "`..`"),
        ("files = ['~/*']", 1, "not expanded"),
        ("files = ['{stat}']\n[places]\nstate = ['~']", 1, "did you mean `state`"),
        ("[places]\na = ['{b}']\nb = ['$X', '{a}/c']", 2, "in `places.a`: `{b}` leads to the place `b`"),
        ("[places]\na = ['~']\n[macos_places]\na = ['{a}']", 4, "defined by itself"),
        ("files = ['{a}']\n[places]\na = ['{{a}}']", 3, "must start with"),
        (&format!("[places]\n{doubling}p40 = ['$X']"), 2, "more than 64 candidates"),
        ("[[private]]\npath = '~'\nrefused_bits = 1\nnames = ['[a']", 4, "in `private.names`"),
        ("[[private]]\npath = '~'", 1, "refused_bits"),
        ("[[keys]]\nnames = []\nis = 'file'\npattern = '('", 4, "in `keys.pattern`"),
        ("[[keys]]\nnames = []\nis = 'fle'", 3, "did you mean `file`"),
        (&format!("files = {}", "[".repeat(20_000)), 1, "not valid TOML"),
        (&format!("{}a = 1", "a.".repeat(20_000)), 1, "not valid TOML"),
    ] {
        let error = load_own(&fixture, text).err().unwrap_or_else(|| panic!("{text}"));
        assert_eq!(error.code, ErrorCode::BadContract);
        assert!(error.message.contains(&format!("/tool.toml:{line}: ")) && error.message.contains(words), "{error}");
    }
    let many = format!("files = [{}]", "'~/a',".repeat(257));
    for (text, words) in [(&b"\xff"[..], "UTF-8"), (&[b'#'; 70_000], "at most"), (many.as_bytes(), "256 paths")] {
        assert!(load_own(&fixture, text).is_err_and(|error| error.message.contains(words)), "{words}");
    }
}
