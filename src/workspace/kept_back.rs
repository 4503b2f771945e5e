//! What the host keeps back from every box, whatever a box does to ignore files or to the index.
//!
//! A pull can change `.gitignore` files and make git track new names. Both would widen what the next push sends. So
//! before a pull applies anything, it stores the rules that it loosens and the ignored names that it tracks. A push
//! goes on treating those paths as ignored, until the user releases them with `--include` or `git add`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::ignores::{Matcher, RuleTexts};
use super::lock::Lock;
use super::store::{self, Stored};
use crate::model::entry::RelPath;
use crate::model::error::{Error, ErrorCode};
use crate::model::name::AbsPath;

const FILE_NAME: &str = "kept-back";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeptBack {
    /// The names that a box has committed although the host ignored them.
    pub names: BTreeSet<RelPath>,
    pub loosenings: Vec<Loosening>,
}

/// The host's rules before and after a change by a box.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loosening {
    pub before: RuleTexts,
    pub after: RuleTexts,
}

impl Stored for KeptBack {
    const KIND: &str = "kept-back";
    const VERSION: u32 = 1;
}

impl KeptBack {
    pub fn load(state: &AbsPath) -> Result<Self, Error> {
        let file = state.join(FILE_NAME);
        store::load(&file).map(Option::unwrap_or_default).map_err(|why| {
            ErrorCode::Io.because(format!(
                "cannot use {file}, since {}. It lists ignored files that a box has tried to un-ignore; see with \
                 `git status` that nothing private shows, delete it, and run this again",
                why.reason()
            ))
        })
    }

    /// Changes the stored list. Pulls to different branches run side by side, so it has a lock of its own.
    pub fn edit(state: &AbsPath, workspace: &AbsPath, edit: impl FnOnce(&mut Self)) -> Result<(), Error> {
        let _lock = Lock::in_state(state, FILE_NAME, workspace, None)?;
        let old = Self::load(state)?;
        let mut new = old.clone();
        edit(&mut new);
        if new == old { Ok(()) } else { store::save(&state.join(FILE_NAME), &new) }
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.loosenings.is_empty()
    }

    /// Notes that a box changes the rules from `before` to `after`, unless that only ignores more.
    pub fn add_rules(&mut self, before: &RuleTexts, after: RuleTexts) {
        if before.may_loosen_into(&after) {
            let loosening = Loosening { before: before.clone(), after };
            self.extend(Self { loosenings: vec![loosening], ..Self::default() });
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.names.extend(other.names);
        for loosening in other.loosenings {
            if !self.loosenings.contains(&loosening) {
                self.loosenings.push(loosening);
            }
        }
    }

    /// Returns a test for whether a path is no longer ignored only because a box changed the rules.
    pub fn loosened(&self, workspace: &AbsPath) -> impl FnMut(&RelPath, bool) -> bool + use<> {
        let compile = |one: &Loosening| (Matcher::new(workspace, &one.before), Matcher::new(workspace, &one.after));
        let mut matchers: Vec<_> = self.loosenings.iter().map(compile).collect();
        move |path, is_directory| {
            matchers
                .iter_mut()
                .any(|(before, after)| before.ignores(path, is_directory) && !after.ignores(path, is_directory))
        }
    }
}
