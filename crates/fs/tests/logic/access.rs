//! The reasons and blockers that the access model gives, and what an adversary can do to a path.

use boxhome_fs::access::adversary::{Adversary, PathControl};
use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::permission::{Denial, READ, Subject, WRITE};
use boxhome_fs::{Accounts, Acl, Credentials, FileKind, Gid, IdMap, IdRange, OVERFLOW_ID, Uid};

use crate::abs;
use crate::memory_view::{MemoryView, inode};

const USER: u32 = 1000;
const OTHER: u32 = 2000;

fn credentials(uid: u32, groups: &[u32]) -> Credentials {
    let groups = groups.iter().copied().map(Gid).collect();
    Credentials { uid: Uid(uid), gid: Gid(uid), groups, overrides_modes: uid == 0, overrides_owners: uid == 0 }
}

#[test]
fn only_the_first_matching_class_of_mode_bits_applies() {
    let user = Subject { ids: &credentials(USER, &[900]), map: &IdMap::default() };
    for (owner, mode, expected) in [
        (USER, 0o600, Ok(())),
        (USER, 0o477, Err(Denial::Mode)),
        (900, 0o060, Ok(())),
        (900, 0o707, Err(Denial::OtherOwner)),
        (OTHER, 0o006, Ok(())),
        (OTHER, 0o774, Err(Denial::OtherOwner)),
    ] {
        assert_eq!(user.check_mode(&inode(FileKind::File, owner, mode), || None, WRITE), expected, "{owner} {mode:o}");
    }
}

#[test]
fn one_acl_entry_must_grant_everything_within_the_mask() {
    let user = Subject { ids: &credentials(USER, &[900, 901]), map: &IdMap::default() };
    let named = |bits| Acl { users: vec![(Uid(USER), bits)], ..Acl::default() };
    let split = Acl { groups: vec![(Gid(900), READ), (Gid(901), WRITE)], ..Acl::default() };
    let denied = |granted, effective| Err(Denial::Acl { wanted: READ | WRITE, granted, effective });
    for (acl, mode, expected) in [
        (named(6), 0o660, Ok(())),
        (named(6), 0o640, denied(6, 4)),
        (named(0), 0o666, denied(0, 0)),
        // With an empty mask the kernel ignores the ACL.
        (named(0), 0o606, Ok(())),
        (split, 0o660, denied(4, 4)),
    ] {
        let file = inode(FileKind::File, OTHER, mode);
        assert_eq!(user.check_mode(&file, || Some(acl.clone()), READ | WRITE), expected, "{acl:?} {mode:o}");
    }
}

#[test]
fn an_acl_survives_encoding_and_a_damaged_one_is_refused() {
    let acl = Acl { users: vec![(Uid(70_000), 7)], owning_group: 5, groups: vec![(Gid(900), 2)] };
    let xattr = acl.to_xattr();
    assert_eq!(Acl::parse(&xattr), Some(acl));
    assert_eq!(Acl::parse(&xattr[..xattr.len() - 1]), None);
    assert_eq!(Acl::parse(&[1, 0, 0, 0]), None);
}

#[test]
fn root_in_a_user_namespace_has_no_power_over_unmapped_owners() {
    let (ids, file) = (credentials(0, &[]), inode(FileKind::File, OVERFLOW_ID, 0o600));
    let rootless = IdMap(vec![IdRange { inside: 0, outside: USER, count: 1 }]);
    for (map, has_power) in [(&IdMap::default(), true), (&rootless, false)] {
        let root = Subject { ids: &ids, map };
        assert_eq!(root.check_mode(&file, || None, READ).is_ok(), has_power);
        assert_eq!(root.acts_as_owner(&file), has_power);
    }
}

fn tree() -> MemoryView {
    let mut view = MemoryView::new();
    view.dir("/root", 0, 0o700);
    view.file("/root/open", 0, 0o666);
    view.dir("/tmp", 0, 0o1777);
    view.file("/tmp/theirs", OTHER, 0o644);
    view.symlink("/tmp/symlink", "/root");
    view.dir("/home", USER, 0o755);
    view.file("/home/roots", 0, 0o644);
    view.file("/home/immutable", USER, 0o644).inode.immutable = true;
    view.mount_at("/home/volume", USER, 0o755).noexec = true;
    view.mount_at("/ro", USER, 0o755).read_only = true;
    view.file("/ro/file", USER, 0o644);
    view.symlink("/ro/symlink", "/root");
    view.dir("/shared", 900, 0o775);
    view.symlink("/system", "tmp");
    view
}

#[test]
fn a_denial_names_the_entry_that_causes_it() {
    let user = Subject { ids: &credentials(USER, &[]), map: &IdMap::default() };
    for (path, operation, expected) in [
        ("/root/open", Operation::Write, Some(("/root", Denial::OtherOwner))),
        ("/tmp/theirs", Operation::Replace, Some(("/tmp", Denial::Sticky))),
        ("/home/roots", Operation::Replace, None),
        ("/home/roots", Operation::Chmod, Some(("/home/roots", Denial::NotOwner))),
        ("/home/immutable", Operation::Write, Some(("/home/immutable", Denial::Immutable))),
        ("/home/volume", Operation::Create, None),
        ("/home/volume", Operation::Replace, Some(("/home/volume", Denial::MountPoint))),
        ("/home/volume", Operation::Execute, Some(("/home/volume", Denial::NoExec))),
        ("/ro/file", Operation::Read, None),
        ("/ro/file", Operation::Write, Some(("/ro", Denial::ReadOnly))),
    ] {
        let resolution = tree().resolve(path);
        let blocked = user.check(&resolution, operation).err();
        let actual = blocked.map(|blocked| (resolution.path_of(blocked.step), blocked.denial));
        assert_eq!(actual, expected.map(|(blocker, denial)| (abs(blocker), denial)), "{operation:?} {path}");
    }
}

#[test]
fn a_user_controls_what_they_can_write_create_or_rename() {
    let user = Adversary::User(Subject { ids: &credentials(USER, &[]), map: &IdMap::default() });
    for (path, expected) in [
        ("/home", Some(PathControl::Modify(1))),
        ("/tmp/new/deeper", Some(PathControl::Create(1))),
        ("/home/roots", Some(PathControl::Replace(2))),
        ("/home/immutable", None),
        ("/tmp/theirs", None),
        ("/root/open", None),
        ("/ro/file", None),
        ("/shared", None),
    ] {
        assert_eq!(user.control(&tree().resolve(path)), expected, "{path}");
    }
}

#[test]
fn root_trusts_neither_group_lists_nor_read_only_mounts() {
    let accounts = Accounts::load(|_| None);
    let user = accounts.account(Uid(USER), None);
    for path in ["/shared", "/ro/file"] {
        assert!(Adversary::InAnyGroup(&user, &accounts).control(&tree().resolve(path)).is_some(), "{path}");
    }
}

#[test]
fn a_symlink_is_judged_by_its_directories_and_not_by_its_owner() {
    for (path, planted) in
        [("/system", None), ("/system/symlink", Some("/tmp/symlink")), ("/ro/symlink", Some("/ro/symlink"))]
    {
        let resolution = tree().resolve(path);
        let step = Adversary::AnyoneButRoot(&IdMap::default()).planted_symlink(&resolution);
        assert_eq!(step.map(|step| resolution.path_of(step)), planted.map(abs), "{path}");
    }
}
