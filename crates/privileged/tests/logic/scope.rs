//! Which paths root may chown.

use boxhome_fs::access::resolve::Resolved;
use boxhome_fs::account::Accounts;
use boxhome_fs::{FileKind, Mount, View};
use boxhome_privileged::chown::scope::{Exclusion, Extent, RepairScope};
use boxhome_privileged::contract::{Contract, Need, Origin, ProfileTool, Protected, Role};

use crate::fake_tree::{FakeTree, path};

const AGENT: u32 = 1002;
const PASSWD: &str = "root:x:0:0::/root:\nnode:x:1000:1000::/data/node:\nagent:x:1002:1002::/home/agent:\n";

fn tree() -> FakeTree {
    FakeTree::default().dir("/home/agent", AGENT).dir("/data/node", 1000).add("/tmp", FileKind::Dir, 0, 0o1777)
}

fn accounts() -> Accounts {
    Accounts::load(|file| file.ends_with("passwd").then(|| PASSWD.into()))
}

/// Returns a contract that protects `~/a/policy`, with `/opt/tool/bin` on `PATH`.
fn contract() -> Contract {
    let contract = Contract::empty(accounts().find("agent").unwrap(), vec![path("/opt/tool/bin")], path("/tmp"));
    Contract { protected: vec![Protected::Path(path("/home/agent/a/policy"))], ..contract }
}

fn profile() -> Origin {
    Origin::Profile(ProfileTool {
        profile: "tool".into(),
        title: "Tool".into(),
        database_variable: None,
        is_literal_path: false,
        setting: None,
    })
}

fn admit(tree: &FakeTree, at: &str, origin: Origin) -> Result<Extent, Exclusion> {
    let need = Need::new(path(at), Role::Dir, origin);
    RepairScope::new(tree, &contract(), &accounts()).admit(&need, &Resolved::resolve(tree, &need.path).unwrap())
}

#[test]
fn system_directories_are_refused_under_any_name() {
    let tree = tree().dir("/etc/ssh", 0).dir("/srv/project", 0).symlink("/srv/settings", "/etc");
    for at in ["/", "/home", "/srv", "/etc/ssh", "/srv/settings", "/srv/project/.."] {
        assert_eq!(admit(&tree, at, Origin::Operand), Err(Exclusion::System), "{at}");
    }
    assert_eq!(admit(&tree, "/srv/project", Origin::Operand), Ok(Extent::Whole));
}

#[test]
fn another_home_and_its_parents_are_refused() {
    for at in ["/data/node", "/data"] {
        assert_eq!(admit(&tree(), at, Origin::Operand), Err(Exclusion::OtherHome("node".into())), "{at}");
    }
}

#[test]
fn a_symlink_is_judged_by_its_directory_and_not_its_owner() {
    let tree = tree().dir("/srv/work", 0).dir("/srv/users", AGENT);
    let tree = tree.symlink("/srv/a", "work").symlink("/srv/users/a", "../work").symlink("/home/agent/b", "/srv/work");
    assert_eq!(admit(&tree, "/srv/a", Origin::Operand), Ok(Extent::Whole));
    for at in ["/srv/users/a", "/home/agent/b"] {
        assert_eq!(admit(&tree, at, Origin::Operand), Err(Exclusion::UntrustedSymlink(path(at))));
    }
}

#[test]
fn only_the_users_own_directory_in_tmp_is_repaired() {
    let tree = tree().dir("/tmp/roots", 0).dir("/tmp/own", AGENT).dir("/tmp/own/roots", 0);
    for at in ["/tmp", "/tmp/roots"] {
        assert_eq!(admit(&tree, at, Origin::Operand), Err(Exclusion::SharedTemporary), "{at}");
    }
    assert_eq!(admit(&tree, "/tmp/own/roots", Origin::Operand), Ok(Extent::Whole));
}

#[test]
fn a_protected_path_guards_what_is_below_it_and_its_parents_below_the_home() {
    let (tree, contract) = (tree().dir("/home/agent/a/policy/inner", 0), contract());
    assert_eq!(admit(&tree, "/home/agent/a/policy/inner", Origin::Operand), Err(Exclusion::Protected));
    let scope = RepairScope::new(&tree, &contract, &accounts());
    let is_guarded = |at| scope.protected_ancestors.contains(&tree.inode(&path(at)).id);
    assert!(is_guarded("/home/agent/a") && !is_guarded("/home/agent"));
}

