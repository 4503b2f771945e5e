//! The baseline: what the host and one directory of one box last had in common, and what is pending between them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::SystemTime;

use boxhome_fs::{AbsPath, RelPath};
use serde::{Deserialize, Serialize};

use crate::git::GitEntry;
use crate::listing::{self, SyncSide};
use crate::messages::{
    ApplyResult, ChangeRole, Hash, Head, Oid, Pairing, PathChange, PathState, RepoHistory, SyncItem,
};
use crate::store::Stored;

/// The common ancestor for the three-way merge between the host's workspace and one box's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub identity: BaselineIdentity,
    pub items: Vec<SyncItem>,
    /// The paths in repositories that differ from the host's commit only because the box changed them. They hold no
    /// uncommitted work of the host's.
    pub from_box: BTreeSet<RelPath>,
    pub repos: Vec<RepoBase>,
    pub pending: Vec<PendingChange>,
}

/// Identifies the two directories that a baseline belongs to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BaselineIdentity {
    pub box_name: String,
    /// The box's directory as the user last typed it. It is used to find the baseline when the box is gone.
    #[serde(with = "serde_bytes")]
    pub operand: Vec<u8>,
    /// The box's directory as the box resolved it.
    pub dir: Option<AbsPath>,
    /// The birth time of the host's directory, if known. It keeps a new clone there from using this baseline.
    pub created: Option<SystemTime>,
    pub pairing: Option<Pairing>,
}

/// The baseline of one repository.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RepoBase {
    pub history: RepoHistory,
    /// What the host had checked out when files were last pushed or merged.
    pub host_head: Head,
    /// The commit that the box had checked out at that time.
    pub box_commit: Option<Oid>,
    /// The box's `HEAD` and commit when a pull last left its files unmerged because the checkouts differed.
    pub unmerged_head: Option<(Head, Oid)>,
    /// How many resets the box's reflog had when its files were last merged.
    pub resets: u32,
    /// The entries of the host's index that differed from its commit when it was last pushed.
    pub staged: BTreeMap<RelPath, Option<GitEntry>>,
    /// The host's `info/exclude` as it was last pushed.
    #[serde(with = "serde_bytes")]
    pub exclude: Vec<u8>,
}

/// A change from the box that the host has not applied, and that the user has not resolved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingChange {
    pub path: RelPath,
    /// The host's state of the path when the change became pending.
    pub ours: Option<PathState>,
    pub theirs: Option<PathState>,
    pub kind: PendingKind,
    /// Whether the box's workspace has since been replaced, so that only the host's stored copy is left.
    pub is_orphan: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PendingKind {
    /// Both sides changed the path. The box's version is at `copy`, unless the box deleted the path.
    Conflict { reason: ConflictReason, copy: Option<RelPath> },
    /// The change is held back until the user accepts it.
    Held(HoldReason),
    /// The box threw away the host's uncommitted work.
    Discarded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ConflictReason {
    BothChanged,
    /// The receiving side has this SQLite database in use.
    DatabaseInUse,
    /// The receiving side has a file at this path where a directory is needed, or the reverse.
    Blocked(RelPath),
    /// The receiving side has this other name, and its filesystem treats the two names as one.
    Alias(RelPath),
}

/// Why a pull holds a change back for review.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HoldReason {
    /// An agent, an editor or a shell runs commands from the file, or takes permissions from it.
    Settings,
    /// A settings file, or boxhome's own command line, names the file as a program.
    Program,
    /// The host's git ignores the new file, so no diff would show it.
    Ignored,
    /// The change would make git stop ignoring a file of the host's.
    Exposes,
    /// The change could switch off a clean filter, such as git-crypt's.
    Attributes,
}

/// What a run will write into the baseline, besides the changes that it makes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BaselineUpdate {
    /// The paths whose baseline moves although nothing is written.
    pub agreed: Vec<(RelPath, Option<PathState>)>,
    pub repos: Vec<RepoBase>,
    /// The complete new list of pending changes.
    pub pending: Vec<PendingChange>,
    /// The files whose baseline holds no work of the host's, although it would look so: committed ones that stay
    /// unchanged while the branch moves, and merged ones.
    pub from_box: Vec<RelPath>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Push,
    Pull,
}

