//! Holds recent denials until the program's reaction shows whether they mattered. It may succeed in another way, print
//! an error, or fail.

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

use boxhome_fs::{AbsPath, text};
use rustix::process::Pid;

use super::evidence::Evidence;
use super::standing::Standing;
use crate::checks::observed::action::{self, Action};

const MOST_WAITING: usize = 128;
const MOST_BYTES: usize = 4 << 20;
/// What a process does within this many successful calls after a denial counts as its reaction.
const SOON: u32 = 40;

/// How much a denial mattered, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Harmless,
    /// The program said nothing, and the path belongs to the system or to another user.
    Stray,
    /// The program said nothing.
    Silent,
    /// The contract needs the access that was denied.
    Needed,
    /// The program printed an error about the denial, or failed because of it.
    Decisive,
}

/// A denial, and the program's reaction to it so far.
pub struct Attempt<'a> {
    pub evidence: Rc<Evidence<'a>>,
    /// The denied path. If the denial was sampled out, `evidence` is about another path.
    path: AbsPath,
    process: Pid,
    weight: usize,
    /// The number of calls that have succeeded in the process since the denial.
    age: u32,
    sequel: Sequel,
}

/// What a program did after a denial.
#[derive(Default)]
struct Sequel {
    /// The same action later succeeded on the same path.
    is_overcome: bool,
    /// The same action succeeded on the same name in another directory.
    went_elsewhere: bool,
    /// The file was then opened read-only.
    was_only_read: bool,
    /// The process wrote something to standard error.
    spoke: bool,
    /// The output contained the file's name.
    was_named: bool,
    /// The output named the error, and this denial is the likeliest one to be meant.
    was_blamed: bool,
    /// The process failed, and this denial is the likeliest of its last ones to be the cause.
    was_last: bool,
    has_ended: bool,
}

impl Attempt<'_> {
    fn action(&self) -> Action {
        self.evidence.seen.action
    }

    /// Returns whether what `process` does can still change the impact of this denial.
    fn is_open(&self, process: Pid) -> bool {
        let Sequel { is_overcome, has_ended, .. } = self.sequel;
        self.process == process && !is_overcome && !has_ended && self.evidence.standing != Standing::Harmless
    }

    fn is_fresh(&self, process: Pid) -> bool {
        self.is_open(process) && self.age < SOON
    }

    fn is_loss(&self) -> bool {
        self.evidence.standing >= Standing::Stray && !self.sequel.went_elsewhere
    }

    /// Returns whether a successful `other` achieves what the denied call tried to do.
    fn is_met_by(&self, other: Action) -> bool {
        match self.action() {
            Action::Store | Action::Trust => false,
            own @ Action::Ask(_) if own.writes() => other.writes(),
            own if own.places() => other.places(),
            own if own.removes() => other.removes(),
            own => own == other,
        }
    }

    pub fn rank(&self, has_command_failed: bool) -> Rank {
        let (sequel, standing) = (&self.sequel, self.evidence.standing);
        let is_fatal = sequel.was_last
            && (sequel.was_named
                || sequel.was_only_read
                || (self.age < SOON && standing > Standing::Lookup && (sequel.spoke || has_command_failed)));
        match standing {
            _ if sequel.is_overcome || standing == Standing::Harmless => Rank::Harmless,
            _ if sequel.was_blamed || (is_fatal && !sequel.went_elsewhere) => Rank::Decisive,
            Standing::Needed => Rank::Needed,
            _ if sequel.went_elsewhere || (sequel.was_only_read && !has_command_failed) => Rank::Harmless,
            Standing::Real => Rank::Silent,
            Standing::Stray => Rank::Stray,
            _ => Rank::Harmless,
        }
    }
}

#[derive(Default)]
pub struct Attempts<'a> {
    /// The denials, oldest first.
    waiting: VecDeque<Attempt<'a>>,
    bytes: usize,
}

