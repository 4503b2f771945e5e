//! What is printed, where, and in which form.

use serde_json::json;

use crate::shell::*;

#[test]
fn a_finding_reads_as_the_readme_shows_it() {
    in_box(|| {
        sh("mkdir $H/.codex");
        let ran = run("boxhome doctor --user agent --profile codex");
        assert_eq!((ran.status, ran.err.as_str()), (1, ""));
        assert!(include_str!("../../README.md").contains(&ran.out), "{}", ran.out);
        let repaired = sh("boxhome fix --user agent /home/agent/.codex");
        assert!(include_str!("../../README.md").contains(&repaired), "{repaired}");
        assert_eq!(sh("boxhome doctor --user agent").lines().count(), 1);
    });
}

#[test]
fn the_json_document_is_as_the_manual_shows_it() {
    in_box(|| {
        sh("mkdir $H/.codex");
        let manual =
            include_str!("../../docs/reports.md").split("```json\n").nth(1).unwrap().split("```").next().unwrap();
        let shown: serde_json::Value = serde_json::from_str(manual).unwrap();
        assert_eq!(report(&format!("{DOCTOR} --profile codex"), 1).0, shown);
        let summary = json!({"dry_run": true, "scanned": 2, "changed": 1, "skipped": 0, "changes": [{"path": "/home/agent/.codex", "entries": 1}]});
        assert_eq!(report(&format!("{FIX} --dry-run"), 0).0["summary"], summary);
    });
}

#[test]
fn a_remedy_has_sudo_only_for_a_caller_who_is_not_root() {
    in_box(|| {
        sh("mkdir $H/.codex");
        let command = |check: &str| report(check, 1).findings()[0]["remedy"]["command"].clone();
        assert_eq!(
            command(&as_agent("boxhome doctor --json")),
            json!(["sudo", "/opt/bin/boxhome", "fix", "--user", "agent", "/home/agent/.codex"])
        );
        assert_eq!(command("PATH=/usr/bin /opt/bin/boxhome doctor --json --user 1002")[0], "/opt/bin/boxhome");
    });
}

#[test]
fn bad_usage_is_a_document_too() {
    in_box(|| {
        for form in ["--json", "--format json", "--format=json"] {
            report(&format!("boxhome doctor {form} --frobnicate"), 2).failed_with("usage", &["--frobnicate"]);
        }
        assert_eq!(
            report("boxhome fix --report /srv/r --dry; status=$?; cat /srv/r; exit $status", 2).0["command"],
            "fix"
        );
        assert_eq!(run("boxhome").status, 2);
        assert_eq!(sh("boxhome --version"), concat!("boxhome ", env!("CARGO_PKG_VERSION")));
    });
}

#[test]
fn quiet_prints_only_what_fails_the_run() {
    in_box(|| {
        sh("touch $H/notes");
        let quiet = run("boxhome doctor --user agent --quiet");
        assert_eq!((quiet.status, quiet.out + &quiet.err), (0, String::new()));
        let strict = run("boxhome doctor --user agent --quiet --fail-on warning --report /srv/r");
        assert!(strict.status == 1 && strict.out.is_empty() && strict.err.contains("/home/agent/notes"), "{strict:?}");
        report("cat /srv/r; exit 1", 1).finding("wrong-owner", "~/notes");
    });
}

#[test]
fn root_writes_a_report_through_no_symlink_or_hard_link_of_the_users() {
    in_box(|| {
        sh("mkdir /home/safe; echo kept > /home/safe/r; ln /home/safe/r $H/hard");
        agent("ln -s /home/safe/r soft; ln -s /home/safe directory; mkfifo pipe");
        for name in ["soft", "hard", "pipe"] {
            sh(&format!("{DOCTOR} /tmp --report $H/{name}; grep -q schema $H/{name}"));
        }
        report(&format!("{DOCTOR} /tmp --report $H/directory/r"), 1).failed_with("io", &["/home/agent/directory"]);
        assert_eq!(sh("cat /home/safe/r"), "kept");
        report("boxhome doctor --user agent /tmp --quiet --report /dev/stdout", 0);
    });
}

#[test]
fn odd_names_are_escaped_for_people_and_exact_for_programs() {
    in_box(|| {
        sh(r"install -d -o agent $H/.codex; mkdir $H/.codex/$'\e[2J\n\xff'");
        let text = run("boxhome doctor --user agent").out;
        assert!(text.contains(r"\x1b[2J\n\xff  <-- blocker") && !text.contains('\x1b'), "{text}");
        assert!(sh("boxhome fix --user agent --dry-run").contains(r".codex/\x1b[2J\n\xff: owner root -> agent"));
        let found = report(DOCTOR, 1);
        let finding = found.only_error("wrong-owner", "~/.codex/\x1b[2J\n\u{fffd}");
        assert_eq!(finding.0["blocker_base64"], *sh(r"printf %s $H/.codex/$'\e[2J\n\xff' | base64"));
        finding.is_cured_for(DOCTOR);
        assert!(!run(r"boxhome doctor $'--\e]0;x\a'").err.contains(['\x1b', '\x07']));
    });
}

#[test]
fn a_pasted_remedy_keeps_a_hostile_name_as_text() {
    in_box(|| {
        for name in [r"'-a $(touch pwned) `touch pwned` '\''; b'", r"$'new\nline\xff'"] {
            let check = format!("boxhome doctor --user agent /srv/{name}");
            let text = run(&format!("mkdir /srv/{name}; {check}")).out;
            sh(text.lines().find(|line| line.trim_start().starts_with("boxhome fix")).unwrap());
            sh(&format!("{check}; [ ! -e pwned ]"));
        }
    });
}

#[test]
fn colour_follows_the_conventions_and_a_closed_pipe_is_quiet() {
    in_box(|| {
        let on_a_terminal =
            |variables| sh(&format!("TERM=xterm {variables} script -qec 'boxhome doctor --user agent' /dev/null"));
        assert!(on_a_terminal("").contains('\x1b') && !on_a_terminal("NO_COLOR=1").contains('\x1b'));
        let closed = run("exec 3> >(:); wait $!; boxhome doctor --user agent >&3");
        assert_eq!((closed.status, closed.err.as_str()), (0, ""));
        assert_eq!(run("boxhome doctor --user agent --json >/dev/full").status, 1);
    });
}

#[test]
fn the_pretest_of_the_manual_gates_npm_test() {
    in_box_with(&["npm"], || {
        let manifest =
            include_str!("../../docs/doctor.md").split("```json\n").nth(1).unwrap().split("```").next().unwrap();
        agent(&format!("mkdir -p p/.data/sqlite; echo {} > p/package.json", quoted(manifest)));
        agent("cd p; npm test");
        sh("chown root $H/p/.data/sqlite");
        let ran = run(&as_agent("cd p; npm test"));
        assert!(
            ran.status != 0 && ran.err.contains("error[wrong-owner]") && !ran.out.contains("node --test"),
            "{ran:?}"
        );
    });
}
