//! Sides that have different things checked out.

use crate::shell::*;
use crate::twin::*;

#[test]
fn a_sparse_checkout_on_either_side_deletes_nothing_and_hides_no_change() {
    with_twin(&[], || {
        repository();
        here("mkdir in out; echo 1 | tee in/f out/f out/g; git add .; git commit -qm two");
        push("", 0);
        there("git status; git sparse-checkout set in; test ! -e out; echo box > in/f; git commit -qam box");
        assert_eq!((pull("", 0).count("deleted"), here("git status -s; cat in/f out/f")), (0, "box\n1".into()));
        // The index that the box gets keeps what it leaves out from looking deleted.
        here("echo host > a; git commit -qam host");
        push("", 0);
        assert_eq!((there("git status -s; test ! -e out"), pull("", 0).count("deleted")), (String::new(), 0));

        there("git sparse-checkout disable");
        here("git sparse-checkout set --sparse-index in; test ! -e out; echo again > a; git commit -qam again");
        assert_eq!(push("", 0).count("deleted"), 0);
        assert_eq!(there("echo box > out/f; git commit -qam outside; git status -s; cat out/g"), "1");
        assert_eq!((pull("", 0).all(), here("git status -s; git show :out/f; ls out")), (Vec::new(), "box\nf".into()));

        sh(&format!("rm -r {WS}"));
        push("", 0);
        assert_eq!((there("git status -s; ls out"), pull("", 0).count("deleted")), ("f".into(), 0));
    });
}

#[test]
fn the_hosts_files_stay_those_of_its_branch_wherever_the_box_goes() {
    with_twin(&[], || {
        repository();
        here(
            "git branch old; git checkout -qb side; echo side > a; git commit -qam side; git checkout -q main
            echo 2 > a; echo new > e; git add .; git commit -qm two",
        );
        push("", 0);
        let tip = here("git rev-parse HEAD");
        for (away, why, back) in [
            ("git checkout -q old; echo wip > b".into(), "on `old`", "git checkout -qf main".into()),
            ("git checkout -q --detach old".into(), "on `", "git checkout -q main".into()),
            ("git rebase -q side || true".into(), "merge or rebase", "git rebase --abort".into()),
            ("git merge -q side || true".into(), "merge or rebase", "git merge --abort".into()),
            ("git reset -q --hard old".to_owned(), "dropped or rewritten", format!("git reset -q --hard {tip}")),
        ] {
            there(&away);
            for _ in 0..2 {
                let pulled = pull("", 0);
                assert!(pulled.0.to_string().contains(why), "{away}: {:#}", pulled.0);
                assert_eq!(here("git status -sb; git rev-parse HEAD"), format!("## main\n{tip}"), "{away}");
            }
            assert_eq!(push("", 0).count("files"), 0, "{away}");
            there(&back);
            assert_eq!(pull("", 0).all(), [""; 0], "{away}");
            alike(STATUS);
        }
    });
}

#[test]
fn a_branch_that_the_box_has_moved_and_left_comes_with_its_files() {
    pushed(|| {
        there(
            "git branch old; echo box > a; git rm -q b; mkdir b; ln -s ../a b/link; git add .; git commit -qm box; git checkout -q old",
        );
        here("echo mine > d");
        pull("", 0);
        assert_eq!(here("git status -s; git log -1 --format=%s; cat b/link"), "M d\nbox\nbox");
        there("git checkout -q main; echo wip >> a");
        assert_eq!((pull("", 0).all(), here("cat a")), (Vec::new(), "box\nwip".into()));

        // Here git has to write the files.
        there("echo '* eol=crlf' > .gitattributes; git add .; git commit -qm crlf; git checkout -qf old");
        pull("", 0).finding("skipped-ref", "/srv/app");
        assert_eq!(here("git log -1 --format=%s; git log -1 --format=%s refs/boxhome/cmd-x/heads/main"), "box\ncrlf");
    });
}

#[test]
fn the_files_of_the_boxs_own_branch_come_once_the_host_switches_to_it() {
    pushed(|| {
        here("echo host > b; git commit -qam host");
        there("git checkout -qb feature; echo box > a; git commit -qam box; echo wip >> a; echo wip > new");
        pull("", 0).finding("skipped-ref", "/srv/app").says(&["on `feature`", "switch to it", "--branch"]);
        assert_eq!(here("git status -sb; git checkout -q feature; cat a"), "## main\nbox");
        assert_eq!(pull("", 0).all(), [""; 0]);
        alike(STATUS);
    });
}

