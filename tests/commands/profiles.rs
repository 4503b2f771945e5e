//! Profiles of one's own, and how far root goes by a profile.

use std::fs;

use crate::shell::*;
use crate::trees::chroot;

const INSTALLED: &str = "/etc/boxhome/profiles";

fn write_profile() {
    fs::write("/srv/tool.toml", include_str!("../fixtures/profile-v1.toml")).unwrap();
}

#[test]
fn a_named_file_works_for_each_command_and_in_the_remedy() {
    in_box(|| {
        write_profile();
        let check = format!("{DOCTOR} --profile tool.toml");
        sh("mkdir /srv/tool-1002; touch /srv/tool-1002/data");
        let traced = report("boxhome why --json --user agent --profile tool.toml -- sh -c 'touch tool-1002/a 2>&-'", 1);
        traced.finding("wrong-owner", "/srv/tool-1002").says(&["which Tool needs"]);
        sh("boxhome init --user agent --profile tool.toml -- touch /srv/tool-1002/data");

        agent("mkdir .tool; install -m 644 /dev/null .tool/key");
        let found = report(&check, 1);
        let remedy = found.only_error("too-open", "~/.tool/key").command();
        assert_eq!(remedy.matches("'--profile' '/srv/tool.toml'").count(), 1, "{remedy}");
        sh(&format!("cd /; {remedy}"));
        assert_eq!(report(&check, 0).0["summary"]["profiles"], serde_json::json!(["tool"]));
    });
}

