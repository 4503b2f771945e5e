//! Where sources go, and which entries are rejected without a look at the disk.

use boxhome_copy::destination::{CopyDestination, apply_protection};
use boxhome_copy::{Placement, SourceInfo, SourceKind};
use boxhome_fs::{Environment, FileKind};

use crate::support::*;

fn place(operand: &str, existing: Option<FileKind>, sources: &[(&str, SourceKind)]) -> Option<Placement> {
    let destination = CopyDestination::new(&Environment::default(), operand.as_ref(), sources.len() > 1).unwrap();
    let sources = sources.iter().map(|&(name, kind)| SourceInfo { name: rel(name), kind }).collect();
    destination.place_sources(existing, &destination.path, sources).ok()
}

#[test]
fn one_source_is_placed_as_by_docker_cp() {
    for (operand, existing, kind, expected) in [
        ("/d", None, SourceKind::File, Some("/d")),
        ("/d", Some(FileKind::File), SourceKind::File, Some("/d")),
        ("/d", Some(FileKind::Dir), SourceKind::File, Some("/d/s")),
        ("/d/", None, SourceKind::File, Some("/d/s")),
        ("/d/", Some(FileKind::File), SourceKind::File, None),
        ("/d", None, SourceKind::Dir, Some("/d")),
        ("/d", Some(FileKind::Dir), SourceKind::Dir, Some("/d/s")),
        ("/d", Some(FileKind::File), SourceKind::Dir, None),
        ("/d", Some(FileKind::Dir), SourceKind::Stream, None),
        ("/d", Some(FileKind::Fifo), SourceKind::File, None),
    ] {
        let path = place(operand, existing, &[("s", kind)]).map(|placed| placed.base.join(&placed.sources[0].name));
        assert_eq!(path, expected.map(abs), "{operand} {existing:?} {kind:?}");
    }
}

#[test]
fn several_sources_go_into_a_directory_under_different_names() {
    let placement = place("/d", None, &[("a", SourceKind::Dir), ("b", SourceKind::File)]).unwrap();
    assert!(placement.base == abs("/d") && !placement.dest_is_copy);
    assert!(place("/d", None, &[("a", SourceKind::Dir), ("a", SourceKind::File)]).is_none());
}

#[test]
fn a_sender_cannot_send_another_kind_than_it_announced() {
    for (kind, entry, is_accepted) in [
        (SourceKind::Dir, dir(""), true),
        (SourceKind::Dir, symlink("x", "/"), true),
        (SourceKind::Dir, symlink("", "/"), false),
        (SourceKind::File, file(""), true),
        (SourceKind::File, file("x"), false),
        (SourceKind::File, symlink("", "/"), false),
        (SourceKind::Symlink, dir(""), false),
    ] {
        let placement = place("/d", Some(FileKind::Dir), &[("s", kind)]).unwrap();
        assert_eq!(placement.rejection(&entry).is_none(), is_accepted, "{kind:?} {entry:?}");
    }
}

#[test]
fn a_protected_path_can_be_neither_written_nor_cut_off() {
    let (mut placement, protected) = (contents_into(abs("/d")), [abs("/d/a/policy")]);
    apply_protection(&mut placement, &abs("/d"), &protected).unwrap();
    for entry in [file("a/policy"), file("a/policy/x"), file("a"), symlink("a", "b")] {
        assert!(placement.rejection(&entry).is_some(), "{entry:?}");
    }
    for entry in [dir("a"), file("a/policy2")] {
        assert!(placement.rejection(&entry).is_none(), "{entry:?}");
    }
    assert!(apply_protection(&mut placement, &abs("/d/a/policy/x"), &protected).is_err());
}
