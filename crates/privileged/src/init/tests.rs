//! The choice of ids and the edits to the account files, made on text in memory.

use boxhome_fs::account::FORMER_IDS_FILE;
use boxhome_fs::{AbsPath, Accounts, Code, Gid, LiveView, Uid};

use super::account_edits::{AccountEdits, free_name};
use super::account_files::etc_path;
use super::{InitContext, InitRequest, WantedIds};

const PASSWD: &str = "root:x:0:0::/root:\nnode:x:1000:1000::/home/node:\nagent:x:1002:1002::/home/agent:\n";
const GROUP: &str = "root:x:0:\nstaff:x:20:\nnode:x:1000:\nagent:x:1002:\n";

fn text_of(path: &AbsPath, passwd: &str) -> Vec<u8> {
    let files = [("passwd", passwd), ("group", GROUP)];
    files.iter().find(|(name, _)| path.ends_with(name)).map_or("", |(_, text)| text).into()
}

fn accounts(passwd: &str) -> Accounts {
    Accounts::load(|path| Some(text_of(path, passwd)))
}

fn wanted(uid: u32, gid: u32) -> WantedIds {
    WantedIds { uid: Some(Uid(uid)), gid: Some(Gid(gid)) }
}

/// Returns passwd, group and the former ids after `agent` has been given these ids.
fn remapped(uid: u32, gid: u32) -> [String; 3] {
    let accounts = accounts(PASSWD);
    let edits = AccountEdits::remapping(&accounts, accounts.by_name("agent").unwrap(), &wanted(uid, gid));
    let edited = |path: AbsPath| String::from_utf8(edits.edited(&path, text_of(&path, PASSWD))).unwrap();
    ["passwd", "group", FORMER_IDS_FILE].map(etc_path).map(edited)
}

#[test]
fn ids_that_are_right_change_no_file() {
    assert_eq!(remapped(1002, 1002), [PASSWD, GROUP, ""]);
}

#[test]
fn new_ids_renumber_the_account_and_its_own_group_and_the_old_ones_are_recorded() {
    let (passwd, group) = (PASSWD.replace("1002:1002", "501:502"), GROUP.replace("1002", "502"));
    assert_eq!(remapped(501, 502), [&passwd, &group, "agent:1002:1002\n"]);
}

#[test]
fn an_existing_group_is_joined_and_a_shared_uid_is_looked_up_as_the_user() {
    let [passwd, group, _] = remapped(1000, 20);
    assert_eq!(accounts(&passwd).by_uid(Uid(1000)).map(|user| (&*user.name, user.gid)), Some(("agent", Gid(20))));
    assert_eq!(group, GROUP);
}

#[test]
fn a_new_account_gets_a_name_that_is_free() {
    for (passwd, name) in [("", "agent"), (PASSWD, "user7"), ("agent:x:1:1:::\nuser7:x:2:2:::\n", "user77")] {
        assert_eq!(free_name(&accounts(passwd), Uid(7)), name);
    }
}

#[test]
fn a_flag_takes_only_an_ordinary_decimal_id() {
    let read = |uid: &str| {
        let (uid, gid) = (Some(uid.into()), Some("20".into()));
        let request = InitRequest { uid, gid, match_path: None, repairs: false, from_owners: Vec::new() };
        WantedIds::read(&LiveView::new(), &request, true, &mut Vec::new()).ok().and_then(|wanted| wanted.uid)
    };
    for (text, uid) in [("1", 1), (" 501 ", 501), ("2147483647", 2_147_483_647)] {
        assert_eq!(read(text), Some(Uid(uid)));
    }
    for text in ["", "0", "-1", "+5", "0x10", "65534", "2147483648", "agent"] {
        assert_eq!(read(text), None, "{text}");
    }
}

#[test]
fn a_caller_is_warned_only_of_ids_that_it_does_not_have() {
    let agent = accounts(PASSWD).find("agent").unwrap();
    assert!(WantedIds::default().mismatch_warning(&agent).is_none());
    assert!(wanted(1002, 1002).mismatch_warning(&agent).is_none());
    assert_eq!(wanted(1002, 20).mismatch_warning(&agent).map(|warning| warning.code), Some(Code::IdsKept));
}

#[test]
fn the_command_never_runs_as_root() {
    let uid_for = |passwd: &str, wanted: &WantedIds| {
        let accounts = &accounts(passwd);
        let root = accounts.find("root").unwrap();
        let context = InitContext { view: &LiveView::new(), accounts, caller: &root.ids, wanted };
        context.account_for(&root, false).ok().map(|account| account.ids.uid)
    };
    assert_eq!(uid_for(PASSWD, &wanted(501, 20)), None);
    assert_eq!(uid_for("root:x:0:0::/root:\n", &WantedIds::default()), None);
    assert_eq!(uid_for("root:x:0:0::/root:\n", &wanted(501, 20)), Some(Uid(501)));
}
