//! OpenShell policies.

use std::fs;

use serde_json::json;

use crate::images::*;
use crate::shell::*;

const POLICY: &str = "--policy policy.yaml";

fn policy(read_write: &str) -> String {
    format!(
        "version: 1\nfilesystem_policy:\n  read_only: [/usr, /bin, /etc, /sandbox/go]\n  read_write: [{read_write}]\n"
    )
}

fn write(text: impl AsRef<[u8]>) {
    fs::write("policy.yaml", text).unwrap();
}

#[test]
fn what_is_not_granted_cannot_be_changed_and_grants_add_up() {
    in_box(|| {
        image_with(&[GO_AS_USER, "program usr/local/bin/rg; own usr/local/bin"], on_path("/sandbox/go/bin"));
        assert_eq!(audit("", 0).all().len(), 4);
        write(policy("/sandbox, /tmp"));
        // /sandbox/go is listed as read-only, below a path that is not.
        let left = ["replaceable-tool /sandbox/go/bin/gopls", "writable-path-dir /sandbox/go/bin"];
        assert_eq!(audit(POLICY, 0).all(), left);
    });
}

#[test]
fn a_path_that_is_left_out_cannot_be_written_whoever_owns_it() {
    in_box(|| {
        image(&[GO_AS_ROOT]);
        write(policy("/dev/null"));
        let report = audit(POLICY, 1);
        assert_eq!(report.errors(), ["sandbox-denies /sandbox", "sandbox-denies /tmp", "wrong-owner /sandbox/go"]);
        assert!(report.finding("sandbox-denies", "/tmp").says(&["read_write"]).lines().is_empty());
    });
}

#[test]
fn a_missing_writable_path_is_the_users_and_an_existing_one_keeps_its_owner() {
    in_box(|| {
        let contract = r#"put etc/boxhome.toml 'writable = ["/work"]'"#;
        write(policy("/sandbox, /tmp, /work"));
        image(&[contract]);
        is_clean(POLICY);
        image(&[contract, "mkdir work"]);
        audit(POLICY, 1).only_error("wrong-owner", "/work").cites(3);

        image_with(&[contract, "mkdir work; own work"], json!({ "WorkingDir": "/work" }));
        write(policy("/sandbox, /tmp"));
        audit(POLICY, 1).only_error("sandbox-denies", "/work");
        write(policy("/sandbox, /tmp") + "  include_workdir: true\n");
        is_clean(POLICY);
    });
}

#[test]
fn the_images_own_policy_applies_unless_another_is_named() {
    in_box(|| {
        let own = policy("/sandbox") + "process: { run_as_user: 998, run_as_group: tools }\nnetwork_policies: {}";
        let step = format!("put etc/openshell/policy.yaml '{own}'; program opt/bin/rg");
        image_with(&[&step], json!({ "User": "", "Env": ["PATH=/opt/bin:/bin"] }));
        let report = audit("", 1);
        report.only_error("sandbox-denies", "/tmp").cites(2);
        report.finding("unreachable-tool", "/opt/bin").says(&["read_only"]);
        assert_eq!([&report.0["user"]["uid"], &report.0["user"]["gid"]], [998, 900]);
        write(format!("\u{feff}{}", policy("/sandbox, /tmp, /opt").replace('\n', " \r\n\r\n")));
        is_clean(&format!("{POLICY} --user sandbox"));
    });
}

#[test]
fn network_rules_add_the_system_paths_that_the_policy_does_not_list() {
    in_box(|| {
        image(&[]);
        let rules = "network_policies: { a: { b: [1] } }\n";
        write(policy("/sandbox") + rules);
        is_clean(POLICY);
        write(policy("/sandbox").replace("/etc", "/tmp") + rules);
        audit(POLICY, 1).only_error("sandbox-denies", "/tmp");

        // Without the section, only those paths and the working directory are granted.
        image(&[r#"put etc/boxhome.toml 'writable = ["/work"]'; mkdir work; own work"#]);
        write("version: 1");
        audit(POLICY, 1).only_error("sandbox-denies", "/work");
    });
}

#[test]
fn the_home_is_the_working_directory_and_only_the_top_of_sandbox_is_chowned() {
    in_box(|| {
        write(policy("/sandbox, /tmp, /work"));
        image(&["mkdir -p sandbox/go"]);
        audit(POLICY, 1).only_error("wrong-owner", "/sandbox/go");
        image_with(&["mkdir work; own work; mkdir work/go"], json!({ "WorkingDir": "/work" }));
        audit(POLICY, 1).only_error("wrong-owner", "/work/go");
        is_clean(&format!("{POLICY} --env HOME=/sandbox"));
        image_with(&[], json!({ "User": "" }));
        assert_eq!(audit(POLICY, 0).0["user"]["uid"], 1000);
    });
}

#[test]
fn a_malformed_policy_is_named() {
    in_box(|| {
        image(&[]);
        let laughs: String = (1..30).map(|n| format!("  a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
        for (text, word) in [
            (String::new(), "version: 1"),
            ("version: 2".into(), "version: 2"),
            ("version: 1\nfilesystem_policy: [".into(), "line 2"),
            ("version: 1\nfilesystem_polcy: {}".into(), "filesystem_polcy"),
            ("version: 1\nfilesystem_policy:\n  read_write: /tmp".into(), "line 3"),
            ("version: 1\nversion: 1".into(), "duplicate"),
            ("version: 1\n---\nversion: 1".into(), "only single YAML document"),
            (policy("tmp"), "absolute"),
            (policy("/tmp/../etc"), "`..`"),
            (policy(&"/a, ".repeat(253)), "limit of 256"),
            (policy(&"/a".repeat(2049)), "limit of 4096"),
            (format!("version: 1\nlandlock:\n  a0: &a0 [x]\n{laughs}"), "policy"),
            ("#".repeat(5 << 20), "limit"),
        ] {
            write(text);
            audit(POLICY, 2).failed_with("bad-policy", &["policy.yaml", word]);
        }
        audit("--policy absent.yaml", 2).failed_with("bad-policy", &["absent.yaml", "No such file"]);
        write("version: 1\nprocess: { run_as_user: ghost }");
        audit(POLICY, 2).failed_with("unknown-user", &["run_as_user", "ghost"]);
        image(&["put etc/openshell/policy.yaml '{'"]);
        audit("", 2).failed_with("bad-policy", &["/etc/openshell/policy.yaml in the image"]);
    });
}
