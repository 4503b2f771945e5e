//! Counts denials by cause in bounded memory, and turns the causes into faults at the end.

use std::cmp::Reverse;
use std::rc::Rc;

use boxhome_fs::access::trail::Reached;
use boxhome_fs::{AbsPath, Advice, Code, Fault, Kind, Live, Severity, text};

use super::attempts::Rank;
use super::evidence::{Evidence, Gatherer};
use super::{Conclusion, Explained, not_traced};
use crate::checks::observed::{self, Circumstances, Group, MOST_APART, action};
use crate::refused::Refused;

const MOST_CAUSES: usize = 200;
const MOST_BYTES: usize = 6 << 20;
const MOST_FOLDERS: usize = 6;

/// The denials that share one cause.
struct Entry<'a> {
    /// The first denial that had the highest impact.
    evidence: Rc<Evidence<'a>>,
    rank: Rank,
    /// An upper bound on the memory that this entry keeps alive.
    weight: usize,
    count: u64,
    /// Some of the directories in which the denials happened.
    folders: Vec<AbsPath>,
}

#[derive(Default)]
pub struct Ledger<'a> {
    /// The causes, in the order in which they first occurred.
    entries: Vec<Entry<'a>>,
    pub refusals: u64,
    pub harmless: u64,
    /// The number of denials that were dropped to stay within the limits.
    dropped: u64,
}

impl<'a> Ledger<'a> {
    /// Counts one denial. Past the limits, the newest cause with the lowest impact is dropped.
    pub fn add(&mut self, evidence: Rc<Evidence<'a>>, rank: Rank) {
        let key = &evidence.key;
        let folder = key.blocker.as_ref().parent();
        let is_neighbour = |entry: &Entry| {
            entry.rank == rank
                && entry.evidence.key.kind == key.kind
                && (*entry.evidence.key.blocker).parent() == folder
        };
        // Many blockers in one directory become a single finding, so only the first few get entries of their own.
        let crowd = || self.entries.iter().enumerate().filter(|(_, entry)| is_neighbour(entry)).nth(MOST_APART);
        let known = self.entries.iter().position(|entry| entry.evidence.key == *key);
        if let Some(index) = known.or_else(|| crowd().map(|(index, _)| index)) {
            self.entries[index].take_in(evidence, rank);
        } else {
            let (weight, folders) = (evidence.weight(), vec![folder_of(&evidence)]);
            self.entries.push(Entry { evidence, rank, weight, count: 1, folders });
        }
        while self.entries.len() > MOST_CAUSES
            || self.entries.iter().map(|entry| entry.weight).sum::<usize>() > MOST_BYTES
        {
            let least = (0..self.entries.len()).rev().min_by_key(|&index| self.entries[index].rank);
            self.dropped += least.map_or(0, |index| self.entries.remove(index).count);
        }
    }

    /// Explains each cause, applies the contract's `ignore` rules, and merges the causes that give the same fault.
    pub fn conclude(mut self, gatherer: &Gatherer<'a>, has_command_failed: bool) -> Conclusion {
        self.entries.sort_by_key(|entry| Reverse(entry.rank));
        let mut conclusion = Conclusion { refusals: self.refusals, harmless: self.harmless, ..Conclusion::default() };
        for (entry, fault) in self.entries.iter().zip(self.faults(gatherer, has_command_failed)) {
            let (Evidence { ground, seen, operation, .. }, Some(fault)) = (&*entry.evidence, fault) else {
                self.dropped += entry.count;
                continue;
            };
            let user = ground.contract.user.ids.uid;
            let is_same = |known: &&mut Explained| {
                (known.user, known.fault.code, &known.fault.blocker) == (user, fault.code, &fault.blocker)
            };
            if ground.contract.ignores.iter().any(|rule| rule.hides(&fault)) {
                conclusion.ignored += 1;
            } else if let Some(known) = conclusion.causes.iter_mut().find(is_same) {
                known.refused.iter_mut().for_each(|refused| refused.count += entry.count);
            } else {
                if matches!(fault.code, Code::ReadOnlyMount | Code::SandboxDenies) && conclusion.sandbox.is_none() {
                    conclusion.sandbox = entry.evidence.scene.confinement.sandbox.clone();
                }
                let (program, errno) = (seen.program.clone(), action::name_of(seen.errno).map(Into::into));
                let refused = Some(Refused { program, operation: (*operation).into(), errno, count: entry.count });
                let fault = if entry.rank == Rank::Harmless { as_harmless(fault) } else { fault };
                conclusion.causes.push(Explained { user, fault, refused });
            }
        }
        for Explained { fault, refused, .. } in &mut conclusion.causes {
            if let Some(refused) = refused.as_ref().filter(|refused| refused.errno.is_some()) {
                fault.what += &format!(" {}", refused.in_brief());
            }
        }
        if self.dropped > 0 {
            let what = format!("{} left out", text::count(self.dropped, "refusal is", "refusals are"));
            let why = format!("only the {} causes that mattered most were kept", self.entries.len());
            let fault = not_traced(what, why, "mend these, and run the command again");
            conclusion.causes.push(Explained { user: gatherer.job.contract.user.ids.uid, fault, refused: None });
        }
        conclusion
    }

