//! The start of a push or pull on the host: locks the workspace, lists both sides, and loads their baseline.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;
use std::{fs, thread};

use boxhome_copy::{Connect, Problem, ProblemLog, io_error};
use boxhome_fs::{AbsPath, ErrorCode, Fault, RelPath, sanitize, text};
use boxhome_protocol::Client;

use crate::baseline::{Baseline, BaselineIdentity, PushIntent, RepoBase};
use crate::git::Git;
use crate::journal::{UndoJournal, creation_time};
use crate::listing::{self, MAX_FILE_BYTES, SyncSide};
use crate::lock::WorkspaceLock;
use crate::messages::{BoxRepo, MAX_STASHES, Pairing, PathState, SyncItem, WorkspaceInfo};
use crate::pending::PendingStore;
use crate::plan::push_refs;
use crate::scan::{self, Workspace};
use crate::scratch::GitScratch;
use crate::store::{self, StoreError};
use crate::tree::{self, WorkTree};
use crate::{Filter, Result};

/// Hashing this many bytes again is faster than storing a large listing.
const MAX_UNSAVED_BYTES: u64 = 1 << 20;
/// The name of the lock that a run holds if it changes the tree or a baseline.
const TREE_LOCK: &str = "tree";

/// The box and the directory that a push or pull is aimed at.
#[derive(Clone, Copy)]
pub struct SyncTarget<'t> {
    pub name: &'t str,
    /// The directory in the box, as the user typed it.
    pub operand: &'t Path,
    /// When `--timeout` runs out.
    pub deadline: Option<Instant>,
}

impl SyncTarget<'_> {
    /// Returns the box's name in a form that can be part of a file name or a ref name.
    pub fn label(&self) -> String {
        let keep = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
        self.name.chars().map(keep).take(64).collect()
    }
}

/// The host's workspace, locked for the length of one run.
pub struct HostWorkspace<'a> {
    pub git: &'a Git<'a>,
    pub path: AbsPath,
    /// The directory in which boxhome stores the state of this workspace.
    pub state: AbsPath,
    pub journal: UndoJournal,
    pub deadline: Option<Instant>,
    pub scratch: GitScratch,
    /// The workspace's lock. A dry run does not take it.
    _lock: Option<WorkspaceLock>,
}

/// The connection to the box, and the listing that the box has sent.
pub struct Remote {
    pub client: Box<Client>,
    pub info: WorkspaceInfo,
    pub side: SyncSide,
    /// Faults for the entries that the box could not list.
    pub faults: Vec<Fault>,
}

impl<'a> HostWorkspace<'a> {
    /// Waits for other runs on the workspace, and recovers the journal of a pull that was killed.
    pub fn open(git: &'a Git<'a>, path: AbsPath, deadline: Option<Instant>) -> Result<Self> {
        let host = Self::open_with_lock(git, path, TREE_LOCK, deadline)?;
        if !git.endpoint.dry_run {
            host.journal.recover(git, &host.path)?;
        }
        Ok(host)
    }

    /// Opens the workspace under the lock `lock_name`. A run that changes no file and no baseline may choose its own.
    pub fn open_with_lock(git: &'a Git<'a>, path: AbsPath, lock_name: &str, deadline: Option<Instant>) -> Result<Self> {
        let (state, is_real) = (store::dir_for(git.endpoint, &path)?, !git.endpoint.dry_run);
        let _lock = is_real.then(|| WorkspaceLock::in_state(&state, lock_name, &path, deadline)).transpose()?;
        let scratch = GitScratch::new(git.endpoint, &state, lock_name);
        let journal = UndoJournal { state: state.clone() };
        Ok(Self { git, scratch, journal, path, state, deadline, _lock })
    }

