//! `seed`, `teleport`, `push` and `pull`, each there and back where it has a way back.

use crate::cloud::*;
use crate::shell::*;

const ID: &str = "01a2b136-147c-7222-b7d6-fbe8daaf3991";
const COMMIT: &str = "git -c user.name=t -c user.email=t@example.invalid commit -q";

pub fn suite(cloud: &Cloud) {
    sh("mkdir -p home/.codex/sessions/2026/01/02");
    let boxhome = |command, operands: &str, status| {
        report(&format!("export HOME=$PWD/home; cd app; {}", cloud.boxhome(command, operands)), status)
    };

    // The large file does not fit in a command line.
    sh(&format!(
        "git init -q app; cd app; echo 1 | tee a b c; head -c 100k /dev/urandom > large; git add .; {COMMIT} -m one
        echo staged > a; git add a; echo new > untracked"
    ));
    boxhome("push", ". BOX:ws", 0);
    let status = "git status --porcelain; git log --format=%H; cksum large";
    assert_eq!(cloud.agent(&format!("cd ws; {status}")), sh(&format!("cd app; {status}")));
    cloud.agent(&format!("cd ws; head -c 100k /dev/urandom > large; {COMMIT} -am two; echo box > b"));
    sh("echo host > app/b");
    boxhome("pull", "BOX:ws .", 1).only_error("conflict", "/srv/work/app/b");
    let taken = "git log --format=%H; cksum large";
    assert_eq!(sh(&format!("cd app; {taken}")), cloud.agent(&format!("cd ws; {taken}")));
    assert_eq!(sh("cat app/b app/b.boxhome-conflict-*"), "host\nbox");

    sh("cd home/.codex; echo 'model = \"m\"' > config.toml; echo key > auth.json");
    cloud.sh(&format!("touch {}/.codex/roots", cloud.home));
    assert_eq!(boxhome("seed", "codex --to BOX --credentials", 0).count("repaired"), 1);
    assert_eq!(cloud.agent("cd .codex; cat config.toml auth.json; stat -c %a auth.json"), "model = \"m\"\nkey\n600");

    let rollout = format!(".codex/sessions/2026/01/02/rollout-2026-01-02T03-04-05-{ID}.jsonl");
    sh(&format!(
        r#"echo '{{"type":"session_meta","payload":{{"id":"{ID}","cwd":"/srv/work/app"}}}}' > home/{rollout}"#
    ));
    let resume = &boxhome("teleport", "codex --to BOX:ws", 0).0["summary"]["resume"];
    assert!(resume.as_array().unwrap().contains(&ID.into()), "{resume}");
    cloud.agent(&format!(r#"test -s {rollout}; echo '{{"n":1}}' >> {rollout}"#));
    boxhome("teleport", "codex --from BOX:ws", 0);
    assert_eq!(sh(&format!("tail -n 1 home/{rollout}")), r#"{"n":1}"#);

    // Several steps share one session.
    cloud.agent(&format!(
        r#"mkdir -p .local/bin; ln -s /bin/true .local/bin/codex; echo '{{"n":2}}' >> {rollout}; echo more > ws/c"#
    ));
    sh("rm app/b.boxhome-conflict-*");
    assert_eq!(boxhome("status", "--exit-code", 1).0["summary"]["conversations"][0]["id"], ID);
    boxhome("handback", "", 0);
    assert_eq!(sh(&format!("cat app/c; tail -n 1 home/{rollout}")), "more\n{\"n\":2}");
    assert_eq!(boxhome("handoff", "", 0).0["summary"]["steps"].as_array().unwrap().len(), 4);
    assert_eq!(cloud.agent("cat ws/b"), "host");
}

#[test]
fn a_refusal_comes_through_and_a_trip_takes_few_requests() {
    on_each_cached(&["e2b"], |cloud| {
        sh(&format!("git init -q app; cd app; seq 300 | xargs touch; git add .; {COMMIT} -m one"));
        for (command, operands) in [("push", "app BOX:ws"), ("pull", "BOX:ws app --branch theirs")] {
            let requests = cloud.requests(|| report(&cloud.boxhome(command, operands), 0));
            assert!(requests.len() <= 7, "{command}: {requests:?}");
        }
        cloud.agent("echo work > ws/1");
        sh("echo other > app/1");
        assert_ne!(run(&cloud.boxhome("push", "app BOX:ws")).status, 0);
        assert_eq!(cloud.agent("cat ws/1"), "work");
        fails(&cloud.boxhome("teleport", "codex --from BOX:ws"), 2, "usage", false, &["no conversation"]);
    });
}
