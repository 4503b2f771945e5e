use crate::shell::*;
use crate::trees::*;
use crate::twin::*;

#[test]
fn each_kind_of_conflict_keeps_both_sides_and_the_rest_is_applied() {
    pushed(|| {
        there(
            "echo box > a; rm b; echo box > c; echo same > d; mkdir x; echo box > x/y; echo box > z; echo box > new; chmod 777 new",
        );
        here("echo host > a; echo host > b; rm c; echo same > d; echo host > x; mkdir z; echo host > z/y");
        let before = shape("app");
        let planned = pull("--dry-run", 1);
        assert_eq!(shape("app"), before);
        let pulled = pull("", 1);
        assert_eq!(pulled.errors(), ["a", "b", "c", "x/y", "z"].map(|name| format!("conflict /srv/app/{name}")));
        assert_eq!((planned.errors(), planned.counts()), (pulled.errors(), pulled.counts()));
        assert_eq!(here("grep -rl host * | xargs"), "a b x z/y");
        let copies =
            "a.boxhome-conflict-cmd-x c.boxhome-conflict-cmd-x new x.boxhome-conflict-cmd-x/y z.boxhome-conflict-cmd-x";
        assert_eq!((here("grep -rl box * | xargs"), mode("/srv/app/new")), (copies.into(), 0o755));
        let again = pull("", 1);
        assert_eq!((again.count("files"), again.errors()), (0, pulled.errors()));

        there("echo again > a");
        pull("", 1);
        assert_eq!(here("cat a a.*-x a.*-2 | xargs"), "host box again");
        assert_eq!(push("", 2).errors(), ["a", "c", "x/y", "z"].map(|name| format!("conflict {WS}/{name}")));
        here("rm -r *conflict*");
        push("", 0);
        assert_eq!(pull("", 0).all(), [""; 0]);
        alike("git status -s; grep -r . * | sort");
    });
}

#[test]
fn commits_fast_forward_in_a_dirty_tree_and_keep_what_is_staged() {
    pushed(|| {
        there("echo box > a; git mv b e; git commit -qam box; echo wip > a; git tag v9");
        here("echo staged > c; git add c; echo dirty > d; chmod 600 a");
        pull("", 0).finding("skipped-ref", "/srv/app").says(&["refs/boxhome/cmd-x/tags/v9"]);
        assert_eq!(here("git log -1 --format=%s; git status -s; git tag; stat -c %a a"), "box\n M a\nM  c\n M d\n600");
        assert_eq!(pull("", 0).all(), [""; 0]);
        push("", 0);
        alike(STATUS);
        assert_eq!(there("git tag"), "v9");

        there("git checkout -qb feature; git commit -qam feature");
        pull("", 0);
        assert_eq!(alike("git status -sb; git log -1 --format=%s main"), "## feature\nbox");
    });
}

#[test]
fn diverged_commits_are_kept_aside_and_the_remedy_works() {
    pushed(|| {
        there("echo box > a; git commit -qam box");
        here("echo host > b; git commit -qam host");
        pull("--dry-run", 1).only_error("conflict", "/srv/app");
        pull("", 1).only_error("conflict", "/srv/app").says(&["git merge refs/boxhome/cmd-x/heads/main"]);
        assert_eq!(here("git log -1 --format=%s"), "host");
        push("", 2);
        here("git commit -qam taken; git merge -q --no-edit refs/boxhome/cmd-x/heads/main");
        push("", 0);
        alike(STATUS);
    });
}

#[test]
fn files_wait_while_the_host_is_on_another_line_of_work() {
    pushed(|| {
        there("echo box > a; git commit -qam box");
        here("git checkout -qb other; echo other > b; git commit -qam other");
        pull("", 1).only_error("conflict", "/srv/app").says(&["switch back"]);
        assert_eq!(here("git status -s; git checkout -q main; cat a"), "box");
        pull("", 0);
        alike(STATUS);
    });
}

