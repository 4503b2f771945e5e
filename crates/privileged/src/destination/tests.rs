//! The entry writer in a temporary directory. It writes for this process's own user, so it needs no privileges.
#![allow(clippy::disallowed_methods)]

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};

use boxhome_fs::{AbsPath, Handle, Stamp};
use tempfile::TempDir;

use super::{EntryWriter, NewEntry};
use crate::identity;

const SECOND: i64 = 1_000_000_000;

fn writer(names: &[&str], protected: &[&str]) -> (TempDir, EntryWriter) {
    let dir = TempDir::new().unwrap();
    let handle = Handle::open_physical(&AbsPath::new(dir.path().canonicalize().unwrap()).unwrap()).unwrap();
    let owned = |names: &[&str]| names.iter().map(OsString::from).collect();
    (dir, EntryWriter::new(handle, &identity::current(), owned(names), owned(protected)))
}

fn entry<'a>(writer: &'a EntryWriter, name: &str) -> NewEntry<'a> {
    writer.entry(name.as_ref()).unwrap().ok().unwrap()
}

fn write(entry: &NewEntry<'_>, data: &str, hole: u64, mode: u16) -> io::Result<u64> {
    let mut file = entry.create_file(mode)?;
    file.append(data.as_bytes())?;
    file.append_hole(hole);
    file.finish(Stamp { mode, mtime: 7 * SECOND }, |what, error| panic!("{what}: {error}"))?;
    file.publish()
}

fn names(dir: &TempDir) -> Vec<OsString> {
    let mut names: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    names
}

#[test]
fn only_admitted_names_can_be_written() {
    let (_dir, writer) = writer(&["a"], &[]);
    for name in ["b", "", ".", "..", "a/b", "../a"] {
        assert!(writer.entry(name.as_ref()).is_none(), "{name}");
    }
}

#[test]
fn a_file_gets_its_size_and_time_and_never_a_setuid_bit() {
    let (dir, writer) = writer(&["a"], &[]);
    assert_eq!(write(&entry(&writer, "a"), "xy", 3, 0o6777).unwrap(), 5);
    let written = fs::metadata(dir.path().join("a")).unwrap();
    assert_eq!((written.mode() & 0o7777, written.mtime()), (0o777, 7));
    assert_eq!(fs::read(dir.path().join("a")).unwrap(), b"xy\0\0\0");
}

#[test]
fn an_unfinished_file_leaves_nothing() {
    let (dir, writer) = writer(&["a"], &[]);
    entry(&writer, "a").create_file(0o644).unwrap().append(b"half").unwrap();
    assert!(names(&dir).is_empty());
}

#[test]
fn nothing_is_changed_through_a_symlink_or_a_hard_link() {
    let (dir, writer) = writer(&["hard", "soft"], &[]);
    let canary = dir.path().join("canary");
    fs::write(&canary, "safe").unwrap();
    fs::hard_link(&canary, dir.path().join("hard")).unwrap();
    symlink("canary", dir.path().join("soft")).unwrap();
    for name in ["hard", "soft"] {
        entry(&writer, name).update_mtime(SECOND).unwrap();
        write(&entry(&writer, name), "new", 0, 0o644).unwrap();
    }
    assert_eq!(fs::read(&canary).unwrap(), b"safe");
    assert_ne!(fs::metadata(&canary).unwrap().mtime(), 1);
}

#[test]
fn a_symlink_replaces_a_file_and_nothing_replaces_a_directory() {
    let (dir, writer) = writer(&["dir", "file"], &[]);
    fs::create_dir(dir.path().join("dir")).unwrap();
    fs::write(dir.path().join("file"), "").unwrap();
    entry(&writer, "file").create_symlink(b"../x", 0).unwrap();
    assert_eq!(fs::read_link(dir.path().join("file")).unwrap().as_os_str(), "../x");
    assert_eq!(entry(&writer, "dir").create_symlink(b"x", 0).unwrap_err().kind(), ErrorKind::IsADirectory);
    assert_eq!(write(&entry(&writer, "dir"), "", 0, 0o644).unwrap_err().kind(), ErrorKind::IsADirectory);
    assert_eq!(names(&dir), ["dir", "file"]);
}

#[test]
fn old_sidecars_are_removed_unless_one_is_protected() {
    let (dir, writer) = writer(&["a", "b"], &["b-journal"]);
    for name in ["a-shm", "a-wal", "b-journal", "b-wal"] {
        fs::write(dir.path().join(name), "").unwrap();
    }
    entry(&writer, "a").remove_sidecars(|name| name == "a-shm").unwrap();
    assert!(entry(&writer, "b").remove_sidecars(|_| false).is_err());
    assert_eq!(names(&dir), ["a-shm", "b-journal", "b-wal"]);
}
