//! Finds the files whose attributes forbid merging their lines.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, RelPath};
use gix_glob::pattern::Case;
use gix_glob::wildmatch;

use crate::Result;
use crate::git::{MAX_IGNORE_BYTES, filters};
use crate::scan::{self, Workspace};

/// Whether git's merge driver of this name gives what the merge of lines gives, wherever that has no conflict.
fn is_text_driver(name: &[u8]) -> bool {
    matches!(name, b"set" | b"text" | b"union")
}

/// Returns those of `paths` that git would not merge as text, and those that it encrypts. Of an encrypted file the box
/// has the ciphertext and the host the plaintext.
pub fn unmergeable(workspace: &Workspace<'_>, paths: &[&RelPath]) -> Result<BTreeSet<RelPath>> {
    let (repos, mut found) = (&workspace.repos, BTreeSet::new());
    for repo in repos {
        let own = paths.iter().filter_map(|path| scan::repo_of(repos, path)).filter(|(other, _)| other.top == repo.top);
        let own: Vec<_> = own.map(|(_, inside)| inside).collect();
        let by_default = repo.setting("merge.default").is_none_or(is_text_driver);
        for (inside, name, value) in repo.attribute_values(&["merge", "filter"], &own)? {
            let allows = match (&name[..], &value[..]) {
                ("merge", "unspecified") => by_default,
                ("merge", driver) => is_text_driver(driver.as_bytes()),
                (_, filter) => !filters::encrypts(filter),
            };
            found.extend((!allows).then(|| repo.history.path.join(&inside)));
        }
    }
    let top = workspace.enclosing.as_ref().map_or(&workspace.tree.path, |repo| &repo.top);
    for &path in paths.iter().filter(|path| scan::repo_of(repos, path).is_none()) {
        let file = workspace.tree.path.join(path);
        let dirs = std::iter::successors(file.parent(), AbsPath::parent).take_while(|dir| dir.starts_with(top));
        let verdict = |dir: AbsPath| {
            let text = resolve::read_file(workspace.endpoint.view, &dir.join(".gitattributes"), MAX_IGNORE_BYTES)?;
            allows_merge(&text, file.strip_prefix(&dir).ok()?.as_os_str().as_bytes())
        };
        found.extend((dirs.filter_map(verdict).next() == Some(false)).then(|| path.clone()));
    }
    Ok(found)
}

/// Evaluates a `.gitattributes` for a directory without git. Returns `None` if it says nothing about merging `path`.
pub(super) fn allows_merge(text: &[u8], path: &[u8]) -> Option<bool> {
    let name = path.iter().rposition(|&byte| byte == b'/').map(|slash| slash + 1);
    let of_attribute = |word: &[u8]| match word {
        b"binary" | b"-merge" => Some(false),
        b"merge" | b"!merge" => Some(true),
        _ => word.strip_prefix(b"merge=").map(is_text_driver),
    };
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    text.rsplit(|&byte| byte == b'\n').find_map(|line| {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let pattern = gix_glob::parse(words.next().filter(|word| !word.starts_with(b"#"))?)?;
        let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        let is_match = pattern.matches_repo_relative_path(path.into(), name, Some(false), Case::Sensitive, mode);
        words.rev().find_map(of_attribute).filter(|_| is_match)
    })
}
