//! Formats that people type, some of them beside the program that they come from.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::{Scratch, fuzz};
use crate::account::{Accounts, edit};
use crate::checks::git_config;
use crate::model::chmod::Chmod;
use crate::model::contract::GitSettings;
use crate::model::id::{Gid, Uid};
use crate::model::name::{AbsPath, is_printable};
use crate::model::place::{BoxName, Place};
use crate::tree::live::Live;
use crate::tree::mounts;

const ACCOUNT_WORDS: &[&[u8]] = &[b":", b"#", b"+", b",", b"agent", b"\nagent:x:7:7\n", b"1500"];

/// Every account file has this text.
fn load(text: &[u8]) -> Accounts {
    Accounts::load(|_| Some(text.into()))
}

#[test]
fn an_edit_of_passwd_changes_one_account_and_can_be_made_twice() {
    let sample = "root:x:0:0::/root:/bin/sh\nnode:x:1500:1:N:/n:\r\n# agent\nagent:x:1002:1002::/home/agent:/bin/sh";
    let others = |accounts: &Accounts| {
        let others = accounts.users().iter().filter(|user| user.name != "agent");
        others.map(|user| (user.name.clone(), user.uid, user.gid, user.home.clone())).collect::<Vec<_>>()
    };
    fuzz(1, &[sample], ACCOUNT_WORDS, |old| {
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
    });
}

#[test]
fn an_edit_of_group_or_shadow_is_read_back() {
    fuzz(1, &["root:x:0:\ntools:x:900:node,agent\r\nagent:x:1002:"], ACCOUNT_WORDS, |old| {
        let had = load(old).gid_named("agent");
        assert_eq!(load(&edit::with_group_id(old, "agent", Gid(20))).gid_named("agent"), had.map(|_| Gid(20)));
        let once = edit::with_entry(old, "agent", "x:77:");
        assert_eq!((load(&once).gid_named("agent"), edit::with_entry(&once, "agent", "x:77:")), (Some(Gid(77)), once));
        let added = edit::with_line(old, b"new:x:78:");
        assert!(added.starts_with(old) && load(&added).gid_named("new") == Some(Gid(78)));
        had.is_some()
    });
}

#[test]
fn a_mount_is_read_back_under_any_name_and_after_any_line() {
    let sample = r"36 35 98:0 /a\134b /mnt/my\040disk rw shared:1 - ext4 /dev/root rw";
    fuzz(1, &[sample], &[b"\\", b"\\777", b" - "], |noise| {
        let escaped = |&byte: &u8| if b" \t\n\\".contains(&byte) { format!("\\{byte:03o}").into() } else { vec![byte] };
        let name: Vec<_> = noise.iter().flat_map(escaped).collect();
        let table = mounts::parse(&[noise, b"\n7 1 0:9 / /", &name, b" rw - tmpfs - rw\n"].concat());
        let last = table.last().unwrap();
        assert_eq!((last.id.0, &last.point, &*last.filesystem), (7, &AbsPath::from([b"/", noise].concat()), "tmpfs"));
        table.len() > 1
    });
}

#[test]
fn a_boxs_name_is_printable_no_option_and_read_back() {
    let samples = ["docker:web:/a:b", "k8s:ns/pod/c:~/x", "ssh:me@[::1]:", "ssh:[v]:a", "./a:b"];
    fuzz(1, &samples, &[b"[", b"]", b"@", b":", b"-v"], |operand| match Place::parse(OsStr::from_bytes(operand)) {
        Ok(place) => {
            assert!(!place.copied_name().as_bytes().contains(&b'/'));
            place.inside.is_some_and(|inside| {
                assert!(is_printable(&inside.name) && !inside.name.trim_start_matches(['[', ']']).starts_with('-'));
                assert_eq!(BoxName::parse(&inside.to_string()).unwrap(), inside);
                true
            })
        }
        Err(error) => {
            assert!(is_printable(error.message));
            false
        }
    });
}

const MODES: [&str; 5] = ["644", "u=rwX,go=", "g+w-r,o+X", "a-x,+r", "D755,Fu-X"];
const MODE_WORDS: &[&[u8]] = &[b"u", b"g", b"o", b"a", b"+", b"=", b",", b"r", b"w", b"x", b"X", b"s", b"7", b"D"];

#[test]
fn a_mode_sets_no_special_bit() {
    fuzz(1, &MODES, MODE_WORDS, |text| {
        let chmod = Chmod::parse(&String::from_utf8_lossy(text));
        chmod.inspect(|chmod| assert!(chmod.apply(0, true) | chmod.apply(0o777, false) <= 0o777)).is_ok()
    });
}

#[test]
fn a_files_mode_is_what_chmod_makes_of_it() {
    let scratch = Scratch::new("chmod");
    let files = [0o644, 0o750, 0o001].map(|mode: u16| (mode, scratch.0.join(mode.to_string())));
    files.iter().for_each(|(_, file)| fs::write(file, "").unwrap());
    fuzz(10, &MODES, MODE_WORDS, |text| {
        let text = String::from_utf8_lossy(text);
        let is_plain = |_: &Chmod| !text.contains(|c: char| "DF".contains(c) || c.is_whitespace());
        let Some(chmod) = Chmod::parse(&text).ok().filter(is_plain) else { return false };
        files
            .iter()
            .for_each(|(mode, file)| fs::set_permissions(file, Permissions::from_mode((*mode).into())).unwrap());
        let mut real = Command::new("sh");
        real.args(["-c", "umask 0; exec chmod -- \"$0\" *", &text]).current_dir(&scratch.0);
        // It takes a number only as the whole mode.
        real.output().unwrap().status.success()
            && files.iter().all(|(mode, file)| {
                assert_eq!(
                    u32::from(chmod.apply(*mode, false)),
                    fs::metadata(file).unwrap().permissions().mode() & 0o7777
                );
                true
            })
    });
}

#[test]
fn a_folder_is_safe_just_where_git_reads_it_so() {
    let scratch = Scratch::new("git");
    let file = AbsPath::new(scratch.0.join("config")).unwrap();
    let (view, settings) = (Live::new(), GitSettings { files: vec![file.clone()], from_environment: Vec::new() });
    let samples = [
        "[user]\n\tname = A\n[safe]\n\tdirectory = * # all\n",
        "[safe] directory = \"*\"\r\n[a \"b]\"]\ndirectory =\n",
        "[safe]\ndirectory=\\\n*\nother = a\\\ndirectory =\n",
        "[a][Safe]\ndirectory = *\nDirectory\n",
    ];
    fuzz(20, &samples, &[b"[safe]", b"\"", b"\\", b"\\\n", b";", b"#", b"=", b"*", b"]"], |text| {
        fs::write(&file, text).unwrap();
        let is_safe = git_config::trusts(&view, &settings, None, &AbsPath::root().join("no such project"));
        let mut git = Command::new("git");
        git.args(["config", "-z", "--get-all", "--file"]).arg(&*file).arg("safe.directory").current_dir(&scratch.0);
        let read = git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_CONFIG_GLOBAL", "/dev/null")]).output().unwrap();
        // git ends a value at a NUL, and versions differ on a value that is a path.
        if read.stderr.is_empty() && !text.contains(&0) && !read.stdout.contains(&b'/') {
            let values = read.stdout.rsplit(|&byte| byte == 0).skip(1);
            assert_eq!(is_safe, values.take_while(|value| !value.is_empty()).any(|value| value == b"*"));
        }
        is_safe
    });
}
