//! Holds recent denials until the program's reaction shows whether they mattered. It may succeed in another way, print
//! an error, or fail.

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

use boxhome_fs::{AbsPath, text};
use rustix::process::Pid;

use super::evidence::Evidence;
use super::relevance::Relevance;
use crate::checks::observed::{FileAction, errno_name, is_lookup_error};

const MAX_PENDING: usize = 128;
const MAX_BYTES: usize = 4 << 20;
/// What a process does within this many successful calls after a denial counts as its reaction.
const REACTION_WINDOW: u32 = 40;

/// How much a denial mattered, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Impact {
    Harmless,
    /// The program said nothing, and the path belongs to the system or to another user.
    SilentForeign,
    /// The program said nothing.
    Silent,
    /// The contract needs the access that was denied.
    Needed,
    /// The program printed an error about the denial, or failed because of it.
    Decisive,
}

/// A denial, and the program's reaction to it so far.
pub struct PendingDenial<'a> {
    pub evidence: Rc<Evidence<'a>>,
    /// The denied path. If the denial was sampled out, `evidence` is about another path.
    path: AbsPath,
    process: Pid,
    bytes: usize,
    /// The number of calls that have succeeded in the process since the denial.
    age: u32,
    reaction: Reaction,
}

/// What a program did after a denial.
#[derive(Default)]
struct Reaction {
    /// The same action later succeeded on the same path.
    is_overcome: bool,
    /// The same action succeeded on the same name in another directory.
    went_elsewhere: bool,
    /// The file was then opened read-only.
    was_only_read: bool,
    /// The process wrote something to standard error.
    wrote_stderr: bool,
    /// The output contained the file's name.
    was_named: bool,
    /// The output named the error, and this denial is the likeliest one to be meant.
    was_blamed: bool,
    /// The process failed, and this denial is the likeliest of its last ones to be the cause.
    was_last: bool,
    has_ended: bool,
}

impl PendingDenial<'_> {
    fn action(&self) -> FileAction {
        self.evidence.observed.action
    }

    /// Returns whether what `process` does can still change the impact of this denial.
    fn is_active(&self, process: Pid) -> bool {
        let Reaction { is_overcome, has_ended, .. } = self.reaction;
        self.process == process && !is_overcome && !has_ended && self.evidence.relevance != Relevance::Harmless
    }

    fn is_recent(&self, process: Pid) -> bool {
        self.is_active(process) && self.age < REACTION_WINDOW
    }

    fn is_loss(&self) -> bool {
        self.evidence.relevance >= Relevance::ForeignLoss && !self.reaction.went_elsewhere
    }

    /// Returns whether a successful `other` achieves what the denied call tried to do.
    fn is_achieved_by(&self, other: FileAction) -> bool {
        match self.action() {
            FileAction::WriteData | FileAction::GitTrust => false,
            own @ FileAction::Access(_) if own.writes() => other.writes(),
            own if own.creates_or_writes() => other.creates_or_writes(),
            own if own.removes() => other.removes(),
            own => own == other,
        }
    }

    pub fn impact(&self, has_command_failed: bool) -> Impact {
        let (reaction, relevance) = (&self.reaction, self.evidence.relevance);
        let failed_soon = self.age < REACTION_WINDOW && (reaction.wrote_stderr || has_command_failed);
        let is_suspect = reaction.was_named || reaction.was_only_read || (failed_soon && relevance > Relevance::Lookup);
        let is_fatal = reaction.was_last && is_suspect;
        match relevance {
            _ if reaction.is_overcome || relevance == Relevance::Harmless => Impact::Harmless,
            _ if reaction.was_blamed || (is_fatal && !reaction.went_elsewhere) => Impact::Decisive,
            Relevance::Needed => Impact::Needed,
            _ if reaction.went_elsewhere || (reaction.was_only_read && !has_command_failed) => Impact::Harmless,
            Relevance::Loss => Impact::Silent,
            Relevance::ForeignLoss => Impact::SilentForeign,
            _ => Impact::Harmless,
        }
    }
}

#[derive(Default)]
pub struct PendingDenials<'a> {
    /// The denials, oldest first.
    queue: VecDeque<PendingDenial<'a>>,
    bytes: usize,
}

