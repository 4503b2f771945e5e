//! Plans what a pull does to one host repository: which refs move, and whether the box's files are merged.
//!
//! A branch only moves forward. Everything else that the box has made is stored under `refs/boxhome/`.

use std::collections::{BTreeMap, BTreeSet};

use boxhome_fs::RelPath;

use crate::baseline::RepoBase;
use crate::git::{Ancestry, RefMove, refs};
use crate::messages::{BoxRepo, HEADS, Head, Oid, REMOTES, RefName, RepoHistory, TAGS};

/// Both sides of a repository, and what they last had in common.
#[derive(Clone, Copy)]
pub struct Histories<'a> {
    pub ours: &'a RepoHistory,
    pub theirs: &'a BoxRepo,
    pub base: Option<&'a RepoBase>,
}

/// What the host's git reports about a repository once the box's commits have arrived.
#[derive(Debug, Default)]
pub struct RepoFacts {
    pub ancestry: Ancestry,
    /// The branches that another worktree, a merge or a rebase is using.
    pub busy: BTreeSet<RefName>,
    pub is_mid_merge: bool,
    /// This box's existing refs under `refs/boxhome/`.
    pub kept: BTreeMap<String, Oid>,
    /// The commits that no host branch may move to.
    pub rejected: BTreeMap<Oid, RefRejection>,
    /// The commits that the host may have on a branch, but may not check out.
    pub rejected_as_head: BTreeMap<Oid, RefRejection>,
    /// Whether the checked-out branch's new files can be taken from its blobs as they are.
    pub has_plain_blobs: bool,
}

/// Why the host does not take one of the box's refs.
#[derive(Clone, Debug, PartialEq)]
pub enum RefRejection {
    Tag,
    Stash,
    ConfusingName,
    Diverged,
    Busy,
    /// The box's `HEAD` is on no branch, and the host's cannot follow it.
    Detached,
    /// The box committed this file without the named clean filter.
    Unfiltered(RelPath, String),
    /// The box committed this `.gitattributes` file, in a repository that encrypts some files.
    Attributes(RelPath),
    /// The commit tracks this path, where the host has an ignored file of its own.
    TracksIgnored(RelPath),
    /// The branch is checked out here and not in the box, and git would have to convert its files.
    NeedsCheckout,
}

/// Where the files of a repository's tree come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileSource {
    /// Both sides have the same line of work checked out, so the box's files are merged.
    Merge,
    /// The box has another checkout, but has moved the host's branch. The files come from that branch's commit.
    FromCommit,
    Unchanged,
}

/// Why the box's files are not merged.
#[derive(Clone, Debug, PartialEq)]
pub enum CheckoutMismatch {
    /// The host has left this `HEAD`, on which the box's work is based.
    HostSwitched(Head),
    BoxSwitched(Head),
    /// The box has dropped commits that both had.
    BoxRewound,
    BoxMidMerge,
}

#[derive(Debug)]
pub struct RepoPullPlan {
    pub path: RelPath,
    pub moves: Vec<RefMove>,
    /// The host's `HEAD` afterwards, and its commit.
    pub head: Head,
    pub commit: Option<Oid>,
    pub files: FileSource,
    pub mismatch: Option<CheckoutMismatch>,
    /// Whether the host has moved to another commit by itself since files were last merged, and ends up on the box's
    /// commit. The box's history then has every file that the host has committed.
    pub has_caught_up: bool,
    /// Whether the box has run `git reset` or `git stash` since files were last merged.
    pub has_reset: bool,
    /// The rejected refs to report: each one's name, the ref that stores the box's value, and the reason.
    pub kept: Vec<(String, String, RefRejection)>,
    pub base: RepoBase,
}

impl RefRejection {
    /// Whether this is a conflict, which is reported until it is resolved. Other rejections are warned of once.
    pub fn is_conflict(&self) -> bool {
        !matches!(self, Self::Tag | Self::Stash | Self::ConfusingName | Self::Detached | Self::NeedsCheckout)
    }
}

impl<'a> Histories<'a> {
    /// Yields the branches and tags that the box has moved and that differ from the host's.
    pub fn moved(self) -> impl Iterator<Item = (&'a RefName, &'a Oid)> {
        self.theirs.history.refs.iter().filter(move |&(name, oid)| {
            let is_in = |history: &RepoHistory| history.refs.get(name) == Some(oid);
            !name.is_in(REMOTES) && !is_in(self.ours) && !self.base.is_some_and(|base| is_in(&base.history))
        })
    }