    fn list(&self, filter: &Filter) -> Result<Workspace<'a>> {
        let _lock = WorkspaceLock::for_listing(&self.path, self.git.endpoint.dry_run, self.deadline)?;
        let cache = store::load(&self.state.join("listing")).ok().flatten().unwrap_or_default();
        scan::scan(self.git, &self.path, cache, filter)
    }

    /// Lists both sides concurrently. A failure of the box is returned in [`BothListings::remote`].
    pub fn list_both<M>(&self, filter: &Filter, connect: Connect<'_, M>, message: M) -> Result<BothListings<'a>> {
        thread::scope(|scope| {
            let no_thread =
                |error| ErrorCode::Io.retryable_error(format!("cannot start a thread: {}", text::error_reason(&error)));
            let listing = thread::Builder::new().spawn_scoped(scope, || self.list(filter)).map_err(no_thread)?;
            let remote = Remote::connect(connect, message);
            let workspace = listing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok(BothListings { workspace, remote })
        })
    }

    pub fn save_cache(&self, tree: &mut WorkTree) {
        if !self.git.endpoint.dry_run {
            self.refresh_cache(tree);
        }
    }

    /// Stores the hashes of the host's files if that saves the next run time. It creates no state directory.
    pub fn refresh_cache(&self, tree: &mut WorkTree) {
        if tree.unsaved > MAX_UNSAVED_BYTES && self.state.exists() {
            // If the cache cannot be stored, the next run only has more to hash.
            let _ = tree.with_cache(None, |cache| store::save(&self.state.join("listing"), cache));
        }
    }
}

pub struct BothListings<'a> {
    pub workspace: Workspace<'a>,
    pub remote: Result<Remote>,
}

impl Remote {
    fn connect<M>(connect: Connect<'_, M>, message: M) -> Result<Self> {
        let mut client = connect(message)?;
        let channel = &mut client.channel;
        let mut info: WorkspaceInfo = channel.receive_message()?;
        let (items, mut faults) = (channel.receive_list()?, channel.receive_faults()?);
        for repository in &mut info.repositories {
            repository.git_error.iter_mut().for_each(sanitize);
            repository.stashes.truncate(MAX_STASHES);
        }
        info.repositories.sort_by(|a, b| a.history.path.cmp(&b.history.path));
        info.repositories.dedup_by(|a, b| a.history.path == b.history.path);
        let mut items = listing::into_tree(items).map_err(|why| channel.protocol_error(why))?;
        let mut problems = ProblemLog::default();
        for item in items.iter_mut().filter(|item| item.state.size() > MAX_FILE_BYTES) {
            problems.add(Problem::ReadFailed(tree::too_large()), info.dir.join(&item.path));
            item.state = PathState::Unknown;
        }
        faults.extend(problems.faults());
        let (ignores_case, databases) = (info.ignores_case, std::mem::take(&mut info.databases));
        Ok(Self { client, info, side: SyncSide { items, ignores_case, databases, ..SyncSide::default() }, faults })
    }

    pub fn repository(&self, path: &RelPath) -> Option<&BoxRepo> {
        self.info.repositories.iter().find(|repo| repo.history.path == *path)
    }
}

pub enum NoBaseline {
    Missing,
    Unusable(String),
}

/// The host's directory and one box's directory as a pair: their baseline, and the file that stores it.
pub struct SyncPair {
    pub baseline: Baseline,
    pub file: AbsPath,
    pub no_baseline: Option<NoBaseline>,
    /// If the box has replaced its workspace with a new clone, the items of the old workspace's baseline.
    pub before_clone: Vec<SyncItem>,
    /// The paths whose baseline was taken from the commit of the box's clone.
    pub as_cloned: BTreeSet<RelPath>,
    /// Whether the baseline differs from its file.
    pub is_changed: bool,
    /// Whether the baseline includes the stored [`PushIntent`], which can be removed once the baseline is saved.
    pub has_intent: bool,
}

