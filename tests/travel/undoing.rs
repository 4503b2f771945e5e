//! `undo`.

use crate::interruptions::killed_at;
use crate::shell::*;
use crate::twin::*;

const RECORDS: &str = "/root/.local/state/boxhome/workspaces/*/undo";

#[test]
fn each_undo_takes_back_one_pull_whole_and_needs_no_box() {
    with_twin(&[], || {
        repository();
        here(
            "mkdir -m 700 sub; echo 1 > sub/f; ln -s a link; chmod 600 b; git add .; git commit -qm two; echo staged > c; git add c",
        );
        push("", 0);
        here("echo host > d");
        let mut states = vec![here(EVERYTHING)];
        for (work, options, status) in [
            (
                "rm -r sub link b; echo box | tee sub d; mkdir -p link/deep; chmod +x a; git add a b c link sub; git commit -qm box; git tag v1",
                "",
                1,
            ),
            (
                "git checkout -qb next; echo next > a; git commit -qm next a; echo 1 > .envrc",
                "--accept d --accept .envrc",
                0,
            ),
            ("echo wip > a", "--branch work", 0),
        ] {
            there(work);
            pull(options, status);
            states.push(here(EVERYTHING));
        }
        sh("mv /opt/bin/twin /opt/bin/away");
        assert_eq!(undo("--list", 0).0["summary"]["pulls"].as_array().unwrap().len(), 3);
        while let [.., before, after] = &states[..] {
            let planned = undo("--dry-run", 0);
            assert_eq!(&here(EVERYTHING), after);
            let done = report("mkdir -p app/.git/deep; cd app/.git/deep; boxhome undo --json", 0);
            assert_eq!((&here(EVERYTHING), planned.counts(), done.all()), (before, done.counts(), Vec::new()));
            states.pop();
        }
        undo("", 2).failed_with("refused", &["no pull"]);
        report("cd /tmp; boxhome undo --json", 2).failed_with("usage", &["pushed or pulled"]);

        // The baseline is as it was too, so a push overwrites nothing and a pull brings everything again.
        sh("mv /opt/bin/away /opt/bin/twin");
        push("--exclude d", 0);
        pull("--accept d --accept .envrc", 0);
        alike(STATUS);
    });
}

#[test]
fn what_an_undo_removes_can_be_had_back() {
    pushed(|| {
        there("git branch side $(git commit-tree -p HEAD -m side HEAD^{tree}); echo box | tee a new");
        pull("", 0);
        let undone = undo("", 0);
        let saved = undone.0["summary"]["pulls"][0]["saved_in"].as_str().unwrap();
        let found = here(&format!(
            "git gc -q --prune=now; cat {saved}/pulled/*; git fetch -q {saved}/*.bundle side; git log -1 --format=%s FETCH_HEAD"
        ));
        assert_eq!(found, "box\nbox\nside");
    });
}

#[test]
fn what_has_changed_since_the_pull_is_left() {
    pushed(|| {
        there("mkdir new; echo box | tee a b c new/f; git branch side; git commit -qm box c");
        pull("", 0);
        here("echo later > a; git commit -qam later; echo own > new/own");
        let undone = undo("", 1);
        assert_eq!(undone.errors(), ["conflict /srv/app", "conflict /srv/app/a"]);
        let remedy = undone.finding("conflict", "/srv/app/a").0["remedy"]["text"].as_str().unwrap();
        assert_eq!(
            here(&format!("cat a b new/* {}; git branch | xargs -d '\\n'", remedy.rsplit(' ').next().unwrap())),
            "later\nb\nown\na\n* main"
        );
    });
}

#[test]
fn a_damaged_record_is_named_and_restores_nothing() {
    pushed(|| {
        there("echo box | tee a b; git commit -qam box");
        pull("", 0);
        let (pulled, record) = (here(EVERYTHING), sh(&format!("cp -a {RECORDS} /tmp/whole; echo {RECORDS}/*")));
        for (harm, file) in [
            ("truncate -s -3", "record"),
            ("sed -i s/box/xob/", "record"),
            ("sed -i s/b/x/", "files/b"),
            ("rm", "files/b"),
        ] {
            sh(&format!("cp -a /tmp/whole/. {RECORDS}; {harm} {record}/{file}"));
            undo("", 1).failed_with("io", &[&format!("{record}/{file}"), "nothing was changed"]);
            assert_eq!(here(EVERYTHING), pulled, "{harm}");
        }
    });
}

