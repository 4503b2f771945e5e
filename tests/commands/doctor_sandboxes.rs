//! Sandboxes and security modules, which refuse what owners and modes allow.

use std::thread;

use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules};

use crate::shell::*;

/// Runs `work` on a thread that may write only below `granted`. What it starts inherits that.
fn under_landlock(granted: &[&str], work: impl FnOnce() + Send) {
    let confined = || {
        let writes = AccessFs::from_write(ABI::V2);
        let ruleset = Ruleset::default().handle_access(writes).unwrap().create().unwrap();
        let status = ruleset.add_rules(path_beneath_rules(granted, writes)).unwrap().restrict_self().unwrap();
        assert_eq!(status.ruleset, RulesetStatus::FullyEnforced);
        work();
    };
    thread::scope(|scope| scope.spawn(confined).join().unwrap());
}

#[test]
fn landlock_is_named_once_and_no_chown_is_advised() {
    in_box(|| {
        agent("mkdir -p .codex/sessions .npm work; touch .claude.json");
        under_landlock(&["/tmp", "/dev", "/home/agent/work"], || {
            for check in [DOCTOR.into(), as_agent("boxhome doctor --json")] {
                let found = report(&check, 1);
                assert_eq!(found.0["sandbox"]["kind"], "landlock");
                let finding = found.only_error("sandbox-denies", "~").has_no_command().says(&["Landlock"]);
                assert!(!["chown", "chmod"].iter().any(|word| finding.0.to_string().contains(word)));
            }
            report(&format!("{DOCTOR} $H/.claude.json"), 1).only_error("sandbox-denies", "~/.claude.json");
            report(&format!("{DOCTOR} $H/work"), 0);
        });
        assert_eq!(report(DOCTOR, 0).0["sandbox"], serde_json::Value::Null);
    });
}

#[test]
fn plain_bubblewrap_is_seen_and_an_agents_mark_alone_is_no_sandbox() {
    in_box_with(&["bwrap"], || {
        agent("mkdir work other");
        let inside = "bwrap --ro-bind / / --bind ~/work ~/work --dev /dev --unshare-pid --proc /proc boxhome doctor --json work other";
        let plain = report(&as_agent(inside), 1);
        assert_eq!(plain.0["sandbox"]["kind"], "bubblewrap");
        plain.only_error("read-only-mount", "/home").has("path", "~/other");
        // An agent marks its children also where it does not confine them.
        assert_eq!(
            report(&as_agent("CLAUDECODE=1 boxhome doctor --json work"), 0).0["sandbox"],
            serde_json::Value::Null
        );
    });
}

/// A stand-in: no policy can be loaded from a box. strace makes the refusal, and a file plays the process's label.
#[test]
fn a_security_module_is_named_with_its_label_or_profile() {
    in_box_with(&["strace"], || {
        for (label, words) in [
            ("docker-default (enforce)", "AppArmor, under the profile docker-default"),
            ("system_u:system_r:container_t:s0", "SELinux, under the label system_u"),
        ] {
            sh(&format!("mkdir -p /srv/attr; echo '{label}' > /srv/attr/current"));
            let labelled = "bash -c 'mount --bind /srv/attr /proc/$$/attr; exec \"$@\"' -";
            let found = report(&format!("{} {labelled} {DOCTOR} $H", failing("mkdirat", "EACCES")), 1);
            found.only_error("security-module", "~").has_no_command().says(&[words]);
        }
    });
}

#[test]
fn blocked_user_namespaces_keep_the_agents_own_sandbox_from_starting() {
    in_box_with(&["bwrap"], || {
        let check = "boxhome doctor --json --profile codex";
        assert_eq!(report(&as_agent(check), 0).all(), [""; 0]);
        // The limit belongs to the namespace that is made here, not to the machine.
        let limited = |command: &str| {
            let inside = format!(
                "echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --ambient-caps -all --inh-caps -all {command}"
            );
            as_agent(&format!("unshare --user --map-current-user --keep-caps bash -ec {}", quoted(&inside)))
        };
        assert!(run(&limited("bwrap --ro-bind / / true")).err.contains("namespace"));
        let found = report(&limited(check), 0);
        found
            .finding("sandbox-unavailable", "/proc/self/ns/user")
            .has_no_command()
            .says(&["creating a user namespace fails"]);
    });
}
