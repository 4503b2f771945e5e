//! Finds the content of the baseline's files, in the store or among the host's blobs.

use std::collections::{HashMap, HashSet};

use super::pack::{BaseStore, FileVersionAt};
use crate::baseline::Baseline;
use crate::git::{GitEntries, Repo, SUBMODULE_MODE, unless_refused};
use crate::messages::Hash;
use crate::observe::committed_entries;
use crate::text::{self, MAX_TEXT_BYTES};
use crate::{Result, listing, scan};

/// The places where git may have the blob of a base, the cheapest first.
#[derive(Clone, Copy)]
enum BlobSource {
    Index,
    /// The commit that the box had when files were last pushed or merged.
    LastShared,
    Head,
}

pub struct BaseReader<'r, 'a> {
    pub store: BaseStore,
    pub repos: &'r [Repo<'a>],
    pub baseline: &'r Baseline,
}

/// Splits a list into runs whose content fits in memory together.
pub fn batches<'l, 'v>(versions: &'l [FileVersionAt<'v>]) -> impl Iterator<Item = &'l [FileVersionAt<'v>]> {
    let mut size = 0;
    versions.chunk_by(move |last, next| {
        size += last.state.size();
        let has_room = size + next.state.size() <= MAX_TEXT_BYTES;
        size = if has_room { size } else { 0 };
        has_room
    })
}

impl BaseReader<'_, '_> {
    /// Returns the content of each of the `wanted` text files that can be found, by its hash.
    pub fn read(&self, wanted: &[FileVersionAt<'_>]) -> Result<HashMap<Hash, Vec<u8>>> {
        let mut missing = wanted.to_vec();
        missing.retain(|version| version.state.hash().is_some() && version.state.size() <= MAX_TEXT_BYTES);
        let hashes: HashSet<_> = missing.iter().filter_map(|version| version.state.hash()).collect();
        let mut found = if hashes.is_empty() { HashMap::new() } else { self.store.read(&hashes) };
        found.insert(listing::hash_of(b""), Vec::new());
        let mut tried = GitEntries::new();
        for source in [BlobSource::Index, BlobSource::LastShared, BlobSource::Head] {
            missing.retain(|version| version.state.hash().is_some_and(|hash| !found.contains_key(&hash)));
            let mut entries = self.entries(source, &missing)?;
            entries.retain(|path, entry| entry.mode != SUBMODULE_MODE && tried.get(path) != Some(entry));
            self.read_blobs(&entries, |blob| {
                let mut keep = |text: Vec<u8>| {
                    let hash = listing::hash_of(&text);
                    hashes.contains(&hash).then(|| found.insert(hash, text)).is_some()
                };
                if !text::is_binary(blob) && !keep(blob.into()) {
                    keep(text::with_crlf(blob));
                }
            })?;
            tried.extend(entries);
        }
        Ok(found)
    }

    fn entries(&self, source: BlobSource, wanted: &[FileVersionAt<'_>]) -> Result<GitEntries> {
        let paths = wanted.iter().map(|version| version.path);
        let entries = match source {
            BlobSource::Index => {
                let staged = |path| scan::repo_of(self.repos, path).and_then(|(repo, inside)| repo.index.get(&inside));
                Ok(paths.filter_map(|path| Some((path.clone(), staged(path)?))).collect())
            }
            BlobSource::LastShared => {
                committed_entries(self.repos, paths, |repo| self.baseline.repo(&repo.history.path)?.box_commit.as_ref())
            }
            BlobSource::Head => committed_entries(self.repos, paths, |repo| repo.history.commit()),
        };
        // git may have pruned the commit.
        Ok(unless_refused(entries)?.unwrap_or_default())
    }

    fn read_blobs(&self, entries: &GitEntries, mut each: impl FnMut(&[u8])) -> Result<()> {
        for repo in self.repos {
            let is_own = |path| scan::repo_of(self.repos, path).is_some_and(|(other, _)| other.top == repo.top);
            let blobs: Vec<_> = entries.iter().filter(|(path, _)| is_own(path)).map(|(_, entry)| &entry.oid).collect();
            // A partial clone may lack a blob.
            unless_refused(repo.read_blobs(&blobs, MAX_TEXT_BYTES, |_, blob| {
                each(blob);
                Ok(())
            }))?;
        }
        Ok(())
    }
}
