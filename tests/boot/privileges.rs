//! What is left of root once the command runs.

use crate::shell::*;
use crate::starting::*;

const BOTH_WAYS: [&str; 2] = ["", "--no-repair"];

#[test]
fn no_process_keeps_an_id_or_a_capability_of_roots() {
    in_box(|| {
        let look = "sh -c 'grep -hE \"^(Uid|Gid|Cap(Inh|Prm|Eff|Amb))\" /proc/[0-9]*/task/*/status'";
        // Under these bits a change of uid alone would leave root's capabilities in place.
        let sticky = "setpriv --securebits +no_setuid_fixup --inh-caps +chown --ambient-caps +chown";
        for (prefix, way) in [("", ""), (sticky, ""), (sticky, "--no-repair")] {
            let status = quietly(&format!("{AS_PROCESS_1} {prefix} {INIT} {way} -- {look}"));
            let mut values: Vec<_> = status.lines().flat_map(|line| line.split_whitespace().skip(1)).collect();
            values.sort();
            values.dedup();
            assert_eq!(values, ["0000000000000000", "1002"]);
        }
    });
}

#[test]
fn a_drop_that_does_not_hold_starts_nothing() {
    in_box_with(&["strace"], || {
        for call in ["setgroups", "setresgid", "setresuid"] {
            let lying = format!("strace -f -qq -o /dev/null -e inject={call}:retval=0");
            is_refused(&format!("{lying} {INIT} --no-repair"), &["did not hold"]);
            let ran = run(&format!("{lying} boxhome exec agent echo started"));
            assert_eq!((ran.status, &*ran.out), (1, ""));
        }
    });
}

#[test]
fn cve_2022_36109_the_groups_are_the_accounts_its_primary_one_and_the_runtimes() {
    in_box(|| {
        sh("printf '%s\\n' disk:x:6:root wheel:x:10:root,agent >> /etc/group");
        let groups = |prefix: &str| {
            let listed = format!("setpriv --groups 0,6,10,4000 {prefix} sed -n 's/^Groups:.//p' /proc/self/status");
            quietly(&format!("{listed} | xargs -n 1 | sort -n | xargs"))
        };
        assert_eq!(groups(&format!("{INIT} --")), "10 900 1002 4000");
        assert_eq!(groups("boxhome init --user agent:node --"), "1000 4000");
        assert_eq!(groups("boxhome exec agent"), "10 900 1002");
        assert_eq!(groups(&format!("{INIT} --gid 1600 --")), "10 900 1600 4000");
    });
}

