//! The examples of the manual, taken from its pages.

use std::fs;

use crate::shell::*;
use crate::trees::*;

fn block<'a>(language: &str, page: &'a str) -> &'a str {
    page.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_examples_of_copies_and_boxes_run_as_they_stand() {
    in_box_with(&["dockerd", "busybox"], || {
        sh("engine docker; engine root root 1001; tar -C root -c . | docker import - image
            for name in dev other; do docker run -d --network none --name $name image sleep 600; done
            mkdir -p project/node_modules results; touch project/{f,node_modules/g} results/stale auth.json");
        sh(block("sh", include_str!("../../docs/cp.md")));
        sh(block("sh", include_str!("../../docs/boxes.md")));
        let there = "docker exec -w $H dev stat -c '%u %a' .codex/auth.json copy/node_modules/g /workspace/project";
        assert_eq!((names("results"), sh(there)), ("f".into(), "1001 600\n1001 644\n1001 755".into()));
        sh("docker rm -f dev other");
    });
}

#[test]
fn each_key_of_the_example_contract_has_its_effect() {
    in_box(|| {
        fs::write("boxhome.toml", block("toml", include_str!("../../docs/contract.md"))).unwrap();
        agent("mkdir -p .local/bin .cache");
        sh("mkdir $H/.cache/tool; install -d -m 777 /etc/codex");
        let found = report("PATH=$PATH:$H/.local/bin boxhome doctor --json", 1);
        found.finding("wrong-owner", "~/.cache/tool");
        found.finding("protected-writable", "/etc/codex");
        assert!(found.findings().iter().any(|found| found["path"] == "/workspace"), "{:#}", found.0);
        assert_eq!((&found.0["user"]["name"], found.count("ignored")), (&"agent".into(), 1));
        assert_eq!(found.0["summary"]["profiles"], serde_json::json!(["codex", "go"]));
    });
}

#[test]
fn the_example_gate_runs_its_command_only_if_the_check_passes() {
    in_box_with(&["npm"], || {
        let gate = as_agent(block("sh", include_str!("../../docs/doctor.md")));
        agent(r#"mkdir -p .data/sqlite; echo '{"scripts": {"test": "exit 7"}}' > package.json"#);
        assert_eq!(run(&gate).status, 7);
        sh("chown root $H/.data/sqlite");
        assert_eq!(run(&gate).status, 125);
    });
}

#[test]
fn each_example_glob_excludes_its_entry() {
    in_box(|| {
        sh("cd $H; mkdir -p tools/vendor keep; touch tools/a.sock");
        sh(block("sh", include_str!("../../docs/fix.md")));
        assert_eq!(["~/tools", "~/tools/a.sock", "~/tools/vendor", "~/keep"].map(owner), [AGENT, 0, 0, 0]);
    });
}