#[test]
fn a_path_that_a_variable_moved_out_of_the_home_must_be_empty_or_the_users() {
    let tree = tree().dir("/srv/empty/lost+found", 0).dir("/srv/full/x", 0).dir("/srv/own", AGENT);
    for (at, expected) in [
        ("/srv/empty", Ok(Extent::TopOnly)),
        ("/srv/own", Ok(Extent::Whole)),
        ("/srv/full", Err(Exclusion::MovedByVariable("HOME".into()))),
    ] {
        assert_eq!(admit(&tree, at, profile()), expected, "{at}");
    }
    assert_eq!(admit(&tree, "/srv/empty", Origin::Project(".git".into())), Err(Exclusion::NamedByUserFile));
}

#[test]
fn a_mount_is_entered_only_if_the_user_could_not_have_moved_it() {
    let tree = tree().dir("/home/agent/own", AGENT).mounted("/home/agent/own/empty", Mount::default());
    let tree = tree.mounted("/home/agent/own/full", Mount::default()).dir("/home/agent/own/full/x", 0);
    let tree = tree.mounted("/home/agent/.tool", Mount::default()).dir("/home/agent/.tool/x", 0);
    let tree = tree.mounted("/home/agent/ro", Mount { read_only: true, ..Mount::default() });
    for (at, expected) in [
        ("/home/agent/.tool", Ok(Extent::RootOwned)),
        ("/home/agent/.tool/x", Err(Exclusion::InnerMount)),
        ("/home/agent/own/empty", Ok(Extent::TopOnly)),
        ("/home/agent/own/full", Err(Exclusion::MovableMount)),
        ("/home/agent/ro", Err(Exclusion::ReadOnlyMount)),
    ] {
        assert_eq!(admit(&tree, at, profile()), expected, "{at}");
    }
    assert_eq!(admit(&tree, "/home/agent/own/full", Origin::Operand), Ok(Extent::Whole));
}

#[test]
fn what_root_reaches_by_path_or_by_a_symlink_is_refused() {
    let tree = tree().dir("/opt/tool/lib", 0).dir("/opt/tool/data", 0).add("/opt/node/node", FileKind::File, 0, 0o755);
    let tree = tree.symlink("/opt/tool/bin/node", "/opt/node/node");
    for (at, reached_as) in
        [("/opt/tool", "/opt/tool/bin"), ("/opt/tool/lib", "/opt/tool/lib"), ("/opt/node", "/opt/tool/bin/node")]
    {
        assert_eq!(admit(&tree, at, Origin::Operand), Err(Exclusion::RunByRoot(path(reached_as))), "{at}");
    }
    assert_eq!(admit(&tree, "/opt/tool/data", Origin::Operand), Ok(Extent::Whole));
}

#[test]
fn a_socket_is_chowned_only_in_the_home_and_a_device_never() {
    let entries = [
        ("/home/agent/socket", FileKind::Socket, false),
        ("/home/agent/fifo", FileKind::Fifo, false),
        ("/home/agent/device", FileKind::Device, true),
        ("/srv/socket", FileKind::Socket, true),
    ];
    let (tree, contract) =
        (entries.iter().fold(tree(), |tree, &(at, kind, _)| tree.add(at, kind, 0, 0o660)), contract());
    let scope = RepairScope::new(&tree, &contract, &accounts());
    for (at, _, is_skipped) in entries {
        let resolved = Resolved::resolve(&tree, &path(at)).unwrap();
        assert_eq!(scope.special_file(&resolved, resolved.last_index).is_some(), is_skipped, "{at}");
    }
}

#[test]
fn a_protected_path_that_cannot_be_opened_stops_the_repair() {
    let (mut tree, contract) = (tree(), contract());
    assert!(RepairScope::new(&tree, &contract, &accounts()).check_complete().is_ok());
    tree.exhausted_at = Some(path("/home/agent/a"));
    assert!(RepairScope::new(&tree, &contract, &accounts()).check_complete().is_err());
}