#[test]
fn what_is_ignored_now_or_cannot_be_read_was_not_deleted() {
    pushed(|| {
        here("mkdir dir; echo 1 > dir/f; echo 1 > note");
        push("", 0);
        there("echo note >> .gitignore; chmod 0 dir; echo box > b");
        pull("--exclude b", 1).only_error("copy-failed", "~/ws/dir");
        there("chmod 755 dir");
        assert_eq!(here("cat note dir/f b | xargs"), "1 1 b");
        assert_eq!((push("", 0).counts()[2], pull("", 0).counts()[2]), (0, 0));
        assert_eq!(alike("cat note dir/f b | xargs"), "1 1 box");
    });
}

#[test]
fn names_that_the_host_cannot_tell_apart_are_conflicts() {
    with_twin(&["mkfs.exfat", "mount.exfat-fuse"], || {
        sh("truncate -s 8M disk; mkfs.exfat disk; mkdir app
            mount -o loop -t exfat-fuse disk app; echo 1 > app/readme; echo 1 > app/notes");
        push("", 0);
        there("mv readme README; echo box > NOTES; echo upper > A; echo lower > a");
        assert_eq!(pull("", 1).errors(), ["conflict /srv/app/NOTES", "conflict /srv/app/a"]);
        assert_eq!(
            here("grep . * | xargs"),
            "A:upper NOTES.boxhome-conflict-cmd-x:box README:1 a.boxhome-conflict-cmd-x:lower notes:1"
        );
        push("", 0);
        assert_eq!(names(WS), "A NOTES README a notes");
    });
}

#[test]
fn a_file_takes_no_directories_place_while_that_holds_what_is_ignored() {
    pushed(|| {
        here("mkdir -p x/y; echo 1 | tee x/y/f x/y/own.log; git add .; git commit -qm x");
        push("", 0);
        there("rm -r x b; echo box > x; git commit -qam box");
        pull("", 1).only_error("conflict", "/srv/app/x");
        assert_eq!(here("cat x/y/* x.*; git log -1 --format=%s; ls [bc]"), "1\nbox\nbox\nc");
    });
}

#[test]
fn a_box_that_is_restored_to_before_a_pull_undoes_nothing() {
    pushed(|| {
        agent("cp -a ws snapshot; echo box > ws/a; echo box > ws/new");
        pull("", 0);
        agent("rm -r ws; mv snapshot ws");
        pull("", 1).finding("no-baseline", "/srv/app");
        assert_eq!(here("cat a new"), "box\nbox");
    });
}

#[test]
fn rules_that_cannot_be_read_let_nothing_through() {
    with_twin(&[], || {
        agent("mkdir -p app/d; cd app/d; echo secret > .env; echo .env > .gitignore; chmod 0 .gitignore; touch ../f");
        report(&as_agent("boxhome push --json --rsh twin app cmd:x:ws"), 1).only_error("copy-failed", "~/app/d");
        assert_eq!(names(WS), "f");
    });
}

#[test]
fn what_was_staged_and_pushed_does_not_undo_the_boxs_later_commit() {
    pushed(|| {
        here("echo mine >> a; git add a");
        push("", 0);
        there("echo box >> a");
        pull("", 0);
        here("echo staged > b; git add b");
        there("git commit -qam box");
        pull("", 0);
        assert_eq!(here("git status -s"), "M  b");
    });
}

#[test]
fn a_tree_that_is_deeper_than_a_path_can_be_long_is_pulled_and_undone() {
    with_twin(&["python3"], || {
        sh("mkdir app; echo a > app/a");
        push("", 0);
        there(
            r#"python3 -c 'import os; [(os.mkdir("dir"), os.chdir("dir")) for _ in range(1100)]; open("file", "w").write("deep")'"#,
        );
        assert_eq!(pull("", 0).count("files"), 1);
        assert_eq!(alike("find . -name file -execdir cat {} +"), "deep");
        undo("", 0);
        assert_eq!(here("ls"), "a");
    });
}

#[test]
fn a_name_that_was_deleted_is_free_although_rename_says_that_it_exists() {
    with_twin(&["strace"], || {
        repository();
        push("", 0);
        there("echo box > new");
        // strace stands in for gVisor's overlay.
        sh(&format!("strace -qq -o /dev/null -e inject=renameat2:error=EEXIST boxhome pull {REACH} cmd:x:ws app"));
        assert_eq!(here("cat new"), "box");
    });
}