#[test]
fn an_installed_profile_applies_like_a_built_in_one_and_replaces_its_namesake() {
    in_box(|| {
        write_profile();
        sh(&format!("install -D -m 644 -t {INSTALLED} tool.toml; echo 'title = \"Mine\"' > {INSTALLED}/ssh.toml"));
        agent("mkdir -m 777 .ssh");
        let profiles =
            |flags: &str| report(&format!("PATH=/opt/bin {DOCTOR} {flags}"), 0).0["summary"]["profiles"].to_string();
        assert_eq!(profiles(""), "[]");
        sh("install -d -o agent tool-1002; echo 'profiles = [\"ssh\", \"Tool\"]' > c.toml");
        assert_eq!(profiles(""), r#"["tool"]"#);
        assert_eq!(profiles("--config c.toml"), r#"["ssh","tool"]"#);
        sh(&format!("echo 'foldrs = []' > {INSTALLED}/bad.toml"));
        report(DOCTOR, 2).failed_with("bad-contract", &["bad.toml:1", "`folders`"]);
        assert_eq!(profiles("--profile tool"), r#"["tool"]"#);
    });
}

#[test]
fn root_trusts_no_profile_that_the_user_can_write_or_replace() {
    in_box(|| {
        sh("mkdir -p secret/inner; echo 'folders = [\"/srv/secret\"]' > wish.toml; cp wish.toml $H");
        report(&format!("{FIX} --profile $H/wish.toml"), 2).failed_with("refused", &["can replace it"]);
        for (plant, ignored) in [
            ("install -o agent wish.toml $D", "/wish.toml"),
            ("install -o node wish.toml $D", "/wish.toml"),
            ("ln -s $H/wish.toml $D", "/wish.toml"),
            ("cp wish.toml $D; chown agent $D", ""),
        ] {
            sh(&format!("D={INSTALLED}; rm -rf $D; mkdir -p $D; {plant}"));
            report(FIX, 0).finding("untrusted-contract", &format!("{INSTALLED}{ignored}"));
            report(&format!("{FIX} --profile wish"), 2).failed_with("usage", &["root ignored"]);
            assert_eq!(owner("/srv/secret"), 0);
        }
        // The user's own run goes by the file, and does not advise root to.
        let own = report(&as_agent("boxhome doctor --json --profile wish.toml"), 1);
        assert!(!own.finding("wrong-owner", "/srv/secret").0["remedy"].to_string().contains("wish.toml"));

        sh("echo 'folders = [\"/etc\", \"/home/node\"]' > greedy.toml");
        report(&format!("{FIX} --profile greedy.toml"), 1);
        assert_eq!((owner("/etc"), owner("/home/node")), (0, NODE));
    });
}

#[test]
fn a_hosts_file_is_sent_to_the_box() {
    in_box_with(&["busybox"], || {
        chroot();
        write_profile();
        sh("mkdir -p box/srv/tool-1002/data");
        let check = "boxhome doctor --json --rsh enter --box cmd:box --user 1002 --profile tool.toml";
        let found = report(check, 1);
        let remedy = found.finding("wrong-owner", "/srv/tool-1002").says(&["Tool"]).command();
        assert!(remedy.contains("'--profile' '/srv/tool.toml'"), "{remedy}");
        sh(&remedy);
        assert_eq!(owner("/srv/box/srv/tool-1002/data"), AGENT);
    });
}

#[test]
fn a_tools_profile_applies_once_its_directory_exists_and_accepts_what_the_tool_works_with() {
    in_box(|| {
        let all = "--profile amp,bun,cursor,playwright,pnpm,qwen,uv";
        sh("mkdir -p shared/browser");
        let shared =
            "BUN_INSTALL PNPM_HOME PLAYWRIGHT_BROWSERS_PATH UV_PYTHON_INSTALL_DIR ".replace(' ', "=/srv/shared ");
        report(&format!("{shared} {DOCTOR} {all}"), 0);

        let dirs = [
            ".bun/install/cache",
            ".cache/ms-playwright",
            ".cache/uv",
            ".cursor",
            ".local/share/amp",
            ".local/share/pnpm/store",
            ".qwen",
        ];
        agent("mkdir -p .bun/install .cache .local/share/pnpm");
        sh(&format!("cd $H; mkdir {}", dirs.join(" ")));
        let found = report(&format!("PATH=/opt/bin {DOCTOR}"), 1);
        assert_eq!(found.errors(), dirs.map(|dir| format!("wrong-owner {HOME}/{dir}")));
        let in_use = ["amp", "bun", "cursor", "playwright", "pnpm", "python", "qwen", "uv"];
        assert_eq!(found.0["summary"]["profiles"], serde_json::json!(in_use));
    });
}

#[test]
fn a_tools_setting_moves_what_is_checked_and_never_what_root_repairs() {
    in_box(|| {
        sh("mkdir moved");
        for (profile, file, text) in [
            ("npm", ".npmrc", "\u{feff}cache=/srv/old\r\n; cache=/a\r\n  cache = \"/srv/moved\" \r\n"),
            ("go", ".config/go/env", "GOPATH=/srv/moved:/srv/other\n"),
            ("codex", ".codex/config.toml", "sqlite_home = '/srv/moved'\n[a]\nsqlite_home = '/a'"),
            ("python", ".config/pip/pip.conf", "[global]\ncache_dir: /srv/moved\n[wheel]\ncache-dir = /a"),
            ("uv", ".config/uv/uv.toml", "cache-dir = '/srv/moved'"),
            ("pnpm", ".config/pnpm/config.yaml", "storeDir: /srv/moved # shared"),
            ("bun", ".bunfig.toml", "[install.cache]\ndir = '/srv/moved'"),
            ("pi", ".pi/agent/settings.json", r#"{ "sessionDir": "/srv/moved" }"#),
        ] {
            agent(&format!("mkdir -p $(dirname {file}); printf %s {} > {file}", quoted(text)));
            let found = report(&format!("{DOCTOR} --profile {profile}"), 1);
            found.only_error("wrong-owner", "/srv/moved").says(&[file]).has_no_command();
        }
        // An empty directory would be taken if a variable named it.
        report(FIX, 0);
        assert_eq!(owner("/srv/moved"), 0);

        let npm = format!("{DOCTOR} --profile npm");
        report(&format!("npm_config_cache=$H/a {npm}"), 0);
        agent("echo 'cache=${HOME}/kept' > .npmrc");
        sh("mkdir $H/kept");
        is_found_and_cured(&npm, "wrong-owner", "~/kept");
        agent("echo cache=/srv/missing > .npmrc");
        report(&npm, 1).only_error("wrong-owner", "/srv").has_no_command();

        sh("echo cache=/srv/hidden > /root/npmrc; ln -sf /root/npmrc $H/.npmrc");
        assert!(!run(&npm).out.contains("hidden"));
    });
}
