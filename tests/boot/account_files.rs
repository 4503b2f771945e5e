//! What `init` writes to passwd, group and shadow, judged by libc, PAM and the shadow tools.

use crate::shell::*;
use crate::starting::*;

#[test]
fn a_stock_accounts_uid_goes_to_the_agent_and_lookups_find_the_agent() {
    in_box(|| {
        sh("touch /home/node/own; chown node: /home/node/own");
        let before = stamps("/home/node");
        for _ in 0..2 {
            assert_eq!(quietly(&format!("PUID=1000 PGID=1000 {INIT} -- {WHO}")), format!("agent 1000:1000 {HOME}"));
        }
        assert_eq!(sh("getent passwd 1000"), "agent:x:1000:1000::/home/agent:/bin/bash");
        assert_eq!(sh("getent passwd node"), "node:x:1000:1000::/home/node:/bin/bash");
        assert_eq!(stamps("/home/node"), before);
    });
}

#[test]
fn a_gid_that_exists_is_used_and_one_that_does_not_gets_a_name() {
    in_box(|| {
        let groups = sh("cat /etc/group");
        assert_eq!(
            quietly(&format!("PUID=1500 PGID=900 {INIT} -- id")),
            "uid=1500(agent) gid=900(tools) groups=900(tools)"
        );
        assert_eq!(sh("cat /etc/group"), groups);
        assert_eq!(quietly(&format!("PGID=1600 {INIT} -- id -Gn")), "agent tools");
        assert_eq!(sh("getent group agent"), "agent:x:1600:");

        // A group that is also someone else's keeps its number.
        sh("useradd --gid agent --no-create-home --home-dir /srv helper; grpconv");
        assert_eq!(quietly(&format!("PGID=1700 {INIT} -- id -gn")), "group1700");
        assert_eq!(sh("id -gn helper"), "agent");
        sh("pwck -rq; grpck -r");
    });
}

#[test]
fn files_keep_their_other_bytes_their_owners_and_their_modes() {
    in_box(|| {
        let passwd = |ids| {
            format!("# people\r\n\r\nroot:x:0:0::/root:/bin/sh\r\n  agent:x:{ids}:Zoë:/home/agent:/bin/sh\r\nbroken")
        };
        std::fs::write("/etc/passwd", passwd("1002:1002")).unwrap();
        sh("chown root:tools /etc/passwd; chmod 654 /etc/passwd; touch /etc/passwd+");
        assert_eq!(quietly(&format!("umask 077; PUID=1500 PGID=1600 {INIT} -- id -u")), "1500");
        assert_eq!(std::fs::read_to_string("/etc/passwd").unwrap(), passwd("1500:1600"));
        assert_eq!(
            sh("stat -c '%a %g' /etc/passwd /etc/boxhome-former-ids; ls /etc | grep -c + || true"),
            "654 900\n644 0\n0"
        );

        let settled = stamps("/etc/passwd /etc/group /etc/boxhome-former-ids");
        quietly(&format!("PUID=1500 PGID=1600 {INIT} -- true"));
        assert_eq!(stamps("/etc/passwd /etc/group /etc/boxhome-former-ids"), settled);
    });
}

#[test]
fn root_adds_an_account_that_pam_accepts_with_a_home_and_no_password() {
    in_box_with(&["su"], || {
        sh("echo 'user4321:$6$stale$hash:1::::::' >> /etc/shadow; chown root:900 /etc/shadow; chmod 640 /etc/shadow");
        for _ in 0..2 {
            assert_eq!(quietly(&format!("boxhome init --user 4321 -- {WHO}")), "user4321 4321:4321 /home/user4321");
        }
        assert_eq!(
            sh("grep -h 4321 /etc/shadow /etc/group; stat -c '%a %g' /etc/shadow"),
            "user4321:*:::::::\nuser4321:x:4321:\n640 900"
        );
        assert_eq!(sh("su user4321 -c 'touch ~/x && id -u'"), "4321");
    });
}

#[test]
fn no_account_is_added_while_a_stale_password_cannot_be_removed() {
    in_box_with(&["strace"], || {
        sh("echo 'user4321:$6$stale$hash:1::::::' >> /etc/shadow");
        let full = "strace -qq -o /dev/null -P /etc/shadow -P /etc/shadow+ -e inject=write,pwrite64:error=ENOSPC";
        with_warning(
            &format!("{full} boxhome init --no-repair --user 4321 -- true"),
            "no-account",
            &["/etc/shadow", "No space"],
        );
        assert_eq!(sh("grep -c 4321 /etc/passwd || true"), "0");
    });
}

#[test]
fn a_file_keeps_its_acl_so_that_the_mask_is_not_given_to_its_group() {
    in_box_with(&["setfacl"], || {
        let before = sh("chgrp tools /etc/shadow; chmod 600 $_; setfacl -m user:node:r $_; getfacl -p $_");
        quietly("boxhome init --user 4321 -- true");
        assert_eq!(sh("grep -q 4321 /etc/shadow; getfacl -p /etc/shadow"), before);
    });
}

