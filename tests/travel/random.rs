//! Seeded random work on both sides, with runs that are cut, overtaken and undone.
//!
//! Each edit adds a line that no other has, so a lost edit is a missing line.

use std::collections::BTreeSet;

use crate::interruptions::{cutter, killed_at};
use crate::shell::*;
use crate::twin::*;

const NAMES: [&str; 7] = ["a", "b", "c", "x", "x/y", "x/z", "x/y/w"];
const APP: &str = "/srv/app";
const RECORDS: &str = "/root/.local/state/boxhome";
const PUSH: &str = "push app cmd:x:ws";
const PULL: &str = "pull cmd:x:ws app";

type Lines = BTreeSet<String>;

fn lines(script: &str) -> Lines {
    run(script).out.lines().filter(|line| line.starts_with("edit ")).map(Into::into).collect()
}

fn in_files(directory: &str) -> Lines {
    lines(&format!("grep -rh --exclude-dir=.git ^edit {directory}"))
}

/// `tips` are arguments for `git rev-list`.
fn in_commits(tips: &str) -> Lines {
    lines(&format!("cd {APP}; git rev-list --objects --no-object-names {tips} | git cat-file --batch | grep -a ^edit"))
}

struct Game {
    seed: u64,
    random: fastrand::Rng,
    story: Vec<String>,
    /// The lines that were written on the host.
    hosts: Lines,
    /// The lines that someone has removed on purpose, by an edit of the file that had them.
    removed: Lines,
    /// The lines that have been on the host, where the user may since have dropped them.
    pulled: Lines,
    /// The lines that `git clean` has taken from the box.
    cleaned: Lines,
    undos: u32,
}

impl Game {
    fn fail(&self, what: &str) -> String {
        format!("seed {}: {what}, after:\n{}", self.seed, self.story.join("\n"))
    }

    /// Returns whether the script succeeded.
    fn on(&mut self, is_host: bool, script: &str) -> bool {
        self.story.push(format!("{}: {script}", if is_host { "host" } else { "box" }));
        run(&if is_host { format!("set -e; cd app; {script}") } else { as_agent(&format!("cd ws; {script}")) }).status
            == 0
    }

