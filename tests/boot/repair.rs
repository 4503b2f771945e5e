//! The repair within a boot.

use crate::shell::*;
use crate::starting::*;

#[test]
fn the_remap_itself_walks_nothing_and_a_read_only_bind_does_not_fail_it() {
    in_box_with(&["strace"], || {
        agent("mkdir -p deep/tree shared; touch deep/tree/file");
        sh("mkdir /srv/shared; touch /srv/shared/file; mount --bind -o ro /srv/shared $H/shared");
        let before = stamps("$H");
        let traced =
            format!("PUID=1500 strace -f -qq -o /srv/calls -e trace=/getdents,/rename {INIT} --no-repair -- id -u");
        assert_eq!(quietly(&traced), "1500");
        let calls = sh("cat /srv/calls");
        assert!(calls.contains("passwd") && !calls.contains("getdents"), "{calls}");
        assert_eq!(stamps("$H"), before);

        with_warning(
            &format!("{INIT} -- touch $H/deep/tree/file"),
            "skipped-mount",
            &["/home/agent/shared", "read-only"],
        );
        assert_eq!((owner("~/deep/tree/file"), owner("/srv/shared/file")), (1500, 0));
    });
}

#[test]
fn in_a_volume_only_roots_and_the_former_entries_are_taken() {
    in_box(|| {
        sh("mount -t tmpfs -o mode=755 volume $H; cd $H
            touch roots former hosts; chown agent: former; chown 501 hosts");
        with_warning(&format!("PUID=1500 {INIT} -- true"), "skipped-mount", &["uid 501", "--match"]);
        assert_eq!(["~", "~/roots", "~/former", "~/hosts"].map(owner), [1500, 1500, 1500, 501]);
        quietly(&format!("{INIT} --from-owner 501 -- true"));
        assert_eq!(owner("~/hosts"), 1500);
    });
}

#[test]
fn fix_reads_the_first_format_of_the_former_ids() {
    in_box(|| {
        std::fs::write("/etc/boxhome-former-ids", include_str!("../fixtures/former-ids-v1")).unwrap();
        sh("mount -t tmpfs -o mode=755 volume $H; install -d -o 1001 -g 1001 $H/old /srv/codex /srv/codex/sessions
            install -d -o node /srv/codex/nodes");
        report(&format!("CODEX_HOME=/srv/codex {FIX}"), 0);
        assert_eq!(["~/old", "/srv/codex/sessions", "/srv/codex/nodes"].map(owner), [AGENT, AGENT, NODE]);
    });
}

#[test]
fn a_new_gid_alone_reaches_the_users_files() {
    in_box(|| {
        agent("mkdir directory; touch directory/file team; ln directory/file twin; chgrp tools team");
        quietly(&format!("PGID=1600 {INIT} -- true"));
        assert_eq!(sh("cd $H; stat -c %g . directory directory/file team | xargs"), "1600 1600 1600 900");
        assert_eq!(report(FIX, 0).count("changed"), 0);

        // A group that it has come back to is none that it has left.
        quietly(&format!("PGID=1002 {INIT} -- true"));
        assert_eq!(report("boxhome fix --json --user agent:tools", 0).count("changed"), 0);
    });
}

#[test]
fn a_failed_repair_is_one_warning_and_the_command_starts() {
    in_box(|| {
        sh("mkdir -p $H/.codex/sessions $H/.claude $H/.npm; chattr +i $H/.codex $H/.claude");
        assert_eq!(
            with_warning(&format!("{INIT} -- id -u"), "immutable", &["chattr", "boxhome fix --user agent"]),
            "1002"
        );
        assert_eq!(owner("~/.npm"), AGENT);
        assert_eq!(quietly(&format!("{INIT} --quiet -- id -u")), "1002");

        sh("sed -i 's|/home/agent|/usr|' /etc/passwd");
        assert_eq!(with_warning(&format!("{INIT} -- id -u"), "skipped-path", &["refusing to chown /usr"]), "1002");
    });
}

#[test]
fn the_contract_and_the_flags_control_the_repair() {
    in_box(|| {
        sh(r#"mkdir -p /srv/work $H/keep $H/ro; mount --bind -o ro /srv/work $H/ro
            printf '%s\n' 'user = 1002' 'writable = ["/srv/work"]' > /etc/boxhome.toml
            echo 'ignore = [{ code = "skipped-mount" }]' >> /etc/boxhome.toml"#);
        quietly("PUID=1500 boxhome init --exclude /keep -- true");
        assert_eq!(["/srv/work", "~/keep"].map(owner), [1500, 0]);

        sh("mkdir /srv/secret; echo 'writable = [\"/srv/secret\"]' > /etc/boxhome.toml
            chown 1700 /etc/boxhome.toml; umount $H/ro");
        with_warning(&format!("PUID=1700 {INIT} -- true"), "untrusted-contract", &[]);
        assert_eq!(owner("/srv/secret"), 0);
    });
}

#[test]
fn a_contract_that_a_former_uid_owns_is_not_obeyed() {
    in_box(|| {
        sh("mkdir /srv/secret; echo 'writable = [\"/srv/secret\"]' > /etc/boxhome.toml; chown agent /etc/boxhome.toml");
        // The first boot changes the uid, and the second finds it changed.
        for _ in 0..2 {
            with_warning(&format!("PUID=1700 {INIT} -- true"), "untrusted-contract", &[]);
            assert_eq!(owner("/srv/secret"), 0);
        }
        assert_eq!(sh("id -u agent").trim(), "1700");
    });
}

#[test]
fn a_missing_home_is_made_but_never_through_what_the_user_controls() {
    in_box(|| {
        sh("rmdir $H");
        assert_eq!(quietly(&format!("umask 077; {INIT} -- stat -c '%U %a' $H")), "agent 755");
        sh("sed -i 's|/home/agent|/home/agent/link/home|' /etc/passwd
            mkdir /srv/roots; as-agent ln -s /srv/roots $H/link");
        assert_eq!(run(&format!("{INIT} -- id -u")).out, "1002\n");
        assert_eq!(sh("ls -A /srv/roots"), "");
    });
}

#[test]
fn home_user_and_logname_are_set_and_other_leftovers_of_root_are_reported() {
    in_box(|| {
        let line = format!(
            "cd /root; export USER=root LOGNAME=root XDG_CONFIG_HOME=/root/.config
            {INIT} -- sh -c 'printenv HOME USER LOGNAME; echo ${{XDG_CONFIG_HOME-unset}}'"
        );
        assert_eq!(
            with_warning(&line, "home-mismatch", &["XDG_CONFIG_HOME is /root/.config"]),
            "/home/agent\nagent\nagent\nunset"
        );
        sh("chmod 711 /root; touch /root/ca.pem");
        let readable = format!("CA=/root/ca.pem {INIT} --no-repair -- printenv CA");
        assert_eq!(with_warning(&readable, "home-mismatch", &["CA is /root/ca.pem"]), "/root/ca.pem");
    });
}

#[test]
fn what_stays_on_the_old_uid_is_named_with_the_line_that_repairs_it() {
    in_box(|| {
        sh("mkdir /opt/app; install -d -o agent /opt/app/data");
        let line = "writable = [\"/opt/app/data\"]";
        with_warning(&format!("PUID=1500 {INIT} -- true"), "wrong-owner", &["1002, the former uid", line]);
        report(DOCTOR, 0).finding("wrong-owner", "/opt/app/data").says(&[line]);
        sh(&format!("echo '{line}' > /etc/boxhome.toml"));
        quietly(&format!("PUID=1500 {INIT} -- touch /opt/app/data/file"));
    });
}
