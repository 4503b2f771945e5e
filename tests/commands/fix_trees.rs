//! What `fix` changes, what it leaves, and which trees it refuses.

use crate::shell::*;

fn foreign(dir: &str) -> String {
    sh(&format!("find {dir} ! -uid {AGENT} -printf '%P\\n' | sort | tr '\\n' ' '"))
}

#[test]
fn one_deep_file_is_found_and_nothing_else_is_touched() {
    in_box(|| {
        agent("mkdir -p a/b/c/{1..20}; touch a/b/c/{1..20}/{1..300}; chgrp tools a");
        sh("touch $H/a/b/c/7/stray");
        let rest = "$H ! -name stray";
        let before = stamps(rest);
        let done = report(FIX, 0);
        assert_eq!((done.count("changed"), done.count("scanned"), done.count("skipped")), (1, 6025, 0));
        assert_eq!((foreign(HOME), stamps(rest)), (String::new(), before));
    });
}

#[test]
fn a_dry_run_counts_exactly_what_the_real_run_changes() {
    in_box(|| {
        sh(
            "cd $H; mkdir -p .codex/{1..9}; touch .codex/{1..9}/{1..200} a; ln a b; ln -s /etc link; mkfifo pipe; chown root .; chmod 555 .codex",
        );
        let before = stamps(HOME);
        assert_eq!(report(&format!("{FIX} --dry-run"), 0).count("changed"), 1815);
        assert_eq!(stamps(HOME), before);
        assert_eq!(report(FIX, 0).count("changed"), 1815);
        assert_eq!((foreign(HOME), mode("~/.codex"), owner("/etc")), (String::new(), 0o755, 0));
    });
}

#[test]
fn the_group_is_kept_only_if_the_user_is_in_it() {
    in_box(|| {
        sh("cd $H; touch shared other; chgrp tools shared; chown node:node other; install -d -m 2775 -g tools setgid");
        report(FIX, 0);
        assert_eq!(
            sh("cd $H; stat -c '%n %U:%G %a' *"),
            "other agent:agent 644\nsetgid agent:tools 2775\nshared agent:tools 644"
        );
    });
}

#[test]
fn owner_bits_are_added_only_to_the_contracts_own_directories() {
    in_box(|| {
        agent(
            "mkdir -p .codex/sessions/2026 go/pkg/mod/m .local; touch go/pkg/mod/m/f; chmod -R a-w go/pkg/mod/m .codex .local",
        );
        report(&format!("{FIX} --profile codex,go,opencode"), 0);
        assert_eq!(
            ["~/.codex", "~/.codex/sessions/2026", "~/.local", "~/go/pkg/mod/m", "~/go/pkg/mod/m/f"].map(mode),
            [0o755, 0o755, 0o755, 0o555, 0o444]
        );
    });
}

#[test]
fn the_user_can_restore_a_directorys_mode_without_root() {
    in_box(|| {
        agent("mkdir -p .codex/sessions; chmod 0 .codex");
        assert_eq!((report(&as_agent("boxhome fix --json"), 0).all(), mode("~/.codex")), (vec![], 0o700));
    });
}

#[test]
fn a_subtree_stays_roots_by_exclude() {
    in_box(|| {
        let globs = ["keep", "/tools/keep/", "./tools/keep", "$H/tools/keep", "'k*' --exclude '!kit'", "'**/keep'"];
        for glob in globs {
            sh("rm -rf $H/tools; mkdir -p $H/tools/{keep,kit}; touch $H/tools/{keep,kit}/f");
            assert_eq!(report(&format!("{FIX} --exclude {glob}"), 0).all(), [""; 0]);
            assert_eq!(foreign(HOME), "tools/keep tools/keep/f", "{glob}");
        }
        sh("mkdir /srv/v $H/.codex; mount --bind /srv/v $H/.codex");
        report(&format!("{FIX} --exclude .codex"), 1).only_error("wrong-owner", "~/.codex").has_no_command();
        assert_eq!(owner("/srv/v"), 0);
    });
}