#[test]
fn an_image_with_no_account_gets_one_only_if_a_uid_is_given() {
    in_box(|| {
        sh("sed -i '/^root:/!d' /etc/passwd /etc/group /etc/shadow");
        is_refused("boxhome init", &["no regular account", "PUID"]);
        for _ in 0..2 {
            assert_eq!(
                quietly(&format!("HOME=/srv/box/home PUID=501 PGID=20 boxhome init -- {WHO}")),
                "agent 501:20 /srv/box/home"
            );
        }
        assert_eq!((owner("/srv/box"), owner("/srv/box/home")), (0, 501));
    });
}

#[test]
fn home_cannot_add_a_line_to_passwd_or_name_another_accounts_home() {
    in_box(|| {
        for (uid, home) in [(4321, "$'/h:/bin/sh\\nevil::0:0::/'"), (4322, "/home/node")] {
            assert_eq!(
                quietly(&format!("HOME={home} boxhome init --user {uid} -- printenv HOME")),
                format!("/home/user{uid}")
            );
        }
        assert_eq!((sh("grep -c . /etc/passwd"), owner("/home/node")), ("5".into(), NODE));
    });
}

#[test]
fn a_mounted_passwd_is_changed_in_place_and_a_read_only_one_gives_one_warning() {
    in_box(|| {
        sh("cp /etc/passwd /srv/passwd; mount --bind /srv/passwd /etc/passwd");
        let original = sh("cat /srv/passwd");
        for uid in ["123456789", "7"] {
            assert_eq!(quietly(&format!("PUID={uid} {INIT} -- {WHO}")), format!("agent {uid}:1002 {HOME}"));
            assert_eq!(run("cat /srv/passwd").out, original.replace("x:1002:", &format!("x:{uid}:")) + "\n");
        }
        sh("mount -o remount,bind,ro /etc/passwd");
        let line = format!("PUID=1500 {INIT} -- sh -c 'touch ~/x && echo $(id -u) $USER $HOME'");
        assert_eq!(with_warning(&line, "no-account", &["uid 1500", "Read-only", "ssh"]), format!("1500 agent {HOME}"));
    });
}

#[test]
fn an_account_that_cannot_be_added_still_gets_its_home_repaired() {
    in_box(|| {
        sh("mkdir -p /srv/home/cache; mount -o remount,bind,ro /etc");
        let line = "HOME=/srv/home boxhome init --user 4321 -- sh -c 'touch ~/cache/x && id -u'";
        assert_eq!(with_warning(line, "no-account", &["uid 4321", "/etc/passwd"]), "4321");
    });
}

#[test]
fn a_full_disk_leaves_a_mounted_passwd_as_it_was() {
    in_box(|| {
        sh("mkdir /srv/full; mount -t tmpfs -o size=4k full /srv/full
            printf '#%*s\\n' $((4094 - $(wc -c < /etc/passwd))) '' | cat /etc/passwd - > /srv/full/passwd
            mount --bind /srv/full/passwd /etc/passwd");
        let before = sh("cat /etc/passwd");
        assert_eq!(with_warning(&format!("PUID=100000 {INIT} -- id -u"), "no-account", &["No space"]), "100000");
        assert_eq!(sh("cat /etc/passwd"), before);
    });
}

#[test]
fn a_kill_at_any_step_leaves_old_or_new_files_and_the_next_boot_completes_it() {
    in_box_with(&["strace"], || {
        sh("cp /etc/passwd /etc/group /srv; mount -t tmpfs -o mode=755 volume $H; mkdir $H/notes");
        let boot = format!("env PUID=1000 PGID=1600 {INIT} -- true");
        let files = || ["passwd", "group"].map(|name| sh(&format!("cat /etc/{name}")));
        let reset = || {
            sh("cat /srv/passwd > /etc/passwd; cat /srv/group > /etc/group
                rm -f /etc/boxhome-former-ids; chown -R 1002:1002 $H")
        };
        let old = files();
        quietly(&boot);
        let new = files();
        let mut seen = std::collections::BTreeSet::new();
        for (setup, calls) in [
            ("true", &["fchown", "write", "fsync", "/^rename"][..]),
            ("cp /etc/passwd /srv/mounted; mount --bind /srv/mounted /etc/passwd", &["pwrite64", "ftruncate"]),
        ] {
            sh(setup);
            for call in calls {
                for turn in 1.. {
                    reset();
                    let kill = format!("strace -qq -o /dev/null -e inject={call}:signal=KILL:when={turn}");
                    if run(&format!("{kill} {boot}")).status == 0 {
                        assert!(turn > 1, "{call} is never called");
                        break;
                    }
                    let left = files();
                    assert!(
                        (0..2).all(|file| left[file] == old[file] || left[file] == new[file]),
                        "{call} {turn}: {left:?}"
                    );
                    seen.insert([0, 1].map(|file| left[file] == new[file]));
                    quietly(&boot);
                    assert_eq!(
                        (files(), sh("stat -c %u:%g $H/notes")),
                        (new.clone(), "1000:1600".into()),
                        "{call} {turn}"
                    );
                }
            }
        }
        assert_eq!(seen.len(), 3, "before, between and after the two files: {seen:?}");
    });
}

#[test]
fn boots_at_the_same_moment_lose_none_of_each_others_lines() {
    in_box(|| {
        quietly("for uid in $(seq 5001 5012); do boxhome init --no-repair --user $uid -- true & done; wait");
        assert_eq!(sh("grep -c ^user50 /etc/passwd /etc/group /etc/shadow | cut -d: -f2"), "12\n12\n12");
    });
}