#[test]
fn a_branch_follows_the_boxs_amend_and_rebase_of_its_own_commits() {
    pushed(|| {
        there("echo box | tee a gone; git add .; git commit -qm box");
        pull("--branch look", 0);
        pull("", 0);
        let before = here(EVERYTHING);
        there("echo better > b; git rm -q gone; git commit -q --amend -am better; echo wip >> b");
        assert_eq!(pull("", 0).all(), [""; 0]);
        alike(STATUS);
        assert_eq!(here("git for-each-ref --format='%(subject)' refs/boxhome/cmd-x/replaced"), "box");
        undo("", 0);
        assert_eq!(here(EVERYTHING), before);

        there("git commit -qam wip; git checkout -qb feature; echo 1 > f; git add f; git commit -qm feature");
        pull("", 0);
        here("git checkout -q main; echo host > c; git commit -qam host; git checkout -q feature");
        push("", 0);
        there("git rebase -q main");
        assert_eq!(pull("", 0).all(), [""; 0]);
        alike(STATUS);
    });
}

#[test]
fn no_rewrite_drops_a_commit_that_the_host_has_made_pushed_or_published() {
    with_twin(&[], || {
        let new_box = format!("rm -r {WS}; boxhome push {REACH} . cmd:x:ws");
        let own = format!("git commit -qm host --allow-empty; boxhome push {REACH} . cmd:x:ws");
        for step in [&own, &new_box, "git update-ref refs/remotes/origin/main HEAD"] {
            sh(&format!("rm -rf app {WS}"));
            repository();
            push("", 0);
            there("echo box > a; git commit -qam box");
            pull("", 0);
            here(step);
            let tip = here("git rev-parse HEAD");
            there("echo better > b; git commit -q --amend -am better; echo wip >> b");
            pull("", 1).only_error("conflict", "/srv/app").says(&["git merge"]);
            assert_eq!(
                here("git status -s; git rev-parse HEAD; git reset -q --hard refs/boxhome/cmd-x/heads/main"),
                tip
            );
            assert_eq!(pull("", 0).all(), [""; 0], "{step}");
            alike(STATUS);
        }
    });
}

#[test]
fn a_push_moves_no_branch_under_the_boxs_files() {
    pushed(|| {
        here("git branch side");
        push("", 0);
        there("git checkout -q side");
        for change in ["git branch -f side $(git commit-tree -p HEAD -m more HEAD^{tree})", "git branch -qD side"] {
            here(change);
            push("", 2).only_error("conflict", "~/ws").says(&["`side` is checked out"]);
            assert_eq!(there("git status -sb; git log --format=%s"), "## side\none");
        }
    });
}

#[test]
fn once_a_pull_has_seen_the_box_elsewhere_a_push_brings_it_back() {
    pushed(|| {
        here("git branch old; echo host | tee b new; git add .; git commit -qm host");
        there("git checkout -qb feature; echo box > a; git commit -qam box");
        push("", 2);
        pull("", 0);
        here("git merge -q --no-edit feature");
        push("", 0);
        alike(STATUS);

        there("git checkout -q old; echo wip > c");
        pull("", 0);
        here("echo more > c; git commit -qam more");
        push("", 2).only_error("conflict", "~/ws/c");
        there("git checkout -q c");
        push("", 0);
        alike(STATUS);
    });
}

#[test]
fn files_follow_a_branch_that_moves_forward_whatever_the_host_had_gone_to() {
    pushed(|| {
        // Both sides have fetched one commit from elsewhere.
        sh(
            "git clone -q app origin; cd origin; echo upstream >> a; git commit -qam upstream; git bundle create -q /tmp/all --all",
        );
        here("git pull -q /tmp/all main");
        there("git pull -q /tmp/all main; echo box >> a; echo box | tee b new; git add .; git commit -qm box");
        assert_eq!(pull("", 0).all(), [""; 0]);
        alike(STATUS);

        here("git reset -q --hard HEAD~");
        there("echo more > c; git commit -qam more");
        assert_eq!(pull("", 0).all(), [""; 0]);
        alike(STATUS);
    });
}

#[test]
fn a_submodule_that_one_side_empties_keeps_its_files_on_the_other() {
    with_twin(&[], || {
        repository();
        sh(
            "git init -q lib; cd lib; echo l > l; git add .; git commit -qm lib; cd ../app; git submodule -q add ../lib; git commit -qm sub",
        );
        push("", 0);
        there("git submodule -q deinit -f lib; rm -rf lib/.git");
        assert_eq!((pull("", 0).count("deleted"), push("", 0).count("files")), (0, 0));
        assert_eq!((here("git status -s; cat lib/l"), there("git status -s; ls -A lib")), ("l".into(), String::new()));
        push("--force", 0);
        here("git submodule -q deinit -f lib");
        assert_eq!((push("", 0).count("deleted"), there("git status -s; cat lib/l")), (0, "l".into()));
    });
}
