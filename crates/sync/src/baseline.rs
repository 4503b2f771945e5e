//! The baseline: what the host and one directory of one box last had in common, and what is pending between them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::SystemTime;

use boxhome_fs::{AbsPath, RelPath};
use serde::{Deserialize, Serialize};

use crate::git::index::Entry;
use crate::listing::{self, Side};
use crate::messages::{Change, Hash, Head, History, Item, Oid, Outcome, Pairing, Role, State};
use crate::store::Stored;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub identity: Identity,
    pub items: Vec<Item>,
    /// The paths in repositories that differ from the host's commit only through the box, and so hold no uncommitted
    /// work of the host's.
    pub from_box: BTreeSet<RelPath>,
    pub repos: Vec<RepoBase>,
    pub pending: Vec<Pending>,
}

/// The two directories that a baseline is for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub box_name: String,
    /// The box's directory as it was last typed. It finds the baseline when the box is gone.
    #[serde(with = "serde_bytes")]
    pub operand: Vec<u8>,
    /// The same as the box resolved it.
    pub directory: Option<AbsPath>,
    /// When the host's directory was made, if its filesystem tells. A new clone at the same path has no baseline.
    pub born: Option<SystemTime>,
    pub pairing: Option<Pairing>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RepoBase {
    pub history: History,
    /// What the host had checked out when files were last pushed or merged.
    pub host_head: Head,
    /// The commit that the box had checked out at that time.
    pub box_commit: Option<Oid>,
    /// What the box had checked out when a pull last found it elsewhere, and so left its files.
    pub box_elsewhere: Option<(Head, Oid)>,
    /// How many resets the box's reflog had when its files were last merged.
    pub resets: u32,
    /// The entries of the host's index that differed from its commit when it was last pushed.
    pub staged: BTreeMap<RelPath, Option<Entry>>,
    /// The host's `info/exclude` as it was last pushed.
    #[serde(with = "serde_bytes")]
    pub exclude: Vec<u8>,
}

