//! What a push must not send as it lies in the host's tree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};

use crate::model::entry::RelPath;
use crate::model::error::Error;
use crate::transfer::site::cannot;
use crate::wire::workspace::{Item, Repository, State};
use crate::workspace::Filter;
use crate::workspace::git::filters;
use crate::workspace::kept_back::KeptBack;
use crate::workspace::scan::{self, Workspace};
use crate::workspace::scratch::Scratch;
use crate::workspace::tree::{self, Substitute};

/// A larger encrypted file stays on the host.
const MAX_ENCRYPTED_BYTES: u64 = 32 << 20;

/// The listed entries that git would still ignore, had no box changed the rules or the index.
pub fn kept_back(workspace: &Workspace<'_>, known: &KeptBack, filter: &Filter) -> BTreeSet<RelPath> {
    if known.is_empty() {
        return BTreeSet::new();
    }
    let (mut is_loosened, mut is_included) = (known.loosened(&workspace.tree.path), filter.included());
    let is_tracked = |path: &RelPath| {
        scan::repo_of(&workspace.repos, path).is_some_and(|(repo, inside)| repo.index.has(inside.as_bytes()))
    };
    let mut is_kept = |Item { path, state }: &Item| {
        (known.names.contains(path) || (is_loosened(path, state.is_directory()) && !is_tracked(path)))
            && !is_included(path, state.is_directory())
    };
    workspace.tree.items().iter().filter(|item| is_kept(item)).map(|item| item.path.clone()).collect()
}

/// The files that pass through a clean filter which the box lacks.
#[derive(Default)]
pub struct Filtered {
    /// For each filter, its first file and how many it has.
    pub by_filter: BTreeMap<String, (RelPath, u64)>,
    /// The encrypted files that have no version in the index to send.
    pub unsendable: BTreeSet<RelPath>,
}

/// Lists each file that the repository encrypts as its encrypted blob, which is what a locked clone has. The box then
/// gets no secret, and has no plaintext to commit.
pub fn substitute_encrypted(
    workspace: &mut Workspace<'_>,
    theirs: &[Repository],
    filter: &Filter,
    scratch: &Scratch,
) -> Result<Filtered, Error> {
    let Workspace { tree, repos, .. } = workspace;
    let (mut filtered, mut updates) = (Filtered::default(), Vec::new());
    for repo in repos.iter() {
        let theirs = theirs.iter().find(|theirs| theirs.history.path == repo.history.path);
        let mut lacking = repo.filters();
        lacking.retain(|name| name != filters::LFS && !theirs.is_some_and(|theirs| theirs.filters.contains(name)));
        if lacking.is_empty() {
            continue;
        }
        let files = tree.items().iter().filter(|item| matches!(item.state, State::File { .. }));
        let own = files.filter_map(|item| scan::repo_of(repos, &item.path)).filter(|(other, _)| other.top == repo.top);
        let paths: Vec<_> = own.map(|(_, inside)| inside).collect();
        let (mut encrypted, mut is_included) = (Vec::new(), filter.included());
        for (inside, name) in repo.filtered(&lacking, &paths)? {
            let path = repo.history.path.join(&inside);
            if filters::encrypts(&name) && !is_included(&path, false) {
                filtered.unsendable.insert(path.clone());
                encrypted.extend(repo.index.get(&inside).map(|entry| (path.clone(), entry.oid)));
            }
            filtered.by_filter.entry(name).or_insert((path, 0)).1 += 1;
        }
        repo.read_blobs(&encrypted.iter().map(|(_, oid)| oid).collect::<Vec<_>>(), MAX_ENCRYPTED_BYTES, |at, blob| {
            let (path, file) = (&encrypted[at].0, scratch.directory()?.join(format!("encrypted-{}", updates.len())));
            let mode = tree.peek(path).map_or(0o600, |inode| inode.mode);
            let state = fs::write(&file, blob).and_then(|()| tree::substitute_state(&File::open(&file)?, mode));
            updates.push(Ok((
                Item { path: path.clone(), state: state.map_err(|error| cannot("write", &file, &error))? },
                0,
            )));
            tree.substitutes.insert(path.clone(), Substitute::Path(file));
            filtered.unsendable.remove(path);
            Ok(())
        })?;
    }
    tree.update(updates);
    Ok(filtered)
}