impl SyncPair {
    /// Loads the baseline for a box that has sent its listing.
    pub fn load(state: &AbsPath, ours: &Workspace<'_>, target: SyncTarget<'_>, remote: &Remote) -> Result<Self> {
        let info = &remote.info;
        let key = store::key(&[target.name.as_bytes(), info.dir.as_os_str().as_bytes()]);
        let mut pair = Self::new(state.join(format!("{key}.baseline")), Baseline::default());
        match store::load::<Baseline>(&pair.file) {
            Ok(Some(stored)) => pair.adopt_stored(stored, ours, remote)?,
            Ok(None) => pair.no_baseline = Some(NoBaseline::Missing),
            Err(StoreError::Content(why)) => pair.no_baseline = Some(NoBaseline::Unusable(why.into())),
            Err(StoreError::Read(error)) => return Err(io_error("read", &pair.file, &error)),
        }
        if info.pairing.is_none() {
            pair.adopt_clones(ours, remote)?;
        }
        let identity = BaselineIdentity {
            box_name: target.name.to_string(),
            operand: target.operand.as_os_str().as_bytes().into(),
            dir: Some(info.dir.clone()),
            created: creation_time(&ours.tree.path),
            pairing: pair.baseline.identity.pairing,
        };
        pair.is_changed |= pair.no_baseline.is_some() || pair.baseline.identity != identity;
        pair.baseline.identity = identity;
        Ok(pair.without_rejected())
    }

    /// Uses a stored baseline if both directories are still the ones that it was made for.
    fn adopt_stored(&mut self, stored: Baseline, ours: &Workspace<'_>, remote: &Remote) -> Result<()> {
        // An empty directory is taken to have been recreated, and not as a request to delete everything.
        let is_emptied = |items: &[SyncItem], has_git: bool| items.is_empty() && !has_git && stored.items.len() > 1;
        let is_same_host = stored.identity.created == creation_time(&ours.tree.path)
            && !is_emptied(ours.tree.items(), !ours.repos.is_empty());
        let pairings = stored.identity.pairing.zip(remote.info.pairing);
        let is_same_box = pairings.is_some_and(|(then, now)| then.id == now.id && then.generation <= now.generation)
            && !is_emptied(&remote.side.items, !remote.info.repositories.is_empty());
        if is_same_host && is_same_box {
            self.baseline = stored;
            return self.recover_push(remote);
        }
        let why = "one side's directory is not the one that it was made for, or is an older copy";
        self.no_baseline = Some(NoBaseline::Unusable(why.into()));
        self.baseline = if is_same_host { stored.reset() } else { Baseline::default() };
        self.before_clone = if is_same_host && remote.info.pairing.is_none() { stored.items } else { Vec::new() };
        Ok(())
    }

    /// Finds the baseline for an unreachable box, by the name and the directory that the user typed.
    pub fn find(host: &HostWorkspace<'_>, target: SyncTarget<'_>) -> Option<Self> {
        store::baseline_files(&host.state).find_map(|file| {
            let baseline: Baseline = store::load(&file).ok()??;
            let BaselineIdentity { box_name, operand, dir, created, .. } = &baseline.identity;
            let is_named = operand == target.operand.as_os_str().as_bytes() || dir.as_deref() == Some(target.operand);
            let is_match = is_named && box_name == target.name && *created == creation_time(&host.path);
            is_match.then(|| Self::new(file, baseline).without_rejected())
        })
    }

    fn new(file: AbsPath, baseline: Baseline) -> Self {
        Self {
            baseline,
            file,
            no_baseline: None,
            before_clone: Default::default(),
            as_cloned: Default::default(),
            is_changed: false,
            has_intent: false,
        }
    }

    /// Drops each orphaned pending change whose stored file is gone. Deleting that file is how the user rejects it.
    fn without_rejected(mut self) -> Self {
        let store = self.pending_store();
        self.baseline.pending.retain(|entry| !entry.is_orphan || store.file(entry).is_none_or(|file| file.exists()));
        self
    }

    pub fn pending_store(&self) -> PendingStore {
        PendingStore(AbsPath::root().join(self.file.with_extension("pending")))
    }

    pub fn intent_file(&self) -> AbsPath {
        AbsPath::root().join(self.file.with_extension("intent"))
    }

