use crate::page::*;
use crate::roots::*;
use crate::shell::*;

/// The stand-in model answers with the marks that it was sent.
#[test]
fn files_and_one_conversation_reach_agents_of_two_uids() {
    in_box_with(&["dockerd", "busybox", "codex"], || {
        let [usual, load, resume, repair] = blocks(include_str!("../../docs/recipes/platform.md"));
        docker_with_codex();
        for (name, uid) in [("alpha", 1000), ("beta", 1001)] {
            root_with(uid, "");
            import(name);
        }
        sh("mkdir -p upload/src; echo private > upload/src/token; chmod 600 upload/src/token
            codex exec --skip-git-repo-check MARK1; echo id=$(ls ~/.codex/sessions/*/*/* | tail -c 43 | head -c 36) >> /run/exports
            codex exec --skip-git-repo-check MARK2");
        let start = "for box in alpha beta; do docker run -d --name $box $box sleep 600; done";
        let work =
            |name| format!("docker exec -u agent -w /workspace {name} sh -c 'cat src/token && touch new src/new'");
        let conversations = || sh("docker exec beta find /home/agent -name 'rollout-*'").lines().count();
        let resumes = || assert_eq!(sh(resume), "hello from the stand-in, which saw 1.");

        sh(start);
        sh(usual);
        assert_eq!((sh(&work("alpha")), conversations()), ("private".into(), 2));
        fails_with(&work("beta"), "Permission denied");
        fails_with(resume, "Permission denied (os error 13)");
        sh(repair);
        sh(&work("beta"));
        resumes();

        sh(&format!("docker rm -f alpha beta; {start}"));
        sh(load);
        assert_eq!((sh(&work("alpha")), sh(&work("beta")), conversations()), ("private".into(), "private".into(), 1));
        resumes();
        sh("docker rm -f alpha beta");
    });
}