impl<'a> PendingDenials<'a> {
    /// Adds a denial, and returns the old ones that were evicted to make room.
    pub fn add(&mut self, process: Pid, path: AbsPath, evidence: Rc<Evidence<'a>>) -> Vec<PendingDenial<'a>> {
        let new = &evidence.observed;
        // After EXDEV, a program falls back to copying. If the copy is denied too, that denial is the real cause.
        if new.action.creates_or_writes() && new.errno != libc::EXDEV {
            let is_crossing = |old: &&mut PendingDenial| old.evidence.observed.errno == libc::EXDEV && old.path == path;
            self.queue.iter_mut().filter(is_crossing).for_each(|old| old.reaction.is_overcome = true);
        }
        let bytes = evidence.max_bytes() + path.as_os_str().len();
        self.bytes += bytes;
        self.queue.push_back(PendingDenial { evidence, path, process, bytes, age: 0, reaction: Reaction::default() });
        let mut evicted = Vec::new();
        while self.queue.len() > MAX_PENDING || (self.bytes > MAX_BYTES && self.queue.len() > 1) {
            evicted.extend(self.queue.pop_front().inspect(|old| self.bytes -= old.bytes));
        }
        evicted
    }

    pub fn take_all(&mut self) -> VecDeque<PendingDenial<'a>> {
        std::mem::take(self).queue
    }

    /// Records a successful call. Reading its path is slow, so `path` is called only if the call can affect a denial.
    pub fn on_success(&mut self, process: Pid, action: FileAction, path: impl FnOnce() -> Option<AbsPath>) {
        if action == FileAction::WriteData {
            return;
        }
        let reads = action == FileAction::Read;
        let affects = |old: &PendingDenial| match old.is_achieved_by(action) {
            true => old.is_recent(process) || (action.writes() && !old.reaction.is_overcome),
            false => old.is_recent(process) && reads && matches!(old.action(), FileAction::Write { .. }),
        };
        let path = self.queue.iter().any(affects).then(path).flatten();
        for old in &mut self.queue {
            if let Some(path) = path.as_ref().filter(|path| path.file_name() == old.path.file_name() && affects(old)) {
                let (is_achieved, evidence) = (old.is_achieved_by(action), &old.evidence);
                if *path == old.path {
                    old.reaction.is_overcome |= is_achieved;
                    old.reaction.was_only_read |= !is_achieved;
                } else if is_achieved && (old.is_recent(process) || evidence.relevance == Relevance::ForeignLoss) {
                    // A write that was meant for the home and goes elsewhere still counts as lost.
                    old.reaction.went_elsewhere |= !old.action().writes() || !evidence.is_in_home();
                }
            }
            old.age = old.age.saturating_add((old.process == process).into());
        }
    }

    /// Records a successful `execve`. It ends a search for the program, and the new program cannot react to the denials
    /// of the old one.
    pub fn on_exec(&mut self, process: Pid) {
        for old in self.queue.iter_mut().filter(|old| old.is_active(process)) {
            old.reaction.is_overcome = old.action() == FileAction::Execute && !old.reaction.was_blamed;
            old.reaction.has_ended = true;
        }
    }

    /// Records that the process wrote `message` to standard error, and blames the denial that it most likely refers to.
    pub fn on_stderr(&mut self, process: Pid, message: &[u8], is_muted: impl FnOnce() -> bool) {
        let mut active: Vec<_> = self.queue.iter_mut().rev().filter(|old| old.is_active(process)).collect();
        if active.is_empty() || is_muted() {
            return;
        }
        let message = String::from_utf8_lossy(message).to_lowercase();
        let has = |words: &str| message.contains(&words.to_lowercase());
        active.retain(|old| !old.reaction.was_blamed);
        for old in &mut active {
            old.reaction.wrote_stderr = true;
            old.reaction.was_named |=
                old.path.file_name().is_some_and(|name| name.len() > 2 && has(&name.to_string_lossy()));
        }
        let reason = |errno| text::error_reason(&io::Error::from_raw_os_error(errno));
        let mentions_error = |errno| errno == 0 || errno_name(errno).is_some_and(has) || has(&reason(errno));
        // Errors such as "No such file" are so common that they count only if the message also names the file.
        let may_be_meant = |old: &&mut PendingDenial| {
            let errno = old.evidence.observed.errno;
            (old.reaction.was_named || !is_lookup_error(errno)) && mentions_error(errno)
        };
        active.retain(may_be_meant);
        let likeliest = active.into_iter().min_by_key(|old| (!old.reaction.was_named, !old.is_loss()));
        likeliest.into_iter().for_each(|old| old.reaction.was_blamed = true);
    }

    pub fn on_exit(&mut self, process: Pid, has_failed: bool) {
        let mut active: Vec<_> = self.queue.iter_mut().rev().filter(|old| old.is_active(process)).collect();
        active.iter_mut().for_each(|old| old.reaction.has_ended = true);
        if has_failed && !active.iter().any(|old| old.reaction.was_blamed) {
            let likeliest = active.into_iter().min_by_key(|old| (!old.is_loss(), !old.reaction.was_named));
            likeliest.into_iter().for_each(|old| old.reaction.was_last = true);
        }
    }
}
