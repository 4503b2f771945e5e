//! gosu's user syntax, former ids and subordinate ids.

use boxhome_fs::account::{Accounts, FORMER_IDS_FILE};
use boxhome_fs::{ErrorCode, Gid, Uid};

fn accounts() -> Accounts {
    Accounts::load(|path| {
        let text = match path.file_name()?.to_str()? {
            "passwd" => "root:x:0:0::/root:/bin/sh\nagent:x:501:20::/home/agent/:/bin/sh\n7:x:8:8::/seven:/bin/sh\nbad",
            "group" => "staff:x:20:\ntools:x:900:agent",
            "subuid" => "agent:100000:10\n501:200000:5\nroot:300000:1",
            FORMER_IDS_FILE => "agent:1000:1000\nagent:1001:900",
            _ => return None,
        };
        Some(text.into())
    })
}

#[test]
fn a_gosu_spec_is_read_as_gosu_reads_it() {
    let find = |spec| accounts().find_as_gosu(spec, (Uid(0), Gid(5)));
    for (spec, uid, groups, home) in [
        ("agent", 501, vec![20, 900], "/home/agent/"),
        ("agent:tools:ignored", 501, vec![900], "/home/agent/"),
        (":tools", 0, vec![900], "/root"),
        // A number is an id, and an unlisted uid keeps the caller's gid.
        ("7", 7, vec![5], "/"),
    ] {
        let (ids, actual_home) = find(spec).unwrap();
        let groups: Vec<_> = groups.into_iter().map(Gid).collect();
        assert_eq!((ids.uid, ids.groups, actual_home), (Uid(uid), groups, home.into()), "{spec}");
    }
    for spec in ["nobody", "agent:nogroup", "-1", "2147483648"] {
        assert!(find(spec).is_err(), "{spec}");
    }
}

#[test]
fn an_account_keeps_its_former_and_subordinate_ids() {
    let accounts = accounts();
    let agent = accounts.find("agent").unwrap();
    assert!(accounts.by_name("agent").unwrap().is_regular());
    assert_eq!(accounts.former_uids(&agent), [Uid(1000), Uid(1001)]);
    assert_eq!(accounts.former_gids(&agent), [Gid(1000)]);
    assert_eq!(accounts.subordinate_uids(&agent), [100_000..100_010, 200_000..200_005]);
}

#[test]
fn an_unknown_user_gets_a_suggestion_and_the_malformed_line() {
    let error = accounts().find("agnet").unwrap_err();
    assert_eq!(error.code, ErrorCode::UnknownUser);
    assert!(error.message.contains("did you mean `agent`?") && error.message.contains("/etc/passwd:4"), "{error}");
}
