//! The real Codex, Claude Code, npm and Go, offline. Only the model behind the agents is a stand-in.

use crate::shell::*;

const CODEX: &str = "codex exec --skip-git-repo-check hello";

fn count(name: &str) -> usize {
    sh(&format!("find $H -name '{name}'")).lines().count()
}

#[test]
fn codex_dies_on_a_root_owned_directory_and_starts_after_the_remedy() {
    in_box_with(&["codex"], || {
        sh("offline-agents; mkdir $H/.codex");
        let failed = run(&as_agent(CODEX));
        assert!(failed.status == 1 && failed.err.contains("Permission denied"), "{failed:?}");
        is_found_and_cured(DOCTOR, "wrong-owner", "~/.codex");
        assert_eq!(agent(CODEX), "hello from the stand-in");
        assert_eq!(count("rollout-*.jsonl"), 1);
    });
}

#[test]
fn codex_does_not_create_the_directory_that_its_variable_names() {
    in_box_with(&["codex"], || {
        sh("offline-agents");
        assert!(run(&as_agent(&format!("CODEX_HOME=~/state {CODEX}"))).err.contains("does not exist"));
        let found = report(&format!("CODEX_HOME=$H/state TMPDIR=$H/tmp {DOCTOR}"), 0);
        assert_eq!(found.all(), ["missing-folder /home/agent/state", "missing-folder /home/agent/tmp"]);
    });
}

#[test]
fn codex_and_claude_code_exit_0_and_lose_the_conversation() {
    in_box_with(&["codex", "claude"], || {
        sh("offline-agents; install -d -o agent $H/.codex; mkdir $H/.codex/sessions $H/.claude");
        let both = format!("{CODEX}; claude -p hello");
        agent(&both);
        assert_eq!((count("rollout-*.jsonl"), count("????????-*-????????????.jsonl")), (0, 0));
        assert_eq!(
            report(DOCTOR, 1).errors(),
            ["wrong-owner /home/agent/.claude", "wrong-owner /home/agent/.codex/sessions"]
        );
        report(FIX, 0);
        agent(&both);
        assert_eq!((count("rollout-*.jsonl"), count("????????-*-????????????.jsonl")), (1, 1));
    });
}