    /// Returns the box's `HEAD`, if the box has switched and its `HEAD` differs from the host's.
    fn switched_head(self) -> Option<&'a Head> {
        let head = &self.theirs.history.head;
        (*head != self.ours.head && self.base.is_none_or(|base| base.history.head != *head)).then_some(head)
    }

    /// Yields the commits and tags that the host may take, not counting stashes.
    pub fn tips(self) -> impl Iterator<Item = &'a Oid> {
        self.moved().map(|(_, oid)| oid).chain(self.switched_head().and(self.theirs.history.commit()))
    }

    /// Returns the pairs of commits whose ancestry the plan depends on.
    pub fn ancestry_queries(self) -> Vec<(&'a Oid, &'a Oid)> {
        let branches = self.moved().filter(|(name, _)| !name.is_in(TAGS));
        let mut pairs: Vec<_> = branches.filter_map(|(name, new)| self.ours.refs.get(name).zip(Some(new))).collect();
        let (ours, theirs) = (self.ours.commit(), self.theirs.history.commit());
        let merged = self.base.and_then(|base| base.box_commit.as_ref());
        let detached =
            self.base.and_then(|base| if let Head::Detached(oid) = &base.host_head { Some(oid) } else { None });
        let heads = [ours.zip(theirs), self.checked_out_tip().zip(theirs), merged.zip(theirs), detached.zip(ours)];
        pairs.extend(heads.into_iter().flatten());
        pairs
    }

    /// The new commit of the branch that the host has checked out, if the box has moved it.
    pub fn checked_out_tip(self) -> Option<&'a Oid> {
        self.moved().find(|(name, _)| self.ours.head.branch() == Some(name)).map(|(_, oid)| oid)
    }
}

/// Returns the prefix of the refs that store a box's rejected refs.
pub fn kept_prefix(label: &str) -> String {
    format!("refs/boxhome/{label}/")
}

struct RefPlanner<'a> {
    sides: Histories<'a>,
    facts: &'a RepoFacts,
    label: &'a str,
    /// The host's history as the plan leaves it.
    after: RepoHistory,
    /// The baseline's history as the plan leaves it.
    base: RepoHistory,
    kept_moves: Vec<RefMove>,
    kept: Vec<(String, String, RefRejection)>,
}

pub fn plan(sides: Histories<'_>, facts: &RepoFacts, label: &str) -> RepoPullPlan {
    let Histories { ours, theirs, base: was } = sides;
    let mut base = theirs.history.clone();
    base.index = base.index.or(was.and_then(|was| was.history.index));
    base.refs
        .retain(|name, oid| !name.is_in(REMOTES) || was.is_some_and(|was| was.history.refs.get(name) == Some(oid)));
    let mut planner =
        RefPlanner { sides, facts, label, after: ours.clone(), base, kept_moves: Vec::new(), kept: Vec::new() };
    sides.moved().for_each(|(name, new)| planner.move_ref(name, new));
    planner.follow_head();
    for stash in &theirs.stashes {
        planner.keep(&format!("stash/{stash:.10}"), stash, RefRejection::Stash);
    }

    let mismatch = planner.mismatch();
    let has_advanced = planner.after.commit() != ours.commit();
    let files = match (&mismatch, ours.head.branch().zip(sides.checked_out_tip())) {
        (None, _) => FileSource::Merge,
        (Some(_), Some(_)) if has_advanced && facts.has_plain_blobs => FileSource::FromCommit,
        (Some(_), Some((name, new))) if has_advanced => {
            planner.after.refs.remove(name);
            planner.after.refs.extend(ours.refs.get_key_value(name).map(|(name, old)| (name.clone(), old.clone())));
            planner.reject(name, new, RefRejection::NeedsCheckout);
            FileSource::Unchanged
        }
        (Some(_), _) => FileSource::Unchanged,
    };
    planner.finish(files, mismatch)
}

