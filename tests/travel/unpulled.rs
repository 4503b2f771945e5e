//! What `status` takes for work that only the box has.

use crate::shell::*;
use crate::twin::*;

/// Returns the kinds of unpulled work, and checks that asking has changed no file on either side.
fn unpulled() -> Vec<String> {
    let look = || sh("find /srv /home /root /tmp -type f -exec cksum {} + | sort");
    let (before, asked) = (look(), run("cd app; boxhome status --json --diff --exit-code"));
    assert_eq!(look(), before);
    let report: serde_json::Value = serde_json::from_str(&asked.out).unwrap();
    let work = report["summary"]["unpulled"].as_array().unwrap();
    assert_eq!(asked.status, i32::from(!work.is_empty()), "{asked:?}");
    work.iter().map(|one| one["kind"].as_str().unwrap().into()).collect()
}

#[test]
fn each_kind_of_work_counts_until_a_pull_has_stored_it_and_asking_changes_nothing() {
    pushed(|| {
        for (work, kind) in [
            ("echo {} > .mcp.json", "files"),
            ("git branch side $(git commit-tree -p HEAD -m side HEAD^{tree})", "commits"),
            ("echo stashed > a; git stash -q", "stashes"),
            ("git worktree add -q -b fix ../outside; echo wip > ../outside/new", "worktrees"),
            ("git worktree add -q --detach inside; git -C inside commit -qm detached --allow-empty", "worktrees"),
        ] {
            there(work);
            assert_eq!(unpulled(), [kind], "{work}");
            pull("", 0);
            assert_eq!(unpulled(), [""; 0], "{work}");
        }

        // On an older branch, only what is in no commit is work.
        here("git branch old; echo host > a; git commit -qam host");
        push("", 0);
        there("git checkout -q old");
        assert_eq!(unpulled(), [""; 0]);
        there("echo wip > b");
        assert_eq!(unpulled(), ["files"]);
        sh(&format!("rm -r {WS}"));
        assert_eq!(unpulled(), [""; 0]);
    });
}
