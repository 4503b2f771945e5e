//! git and the package managers work after a seed from a home whose settings fit only the host.

use crate::shell::*;
use crate::twin::*;

fn seed(words: &str, status: i32) -> Report {
    report(&format!("cd app; boxhome seed {REACH} --to cmd:x {words}"), status)
}

#[test]
fn git_commits_under_the_users_name_and_runs_the_hooks_that_can_run() {
    with_twin(&[], || {
        repository();
        sh(
            r#"rm /etc/gitconfig; cd; mkdir hooks; printf '[user]\nemail = work@example.invalid\n' > work.inc; echo '*.mine' > ignored
            printf '#!/bin/sh\nno-such-scanner\n' > hooks/pre-commit; chmod 755 hooks/pre-commit
            git -C /srv/app config user.name 'In "The" Repository'
            for pair in includeIf.gitdir:/srv/.path=work.inc commit.gpgsign=true core.pager=no-such-pager core.editor='no-such-editor -w' \
                credential.helper=osxkeychain core.hooksPath=/root/hooks core.excludesFile=/root/ignored commit.template=/root/ignored.txt \
                http.proxy=http://127.0.0.1:9; do git config --global "${pair%%=*}" "${pair#*=}"; done"#,
        );
        let keys = [
            "commit.gpgsign",
            "core.pager",
            "core.editor",
            "credential.helper",
            "core.hookspath",
            "commit.template",
            "http.proxy",
        ];
        seed("git", 0).finding("skipped-setting", "/root/.gitconfig").says(&keys);
        let commit = "git init -q r; cd r; touch a.mine; git add .; git commit -q --allow-empty -m x 2>&1 && git log -1 --name-only --format='%an <%ae>'";
        assert_eq!(agent(commit), r#"In "The" Repository <work@example.invalid>"#);

        sh(r#"printf '#!/bin/sh\necho refused; exit 1\n' > ~/hooks/pre-commit"#);
        seed("git", 0);
        assert_eq!(agent(&format!("{commit} || true")), "refused");
    });
}

#[test]
fn npm_go_pip_and_cargo_lose_the_settings_that_would_stop_them() {
    with_twin(&["npm", "go", "pip3"], || {
        sh(r#"mkdir app; cd; mkdir -p .config/{go,pip} .cargo tmp; touch ca.pem
            printf 'cache=/root/.cache/npm\nprefix=/root/.npm-global\nlogs-dir=/srv/logs\nscript-shell=/root/bin/zsh\nsave-exact=true\n' > .npmrc
            printf 'GOCACHE=/srv/go-cache\nGOMODCACHE=/root/modules\nGOTMPDIR=/root/tmp\nGOFLAGS=-trimpath\n' > .config/go/env
            printf '[global]\ncache-dir = /root/pip-cache\ncert = /root/ca.pem\ntimeout = 7\n' > .config/pip/pip.conf
            printf '[build]\nrustc-wrapper = "no-such-sccache"\ntarget-dir = "/root/target"\nrustflags = ["-C", "link-arg=-fuse-ld=none.such"]\n' > .cargo/config.toml"#);
        let seeded = seed("npm go python cargo", 0);
        let checks: Vec<_> =
            seeded.0["summary"]["tools"].as_array().unwrap().iter().map(|tool| &tool["check"]).collect();
        assert_eq!(checks[1..], ["passed"; 3]);
        assert_eq!(agent("cat .cargo/config.toml"), "[build]\ntarget-dir = \"/home/agent/target\"");
        assert_eq!(
            agent("pip3 config --user list | grep -v /etc/ | xargs"),
            "global.cache-dir=/home/agent/pip-cache global.timeout=7"
        );
        let npm = r#"echo '{"scripts": {"t": "echo $npm_config_cache $npm_config_save_exact"}}' > package.json; npm run -s t"#;
        assert_eq!(agent(npm), "/home/agent/.cache/npm true");
        let go =
            "printf 'package main\nfunc main() { println(1) }' > m.go; go run m.go 2>&1; go env GOMODCACHE GOFLAGS";
        assert_eq!(agent(go), "1\n/home/agent/modules\n-trimpath");
    });
}

#[test]
fn settings_and_conversations_land_in_the_home_that_the_box_sets() {
    with_twin(&["codex"], || {
        sh("offline-agents; mkdir app ~/.codex; echo MARK1 > ~/.codex/AGENTS.md; install -d -o agent /srv/home
            sed -i 's,env -i,& HOME=/srv/home,' /opt/bin/twin; cd app; codex exec --skip-git-repo-check MARK2");
        seed("codex", 0);
        report(&format!("cd app; boxhome teleport codex {REACH} --to cmd:x:ws"), 0);
        assert_eq!(sh("ls /srv/home/.codex/sessions/*/*/* | wc -l; ls -A $H | xargs"), "1\n.local ws");
        assert!(there("HOME=/srv/home codex exec --skip-git-repo-check MARK3").contains("which saw 1,3."));

        agent(
            "echo 'model_provider = \"none\"' > /srv/home/.codex/config.toml; rm /srv/home/.local/state/boxhome/* .local/state/boxhome/* || true",
        );
        seed("codex", 1).only_error("broken-setting", "/srv/home").says(&["Model provider `none` not found"]);
    });
}
