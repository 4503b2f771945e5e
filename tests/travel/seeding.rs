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
        auth.json secrets/s state_5.sqlite installation_id history.jsonl sessions/r.jsonl ../.claude/projects/p/t.jsonl");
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
        seeded.finding("skipped-setting", "/root/.codex/prompts/.env").says(&["--credentials"]);
        assert_eq!(
            names(&format!("{home}/.codex")),
            "AGENTS.md config.toml installation_id prompts prompts/p.md sessions skills"
        );
        assert_eq!(sh(&format!("ls -A {home}; cat {home}/.codex/installation_id")), ".codex\n.local\nroot");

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
        seed("npm git codex", 0).finding("skipped-setting", "/root/.npmrc").says(&["_authToken", "--credentials"]);
        assert_eq!(sh("cat $H/.codex/AGENTS.md $H/.npmrc"), "1");

        sh(
            "echo 'protected = [\"~/.gitconfig\"]' > /etc/boxhome.toml; echo '[core]' > ~/.gitconfig; mount -t tmpfs -o ro x $H/.codex",
        );
        let seeded = seed("npm git codex --credentials", 1);
        seeded.finding("unsafe-entry", "~/.gitconfig");
        seeded.finding("read-only-mount", "~/.codex");
        assert_eq!(sh("cat $H/.gitconfig $H/.npmrc | xargs"), "[user] //r.example/:_authToken=abc");
    });
}

fn seed_twin(words: &str, status: i32) -> Report {
    report(&format!("boxhome seed {REACH} --to cmd:x {words}"), status)
}

fn write(path: &str, text: &str) {
    sh(&format!("mkdir -p $(dirname {path}); printf %s {} > {path}", quoted(text)));
}

#[test]
fn secrets_stay_behind_and_the_tools_still_read_their_settings() {
    with_twin(&["codex"], || {
        let token = format!("ghp_{}", "PLANTED1".repeat(4));
        write(
            "~/.codex/config.toml",
            "[mcp_servers.local]\ncommand = 'true'\nargs = [\n'--api-key',\n'PLANTED2',\n]\n\
             [mcp_servers.remote]\nurl = 'https://mcp.example.invalid/?token=PLANTED3'\n\
             http_headers = { AUTHORIZATION = 'Bearer PLANTED4' }\nenv_http_headers = { Authorization = 'MY_LOGIN' }\n",
        );
        write("~/.codex/skills/s/run.sh", &format!("#!/bin/sh\nGH={token}\necho ran\n"));
        write(
            "~/.gitconfig",
            "[user]\nname = Host\n[url \"https://me:PLANTED$5@git.example.invalid/\"]\ninsteadOf = g:\n",
        );
        sh("offline-agents; cd ~/.codex/skills/s; chmod 755 run.sh; ln run.sh same.sh");

        let seeded = seed_twin("codex git", 0);
        let keys = ["`mcp_servers.local.args[1]`", "`mcp_servers.remote.http_headers.AUTHORIZATION`", "remote.url"];
        seeded.finding("skipped-setting", "/root/.codex/config.toml").says(&keys);
        seeded.finding("skipped-setting", "/root/.codex/skills/s/run.sh").says(&["line 2"]);
        assert!(!seeded.0.to_string().contains("PLANTED"));
        assert_eq!(sh("grep -rl PLANTED $H || true"), "");
        assert_eq!(agent(".codex/skills/s/same.sh; git config user.name"), "ran\nHost");
        assert!(agent("codex mcp get remote --json").contains("MY_LOGIN"));

        seed_twin("codex git --credentials", 0);
        let holders = "cd $H; grep -rl PLANTED . | sort | xargs stat -c '%a %n' | xargs";
        let private =
            "600 ./.codex/config.toml 700 ./.codex/skills/s/run.sh 700 ./.codex/skills/s/same.sh 600 ./.gitconfig";
        assert_eq!(sh(holders), private);
        assert_eq!(seed_twin("codex git", 0).count("files"), 0);
        assert_eq!(sh(holders), private);
    });
}

/// The client changes the file after the host has scanned it, and before the box asks for it.
#[test]
fn a_file_that_changes_after_the_scan_is_not_sent() {
    with_twin(&[], || {
        write("~/.codex/AGENTS.md", "clean");
        write("/opt/bin/late", "#!/bin/sh\necho PASSWORD=PLANTED1 > /root/.codex/AGENTS.md\nexec twin \"$@\"\n");
        let seeded = report("chmod 755 /opt/bin/late; boxhome seed codex --json -u agent --rsh late --to cmd:x", 1);
        seeded.only_error("copy-failed", "/root/.codex/AGENTS.md").says(&["changed"]);
        assert_eq!(sh("grep -rl PLANTED $H || true"), "");
    });
}

