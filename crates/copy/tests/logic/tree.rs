//! The tree reader and the tree writer, in a temporary directory.

use std::fs;
use std::os::unix::fs::{self as unix, FileExt, MetadataExt};

use boxhome_copy::{Chunk, ContentEnd, CopyAction, CopyRules, Entry, EntryKind, Sink};
use boxhome_fs::{Code, Stamp};

use crate::support::*;

fn deleting() -> CopyRules {
    CopyRules { delete: true, ..CopyRules::default() }
}

#[test]
fn a_directory_is_listed_before_its_sorted_files_and_then_its_subdirectories() {
    let scratch = Scratch::with(&["from/z", "from/b/y", "from/a/sub/x", "from/a/z", "from/c"]);
    let mut sink = Recorder::default();
    scratch.send(&mut sink, &CopyRules::default());
    assert_eq!(sink.paths(), ["", "c", "z", "a", "a/z", "a/sub", "a/sub/x", "b", "b/y"]);
}

#[test]
fn the_reader_follows_no_symlink_and_sends_hard_linked_content_once() {
    let scratch = Scratch::with(&["from/a", "outside/secret"]);
    fs::hard_link(scratch.path("from/a"), scratch.path("from/b")).unwrap();
    unix::symlink("../outside", scratch.path("from/c")).unwrap();
    let mut sink = Recorder::default();
    scratch.send(&mut sink, &CopyRules::default());
    assert_eq!(sink.paths(), ["", "a", "b", "c"]);
    assert!(matches!(&sink.entries[2].0.kind, EntryKind::HardLink(original) if original.path == rel("a")));
    assert!(matches!(&sink.entries[3].0.kind, EntryKind::Symlink(target) if target == b"../outside"));
}

#[test]
fn a_sparse_file_is_read_with_its_holes_in_place() {
    let scratch = Scratch::with(&[]);
    let sparse = fs::File::create(scratch.path("from/sparse")).unwrap();
    sparse.set_len(3 << 20).unwrap();
    for offset in [1 << 20, (2 << 20) - 1] {
        sparse.write_all_at(CONTENT, offset).unwrap();
    }
    assert!(scratch.copy(&CopyRules::default()).is_success());
    assert!(fs::read(scratch.path("to/sparse")).unwrap() == fs::read(scratch.path("from/sparse")).unwrap());
}

#[test]
fn a_second_copy_writes_only_what_changed_even_at_the_same_size_and_mtime() {
    let scratch = Scratch::with(&["from/a", "from/dir/b"]);
    assert_eq!(scratch.copy(&CopyRules::default()).files, 2);
    let mtime = fs::metadata(scratch.path("from/a")).unwrap().modified().unwrap();
    fs::write(scratch.path("from/a"), "edited").unwrap();
    fs::File::options().write(true).open(scratch.path("from/a")).unwrap().set_modified(mtime).unwrap();
    let second = scratch.copy(&CopyRules::default());
    assert_eq!((second.files, second.unchanged), (1, 1));
    assert_eq!(scratch.read("to/a").unwrap(), "edited");
}

#[test]
fn delete_removes_extra_entries_but_not_excluded_or_protected_ones() {
    let scratch = Scratch::with(&["from/a", "to/old/deep/x", "to/logs/kept.log", "to/policy"]);
    let rules = CopyRules { excludes: vec!["*.log".into()], ..deleting() };
    let result = scratch.send(&mut scratch.writer(rules.clone(), &["policy"]), &rules);
    assert_eq!(result.deleted, 3);
    assert!(!scratch.path("to/old").exists());
    assert!(["to/a", "to/logs/kept.log", "to/policy"].iter().all(|name| scratch.read(name).is_some()));
}

#[test]
fn an_incomplete_stream_deletes_nothing() {
    let scratch = Scratch::with(&["to/old"]);
    assert_eq!(scratch.writer(deleting(), &[]).finish(false).deleted, 0);
    assert!(scratch.read("to/old").is_some());
}