#[test]
fn a_home_that_four_tools_have_used_is_healthy_and_stays_as_it_is() {
    in_box_with(&["codex", "claude", "npm", "go", "git"], || {
        sh("offline-agents");
        agent(&format!(
            r#"{CODEX}; claude -p hello
            mkdir -p dep app; cd dep; echo '{{"name":"dep","version":"1.0.0","bin":"cli.js"}}' > package.json; touch cli.js; npm pack
            cd ../app; git init -q; npm init -y; npm install --offline ../dep/dep-1.0.0.tgz; git add .
            cd; at=proxy/example.com/tool/@v; src=example.com/tool@v1.0.0; mkdir -p $at $src
            echo 'module example.com/tool' | tee $src/go.mod > $at/v1.0.0.mod; echo 'package main; func main() {{}}' > $src/main.go
            echo '{{"Version":"v1.0.0"}}' > $at/v1.0.0.info; echo v1.0.0 > $at/list
            python3 -c 'import sys, zipfile; z = zipfile.ZipFile(sys.argv[1], "w"); [z.write(f) for f in sys.argv[2:]]; z.close()' $at/v1.0.0.zip $src/*
            GOPROXY=file://$HOME/proxy GOSUMDB=off go install example.com/tool@v1.0.0"#
        ));
        assert_eq!(mode("~/go/pkg/mod/example.com/tool@v1.0.0"), 0o555);
        let before = listing("$H /tmp");
        for check in [DOCTOR.into(), as_agent("boxhome doctor --json")] {
            // The box's /tmp is a tmpfs, so this warning is true.
            assert_eq!(report(&check, 0).all(), ["cross-device /home"]);
        }
        report(&format!("{DOCTOR} --fail-on warning $H/app"), 0);
        assert_eq!(report(FIX, 0).count("changed"), 0);
        assert_eq!(listing("$H /tmp"), before);
    });
}

#[test]
fn inside_the_sandbox_of_claude_code() {
    in_box_with(&["claude", "bwrap", "socat"], || {
        sh("offline-agents");
        agent("mkdir work other");
        let inside = |filesystem: &str, status| {
            let settings = format!(r#"{{"sandbox": {{"enabled": true, "filesystem": {{{filesystem}}}}}}}"#);
            let call = "RUN[boxhome doctor . ../other --fail-on warning --report report.json]";
            let script = format!("cd work; claude -p --settings '{settings}' --allowedTools Bash -- '{call}' >&2");
            report(&as_agent(&format!("{script}; cat report.json; exit {status}")), status)
        };
        let found = inside("", 1);
        assert_eq!(found.0["sandbox"]["kind"], "claude");
        found.only_error("read-only-mount", "/home").says(&[
            "sandbox.filesystem.allowWrite",
            r#""/home/agent/other""#,
            "escalated",
        ]);
        inside(r#""allowWrite": ["/home/agent/other"]"#, 0);
    });
}

#[test]
fn inside_the_sandbox_of_codex() {
    in_box_with(&["codex", "git"], || {
        sh("offline-agents");
        agent("mkdir -p .codex clone main/sqlite cache; git init -q clone; ln -s ~/main/sqlite clone/sqlite");
        let inside = |options: &str, operands: &str| {
            as_agent(&format!("cd clone; codex sandbox {options} -- boxhome doctor --json {operands}"))
        };
        let write = r#"-c 'sandbox_mode="workspace-write"'"#;

        // Its read-only `.git` and the empty mounts that it adds are no fault.
        let found = report(&inside(write, "--fail-on warning . /tmp"), 0);
        assert_eq!(found.0["sandbox"], serde_json::json!({"kind": "codex", "mode": "workspace-write"}));

        let found = report(&inside(write, "--sqlite sqlite ~/cache"), 1);
        let roots = r#""/home/agent/cache", "/home/agent/main/sqlite""#;
        found.only_error("read-only-mount", "/home").has_no_command().says(&["writable_roots", roots, "escalated"]);
        let widened = format!("{write} -c 'sandbox_workspace_write.writable_roots=[{roots}]'");
        report(&inside(&widened, "--sqlite sqlite ~/cache"), 0);

        let found = report(&inside("", "."), 1);
        assert_eq!(found.0["sandbox"]["mode"], "read-only");
        found.only_error("read-only-mount", "/home").says(&["workspace-write"]);

        // Every other owner shows as 65534 in there, which is no sign of a rootless box.
        sh("mkdir $H/clone/build");
        report(&inside(write, "."), 1)
            .only_error("wrong-owner", "~/clone/build")
            .has_no_command()
            .says(&["outside this sandbox"]);
    });
}

/// Root and the user run an agent in turn, each in their own home, so that they share only `/tmp`.
fn is_healthy_in_either_order(tool: &str, command: &str) {
    in_box_with(&[tool], || {
        sh("offline-agents");
        let as_root = || drop(sh(&format!("cd; {command} hello </dev/null")));
        let as_user = || {
            agent(&format!("{command} WORD1 </dev/null"));
            sh("grep -rq WORD1 $H");
        };
        let orders: [[&dyn Fn(); 2]; 2] = [[&as_root, &as_user], [&as_user, &as_root]];
        for order in orders {
            sh("find $H /root /tmp -mindepth 1 ! -path '/tmp/model-*' -delete");
            for turn in order {
                turn();
                report(DOCTOR, 0);
            }
        }
    });
}

#[test]
fn codex_run_by_root_leaves_a_healthy_box() {
    is_healthy_in_either_order("codex", "codex exec --skip-git-repo-check");
}

#[test]
fn claude_code_run_by_root_leaves_a_healthy_box() {
    is_healthy_in_either_order("claude", "claude -p");
}

/// Both agents work without these.
#[test]
fn the_directories_that_root_left_in_tmp_are_no_error() {
    in_box(|| {
        sh("mkdir -m 700 /tmp/opencode /tmp/cc-socks");
        report(&format!("{DOCTOR} --profile opencode,claude"), 0);
    });
}
