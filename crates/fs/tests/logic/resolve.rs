//! Path resolution: symlinks, `..`, and each way that it can end early.

use boxhome_fs::access::resolve::{MAX_SYMLINKS, ResolveEnd};

use crate::abs;
use crate::memory_view::MemoryView;

fn tree() -> MemoryView {
    let mut view = MemoryView::new();
    view.dir("/var", 0, 0o755);
    view.dir("/var/home", 0, 0o755);
    view.file("/var/home/file", 0, 0o644);
    view.symlink("/home", "var/home");
    view.symlink("/var/absolute", "/home/file");
    view.symlink("/dangling", "var/gone");
    view.symlink("/loop", "loop");
    view
}

#[test]
fn symlinks_are_followed_before_a_parent_component_applies() {
    for (path, physical) in
        [("/home/file", "/var/home/file"), ("/var/absolute", "/var/home/file"), ("/home/..", "/var"), ("/../..", "/")]
    {
        let resolution = tree().resolve(path);
        assert!(resolution.is_found(), "{path}");
        assert_eq!(resolution.physical_path(), abs(physical), "{path}");
    }
}

#[test]
fn a_missing_path_differs_from_a_dangling_symlink() {
    let missing = tree().resolve("/home/new/deeper");
    assert!(missing.is_missing() && !missing.names_an_entry());
    assert_eq!(missing.physical_path(), abs("/var/home/new/deeper"));

    let dangling = tree().resolve("/dangling");
    let ResolveEnd::Missing { dangling: Some(step) } = dangling.end else { panic!("{dangling:?}") };
    assert_eq!(dangling.path_of(step), abs("/dangling"));
    assert!(dangling.names_an_entry());
}

#[test]
fn a_loop_or_a_file_on_the_way_ends_the_resolution() {
    assert!(matches!(tree().resolve("/loop/x").end, ResolveEnd::Loop(1)));
    assert!(matches!(tree().resolve("/home/file/x").end, ResolveEnd::NotDir));
}

#[test]
fn a_chain_may_have_as_many_symlinks_as_the_kernel_allows() {
    let mut view = MemoryView::new();
    view.file("/0", 0, 0o644);
    for length in 1..=MAX_SYMLINKS + 1 {
        view.symlink(&format!("/{length}"), &(length - 1).to_string());
        assert_eq!(view.resolve(&format!("/{length}")).is_found(), length <= MAX_SYMLINKS, "{length}");
    }
}
