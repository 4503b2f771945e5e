//! What must stay on the host, whatever the box does.

use crate::shell::*;
use crate::twin::*;

/// The files and the objects in the box that have the secret.
fn leaks() -> String {
    there("grep -rl SECRET . || true; git cat-file --batch-all-objects --batch | grep -a SECRET || true")
}

#[test]
fn an_ignored_file_stays_back_whatever_the_box_does_to_the_rules_or_the_index() {
    with_twin(&[], || {
        for attempt in [
            ": > .gitignore",
            "rm .gitignore",
            "rm .gitignore; ln -s a .gitignore",
            "mkdir -p sub; echo '!*' > sub/.gitignore",
            "echo '!*.log' >> .gitignore; git commit -qam open",
            "git checkout -qb other; : > .gitignore; git commit -qam open; git checkout -q main",
            "mkdir -p sub; touch sub/{own,later}.log; git add -f sub; git commit -qm track",
            "mkdir -p sub; touch sub/later.log; git add -f sub; git commit -qm track",
        ] {
            sh(&format!("rm -rf app {WS} /root/.local"));
            repository();
            here("mkdir sub; echo SECRET > sub/own.log");
            push("", 0);
            there(attempt);
            run(&format!("boxhome pull {REACH} cmd:x:ws app"));
            assert_eq!(here("git add -An . ':!*conflict*' | grep own || true"), "", "{attempt}");
            // The user takes all that the box offers, and makes a new secret.
            run(&format!(
                "boxhome pull {REACH} cmd:x:ws app --accept .gitignore; cd app; git merge -q other; rm -f sub/*conflict*"
            ));
            here("echo SECRET > sub/later.log");
            for options in ["", "--force"] {
                run(&format!("boxhome push {REACH} {options} app cmd:x:ws"));
                assert_eq!(leaks(), "", "{attempt}");
            }
        }
        push("", 0).finding("skipped-path", "/srv/app/sub/later.log").says(&["--include sub/later.log"]);
        push("--include later.log", 0);
        here("echo again > sub/later.log");
        assert_eq!((push("", 0).all(), there("cat sub/later.log")), (Vec::new(), "again".into()));
    });
}

#[test]
fn a_pull_that_is_killed_or_goes_to_a_branch_widens_nothing_either() {
    with_twin(&["strace"], || {
        repository();
        push("", 0);
        there(": > .gitignore; echo box > a");
        run(&format!("{} boxhome pull {REACH} cmd:x:ws app", crate::interruptions::killed_at("renameat2", 2)));
        here("test ! -s .gitignore; echo SECRET > one.log");
        push("", 0).finding("skipped-path", "/srv/app/one.log");

        sh(&format!("rm -rf app {WS} /root/.local"));
        repository();
        push("", 0);
        there(": > .gitignore");
        pull("--branch work", 0);
        here("git merge -q work; echo SECRET > two.log");
        push("--force", 0).finding("skipped-path", "/srv/app/two.log");
        assert_eq!(leaks(), "");
    });
}

#[test]
fn the_hosts_own_changes_to_the_rules_count() {
    pushed(|| {
        there("echo '*.tmp' >> .gitignore; echo boxs >> .git/info/exclude");
        pull("", 0);
        here("sed -i /log/d .gitignore; echo 1 | tee x.log x.tmp; echo '*.bak' >> .git/info/exclude");
        assert_eq!(push("", 0).all(), [""; 0]);
        assert_eq!(
            there("touch x.bak boxs; git status -s | xargs; ls x.*| xargs"),
            "M .gitignore ?? x.log\nx.bak x.log"
        );
    });
}

#[test]
fn no_remotes_address_takes_a_token_along() {
    with_twin(&[], || {
        repository();
        here(
            "git remote add one 'https://h.invalid/r?private_token=SECRET'; git config branch.main.remote https://SECRET@h.invalid/r",
        );
        push("", 0);
        assert_eq!((leaks(), there("git remote get-url one")), (String::new(), "https://h.invalid/r".into()));
    });
}

#[test]
fn git_crypts_plaintext_reaches_neither_the_box_nor_the_hosts_branch() {
    with_twin(&["git-crypt"], || {
        repository();
        here("git-crypt init; echo '*.key filter=git-crypt' > .gitattributes; echo SECRET > one.key; git add .; git commit -qm crypt
            echo SECRET > untracked.key");
        push("", 0).finding("unsupported-operation", "/srv/app/one.key").says(&["`git-crypt`", "encrypted"]);
        assert_eq!((leaks(), there("git status -s; echo box > a; git commit -qam box")), Default::default());
        assert_eq!(
            (pull("", 0).all(), here("git log -1 --format=%s; cat one.key")),
            (Vec::new(), "box\nSECRET".into())
        );

        // The user lets the box read the file, and the box commits it, takes that back, and drops the filter.
        push("--include one.key", 0);
        there("grep -q SECRET one.key; git commit -qam plain; git revert --no-edit HEAD; : > .gitattributes");
        let pulled = pull("", 1);
        pulled.finding("needs-review", "/srv/app/.gitattributes");
        assert!(pulled.0.to_string().contains("one.key without the filter `git-crypt`"), "{:#}", pulled.0);
        pull("--branch work", 1).only_error("conflict", "/srv/app").says(&["`git-crypt`"]);
        assert_eq!(
            here(
                "git rev-list --objects --no-object-names --branches | git cat-file --batch | grep -ac SECRET || true"
            ),
            "0"
        );
    });
}

#[test]
fn a_commit_that_was_made_without_any_other_clean_filter_moves_no_branch() {
    with_twin(&[], || {
        repository();
        here("git config filter.strip.clean 'grep -v output'; echo 'n filter=strip' > .gitattributes; printf 'code\\noutput\\n' > n
            git add .; git commit -qm notebook");
        push("", 0).finding("unsupported-operation", "/srv/app/n").says(&["`strip`"]);
        there("echo more >> n; git commit -qam box");
        pull("", 1).only_error("conflict", "/srv/app").says(&["`strip`"]);
        assert_eq!(here("git log -1 --format=%s; tail -n 1 n"), "notebook\nmore");

        there(
            "git config filter.strip.clean 'grep -v output'; git add --renormalize n; git commit -q --amend -m better",
        );
        assert_eq!((pull("", 0).all(), here("git show HEAD:n")), (Vec::new(), "code\nmore".into()));
    });
}