impl<'a> Attempts<'a> {
    /// Adds a denial, and returns the old ones that were evicted to make room.
    pub fn add(&mut self, process: Pid, path: AbsPath, evidence: Rc<Evidence<'a>>) -> Vec<Attempt<'a>> {
        let new = &evidence.seen;
        // After EXDEV, a program falls back to copying. If the copy is denied too, that denial is the real cause.
        if new.action.places() && new.errno != libc::EXDEV {
            let is_crossing = |old: &&mut Attempt| old.evidence.seen.errno == libc::EXDEV && old.path == path;
            self.waiting.iter_mut().filter(is_crossing).for_each(|old| old.sequel.is_overcome = true);
        }
        let weight = evidence.weight() + path.as_os_str().len();
        self.bytes += weight;
        self.waiting.push_back(Attempt { evidence, path, process, weight, age: 0, sequel: Sequel::default() });
        let mut settled = Vec::new();
        while self.waiting.len() > MOST_WAITING || (self.bytes > MOST_BYTES && self.waiting.len() > 1) {
            settled.extend(self.waiting.pop_front().inspect(|old| self.bytes -= old.weight));
        }
        settled
    }

    pub fn take_all(&mut self) -> VecDeque<Attempt<'a>> {
        std::mem::take(self).waiting
    }

    /// Records a successful call. Reading its path is slow, so `path` is called only if the call can affect a denial.
    pub fn succeeded(&mut self, process: Pid, action: Action, path: impl FnOnce() -> Option<AbsPath>) {
        if action == Action::Store {
            return;
        }
        let bears_on = |old: &Attempt| match old.is_met_by(action) {
            true => old.is_fresh(process) || (action.writes() && !old.sequel.is_overcome),
            false => old.is_fresh(process) && action == Action::Read && matches!(old.action(), Action::Write { .. }),
        };
        let path = self.waiting.iter().any(bears_on).then(path).flatten();
        for old in &mut self.waiting {
            match path.as_ref().filter(|path| path.file_name() == old.path.file_name() && bears_on(old)) {
                Some(path) if *path == old.path && old.is_met_by(action) => old.sequel.is_overcome = true,
                Some(path) if *path == old.path => old.sequel.was_only_read = true,
                Some(_)
                    if old.is_met_by(action) && (old.is_fresh(process) || old.evidence.standing == Standing::Stray) =>
                {
                    // A write that was meant for the home and goes elsewhere still counts as lost.
                    let evidence = &old.evidence;
                    old.sequel.went_elsewhere |= !old.action().writes() || !evidence.ground.is_in_home(&evidence.seen);
                }
                _ => {}
            }
            old.age = old.age.saturating_add((old.process == process).into());
        }
    }

    /// Records a successful `execve`. It ends a search for the program, and the new program cannot react to the denials
    /// of the old one.
    pub fn executed(&mut self, process: Pid) {
        for old in self.waiting.iter_mut().filter(|old| old.is_open(process)) {
            old.sequel.is_overcome = old.action() == Action::Execute && !old.sequel.was_blamed;
            old.sequel.has_ended = true;
        }
    }

    /// Records that the process wrote `message` to standard error, and blames the denial that it most likely refers to.
    pub fn heard(&mut self, process: Pid, message: &[u8], is_muted: impl FnOnce() -> bool) {
        let mut open: Vec<_> = self.waiting.iter_mut().rev().filter(|old| old.is_open(process)).collect();
        if open.is_empty() || is_muted() {
            return;
        }
        let message = String::from_utf8_lossy(message).to_lowercase();
        let has = |words: &str| message.contains(&words.to_lowercase());
        open.retain(|old| !old.sequel.was_blamed);
        for old in &mut open {
            old.sequel.spoke = true;
            old.sequel.was_named |=
                old.path.file_name().is_some_and(|name| name.len() > 2 && has(&name.to_string_lossy()));
        }
        let is_told = |errno| {
            errno == 0
                || action::name_of(errno).is_some_and(has)
                || has(&text::reason(&io::Error::from_raw_os_error(errno)))
        };
        // Errors such as "No such file" are so common that they count only if the message also names the file.
        let may_be_meant = |old: &&mut Attempt| {
            let errno = old.evidence.seen.errno;
            (old.sequel.was_named || !action::is_about_shape(errno)) && is_told(errno)
        };
        let likeliest = open.into_iter().filter(may_be_meant).min_by_key(|old| (!old.sequel.was_named, !old.is_loss()));
        likeliest.into_iter().for_each(|old| old.sequel.was_blamed = true);
    }

    pub fn ended(&mut self, process: Pid, has_failed: bool) {
        let mut open: Vec<_> = self.waiting.iter_mut().rev().filter(|old| old.is_open(process)).collect();
        open.iter_mut().for_each(|old| old.sequel.has_ended = true);
        if has_failed && !open.iter().any(|old| old.sequel.was_blamed) {
            let likeliest = open.into_iter().min_by_key(|old| (!old.is_loss(), !old.sequel.was_named));
            likeliest.into_iter().for_each(|old| old.sequel.was_last = true);
        }
    }
}
