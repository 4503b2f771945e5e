//! Finds the box's commits that need more than a fast-forward: rewritten ones, and the work of linked worktrees.

use std::collections::BTreeSet;

use boxhome_fs::escape;

use crate::Result;
use crate::box_commits::MAX_BOX_COMMITS;
use crate::git::Repo;
use crate::messages::{BoxWorktree, HEADS, Head, Oid, REMOTES};
use crate::plan::{Histories, RepoFacts, WorktreeCommit, pull_refs};
use crate::session::ref_label;

/// Returns each pair of an old and a new tip for which the box has replaced only commits that it made itself.
///
/// The host must not have moved the old tip since the last sync, and must not have published what would be dropped.
pub fn rewritten(
    repo: &Repo<'_>,
    sides: Histories<'_>,
    facts: &RepoFacts,
    box_commits: &BTreeSet<Oid>,
) -> Result<BTreeSet<(Oid, Oid)>> {
    let (Histories { ours, theirs, .. }, Some(base)) = (sides, sides.base) else { return Ok(BTreeSet::new()) };
    let branches =
        sides.moved().filter(|(name, _)| name.is_in(HEADS) && ours.refs.get(name) == base.history.refs.get(name));
    let mut moves: Vec<_> = branches.filter_map(|(name, new)| Some((ours.refs.get(name)?, new))).collect();
    if let (Head::Detached(old), Head::Detached(new)) = (&ours.head, &theirs.history.head) {
        moves.extend((base.history.head == ours.head).then_some((old, new)));
    }
    let is_related = |old, new| facts.ancestry.contains(new, old) || facts.ancestry.contains(old, new);
    moves.retain(|&(old, new)| box_commits.contains(old) && !is_related(old, new));

    let published: Vec<_> = ours.refs.iter().filter(|(name, _)| name.is_in(REMOTES)).map(|(_, oid)| oid).collect();
    let (commits, mut found) = (repo.existing_commits(moves.iter().map(|&(_, new)| new))?, BTreeSet::new());
    for (old, new) in moves.into_iter().filter(|(_, new)| commits.contains(new)) {
        let dropped = repo.commits_between(&[new], &[old], MAX_BOX_COMMITS + 1)?;
        if dropped.iter().all(|commit| box_commits.contains(commit))
            && (published.is_empty()
                || repo.commits_between(&[&published[..], &[new]].concat(), &[old], dropped.len())?.len()
                    == dropped.len())
        {
            found.insert((old.clone(), new.clone()));
        }
    }
    Ok(found)
}

/// Returns a commit for each of the box's worktrees that has uncommitted work, or commits that are on no branch.
pub fn worktree_commits(
    repo: &Repo<'_>,
    sides: Histories<'_>,
    facts: &RepoFacts,
    label: &str,
    box_commits: &BTreeSet<Oid>,
) -> Result<Vec<WorktreeCommit>> {
    let (mut found, mut names) = (Vec::new(), BTreeSet::new());
    for worktree in sides.theirs.worktrees.iter().filter(|worktree| worktree.error.is_none()) {
        // Two names that differ only in case are one file on some filesystems.
        let stem = ref_label(&worktree.dir.file_name().unwrap_or_default().to_string_lossy());
        let mut spellings =
            (1..).map(|n| if n == 1 && !stem.is_empty() { stem.clone() } else { format!("{stem}-{n}") });
        let name =
            format!("worktrees/{}", spellings.find(|name| names.insert(name.to_lowercase())).unwrap_or_default());
        let earlier = facts.kept.get(&format!("{}{name}", pull_refs::kept_prefix(label)));
        if let Some(commit) = commit_for(repo, sides, worktree, earlier, label)? {
            let of_another_box =
                earlier.filter(|&earlier| *earlier != commit && !box_commits.contains(earlier)).cloned();
            found.push(WorktreeCommit { name, commit, of_another_box });
        }
    }
    Ok(found)
}

/// Returns the commit with all of one worktree's work, unless a branch has that. `earlier` is the last pull's commit.
fn commit_for(
    repo: &Repo<'_>,
    sides: Histories<'_>,
    worktree: &BoxWorktree,
    earlier: Option<&Oid>,
    label: &str,
) -> Result<Option<Oid>> {
    let Some(tree) = &worktree.snapshot else {
        let known: Vec<_> = sides.ours.tips().chain(sides.theirs.history.tips()).collect();
        let Some(commit) = worktree.commit.as_ref().filter(|commit| !known.contains(commit)) else { return Ok(None) };
        return Ok(repo.commits_between(&known, &[commit], 1)?.pop());
    };
    let parent = worktree.commit.as_ref().map(|commit| format!("parent {commit}\n")).unwrap_or_default();
    if let Some(earlier) = earlier {
        let text = repo.git(&["cat-file", "-p", earlier.as_str()])?.output(b"")?;
        if text.starts_with(format!("tree {tree}\n{parent}author ").as_bytes()) {
            return Ok(Some(earlier.clone()));
        }
    }
    let origin = format!("Pulled-From: {label}:{}", escape(worktree.dir.as_os_str()));
    repo.commit_snapshot(tree, &Vec::from_iter(&worktree.commit), &origin).map(Some)
}