    /// Returns the fault of each entry, or `None` if explaining it failed. Entries that share a process context are
    /// explained together.
    fn faults(&self, gatherer: &Gatherer<'a>, has_command_failed: bool) -> Vec<Option<Fault>> {
        let least_error = if has_command_failed { Rank::Stray } else { Rank::Silent };
        let folder = std::env::current_dir().ok().and_then(AbsPath::new);
        let mut faults = vec![None; self.entries.len()];
        for (first, Entry { evidence, .. }) in self.entries.iter().enumerate() {
            let Evidence { scene, ground, .. } = &**evidence;
            let is_there = |&index: &usize| Rc::ptr_eq(&self.entries[index].evidence.scene, scene);
            let there: Vec<_> = (0..self.entries.len()).filter(is_there).collect();
            if there[0] != first {
                continue;
            }
            let groups = there.iter().map(|&index| &self.entries[index]).map(|entry| Group {
                example: &entry.evidence.seen,
                severity: if entry.rank >= least_error { Severity::Error } else { Severity::Warning },
                folders: &entry.folders,
            });
            let around = Circumstances {
                view: &scene.view,
                accounts: gatherer.accounts,
                contract: ground.contract,
                ids: &scene.ids,
                confinement: &scene.confinement,
                command: &gatherer.job.command,
                folder: folder.as_ref(),
            };
            let worded = observed::explain(&around, &groups.collect::<Vec<_>>()).unwrap_or_default();
            for (index, fault) in there.into_iter().zip(worded) {
                faults[index] = Some(for_our_tree(fault, &scene.view, gatherer.view));
            }
        }
        faults
    }
}

impl<'a> Entry<'a> {
    fn take_in(&mut self, evidence: Rc<Evidence<'a>>, rank: Rank) {
        self.count += 1;
        if self.folders.len() < MOST_FOLDERS && !Rc::ptr_eq(&evidence, &self.evidence) {
            let folder = folder_of(&evidence);
            if !self.folders.iter().any(|known| folder.starts_with(known)) {
                self.folders.retain(|known| !known.starts_with(&folder));
                self.weight += 16 * folder.as_os_str().len();
                self.folders.push(folder);
            }
        }
        if rank > self.rank {
            self.weight = self.weight - self.evidence.weight() + evidence.weight();
            (self.evidence, self.rank) = (evidence, rank);
        }
    }
}

/// Returns the existing directory that would have to be writable for the call to succeed.
fn folder_of(evidence: &Evidence<'_>) -> AbsPath {
    let (trail, action) = (&evidence.seen.trail, evidence.seen.action);
    let is_itself = !trail.is_found() || (trail.is(Kind::Folder) && !action.removes() && evidence.seen.pair.is_none());
    trail.path_of(trail.last().parent.filter(|_| !is_itself).unwrap_or(trail.at))
}

/// Removes the remedy's command if the blocker's path means something else to us than to the traced process. The
/// command would run in our root and mounts, where that path may name another file or none.
fn for_our_tree(fault: Fault, theirs: &Live, ours: &Live) -> Fault {
    let entry =
        |view| Reached::resolve(view, &fault.blocker).ok().map(|trail| (trail.last().inode.id, trail.rest.len()));
    if entry(theirs) == entry(ours)
        || !matches!(
            fault.code,
            Code::WrongOwner | Code::ModeDenies | Code::AclDenies | Code::StickyDirectory | Code::Immutable
        )
    {
        return fault;
    }
    let text = format!(
        "{} is its name inside the program's own root or mounts; find what is mounted there, and run `boxhome doctor` on that",
        fault.blocker
    );
    Fault { advice: Advice { text, cure: None, ..fault.advice }, ..fault }
}

fn as_harmless(fault: Fault) -> Fault {
    let text =
        format!("probably none is needed, since healthy programs meet this too. Otherwise, {}", fault.advice.text);
    Fault { advice: Advice { text, ..fault.advice }, ..fault }
}