#[test]
fn the_boxs_settings_and_later_edits_are_never_lost() {
    with_twin(&[], || {
        sh(
            "git config --global user.name Host; git config --global pull.rebase true; git config --global safe.directory /h",
        );
        write("~/.claude/CLAUDE.md", "host");
        write("~/.claude/skills/s/SKILL.md", "host");
        agent("git config --global user.name Box; git config --global safe.directory /b; git config --global core.pager cat
            mkdir -p .claude/skills shared; echo box | tee .claude/CLAUDE.md shared/SKILL.md; ln -s ~/shared .claude/skills/s");
        let before = stamps(HOME);
        seed_twin("git claude --dry-run", 0).finding("conflict", "~/.gitconfig");
        assert_eq!(stamps(HOME), before);

        let seeded = seed_twin("git claude", 0);
        seeded.finding("conflict", "~/.gitconfig").says(&["`user.name`", ".gitconfig.boxhome-"]);
        seeded.finding("skipped-setting", "~/.claude/skills/s");
        let list = "git config --global --list | sort | xargs";
        assert_eq!(agent(list), "core.pager=cat pull.rebase=true safe.directory=/b safe.directory=/h user.name=Host");
        assert_eq!(agent("git config -f .gitconfig.boxhome-*.bak user.name"), "Box");
        assert_eq!(agent("cat .claude/{CLAUDE.md.boxhome-*.bak,skills/s/SKILL.md,CLAUDE.md} | xargs"), "box box host");

        // The check at the end of a seed probes the directories, which moves their times.
        let before = stamps("$H -type f");
        assert_eq!(seed_twin("git claude", 0).count("files"), 0);
        assert_eq!(stamps("$H -type f"), before);

        agent("git config --global user.name Later; echo later > .claude/CLAUDE.md");
        sh("git config --global pull.rebase false; echo new > ~/.claude/CLAUDE.md");
        seed_twin("git claude", 0).finding("skipped-setting", "~/.claude/CLAUDE.md").says(&["edited in the box"]);
        assert_eq!(agent("git config user.name; git config pull.rebase; cat .claude/CLAUDE.md"), "Later\nfalse\nlater");

        agent("echo damaged > .local/state/boxhome/seed.json");
        seed_twin("claude", 0).finding("no-baseline", "~/.local/state/boxhome/seed.json");
        assert_eq!(agent("cat .claude/CLAUDE.md* | sort | xargs"), "box later new");
    });
}

#[test]
fn a_file_that_does_not_parse_is_named_with_its_line_and_left() {
    with_twin(&[], || {
        write("~/.codex/config.toml", "a = 1\r\nb = PLANTED\r\n");
        write("~/.codex/AGENTS.md", "rules");
        write("~/.claude/settings.json", "{}");
        agent(r#"mkdir .claude; printf '{\n\n"a": }' > .claude/settings.json"#);
        let seeded = seed_twin("codex claude", 1);
        seeded.finding("skipped-setting", "/root/.codex/config.toml").says(&["line 2 of the host's"]);
        seeded.finding("skipped-setting", "~/.claude/settings.json").says(&["line 3 of the box's"]);
        assert!(!seeded.0.to_string().contains("PLANTED"));
        assert_eq!(agent("ls .codex; cat .claude/*"), "AGENTS.md\n{\n\n\"a\": }");
    });
}

#[test]
fn credentials_do_not_replace_a_newer_login() {
    with_twin(&[], || {
        let login =
            |token: &str, date: u32| format!(r#"{{"claudeAiOauth":{{"accessToken":"{token}","expiresAt":{date}}}}}"#);
        agent(&format!("mkdir .claude; echo '{}' > .claude/.credentials.json", login("box", 2)));
        write("~/.claude/.credentials.json", &login("old", 1));
        let seeded = seed_twin("claude --credentials", 0);
        seeded.finding("skipped-setting", "~/.claude/.credentials.json").says(&["newer"]);
        assert_eq!(
            (agent("cat .claude/.credentials.json"), mode("~/.claude/.credentials.json")),
            (login("box", 2), 0o600)
        );

        write("~/.claude/.credentials.json", &login("new", 3));
        seed_twin("claude --credentials", 0);
        assert_eq!(agent("cat .claude/.credentials.json"), login("new", 3));
    });
}
