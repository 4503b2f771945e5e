//! An agent that works in linked worktrees.

use crate::shell::*;
use crate::twin::*;

const KEPT: &str = "refs/boxhome/cmd-x/worktrees";

#[test]
fn each_worktree_comes_as_its_branch_and_one_commit_and_a_push_leaves_it_alone() {
    pushed(|| {
        there(
            "git worktree add -q -b fix .worktrees/fix; git worktree add -q --detach ../outside; git worktree add -q --detach ../idle
            cd .worktrees/fix; echo 2 > a; git commit -qam two; echo wip > b; echo untracked > new; echo noise > x.log
            cd ~/outside; echo 3 > a; git commit -qam detached",
        );
        let in_box = "find .git/objects -type f | sort; for w in .worktrees/fix ../outside; do git -C $w status -sb; git -C $w rev-parse HEAD; done";
        let (before, box_before) = (here(EVERYTHING), there(in_box));
        pull("--branch all", 0).finding("skipped-ref", "~/outside").says(&["linked worktree"]);
        undo("", 0);
        pull("--dry-run", 0);
        let pulled = pull("", 0).0.to_string();
        assert!(
            pulled.contains(&format!("git show {KEPT}/fix")) && pulled.contains(&format!("{KEPT}/outside")),
            "{pulled}"
        );
        assert_eq!(there(in_box), box_before);
        assert_eq!(
            here(&format!("git status -sb; ls -A | xargs; git show fix:a fix:b {KEPT}/outside:a")),
            "## main\n.git .gitignore a b c d\n2\nb\n3"
        );
        assert_eq!(here(&format!("git diff --name-only fix {KEPT}/fix; git for-each-ref {KEPT} | wc -l")), "b\nnew\n2");
        assert_eq!(pull("", 0).all(), [""; 0]);
        undo("", 0);
        assert_eq!(here(EVERYTHING), before);
        there("echo more > .worktrees/fix/new");
        pull("", 0);
        assert_eq!(here(&format!("git show {KEPT}/fix:new")), "more");

        // The host works on that branch, at the same path.
        here("git worktree add -q .worktrees/fix fix; cd .worktrees/fix; echo host > c; git commit -qam host");
        for options in ["", "--force"] {
            assert_eq!(push(options, 0).all(), ["skipped-path /srv/app/.worktrees/fix", "skipped-ref /srv/app"]);
        }
        assert_eq!(pull("", 0).all(), [""; 0]);
        here("test -f .worktrees/fix/a; git worktree remove .worktrees/fix; git checkout -q fix");
        push("", 2).only_error("conflict", "~/ws").says(&["`fix` is checked out in", ".worktrees/fix"]);
        here("git checkout -q main; git branch -qD fix");
        assert_eq!(push("", 0).all(), [""; 0]);
        assert_eq!(there(in_box), box_before);

        // A new box with a worktree of the same name replaces nothing of the old one's.
        sh(&format!("rm -r {WS}"));
        push("", 0);
        there("git worktree add -q -b other ../fix; echo other > ../fix/new");
        pull("", 0);
        assert_eq!(
            here("git for-each-ref --format='%(refname):new' 'refs/boxhome/*/re*/*' '*/*/*/*/fix' | xargs git show"),
            "more\nother"
        );
    });
}
