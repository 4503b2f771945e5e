//! Removes the bases that no baseline needs, and joins small packs.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;

use boxhome_fs::{AbsPath, staged};

use super::pack::{BasePack, BaseStore};
use crate::baseline::Baseline;
use crate::journal::{MIN_KEPT, UndoJournal};
use crate::messages::Hash;
use crate::store::{self, StoreError};

const SMALL_PACK_BYTES: u64 = 1 << 20;
const MAX_SMALL_PACKS: usize = 16;

/// Prunes the store of the workspace whose state is in `state`, if that is due after a run that has `written` so many
/// bytes to it. The caller holds the workspace's lock.
pub fn prune(state: &AbsPath, written: u64) {
    let store = BaseStore::new(state);
    let sizes = store::names_in(&store.dir).filter_map(|name| Some(store.dir.join(name).metadata().ok()?.len()));
    let is_due = written > SMALL_PACK_BYTES
        || (written > 0 && sizes.filter(|&size| size <= SMALL_PACK_BYTES).count() > MAX_SMALL_PACKS);
    if is_due && let Some(needed) = needed_hashes(state) {
        // A later run tries again.
        let _ = repack(&store, needed);
    }
}

/// Returns the hashes in each baseline, and those that undoing the latest pulls would put back into one. Returns `None`
/// if a baseline cannot be read this time.
fn needed_hashes(state: &AbsPath) -> Option<HashSet<Hash>> {
    let mut needed = HashSet::new();
    for file in store::baseline_files(state) {
        match store::load::<Baseline>(&file) {
            Ok(baseline) => {
                needed.extend(baseline.iter().flat_map(|it| &it.items).filter_map(|item| item.state.hash()))
            }
            Err(StoreError::Content(_)) => {}
            Err(StoreError::Read(_)) => return None,
        }
    }
    let records = UndoJournal { state: state.clone() }.records().into_iter().take(MIN_KEPT);
    for recorded in records.filter_map(|dir| UndoJournal::load(&dir).ok()??.baseline) {
        needed.extend(recorded.items.iter().filter_map(|item| item.state.hash()));
    }
    Some(needed)
}

/// Copies what is `needed` of each pack that is small or mostly unneeded into one new pack, and removes those packs.
pub(super) fn repack(store: &BaseStore, mut needed: HashSet<Hash>) -> io::Result<()> {
    let is_worth_keeping = |pack: &BasePack| {
        let entries = || pack.index.0.iter();
        let size: u64 = entries().map(|entry| u64::from(entry.length)).sum();
        let live: u64 =
            entries().filter(|entry| needed.contains(&entry.hash)).map(|entry| u64::from(entry.length)).sum();
        size > SMALL_PACK_BYTES && live > size / 2
    };
    let loose: Vec<_> = store.packs().filter(|pack| !is_worth_keeping(pack)).collect();
    store.write_pack(|new| {
        for pack in &loose {
            let file = File::open(&pack.path)?;
            for entry in pack.index.0.iter().filter(|entry| needed.remove(&entry.hash)) {
                new.add(entry.hash, &entry.frame(&file)?)?;
            }
        }
        Ok(())
    })?;
    staged::remove_stale_files(&store::open_dir(&store.dir)?);
    loose.iter().try_for_each(|pack| fs::remove_file(&pack.path))
}
