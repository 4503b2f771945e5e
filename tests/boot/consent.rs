//! Consent, and a Codex that is missing, changed or hanging. Those three are stand-ins.

use std::fs;

use crate::shell::*;
use crate::starting::*;

const FIRST_FORMAT: &str = include_str!("../fixtures/consent-v1.toml");
/// It notes that it was asked to start, and fails.
const TELLTALE: &str = r#"[ "$3" = start ] && echo "$(id -u) $*" >> /tmp/starts; echo "Error: a stand-in" >&2; exit 1"#;

fn consent_is(text: &str) {
    agent("mkdir -p .local/state/boxhome");
    fs::write(CONSENT, text).unwrap();
}

#[test]
fn the_first_format_is_written_and_is_read_however_it_was_saved() {
    in_box(|| {
        install_stand_in(TELLTALE);
        assert_eq!(state_of(&daemon("status", 0)), "disabled");
        assert_eq!(state_of(&daemon("enable --no-start --remote-control", 0)), "stopped");
        assert_eq!((fs::read_to_string(CONSENT).unwrap(), mode(CONSENT)), (FIRST_FORMAT.into(), 0o600));
        for text in [FIRST_FORMAT.into(), format!("\u{feff}# mine\r\n\r\n  {}", FIRST_FORMAT.replace('\n', " \r\n"))] {
            consent_is(&text);
            assert_eq!(state(), "stopped");
        }
        consent_is(&FIRST_FORMAT.replace("enabled = true", "enabled = false"));
        assert_eq!(state_of(&daemon("restore", 0)), "disabled");
        assert!(!fs::exists("/tmp/starts").unwrap());
    });
}

#[test]
fn a_corrupt_record_is_one_warning_and_is_moved_aside_whole() {
    in_box(|| {
        install_stand_in(TELLTALE);
        consent_is("");
        let spoilers = [
            ": > $F",
            "printf '\\xff\\e[2J' > $F",
            "echo 'version = 1' > $F",
            "printf 'version = 1\\nenabled = true\\ncommand = \"id\"\\n' > $F",
            "printf 'version = %30000s' '' | sed 's/  /[/g' > $F",
            "truncate -s 10G $F",
            "mkfifo $F",
            "mkdir $F",
            "ln -s /dev/zero $F",
            "ln -s /etc/shadow $F",
        ];
        for (number, spoiler) in (1..).zip(spoilers) {
            let before = agent(&format!("F={CONSENT}; rm -f $F; {spoiler}; stat -c '%i %s' $F"));
            let status = daemon("status", 0);
            status.finding("bad-daemon-state", CONSENT).says(&["daemon enable codex"]);
            assert_eq!(state_of(&status), "disabled");
            let aside = format!("{CONSENT}.aside-{number}");
            assert_eq!(with_warning(&format!("{INIT} -- echo begun"), "bad-daemon-state", &[&aside]), "begun");
            assert_eq!(sh(&format!("stat -c '%i %s' {aside}")), before);
        }
        quietly(&format!("{INIT} -- true"));
        assert!(!fs::exists("/tmp/starts").unwrap());
    });
}

#[test]
fn a_later_format_gives_no_consent_and_is_left_for_its_own_version() {
    in_box(|| {
        consent_is("version = 2\nsomething = 'new'\n");
        with_warning(&format!("{INIT} -- true"), "bad-daemon-state", &["version 2"]);
        assert_eq!(sh("ls $H/.local/state/boxhome"), "codex.toml");
        daemon("enable --no-start", 0);
        assert_eq!(sh(&format!("head -qn1 {CONSENT} {CONSENT}.aside-1")), "version = 1\nversion = 2");
    });
}

#[test]
fn the_contract_can_forbid_it_but_never_keeps_the_user_from_withdrawing() {
    in_box(|| {
        install_stand_in(TELLTALE);
        daemon("enable --no-start", 0);
        sh("echo 'daemons = []' > /etc/boxhome.toml");
        daemon("enable", 2).failed_with("refused", &["contract"]);
        let status = daemon("restore", 0);
        assert!(
            state_of(&status) == "disabled" && status.0["summary"]["next_step"].as_str().unwrap().contains("contract")
        );
        for init in [INIT, "as-agent boxhome init"] {
            assert_eq!(quietly(&format!("{init} -- sh -c 'ps -o pid= --ppid $PPID | wc -l'")), "1");
        }
        daemon("disable", 0);
        assert!(!fs::exists("/tmp/starts").unwrap() && !fs::exists(CONSENT).unwrap());
    });
}

