//! `boxhome.toml`, profiles, and the choice of the user.

use std::fs;

use crate::shell::*;

fn with_contract(text: impl AsRef<[u8]>, status: i32) -> Report {
    fs::write("/srv/c.toml", text).unwrap();
    report("boxhome doctor --json --config /srv/c.toml", status)
}

#[test]
fn a_contract_of_version_1_opens_whole_however_it_was_saved() {
    in_box(|| {
        let clean = include_str!("../fixtures/contract-v1.toml");
        sh(
            "mkdir -p /srv/work /srv/data; install -d -o agent $H/.cache; mkdir $H/.cache/tool $H/go; touch $H/notes /etc/hostname; chmod 666 /etc/hostname",
        );
        let expected = [
            "protected-writable /etc/hostname",
            "unreachable-tool /opt/bin/gopls",
            "wrong-owner /home/agent/.cache/tool",
            "wrong-owner /home/agent/go",
            "wrong-owner /srv/data",
            "wrong-owner /srv/work",
        ];
        let saved = [
            clean.to_owned(),
            clean.replace('\n', "  \r\n\r\n"),
            format!("\u{feff}{clean}"),
            clean.replace("\"go\"", "\" Go \""),
        ];
        for text in saved {
            let found = with_contract(&text, 1);
            assert_eq!((found.all(), found.count("ignored")), (expected.map(String::from).to_vec(), 1), "{text:?}");
            assert_eq!(found.0["summary"]["profiles"], serde_json::json!(["codex", "go"]));
        }
    });
}

#[test]
fn a_mistake_names_its_line_and_the_nearest_word() {
    in_box(|| {
        let mistakes: [(&[u8], &[&str]); 15] = [
            (b"\n\nwriteable = []", &["c.toml:3", "did you mean `writable`"]),
            (b"User = \"agent\"", &["c.toml:1", "did you mean `user`"]),
            (b"profiles = [\n\"go\",\n\"codx\"]", &["c.toml:3", "did you mean `codex`"]),
            (b"# who\nuser = \"agnet\"", &["c.toml:2", "did you mean `agent`"]),
            (b"daemons = [\"git\"]", &["c.toml:1", "codex"]),
            (b"ignore = [{ code = \"wrong-onwer\" }]", &["did you mean `wrong-owner`"]),
            (b"[[ignore]]\ncode = \"too-open\"\nresaon = \"x\"", &["c.toml:3", "did you mean `reason`"]),
            (b"ignore = [\"too-open\"]", &["needs a code"]),
            (b"writable = \"/srv\"", &["takes a list"]),
            (b"user = \"agent\"\nwritable = [\"$HOME/x\"]", &["c.toml:2", "`~/`"]),
            (b"user = \"agent\"\nwritable = [\"/srv/x \"]", &["c.toml:2", "space"]),
            (b"user = \"agent\"\nwritable = [\"/a\"", &["c.toml:2", "not valid TOML"]),
            (b"version = 2\nfuture = true", &["c.toml:1", "newer boxhome"]),
            (b"\xff\xfeu\0s\0e\0r\0", &["UTF-8"]),
            (&[b'#'; 2 << 20], &["at most 1048576 bytes"]),
        ];
        for (text, words) in mistakes {
            with_contract(text, 2).failed_with("bad-contract", words);
        }
        sh("mkfifo /srv/pipe");
        for path in ["/srv/pipe", "/srv", "/srv/none"] {
            report(&format!("{DOCTOR} --config {path}"), 2).failed_with("bad-contract", &[path]);
        }
        report(&format!("{DOCTOR} --profile claud"), 2).failed_with("usage", &["did you mean `claude`"]);
        report(&format!("{DOCTOR} --exclude '[a'"), 2).failed_with("usage", &["[a"]);
        report(&format!("{FIX} ''"), 2);
    });
}

#[test]
fn the_user_is_chosen_in_the_stated_order() {
    in_box(|| {
        let chosen = |line: &str| report(line, 0).0["user"]["uid"].clone();
        let check = "boxhome doctor --json /tmp";
        report(check, 2).failed_with("ambiguous-user", &["node (uid 1000)", "agent (uid 1002)"]);
        assert_eq!(chosen(&format!("SUDO_USER=node {check}")), 1000);
        assert_eq!(chosen(&as_agent(&format!("SUDO_USER=node {check}"))), 1002);
        sh("echo 'user = \"agent\"' > /etc/boxhome.toml");
        assert_eq!(chosen(&format!("SUDO_USER=node {check}")), 1002);
        assert_eq!(chosen(&format!("{check} --user 1000:tools")), 1000);
        sh("rm /etc/boxhome.toml; sed -i /node/d /etc/passwd");
        assert_eq!(chosen(&format!("SUDO_USER=root {check}")), 1002);
        sh("sed -i /agent/d /etc/passwd");
        assert_eq!(chosen(check), 0);
        report("boxhome fix --json", 2).failed_with("refused", &["never to root"]);
    });
}