#[test]
fn cve_2024_21626_only_what_the_caller_passed_is_open_in_the_command_or_its_parent() {
    in_box(|| {
        sh("mkdir $H/.codex");
        let open = |line: &str| quietly(&format!("{line} ls /proc/self/fd 7</dev/null"));
        let passed = open("");
        assert!(passed.lines().any(|number| number == "7"));
        assert_eq!(open(&format!("PUID=1500 {INIT} --report /root/boot.json --")), passed);
        assert_eq!(open("boxhome exec agent"), passed);
        for way in BOTH_WAYS {
            // A pipe may close while the directory is listed, so symlinks are read only afterwards, and may be gone.
            let both = quietly(&format!(
                "{INIT} {way} -- sh -c 'for pid in $$ $PPID; do
                readlink /proc/$pid/fd/* | grep -Ev \"^(pipe|socket):\" | xargs; done' 7</etc/group"
            ));
            assert!(both.lines().count() == 2 && both.ends_with("/etc/group"), "{both}");
            assert_eq!(both.lines().next(), both.lines().last());
        }
    });
}

#[test]
fn what_root_read_from_shadow_is_not_in_the_supervisors_memory() {
    in_box(|| {
        sh("for n in $(seq 500); do echo \"old$n:HASH-OF-A-PASSWORD:1::::::\"; done >> /etc/shadow");
        let booted = Booted::by("env MARK=IN-THE-ENVIRONMENT boxhome init --user 4321 --no-repair");
        let memory = std::fs::File::open(format!("/proc/{}/mem", booted.pid())).unwrap();
        let mut all = Vec::new();
        for range in sh(&format!("grep ' rw' /proc/{}/maps | cut -d' ' -f1", booted.pid())).lines() {
            let ends: Vec<_> = range.split('-').map(|end| u64::from_str_radix(end, 16).unwrap()).collect();
            let mut bytes = vec![0; (ends[1] - ends[0]) as usize];
            std::os::unix::fs::FileExt::read_exact_at(&memory, &mut bytes, ends[0]).unwrap();
            all.extend(bytes);
        }
        let all = String::from_utf8_lossy(&all);
        assert!(all.contains("IN-THE-ENVIRONMENT") && !all.contains("HASH-OF-A-PASSWORD"));
    });
}

#[test]
fn sudo_still_works_for_a_user_who_has_it() {
    in_box_with(&["sudo"], || {
        sh("echo 'agent ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers");
        for prefix in [&format!("PUID=1500 {INIT} --"), "boxhome exec agent"] {
            assert_eq!(sh(&format!("{prefix} sudo -n id -u")), "0");
        }
    });
}

#[test]
fn the_user_can_reopen_pipes_but_is_given_no_file() {
    in_box(|| {
        let write = "sh -c 'cat /dev/stdin > /dev/stdout; echo err > /dev/stderr; echo first > /proc/$PPID/fd/1'";
        for prefix in [String::new(), with_only("setuid setgid dac_override")] {
            for way in BOTH_WAYS {
                assert_eq!(sh(&format!("echo in | {prefix} {INIT} {way} -- {write} 2>&1 | cat")), "in\nerr\nfirst");
            }
        }
        sh(&format!("mkfifo fifo; mknod null c 1 3; {INIT} -- true >log 2<>fifo <null"));
        assert_eq!(["/srv/log", "/srv/fifo", "/srv/null"].map(owner), [0, 0, 0]);
    });
}

#[test]
fn few_capabilities_do_and_one_that_matters_is_named() {
    in_box(|| {
        sh("mkdir -m 700 $H/.codex");
        for (uid, set) in [(1500, "chown dac_override fowner setuid setgid kill"), (1600, "chown setuid setgid")] {
            let line = format!("PUID={uid} {} {INIT} -- sh -c 'touch ~/.codex/{uid} && id -u'", with_only(set));
            assert_eq!(sh(&line), uid.to_string());
        }
        sh("mkdir $H/.claude");
        let without_chown = format!("{} {INIT} -- id -u", with_only("dac_override fowner setuid setgid"));
        assert_eq!(with_warning(&without_chown, "change-failed", &["CAP_CHOWN"]), "1600");
        is_refused(&format!("PUID=1700 {} {INIT}", with_only("chown setgid")), &["CAP_SETUID"]);
        is_refused(&format!("PUID=1700 {} {INIT}", with_only("chown setuid")), &["CAP_SETGID"]);
    });
}

#[test]
fn under_no_name_does_it_run_setuid() {
    in_box(|| {
        sh("install -m 4755 /opt/bin/boxhome /srv/boxhome
            for name in gosu su-exec tini; do ln -s boxhome /srv/$name; done");
        for line in [
            "gosu root",
            "su-exec root",
            "tini -s --",
            "boxhome exec root",
            "boxhome init --",
            "boxhome --supervise --",
        ] {
            let ran = run(&format!("as-agent /srv/{line} echo started"));
            assert!(ran.status != 0 && ran.out.is_empty(), "{line}: {ran:?}");
        }
        report("as-agent /srv/boxhome daemon enable codex --json", 2).failed_with("refused", &["setuid"]);
    });
}

#[test]
fn without_proc_the_command_starts_and_the_warnings_say_what_is_missing() {
    in_box(|| {
        let bare = |line: &str| format!("unshare --mount sh -c 'mount -t tmpfs none /proc; {line}'");
        assert_eq!(quietly(&bare("boxhome exec agent id -u")), "1002");
        assert_eq!(quietly(&bare(&format!("{INIT} --no-repair -- id -u"))), "1002");
        let ran = run(&bare(&format!("PUID=1500 {INIT} -- id -u")));
        assert_eq!((&*ran.out, ran.err.matches("mount /proc").count()), ("1500\n", 2), "{}", ran.err);
    });
}

#[test]
fn a_binary_that_only_root_may_execute_still_boots() {
    in_box(|| {
        sh("install -m 700 /opt/bin/boxhome /root/boxhome");
        assert_eq!(quietly(&format!("/root/boxhome init --user agent -- {WHO}")), format!("agent 1002:1002 {HOME}"));
    });
}

#[test]
fn the_command_cannot_write_into_the_pipe_that_roots_shell_reads() {
    in_box(|| {
        let command = "sh -c 'echo touch /srv/planted > /proc/self/fd/0'";
        let ran = run(&format!("echo {} | sh", quoted(&format!("boxhome init --user agent --no-repair -- {command}"))));
        assert!(ran.err.contains("Permission denied") && sh("ls /srv").is_empty(), "{ran:?}");
    });
}