#[test]
fn root_acts_only_as_the_user_and_follows_no_symlink() {
    in_box(|| {
        install_stand_in(&format!("ls /proc/$$/fd > /tmp/open; env > /tmp/env; {TELLTALE}"));
        let line = "KEY=kept CODEX_HOME=/root/.codex boxhome daemon enable codex --user agent --json 9</root";
        report(line, 1).only_error("daemon-failed", STATE).says(&["a stand-in", "daemon logs codex --user agent"]);
        assert_eq!(sh("cat /tmp/starts; find $H ! -user agent; ls -A /root"), "1002 app-server daemon start");
        assert_eq!(
            sh("grep -E '^(KEY|HOME|CODEX_HOME)=' /tmp/env | sort; grep -cx 9 /tmp/open || true"),
            "HOME=/home/agent\nKEY=kept\n0"
        );

        sh("mkdir -p /srv/roots/boxhome; echo SECRET | tee /srv/roots/boxhome/codex.{toml,log,failure}
            chmod 600 /srv/roots/*/*");
        agent("rm -r .local/state; ln -s /srv/roots .local/state");
        let before = stamps("/srv/roots");
        for action in ["enable", "disable", "restore", "status", "logs"] {
            let ran = run(&format!("boxhome daemon {action} codex --user agent"));
            assert!(!(ran.out + &ran.err).contains("SECRET"));
        }
        with_warning(&format!("{INIT} -- true"), "bad-daemon-state", &["Permission denied"]);
        assert_eq!(stamps("/srv/roots"), before);
    });
}

#[test]
fn bad_requests_are_named() {
    in_box(|| {
        report("as-agent boxhome daemon status codx --json", 2).failed_with("usage", &["did you mean `codex`"]);
        report("as-agent boxhome daemon enable codex --user node --json", 2).failed_with("refused", &["only root"]);
        report("boxhome daemon status codex --json", 2).failed_with("ambiguous-user", &["--user"]);
        sh("mkdir $H/.local");
        daemon("enable", 1).failed_with("io", &[CONSENT, "Permission denied", "boxhome doctor"]);
    });
}

#[test]
fn a_uid_with_no_account_finds_its_consent_in_the_home_that_init_gives_it() {
    in_box(|| {
        install_stand_in(TELLTALE);
        sh("chmod 777 $H; echo 'user = \"agent\"' > /etc/boxhome.toml");
        let any_uid = "setpriv --reuid 4321 --regid 0 --clear-groups env HOME=/";
        assert_eq!(
            report(&format!("{any_uid} boxhome daemon enable codex --no-start --json"), 0).0["user"]["home"],
            HOME
        );
        let _booted = Booted::by(&format!("{any_uid} boxhome init"));
        eventually("a start", || run("cat /tmp/starts").out.starts_with("4321 "));
    });
}

#[test]
fn a_missing_or_changed_codex_is_unsupported_and_one_warning() {
    in_box(|| {
        daemon("enable", 1).only_error("daemon-unsupported", STATE).says(&["PATH", "install"]);
        with_warning(&format!("{INIT} -- true"), "daemon-unsupported", &["PATH"]);
        assert_eq!(state(), "unsupported");

        for (changed, words) in
            [("echo \"error: unrecognized subcommand\" >&2; exit 2", "unrecognized"), ("echo Usage", "no status")]
        {
            install_stand_in(changed);
            Booted::by(INIT).comes_to_warn("daemon-unsupported", &[words]);
            assert_eq!(state(), "unsupported");
        }
        // It is seen before any restore, and also where the installer puts it.
        install_stand_in("exit 2");
        agent("rm .local/state/boxhome/codex.failure; mkdir .local/bin; cp /opt/bin/codex .local/bin");
        sh("rm /opt/bin/codex");
        daemon("status", 1).only_error("daemon-unsupported", STATE).says(&[".local/bin/codex does not know"]);
    });
}

#[test]
fn what_codex_says_reaches_a_terminal_only_as_text() {
    in_box(|| {
        install_stand_in(
            r"printf 'Error: \033[31mred\033[0m \033]0;title\007\342\200\256\377\n' >&2; yes >&2 & exit 1",
        );
        let said = run(&as_agent("boxhome daemon enable codex; true")).out + &agent("boxhome daemon logs codex");
        assert!(said.contains("Error: red") && said.len() < 10_000, "{said}");
        assert!(!said.contains(['\x1b', '\x07', '\u{202e}']), "{said:?}");
    });
}

#[test]
fn a_hanging_codex_is_starting_then_failed_and_no_one_waits_for_it() {
    in_box(|| {
        daemon("enable --no-start", 0);
        install_stand_in(r#"[ "$3" = start ] || exit 1; sleep 600 & sleep 600"#);
        // Whoever reads a boot's output to its end is not held by the restore.
        quietly(&format!("{INIT} -- true"));
        eventually("starting", || state() == "starting");
        kill_agent();
        assert_eq!(state(), "stopped");

        let booted = Booted::by(INIT);
        eventually("starting", || state() == "starting");
        booted.comes_to_warn("daemon-failed", &["30 s"]);
        assert_eq!(state_of(&daemon("status", 1)), "failed");
        eventually("the end of what hung", || !sh("ps -eo args=").contains("sleep 600"));
    });
}

#[test]
fn the_library_acts_through_a_second_process() {
    in_box(|| {
        install_stand_in(TELLTALE);
        let mut request = boxhome::DaemonRequest::default();
        (request.options.user, request.options.program) = (Some("agent".into()), Some("/opt/bin/boxhome".into()));
        (request.name, request.action, request.no_start) = ("codex".into(), boxhome::DaemonAction::Enable, true);
        let boxhome::Summary::Daemon(status) = boxhome::daemon(&request).summary else { panic!("it failed") };
        assert_eq!((status.state, status.socket), (boxhome::DaemonState::Stopped, boxhome::SocketHealth::Absent));
        assert!(owner(CONSENT) == AGENT && rustix::process::geteuid().is_root());
    });
}