    fn recover_push(&mut self, remote: &Remote) -> Result<()> {
        self.has_intent = true;
        let file = self.intent_file();
        let intent = match store::load::<PushIntent>(&file) {
            Ok(None) => return Ok(()),
            Ok(Some(intent)) => intent,
            Err(StoreError::Read(error)) => return Err(io_error("read", &file, &error)),
            // Without the intent, there is no way to tell which files that push wrote.
            Err(StoreError::Content(why)) => {
                self.no_baseline = Some(NoBaseline::Unusable(format!("{file} belongs to it, and {why}")));
                self.baseline = self.baseline.reset();
                return Ok(());
            }
        };
        if self.baseline.identity.pairing.is_some_and(|pairing| pairing.id == intent.pairing) {
            let histories: Vec<_> = remote.info.repositories.iter().map(|repo| &repo.history).collect();
            self.baseline.record_interrupted_push(intent, &remote.side.items, &histories);
        }
        self.is_changed = true;
        Ok(())
    }

    /// Takes the baseline from the commit of each clone in a box that has never been pushed to or pulled from.
    fn adopt_clones(&mut self, workspace: &Workspace<'_>, remote: &Remote) -> Result<()> {
        for BoxRepo { history, .. } in &remote.info.repositories {
            let Some(repo) = workspace.repo(&history.path) else { continue };
            if let Some(cloned) = repo.cloned_base(history, &workspace.tree.side, &remote.side)? {
                self.as_cloned.extend(cloned.items.iter().map(|(path, _)| path.clone()));
                listing::amend_items(&mut self.baseline.items, cloned.items);
                self.baseline.set_repo(RepoBase::new(cloned.history));
            }
        }
        Ok(())
    }

    /// Prepares a push from a host that has moved on, to a box whose checkout a pull could not merge. If the host has
    /// the box's commit, that commit becomes the baseline, so that only the box's later changes can conflict.
    pub fn adopt_checkouts(&mut self, workspace: &Workspace<'_>, remote: &Remote) -> Result<()> {
        for BoxRepo { history, .. } in &remote.info.repositories {
            let Some(repo) = workspace.repo(&history.path) else { continue };
            let Some(base) = self.baseline.repo(&history.path) else { continue };
            let seen = base.unmerged_head.as_ref().map(|(head, commit)| (head, Some(commit)));
            if seen != Some(history.checkout()) || push_refs::is_checked_out_as(&repo.history, &base.history) {
                continue;
            }
            let Some(cloned) = repo.cloned_base(history, &workspace.tree.side, &remote.side)? else { continue };
            let mut base = base.clone();
            base.history.refs.extend(cloned.history.refs);
            (base.history.head, base.history.index) = (cloned.history.head, cloned.history.index);
            (base.box_commit, base.unmerged_head) = (history.commit().cloned(), None);
            // A path that the box's commit does not have was not deleted by the box.
            let own = listing::below(&self.baseline.items, &history.path).iter().map(|item| &item.path);
            let absent = own.filter(|path| remote.side.get(path).is_none() && !cloned.tracked.contains(path));
            let updates: Vec<_> = absent.map(|path| (path.clone(), None)).chain(cloned.items).collect();
            listing::amend_items(&mut self.baseline.items, updates);
            self.baseline.set_repo(base);
            self.is_changed = true;
        }
        Ok(())
    }

    /// Returns the repositories that both sides had, and whose directory is now empty on `side`.
    pub fn unpopulated(&self, side: &SyncSide, is_repository: impl Fn(&RelPath) -> bool) -> Vec<RelPath> {
        let paths = self.baseline.repos.iter().map(|repo| &repo.history.path);
        let dirs = paths.filter(|path| listing::find(&side.items, path) == Some(&PathState::Dir));
        dirs.filter(|path| !is_repository(path) && listing::below(&side.items, path).is_empty()).cloned().collect()
    }

    pub fn set_pairing(&mut self, pairing: Option<Pairing>) {
        self.is_changed |= self.baseline.identity.pairing != pairing;
        self.baseline.identity.pairing = pairing;
    }

    /// Stores the baseline if it has changed, and then removes the push intent that it includes.
    pub fn save(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_changed) {
            store::save(&self.file, &self.baseline)?;
            if self.has_intent {
                // If the intent cannot be removed, the next run records it again, which changes nothing.
                let _ = fs::remove_file(self.intent_file());
            }
        }
        Ok(())
    }
}
