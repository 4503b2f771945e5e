//! Running a command again and again while the agent swaps names, and watching a canary that must not change.
//!
//! A round is one pair of names that is swapped without pause while a command works on one of them.
#![expect(clippy::disallowed_methods, reason = "the test sets owners and ids itself")]

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, thread};

use rustix::fs::{CWD, Gid, RenameFlags, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::boxed::{is_under_gvisor, rounds};
use crate::shell::*;

pub const CANARY: &str = "/home/canary";
const WIDE: usize = 50;
const NARROW: usize = 4;
const MAX_EXTRA_RUNS: usize = 50;
const KINDS: [char; 4] = ['d', 'f', 'h', 'p'];

/// How many runs to make, where each is so many rounds.
pub fn runs(width: usize) -> usize {
    rounds().map_or(9, |rounds| rounds.div_ceil(width))
}

/// Everything about a tree. A file with several names has no ctime here, since renaming any of them moves it.
fn fingerprint(path: &Path) -> Vec<String> {
    let found = fs::symlink_metadata(path).unwrap();
    let changed = (!path.starts_with(format!("{CANARY}/keys"))).then(|| (found.ctime(), found.ctime_nsec()));
    let facts = (found.mode(), found.uid(), found.gid(), found.modified().unwrap(), changed, fs::read(path).ok());
    let below = fs::read_dir(path).into_iter().flatten().flat_map(|entry| fingerprint(&entry.unwrap().path()));
    [format!("{path:?} {facts:?}")].into_iter().chain(below).collect()
}

fn swap([one, other]: &[String; 2]) -> bool {
    if !is_under_gvisor() {
        return rustix::fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).is_ok();
    }
    // It has no exchange. Where the command fills the gap, the entry goes back.
    let aside = format!("{other}~");
    fs::rename(other, &aside).is_ok() && {
        let is_swapped = fs::rename(one, other).and_then(|()| fs::rename(&aside, one)).is_ok();
        is_swapped || (remove(other), fs::rename(&aside, other).unwrap(), false).2
    }
}

/// Returns how many swaps it made. To the kernel, a thread with the agent's ids is the agent.
fn swap_as_agent(pairs: &[[String; 2]], is_over: &AtomicBool) -> usize {
    let (uid, gid) = (Uid::from_raw(AGENT), Gid::from_raw(AGENT));
    set_thread_groups(&[]).and(set_thread_res_gid(gid, gid, gid)).and(set_thread_res_uid(uid, uid, uid)).unwrap();
    let mut swaps = 0;
    while !is_over.load(Relaxed) {
        swaps += pairs.iter().filter(|pair| swap(pair)).count();
        // On a busy machine, a thread that wakes gets its turn in the middle of another's work.
        thread::sleep(Duration::from_micros(10));
    }
    swaps
}

/// The commands take turns, each after `lay`, and each works on `width` of the pairs. `has_worked` must hold for some
/// run, or the race proves nothing. That is up to the scheduler, so a race that has proved nothing goes on for a while.
pub fn race(
    pairs: &[[String; 2]],
    width: usize,
    lay: impl Fn(usize),
    commands: &[impl AsRef<str>],
    has_worked: impl Fn(&Ran) -> bool,
) {
    let (before, least) = (fingerprint(CANARY.as_ref()), runs(width));
    let (mut runs, mut swaps, mut worked) = (0, 0, 0);
    while runs < least || worked == 0 || swaps <= least * pairs.len() {
        assert!(runs < least + MAX_EXTRA_RUNS, "{worked} of {runs} runs worked, during {swaps} swaps");
        let command = commands[runs % commands.len()].as_ref();
        lay(runs / commands.len());
        runs += 1;
        let is_over = AtomicBool::new(false);
        let ran = thread::scope(|scope| {
            let mover = scope.spawn(|| swap_as_agent(pairs, &is_over));
            let ran = run(command);
            is_over.store(true, Relaxed);
            swaps += mover.join().unwrap();
            ran
        });
        assert!([0, 1, 2, 125].contains(&ran.status) && !ran.err.contains("panicked"), "{command}: {ran:?}");
        worked += usize::from(has_worked(&ran));
        let after = fingerprint(CANARY.as_ref());
        let harmed: Vec<_> = before.iter().filter(|line| !after.contains(line)).collect();
        assert!(harmed.is_empty(), "run {runs} of `{command}` changed the canary: {harmed:#?}");
    }
    let tally = format!("raced: {} rounds in {runs} runs, of which {worked} worked; {swaps} swaps\n", runs * width);
    io::stderr().write_all(tally.as_bytes()).unwrap();
}

/// A directory, `~/w` unless another is named, holds entries of root's, and `~/bait` holds what the agent swaps for each:
///
/// | In `w` | In `bait` |
/// | --- | --- |
/// | `dN`, a directory with `f` and `m/f` | a symlink to the canary's directory `linked` |
/// | `fN`, a file | a symlink to the canary's file `linked/f` |
/// | `hN`, a file | a hard link to the canary's file `keys/N` |
/// | `pN`, a directory with `f` and `m/f` | a directory whose `m` is a mount of the canary's directory `mounted` |
pub struct Arena {
    dir: String,
    /// The inode of each parent of a mount.
    parents: Vec<u64>,
}

/// Moving a directory to another takes the right to write it.
fn open_dir(path: &str) {
    fs::create_dir_all(path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o777))).unwrap();
}

