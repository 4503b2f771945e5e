//! Formats that people type.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_copy::chmod::Chmod;
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Gid, Uid, is_printable, mounts};
use boxhome_privileged::account_text as edit;
use boxhome_remote::location::{BoxName, Location};

use super::{Trial, Words, trial};

const ACCOUNT_WORDS: Words = &[b":", b"#", b"+", b",", b"agent", b"\nagent:x:7:7\n", b"1500"];

/// Every account file has this text.
fn load(text: &[u8]) -> Accounts {
    Accounts::load(|_| Some(text.into()))
}

pub fn an_edit_of_passwd_changes_one_account_and_can_be_made_twice() -> Trial {
    let sample = "root:x:0:0::/root:/bin/sh\nnode:x:1500:1:N:/n:\r\n# agent\nagent:x:1002:1002::/home/agent:/bin/sh";
    let others = |accounts: &Accounts| {
        let others = accounts.users().iter().filter(|user| user.name != "agent");
        others.map(|user| (user.name.clone(), user.uid, user.gid, user.home.clone())).collect::<Vec<_>>()
    };
    trial(&[sample], ACCOUNT_WORDS, move |old| {
        let new = edit::with_user_ids(old, "agent", Uid(1500), Gid(20));
        let (before, after) = (load(old), load(&new));
        assert_eq!(others(&before), others(&after));
        assert_eq!(edit::with_user_ids(&new, "agent", Uid(1500), Gid(20)), new);
        assert!(before.users().iter().all(|user| user.uid.0 != u32::MAX && !user.name.is_empty()));
        match before.find("agent") {
            Ok(_) => {
                let found = ["agent", "1500"].map(|spec| after.find(spec).unwrap());
                let is_named_1500 = after.by_name("1500").is_some();
                assert_eq!((found[0].ids.uid, found[0].ids.gid), (Uid(1500), Gid(20)));
                assert!(is_named_1500 || found[0].ids == found[1].ids);
            }
            Err(error) => assert!(new == old && is_printable(error.message)),
        }
        new != old
    })
}

pub fn an_edit_of_group_or_shadow_is_read_back() -> Trial {
    trial(&["root:x:0:\ntools:x:900:node,agent\r\nagent:x:1002:", "new:x:1003:"], ACCOUNT_WORDS, |old| {
        let had = load(old).gid_by_name("agent");
        assert_eq!(load(&edit::with_group_id(old, "agent", Gid(20))).gid_by_name("agent"), had.map(|_| Gid(20)));
        let once = edit::with_entry(old, "agent", "x:77:");
        assert_eq!(
            (load(&once).gid_by_name("agent"), edit::with_entry(&once, "agent", "x:77:")),
            (Some(Gid(77)), once)
        );
        let added = edit::with_line(old, b"new:x:78:");
        assert!(added.starts_with(old));
        assert_eq!(load(&added).gid_by_name("new"), load(old).gid_by_name("new").or(Some(Gid(78))));
        had.is_some()
    })
}

pub fn a_mount_is_read_back_under_any_name_and_after_any_line() -> Trial {
    let sample = r"36 35 98:0 /a\134b /mnt/my\040disk rw shared:1 - ext4 /dev/root rw";
    trial(&[sample], &[b"\\", b"\\777", b" - "], |noise| {
        let escaped = |&byte: &u8| if b" \t\n\\".contains(&byte) { format!("\\{byte:03o}").into() } else { vec![byte] };
        let name: Vec<_> = noise.iter().flat_map(escaped).collect();
        let table = mounts::parse(&[noise, b"\n7 1 0:9 / /", &name, b" rw - tmpfs - rw\n"].concat());
        let last = table.last().unwrap();
        assert_eq!(
            (last.id.0, &last.mount_point, &*last.filesystem),
            (7, &AbsPath::from([b"/", noise].concat()), "tmpfs")
        );
        table.len() > 1
    })
}

pub fn a_boxs_name_is_printable_no_option_and_read_back() -> Trial {
    let samples = ["docker:web:/a:b", "k8s:ns/pod/c:~/x", "ssh:me@[::1]:", "ssh:[v]:a", "./a:b"];
    trial(&samples, &[b"[", b"]", b"@", b":", b"-v"], |operand| match Location::parse(OsStr::from_bytes(operand)) {
        Ok(place) => {
            assert!(!place.copied_name().as_bytes().contains(&b'/'));
            place.box_name.is_some_and(|inside| {
                assert!(is_printable(&inside.name) && !inside.name.trim_start_matches(['[', ']']).starts_with('-'));
                assert_eq!(BoxName::parse(&inside.to_string()).unwrap(), inside);
                true
            })
        }
        Err(error) => {
            assert!(is_printable(error.message));
            false
        }
    })
}

pub const MODES: [&str; 5] = ["644", "u=rwX,go=", "g+w-r,o+X", "a-x,+r", "D755,Fu-X"];
pub const MODE_WORDS: Words = &[b"u", b"g", b"o", b"a", b"+", b"=", b",", b"r", b"w", b"x", b"X", b"s", b"7", b"D"];

pub fn a_mode_sets_no_special_bit() -> Trial {
    trial(&MODES, MODE_WORDS, |text| {
        let chmod = Chmod::parse(&String::from_utf8_lossy(text));
        chmod.inspect(|chmod| assert!(chmod.apply(0, true) | chmod.apply(0o777, false) <= 0o777)).is_ok()
    })
}