#[test]
fn a_protected_path_and_its_ancestors_below_the_home_stay_roots() {
    in_box(|| {
        sh("cd $H; chown root .; mkdir -p tools/{bin,cache} policy; cp /bin/true tools/bin/lint; touch tools/bin/other policy/rules
            echo 'protected = [\"lint\", \"~/policy\"]' > /etc/boxhome.toml");
        let with_path = format!("PATH=$PATH:$H/tools/bin {FIX}");
        report(&with_path, 0).finding("protected-writable", "~").has("severity", "warning");
        report(&format!("{with_path} $H/tools"), 1);
        report(&format!("{with_path} $H/policy/rules"), 2).failed_with("refused", &["protected"]);
        assert_eq!(foreign(HOME), "policy policy/rules tools tools/bin tools/bin/lint");
    });
}

#[test]
fn privileged_files_devices_and_subordinate_ids_are_left() {
    in_box_with(&["setcap"], || {
        sh("cd $H; install -m 4755 /bin/true setuid; install -m 2755 /bin/true setgid; cp /bin/true caps; touch plain-caps
            setcap cap_net_raw+ep caps cap_net_raw+ep plain-caps; mknod device c 1 3
            mkdir -p storage/layer; chown -R 100005 storage; echo agent:100000:65536 > /etc/subuid");
        let before = stamps("$H/*");
        let done = report(FIX, 0);
        assert_eq!(
            done.all(),
            ["caps", "device", "plain-caps", "setgid", "setuid", "storage"]
                .map(|name| format!("skipped-privileged {HOME}/{name}"))
        );
        assert_eq!((done.count("skipped"), stamps("$H/*")), (6, before));
        assert!(!report(DOCTOR, 0).all().concat().contains("storage"));
    });
}

#[test]
fn the_systems_trees_are_refused_under_any_name_and_nothing_changes() {
    in_box(|| {
        sh("mkdir -p $H/stray /srv/alias /tmp/roots /etc/ssl; mount --bind /etc /srv/alias; ln -s /home /srv/link");
        let before = stamps("/home /etc /srv /tmp");
        let refused = "/ /home /home/ //home/. $H/.. /home/node /etc /etc/ssl /usr /usr/bin /usr/local /bin /var /root /proc/self /dev /tmp /tmp/roots /srv/alias /srv/link";
        for tree in refused.split(' ') {
            report(&format!("{FIX} $H/stray {tree}"), 2).failed_with("refused", &["Nothing was changed"]);
        }
        report(&format!("cd /; {FIX} ."), 2);
        assert_eq!(stamps("/home /etc /srv /tmp"), before);
        for home in ["/", "/home", "/usr/sbin", "/tmp"] {
            sh(&format!("sed -i '/^agent/d' /etc/passwd; echo agent:x:1002:1002::{home}:/bin/sh >> /etc/passwd"));
            report(FIX, 2).failed_with("refused", &["a home of its own"]);
        }
    });
}

#[test]
fn a_path_that_a_variable_moves_is_taken_only_if_it_is_empty_or_the_users() {
    in_box(|| {
        sh(
            "mkdir -p /srv/{empty,full} /etc/ssh; touch /srv/full/key; install -d -o agent /srv/own; touch /srv/own/log",
        );
        let with_home = |dir| format!("CODEX_HOME={dir} {FIX} --profile codex");
        for dir in ["/srv/empty", "/srv/own"] {
            assert_eq!(report(&with_home(dir), 0).count("changed"), 1);
        }
        for dir in ["/srv/full", "/etc/ssh"] {
            report(&with_home(dir), 1).finding("skipped-path", dir);
            assert_eq!(sh(&format!("find {dir} -uid {AGENT}")), "");
        }
        // HOME is such a variable too.
        report(&format!("HOME=/srv/full {FIX}"), 0);
        assert_eq!(owner("/srv/full"), 0);
    });
}

#[test]
fn a_trusted_contract_adds_its_paths_but_never_the_temporary_directory() {
    in_box(|| {
        sh(
            "mkdir -p /srv/work/a /srv/other; touch /tmp/roots; echo 'writable = [\"/srv/work\", \"/tmp\"]' > /etc/boxhome.toml",
        );
        report(FIX, 0);
        assert_eq!(["/srv/work/a", "/srv/other", "/tmp", "/tmp/roots"].map(owner), [AGENT, 0, 0, 0]);
    });
}

#[test]
fn nothing_is_created() {
    in_box(|| {
        report(&format!("{FIX} $H/typo"), 0).finding("skipped-path", "~/typo");
        sh("rmdir $H");
        report(FIX, 1).only_error("wrong-owner", "/home");
        assert_eq!(sh("ls /home"), "node");
    });
}

#[test]
fn a_refused_change_fails_the_run_and_names_its_cause() {
    in_box_with(&["chattr"], || {
        sh("mkdir $H/.codex");
        report(&format!("setpriv --bounding-set -chown {FIX}"), 1)
            .finding("change-failed", "~/.codex")
            .says(&["CAP_CHOWN"]);
        let unprivileged = report(&as_agent("boxhome fix --json"), 1);
        sh(unprivileged.finding("change-failed", "~/.codex").command().strip_prefix("'sudo' ").unwrap());
        sh("touch $H/frozen $H/plain; chattr +i $H/frozen");
        assert_eq!(report(FIX, 1).errors(), ["immutable /home/agent/frozen"]);
        assert_eq!(foreign(HOME), "frozen");
    });
}

#[test]
fn a_root_that_has_only_chown_still_gets_through_private_directories() {
    in_box(|| {
        sh("mkdir -p $H/a/{1..30}/b/c; touch $H/a/{1..30}/b/c/f; chmod -R go= $H/a");
        report(&format!("setpriv --bounding-set -all,+chown {FIX}"), 0);
        assert_eq!(foreign(HOME), "");
    });
}

#[test]
fn cve_2021_3997_a_tree_of_any_depth_is_handled_with_few_descriptors() {
    in_box(|| {
        agent(
            "mkdir .codex; cd .codex; python3 -c 'import os\nfor _ in range(10000): os.mkdir(\"side\"); os.mkdir(\"d\"); os.chdir(\"d\")'",
        );
        sh("cd $H/.codex; python3 -c 'import os\nfor _ in range(10000): os.chdir(\"d\")\nopen(\"stray\", \"w\")'");
        let check = format!("ulimit -n 24; {DOCTOR}");
        let found = report(&check, 1);
        assert!(run("boxhome doctor --user agent").out.len() < 5000);
        found.only_error("wrong-owner", &format!("~/.codex{}/stray", "/d".repeat(10000))).is_cured_for(&check);
        sh("chown -R root $H/.codex");
        assert_eq!(report(&format!("ulimit -n 24; {FIX}"), 0).count("changed"), 20002);
        assert_eq!(foreign(HOME), "");
    });
}

#[test]
fn a_directory_too_large_for_one_listing_is_finished_although_it_is_closed_on_the_way() {
    in_box(|| {
        sh("cd $H; for level in {1..4}; do touch {1..2500}; mkdir -p side{1..3}/a/b/c/d next; cd next; done");
        assert_eq!(report(&format!("ulimit -n 16; {FIX}"), 0).count("changed"), 4 * 2516);
        assert_eq!(foreign(HOME), "");
    });
}
