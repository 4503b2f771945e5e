//! Where the ids come from, and which are refused.

use crate::shell::*;
use crate::starting::*;

#[test]
fn flags_come_before_a_match_and_a_match_before_the_variables() {
    in_box(|| {
        sh("install -d -o 501 -g 20 /srv/work; mount --bind /srv/work /srv/work");
        for (line, ids) in [
            (format!("PUID= PGID=' ' {INIT}"), "1002:1002"),
            (format!("PUID=01500 {INIT}"), "1500:1002"),
            (format!("PUID=$'1501\\r' PGID=' 0777 ' {INIT}"), "1501:777"),
            (format!("PUID=bad PGID=bad {INIT} --match /srv/work"), "501:20"),
            (format!("{INIT} --match work --uid 2147483647"), "2147483647:20"),
            (format!("PUID=bad PGID=30 {INIT} --uid 7"), "7:30"),
            (INIT.into(), "7:30"),
        ] {
            assert_eq!(quietly(&format!("{line} -- {WHO}")), format!("agent {ids} {HOME}"), "{line}");
        }
        assert_eq!(owner("/srv/work"), 501);
    });
}

#[test]
fn cve_2024_40635_a_bad_id_stops_the_boot_before_any_change() {
    in_box(|| {
        sh("mkdir $H/.codex");
        for bad in [
            "0",
            "00",
            "65534",
            "2147483648",
            "4294967296",
            "4294968298",
            "-1",
            "+5",
            "1e3",
            "0x10",
            "1 2",
            "\"1000\"",
            "node",
        ] {
            for source in [
                format!("PUID='{bad}' {INIT}"),
                format!("PUID=1500 PGID='{bad}' {INIT}"),
                format!("{INIT} --gid '{bad}'"),
            ] {
                is_refused(&source, &[&format!("`{bad}`"), "1 to 2147483647"]);
            }
        }
        is_refused(&format!("{INIT} --uid ''"), &["--uid"]);
        is_refused(&format!("PUID=$'\\e[2J' {INIT}"), &[r"\x1b[2J"]);
        is_refused("boxhome init --user 4294967294", &["1 to 2147483647"]);
        report(&format!("PUID=0 {INIT} --json -- true"), 125).failed_with("usage", &["PUID"]);
    });
}

#[test]
fn root_is_never_the_user_and_a_bad_request_changes_nothing() {
    in_box(|| {
        for user in ["root", "0", "0:100"] {
            is_refused(&format!("PUID=1500 boxhome init --user {user}"), &["never as root"]);
        }
        is_refused("PUID=1500 boxhome init", &["node", "agent", "--user"]);
        is_refused("PUID=1500 boxhome init --user agnet", &["did you mean `agent`"]);
        is_refused(&format!("PUID=1500 {INIT} --profile codx"), &["did you mean `codex`"]);
        is_refused(&format!("{INIT} --match /srv/typo"), &["/srv/typo", "does not exist"]);
        is_refused(&format!("{INIT} --no-such-flag"), &["--no-such-flag"]);
        assert_eq!(run(&format!("{INIT} --")).status, 125);
        sh("echo 'user = [' > /etc/boxhome.toml");
        is_refused(&format!("PUID=1500 {INIT}"), &["/etc/boxhome.toml:1"]);
    });
}

#[test]
fn a_match_that_would_give_root_or_the_overflow_id_keeps_the_accounts_ids() {
    in_box(|| {
        for (ids, kept, words) in
            [("0:20", "1002:1002", "uid 0"), ("65534:65534", "1002:1002", "uid 65534"), ("501:0", "501:1002", "gid 0")]
        {
            sh(&format!("mkdir -p /srv/work; chown {ids} /srv/work"));
            let who = with_warning(
                &format!("PUID=1500 {INIT} --match /srv/work -- {WHO}"),
                "ids-kept",
                &[words, "/srv/work"],
            );
            assert_eq!(who, format!("agent {kept} {HOME}"));
        }
    });
}

#[test]
fn the_user_cannot_choose_its_next_uid_with_a_symlink() {
    in_box(|| {
        agent("ln -s /home/node project");
        let who =
            with_warning(&format!("{INIT} --match $H/project -- {WHO}"), "ids-kept", &["link /home/agent/project"]);
        assert_eq!(who, format!("agent 1002:1002 {HOME}"));
        sh("install -d -o 501 -g 20 /srv/real; ln -s real /srv/work");
        assert_eq!(quietly(&format!("{INIT} --match /srv/work -- id -u")), "501");
    });
}

#[test]
fn an_id_that_the_user_namespace_lacks_is_refused_before_any_change() {
    in_box(|| is_refused(&format!("PUID=1500 unshare --map-root-user {INIT}"), &["no uid 1500", "0 to 0"]));
}

#[test]
fn the_only_account_is_found_again_after_it_got_a_macs_uid() {
    in_box(|| {
        sh("sed -i /^node:/d /etc/passwd");
        for line in ["PUID=501 PGID=20 boxhome init", "PUID=501 PGID=20 boxhome init --user 1002", "boxhome init"] {
            assert_eq!(quietly(&format!("{line} -- {WHO}")), format!("agent 501:20 {HOME}"), "{line}");
        }
        assert_eq!(report("boxhome doctor --json", 0).0["user"]["uid"], 501);
    });
}

#[test]
fn the_report_says_who_was_chosen_and_what_was_repaired() {
    in_box(|| {
        sh("mkdir $H/.codex");
        assert_eq!(
            quietly(&format!("XDG_CACHE_HOME=/root/.cache PUID=1500 {INIT} -q --report /root/boot.json -- echo hi")),
            "hi"
        );
        let boot = report("cat /root/boot.json", 0);
        assert_eq!(
            (&boot.0["command"], &boot.0["user"]["uid"], boot.count("changed")),
            (&"init".into(), &1500.into(), 2)
        );
        assert_eq!(boot.all(), ["home-mismatch /root/.cache"]);
    });
}