#[test]
fn after_a_kill_of_the_pull_or_of_the_undo_at_any_step_a_second_run_finishes() {
    with_twin(&["strace"], || {
        repository();
        push("", 0);
        there("echo box | tee a b new; git rm -q c; git add .; git commit -qm box");
        let (before, in_box, mut kills) = (here(EVERYTHING), there(EVERYTHING), 0);
        let steps = [("renameat2", 3), ("renameat", 4), ("rename", 2), ("fsync", 4), ("wait4", 14)];
        for (call, when) in steps.into_iter().flat_map(|(call, most)| (1..=most).map(move |when| (call, when))) {
            let (kill, settle) = (killed_at(call, when), "while pgrep -x git; do sleep 0.01; done");
            run(&format!("{kill} boxhome pull {REACH} cmd:x:ws app; {settle}"));
            pull("", 0);
            if run(&format!("cd app; {kill} boxhome undo; status=$?; {settle}; exit $status")).status != 0 {
                kills += 1;
                // A push between the two must not take a restored file for an edit.
                run(&format!("boxhome push {REACH} app cmd:x:ws"));
                assert_eq!(there(EVERYTHING), in_box, "{call} {when}");
                let again = run("cd app; boxhome undo");
                assert!(again.status == 0 || again.err.contains("no pull"), "{call} {when}: {again:?}");
            }
            assert_eq!(
                here(&format!("{EVERYTHING}; ls -A .git | grep -e lock -e boxhome || true")),
                before,
                "{call} {when}"
            );
        }
        assert!(kills >= 15, "only {kills} runs were stopped short");
    });
}

#[test]
fn a_pull_or_an_undo_that_cannot_save_what_it_replaces_changes_nothing() {
    with_twin(&[], || {
        repository();
        here("seq 100000 > a; git commit -qam large; mkdir /root/.local; mount -t tmpfs x /root/.local");
        push("", 0);
        sh("mount -o remount,size=200k /root/.local");
        there("seq 200000 > a; git commit -qam box");
        let before = here(EVERYTHING);
        pull("", 1).failed_with("io", &["No space left", "/root/.local"]);
        assert_eq!(here(&format!("mount -o remount,size=1M /root/.local; {EVERYTHING}")), before);
        pull("", 0);
        let after = here(EVERYTHING);
        undo("", 1).failed_with("io", &["No space left"]);
        assert_eq!(here(&format!("mount -o remount,size=9M /root/.local; {EVERYTHING}")), after);
        undo("", 0);
        assert_eq!(here(EVERYTHING), before);
    });
}

#[test]
fn the_last_twenty_are_kept_and_none_goes_before_thirty_days() {
    pushed(|| {
        let pull_one = |n: u32| (there(&format!("echo {n} > a")), pull("", 0));
        let count = || sh(&format!("ls {RECORDS} | wc -l"));
        (0..22).for_each(|n| drop(pull_one(n)));
        assert_eq!(count(), "22");
        sh(&format!("cd {RECORDS}; n=0; for one in *; do mv $one $((++n)); touch -d '31 days ago' $n; done"));
        pull_one(22);
        assert_eq!(count(), "20");
    });
}

#[test]
fn a_push_after_a_partial_undo_repeats_nothing_of_it_in_the_box() {
    pushed(|| {
        there("git branch side $(git commit-tree -p HEAD -m side HEAD^{tree}); echo box > a; git commit -qam box");
        pull("", 0);
        here("echo host > b; git commit -qam host");
        undo("", 1).only_error("conflict", "/srv/app").says(&["refs/heads/main"]);
        assert_eq!(here("git status -s; git branch --list side"), "");
        push("", 0);
        assert_eq!(there("git log -1 --format=%s side; git log -1 --format=%s; git status -s"), "side\nhost");

        // Nor does an undo take back what a later push has recorded.
        there("echo wip > c");
        pull("", 0);
        here("echo more > b; git commit -qm more b");
        push("", 0);
        undo("", 0);
        here("git commit -q --amend -m better");
        push("", 0);
        assert_eq!(there("git log -1 --format=%s; cat c"), "better\nwip");
    });
}

#[test]
fn files_stay_with_the_commits_that_the_user_has_kept() {
    pushed(|| {
        there("echo box | tee a new; git add .; git commit -qm box; echo wip > b");
        pull("", 0);
        here("git checkout -qb keep");
        undo("", 1).only_error("conflict", "/srv/app");
        assert_eq!(here("git status -s; cat a b new"), "box\nb\nbox");
    });
}

#[test]
fn an_undo_forgets_nothing_that_a_later_pull_has_held_back() {
    pushed(|| {
        there("echo box > a");
        pull("", 0);
        there("echo held > .mcp.json");
        pull("", 0);
        undo("", 0);
        sh(&format!("rm -r {WS}"));
        pull("--accept .mcp.json", 0);
        assert_eq!(here("cat a .mcp.json"), "a\nheld");
    });
}

#[test]
fn what_a_killed_pull_replaced_stays_saved_although_the_file_is_edited() {
    with_twin(&["strace"], || {
        repository();
        here("echo mine > a");
        push("", 0);
        there("echo box | tee a b");
        run(&format!("{} boxhome pull {REACH} cmd:x:ws app", killed_at("renameat2", 2)));
        here("echo later >> a");
        pull("", 1).only_error("conflict", "/srv/app/a");
        let undone = undo("", 1);
        let remedy = undone.only_error("conflict", "/srv/app/a").0["remedy"]["text"].as_str().unwrap();
        assert_eq!(here(&format!("cat a b {}", remedy.rsplit(' ').next().unwrap())), "box\nlater\nb\nmine");
    });
}