/// What a push is about to do. It is stored first, so that an interrupted push is not mistaken for the box's work.
#[derive(Debug, Serialize, Deserialize)]
pub struct PushIntent {
    /// The id of the baseline's pairing.
    pub pairing: Hash,
    pub changes: Vec<PathChange>,
    pub update: BaselineUpdate,
}

impl Stored for PushIntent {
    const KIND: &str = "push-intent";
    const VERSION: u32 = 1;
}

impl Stored for Baseline {
    const KIND: &str = "baseline";
    const VERSION: u32 = 2;

    fn migrate(version: u32, body: &[u8]) -> Option<postcard::Result<Self>> {
        (version == 1).then(|| postcard::from_bytes(body).map(BaselineV1::into))
    }
}

#[derive(Deserialize)]
struct BaselineV1 {
    created: Option<SystemTime>,
    pairing: Option<Pairing>,
    items: Vec<SyncItem>,
    /// The entry whose path is `.git` is not a repository. It only records the host's own `head`.
    histories: Vec<RepoHistory>,
}

impl From<BaselineV1> for Baseline {
    fn from(BaselineV1 { created, pairing, items, histories }: BaselineV1) -> Self {
        let (own, histories): (Vec<_>, Vec<_>) = histories.into_iter().partition(|it| it.path.as_bytes() == b".git");
        let mut repos: Vec<_> = histories.into_iter().map(RepoBase::new).collect();
        if let Some((top, own)) = repos.iter_mut().find(|repo| repo.history.path.is_empty()).zip(own.first()) {
            top.host_head = own.head.clone();
        }
        let identity = BaselineIdentity { created, pairing, ..BaselineIdentity::default() };
        Self { identity, items, repos, ..Self::default() }
    }
}

impl RepoBase {
    /// Returns the baseline for two sides that both have `history`.
    pub fn new(history: RepoHistory) -> Self {
        let (host_head, box_commit) = (history.head.clone(), history.commit().cloned());
        Self {
            history,
            host_head,
            box_commit,
            unmerged_head: None,
            resets: 0,
            staged: Default::default(),
            exclude: Default::default(),
        }
    }
}

impl PendingChange {
    pub fn copy(&self) -> Option<&RelPath> {
        if let PendingKind::Conflict { copy, .. } = &self.kind { copy.as_ref() } else { None }
    }

    /// Whether the host's files show that the user has resolved this change.
    pub fn is_settled(&self, host: &SyncSide) -> bool {
        let now = host.present(&self.path);
        match (&self.kind, self.copy()) {
            (_, Some(copy)) => host.get(copy).is_none(),
            (PendingKind::Conflict { .. }, None) => now == self.theirs.as_ref(),
            _ => now != self.ours.as_ref(),
        }
    }
}

/// Returns those of `changes` that were applied.
pub fn applied<'c>(changes: &'c [PathChange], outcomes: &[ApplyResult]) -> Vec<&'c PathChange> {
    changes.iter().zip(outcomes).filter(|(_, outcome)| **outcome == ApplyResult::Done).map(|pair| pair.0).collect()
}

/// Returns the path and the state that the baseline gets once `change` is applied, if it gets any.
pub fn entry_after(change: &PathChange) -> Option<(&RelPath, Option<&PathState>)> {
    match &change.role {
        ChangeRole::Update | ChangeRole::UpdateOverWork => Some((&change.path, change.to.as_ref())),
        ChangeRole::ConflictCopy(source) => Some((source, change.to.as_ref())),
        ChangeRole::Merged(theirs) => Some((&change.path, Some(theirs))),
        ChangeRole::AliasCopy(_) | ChangeRole::Local | ChangeRole::Cleanup => None,
    }
}

impl Baseline {
    pub fn repo(&self, path: &RelPath) -> Option<&RepoBase> {
        self.repos.iter().find(|repo| repo.history.path == *path)
    }

    pub fn set_repo(&mut self, repo: RepoBase) {
        match self.repos.iter_mut().find(|old| old.history.path == repo.history.path) {
            Some(old) => *old = repo,
            None => self.repos.push(repo),
        }
    }

