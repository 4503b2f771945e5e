//! Questions about a repository's objects.

use std::collections::BTreeSet;

use super::{Repo, lines, listed};
use crate::model::error::Error;
use crate::wire::workspace::Oid;

impl Repo<'_> {
    /// Those that it has.
    pub fn known<'o>(&self, oids: impl IntoIterator<Item = &'o Oid>) -> Result<BTreeSet<Oid>, Error> {
        let tips: BTreeSet<_> = self.history.tips().collect();
        let (sure, doubtful): (BTreeSet<_>, BTreeSet<_>) = oids.into_iter().partition(|oid| tips.contains(oid));
        let found = match doubtful.is_empty() {
            true => Vec::new(),
            false => lines(&self.git(&["cat-file", "--batch-check=%(objectname)"])?.output(&listed("", doubtful))?),
        };
        Ok(sure.into_iter().cloned().chain(found).collect())
    }

    /// False too where it lacks one of them.
    pub fn is_ancestor(&self, old: &Oid, new: &Oid) -> bool {
        let ask = || self.git(&["merge-base", "--is-ancestor", old.as_str(), new.as_str()])?.output(b"");
        old == new || ask().is_ok()
    }

    /// Fails unless it has all that these lead to.
    pub fn check_whole<'o>(&self, tips: impl IntoIterator<Item = &'o Oid>) -> Result<(), Error> {
        match listed("", tips) {
            none if none.is_empty() => Ok(()),
            tips => {
                self.git(&["rev-list", "--objects", "--quiet", "--stdin", "--not", "--all"])?.output(&tips).map(drop)
            }
        }
    }
}