/// A change of the box's that the host has not taken, and that the user has not settled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub path: RelPath,
    /// What the host had at the time.
    pub ours: Option<State>,
    pub theirs: Option<State>,
    pub kind: PendingKind,
    /// Whether the box's workspace has been replaced since, so that only the stored content is left.
    pub is_orphan: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PendingKind {
    /// The box's side is at `copy`, unless that side is a deletion.
    Conflict {
        reason: ConflictReason,
        copy: Option<RelPath>,
    },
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
    InTheWay(RelPath),
    /// The receiving side has this name, and its filesystem does not tell the two apart.
    Alias(RelPath),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HoldReason {
    /// An agent, an editor or a shell runs what the file says, or takes permissions from it.
    Settings,
    /// Such a settings file, or boxhome's own command line, names the file as a program.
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
    pub agreed: Vec<(RelPath, Option<State>)>,
    pub repos: Vec<RepoBase>,
    /// The whole new list.
    pub pending: Vec<Pending>,
    /// The committed files that stay as they are while the branch moves. They then look like the host's own work.
    pub left_behind: Vec<RelPath>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Push,
    Pull,
}

/// What a push is about to do. It is stored first, so that what a cut push wrote is not taken for the box's work.
#[derive(Debug, Serialize, Deserialize)]
pub struct PushIntent {
    /// The id of the pairing that the baseline has.
    pub pairing: Hash,
    pub changes: Vec<Change>,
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
    born: Option<SystemTime>,
    pairing: Option<Pairing>,
    items: Vec<Item>,
    /// The one whose path is `.git` stands for no repository. Its `head` is the host's own.
    histories: Vec<History>,
}

impl From<BaselineV1> for Baseline {
    fn from(BaselineV1 { born, pairing, items, histories }: BaselineV1) -> Self {
        let (own, histories): (Vec<_>, Vec<_>) = histories.into_iter().partition(|one| one.path.as_bytes() == b".git");
        let mut repos: Vec<_> = histories.into_iter().map(RepoBase::new).collect();
        if let Some((top, own)) = repos.iter_mut().find(|repo| repo.history.path.is_empty()).zip(own.first()) {
            top.host_head = own.head.clone();
        }
        Self { identity: Identity { born, pairing, ..Identity::default() }, items, repos, ..Self::default() }
    }
}

impl RepoBase {
    /// For two sides that both have `history`.
    pub fn new(history: History) -> Self {
        Self {
            host_head: history.head.clone(),
            box_commit: history.commit().cloned(),
            box_elsewhere: None,
            resets: 0,
            staged: BTreeMap::new(),
            exclude: Vec::new(),
            history,
        }
    }
}

impl Pending {
    pub fn copy(&self) -> Option<&RelPath> {
        if let PendingKind::Conflict { copy, .. } = &self.kind { copy.as_ref() } else { None }
    }

    /// Whether the user has settled it, as far as the host's files show.
    pub fn is_settled(&self, host: &Side) -> bool {
        let now = host.present(&self.path);
        match (&self.kind, self.copy()) {
            (_, Some(copy)) => host.get(copy).is_none(),
            (PendingKind::Conflict { .. }, None) => now == self.theirs.as_ref(),
            _ => now != self.ours.as_ref(),
        }
    }
}

/// The entry of the baseline that a change sets once it is made.
pub fn entry_after(change: &Change) -> Option<(&RelPath, Option<&State>)> {
    match &change.role {
        Role::Update | Role::UpdateOverWork | Role::ConflictCopy(_) => Some((change.source(), change.to.as_ref())),
        Role::Merged(theirs) => Some((&change.path, Some(theirs))),
        Role::AliasCopy(_) | Role::Local | Role::Cleanup => None,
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

    /// An empty baseline for a box whose workspace was replaced. What was pending stays so, since the host may hold the
    /// only copy of it.
    pub fn start_afresh(&self) -> Self {
        let orphan = |pending: &Pending| Pending { is_orphan: true, ..pending.clone() };
        let has_content =
            |one: &&Pending| one.kind != PendingKind::Discarded && one.theirs.as_ref().is_some_and(State::is_content);
        Self { pending: self.pending.iter().filter(has_content).map(orphan).collect(), ..Self::default() }
    }

    /// Whether recording an update would change the baseline, even with no change made.
    pub fn differs_from(&self, update: &BaselineUpdate) -> bool {
        !update.agreed.is_empty()
            || update.pending != self.pending
            || update.repos.iter().any(|repo| self.repo(&repo.history.path) != Some(repo))
    }

    /// The last step of a run: takes in the changes that were made, and what needed no change.
    pub fn record(&mut self, direction: Direction, update: &BaselineUpdate, changes: &[Change], outcomes: &[Outcome]) {
        let done =
            || changes.iter().zip(outcomes).filter(|(_, outcome)| **outcome == Outcome::Done).map(|(one, _)| one);
        update.repos.iter().for_each(|repo| self.set_repo(repo.clone()));

        listing::amend_items(&mut self.items, update.agreed.iter().cloned());
        listing::amend_items(
            &mut self.items,
            done().filter_map(entry_after).map(|(path, to)| (path.clone(), to.cloned())),
        );

        self.from_box.extend(update.left_behind.iter().cloned());
        for (path, _) in &update.agreed {
            self.from_box.remove(path);
        }
        for change in done().filter(|change| change.touches_content()) {
            if direction == Direction::Pull && change.role == Role::Update && !self.repos.is_empty() {
                self.from_box.insert(change.path.clone());
            } else {
                self.from_box.remove(change.source());
            }
        }

        // A conflict with a copy lasts as long as the copy. All else is settled once both sides have the same.
        self.pending = update.pending.clone();
        if !self.pending.is_empty() {
            let is_taken = |change: &&Change| matches!(change.role, Role::Update | Role::UpdateOverWork | Role::Local);
            let taken: HashSet<_> = done().filter(is_taken).map(|change| &change.path).collect();
            let deleted: HashSet<_> = done().filter(|one| one.role == Role::Cleanup).map(|one| &one.path).collect();
            self.pending.retain(|one| one.copy().map_or(!taken.contains(&one.path), |copy| !deleted.contains(copy)));
        }
    }

    /// Takes in the part of a cut push that reached the box, as the box's listing and repositories now show it.
    pub fn record_cut_push(&mut self, intent: PushIntent, listed: &[Item], histories: &[&History]) {
        let outcome = |change: &Change| match change.has_result(listing::find(listed, &change.path)) {
            true => Outcome::Done,
            false => Outcome::Skipped,
        };
        let outcomes: Vec<_> = intent.changes.iter().map(outcome).collect();
        let partly = |intended: &RepoBase| {
            let found = histories.iter().find(|history| history.path == intended.history.path)?;
            Some(self.repo_after_cut(intended, found))
        };
        let repos = intent.update.repos.iter().filter_map(partly).collect();
        let update = BaselineUpdate { repos, pending: self.pending.clone(), ..intent.update };
        self.record(Direction::Push, &update, &intent.changes, &outcomes);
    }

    /// Each ref, `HEAD` and the index become as intended where the box has them so.
    fn repo_after_cut(&self, intended: &RepoBase, found: &History) -> RepoBase {
        let unborn = || RepoBase::new(History { refs: [].into(), index: None, ..intended.history.clone() });
        let mut base = self.repo(&found.path).cloned().unwrap_or_else(unborn);
        let (history, wanted) = (&mut base.history, &intended.history);
        history.refs.retain(|name, _| wanted.refs.contains_key(name) || found.refs.contains_key(name));
        let arrived = wanted.refs.iter().filter(|&(name, oid)| found.refs.get(name) == Some(oid));
        history.refs.extend(arrived.map(|(name, oid)| (name.clone(), oid.clone())));
        if found.index == wanted.index {
            history.index = wanted.index;
            base.staged = intended.staged.clone();
        }
        if (&found.head, found.commit()) == (&wanted.head, wanted.commit()) {
            history.head = wanted.head.clone();
            base.host_head = intended.host_head.clone();
            base.box_commit = intended.box_commit.clone();
        }
        base
    }
}
