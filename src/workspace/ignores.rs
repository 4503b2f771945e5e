//! What git ignores, worked out without git, which a box may lack.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustix::fs::OFlags;

use super::git::Repo;
use crate::access::trail;
use crate::model::name::AbsPath;
use crate::model::view::Kind;
use crate::transfer::site::Site;
use crate::tree::handle::Handle;

pub const MOST_BYTES: u64 = 4 << 20;

/// The rules that hold in one folder, the nearest file's first.
#[derive(Clone, Default)]
pub struct Ignores {
    rules: Option<Arc<(Gitignore, Ignores)>>,
    ignores_case: bool,
}

/// A folder's own `.gitignore`. To git, one that is a link has no rules.
pub fn read(folder: &Handle) -> io::Result<Vec<u8>> {
    let (mut text, file) = (Vec::new(), folder.child(c".gitignore")?);
    if file.inode().kind == Kind::File {
        file.reopen(OFlags::RDONLY)?.take(MOST_BYTES).read_to_end(&mut text)?;
    }
    Ok(text)
}

impl Ignores {
    /// The user's own, and a repository's.
    pub fn at_top(site: &Site<'_>, top: &AbsPath, repo: Option<&Repo<'_>>) -> Self {
        let usual = || site.place("git", "{config}/ignore").ok();
        let users = repo.and_then(|repo| repo.setting("core.excludesfile").map(|path| repo.path_in(top, path)));
        let files = users.or_else(usual).into_iter().chain(repo.map(|repo| repo.common.join("info/exclude")));
        let ignores_case = repo.and_then(|repo| repo.setting("core.ignorecase")) == Some(b"true");
        files.fold(Self { rules: None, ignores_case }, |rules, file| rules.with_file(site, top, &file))
    }

    /// For a folder that is no repository's top, and may lie in one. One that is itself ignored stands alone.
    pub fn from_above(site: &Site<'_>, folder: &AbsPath, around: Option<&Repo<'_>>) -> Self {
        let inherited = around.and_then(|repo| {
            let (mut rules, mut here) = (Self::at_top(site, &repo.top, Some(repo)), repo.top.clone());
            for name in folder.strip_prefix(&repo.top).ok()? {
                rules = rules.with_file(site, &here, &here.join(".gitignore"));
                here = Some(here.join(name)).filter(|below| !rules.has(below, true))?;
            }
            Some(rules)
        });
        inherited.unwrap_or_else(|| Self::at_top(site, folder, None))
    }

    fn with_file(self, site: &Site<'_>, top: &AbsPath, file: &AbsPath) -> Self {
        self.with(top, &trail::read(site.view, file, MOST_BYTES).unwrap_or_default())
    }

    pub fn with(self, top: &AbsPath, text: &[u8]) -> Self {
        let (mut builder, ignores_case) = (GitignoreBuilder::new(top), self.ignores_case);
        let _ = builder.case_insensitive(ignores_case);
        for line in String::from_utf8_lossy(text).trim_start_matches('\u{feff}').lines() {
            // To git a brace is a letter, and a line that is no pattern matches nothing.
            let literal = ["{", "}"].iter().fold(line.to_owned(), |line, brace| {
                line.replace(&format!("\\{brace}"), brace).replace(brace, &format!("\\{brace}"))
            });
            let _ = builder.add_line(None, &literal);
        }
        match builder.build() {
            Ok(rules) if !rules.is_empty() => Self { rules: Some(Arc::new((rules, self))), ignores_case },
            _ => self,
        }
    }

    pub fn has(&self, path: &Path, is_folder: bool) -> bool {
        let files = std::iter::successors(self.rules.as_deref(), |(_, above)| above.rules.as_deref());
        let decided = files.map(|(rules, _)| rules.matched(path, is_folder)).find(|found| !found.is_none());
        decided.is_some_and(|found| found.is_ignore())
    }
}
