use crate::shell::*;
use crate::trees::*;
use crate::twin::*;

#[test]
fn history_index_modes_and_symlinks_arrive_and_a_second_push_sends_only_changes() {
    with_twin(&[], || {
        awkward_tree();
        sh("mv src app; cd app; git init -q; printf '\\xef\\xbb\\xbf*.log\\r\\n{x}\\r\\n!keep.log\\r\\n' > .gitignore
            echo 1 | tee kept.log keep.log gone.log '{x}' x moved; git add .; git add -f kept.log; git commit -qm one
            git tag -am v v1; git branch side; git remote add origin https://token@example.invalid/r.git
            echo staged > x; git add x; echo later > x; git mv moved renamed; echo n > new; git add -N new; echo u > untracked
            git config core.splitIndex true; git update-index --split-index; echo 'exit 1' > .git/hooks/pre-commit");
        let planned = push("--dry-run", 0);
        assert_eq!(sh("ls -A $H /root"), "/home/agent:\n\n/root:");
        assert_eq!(report(&format!("umask 077; boxhome push {REACH} app cmd:x:ws"), 0).counts(), planned.counts());
        alike(&format!(
            "{STATUS}; git for-each-ref; git fsck --strict --no-dangling 2>&1; stat -c '%n %a' bin/run private private/key frozen empty"
        ));
        assert_eq!(
            there("ls *.log '{x}' .git/hooks 2>/dev/null | xargs; git remote get-url origin"),
            "keep.log kept.log\nhttps://example.invalid/r.git"
        );
        assert_eq!(owners(WS), AGENT.to_string());
        assert_eq!(push("", 0).count("files"), 0);

        here(
            "touch -r x /tmp/then; echo LATER > x; touch -r /tmp/then x; rm untracked; rm -r build; echo f > build; git branch -qD side",
        );
        let second = push("", 0);
        assert_eq!((second.count("files"), second.count("deleted")), (2, 2));
        here("git checkout -qb next; git commit -qam two");
        assert_eq!(push("--include gone.log", 0).count("files"), 1);
        alike(&format!("{STATUS}; git for-each-ref; cat x build gone.log"));
        there("echo edited > gone.log");
        pull("", 0);
        assert_eq!(here("cat gone.log"), "edited");
    });
}

#[test]
fn work_that_was_not_pulled_is_overwritten_only_by_force() {
    pushed(|| {
        there("echo box > a; echo box > own; git commit -qm box a");
        here("echo host > b");
        push("", 0);
        assert_eq!(there("cat a b; git log -1 --format=%s"), "box\nhost\nbox");
        here("echo host > a; echo host > c");
        let refused = push("", 2);
        refused.failed_with("refused", &["not been pulled", "--force"]);
        refused.only_error("conflict", "~/ws/a");
        here("git checkout -q a; git commit -qam host");
        push("", 2).only_error("conflict", "~/ws").says(&["`main` has other commits"]);
        assert_eq!(there("cat a c"), "box\nc");
        push("--force", 0);
        assert_eq!(there("rm own; git reflog --format=%s | grep -c '^box$'"), "1");
        alike(STATUS);
    });
}

#[test]
fn a_linked_worktree_with_a_submodule_and_lfs_is_a_working_repository() {
    with_twin(&["git-lfs"], || {
        sh("git init -q lib; (cd lib; echo l > l; git add .; git commit -qm lib)
            git init -q main; cd main; git lfs install --local; git lfs track '*.bin'; seq 1000 > old.bin
            git submodule -q add ../lib lib; git add .; git commit -qm one; seq 2000 > old.bin; git commit -qam two
            git worktree add -q ../app; cd ../app; git submodule -q update --init; echo dirty > lib/l");
        push("", 0);
        alike(&format!("{STATUS}; git submodule status; cksum old.bin; cd lib; {STATUS}"));
        assert_eq!(there("git checkout -q HEAD~ old.bin; wc -l < old.bin"), "1000");

        there(
            "seq 3000 > old.bin; git commit -qm three old.bin; seq 4000 > old.bin; git -C lib commit -qam box; git commit -qam four",
        );
        assert_eq!(pull("", 0).all(), [""; 0]);
        alike(&format!("{STATUS}; git submodule status"));
        assert_eq!(here("git checkout -q HEAD~ old.bin; wc -l < old.bin; git fsck --no-dangling"), "3000");
    });
}

#[test]
fn a_shallow_push_grows_in_both_directions() {
    with_twin(&[], || {
        repository();
        here("git branch old; for n in 2 3 4; do echo $n > a; git commit -qam $n; done");
        push("--depth 2", 0);
        assert_eq!(there("git log --all --format=%s | xargs; git fsck; echo 5 > a; git commit -qam 5"), "4 3");
        pull("", 0);
        here("echo 6 > a; git commit -qam 6");
        push("", 0);
        assert_eq!(there("git log --all --format=%s | xargs; git fsck; git status -s"), "6 5 4 3");
        assert_eq!(here("git log --format=%s | xargs"), "6 5 4 3 2 one");
    });
}

#[test]
fn an_empty_directory_one_without_git_and_one_inside_a_repository() {
    with_twin(&[], || {
        sh("mkdir app");
        assert_eq!((push("", 0).count("files"), owner(WS)), (0, AGENT));
        there("mkdir -p d/empty; echo 1 > d/f; echo 2 > g; echo 3 > h");
        pull("", 0);
        there("rm g");
        assert_eq!(pull("", 0).count("deleted"), 1);
        assert_eq!(names("app"), "d d/empty d/f h");

        sh("git init -q .; echo '*.env' > .gitignore; echo secret > app/a.env; echo 4 > app/i");
        push("", 0);
        assert_eq!(names(WS), "d d/empty d/f h i");
        sh("git init -q new; cd new; echo 1 > f; git add f; boxhome push -u agent --rsh twin . cmd:x:/srv/work");
        assert_eq!(agent("git -C /srv/work status -sb"), "## No commits yet on main\nA  f");
        report(&format!("boxhome push {REACH} app/h cmd:x:ws"), 2).failed_with("usage", &["no directory"]);
        report(&format!("boxhome push {REACH} cmd:x:ws app"), 2).failed_with("usage", &["push DIR BOX:DIR"]);
        report(&format!("boxhome pull {REACH} cmd:x:nowhere app"), 1).failed_with("io", &["/home/agent/nowhere"]);
    });
}

#[test]
fn a_container_without_git_gets_a_whole_repository() {
    with_twin(&["dockerd", "busybox"], || {
        repository();
        sh("engine docker; engine root root 1001; tar -C root -c . | docker import - image; mkdir volume; chown 1001 volume
            docker run -d --network none --name dev -v /srv/volume:/workspace image sleep 999");
        let [push, pull] = ["push app docker:dev:/workspace", "pull docker:dev:/workspace app"]
            .map(|line| format!("boxhome {line} --json"));
        report(&push, 0);
        here("echo 2 > a; git commit -qam two; echo 3 > b; git add b");
        report(&push, 0);
        assert_eq!(owners("volume"), "1001");
        assert_eq!(sh(&format!("cp -r volume copy; cd copy; git fsck; {STATUS}")), here(STATUS));
        sh("docker exec -u agent -w /workspace dev sh -c 'echo box > c; echo noise > x.log; rm d'");
        report(&pull, 0);
        assert_eq!(here("git status -s --ignored | xargs"), "M b M c D d");
        report(&format!("{pull} --branch b"), 1).failed_with("io", &["git is not on PATH in the box"]);
        sh("docker rm -f dev");
    });
}

#[test]
fn a_database_travels_as_a_snapshot_and_is_not_replaced_while_it_is_open() {
    with_twin(&["sqlite3"], || {
        // All that is inserted stays in the log.
        let insert = |n| {
            format!(
                "sqlite3 x.db '.dbconfig no_ckpt_on_close on' 'pragma journal_mode=wal' 'create table if not exists t(a)' 'insert into t values({n})'"
            )
        };
        let read = "cp x.db* $(cd $(mktemp -d); pwd | tee /tmp/copy$UID); sqlite3 $(cat /tmp/copy$UID)/x.db 'select group_concat(a) from t'";
        sh(&format!("mkdir app; cd app; {}", insert(1)));
        assert_eq!(push("", 0).all(), [""; 0]);
        assert_eq!((names(WS), there(read)), ("x.db".into(), "1".into()));
        there(&insert(2));
        assert_eq!(pull("", 0).all(), [""; 0]);
        assert_eq!((names("app"), here(read)), ("x.db".into(), "1,2".into()));
        undo("", 0);
        assert_eq!(here(read), "1");

        let while_open = |command: &str| {
            format!("cd app; mkfifo /tmp/in; sqlite3 x.db < /tmp/in > /tmp/out & exec 7> /tmp/in; echo 'select 7 from t;' >&7
                until [ -s /tmp/out ]; do sleep 0.01; done; cd ..; {command}; status=$?; exec 7>&-; wait; rm /tmp/in /tmp/out; exit $status")
        };
        let pulled = report(&while_open(&format!("boxhome pull {REACH} cmd:x:ws app 7>&-")), 1);
        pulled.only_error("conflict", "/srv/app/x.db").says(&["database", "in use"]);
        assert_eq!(here(read), "1");
        pull("--accept x.db", 0);
        here(&insert(3));
        assert_eq!(push("", 0).all(), [""; 0]);
        assert_eq!(there(read), "1,2,3");
    });
}

#[test]
fn a_ref_that_cannot_be_made_refuses_the_push_before_any_change() {
    pushed(|| {
        there("git tag v1/x; git pack-refs --all");
        here("echo 2 > a; git commit -qam two; git tag v1");
        let look = || there("find . -type f ! -name boxhome-listing -exec cksum {} + | sort");
        let before = look();
        push("--force", 2).only_error("conflict", "~/ws").says(&["`v1/x` leaves no room for `v1`"]);
        assert_eq!(look(), before);

        there("git tag -d v1/x; mkdir -p .git/refs/heads; touch .git/refs/heads/main.lock");
        let before = look();
        let refused = push("", 2);
        refused.failed_with("refused", &["nothing was changed", "main.lock"]);
        assert_eq!((look(), &refused.0["error"]["retryable"]), (before, &true.into()));
        there("rm .git/refs/heads/main.lock");
        push("", 0);
        alike(STATUS);
    });
}

#[test]
fn a_volume_that_refuses_rename_gets_everything_with_one_warning() {
    with_twin(&["bindfs"], || {
        repository();
        sh(&format!("install -d -o agent volume {WS}; bindfs --rename-deny volume {WS}"));
        for work in ["ln -s a link", "echo 2 > a; rm b; ln -sf c link; git checkout -qb next; git commit -qam two"] {
            here(work);
            let codes: Vec<_> = push("", 0).findings().iter().map(|found| found["code"].to_string()).collect();
            assert!(codes.len() <= 1 && codes.iter().all(|code| code == "\"non-atomic-write\""), "{codes:?}");
            alike(&format!("{STATUS}; ls -A; readlink link"));
        }
        here("echo 3 > a");
        push("", 0).finding("non-atomic-write", "~/ws/a");
        there("echo box > c");
        assert_eq!((pull("", 0).all(), here("cat c")), (Vec::new(), "box".into()));
    });
}

#[test]
fn another_mount_in_the_tree_is_written_and_a_mounted_file_is_left() {
    pushed(|| {
        sh(&format!(
            "install -d -o agent {WS}/sub; mount -t tmpfs -o uid=1002 x {WS}/sub; install -o agent {WS}/a shared -m 644; mount --bind shared {WS}/a"
        ));
        for text in ["1", "2"] {
            here(&format!("mkdir -p sub; echo {text} | tee a sub/f; ln -sf {text} sub/link"));
            push("", 1).only_error("file-is-mount", "~/ws/a");
            assert_eq!(
                there("cat /srv/shared sub/f; readlink sub/link; ls -A sub | xargs"),
                format!("a\n{text}\n{text}\nf link")
            );
        }
    });
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    with_twin(&["strace"], || {
        repository();
        here("truncate -s 65G huge");
        let traced = |line: &str| {
            report(&format!("strace -f -qq -y -e trace=read,pread64 -o /tmp/reads boxhome {line} {REACH}"), 1)
        };
        traced("push app cmd:x:ws").only_error("copy-failed", "/srv/app/huge").says(&["64 GiB"]);
        assert_eq!(sh("grep -c 'huge>' /tmp/reads || true; rm app/huge"), "0");
        there("truncate -s 65G huge; echo box > a");
        traced("pull cmd:x:ws app").only_error("copy-failed", "~/ws/huge");
        assert_eq!(sh("grep -c 'huge>' /tmp/reads || true; cat app/a"), "0\nbox");
    });
}

#[test]
fn a_listing_that_is_remembered_misses_no_change() {
    with_twin(&[], || {
        sh("mkdir -p app/{a,a-b,a0,only/ignored,empty}; cd app; touch {a,a-b,a0}/{1..40} a.txt only/ignored/x.log; echo '*.log' > .gitignore
            find . -exec touch -d 2020-01-01 {} +");
        assert_eq!(push("", 0).count("files"), 122);
        assert_eq!(there("ls | xargs"), "a a-b a.txt a0 empty");
        here("ls ~/.local/state/boxhome/workspaces/*/listing; echo 1 | tee a/1 a0/new only/ignored/y; rm -r a-b a.txt; mkdir a.txt
            touch -d 2020-01-01 a/1; echo a/2 >> .gitignore; echo private > a/2");
        assert_eq!(push("", 0).counts(), [4, 78, 41]);
        there("echo box > a0/9; rm a0/8");
        assert_eq!(pull("", 0).counts(), [1, 81, 1]);
        let differences = format!("Files app/a/2 and {WS}/a/2 differ\nOnly in app/only/ignored: x.log\n");
        assert_eq!(run(&format!("diff -rq app {WS}")).out, differences);
    });
}

#[test]
fn the_box_commits_under_the_repositorys_identity_unless_it_has_chosen_its_own() {
    with_twin(&[], || {
        repository();
        sh("git config --global user.name Home; git config --global user.email home@example.invalid");
        let author = || there("git commit -q --allow-empty -m box; git log -1 --format='%an %ae'; git reset -q HEAD~");
        push("", 0);
        assert_eq!(author(), "t t@example.invalid");
        sh(
            "git config -f ~/work user.email work@example.invalid; git config --global includeIf.gitdir:/srv/.path work",
        );
        push("", 0);
        assert_eq!(author(), "Home work@example.invalid");
        sh(&format!(r#"rm -r {WS}; git -C app config user.name '-A "B" #C'"#));
        push("", 0);
        assert_eq!(author(), r#"-A "B" #C work@example.invalid"#);
        here("git config user.name -D");
        push("", 0);
        assert_eq!(author(), "-D work@example.invalid");
        here("git config --unset user.name; rm ~/work");
        push("", 0);
        assert_eq!(author(), "t t@example.invalid");

        there("git config user.name Agent");
        here("git config user.name Later");
        assert_eq!((push("", 0).all(), pull("", 0).all()), (Vec::new(), Vec::new()));
        assert_eq!((author(), here("git config user.name")), ("Agent t@example.invalid".into(), "Later".into()));
    });
}

#[test]
fn a_box_that_is_made_anew_with_another_uid_gets_everything_and_deletes_nothing() {
    pushed(|| {
        there("echo box | tee a new; git commit -qam box");
        pull("", 0);
        let before = here(EVERYTHING);
        let remake = "find $H -mindepth 1 -delete; sed -i 's/^agent:x:[0-9]*/agent:x:1777/' /etc/passwd; chown 1777 $H";
        sh(remake);
        assert_eq!((push("", 0).all(), pull("", 0).all()), (Vec::new(), Vec::new()));
        assert_eq!((owners(WS), sh(&format!("cat {WS}/a {WS}/new"))), ("1777".into(), "box\nbox".into()));
        sh(&format!("{remake}; install -d -o 1777 {WS}"));
        assert_eq!((pull("", 0).count("deleted"), push("", 0).count("files")), (0, 6));
        assert_eq!(here(EVERYTHING), before);
    });
}
