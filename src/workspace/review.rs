//! What a pull has brought that could act on the host before anyone has read it in a diff.

use super::items::{self, content};
use super::scan::{self, Filter};
use super::tree::Tree;
use crate::model::code::Code;
use crate::model::entry::RelPath;
use crate::model::error::Error;
use crate::model::fault::{Advice, Fault};
use crate::model::name::{AbsPath, escape};
use crate::model::text;
use crate::tree::case;
use crate::wire::workspace::{Change, Fate};

const MOST_NAMED: usize = 5;
/// An agent, a shell or an editor that is opened in a folder may run what these say.
const SETTINGS: [&str; 9] =
    [".claude", ".codex", ".envrc", ".gemini", ".mcp.json", ".opencode", ".vscode", "opencode.json", "opencode.jsonc"];

/// One finding for all of `paths`, if there are any.
fn finding(here: &AbsPath, paths: &[&RelPath], what: &str, [why, advice]: [&str; 2]) -> Option<Fault> {
    let first = here.join(paths.first()?);
    let names: Vec<_> = paths.iter().take(MOST_NAMED).map(|path| text::shortened(escape(path.as_ref()))).collect();
    let more = if paths.len() > names.len() { format!(" and {} more", paths.len() - names.len()) } else { "".into() };
    let what = format!("{what} {}{more}", names.join(", "));
    Some(Fault::warning(Code::NeedsReview, &first, what, why.into(), Advice::for_user(advice)))
}

fn is_written(change: &Change) -> bool {
    change.beside.is_none() && content(change.to.as_ref()).is_some()
}

pub fn of_settings(here: &AbsPath, changes: &[Change]) -> Option<Fault> {
    let is_setting = |path: &&RelPath| case::folded(path).split('/').any(|name| SETTINGS.contains(&name));
    let paths: Vec<_> = changes.iter().filter(|one| is_written(one)).map(|one| &one.path).filter(is_setting).collect();
    let why = "an agent, a shell or an editor that you start here may run what such a file says";
    finding(here, &paths, "the box has changed", [why, "read it before you resume the conversation"])
}

/// What a pull has done that bears on what git ignores.
pub struct Arrivals {
    /// The files and links that are new here, in order.
    added: Vec<RelPath>,
    has_new_rules: bool,
}

impl Arrivals {
    pub fn of(changes: &[Change], fates: &[Fate]) -> Self {
        let done = || changes.iter().zip(fates).filter(|(_, fate)| matches!(fate, Fate::Done | Fate::Newer(_)));
        let added = done().filter(|(change, _)| is_written(change) && content(change.from.as_ref()).is_none());
        Self {
            added: added.map(|(change, _)| change.path.clone()).collect(),
            has_new_rules: done().any(|(change, _)| case::folded(&change.path).ends_with(".gitignore")),
        }
    }

    pub fn may_hide(&self) -> bool {
        self.has_new_rules || !self.added.is_empty()
    }

    /// Lists the tree again, for new files that git does not show, and for the host's own that it has begun to show.
    pub fn of_ignores(
        &self,
        before: Tree<'_>,
        filter: &Filter,
        (here, began): (&AbsPath, i64),
    ) -> Result<Vec<Fault>, Error> {
        let known = before.items().to_vec();
        let mut after = scan::scan(before.site, before.path, before.memory, filter)?;
        let hidden: Vec<_> = self.added.iter().filter(|path| items::find(after.items(), path).is_none()).collect();
        let mut shown: Vec<_> = items::pairs(&known, after.items())
            .filter(|&(_, was, is)| was.is_none() && content(is).is_some())
            .map(|(path, ..)| path.clone())
            .collect();
        shown.retain(|path| after.peek(path).is_ok_and(|inode| inode.changed < began));
        let unseen = ["git ignores it here, so no diff shows it", "read it or delete it before you run anything here"];
        let unguarded = [
            "the box has changed a .gitignore, or committed that name, so a push would send your file",
            "if it is private, undo that change, or push with --exclude",
        ];
        let shown: Vec<_> = shown.iter().collect();
        let findings = [
            finding(here, &hidden, "the box has added", unseen),
            finding(here, &shown, "git no longer ignores", unguarded),
        ];
        Ok(findings.into_iter().flatten().collect())
    }
}
