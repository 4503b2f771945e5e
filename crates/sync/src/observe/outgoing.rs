//! Finds the files that a push must not send as they are: those that are kept back, and those that git encrypts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};

use boxhome_fs::RelPath;

use crate::git::filters;
use crate::kept_back::KeptBack;
use crate::listing::AncestorSearch;
use crate::messages::{BoxRepo, PathState, SyncItem};
use crate::scan::{self, Workspace};
use crate::scratch::GitScratch;
use crate::tree::{self, Substitute};
use crate::{Filter, IoContext, Result};

/// A larger encrypted file stays on the host.
const MAX_ENCRYPTED_BYTES: u64 = 32 << 20;

/// Returns the listed entries that git would still ignore if no box had changed the rules or the index.
pub fn kept_back(workspace: &Workspace<'_>, known: &KeptBack, filter: &Filter) -> Result<BTreeSet<RelPath>> {
    if known.is_empty() {
        return Ok(BTreeSet::new());
    }
    let Workspace { tree, repos, .. } = workspace;
    let (mut is_loosened, mut is_included) = (known.loosened(&tree.path), filter.included());

    let is_listed = |path: &RelPath| known.names.contains(&tree.path.join(path));
    let mut above = AncestorSearch::default();
    let mut is_kept = |SyncItem { path, state }: &SyncItem| {
        let is_named = is_listed(path) || above.any(path, is_listed);
        (is_named || (is_loosened(path, state.is_dir()) && !scan::is_tracked(repos, path)))
            && !is_included(path, state.is_dir())
    };
    let mut kept: BTreeSet<_> =
        tree.items().iter().filter(|item| is_kept(item)).map(|item| item.path.clone()).collect();

    // A file that the user has staged reaches the box with the index anyway.
    for repo in repos.iter().filter(|repo| !kept.contains(&repo.history.path)).collect::<Vec<_>>() {
        let files = kept.iter().filter(|path| matches!(tree.side.get(path), Some(PathState::File { .. })));
        let own = files.filter_map(|path| scan::repo_of(repos, path)).filter(|(other, _)| other.top == repo.top);
        for inside in repo.matching_index(own.map(|(_, inside)| inside).collect())? {
            kept.remove(&repo.history.path.join(&inside));
        }
    }
    Ok(kept)
}

/// The files that pass through a clean filter which the box lacks.
#[derive(Default)]
pub struct FilteredFiles {
    /// For each filter, its first file and its number of files.
    pub by_filter: BTreeMap<String, (RelPath, u64)>,
    /// The encrypted files that have no version in the index to send, or whose plaintext the box expects.
    pub unsendable: BTreeSet<RelPath>,
    /// The encrypted files whose filter the box claims to have. Any box can claim that, so it gets no plaintext.
    pub unlocked_in_box: BTreeSet<RelPath>,
}

/// Replaces each encrypted file in the listing with its encrypted blob, which is what a locked clone has. The box then
/// gets no secret, and has no plaintext to commit.
pub fn substitute_encrypted(
    workspace: &mut Workspace<'_>,
    theirs: &[BoxRepo],
    filter: &Filter,
    scratch: &GitScratch,
) -> Result<FilteredFiles> {
    let Workspace { tree, repos, .. } = workspace;
    let (mut filtered, mut updates) = (FilteredFiles::default(), Vec::new());
    for repo in repos.iter() {
        let theirs = theirs.iter().find(|theirs| theirs.history.path == repo.history.path);
        let box_has = |name: &String| theirs.is_some_and(|theirs| theirs.filters.contains(name));
        let mut lacking = repo.filters();
        lacking.retain(|name| name != filters::LFS && (filters::encrypts(name) || !box_has(name)));
        if lacking.is_empty() {
            continue;
        }
        let files = tree.items().iter().filter(|item| matches!(item.state, PathState::File { .. }));
        let own = files.filter_map(|item| scan::repo_of(repos, &item.path)).filter(|(other, _)| other.top == repo.top);
        let paths: Vec<_> = own.map(|(_, inside)| inside).collect();
        let (mut encrypted, mut is_included) = (Vec::new(), filter.included());
        for (inside, name) in repo.filtered(&lacking, &paths)? {
            let path = repo.history.path.join(&inside);
            if box_has(&name) {
                filtered.unlocked_in_box.extend((!is_included(&path, false)).then_some(path));
                continue;
            }
            if filters::encrypts(&name) && !is_included(&path, false) {
                filtered.unsendable.insert(path.clone());
                encrypted.extend(repo.index.get(&inside).map(|entry| (path.clone(), entry.oid)));
            }
            filtered.by_filter.entry(name).or_insert((path, 0)).1 += 1;
        }
        repo.read_blobs(&encrypted.iter().map(|(_, oid)| oid).collect::<Vec<_>>(), MAX_ENCRYPTED_BYTES, |at, blob| {
            let (path, file) = (&encrypted[at].0, scratch.dir()?.join(format!("encrypted-{}", updates.len())));
            let mode = tree.stat(path).map_or(0o600, |inode| inode.mode);
            let state = fs::write(&file, blob).and_then(|()| tree::substitute_state(&File::open(&file)?, mode));
            updates.push(Ok((SyncItem { path: path.clone(), state: state.context("write", &file)? }, 0)));
            tree.substitutes.insert(path.clone(), Substitute::Path(file));
            filtered.unsendable.remove(path);
            Ok(())
        })?;
    }
    tree.update(updates);
    filtered.unsendable.extend(filtered.unlocked_in_box.iter().cloned());
    Ok(filtered)
}