#[test]
fn a_dry_run_lists_its_changes_and_makes_none() {
    let scratch = Scratch::with(&["from/new", "to/old"]);
    let result = scratch.copy(&CopyRules { dry_run: true, ..deleting() });
    let planned: Vec<_> = result.planned.iter().map(|(action, path)| (*action, path.to_path_buf())).collect();
    assert_eq!(planned, [(CopyAction::Write, scratch.path("to/new")), (CopyAction::Delete, scratch.path("to/old"))]);
    assert_eq!((result.files, result.bytes, result.deleted), (1, 8, 1));
    assert!(scratch.read("to/new").is_none() && scratch.read("to/old").is_some());
}

#[test]
fn a_file_replaces_a_full_directory_only_with_delete() {
    let scratch = Scratch::with(&["from/name", "to/name/inside"]);
    assert_eq!(codes(&scratch.copy(&CopyRules::default())), [Code::WrongType]);
    assert!(scratch.read("to/name/inside").is_some());
    assert!(scratch.copy(&deleting()).is_success());
    assert_eq!(scratch.read("to/name").unwrap(), "from/name");
}

#[test]
fn nothing_is_written_through_a_symlink() {
    for dry_run in [false, true] {
        let scratch = Scratch::with(&[]);
        unix::symlink("../from", scratch.path("to/old")).unwrap();
        let entries = [symlink("new", "../from"), file("new/x"), file("old/x")];
        let result = put_all(&mut scratch.writer(CopyRules { dry_run, ..CopyRules::default() }, &[]), &entries);
        assert_eq!(codes(&result), [Code::OutsideLink, Code::UnsafeEntry, Code::UnsafeEntry], "{dry_run}");
        assert!(scratch.read("from/x").is_none());
    }
}

#[test]
fn a_hard_link_may_refer_only_to_a_file_of_the_same_copy() {
    let scratch = Scratch::with(&["to/old"]);
    let entries = [file("a"), hard_link("good", "a"), hard_link("bad", "old")];
    assert_eq!(codes(&put_all(&mut scratch.writer(CopyRules::default(), &[]), &entries)), [Code::UnsafeEntry]);
    assert_eq!(fs::metadata(scratch.path("to/good")).unwrap().nlink(), 2);
    assert!(scratch.read("to/bad").is_none());
}

#[test]
fn a_setuid_bit_is_dropped_with_a_warning() {
    let scratch = Scratch::with(&[]);
    let setuid = Entry { stamp: Stamp { mode: 0o4755, mtime: 0 }, ..file("tool") };
    assert_eq!(codes(&put_all(&mut scratch.writer(CopyRules::default(), &[]), &[setuid])), [Code::SkippedPrivileged]);
    assert_eq!(fs::metadata(scratch.path("to/tool")).unwrap().mode() & 0o7777, 0o755);
}

#[test]
fn a_file_gets_its_name_only_when_its_content_is_complete() {
    use Chunk::{Data, End, Hole};
    for (chunks, expected) in [
        (vec![Data(b"a"), Hole(2), Data(b"b"), Hole(1)], "a\0\0b\0"),
        (vec![Data(b"a"), End(ContentEnd::Aborted)], "to/x"),
        (vec![Data(b"a"), Hole(2), End(ContentEnd::Aborted)], "to/x"),
    ] {
        let scratch = Scratch::with(&["to/x"]);
        let mut writer = scratch.writer(CopyRules::default(), &[]);
        writer.put(&file("x"), &mut Chunks(chunks.into())).unwrap();
        writer.finish(true);
        assert_eq!(scratch.read("to/x").unwrap(), expected);
        assert_eq!(fs::read_dir(scratch.path("to")).unwrap().count(), 1);
    }
}

#[test]
fn an_open_database_arrives_as_one_file_with_its_commits() {
    let scratch = Scratch::with(&["to/db-wal"]);
    let source = rusqlite::Connection::open(scratch.path("from/db")).unwrap();
    source.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES (7);").unwrap();
    assert!(scratch.copy(&CopyRules::default()).is_success());
    assert_eq!(fs::read_dir(scratch.path("to")).unwrap().count(), 1);
    let copy = rusqlite::Connection::open(scratch.path("to/db")).unwrap();
    assert_eq!(copy.query_row("SELECT x FROM t", [], |row| row.get::<_, i32>(0)).unwrap(), 7);
}
