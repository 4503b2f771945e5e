//! Finds the causes of denials in a small image, where any owner is possible without root.

use boxhome_fs::access::{Denial, Resolved, Subject};
use boxhome_fs::{AbsPath, Credentials, Gid, Uid, View};
use libc::*;
use tar_core::EntryType::{Directory, Regular, Symlink};

use super::FileAction::{self, *};
use super::{DenialCause, errno_name, find_cause};
use crate::image::ImageView;
use crate::image::tests::{member, stacked};

const CREATE: FileAction = Write { creates: true, reads: false };

/// Returns the cause of a call that failed for uid 1000, and its blocker.
fn explain(action: FileAction, errno: i32, target: &str, source: Option<&str>) -> Option<(DenialCause, String)> {
    let image = stacked(&[&[
        member(Directory, "home", 0o755, 1000, b""),
        member(Regular, "home/file", 0o644, 1000, b""),
        member(Regular, "home/read-only", 0o444, 1000, b""),
        member(Symlink, "home/dangling", 0o777, 1000, b"nowhere"),
        member(Directory, "private", 0o700, 0, b""),
        member(Regular, "private/open", 0o666, 0, b""),
        member(Directory, "tmp", 0o1777, 0, b""),
        member(Regular, "tmp/theirs", 0o666, 7, b""),
    ]])
    .unwrap();
    let view = ImageView::new(&image);
    let ids =
        Credentials { uid: Uid(1000), gid: Gid(1000), groups: vec![], overrides_modes: false, overrides_owners: false };
    let resolve = |path| Resolved::resolve(&view, &AbsPath::root().join(path)).unwrap().resolution;
    let (target, source) = (resolve(target), source.map(resolve));
    let (cause, operand) =
        find_cause(Subject { ids: &ids, map: view.id_map() }, action, errno, &target, source.as_ref())?;
    let blamed = source.filter(|_| operand == super::CallOperand::Source).unwrap_or(target);
    Some((cause, blamed.path_of(cause.step(&blamed, errno)).to_string()))
}

#[test]
fn the_model_names_the_entry_that_is_in_the_way() {
    for (action, errno, target, source, denial, blocker) in [
        (MakeDir, EACCES, "/new", None, Denial::OtherOwner, "/"),
        (Read, EACCES, "/private/open", None, Denial::OtherOwner, "/private"),
        (CREATE, EACCES, "/home/read-only", None, Denial::Mode, "/home/read-only"),
        (CREATE, EACCES, "/tmp/theirs", None, Denial::Sticky, "/tmp"),
        (Chmod, EPERM, "/tmp/theirs", None, Denial::NotOwner, "/tmp/theirs"),
        (Rename, EACCES, "/home/new", Some("/private/open"), Denial::OtherOwner, "/private"),
    ] {
        let Some((DenialCause::Denied(blocked), found)) = explain(action, errno, target, source) else {
            panic!("the model allows {action:?} of {target}");
        };
        assert_eq!((blocked.denial, found.as_str()), (denial, blocker), "{action:?} of {target}");
    }
}

#[test]
fn causes_other_than_permissions() {
    for (action, errno, target, cause) in [
        (CREATE, EACCES, "/home/file", Some(DenialCause::External)),
        (Execute, EACCES, "/home/file", Some(DenialCause::NotExecutable)),
        (Chown, EPERM, "/home/file", Some(DenialCause::NeedsRoot)),
        (CREATE, ETXTBSY, "/home/file", Some(DenialCause::InUse)),
        (MakeDir, EEXIST, "/home/file", Some(DenialCause::BadPath)),
        (MakeDir, EEXIST, "/home/dangling", Some(DenialCause::BadPath)),
        // These calls would have failed with every permission too.
        (MakeDir, EEXIST, "/home", None),
        (Remove, EROFS, "/home/missing", None),
        (Execute, EACCES, "/home", None),
    ] {
        assert_eq!(explain(action, errno, target, None).map(|found| found.0), cause, "{action:?} of {target}");
    }
}

#[test]
fn everyday_errors_are_no_denials() {
    for (action, errno) in [(Stat, ENOENT), (Read, ENOENT), (Lock, EACCES), (WriteData, EPIPE), (Connect, ENOENT)] {
        assert!(!action.is_denied_by(errno), "{action:?} with {errno}");
    }
}

#[test]
fn every_denial_has_a_name() {
    for action in [Stat, CREATE, MakeDir, Rename, RemoveDir, Chmod, Execute, WriteData, Lock, Connect] {
        assert!((1..200).filter(|&errno| action.is_denied_by(errno)).all(|errno| errno_name(errno).is_some()));
    }
    assert_eq!([EACCES, EEXIST, EPIPE].map(errno_name), [Some("EACCES"), Some("EEXIST"), None]);
}
