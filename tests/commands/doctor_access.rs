//! Owners, modes, ACLs, flags and the shape of a path.

use crate::shell::*;

#[test]
fn a_root_owned_home_blocks_all_that_is_missing_in_it() {
    in_box(|| {
        sh("chown root: $H");
        is_found_and_cured(&format!("{DOCTOR} --profile claude,codex"), "wrong-owner", "~");
    });
}

#[test]
fn a_chain_of_roots_directories_is_one_finding_at_its_top() {
    in_box(|| {
        sh("mkdir -p $H/.local/{share,state}/opencode/log; touch $H/.local/share/opencode/{opencode.db,log/{1..300}}");
        is_found_and_cured(DOCTOR, "wrong-owner", "~/.local");
    });
}

#[test]
fn independent_causes_are_all_reported_in_one_run() {
    in_box(|| {
        agent("mkdir -p .codex/sessions .npm/_cacache/a; chmod 500 .codex/sessions; ln -s /gone .claude");
        sh("touch $H/.npm/_cacache/a/index $H/.codex/installation_id");
        let expected = [
            "dangling-symlink /home/agent/.claude",
            "mode-denies /home/agent/.codex/sessions",
            "wrong-owner /home/agent/.codex/installation_id",
            "wrong-owner /home/agent/.npm/_cacache/a/index",
        ];
        assert_eq!(report(DOCTOR, 1).errors(), expected);
    });
}

#[test]
fn many_files_of_roots_are_one_finding() {
    in_box(|| {
        agent("mkdir -p .codex/log .npm/{1..40}");
        sh("touch $H/.codex/log/{1..50} $H/.npm/{1..40}/{1..40}");
        let found = report(DOCTOR, 1);
        let paths: Vec<_> = found.findings().iter().map(|finding| finding["path"].as_str().unwrap()).collect();
        assert_eq!(paths, ["/home/agent/.codex/log", "/home/agent/.npm"]);
        Finding(&found.findings()[1]).says(&["1600 entries"]);
        for finding in found.findings() {
            sh(&Finding(finding).command());
        }
        report(DOCTOR, 0);
    });
}