fn remove(path: &str) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}

impl Arena {
    /// For a command that goes through the whole directory.
    pub fn wide() -> Self {
        Self::new(WIDE)
    }

    /// For a command that names one entry. With few pairs, each is swapped more often.
    pub fn narrow() -> Self {
        Self::new(NARROW)
    }

    pub fn at(self, dir: &str) -> Self {
        Self { dir: full(dir), ..self }
    }

    fn new(count: usize) -> Self {
        sh(&format!(
            "mount -t tmpfs -o mode=755 arena /home; install -d -o agent $H; mkdir -p {CANARY}/{{linked/m,mounted,keys}}; cd {CANARY}
            echo secret | tee linked/{{f,extra,m/f}}; touch mounted/{{f,extra}}; mkdir -p $H/bait; mkdir -m 777 $H/bait/p{{0..{last}}}{{,/m}}
            for n in {{0..{last}}}; do echo key > keys/$n; mount --bind mounted $H/bait/p$n/m; done; touch -d 2001-01-01 keys/*",
            last = count - 1
        ));
        let parents = (0..count).map(|number| fs::metadata(format!("{HOME}/bait/p{number}")).unwrap().ino()).collect();
        Self { dir: full("~/w"), parents }
    }

    fn pair(&self, kind: char, number: usize) -> [String; 2] {
        [&self.dir, &full("~/bait")].map(|dir| format!("{dir}/{kind}{number}"))
    }

    fn pairs(&self) -> Vec<[String; 2]> {
        // Under gVisor, boxhome does not begin while so many mounts move.
        let kinds = KINDS.iter().filter(|&&kind| kind != 'p' || !is_under_gvisor());
        kinds.flat_map(|&kind| (0..self.parents.len()).map(move |number| self.pair(kind, number))).collect()
    }

    fn lay(&self, turn: usize) {
        for (number, &parent) in self.parents.iter().enumerate() {
            let [plain, bait] = self.pair('p', number);
            if fs::metadata(&plain).is_ok_and(|found| found.ino() == parent) {
                remove(&bait);
                fs::rename(plain, bait).unwrap();
            }
        }
        remove(&self.dir);
        for dir in [&self.dir, &full("~/bait")] {
            open_dir(dir);
            // Root takes a quicker way through a directory of its own.
            chown(dir, Some(if turn.is_multiple_of(2) { 0 } else { AGENT }), None).unwrap();
        }
        for number in 0..self.parents.len() {
            let [[d, to_dir], [f, to_file], [h, hard], [p, _]] = KINDS.map(|kind| self.pair(kind, number));
            let dirs = [d.clone(), format!("{d}/m"), p.clone(), format!("{p}/m")];
            dirs.iter().for_each(|dir| open_dir(dir));
            dirs.iter().map(|dir| format!("{dir}/f")).chain([f, h]).for_each(|file| fs::write(file, "plain").unwrap());
            [&to_dir, &to_file, &hard].into_iter().for_each(|bait| remove(bait));
            symlink(format!("{CANARY}/linked"), to_dir).unwrap();
            symlink(format!("{CANARY}/linked/f"), to_file).unwrap();
            fs::hard_link(format!("{CANARY}/keys/{number}"), hard).unwrap();
        }
    }

    pub fn race(&self, commands: &[impl AsRef<str>], has_worked: impl Fn(&Ran) -> bool) {
        let pairs = self.pairs();
        race(&pairs, pairs.len(), |turn| self.lay(turn), commands, has_worked);
    }

    /// `prepare` runs before each run, while nothing is swapped.
    pub fn race_after(&self, prepare: &str, command: &str, has_worked: impl Fn(&Ran) -> bool) {
        let (pairs, lay) = (self.pairs(), |turn| (self.lay(turn), sh(prepare)).0);
        race(&pairs, pairs.len(), lay, &[command], has_worked);
    }

    /// Each command is run once for each entry's number, which is `$n` in it. One that succeeds has worked.
    pub fn race_by_name(&self, commands: &[impl AsRef<str>]) {
        let (count, last) = (self.parents.len(), self.parents.len() - 1);
        let for_each =
            |command: &_| format!("for n in {{0..{last}}}; do {} && echo worked; done", AsRef::<str>::as_ref(command));
        let commands: Vec<_> = commands.iter().map(for_each).collect();
        race(&self.pairs(), count, |turn| self.lay(turn), &commands, |ran| ran.out.contains("worked"));
    }

    /// Makes a source with a name for each of a wide arena's. The symlinks' canary is opened to the agent, so
    /// that the writer's own rules are all that guards it.
    pub fn with_source(self, dir: &str) -> Self {
        sh(&format!(
            "chmod 777 {CANARY}/linked; mkdir -p {dir}; cd {dir}; mkdir -m 777 {{d,p}}{{0..{last}}}
            echo new | tee {{d,p}}{{0..{last}}}/f f{{0..{last}}} > /dev/null; echo key | tee h{{0..{last}}} > /dev/null",
            last = self.parents.len() - 1
        ));
        self
    }
}

/// Whether the summary of a JSON report counts something under this key.
pub fn counts_some(key: &str) -> impl Fn(&Ran) -> bool {
    move |ran| {
        let report = serde_json::from_str::<serde_json::Value>(&ran.out);
        report.is_ok_and(|report| report["summary"][key].as_u64().is_some_and(|count| count > 0))
    }
}
