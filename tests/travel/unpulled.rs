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
            ("git tag -am release v1", "tags"),
            ("echo stashed > a; git stash -q", "stashes"),
            ("git worktree add -q -b fix ../outside; echo wip > ../outside/new", "worktrees"),
            ("git worktree add -q --detach inside; git -C inside commit -qm detached --allow-empty", "worktrees"),
            ("git -C inside commit -qm more --allow-empty; git worktree lock inside; rm -r inside", "worktrees"),
            ("git init -q empty; mkfifo empty/fifo; echo 1 > empty/file", "files"),
        ] {
            there(work);
            assert_eq!(unpulled(), [kind], "{work}");
            pull("", 0);
            assert_eq!(unpulled(), [""; 0], "{work}");
        }

        sh("rm /root/.local/state/boxhome/workspaces/*/*.pending/*");
        assert_eq!(unpulled(), ["files"]);

        // A repository inside a worktree cannot be pulled, and counts while it has anything of its own.
        there("git clone -q . ../outside/nested; git worktree add -q --detach ../outside/inner");
        pull("", 0);
        assert_eq!(unpulled(), [""; 0]);
        for work in ["echo wip > a", "git commit -qam own; git -C .. add nested 2> /dev/null"] {
            there(&format!("cd ../outside/nested; {work}"));
            pull("", 0).finding("skipped-ref", "~/outside/nested");
            assert_eq!(unpulled(), ["worktrees"], "{work}");
        }
        there("git worktree remove -f ../outside");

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

#[test]
fn asking_stores_no_lfs_content_of_a_worktree() {
    with_twin(&["git-lfs"], || {
        repository();
        here("git lfs install --local; git lfs track '*.bin'; echo 1 > x.bin; git add .; git commit -qm large");
        push("", 0);
        there("git worktree add -q -b fix ../outside; echo 2 > ../outside/y.bin");
        assert_eq!(unpulled(), ["worktrees"]);
        pull("", 0);
        assert_eq!(unpulled(), [""; 0]);
        assert_eq!(here("git show refs/boxhome/cmd-x/worktrees/outside:y.bin | git lfs smudge"), "2");
    });
}
