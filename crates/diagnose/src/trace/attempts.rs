//! Recent refusals, waiting for what their programs do next: succeed another way, complain, or fail.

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
/// What a process does within this many successful calls is taken as its answer to a refusal.
const SOON: u32 = 40;

/// How much a refusal mattered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Harmless,
    /// It was passed over in silence, outside the user's own places.
    Stray,
    /// It was passed over in silence.
    Silent,
    Needed,
    /// The program complained of it, or failed for it.
    Decisive,
}

pub struct Attempt<'a> {
    pub evidence: Rc<Evidence<'a>>,
    /// In a flood, the evidence is about another path.
    path: AbsPath,
    process: Pid,
    weight: usize,
    /// The calls that have succeeded in its process since.
    age: u32,
    sequel: Sequel,
}

#[derive(Default)]
struct Sequel {
    /// The same was achieved at the same path.
    is_overcome: bool,
    /// The same was achieved under the same name in another folder.
    went_elsewhere: bool,
    /// The file was opened for reading alone.
    was_only_read: bool,
    /// The process wrote to standard error: anything, the file's name, or the error's.
    spoke: bool,
    was_named: bool,
    was_blamed: bool,
    /// The process failed, and this is the last thing that it was refused.
    was_last: bool,
    has_ended: bool,
}

impl Attempt<'_> {
    fn action(&self) -> Action {
        self.evidence.seen.action
    }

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

    /// Whether success with `other` is what this was after.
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
    /// The oldest first.
    waiting: VecDeque<Attempt<'a>>,
    bytes: usize,
}

impl<'a> Attempts<'a> {
    /// Returns those that had to make room.
    pub fn add(&mut self, process: Pid, path: AbsPath, evidence: Rc<Evidence<'a>>) -> Vec<Attempt<'a>> {
        let new = &evidence.seen;
        // A program that goes on to copy is stopped by whatever refuses the copy.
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

    /// `path` is called only if the success can bear on a refusal.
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
                    // What was meant for the home and lands elsewhere is lost all the same.
                    let evidence = &old.evidence;
                    old.sequel.went_elsewhere |= !old.action().writes() || !evidence.ground.is_in_home(&evidence.seen);
                }
                _ => {}
            }
            old.age = old.age.saturating_add((old.process == process).into());
        }
    }

    /// A search for a program is over, and the new program knows nothing of the old one's refusals.
    pub fn executed(&mut self, process: Pid) {
        for old in self.waiting.iter_mut().filter(|old| old.is_open(process)) {
            old.sequel.is_overcome = old.action() == Action::Execute && !old.sequel.was_blamed;
            old.sequel.has_ended = true;
        }
    }

    /// The process has written this to standard error.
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
        // "No such file" and its like are said too often to point at anything that the message does not name.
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
