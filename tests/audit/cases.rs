//! Faults that people have built into images.

use serde_json::json;

use crate::images::*;
use crate::shell::*;

#[test]
fn go_install_as_root_is_an_error_that_cites_its_step() {
    in_box(|| {
        // The later step repeats the directories above its file, and is not to blame.
        image(&[GO_AS_ROOT, "home; put sandbox/go/pkg/later"]);
        let report = audit("", 1);
        let found = report.only_error("wrong-owner", "/sandbox/go").cites(2).has_no_command();
        found.says(&["RUN step-2", "chown the cache to sandbox", "GOBIN=/usr/local/bin"]);
        let cure = "RUN mkdir -p /usr/local/bin && cp -L --remove-destination /sandbox/go/bin/gopls /usr/local/bin \
                    && chown -hR 998:998 /sandbox/go";
        assert_eq!(found.lines(), ["USER root", cure, "USER sandbox"]);
    });
}

#[test]
fn go_install_as_the_user_leaves_a_replaceable_tool() {
    in_box(|| {
        image_with(&[GO_AS_USER], on_path("/sandbox/go/bin"));
        audit("", 0);
        let report = report(STRICT, 1);
        let found = report.finding("replaceable-tool", "/sandbox/go/bin/gopls").cites(2);
        assert_eq!(found.says(&["GOBIN=/usr/local/bin", "caches"]).lines().last().unwrap(), &format!("ENV {PATH}"));
    });
}

#[test]
fn a_directory_of_many_programs_is_to_be_installed_again_and_not_copied_in_part() {
    in_box(|| {
        let many = "mkdir -p sandbox/bin; touch sandbox/bin/{1..41}; chmod +x sandbox/bin/*; own sandbox";
        image_with(&[many], on_path("/sandbox/bin"));
        let report = audit("", 0);
        let found = report.finding("replaceable-tool", "/sandbox/bin/1").says(&["install them again"]);
        assert_eq!(found.lines(), [format!("ENV {PATH}")]);
    });
}

#[test]
fn roots_entries_deep_in_the_users_npm_cache_are_found() {
    in_box(|| {
        let cache = "sandbox/.npm/_cacache/index-v5";
        image(&[
            &format!("mkdir -p {cache}; own sandbox"),
            &format!("mkdir -p {cache}; own sandbox; put {cache}/a1/b2/x"),
        ]);
        audit("", 1).only_error("wrong-owner", &format!("/{cache}/a1")).cites(3).says(&["npm"]);
    });
}

#[test]
fn cargo_home_is_followed_and_judged_by_access() {
    in_box(|| {
        let settings = json!({ "Env": [PATH, "CARGO_HOME=/opt/cargo"] });
        let made = "mkdir -p opt/cargo/registry; chgrp -R 900 opt/cargo";
        image_with(&[made], settings.clone());
        audit("", 1).only_error("wrong-owner", "/opt/cargo").cites(2).says(&["CARGO_HOME"]);
        image_with(&[&format!("{made}; chmod -R g+w opt/cargo")], settings);
        is_clean("");
    });
}

#[test]
fn a_path_that_counts_on_another_home_is_implicit_home() {
    in_box(|| {
        let elsewhere = r"put etc/passwd 'sandbox:x:998:998::/home/sandbox:/bin/sh'; mkdir -p home/sandbox; own home/*";
        let has_it = |options| audit(options, 0).all().contains(&"implicit-home /sandbox/go/bin".into());
        image_with(&[elsewhere], on_path("/sandbox/go/bin"));
        audit("", 0).finding("implicit-home", "/sandbox/go/bin").says(&["GOPATH", "/home/sandbox/go/bin"]);
        assert!(
            !has_it("--env GOPATH=/sandbox/go") && !has_it("--env HOME=/sandbox") && has_it("--env GOPATH=/tmp/go")
        );
        // The runtime takes HOME from passwd, where the two agree.
        image_with(&[], on_path("/sandbox/go/bin"));
        assert!(!has_it(""));
    });
}

#[test]
fn a_path_that_the_launcher_sets_shows_what_can_be_shadowed() {
    in_box(|| {
        image(&[]);
        is_clean("");
        let report = audit("--env PATH=/sandbox/.venv/bin:/bin", 0);
        let found = report.finding("writable-path-dir", "/sandbox").has("path", "/sandbox/.venv/bin");
        assert!(found.says(&["launcher"]).lines().is_empty());
    });
}

