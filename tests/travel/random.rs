//! Seeded random work on both sides. Each edit adds a line that no other has, so a lost edit is a missing line.

use std::collections::BTreeSet;
use std::fs;

use crate::shell::*;
use crate::twin::*;

const NAMES: [&str; 7] = ["a", "b", "c", "x", "x/y", "x/z", "x/y/w"];
const SIDES: [&str; 2] = ["/srv/app", WS];

fn lines(of: &str) -> BTreeSet<String> {
    run(&format!("grep -rh --exclude-dir=.git ^edit {of}")).out.lines().map(Into::into).collect()
}

fn on(side: usize, script: &str) -> bool {
    let script = format!("cd {}; {script}", SIDES[side]);
    run(&if side == 0 { format!("set -e; {script}") } else { as_agent(&script) }).status == 0
}

fn play(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    sh(&format!("rm -rf app {WS}"));
    repository();
    push("", 0);
    let (mut commits, mut story) = (Vec::new(), Vec::new());
    // The lines that no one has deleted on purpose.
    let mut alive = BTreeSet::new();
    for step in 0..60 {
        let (side, [name, other]) = (random.usize(..2), [0; 2].map(|_| *random.choice(&NAMES).unwrap()));
        let choice = random.u8(..10);
        story.push(format!("{choice} {side} {name} {other}"));
        match choice {
            0..=3 if on(side, &format!("mkdir -p $(dirname {name}); echo edit {step} >> {name}")) => {
                alive.extend([format!("edit {step}")])
            }
            4 => _ = on(side, &format!("mkdir -p $(dirname {other}); [ ! -e {other} ]; mv {name} {other}")),
            5 => {
                alive = &alive - &lines(&format!("{}/{name}", SIDES[side]));
                on(side, &format!("rm -r {name}"));
            }
            6 if on(side, "git add -A . ':!*conflict*'; git commit -qm work") => {
                commits.push(fs::read_to_string(format!("{}/.git/refs/heads/main", SIDES[side])).unwrap());
            }
            7.. => {
                let (line, allowed) = [("push app cmd:x:ws", [0, 2]), ("pull cmd:x:ws app", [0, 1])][side];
                let ran = run(&format!("boxhome {line} -u agent --rsh twin"));
                let is_expected = allowed.contains(&ran.status)
                    && ran.out.matches("error[").count() == ran.out.matches("error[conflict]").count();
                assert!(
                    is_expected && (ran.status == 0 || ran.out.contains("[conflict]")),
                    "seed {seed}: {ran:?} after {story:?}"
                );
                assert_eq!(&alive - &lines(&SIDES.join(" ")), [].into(), "seed {seed}: {story:?}");
            }
            _ => {}
        }
    }
    run("boxhome pull cmd:x:ws app -u agent --rsh twin");
    assert_eq!(&alive - &lines("app"), [].into(), "seed {seed}: {story:?}");
    let reachable = here("git rev-list --all");
    assert!(commits.iter().all(|commit| reachable.contains(commit.trim())), "seed {seed}: {story:?}");
    here(
        "git add -A . ':!*conflict*'; git commit -qm last --allow-empty
        for ref in $(git for-each-ref --format='%(refname)' refs/boxhome); do git merge -qs ours -m merge $ref; done",
    );
    push("", 0);
    alike(
        "git rev-parse HEAD; find . -name .git -prune -o -name '*conflict*' -prune -o -type f -exec cksum {} + | sort",
    );
}

#[test]
fn no_edit_and_no_commit_is_ever_lost() {
    with_twin(&[], || (0..crate::boxed::rounds().unwrap_or(6) as u64).for_each(play));
}
