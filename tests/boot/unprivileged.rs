//! A box that was started as some other user than root.

use crate::shell::*;
use crate::starting::*;

/// As OpenShift starts one.
const ANY_UID: &str = "setpriv --reuid 4321 --regid 0 --clear-groups --no-new-privs env HOME=/";

#[test]
fn roots_steps_are_skipped_on_a_read_only_root_with_nothing_of_ours() {
    in_box(|| {
        sh("mkdir $H/.codex; for directory in /etc /run /tmp /home; do mount -o remount,bind,ro $directory; done");
        assert_eq!(
            quietly(&format!("as-agent env HOME=/root boxhome init -- {WHO}")),
            format!("agent 1002:1002 {HOME}")
        );
        assert_eq!(quietly(&format!("PUID=1002 as-agent {INIT} -- id -u")), "1002");
        assert_eq!(
            with_warning("PUID=1500 as-agent boxhome init -- id -u", "ids-kept", &["1500", "only root"]),
            "1002"
        );
        assert_eq!(quietly("as-agent boxhome init --match /root/closed -- id -u"), "1002");
        is_refused("PUID=x as-agent boxhome init", &["PUID"]);
    });
}

#[test]
fn an_unlisted_uid_is_added_where_passwd_is_writable() {
    in_box_with(&["su"], || {
        sh("chmod g+w /etc/passwd $H; chgrp 0 $H; chmod 600 /etc/shadow");
        for _ in 0..2 {
            assert_eq!(quietly(&format!("{ANY_UID} boxhome init -- {WHO}")), format!("user4321 4321:0 {HOME}"));
        }
        assert_eq!(
            sh("grep 4321 /etc/passwd; stat -c '%u %a' /etc/passwd"),
            "user4321:*:4321:0::/home/agent:/bin/bash\n0 664"
        );
        assert_eq!(sh("su user4321 -c 'id -u'"), "4321");

        sh("chmod 660 /etc/shadow");
        quietly(&format!("{} boxhome init --quiet --user agent -- true", ANY_UID.replace("4321", "4322")));
        assert_eq!(sh("grep -h 4322 /etc/passwd /etc/shadow | cut -d: -f1,2"), "user4322:x\nuser4322:*");
    });
}

#[test]
fn where_it_cannot_be_added_the_warning_says_what_breaks_and_home_is_still_right() {
    in_box(|| {
        sh("sed -i /^node:/d /etc/passwd");
        assert_eq!(
            with_warning(&format!("{ANY_UID} boxhome init -- printenv HOME"), "no-account", &["uid 4321", "ssh"]),
            HOME
        );

        sh("sed -i /^agent:/d /etc/passwd");
        let homeless = run(&format!("{ANY_UID} boxhome init -- sh -c 'touch ~/x && echo $HOME'"));
        assert!(homeless.out == "/tmp/home-4321\n" && homeless.err.contains("[implicit-home]"), "{homeless:?}");
    });
}

#[test]
fn a_home_that_the_caller_chose_is_kept_and_one_that_a_runtime_guessed_is_not() {
    in_box(|| {
        agent("mkdir /tmp/elsewhere");
        assert_eq!(quietly("as-agent env HOME=/tmp/elsewhere boxhome init -- printenv HOME"), "/tmp/elsewhere");

        // Podman lists an unknown uid with the working directory as its home.
        sh("echo '4321:*:4321:0:container user:/srv:/bin/sh' >> /etc/passwd; chmod 777 $H /srv");
        sh("echo 'user = \"agent\"' > /etc/boxhome.toml");
        assert_eq!(quietly(&format!("{ANY_UID} HOME=/srv boxhome init -- printenv HOME")), HOME);
    });
}