#[test]
fn a_root_entrypoint_makes_a_writable_path_an_error() {
    in_box(|| {
        let started = |user, entrypoint: &[&str]| {
            let settings =
                json!({ "User": user, "Env": ["PATH=/bin:/sandbox/bin", "HOME=/root"], "Entrypoint": entrypoint });
            image_with(&["program entry; program bin/boxhome; program sandbox/entry; own sandbox"], settings);
        };
        started("", &["/entry"]);
        audit("--user sandbox", 1).only_error("writable-path-dir", "/sandbox").says(&["entrypoint runs as root"]);
        // It runs nothing before it drops root, and is found ahead of that directory.
        started("root", &["boxhome", "init", "--"]);
        assert_eq!(audit("--user sandbox", 0).all(), ["writable-path-dir /sandbox"]);
        started("0", &["/bin/sh", "-c", "exec /sandbox/entry"]);
        audit("--user sandbox --env PATH=/bin", 1).only_error("replaceable-tool", "/sandbox/entry").cites(2);
        let wrapped = json!({ "User": "", "Entrypoint": ["tini", "--"], "Cmd": ["/sandbox/entry"] });
        image_with(&["program sandbox/entry; own sandbox"], wrapped);
        audit("--user sandbox", 1).only_error("replaceable-tool", "/sandbox/entry");
        started("sandbox", &["/sandbox/entry"]);
        assert_eq!(audit("--env HOME=/sandbox", 0).all(), ["writable-path-dir /sandbox"]);
    });
}

#[test]
fn an_arbitrary_uid_shows_what_breaks() {
    in_box(|| {
        image(&[]);
        let report = audit("--user 1234", 1);
        report.only_error("no-account", "/etc/passwd");
        assert_eq!(report.0["user"], json!({ "name": null, "uid": 1234, "gid": 0, "home": null }));
        let has_home = json!({ "Env": [PATH, "HOME=/sandbox"] });
        image_with(&[], has_home.clone());
        audit("--user 1234", 1).only_error("wrong-owner", "/sandbox");
        image_with(&["install -d -o 998 -g 0 -m 775 sandbox"], has_home);
        assert_eq!(audit("--user 1234", 0).all(), ["no-account /etc/passwd"]);
    });
}

#[test]
fn a_harmless_copy_with_chown_is_no_finding() {
    in_box(|| {
        let copied = "program app/run; put opt/data/file; put sandbox/project/a; own app opt/data sandbox";
        image_with(&[copied], json!({ "WorkingDir": "/app" }));
        is_clean("");
    });
}

#[test]
fn a_tool_that_the_user_cannot_run_is_unreachable() {
    in_box(|| {
        let tools = "mkdir -m 700 root; program root/.cargo/bin/rg; program root/go/bin/gopls; program bin/mine 700
            program usr/sbin/admin 700; program root/go/bin/sh";
        image_with(&[tools], on_path("/usr/sbin"));
        let report = audit("", 0);
        assert_eq!(report.all(), ["unreachable-tool /bin/mine", "unreachable-tool /root"]);
        report.finding("unreachable-tool", "/root").has("path", "/root/.cargo/bin/rg").says(&["1 other program"]);
        report.finding("unreachable-tool", "/bin/mine").cites(2);
    });
}

#[test]
fn a_volume_hides_tools_and_the_agents_files_and_nothing_else_is_reported() {
    in_box(|| {
        let with_volumes = |step, volumes: &[&str]| {
            let mut settings = on_path("/opt/tools/bin");
            settings["Volumes"] = volumes.iter().map(|&volume| (volume, json!({}))).collect();
            image_with(&[step], settings);
        };
        with_volumes(
            "program opt/tools/bin/rg; put sandbox/.codex/config.toml; own sandbox",
            &["/opt/tools", "/sandbox/"],
        );
        let report = audit("", 0);
        report.finding("hidden-by-volume", "/opt/tools").has("path", "/opt/tools/bin/rg").cites(2);
        report.finding("hidden-by-volume", "/sandbox").has("path", "/sandbox/.codex/config.toml");
        with_volumes(
            "put var/db/x; put etc/skel/.bashrc; put sandbox/.bashrc; own sandbox",
            &["/var/db", "/sandbox", "/new"],
        );
        is_clean("");
        // Docker makes a volume's missing directory for root.
        with_volumes("true", &["/sandbox/.codex"]);
        audit("", 1).only_error("wrong-owner", "/sandbox/.codex");
    });
}
