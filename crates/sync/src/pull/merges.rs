//! Merges the lines of the files that both sides have changed. The results wait in staging, and the plan picks from
//! them.

use std::collections::BTreeSet;

use boxhome_fs::RelPath;

use super::run::PullRun;
use crate::apply::default_mode;
use crate::bases::{self, BaseReader, BaseStore, FileVersionAt};
use crate::git::{EXECUTABLE_MODE, GitEntries, GitEntry, Repo, unless_refused};
use crate::listing::{self, SyncSide};
use crate::messages::PathState;
use crate::observe::{LostLines, attributes, committed_entries};
use crate::plan::{LineMerge, PushedWork, RepoPullPlan, repo_at};
use crate::text::{self, MAX_TEXT_BYTES};
use crate::{IoContext, Result, scan, tree};

/// The three versions of a file, which all differ.
struct BothChanged<'b> {
    path: &'b RelPath,
    base: PathState,
    ours: PathState,
    theirs: PathState,
}

impl BothChanged<'_> {
    /// The mode of the merged file. The executable bit is that of the side that has changed it.
    fn mode(&self) -> u16 {
        let has_ours_changed = self.ours.is_executable() != self.base.is_executable();
        default_mode(if has_ours_changed { self.ours.is_executable() } else { self.theirs.is_executable() })
    }

    /// Whether the box has brought no content that the host lacks, so that only its executable bit counts.
    fn is_only_mode(&self) -> bool {
        self.theirs.has_same_content(&self.base) || self.theirs.has_same_content(&self.ours)
    }
}

/// The text that a merge takes for the common ancestor.
enum MergeBase {
    /// The baseline's version.
    Shared(PushedWork),
    /// What git had before the host's pushed work, which the box has thrown away.
    BeforeWork(Vec<u8>),
    /// None will do, since the box has reset its tree and has written something else where the pushed work was.
    Overwritten,
}

impl PullRun<'_, '_> {
    /// Merges each of `paths` that can be, and records the results in `self.merges`.
    pub(super) fn merge_files(
        &mut self,
        paths: BTreeSet<&RelPath>,
        remote: &SyncSide,
        plans: &[RepoPullPlan],
    ) -> Result<()> {
        let is_merged = |path: &&RelPath| repo_at(plans, path).is_none_or(|plan| plan.compares(path));
        let changed = paths.into_iter().filter(is_merged).filter_map(|path| self.both_changed(path, remote));
        let changed: Vec<_> = changed.collect();
        let last_shared = |repo: &Repo<'_>| self.pair.baseline.repo(&repo.history.path)?.box_commit.as_ref();
        let committed = committed_entries(&self.workspace.repos, changed.iter().map(|file| file.path), last_shared);
        let committed = unless_refused(committed)?.unwrap_or_default();

        // An executable bit that was pushed uncommitted, and that the box has reset, leaves the file a conflict.
        let drops_pushed_mode = |file: &BothChanged<'_>| {
            let is_committed = |entry: &GitEntry| (entry.mode == EXECUTABLE_MODE) == file.theirs.is_executable();
            file.theirs.is_executable() != file.base.is_executable()
                && committed.get(file.path).is_some_and(is_committed)
                && !self.pair.baseline.from_box.contains(file.path)
        };
        let changed = changed.into_iter().filter(|file| !drops_pushed_mode(file));
        let (modes, mut texts): (Vec<_>, Vec<_>) = changed.partition(BothChanged::is_only_mode);
        modes.iter().try_for_each(|file| self.merge_mode(file))?;