    /// Returns an empty baseline for a box whose workspace was replaced. Pending changes are kept as orphans, since the
    /// host may hold the only copy of their content.
    pub fn reset(&self) -> Self {
        let orphan = |entry: &PendingChange| PendingChange { is_orphan: true, ..entry.clone() };
        let with_content = self.pending.iter().filter(|entry| entry.theirs.as_ref().is_some_and(PathState::is_content));
        let pending = with_content.filter(|entry| entry.kind != PendingKind::Discarded).map(orphan).collect();
        Self { pending, ..Self::default() }
    }

    /// Whether recording an update would change the baseline, even with no change made.
    pub fn differs_from(&self, update: &BaselineUpdate) -> bool {
        !update.agreed.is_empty()
            || update.pending != self.pending
            || update.repos.iter().any(|repo| self.repo(&repo.history.path) != Some(repo))
    }

    /// Records the changes that were applied, and the paths that needed none. This is the last step of a run.
    pub fn record(&mut self, direction: Direction, update: &BaselineUpdate, done: &[&PathChange]) {
        update.repos.iter().for_each(|repo| self.set_repo(repo.clone()));

        listing::amend_items(&mut self.items, update.agreed.iter().cloned());
        let entries = done.iter().copied().filter_map(entry_after);
        listing::amend_items(&mut self.items, entries.map(|(path, to)| (path.clone(), to.cloned())));

        self.from_box.extend(update.from_box.iter().cloned());
        for (path, _) in &update.agreed {
            self.from_box.remove(path);
        }
        for change in done.iter().filter(|change| change.touches_content()) {
            if direction == Direction::Pull && change.role == ChangeRole::Update && !self.repos.is_empty() {
                self.from_box.insert(change.path.clone());
            } else if !(matches!(change.role, ChangeRole::Merged(_)) && update.from_box.contains(&change.path)) {
                self.from_box.remove(change.source());
            }
        }

        // A conflict with a copy stays pending as long as the copy exists. Any other ends once both sides agree.
        self.pending = update.pending.clone();
        if self.pending.is_empty() {
            return;
        }
        let (mut taken, mut deleted) = (HashSet::new(), HashSet::new());
        for change in done {
            match change.role {
                ChangeRole::Update | ChangeRole::UpdateOverWork | ChangeRole::Local => _ = taken.insert(&change.path),
                ChangeRole::Cleanup => _ = deleted.insert(&change.path),
                _ => {}
            }
        }
        self.pending.retain(|entry| entry.copy().map_or(!taken.contains(&entry.path), |copy| !deleted.contains(copy)));
    }

    /// Records the part of an interrupted push that reached the box, going by the box's listing and repositories.
    pub fn record_interrupted_push(&mut self, intent: PushIntent, listed: &[SyncItem], histories: &[&RepoHistory]) {
        let has_arrived = |change: &&PathChange| change.has_result(listing::find(listed, &change.path));
        let done: Vec<_> = intent.changes.iter().filter(has_arrived).collect();
        let partly = |intended: &RepoBase| {
            let found = histories.iter().find(|history| history.path == intended.history.path)?;
            Some(self.repo_after_interruption(intended, found))
        };
        let repos = intent.update.repos.iter().filter_map(partly).collect();
        let update = BaselineUpdate { repos, pending: self.pending.clone(), ..intent.update };
        self.record(Direction::Push, &update, &done);
    }

    /// Returns a repository's baseline with each ref, `HEAD` and the index as intended, where the box has them so.
    fn repo_after_interruption(&self, intended: &RepoBase, found: &RepoHistory) -> RepoBase {
        let unborn = || RepoBase::new(RepoHistory { refs: [].into(), index: None, ..intended.history.clone() });
        let mut base = self.repo(&found.path).cloned().unwrap_or_else(unborn);
        let (history, wanted) = (&mut base.history, &intended.history);
        history.refs.retain(|name, _| wanted.refs.contains_key(name) || found.refs.contains_key(name));
        let arrived = wanted.refs.iter().filter(|&(name, oid)| found.refs.get(name) == Some(oid));
        history.refs.extend(arrived.map(|(name, oid)| (name.clone(), oid.clone())));
        if found.index == wanted.index {
            history.index = wanted.index;
            base.staged = intended.staged.clone();
        }
        if found.checkout() == wanted.checkout() {
            history.head = wanted.head.clone();
            base.host_head = intended.host_head.clone();
            base.box_commit = intended.box_commit.clone();
        }
        base
    }
}
