//! Real programs, each with a directory of root's and then healthy. Only the model behind the agents is a stand-in.

use crate::shell::*;
use crate::tracing::*;

/// The first finding must be the true cause, and after its remedy the same command must have none.
#[track_caller]
fn is_explained_and_cured(command: &str, status: i32, program: &str, blocker: &str) {
    let found = why(command, status);
    let first = Finding(found.findings().first().unwrap_or_else(|| panic!("no finding in {:#}", found.0)));
    first.has("code", "wrong-owner").has("severity", "error").has("blocker", blocker).says(&[program]);
    assert!(first.0["refused"]["program"].as_str().unwrap().starts_with(program), "{:#}", first.0);
    assert_eq!(found.all().len(), 1, "{:#}", found.0);
    // The box's boxhome is root's, and the tests are root already.
    sh(first.command().strip_prefix("'sudo' ").unwrap());
    is_quiet(command);
}

const CODEX: &str = "codex exec --skip-git-repo-check hello";

#[test]
fn codex_names_no_path() {
    in_box_with(&["codex"], || {
        sh("offline-agents; mkdir $H/.codex");
        is_explained_and_cured(CODEX, 1, "codex", "~/.codex");
    });
}

#[test]
fn codex_exits_0_and_loses_the_conversation_or_its_database() {
    in_box_with(&["codex", "codex-old"], || {
        sh("offline-agents; install -d -o agent $H/.codex; mkdir $H/.codex/sessions");
        is_explained_and_cured(
            &format!("/opt/tools/bin/{}", CODEX.replace("codex", "codex-old")),
            0,
            "codex",
            "~/.codex/sessions",
        );
        sh("chown root $H/.codex/state_5.sqlite");
        why(CODEX, 0).only_error("wrong-owner", "~/.codex/state_5.sqlite");
    });
}

#[test]
fn claude_code_exits_0_and_loses_the_conversation() {
    in_box_with(&["claude"], || {
        sh("offline-agents; mkdir $H/.claude");
        is_explained_and_cured("claude -p hello", 0, "claude", "~/.claude");
    });
}

#[test]
fn npm() {
    in_box_with(&["npm"], || {
        agent(
            r#"mkdir dep app; echo '{"name":"dep","version":"1.0.0"}' > dep/package.json; tar czf dep.tgz dep; echo {} > app/package.json"#,
        );
        sh("mkdir $H/.npm");
        let install = "cd app; npm install --offline --no-audit --no-update-notifier ../dep.tgz";
        // Its status is the negated errno, or 1, by its version.
        let status = run(&as_agent(install)).status;
        assert_ne!(status, 0);
        is_explained_and_cured(install, status, "npm", "~/.npm");
    });
}

#[test]
fn pip_fails_to_install_or_does_without_its_cache() {
    in_box_with(&["pip3"], || {
        agent(
            r"mkdir -p dep/dep-1.dist-info; cd dep; touch dep.py dep-1.dist-info/RECORD
            printf 'Metadata-Version: 2.1\nName: dep\nVersion: 1\n' > dep-1.dist-info/METADATA
            printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > dep-1.dist-info/WHEEL
            python3 -m zipfile -c ../dep-1-py3-none-any.whl *",
        );
        let install = "PIP_BREAK_SYSTEM_PACKAGES=1 pip3 install --no-index --force-reinstall dep-1-py3-none-any.whl";
        sh("mkdir $H/.local");
        is_explained_and_cured(install, 1, "pip", "~/.local");
        sh("rm -rf $H/.cache; mkdir $H/.cache");
        why(install, 0).only_error("wrong-owner", "~/.cache");
    });
}

#[test]
fn go() {
    in_box_with(&["go"], || {
        agent("mkdir app .cache; cd app; echo 'module app' > go.mod; echo 'package app; func F() {}' > app.go");
        sh("mkdir $H/.cache/go-build");
        is_explained_and_cured("cd app; go build", 1, "go", "~/.cache/go-build");
    });
}

#[test]
fn git_cannot_add_or_does_not_trust_the_repository() {
    in_box_with(&["git"], || {
        agent("git init -q app; git config --global user.name a; git config --global user.email a@example.com");
        let commit = "cd app; date +%N >> file; git add file && git commit -qm change";
        sh("chown -R root $H/app/.git/objects");
        is_explained_and_cured(commit, 128, "git", "~/app/.git/objects");
        sh("chown -R root $H/app/.git");
        is_explained_and_cured(commit, 128, "git", "~/app/.git");
        sh("chown -R root $H/app/.git; chmod -R a+rwX $H/app/.git");
        why("git -C app status", 128).only_error("git-ownership", "~/app/.git").says(&["safe.directory"]);
    });
}

#[test]
fn sqlite_blames_the_directory_or_the_file() {
    in_box_with(&["sqlite3"], || {
        let create = "sqlite3 data/app.db 'pragma journal_mode=wal; create table if not exists t(a); insert into t values(1)' || exit 1";
        sh("mkdir $H/data");
        is_explained_and_cured(create, 1, "sqlite3", "~/data");
        sh("chown root $H/data/app.db");
        why(create, 1).only_error("wrong-owner", "~/data/app.db");
        // It asks to write, and is content to read.
        sh("sqlite3 $H/theirs.db 'create table t(a)'");
        assert_eq!(is_quiet("sqlite3 theirs.db 'select * from t'").count("harmless"), 1);
    });
}
