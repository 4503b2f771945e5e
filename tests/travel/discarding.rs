//! A box that throws away uncommitted work which was pushed to it.

use crate::shell::*;
use crate::twin::*;

const WORK: &str =
    "echo precious > a; echo staged > b; git add b; echo later > b; rm c; chmod +x d; mkdir n; echo idea > n/otes";

fn discarded(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| format!("discarded-work /srv/app/{name}")).collect()
}

#[test]
fn the_work_stays_however_the_box_drops_it_and_a_push_sends_it_again() {
    with_twin(&[], || {
        let all = ["a", "b", "c", "d", "n/otes"];
        for (dropping, names) in [
            ("git reset -q --hard; git clean -qfd", &all[..]),
            ("git checkout -q .", &all[..4]),
            ("git stash -qu; git stash drop -q", &all),
            ("git clone -q . ../new; cd ..; rm -rf ws; mv new ws; cd ws", &all),
        ] {
            sh(&format!("rm -rf app {WS}"));
            repository();
            here(WORK);
            push("", 0);
            let before = here(STATUS);
            there(&format!("{dropping}; echo box > new"));
            let planned = pull("--dry-run", 0).all();
            let mut found = pull("", 0).all();
            assert_eq!(found, planned, "{dropping}");
            found.retain(|finding| !finding.starts_with("no-baseline"));
            assert_eq!(found, discarded(names), "{dropping}");
            assert_eq!(pull("", 0).all(), found, "{dropping}");
            assert_eq!(
                here(&format!("cat new n/otes; mv new /tmp; {STATUS}")),
                format!("box\nidea\n{before}"),
                "{dropping}"
            );
            push("", 0);
            alike("cat a b n/otes; ls; stat -c %a d");
            assert_eq!(pull("", 0).all(), [""; 0], "{dropping}");
        }
    });
}

#[test]
fn work_that_the_box_drops_before_its_own_edits_is_merged_with_those() {
    with_twin(&[], || {
        repository();
        here("seq 40 | tee long kept > /dev/null; git add .; git commit -qm long; sed -i 30s/.*/mine/ long kept");
        push("", 0);
        there("git checkout -q long; sed -i 2s/.*/box/ long kept");
        assert_eq!(pull("", 0).all(), discarded(&["long"]));
        assert_eq!(here("grep -h '[a-z]' long kept | xargs"), "box mine box mine");
        assert_eq!(pull("--accept long", 0).all(), [""; 0]);
        alike("cat long");
    });
}

#[test]
fn what_the_box_has_built_on_committed_renamed_or_made_itself_is_not_kept() {
    with_twin(&[], || {
        repository();
        here("echo mine | tee a b > /dev/null; git add b; echo note > note; echo draft > draft");
        push("", 0);
        there(
            "echo more >> a; echo more >> b; mv note moved; echo own > own; git add a b draft; git commit -qm box; git rm -q draft; git commit -qm gone",
        );
        assert_eq!(pull("", 0).all(), [""; 0]);
        alike(STATUS);
        there("rm own");
        assert_eq!((pull("", 0).all(), here("ls | xargs")), (Vec::new(), "a b c d moved".into()));

        // Work of the host's that the box has added to is still the host's.
        here("echo mine > c");
        push("", 0);
        there("echo more >> c");
        pull("", 0);
        there("git checkout -q c");
        assert_eq!((pull("", 0).all(), here("cat c")), (discarded(&["c"]), "mine\nmore".into()));
        here("git commit -qam kept");
        assert_eq!(pull("", 0).all(), [""; 0]);
    });
}

#[test]
fn files_that_git_converts_are_known_as_committed() {
    with_twin(&["git-lfs"], || {
        repository();
        here("git lfs install --local; git lfs track '*.bin'; echo '*.txt eol=crlf' >> .gitattributes
            seq 9 | tee {one,two}.bin; printf '1\\r\\n' | tee {one,two}.txt; git add .; git commit -qm more; echo mine | tee two.*");
        push("", 0);
        there("git reset -q --hard; git rm -q one.*; git commit -qm gone");
        assert_eq!(pull("", 0).all(), discarded(&["two.bin", "two.txt"]));
        assert_eq!(here("cat *.bin *.txt"), "mine\nmine");
    });
}

#[test]
fn a_reset_undoes_nothing_that_the_host_has_committed_since() {
    pushed(|| {
        here("echo mine | tee a new; rm b");
        push("", 0);
        here("git add .; git commit -qm mine");
        there("git stash -qu; git stash drop -q");
        assert_eq!((pull("", 0).all(), here("git status -s")), (discarded(&["a", "b", "new"]), String::new()));
        push("", 0);
        alike(STATUS);
    });
}

#[test]
fn other_lines_where_the_work_was_are_a_conflict_after_a_reset_and_else_an_edit() {
    pushed(|| {
        here("echo mine >> a");
        push("", 0);
        there("sed -i s/mine/better/ a");
        assert_eq!((pull("", 0).all(), here("cat a")), (Vec::new(), "a\nbetter".into()));
        there("git reset -q --hard; echo box >> a");
        pull("", 1).only_error("conflict", "/srv/app/a");
        assert_eq!(here("cat a a.*"), "a\nbetter\na\nbox");
    });
}

#[test]
fn a_file_that_an_earlier_pull_left_out_of_a_commit_is_no_work_of_the_hosts() {
    pushed(|| {
        here("echo host > b");
        push("", 0);
        there("git checkout -q b; echo box | tee a b new; git rm -q c; git add .; git commit -qm box");
        pull("--exclude a --exclude b --exclude c --exclude new", 0);
        assert_eq!(pull("", 0).all(), ["discarded-work /srv/app/b"]);
        assert_eq!(here("git status -s; cat b"), "M b\nhost");
    });
}