    fn name(&mut self) -> &'static str {
        NAMES[self.random.usize(..NAMES.len())]
    }

    fn edit_script(&mut self, is_host: bool) -> String {
        let (name, line) = (self.name(), format!("edit {}", self.story.len()));
        self.hosts.extend(is_host.then(|| line.clone()));
        format!("mkdir -p $(dirname {name}); echo {line} >> {name}")
    }

    fn work(&mut self, is_host: bool) {
        let (name, other, step) = (self.name(), self.name(), self.story.len());
        let script = match self.random.u8(..16) {
            0..=5 => self.edit_script(is_host),
            6 => format!("mkdir -p $(dirname {other}); [ ! -e {other} ]; mv {name} {other}"),
            7 => {
                self.removed.extend(in_files(&format!("{}/{name}", if is_host { APP } else { WS })));
                format!("rm -r {name}")
            }
            8 | 9 => "git add -A . ':!*conflict*' ':!*.log'; git commit -qm work".into(),
            10 => format!("git checkout -q {}", ["main", "-b side", "side"][self.random.usize(..3)]),
            // The host makes a new secret only while its own git ignores it.
            _ if is_host => format!(
                "git check-ignore -q {step}.log; echo SECRET > {step}.log; rm -rf *conflict* x/*conflict* x/y/*conflict*"
            ),
            11 => ["git reset -q --hard", "git clean -qfd", "git reset -q --hard HEAD~"][self.random.usize(..3)].into(),
            12 => "git stash -qu".into(),
            13 => "git commit -q --amend -am amended".into(),
            14 => [": > .gitignore", "echo '!*.log' >> .gitignore", "echo '*.tmp' >> .gitignore"]
                [self.random.usize(..3)]
            .into(),
            _ => format!(
                "touch {}.log; git add -f *.log; git commit -qm track",
                ["first".into(), (step + 3).to_string()][step % 2]
            ),
        };
        let before = in_files(WS);
        self.on(is_host, &script);
        // `git clean` leaves no trace, so a new file of the same name looks like an edit of the old.
        if script.contains("git clean") {
            self.cleaned.extend(&before - &in_files(WS));
        } else if !is_host && (script.contains("echo edit") || script.contains("mv ")) {
            self.removed.append(&mut self.cleaned);
        }
    }

    /// One push or pull: plain, cut, killed, or with an edit in the middle.
    fn sync(&mut self, line: &str) {
        let (in_tree, committed, in_box, before) = (in_files(APP), in_commits("--all"), in_files(WS), here(EVERYTHING));
        let (bytes, kill) = (
            self.random.u32(200..2500),
            killed_at(["renameat2", "renameat", "wait4"][self.random.usize(..3)], self.random.u32(1..4)),
        );
        let limits = if line == PUSH { format!("{} 999999", bytes + 3000) } else { format!("999999 {bytes}") };
        let (way, mut added) = (self.random.u8(..8), Lines::new());
        let command = match way {
            0 => format!("boxhome {line} --rsh 'cut-at {limits}'"),
            1 if line == PUSH => format!("boxhome {line} --rsh '{kill} twin'"),
            1 => format!("{kill} boxhome {line} --rsh twin"),
            2 => {
                let (edit, known) = (self.edit_script(true), format!("edit {}", self.story.len()));
                added.insert(known);
                format!(
                    "rm -f /tmp/edited; MEANWHILE={} boxhome {line} --rsh 'cut-at {limits}'",
                    quoted(&format!("cd app; {{ {edit}; }} 2> /dev/null && touch /tmp/edited"))
                )
            }
            _ => format!("boxhome {line} --rsh twin"),
        };
        self.story.push(command.clone());
        let records = || sh(&format!("ls -d {RECORDS}/*/*/undo/* 2> /dev/null || true"));
        let (earlier, ran) = (
            records(),
            run(&format!(
                "{command} -u agent; status=$?; while pgrep -x 'git|boxhome'; do sleep 0.01; done; exit $status"
            )),
        );
        let is_clean = ran.out.matches("error[").count() == ran.out.matches("error[conflict]").count()
            && (ran.status == 0 || (ran.status == if line == PUSH { 2 } else { 1 } && ran.out.contains("[conflict]")));
        assert!(is_clean || way <= 2, "{}", self.fail(&format!("{ran:?}")));
        assert!(!ran.err.contains("panicked"), "{}", self.fail(&ran.err));

        // All that the host had can be had back, and its own uncommitted work is still in its tree or in a commit.
        added.retain(|_| run("test -e /tmp/edited").status == 0);
        let (had, now) = (&(&in_tree | &committed) | &added, &in_files(APP) | &in_commits("--all"));
        // A commit that the box has amended again stays in the reflog of its ref under `refs/boxhome/`, for `undo`.
        let gone = &(&(&had - &now) - &in_files(RECORDS)) - &in_commits("--reflog");
        assert!(gone.is_empty(), "{}", self.fail(&format!("{gone:?} cannot be had back")));
        let gone = &(&(&had & &self.hosts) - &now) - &self.removed;
        assert!(gone.is_empty(), "{}", self.fail(&format!("the host's {gone:?} has left its tree")));
        // What only the box had is still there.
        self.pulled.extend(&had | &now);
        let gone = &(&(&in_box - &in_files(WS)) - &self.hosts) - &self.pulled;
        assert!(gone.is_empty(), "{}", self.fail(&format!("the box's {gone:?} is gone")));
        let leaks =
            there("grep -rl SECRET . || true; git cat-file --batch-all-objects --batch | grep -a SECRET || true");
        assert!(leaks.is_empty(), "{}", self.fail(&format!("{leaks} reached the box")));

        let was_whole = !earlier.contains("current") && way > 2;
        if line == PULL && was_whole && records() != earlier && self.random.u8(..3) == 0 {
            self.story.push("undo".into());
            let undone = undo("", 0);
            // An undo goes on to a pull that was cut just before.
            if undone.0["summary"]["pulls"].as_array().unwrap().len() == 1 {
                assert_eq!(here(EVERYTHING), before, "{}", self.fail("undo is not the identity"));
                self.undos += 1;
            }
        }
    }
}

/// Returns how many pulls were undone.
fn play(seed: u64) -> u32 {
    sh(&format!("rm -rf app {WS} {RECORDS}"));
    repository();
    here("echo SECRET > first.log");
    push("", 0);
    let (random, (story, hosts, removed, pulled, cleaned)) = (fastrand::Rng::with_seed(seed), Default::default());
    let mut game = Game { seed, random, story, hosts, removed, pulled, cleaned, undos: 0 };
    for _ in 0..70 {
        match game.random.u8(..10) {
            0 => game.sync(PUSH),
            1 | 2 => game.sync(PULL),
            side => game.work(side < 6),
        }
    }

    // Whatever has happened, the two can be brought together again.
    run(&format!("boxhome {PULL} -u agent --rsh twin"));
    let commits = there("git rev-list --branches");
    let reachable = here("git rev-list --all --reflog");
    assert!(commits.lines().all(|commit| reachable.contains(commit)), "{}", game.fail("a commit did not come"));
    here(
        "find . -name '*conflict*' -prune -exec rm -r {} +; git add -A . ':!*.log'; git commit -qm last --allow-empty",
    );
    assert!(
        run(&format!("boxhome {PUSH} --force -u agent --rsh twin")).status == 0,
        "{}",
        game.fail("a forced push failed")
    );
    alike("git rev-parse HEAD; git ls-files -z ':!*.log' | xargs -0 cksum");
    game.undos
}

#[test]
fn nothing_is_lost_nothing_leaks_and_undo_is_the_identity() {
    with_twin(&["strace"], || {
        cutter();
        let undos: u32 = (0..crate::boxed::rounds().unwrap_or(4) as u64).map(play).sum();
        assert!(undos > 0, "no pull was undone");
    });
}
