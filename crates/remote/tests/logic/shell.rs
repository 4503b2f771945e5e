//! The lines and quoting between the host and a shell, and the functions of `tar.sh`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::{fs, io};

use boxhome_fs::{AbsPath, FileKind, RelPath};
use boxhome_remote::shell::{quote_word, read_line};
use boxhome_remote::tar::{TarHazards, TarShell};

use crate::route::route;

fn local_shell() -> TarShell {
    let route = route(&["cmd:local"], Some(r#"sh -c 'exec "$@"'"#)).unwrap();
    TarShell::open(&route, None).unwrap().unwrap()
}

#[test]
fn a_quoted_word_reaches_the_shell_unchanged() {
    for word in [&b""[..], b"a b", b"it's", b"$HOME `id` \\ \"", b"two\nlines", b"\xff*"] {
        let script = [b"printf %s ", &quote_word(OsStr::from_bytes(word))[..]].concat();
        assert_eq!(Command::new("sh").arg("-c").arg(OsStr::from_bytes(&script)).output().unwrap().stdout, word);
    }
}

#[test]
fn only_whole_lines_with_the_prefix_are_read() {
    let mut input = &b"motd boxhome: no\nboxhome: ids 1 2\nboxhome: cut"[..];
    let line = read_line(&mut input).unwrap();
    assert_eq!((line.tag.as_str(), line.rest().as_str()), ("ids", "1 2"));
    assert_eq!(read_line(&mut input).err().unwrap().kind(), io::ErrorKind::UnexpectedEof);
}

#[test]
fn endless_output_is_an_error() {
    assert!(read_line(io::repeat(b'\n')).err().unwrap().to_string().contains("without end"));
}

#[test]
fn the_shell_describes_each_kind_of_entry() {
    let dir = tempfile::tempdir().unwrap();
    let top = AbsPath::new(dir.path()).unwrap();
    fs::write(top.join("it's a file"), "").unwrap();
    symlink(".", top.join("to-dir")).unwrap();
    symlink("nothing", top.join("dangling")).unwrap();
    let mut shell = local_shell();
    for (name, is_symlink, kind) in [
        (".", false, Some(FileKind::Dir)),
        ("it's a file", false, Some(FileKind::File)),
        ("to-dir", true, Some(FileKind::Dir)),
        ("dangling", true, None),
        ("nothing", false, None),
    ] {
        let entry = shell.stat(&top.join(name)).unwrap();
        assert_eq!((entry.is_symlink, entry.kind), (is_symlink, kind), "{name}");
    }
}

#[test]
fn the_shell_finds_symlinks_and_databases_in_use() {
    let dir = tempfile::tempdir().unwrap();
    let top = AbsPath::new(dir.path()).unwrap();
    fs::create_dir(top.join("sub")).unwrap();
    symlink("..", top.join("sub/two\nlines")).unwrap();
    symlink("sub", top.join(".hidden")).unwrap();
    for name in ["open.db", "open.db-wal", "closed.db"] {
        fs::write(top.join(name), "SQLite format 3\0").unwrap();
    }
    let mut hazards = TarHazards::default();
    local_shell().find_hazards(&top, &RelPath::default(), &mut hazards).unwrap();
    let paths =
        |names: &[&str]| names.iter().map(|name| RelPath::new(name.as_bytes()).unwrap()).collect::<HashSet<_>>();
    assert_eq!((hazards.symlinks, hazards.databases), (paths(&["sub/two\nlines", ".hidden"]), paths(&["open.db"])));
}