#[test]
fn access_is_judged_and_not_ownership() {
    in_box(|| {
        agent("mkdir -p .codex go/pkg/mod/m; touch go/pkg/mod/m/a.go; chmod -R a-w go/pkg/mod/m");
        sh("install -d -m 775 -g tools $H/.npm; install -d -m 777 $H/.codex/sessions; mkdir $H/go/bin
            touch $H/.gitconfig $H/.codex/config.toml $H/go/bin/gopls; ln -s /etc/passwd $H/.codex/link; mkfifo $H/.codex/pipe");
        assert_eq!(report(DOCTOR, 0).all(), [""; 0]);
    });
}

#[test]
fn a_directory_that_the_tool_chmods_must_be_the_users_own() {
    in_box(|| {
        agent("mkdir -p .codex/tmp");
        sh("install -d -m 777 $H/.codex/tmp/arg0-linux");
        is_found_and_cured(DOCTOR, "wrong-owner", "~/.codex/tmp/arg0-linux");
    });
}

#[test]
fn settings_and_credentials_must_be_readable() {
    in_box(|| {
        agent("mkdir .codex; ln -s /shared/to-be-filled .codex/.credentials.json");
        sh("install -m 600 /dev/null $H/.codex/auth.json");
        is_found_and_cured(DOCTOR, "wrong-owner", "~/.codex/auth.json");
    });
}

#[test]
fn an_unrelated_file_in_the_home_is_only_a_warning() {
    in_box(|| {
        sh("touch $H/notes");
        report(DOCTOR, 0).finding("wrong-owner", "~/notes").has("severity", "warning");
        let strict = format!("{DOCTOR} --fail-on warning");
        report(&format!("{strict} --exclude notes"), 0);
        report(&strict, 1).finding("wrong-owner", "~/notes").is_cured_for(&strict);
    });
}

#[test]
fn operands_narrow_the_check_to_themselves() {
    in_box(|| {
        sh("mkdir $H/.codex; install -d -o agent /srv/good /srv/bad /srv/bad/deep; touch /srv/bad/deep/f");
        report(&format!("{DOCTOR} /srv/good /srv/good/not/yet"), 0);
        report(&format!("cd /srv/good; {DOCTOR} ../bad/"), 1).only_error("wrong-owner", "/srv/bad/deep/f");
        is_found_and_cured(&format!("{DOCTOR} /srv/bad/deep/f"), "wrong-owner", "/srv/bad/deep/f");
    });
}

#[test]
fn the_users_own_mode_can_deny_the_user_access() {
    in_box(|| {
        agent("mkdir -p .codex/sessions/2026/12; chmod 555 .codex/sessions/2026/12");
        let check = as_agent("boxhome doctor --json");
        let found = report(&check, 1);
        let finding = found.only_error("mode-denies", "~/.codex/sessions/2026/12");
        assert_eq!(finding.0["remedy"]["needs_root"], false);
        agent(&finding.command());
        report(&check, 0);
    });
}

#[test]
fn a_lowered_mask_cancels_an_acl_grant() {
    in_box_with(&["setfacl"], || {
        sh("mkdir /srv/d; setfacl -m u:agent:rwx /srv/d; chmod 755 /srv/d");
        let check = format!("{DOCTOR} /srv/d");
        report(&check, 1)
            .only_error("acl-denies", "/srv/d")
            .says(&["grants agent rwx", "r-x effective"])
            .is_cured_for(&check);
        assert_eq!(owner("/srv/d"), 0);
    });
}

#[test]
fn an_acl_entry_denies_what_the_mode_shows_as_open() {
    in_box_with(&["setfacl"], || {
        agent("mkdir .codex");
        sh(
            "install -m 666 /dev/null $H/.codex/f; setfacl -m u:agent:r $(printf -- '-m u:%s:r ' {2000..2040}) $H/.codex/f",
        );
        is_found_and_cured(DOCTOR, "acl-denies", "~/.codex/f");
    });
}

#[test]
fn a_sticky_directory_keeps_a_writable_file_from_being_replaced() {
    in_box(|| {
        for operand in ["/srv/d", "/srv/d/f"] {
            sh("install -d -m 1777 /srv/d; install -m 666 -o node /dev/null /srv/d/f");
            is_found_and_cured(&format!("{DOCTOR} {operand}"), "sticky-directory", "/srv/d");
        }
    });
}

#[test]
fn immutable_and_append_only_flags_are_named() {
    in_box_with(&["chattr", "strace"], || {
        agent("mkdir -p .codex/deep; touch .codex/deep/f");
        for flag in ["+i", "+a"] {
            sh(&format!("chattr {flag} $H/.codex"));
            let before = listing(HOME);
            report(&format!("{} {DOCTOR}", failing("statx", "ENOSYS")), 1).only_error("immutable", "~/.codex");
            is_found_and_cured(DOCTOR, "immutable", "~/.codex");
            assert_eq!(listing(HOME), before);
        }
        sh("chattr +i $H/.codex/deep/f");
        report(DOCTOR, 1).only_error("immutable", "~/.codex/deep/f").has_no_command().says(&["chattr -ia"]);
    });
}

#[test]
fn paths_of_the_wrong_shape() {
    in_box(|| {
        agent("ln -s .codex .codex; touch .npm; mkdir .claude.json; ln -s /srv/gone/dir .gemini; mkfifo .cargo");
        let expected = [
            "dangling-symlink /home/agent/.gemini",
            "symlink-loop /home/agent/.codex",
            "wrong-type /home/agent/.cargo",
            "wrong-type /home/agent/.claude.json",
            "wrong-type /home/agent/.npm",
        ];
        assert_eq!(report(DOCTOR, 1).errors(), expected);
    });
}

#[test]
fn symlinks_to_the_users_own_directories_are_fine() {
    in_box(|| {
        sh("install -d -o agent /srv/state");
        agent("ln -s /srv/state .codex; mkdir dot; ln -s dot/not-yet.json .claude.json");
        assert_eq!(report(DOCTOR, 0).all(), [""; 0]);
    });
}

#[test]
fn a_missing_directory_under_the_systems_is_made_and_the_system_kept() {
    in_box(|| {
        is_found_and_cured(&format!("{DOCTOR} /srv/new/work"), "wrong-owner", "/srv");
        sh("rmdir $H");
        is_found_and_cured(DOCTOR, "wrong-owner", "/home");
        assert_eq!([owner("/srv"), owner("/home"), owner("/srv/new/work"), owner("~")], [0, 0, AGENT, AGENT]);
    });
}

#[test]
fn an_unsearchable_directory_on_the_way_is_not_offered_to_the_user() {
    in_box(|| {
        sh("install -d -m 700 /srv/closed; install -d -o agent /srv/closed/work");
        report(&format!("{DOCTOR} /srv/closed/work"), 1).only_error("wrong-owner", "/srv/closed").has_no_command();
    });
}

#[test]
fn roots_directory_with_the_agents_name_in_tmp_is_never_chowned() {
    in_box(|| {
        sh("install -d -m 777 /tmp/claude-1002");
        let check = format!("{DOCTOR} --profile claude");
        report(&check, 1).only_error("wrong-owner", "/tmp/claude-1002").has_no_command().says(&["private", "TMPDIR"]);
        report(&format!("{FIX} --profile claude"), 1);
        report(&format!("{FIX} /tmp/claude-1002"), 2);
        assert_eq!(owner("/tmp/claude-1002"), 0);
        agent("mkdir tmp");
        report(&format!("TMPDIR=$H/tmp {check}"), 0);
    });
}

#[test]
fn a_temporary_directory_that_lost_its_mode() {
    in_box(|| {
        sh("chmod 755 /tmp");
        is_found_and_cured(DOCTOR, "wrong-owner", "/tmp");
        assert_eq!((owner("/tmp"), mode("/tmp")), (0, 0o1777));
    });
}

#[test]
fn a_uid_without_an_account() {
    in_box(|| {
        let stranger = "setpriv --reuid 4242 --regid 0 --clear-groups env";
        report(&format!("{stranger} HOME=/ boxhome doctor --json"), 1).only_error("no-account", "/etc/passwd");
        sh("install -d -o 4242 /srv/home");
        let found = report(&format!("{stranger} HOME=/srv/home boxhome doctor --json"), 0);
        found.finding("no-account", "/etc/passwd").has("severity", "warning");
        assert_eq!(found.0["user"], serde_json::json!({"name": null, "uid": 4242, "gid": 0, "home": null}));
    });
}

#[test]
fn variables_left_over_from_root() {
    in_box(|| {
        report(&as_agent("HOME=/root boxhome doctor --json"), 1)
            .only_error("home-mismatch", "/root")
            .says(&["HOME=/home/agent"]);
        report(&as_agent("XDG_CACHE_HOME=/root/.cache boxhome doctor --json"), 1)
            .only_error("home-mismatch", "/root/.cache");
        report(&as_agent("env -u HOME boxhome doctor --json"), 0).finding("implicit-home", "~");
        // Root's own environment is no finding when it acts for someone else.
        assert_eq!(report(&format!("XDG_CACHE_HOME=/root/.cache TMPDIR=/root {DOCTOR}"), 0).all(), [""; 0]);
    });
}
