//! The life of the real Codex's daemon, in both of its layouts.

use crate::shell::*;
use crate::starting::*;

fn has_updater() -> bool {
    sh("ps -eo args=").contains("update-loop")
}

fn lives_through_restarts(version: &str, number: &str) {
    install(version);
    let enabled = daemon("enable --remote-control", 0);
    let summary = &enabled.0["summary"];
    assert_eq!([&summary["state"], &summary["socket"], &summary["version"]], ["running", "answering", number]);
    assert!(summary["remote_control"] != "disabled" && summary["paired"] == false, "{summary}");
    assert_eq!(daemons(), [summary["pid"].as_u64().unwrap()]);

    let enrolment = || sh("cd $H/.codex; stat -c %i state_5.sqlite; cat installation_id");
    let before = enrolment();
    for init in [INIT, "as-agent boxhome init"] {
        restart();
        assert_eq!(state(), "stopped");
        let booted = Booted::by(init);
        eventually("running", || state() == "running");
        // It returns once the boot's own restore is over.
        assert_ne!(daemon("restore", 0).0["summary"]["remote_control"], "disabled");
        assert!(is_up() && !has_updater() && booted.warnings().is_empty());
    }
    assert_eq!((enrolment(), sh("find $H ! -user agent")), (before, String::new()));

    assert_eq!(state_of(&daemon("disable", 0)), "disabled");
    assert!(!is_up() && sh(&format!("cat {STATE}/settings.json")).contains("\"remoteControlEnabled\": false"));
}

#[test]
fn codex_169_is_restored_on_both_entry_paths_and_after_its_home_has_moved() {
    in_box_with(&["codex"], || {
        lives_through_restarts("codex", "0.169.0");
        daemon("enable --no-start", 0);
        sh("mv $H /home/moved; sed -i 's|/home/agent|/home/moved|' /etc/passwd");
        let booted = Booted::by(INIT);
        booted.comes_to_warn("bad-daemon-state", &["current", "leads nowhere"]);
        assert_eq!(state_of(&report("boxhome daemon status codex --user agent --json", 0)), "running");
        assert_eq!(sh("ls /home/moved/.codex/packages/app-server-daemon/releases | wc -l"), "1");
    });
}

#[test]
fn codex_149_is_restored_on_both_entry_paths_and_after_an_upgrade() {
    in_box_with(&["codex", "codex-old"], || {
        lives_through_restarts("codex-old", "0.149.0");
        install("codex");
        assert_eq!(daemon("enable", 0).0["summary"]["version"], "0.169.0");
        assert!(!has_updater());
    });
}

#[test]
fn codexs_own_daemon_is_no_consent_and_is_left_alone() {
    in_box_with(&["codex"], || {
        install_with_package();
        agent("codex app-server daemon enable-remote-control; codex app-server daemon start");
        let status = daemon("disable", 0);
        assert_eq!([&status.0["summary"]["state"], &status.0["summary"]["socket"]], ["disabled", "answering"]);
        restart();
        assert_eq!(quietly(&format!("{INIT} -- sh -c 'ps -o pid= --ppid $PPID | wc -l'")), "1");
        assert!(state_of(&daemon("restore", 0)) == "disabled" && !is_up());
    });
}

#[test]
fn a_daemon_that_is_too_slow_for_codexs_own_start_is_waited_for() {
    in_box_with(&["codex-old"], || {
        // Codex runs this to greet each client. The stand-in is slow until well after Codex has given up.
        let slow = "#!/bin/sh\nuntil [ -e /tmp/gave-up ]; do sleep 0.1; done\n";
        std::fs::write("/opt/bin/lsb_release", slow).unwrap();
        sh("chmod 755 /opt/bin/lsb_release");
        install_stand_in(
            r#"/opt/tools/bin/codex-old "$@" && exit
            pgrep -f 'app-server --liste[n]' >/dev/null && { sleep 8; touch /tmp/gave-up; } >/dev/null 2>&1 &
            exit 1"#,
        );
        agent("mkdir -p .codex/packages/standalone/current; ln -s /opt/tools/bin/codex-old $_/codex");
        assert_eq!((state_of(&daemon("enable", 0)), daemons().len()), ("running", 1));
        sh("test -e /tmp/gave-up");
    });
}

#[test]
fn restores_at_the_same_moment_start_one_daemon() {
    in_box_with(&["codex"], || {
        install_with_package();
        install_stand_in(r#"[ "$3" = start ] && echo >> /tmp/starts; exec /opt/tools/bin/codex "$@""#);
        daemon("enable --no-start", 0);
        let _booted = Booted::by(INIT);
        let states = agent("for n in 1 2 3 4; do boxhome daemon restore codex | head -1 | cut -d: -f1 & done; wait");
        assert_eq!(
            (&*states.replace('\n', " "), daemons().len(), &*sh("wc -l < /tmp/starts")),
            ("running running running running", 1, "1")
        );
    });
}

#[test]
fn remote_control_reaches_a_running_daemon_and_the_users_own_settings_are_kept() {
    in_box_with(&["codex-old"], || {
        install("codex-old");
        agent(&format!(
            r#"mkdir -p {STATE} dotfiles
            echo '{{"updater":{{"autoUpdateEnabled":true}},"other":7}}' > dotfiles/daemon.json
            ln -s ~/dotfiles/daemon.json {STATE}/settings.json"#
        ));
        assert_eq!(daemon("enable", 0).0["summary"]["remote_control"], "disabled");
        assert_ne!(daemon("enable --remote-control", 0).0["summary"]["remote_control"], "disabled");
        let settings: serde_json::Value = serde_json::from_str(&sh("cat $H/dotfiles/daemon.json")).unwrap();
        let wanted =
            serde_json::json!({ "other": 7, "remoteControlEnabled": true, "updater": { "autoUpdateEnabled": true } });
        assert_eq!(settings, wanted);

        // What the user later tells Codex itself is not undone.
        restart();
        agent("codex app-server daemon disable-remote-control");
        assert_eq!(daemon("restore", 0).0["summary"]["remote_control"], "disabled");
    });
}

#[test]
fn disable_leaves_codexs_updates_as_they_were_before_enable() {
    in_box_with(&["codex-old"], || {
        install("codex-old");
        let updates = || {
            let settings: serde_json::Value = serde_json::from_str(&sh(&format!("cat {STATE}/settings.json"))).unwrap();
            settings["updater"]["autoUpdateEnabled"].as_bool()
        };
        daemon("enable", 0);
        assert_eq!(updates(), Some(false));
        daemon("disable", 0);
        assert_eq!(updates(), None);

        agent(&format!(r#"echo '{{"updater":{{"autoUpdateEnabled":false}}}}' > {STATE}/settings.json"#));
        daemon("enable", 0);
        daemon("disable", 0);
        assert_eq!(updates(), Some(false));
    });
}

#[test]
fn codex_home_moves_the_daemon_and_not_the_consent() {
    in_box_with(&["codex-old"], || {
        install("codex-old");
        let moved = "cd /tmp; export CODEX_HOME=state XDG_STATE_HOME=/tmp/xdg";
        assert_eq!(state_of(&report(&as_agent(&format!("{moved}; boxhome daemon enable codex --json")), 0)), "running");
        agent(&format!("{moved}; codex app-server daemon version"));
        assert_eq!(sh("ls -A $H"), ".local");
    });
}
