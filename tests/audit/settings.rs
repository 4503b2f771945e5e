//! Whose user, contract and Containerfile count.

use std::fs;

use serde_json::json;

use crate::images::*;
use crate::shell::*;

#[test]
fn the_user_is_the_images_and_never_the_callers() {
    in_box(|| {
        let uid = |options: &str| {
            let callers = "SUDO_USER=node HOME=/nowhere GOPATH=/etc";
            report(&format!("{callers} boxhome audit --json image.tar {options}"), 0).0["user"]["uid"].clone()
        };
        let accounts = r"put etc/passwd 'root:x:0:0::/root:/bin/sh\nsandbox:x:998:998::/sandbox:/bin/sh\nme:x:1500:1::/tmp:/bin/sh'";
        image(&[accounts]);
        assert_eq!([uid(""), uid("--user me"), uid("--user root")], [998, 1500, 0]);
        image_with(&[accounts], json!({ "User": "" }));
        assert_eq!(uid(""), 1500);
        image_with(&[], json!({ "User": null }));
        assert_eq!(uid(""), 0);
        image_with(&["put etc/boxhome.toml 'user = \"sandbox\"'"], json!({ "User": "root" }));
        assert_eq!(uid(""), 998);
    });
}

#[test]
fn the_contract_is_the_named_one_then_the_projects_then_the_images() {
    in_box(|| {
        sh("echo 'writable = [\"/of-the-host\"]' > /etc/boxhome.toml");
        let own =
            r#"put etc/boxhome.toml 'writable = ["/own"]\nprotected = ["/etc/codex"]'; put etc/codex/x; own etc/codex"#;
        image_with(&[own, "mkdir -p own named app/data"], json!({ "WorkingDir": "/app" }));
        assert_eq!(audit("", 1).errors(), ["protected-writable /etc/codex", "wrong-owner /own"]);
        agent("echo 'writable = [\"data\"]' > boxhome.toml; echo 'writable = [\"/named\"]' > named.toml");
        // Root believes them too, since nothing is changed.
        let in_project = |options| report(&format!("cd $H; boxhome audit --json /srv/image.tar {options}"), 1);
        in_project("").only_error("wrong-owner", "/app/data");
        in_project("--config named.toml").only_error("wrong-owner", "/named");
    });
}

#[test]
fn ignore_and_exclude_apply() {
    in_box(|| {
        let rules =
            r#"put etc/boxhome.toml 'ignore = [{ code = "writable-path-dir" }, { code = "unreachable-tool" }]'"#;
        image_with(&[rules, "program bin/mine 700; home; put sandbox/.npm/x"], on_path("/sandbox/bin"));
        audit("", 1).only_error("wrong-owner", "/sandbox/.npm");
        assert_eq!(is_clean("--exclude /sandbox/.npm").count("ignored"), 2);
    });
}

#[test]
fn a_containerfile_gives_the_line_however_it_was_saved() {
    in_box(|| {
        image(&[GO_AS_ROOT, "put later"]);
        let line = |text: &str| {
            fs::write("Containerfile", text).unwrap();
            audit("--containerfile Containerfile", 1).finding("wrong-owner", "/sandbox/go").0["step"]["line"].clone()
        };
        let file =
            "FROM a AS other\nRUN step-2\n\nFROM base AS first\n# why\nrun \\\n  step-2\nFROM first\nRUN step-3\n";
        assert_eq!(line(file), 6);
        assert_eq!(line(&format!("\u{feff}{}", file.replace('\n', "\r\n"))), 6);
        assert!(
            sh("boxhome audit image.tar -f Containerfile || true")
                .contains("from: step 2, Containerfile:6: RUN step-2")
        );
        assert_eq!(line("# The fault is the base image's.\nFROM base\nRUN step-3\n"), 2);
        assert_eq!(line("FROM base\nRUN something else\n"), json!(null));
        sh("echo NONSENSE > Containerfile");
        audit("--containerfile Containerfile", 2).failed_with("usage", &["Containerfile", "line 1"]);
    });
}

#[test]
fn what_an_image_chose_reaches_a_terminal_as_text() {
    in_box(|| {
        image(&[r"mkdir -p sandbox/go; own sandbox; mkdir sandbox/go/$'\e[2J\nRUN x'"]);
        let shown = run("boxhome audit image.tar").out;
        assert!(shown.contains(r"\x1b[2J\nRUN x") && !shown.contains('\x1b') && !shown.contains("\nRUN x"), "{shown}");
    });
}

#[test]
fn the_library_gives_the_same_report() {
    in_box(|| {
        image(&[GO_AS_ROOT]);
        let mut request = boxhome::AuditRequest::default();
        request.image = "/srv/image.tar".into();
        assert_eq!(serde_json::to_value(boxhome::audit(&request)).unwrap(), audit("", 1).0);
    });
}
