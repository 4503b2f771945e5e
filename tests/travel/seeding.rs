use crate::shell::*;
use crate::trees::*;
use crate::twin::*;

fn seed(words: &str, status: i32) -> Report {
    report(&format!("boxhome seed --json --rsh enter --to cmd:box {words}"), status)
}

fn settings() {
    chroot();
    sh("cd; mkdir -p .codex/{prompts,sessions,skills/.system,secrets} dotfiles .claude/projects/p; echo 'model = \"m\"' > dotfiles/config.toml
        ln -s ../dotfiles/config.toml .codex/; cd .codex; echo 1 | tee AGENTS.md prompts/{p.md,.env,cache.db} skills/.system/s \
        auth.json secrets/s state_5.sqlite installation_id history.jsonl sessions/r.jsonl ../.claude.json ../.claude/projects/p/t.jsonl");
}

#[test]
fn only_listed_settings_are_sent_and_credentials_when_asked() {
    in_box_with(&["busybox"], || {
        settings();
        let home = "/srv/box/home/agent";
        sh(&format!("mkdir -p {home}/.codex/sessions; echo root > {home}/.codex/installation_id"));
        let before = stamps(home);
        assert_eq!(seed("codex --dry-run", 0).count("files"), 3);
        assert_eq!(stamps(home), before);

        let seeded = seed("Codex claude", 0);
        let listed: Vec<_> = seeded.0["summary"]["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["path"].as_str().unwrap())
            .collect();
        assert_eq!(listed, ["config.toml", "AGENTS.md", "prompts/p.md"].map(|name| format!("{HOME}/.codex/{name}")));
        assert_eq!((seeded.count("repaired"), owners(home)), (3, BOX_AGENT.to_string()));
        seeded.finding("skipped-path", "/root").says(&["Claude Code"]);
        assert_eq!(
            names(&format!("{home}/.codex")),
            "AGENTS.md config.toml installation_id prompts prompts/p.md sessions skills"
        );
        assert_eq!(sh(&format!("ls -A {home}; cat {home}/.codex/installation_id")), ".codex\nroot");

        sh(&format!(
            "cd {home}; mkdir shared; ln -s ../shared/auth .codex/auth.json; chown -h 1001 shared .codex/auth.json"
        ));
        assert_eq!(seed("codex --credentials", 0).counts(), [3, 3, 0]);
        assert_eq!(sh(&format!("cd {home}; stat -c %a shared/auth .codex/secrets{{,/s}} | xargs")), "600 700 600");
        seed("codecs", 2).failed_with("usage", &["did you mean `codex`"]);
    });
}

#[test]
fn a_setting_with_a_token_or_a_protected_place_stays_behind_and_the_box_is_checked() {
    with_twin(&[], || {
        sh(
            "cd; echo '//r.example/:_authToken=abc' > .npmrc; echo '[user]' > .gitconfig; mkdir -p elsewhere; echo 1 > elsewhere/AGENTS.md",
        );
        let seed = |words: &str, status| {
            report(&format!("CODEX_HOME=/root/elsewhere boxhome seed {REACH} --to cmd:x {words}"), status)
        };
        seed("npm git codex", 0).finding("skipped-path", "/root/.npmrc").says(&["--credentials"]);
        assert_eq!(names(HOME), ".codex .codex/AGENTS.md .gitconfig");

        sh(
            "echo 'protected = [\"~/.gitconfig\"]' > /etc/boxhome.toml; echo '[core]' > ~/.gitconfig; mount -t tmpfs -o ro x $H/.codex",
        );
        let seeded = seed("npm git codex --credentials", 1);
        seeded.finding("unsafe-entry", "~/.gitconfig");
        seeded.finding("read-only-mount", "~/.codex");
        assert_eq!(sh("cat $H/.gitconfig $H/.npmrc | xargs"), "[user] //r.example/:_authToken=abc");
    });
}