        texts.retain(|file| [&file.base, &file.ours, &file.theirs].iter().all(|state| state.size() <= MAX_TEXT_BYTES));
        let forbidden = attributes::unmergeable(&self.workspace, &Vec::from_iter(texts.iter().map(|file| file.path)))?;
        texts.retain(|file| !forbidden.contains(file.path));
        let wanted: Vec<_> = texts.iter().map(|file| FileVersionAt { path: file.path, state: &file.base }).collect();
        let mut files = texts.iter();
        for batch in bases::batches(&wanted) {
            let (repos, baseline) = (&self.workspace.repos, &self.pair.baseline);
            let bases = BaseReader { store: BaseStore::new(&self.host.state), repos, baseline }.read(batch)?;
            for file in files.by_ref().take(batch.len()) {
                let Some(base) = file.base.hash().and_then(|hash| bases.get(&hash)) else { continue };
                let has_reset = repo_at(plans, file.path).is_some_and(|plan| plan.has_reset);
                self.merge_text(file, base, &committed, has_reset)?;
            }
        }
        Ok(())
    }

    fn both_changed<'p>(&self, path: &'p RelPath, remote: &SyncSide) -> Option<BothChanged<'p>> {
        let file = |state: Option<&PathState>| state.filter(|state| state.hash().is_some()).cloned();
        let base = file(listing::find(&self.pair.baseline.items, path))?;
        let (ours, theirs) = (file(self.workspace.tree.side.get(path))?, file(remote.get(path))?);
        let all_differ = base != ours && base != theirs && ours != theirs;
        (all_differ && self.staging.slot(path, &theirs).is_some()).then_some(BothChanged { path, base, ours, theirs })
    }

    /// Gives the host's content the merged executable bit.
    fn merge_mode(&mut self, file: &BothChanged<'_>) -> Result<()> {
        let Ok(content) = self.workspace.tree.open_listed(file.path) else { return Ok(()) };
        let state = self.staging.add(file.path, file.mode(), content).context("merge", &self.shown.join(file.path))?;
        if state.has_same_content(&file.ours) {
            self.merges.insert(file.path.clone(), LineMerge { state, pushed_work: PushedWork::Kept });
        }
        Ok(())
    }

    fn merge_text(
        &mut self,
        file: &BothChanged<'_>,
        base: &[u8],
        committed: &GitEntries,
        has_reset: bool,
    ) -> Result<()> {
        let path = file.path;
        let ours = self.workspace.tree.read_text(path, &file.ours);
        let theirs = tree::read_text(&file.theirs, || self.staging.open(path, &file.theirs));
        let Some((ours, theirs)) = ours.zip(theirs) else { return Ok(()) };
        let (merged, pushed_work) = match self.merge_base(path, [base, &theirs], committed.get(path), has_reset)? {
            MergeBase::Shared(pushed_work) => (text::merge(base, &ours, &theirs), pushed_work),
            MergeBase::BeforeWork(earlier) => (text::merge(&earlier, &ours, &theirs), PushedWork::Discarded),
            MergeBase::Overwritten => return Ok(()),
        };
        if let Some(merged) = merged {
            let state = self.staging.add(path, file.mode(), &merged[..]).context("merge", &self.shown.join(path))?;
            self.merges.insert(path.clone(), LineMerge { state, pushed_work });
        }
        Ok(())
    }

    /// Chooses the ancestor for a merge. If the baseline has uncommitted work that the box has thrown away, a merge
    /// with the baseline would take that for the box's edit, and remove the work here too.
    fn merge_base(
        &self,
        path: &RelPath,
        [base, theirs]: [&[u8]; 2],
        committed: Option<&GitEntry>,
        has_reset: bool,
    ) -> Result<MergeBase> {
        let Some((repo, inside)) = scan::repo_of(&self.workspace.repos, path) else {
            return Ok(MergeBase::Shared(PushedWork::Kept));
        };
        let baseline = &self.pair.baseline;
        if baseline.from_box.contains(path) || bases::is_blob(committed, base) {
            return Ok(MergeBase::Shared(PushedWork::Absent));
        }
        let staged = baseline.repo(&repo.history.path).and_then(|base| base.staged.get(&inside)?.as_ref());
        let mut is_overwritten = false;
        for (at, entry) in [committed].into_iter().chain(staged.map(Some)).enumerate() {
            let blob = entry.map(|entry| unless_refused(repo.blob(&entry.oid, MAX_TEXT_BYTES))).transpose()?;
            let Some(mut earlier) = blob.map_or(Some(Vec::new()), Option::flatten) else { continue };
            if !earlier.contains(&b'\r') && base.contains(&b'\r') && theirs.contains(&b'\r') {
                earlier = text::with_crlf(&earlier);
            }
            match LostLines::of(&earlier, base, theirs) {
                _ if earlier == base && at == 0 => return Ok(MergeBase::Shared(PushedWork::Absent)),
                loss if earlier == theirs || loss == Some(LostLines::All) => return Ok(MergeBase::BeforeWork(earlier)),
                loss => is_overwritten |= has_reset && loss.is_some(),
            }
        }
        Ok(if is_overwritten { MergeBase::Overwritten } else { MergeBase::Shared(PushedWork::Kept) })
    }
}
