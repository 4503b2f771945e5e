//! Handles, the walk, the cursor and staged files, on real temporary directories.

use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Mutex;
use std::{fs, iter};

use boxhome_fs::cursor::DirCursor;
use boxhome_fs::ordered_walk::{OrderedWalk, SortedNames};
use boxhome_fs::staged::{self, StagedFile};
use boxhome_fs::walk::{Visitor, walk};
use boxhome_fs::walk_entry::{WalkEntry, WalkedDir};
use boxhome_fs::{AbsPath, Handle, RelPath};
use tempfile::TempDir;

use crate::rel;

fn temp_dir() -> (TempDir, AbsPath, Handle) {
    let dir = TempDir::new().unwrap();
    let path = AbsPath::new(dir.path().canonicalize().unwrap()).unwrap();
    let handle = Handle::open_physical(&path).unwrap();
    (dir, path, handle)
}

fn names_in(dir: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Records each file when it is visited, and each directory when it is left. It skips directories named `skipped`.
#[derive(Default)]
struct PostOrder(Mutex<Vec<AbsPath>>);

impl Visitor for PostOrder {
    type State = ();

    fn visit_dir(&self, entry: &WalkEntry<'_, ()>, _: &Handle) -> Option<()> {
        (entry.name() != "skipped").then_some(())
    }

    fn visit_file(&self, entry: &WalkEntry<'_, ()>) {
        self.0.lock().unwrap().push(entry.path());
    }

    fn leave_dir(&self, dir: &WalkedDir<()>, _: &Handle) {
        self.0.lock().unwrap().push(dir.path());
    }

    fn unreadable(&self, path: &dyn Fn() -> AbsPath, error: &io::Error) {
        panic!("{}: {error}", path());
    }
}

#[test]
fn a_walk_visits_each_entry_once_and_leaves_a_directory_after_its_entries() {
    let (_dir, root, handle) = temp_dir();
    // The chain is deeper than the number of directories that a thread keeps open.
    let mut paths: Vec<_> = iter::successors(Some(root.clone()), |dir| Some(dir.join("d"))).take(80).collect();
    fs::create_dir_all(paths.last().unwrap()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for name in 0..900 {
        let dir = if name < 600 { &root } else { &paths[random.usize(..80)] };
        let path = dir.join(name.to_string());
        if name % 10 == 0 { fs::create_dir(&path) } else { fs::write(&path, "") }.unwrap();
        paths.push(path);
    }

    let visitor = PostOrder::default();
    assert_eq!(walk(&handle, &root, (), &visitor), paths.len() as u64 - 1);
    let mut visited = visitor.0.into_inner().unwrap();
    for (index, path) in visited.iter().enumerate().filter(|(_, path)| **path != root) {
        assert!(visited[index..].contains(&path.parent().unwrap()), "{path} came after its directory");
    }
    visited.sort();
    paths.sort();
    assert_eq!(visited, paths);
}

#[test]
fn a_walk_enters_no_symlink_and_no_directory_that_the_visitor_declines() {
    let (_dir, root, handle) = temp_dir();
    fs::create_dir_all(root.join("skipped/inside")).unwrap();
    symlink("skipped", root.join("symlink")).unwrap();
    let visitor = PostOrder::default();
    assert_eq!(walk(&handle, &root, (), &visitor), 2);
    assert_eq!(visitor.0.into_inner().unwrap(), [root.join("symlink"), root]);
}

#[test]
fn an_ordered_walk_keeps_its_callers_order_and_leaves_each_directory_below_the_top() {
    let (_dir, root, handle) = temp_dir();
    for dir in ["the/top/b/z", "the/top/b/skipped/inside", "the/top/a-", "the/top/a/y"] {
        fs::create_dir_all(root.join(dir)).unwrap();
    }
    let (mut walk, mut cursor, mut steps) = (OrderedWalk::new(rel("the/top")), DirCursor::new(handle), Vec::new());
    let name = |path: &RelPath| path.split().1.to_str().unwrap().to_owned();
    // Each state is a directory's name, followed by the states of those that were left below it.
    while let Some(path) = walk.next_path_leaving(|dir, state: String, parent| {
        steps.push(format!("leave {}: {state}", name(dir)));
        *parent += &state;
    }) {
        steps.push(format!("{} in {}", name(&path), walk.parent().map_or("nothing", String::as_str)));
        let names = SortedNames::read(cursor.move_to(&path).unwrap()).unwrap();
        if name(&path) != "skipped" {
            walk.enter(&path, names.iter().map(|name| rel(name.to_str().unwrap())).collect(), name(&path));
        }
    }
    let expected = "top in nothing, a in top, y in a, leave y: y, leave a: ay, a- in topay, leave a-: a-, \
                    b in topaya-, skipped in b, z in b, leave z: z, leave b: bz";
    assert_eq!(steps.join(", "), expected);
}

#[test]
fn a_cursor_reaches_any_directory_in_any_order_but_never_through_a_symlink() {
    let (_dir, root, handle) = temp_dir();
    // `d` is a prefix of `dd` as text, but not as a path.
    let dirs: Vec<_> = (0..40).flat_map(|depth| ["d", "dd"].map(|name| "d/".repeat(depth) + name)).collect();
    dirs.iter().for_each(|dir| fs::create_dir(root.join(dir)).unwrap());
    symlink("d", root.join("symlink")).unwrap();

    let (mut cursor, mut random) = (DirCursor::new(handle), fastrand::Rng::with_seed(2));
    for _ in 0..200 {
        let dir = random.choice(&dirs).unwrap();
        let expected = Handle::open_physical(&root.join(dir)).unwrap();
        assert!(cursor.move_to(&rel(dir)).unwrap().inode().is_same(expected.inode()), "{dir}");
    }
    assert_eq!(cursor.move_to(&rel("symlink/d")).unwrap_err().kind(), io::ErrorKind::NotADirectory);
}

#[test]
fn a_name_is_the_only_hard_link_until_there_is_another_or_it_is_replaced() {
    let (_dir, root, handle) = temp_dir();
    let is_only_link = |inode| handle.is_only_link("file".as_ref(), &inode);
    fs::write(root.join("file"), "").unwrap();
    let original = handle.stat_child("file").unwrap();
    assert!(is_only_link(original));
    fs::hard_link(root.join("file"), root.join("second")).unwrap();
    assert!(!is_only_link(original) && !is_only_link(handle.stat_child("file").unwrap()));
    fs::remove_file(root.join("file")).unwrap();
    fs::write(root.join("file"), "").unwrap();
    assert!(!is_only_link(original));
}

#[test]
fn a_staged_file_replaces_its_target_only_when_published() {
    let (_dir, root, handle) = temp_dir();
    for create in [StagedFile::create, StagedFile::create_named] {
        fs::write(root.join("file"), "old").unwrap();
        create(&handle, 0o600).unwrap().file.write_all(b"abandoned").unwrap();
        let mut staged = create(&handle, 0o600).unwrap();
        staged.file.write_all(b"new").unwrap();
        assert_eq!(fs::read(root.join("file")).unwrap(), b"old");
        staged.publish("file".as_ref()).unwrap();
        assert_eq!(fs::read(root.join("file")).unwrap(), b"new");
        assert_eq!(names_in(&root), ["file"]);
    }
}

#[test]
fn only_unlocked_temporary_files_of_other_runs_are_stale() {
    let (_dir, root, handle) = temp_dir();
    let own = staged::temporary_name().into_string().unwrap();
    let (stale, locked) = (".boxhome-0123456789abcdef-1.tmp", ".boxhome-0123456789abcdef-2.tmp");
    let mut kept = vec![own.as_str(), locked, ".boxhome-my-notes.tmp"];
    kept.iter().chain([&stale]).for_each(|name| fs::write(root.join(name), "").unwrap());
    let in_use = fs::File::open(root.join(locked)).unwrap();
    rustix::fs::flock(&in_use, rustix::fs::FlockOperation::LockExclusive).unwrap();

    staged::remove_stale_files(&handle);
    kept.sort();
    assert_eq!(names_in(&root), kept);
}