impl RefPlanner<'_> {
    fn move_ref(&mut self, name: &RefName, new: &Oid) {
        let (ours, facts) = (self.sides.ours, self.facts);
        let is_checked_out = ours.head.branch() == Some(name);
        let rejection = match ours.refs.get(name) {
            _ if name.is_in(TAGS) => Some(RefRejection::Tag),
            // The host has these commits already. If the box has dropped shared ones, the baseline keeps them, so that
            // a push does not move the branch under the box's files.
            Some(old) if facts.ancestry.contains(old, new) => {
                if self.sides.theirs.history.head.branch() == Some(name) && self.has_rewound() {
                    self.keep_base_of(name);
                }
                return;
            }
            None if self.would_confuse(name) => Some(RefRejection::ConfusingName),
            Some(old) if !facts.ancestry.contains(new, old) => Some(RefRejection::Diverged),
            _ if facts.busy.contains(name) => Some(RefRejection::Busy),
            _ => facts.rejected.get(new).or(facts.rejected_as_head.get(new).filter(|_| is_checked_out)).cloned(),
        };
        match rejection {
            Some(rejection) => self.reject(name, new, rejection),
            None => drop(self.after.refs.insert(name.clone(), new.clone())),
        }
    }

    fn reject(&mut self, name: &RefName, new: &Oid, rejection: RefRejection) {
        self.keep(name.as_str(), new, rejection);
        // With the old baseline, a push still sees the ref as the box's work, and neither overwrites nor deletes it.
        self.keep_base_of(name);
    }

    fn keep_base_of(&mut self, name: &RefName) {
        match self.sides.base.and_then(|base| base.history.refs.get(name)) {
            Some(was) => self.base.refs.insert(name.clone(), was.clone()),
            None => self.base.refs.remove(name),
        };
    }

    /// Stores an object in a ref under `refs/boxhome/`, and notes it for the report.
    fn keep(&mut self, name: &str, oid: &Oid, rejection: RefRejection) {
        let prefix = kept_prefix(self.label);
        let mut place = format!("{prefix}{}", name.trim_start_matches("refs/"));
        let mut taken = self.facts.kept.keys().chain(self.kept_moves.iter().map(|step| &step.name));
        if taken.any(|other| refs::collide(other, &place)) {
            place = format!("{prefix}other/{oid:.10}");
        }
        let old = self.facts.kept.get(&place);
        let is_new = old != Some(oid) && self.kept_moves.iter().all(|step| step.name != place);
        if is_new {
            self.kept_moves.push(RefMove::new(&place, old, Some(oid)));
        }
        if is_new || rejection.is_conflict() || rejection == RefRejection::NeedsCheckout {
            self.kept.push((name.into(), place, rejection));
        }
    }

    /// Whether a new branch of this name would change what a name means to the host's git, or cannot be stored.
    fn would_confuse(&self, name: &RefName) -> bool {
        let (short, fold) = (name.short(), |text: &str| format!("{}/", text.to_lowercase()));
        let is_confused_with = |other: &RefName| {
            let (ours, theirs) = (fold(other.short()), fold(short));
            ours == theirs || ours.starts_with(&theirs) || (other.is_in(HEADS) && theirs.starts_with(&ours))
        };
        ["refs", "heads", "tags", "remotes", "stash", "boxhome"].contains(&short.split('/').next().unwrap_or_default())
            || short.starts_with('-')
            || short.ends_with("HEAD")
            || (short.len() >= 7 && short.bytes().all(|byte| byte.is_ascii_hexdigit()))
            || self.after.refs.keys().any(is_confused_with)
    }

    /// Switches the host to the box's branch, if that is ahead and the host has not switched branches itself.
    fn follow_head(&mut self) {
        let (Histories { ours, theirs, base }, facts) = (self.sides, self.facts);
        let Some((head, commit)) = self.sides.switched_head().zip(theirs.history.commit()) else { return };
        let has_stayed =
            base.map_or(ours.head.branch().and(ours.commit()).is_none(), |base| base.host_head == ours.head);
        let is_available = match head {
            Head::Branch(name) => {
                name.is_in(HEADS) && self.after.refs.get(name) == Some(commit) && !facts.busy.contains(name)
            }
            Head::Detached(_) => ours.head.branch().is_none(),
        };
        let is_ahead = self.after.commit().is_none_or(|old| facts.ancestry.contains(commit, old));
        let rejection = facts.rejected.get(commit).or(facts.rejected_as_head.get(commit));
        if has_stayed && is_available && is_ahead && !facts.is_mid_merge && !theirs.is_mid_merge {
            match rejection {
                None => self.after.head = head.clone(),
                Some(rejection) => self.keep("HEAD", commit, rejection.clone()),
            }
        } else if head.branch().is_none_or(|name| !name.is_in(HEADS)) {
            self.keep("HEAD", commit, RefRejection::Detached);
        }
    }

    /// Whether the box's commit lacks the one that it had when files were last merged.
    fn has_rewound(&self) -> bool {
        let merged = self.sides.base.and_then(|base| base.box_commit.as_ref());
        merged.is_some() && !self.facts.ancestry.reaches(self.sides.theirs.history.commit(), merged)
    }

    /// Returns the reason why the box's files cannot be merged into the host's tree, if there is one.
    fn mismatch(&self) -> Option<CheckoutMismatch> {
        let Histories { ours, theirs: BoxRepo { history: theirs, is_mid_merge, .. }, base } = self.sides;
        let ancestry = &self.facts.ancestry;
        if *is_mid_merge {
            return Some(CheckoutMismatch::BoxMidMerge);
        }
        if self.after.commit() == theirs.commit() {
            return None;
        }
        let host_has_stayed = base.is_none_or(|base| match &base.host_head {
            Head::Detached(old) => ours.head.branch().is_none() && ancestry.reaches(ours.commit(), Some(old)),
            branch => *branch == ours.head,
        });
        let box_has_stayed = base.is_some_and(|base| base.history.head.branch() == theirs.head.branch());
        // A branch that the host has made from the pushed one is still the same line of work.
        let has_branched_off = base.is_some_and(|base| base.box_commit.as_ref() == ours.commit());
        let is_on_same_branch =
            ours.head.branch() == theirs.head.branch() && (host_has_stayed || ours.head.branch().is_some());
        if !is_on_same_branch && !(box_has_stayed && (host_has_stayed || has_branched_off)) {
            return Some(match base.filter(|_| !host_has_stayed) {
                Some(base) => CheckoutMismatch::HostSwitched(base.host_head.clone()),
                None => CheckoutMismatch::BoxSwitched(theirs.head.clone()),
            });
        }
        // Commits that the box has rewritten count again once the user has merged them.
        let merged = base.and_then(|base| base.box_commit.as_ref());
        let is_merged = ancestry.reaches(ours.commit(), theirs.commit()) && !ancestry.reaches(merged, theirs.commit());
        (self.has_rewound() && !is_merged).then_some(CheckoutMismatch::BoxRewound)
    }

    fn finish(self, files: FileSource, mismatch: Option<CheckoutMismatch>) -> RepoPullPlan {
        let Histories { ours, theirs, base: was } = self.sides;
        let (head, commit) = (self.after.head.clone(), self.after.commit().cloned());
        let mut base = RepoBase { history: self.base, ..was.cloned().unwrap_or_else(|| RepoBase::new(ours.clone())) };
        if files == FileSource::Merge {
            (base.host_head, base.box_commit) = (head.clone(), theirs.history.commit().cloned());
            (base.unmerged_head, base.resets) = (None, theirs.resets);
        } else {
            // The baseline's files are still those of the last merge, and so its `HEAD` and index are too.
            let then = was.map_or(ours, |was| &was.history);
            (base.history.head, base.history.index) = (then.head.clone(), was.and(then.index));
            base.unmerged_head = theirs.history.commit().map(|commit| (theirs.history.head.clone(), commit.clone()));
            base.box_commit = if files == FileSource::FromCommit { commit.clone() } else { was.and(base.box_commit) };
        }
        let has_caught_up = files == FileSource::Merge
            && ours.commit().is_some()
            && commit.as_ref() == theirs.history.commit()
            && was.is_some_and(|was| was.box_commit.as_ref() != ours.commit());
        let has_reset = was.is_some_and(|was| theirs.resets != was.resets);
        let moved = self.after.refs.iter().filter(|&(name, oid)| ours.refs.get(name) != Some(oid));
        let moves = moved.map(|(name, new)| RefMove::new(name.as_str(), ours.refs.get(name), Some(new)));
        let (path, moves, kept) = (ours.path.clone(), moves.chain(self.kept_moves).collect(), self.kept);
        RepoPullPlan { path, moves, head, commit, files, mismatch, has_caught_up, has_reset, kept, base }
    }
}
