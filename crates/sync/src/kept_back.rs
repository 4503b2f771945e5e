//! The ignored files that the host never sends to a box, whatever a box does to ignore files or to the index.
//!
//! A pull can change `.gitignore` files and make git track new names. Both would widen what the next push sends. So
//! before a pull applies anything, it stores the rules that it loosens and the ignored names that it tracks. A push
//! keeps treating those paths as ignored until the user releases them with `--include` or `git add`.
//!
//! The list is stored in the git directory, so it moves with the project and applies to a push of any part of it.

use std::collections::BTreeSet;
use std::iter;
use std::path::Path;

use boxhome_fs::{AbsPath, ErrorCode, RelPath};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::git::Repo;
use crate::ignores::{IgnoreMatcher, RuleTexts};
use crate::lock::WorkspaceLock;
use crate::session::HostWorkspace;
use crate::store::{self, Stored};

const FILE_NAME: &str = "kept-back";

/// The list of what is kept back. In its stored form, `/` stands for the top of the project.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeptBack {
    /// The paths that a box has committed although the host ignored them. Each covers everything below it.
    pub names: BTreeSet<AbsPath>,
    pub rule_changes: Vec<RuleChange>,
}

/// The host's ignore rules before and after a box changed them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleChange {
    pub before: RuleTexts,
    pub after: RuleTexts,
}

impl Stored for KeptBack {
    const KIND: &str = "kept-back";
    const VERSION: u32 = 1;
}

/// The directory that stores a list, and the top of the project that the list applies to.
struct ListLocation {
    dir: AbsPath,
    top: AbsPath,
}

impl ListLocation {
    /// Returns the location for each repository that contains the workspace, nearest first, then the state directory.
    fn all(host: &HostWorkspace<'_>) -> Vec<Self> {
        let upwards = iter::successors(Some(host.path.clone()), AbsPath::parent);
        let repos = upwards.filter_map(|top| Repo::locate(host.git, &top, RelPath::default()));
        let own = Self { dir: host.state.clone(), top: host.path.clone() };
        repos.map(|repo| Self::of(&repo)).chain([own]).collect()
    }

    fn of(repo: &Repo<'_>) -> Self {
        Self { dir: repo.common_dir.join("boxhome"), top: repo.top.clone() }
    }

    fn load(&self) -> Result<KeptBack> {
        let file = self.dir.join(FILE_NAME);
        let stored: Option<KeptBack> = store::load(&file).map_err(|why| {
            let advice = "see with `git status` that nothing private shows, delete it, and run this again";
            let what = "It lists ignored files that a box has tried to un-ignore";
            ErrorCode::Io.error(format!("cannot use {file}, since {}. {what}; {advice}", why.reason()))
        })?;
        Ok(stored.unwrap_or_default().relocated(&AbsPath::root(), &self.top))
    }

    /// Edits the stored list under a lock of its own, since pulls to different branches run concurrently.
    fn edit(&self, edit: impl FnOnce(&mut KeptBack)) -> Result<()> {
        let _lock = WorkspaceLock::in_state(&self.dir, FILE_NAME, &self.top, None)?;
        let old = self.load()?;
        let mut new = old.clone();
        edit(&mut new);
        if new == old {
            return Ok(());
        }
        store::save(&self.dir.join(FILE_NAME), &new.relocated(&self.top, &AbsPath::root()))
    }
}

impl KeptBack {
    /// Loads and merges every list that applies to a workspace. `repos` are the repositories in the workspace.
    pub fn load(host: &HostWorkspace<'_>, repos: &[Repo<'_>]) -> Result<Self> {
        let mut all = Self::default();
        for list in ListLocation::all(host).into_iter().chain(repos.iter().map(ListLocation::of)) {
            all.extend(list.load()?);
        }
        Ok(all)
    }

    /// Adds this list to the nearest stored list.
    pub fn store(self, host: &HostWorkspace<'_>) -> Result<()> {
        let nearest = ListLocation::all(host).into_iter().next().filter(|_| !self.is_empty());
        nearest.map_or(Ok(()), |list| list.edit(|stored| stored.extend(self)))
    }

    /// Removes `names` from every stored list.
    pub fn release(host: &HostWorkspace<'_>, repos: &[Repo<'_>], names: &BTreeSet<AbsPath>) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        for list in ListLocation::all(host).into_iter().chain(repos.iter().map(ListLocation::of)) {
            if !list.load()?.names.is_disjoint(names) {
                list.edit(|stored| stored.names.retain(|name| !names.contains(name)))?;
            }
        }
        Ok(())
    }

    /// Returns the list with its paths moved from below `from` to below `to`.
    fn relocated(self, from: &AbsPath, to: &AbsPath) -> Self {
        let moved = |path: &Path| Some(to.join(path.strip_prefix(from).ok()?));
        let move_text = |(dir, text): (AbsPath, _)| Some((moved(&dir)?, text));
        let texts = |texts: RuleTexts| RuleTexts(texts.0.into_iter().filter_map(move_text).collect());
        let change = |RuleChange { before, after }| RuleChange { before: texts(before), after: texts(after) };
        Self {
            names: self.names.iter().filter_map(|name| moved(name)).collect(),
            rule_changes: self.rule_changes.into_iter().map(change).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.rule_changes.is_empty()
    }

    /// Records that a box changes the rules from `before` to `after`, unless the change only ignores more.
    pub fn add_rules(&mut self, before: &RuleTexts, after: RuleTexts) {
        if before.may_loosen_into(&after) {
            self.extend(Self { rule_changes: vec![RuleChange { before: before.clone(), after }], ..Self::default() });
        }
    }

    fn extend(&mut self, other: Self) {
        self.names.extend(other.names);
        for change in other.rule_changes {
            if !self.rule_changes.contains(&change) {
                self.rule_changes.push(change);
            }
        }
    }

    /// Returns a predicate for whether a path is no longer ignored only because a box changed the rules.
    pub fn loosened(&self, workspace: &AbsPath) -> impl FnMut(&RelPath, bool) -> bool + use<> {
        let compile = |rules| IgnoreMatcher::new(workspace, rules);
        let changes = self.rule_changes.iter();
        let mut matchers: Vec<_> = changes.map(|change| (compile(&change.before), compile(&change.after))).collect();
        move |path, is_dir| matchers.iter_mut().any(|(was, is)| was.ignores(path, is_dir) && !is.ignores(path, is_dir))
    }
}
