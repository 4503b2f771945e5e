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

#[test]
fn the_files_follow_a_worktrees_branch_that_the_host_has_switched_to() {
    pushed(|| {
        here("seq 40 | tee a b c > /dev/null; git commit -qam long");
        push("", 0);
        let in_fix = |script: &str| there(&format!("cd .claude/worktrees/fix; {script}"));
        there("git worktree add -q -b fix .claude/worktrees/fix");
        pull("", 0);
        here("git checkout -q fix");
        for work in [
            "sed -i 2s/2/first/ a b c; git rm -q d; mkdir d; echo 1 > d/e; git add .; git commit -qm first",
            // This takes back one edit, changes another, and makes a file what the pushed branch has.
            "sed -i '2s/first/2/; 30s/30/more/' a; sed -i s/first/second/ b; seq 40 > c; echo 2 > d/e; git commit -qam second",
            "git rm -q c; git commit -q --amend -m better",
        ] {
            let tip = in_fix(&format!("{work}; git rev-parse HEAD"));
            let before = here(EVERYTHING);
            pull("", 0);
            undo("", 0);
            assert_eq!(here(EVERYTHING), before);
            assert_eq!(pull("", 0).all(), [""; 0], "{work}");
            assert_eq!(here("git status -s; git rev-parse HEAD"), tip, "{work}");
        }

        in_fix("echo run > .envrc; git add .; git commit -qm env");
        assert_eq!(pull("", 0).all(), ["needs-review /srv/app/.envrc"]);
        assert_eq!(here("git status -s"), "D .envrc");
        assert_eq!((pull("--accept .envrc", 0).all(), here("git status -s")), (vec![], String::new()));

        let before = here("echo mine >> a; git rev-parse HEAD; git diff");
        in_fix("sed -i s/more/last/ a; git commit -qam last");
        pull("", 0).finding("skipped-ref", "/srv/app").says(&["change a,", "uncommitted work"]);
        assert_eq!(here("git rev-parse HEAD; git diff"), before);

        // The baseline is still that of the pushed branch.
        here("git checkout -qf main");
        there("sed -i 2s/2/main/ b");
        assert_eq!(
            (pull("", 0).all(), here("git status -s; git show -s --format=%s fix")),
            (vec![], "M b\nlast".into())
        );
    });
}

#[test]
fn no_pull_takes_the_only_ref_from_work_that_an_earlier_one_has_stored() {
    pushed(|| {
        there(
            "for n in 1 2; do git worktree add -q --detach ../$n/app; echo wip$n > ../$n/app/new; done; echo big > ../2/app/dump
            git checkout -q --detach; echo first > new; git add new; git commit -qm first",
        );
        pull("--exclude dump", 0);
        there(
            "git worktree remove -f ../1/app; git checkout -q --detach main; echo second > new; git add new; git commit -qm second",
        );
        for wip in ["wip2", "wip3"] {
            there(&format!("echo {wip} > ../2/app/new"));
            pull("--exclude dump", 0);
        }
        assert_eq!(
            here(
                "git for-each-ref --format='%(refname):new' refs/boxhome | xargs git show | sort | xargs; git log --all -- dump"
            ),
            "first second wip1 wip2 wip3"
        );
    });
}
