//! Files that both sides have edited, in different lines.

use crate::shell::*;
use crate::twin::*;

/// Prints the lines of some files that are not numbers.
fn edits(files: &str) -> String {
    here(&format!("for f in {files}; do echo $(grep -a '[a-z]' $f | tr -d '\\r'); done"))
}

fn stored_bases() -> String {
    sh("find /root/.local/state -path '*/bases/*' -printf '%m\\n' | sort -u")
}

#[test]
fn lines_are_merged_whatever_git_has_of_the_base_and_undo_takes_that_back() {
    with_twin(&[], || {
        repository();
        push("", 0);
        assert_eq!(stored_bases(), "");
        here(
            "seq 40 | tee clean dirty staged near lock > /dev/null; seq 40 | sed 's/$/\\r/' > crlf; (printf '\\0'; seq 40) > bin
            printf 'crlf eol=crlf\\nlock -merge\\n' > .gitattributes; git add . 2> /dev/null; git commit -qm long",
        );
        here("seq 40 > new; sed -i 20s/20/pushed/ dirty");
        push("", 0);
        assert_eq!(stored_bases(), "600");

        let all = "clean dirty staged new crlf near lock bin";
        there(&format!("sed -i 2s/2/box/ {all}; chmod +x clean; git commit -qm box clean staged"));
        here(&format!("sed -i 39s/39/host/ {all}; sed -i 3s/3/near/ near; git add staged; sed -i 9s/9/later/ staged"));
        let before = here(EVERYTHING);
        let conflicts = ["bin", "lock", "near"].map(|name| format!("conflict /srv/app/{name}"));
        assert_eq!(pull("--dry-run", 1).all(), conflicts);
        assert_eq!(pull("", 1).all(), conflicts);
        undo("", 0);
        assert_eq!(here(EVERYTHING), before);
        pull("", 1);
        assert_eq!(
            edits("clean dirty staged new crlf"),
            "box host\nbox pushed host\nbox later host\nbox host\nbox host"
        );
        assert_eq!(
            here("git status -s clean staged; git show :staged | grep '[a-z]'"),
            "M clean\nMM staged\nbox\nhost"
        );

        // The box takes back an edit of its own, which is no work of the host's.
        here("rm *conflict*; test -x clean");
        there("sed -i 2s/box/2/ crlf; sed -i 30s/30/more/ new");
        assert_eq!((pull("", 0).all(), edits("crlf new")), (Vec::new(), "host\nbox more host".into()));
        assert_eq!(pull("", 0).count("files"), 0);
        push("", 0);
        alike(&format!("{STATUS}; cksum {all}"));
    });
}

#[test]
fn a_merge_drops_no_pushed_work_and_skips_no_review() {
    with_twin(&[], || {
        repository();
        here(
            "seq 40 | tee .envrc reset both > /dev/null; git add .; git commit -qm long; sed -i 20s/20/pushed/ reset both",
        );
        push("", 0);
        there("git reset -q --hard; sed -i 2s/2/box/ .envrc both; git commit -qm box .envrc");
        here("sed -i 39s/39/host/ .envrc reset both");
        let warnings =
            ["discarded-work /srv/app/both", "discarded-work /srv/app/reset", "needs-review /srv/app/.envrc"];
        for _ in 0..2 {
            assert_eq!(pull("", 0).all(), warnings);
            assert_eq!(edits(".envrc reset both"), "host\npushed host\nbox pushed host");
        }
        sh("mv /opt/bin/twin /opt/bin/away");
        assert!(!pull("--accept .envrc", 0).all().contains(&warnings[2].into()));
        assert_eq!(edits(".envrc"), "box host");
    });
}

#[test]
fn pushed_work_stays_although_the_host_has_committed_it_and_the_box_has_replaced_it() {
    with_twin(&[], || {
        repository();
        here("seq 40 | tee a b > /dev/null; git commit -qam long; sed -i 20s/20/pushed/ a b");
        push("", 0);
        here("git commit -qam pushed");
        there("git checkout -q a; sed -i 2s/2/box/ a b");
        assert_eq!(pull("", 0).all(), ["discarded-work /srv/app/a"]);
        assert_eq!(edits("a b"), "box pushed\nbox pushed");
    });
}

#[test]
fn edits_that_both_sides_have_committed_are_merged_in_the_tree_for_git_merge() {
    with_twin(&[], || {
        repository();
        // So many files make a push ask git which of them are committed.
        here(
            "for n in {1..300}; do echo $n > $n; done; seq 40 | tee long dirty > /dev/null; echo 'long eol=crlf' > .gitattributes
            sed -i 's/$/\\r/' long; touch -d 2020-01-01 *; git add .; git commit -qm long; echo wip >> dirty",
        );
        push("", 0);
        there("sed -i 2s/2/box/ long dirty; git commit -qm box long");
        here("sed -i 38s/38/host/ long dirty; git commit -qm host long");
        for _ in 0..2 {
            pull("", 1).only_error("conflict", "/srv/app").says(&["git merge refs/boxhome/cmd-x/heads/main"]);
            assert_eq!(
                (edits("long dirty"), here("git status -s | xargs")),
                ("box host\nbox host wip".into(), "M dirty M long".into())
            );
        }
        here("git commit -qam taken; git merge -q --no-edit refs/boxhome/cmd-x/heads/main");
        push("", 0);
        alike(STATUS);
    });
}

#[test]
fn a_directory_is_merged_without_any_git_and_a_lost_base_is_a_conflict() {
    with_twin(&[], || {
        sh("mkdir app; cd app; seq 40 > long; seq 41 > x.lock; seq 42 > .env; echo .env > .gitignore; echo '*.lock binary' > .gitattributes
            mount --bind /dev/null /usr/bin/git");
        push("--include .env", 0);
        there("sed -i 2s/2/box/ long x.lock .env");
        here("sed -i 39s/39/host/ long x.lock .env");
        // No base is stored for what git ignores.
        assert_eq!(pull("", 1).all(), ["conflict /srv/app/.env", "conflict /srv/app/x.lock"]);
        assert_eq!(edits("long"), "box host");
        there("sed -i 9s/9/more/ long");
        sh("rm -r /root/.local/state/boxhome/workspaces/*/bases");
        pull("", 1).finding("conflict", "/srv/app/long");
    });
}