#[test]
fn only_root_acts_for_someone_else() {
    in_box(|| {
        report(&as_agent("boxhome doctor --json --user node"), 2).failed_with("refused", &["sudo"]);
        report("boxhome doctor --json --user 4294967295", 2).failed_with("unknown-user", &["4294967294"]);
    });
}

#[test]
fn profiles_apply_by_directory_by_program_or_by_name_and_follow_their_variables() {
    in_box(|| {
        let profiles =
            |flags: &str| report(&format!("PATH=/opt/bin {DOCTOR} {flags}"), 0).0["summary"]["profiles"].to_string();
        assert_eq!(profiles(""), "[]");
        sh("install -d -o agent $H/.gemini; cp /bin/true /opt/bin/opencode");
        assert_eq!(profiles(""), r#"["gemini","opencode"]"#);
        assert_eq!(profiles("--profile SSH"), r#"["ssh"]"#);

        let moved = [
            ("codex", "CODEX_HOME"),
            ("codex", "CODEX_SQLITE_HOME"),
            ("claude", "CLAUDE_CONFIG_DIR"),
            ("opencode", "XDG_STATE_HOME"),
            ("gemini", "GEMINI_CLI_HOME"),
            ("go", "GOMODCACHE"),
            ("npm", "npm_config_cache"),
            ("cargo", "CARGO_HOME"),
            ("python", "PIP_CACHE_DIR"),
        ];
        sh("mkdir /srv/moved");
        for (profile, variable) in moved {
            report(&format!("{variable}=/srv/moved {DOCTOR} --profile {profile}"), 1)
                .only_error("wrong-owner", "/srv/moved")
                .says(&[variable]);
        }
        report(&format!("GOPATH=$H/go:/srv/moved GOCACHE=off XDG_CACHE_HOME=relative {DOCTOR} --profile go"), 0);
    });
}

#[test]
fn a_projects_contract_is_read_from_its_own_directory_and_only_by_doctor() {
    in_box(|| {
        sh("mkdir -p /srv/p/data; echo 'sqlite = [\"data\"]' > /srv/p/boxhome.toml");
        report(&format!("cd /srv/p; {FIX}"), 0);
        assert_eq!(owner("/srv/p/data"), 0);
        is_found_and_cured(&format!("cd /srv/p; {DOCTOR}"), "wrong-owner", "/srv/p/data");
        report(&format!("cp /srv/p/boxhome.toml /etc; {FIX}"), 2).failed_with("bad-contract", &["relative"]);
    });
}

#[test]
fn root_trusts_no_contract_that_the_user_can_write_or_replace() {
    in_box(|| {
        sh("mkdir /srv/secret; printf 'user = \"node\"\\nwritable = [\"/srv/secret\"]\\n' > /srv/wish");
        let plants = [
            ("install -o agent /srv/wish /etc/boxhome.toml", "/etc/boxhome.toml"),
            ("install -m 664 -g tools /srv/wish /etc/boxhome.toml", "/etc/boxhome.toml"),
            ("cp /srv/wish $H/c; ln -s $H/c /etc/boxhome.toml", "/etc/boxhome.toml"),
            ("cp /srv/wish $H/boxhome.toml", "~/boxhome.toml"),
        ];
        for (plant, path) in plants {
            sh(&format!("rm -f /etc/boxhome.toml; {plant}"));
            report(&format!("cd $H; {DOCTOR}"), 0).finding("untrusted-contract", path);
            // Naming another user does not make the file trustworthy.
            assert_eq!(report("cd $H; SUDO_USER=agent boxhome fix --json", 0).0["user"]["name"], "agent");
            for user in ["", "--user agent"] {
                report(&format!("boxhome fix --json {user} --config {}", full(path)), 2)
                    .failed_with("refused", &["can"]);
            }
            assert_eq!(owner("/srv/secret"), 0);
        }
        report("cd $H; boxhome doctor --json", 2)
            .failed_with("ambiguous-user", &["ignored the contract /home/agent/boxhome.toml"]);
        // The agent's own run has no such doubt.
        report(&as_agent("boxhome doctor --json --user agent"), 1).only_error("wrong-owner", "/srv/secret");
    });
}
