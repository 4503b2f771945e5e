//! Whose user, contract and Containerfile count.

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
        assert!(sh("boxhome audit image.tar").contains("name the agent with --user"));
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
fn each_spelling_of_user_gives_the_ids_that_an_engine_would() {
    in_box(|| {
        // Only the group `tools` can write /work.
        let step = layer(r#"put etc/boxhome.toml 'writable = ["/work"]'; install -d -g 900 -m 775 work"#);
        for (user, uid, gid, status) in [
            ("998", 998, 998, 0),
            ("sandbox:", 998, 998, 0),
            ("998:998", 998, 998, 1),
            ("sandbox:sandbox", 998, 998, 1),
            ("998:tools", 998, 900, 0),
            ("sandbox:77", 998, 77, 1),
            (":tools", 0, 0, 0),
        ] {
            image_of(vec![step.clone()], json!({ "User": user }));
            let chosen = audit("", status).0["user"].take();
            assert_eq!([&chosen["uid"], &chosen["gid"]], [uid, gid], "{user}");
        }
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

#[test]
fn the_images_own_profiles_apply_and_so_does_a_local_file() {
    in_box(|| {
        image(&[
            r#"put etc/boxhome/profiles/inner.toml 'folders = ["~/.inner"]'"#,
            "home; mkdir sandbox/.{inner,outer}",
        ]);
        audit("", 1).only_error("wrong-owner", "/sandbox/.inner");
        sh("echo 'folders = [\"~/.outer\"]' > outer.toml");
        audit("--profile outer.toml", 1).only_error("wrong-owner", "/sandbox/.outer");
        assert_eq!(audit("--profile outer.toml,inner", 1).errors().len(), 2);
    });
}
