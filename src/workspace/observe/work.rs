//! Finding the host's uncommitted work among the paths that a box has changed, and what the box has made of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read, Seek};

use crate::model::entry::{RelPath, Stamp};
use crate::model::error::Error;
use crate::model::view;
use crate::transfer::site::cannot;
use crate::wire::workspace::{Oid, State};
use crate::workspace::apply::staging::Staging;
use crate::workspace::git::index::{EXECUTABLE_MODE, Entry, FILE_MODE, SUBMODULE_MODE, SYMLINK_MODE};
use crate::workspace::git::objects::blob_name;
use crate::workspace::git::{Repo, lfs, unless_refused};
use crate::workspace::listing::Side;
use crate::workspace::plan::pull::{InBox, Uncommitted};
use crate::workspace::scan;
use crate::workspace::scratch::Scratch;
use crate::workspace::tree::Tree;

/// A larger file is not compared line by line.
pub const MAX_TEXT_BYTES: u64 = 8 << 20;

/// What the host's `HEAD` has at those of `paths` that lie in a repository.
pub fn committed<'p>(
    repos: &[Repo<'_>],
    paths: impl Iterator<Item = &'p RelPath>,
) -> Result<BTreeMap<RelPath, Entry>, Error> {
    let mut by_repo: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (repo, inside) in paths.filter_map(|path| scan::repo_of(repos, path)) {
        by_repo.entry(&repo.history.path).or_default().push(inside);
    }
    let mut entries = BTreeMap::new();
    for repo in repos {
        let Some((commit, mut paths)) = repo.history.commit().zip(by_repo.remove(&repo.history.path)) else { continue };
        paths.sort();
        let found = repo.tree_entries(commit, &paths)?.into_iter().filter(|(_, entry)| entry.mode != SUBMODULE_MODE);
        entries.extend(found.map(|(inside, entry)| (repo.history.path.join(&inside), entry)));
    }
    Ok(entries)
}

/// The entries that git could have made of one version of a path. There is none for no file.
struct Version {
    mode: u32,
    names: Vec<String>,
}

impl Version {
    fn of(repo: &Repo<'_>, state: Option<&State>, open: impl FnOnce() -> io::Result<File>) -> io::Result<Option<Self>> {
        let name = |content: &[u8]| blob_name(content, content.len() as u64, repo.is_sha256());
        let (size, is_executable) = match state {
            Some(&State::File { size, is_executable, .. }) => (size, is_executable),
            Some(State::Symlink(text)) => return Ok(Some(Self { mode: SYMLINK_MODE, names: vec![name(text)?] })),
            _ => return Ok(None),
        };
        let mut file = open()?;
        file.rewind()?;
        let mut names = vec![blob_name(&file, size, repo.is_sha256())?];
        if size <= MAX_TEXT_BYTES {
            let text = read_all(&mut file)?;
            let is_carriage_return = |at: usize| text[at] == b'\r' && text.get(at + 1) == Some(&b'\n');
            if (0..text.len()).any(is_carriage_return) {
                let unix: Vec<_> = (0..text.len()).filter(|&at| !is_carriage_return(at)).map(|at| text[at]).collect();
                names.push(name(&unix)?);
            }
        }
        if repo.uses_lfs() {
            file.rewind()?;
            names.push(name(lfs::pointer(&file, size)?.as_bytes())?);
        }
        Ok(Some(Self { mode: if is_executable { EXECUTABLE_MODE } else { FILE_MODE }, names }))
    }

    fn has(&self, oid: &Oid) -> bool {
        self.names.iter().any(|name| name == oid.as_str())
    }
}

fn read_all(file: &mut File) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    file.rewind()?;
    file.take(MAX_TEXT_BYTES).read_to_end(&mut text)?;
    Ok(text)
}

fn matches(repo: &Repo<'_>, version: Option<&Version>, entry: Option<&Entry>) -> bool {
    match (version, entry) {
        (Some(version), Some(entry)) => {
            let ignores_mode = repo.setting("core.filemode") == Some(b"false");
            version.has(&entry.oid) && (version.mode == entry.mode || ignores_mode)
        }
        (version, entry) => version.is_none() && entry.is_none(),
    }
}

pub struct Observer<'o, 'a> {
    pub tree: &'o mut Tree,
    pub repos: &'o [Repo<'a>],
    pub remote: &'o Side,
    pub staging: &'o mut Staging,
    pub scratch: &'o Scratch,
    /// What the host's `HEAD` has at the paths that are looked at.
    pub committed: &'o BTreeMap<RelPath, Entry>,
    /// The commit that the box has checked out in each repository, if the host has that commit.
    pub box_commits: BTreeMap<RelPath, Oid>,
    /// The paths where the box is known to have a committed version, which therefore was not fetched.
    pub as_cloned: &'o BTreeSet<RelPath>,
}

impl Observer<'_, '_> {
    pub fn observe<'p>(
        mut self,
        paths: impl Iterator<Item = &'p RelPath>,
    ) -> Result<BTreeMap<RelPath, Uncommitted>, Error> {
        let (mut work, mut box_objects) = (BTreeMap::new(), BTreeMap::new());
        for path in paths {
            let Some((repo, inside)) = scan::repo_of(self.repos, path) else { continue };
            let (state, committed) = (self.tree.side.get(path).cloned(), self.committed.get(path));
            if matches!(state, Some(State::Sparse | State::Unknown))
                || (state.is_none() && repo.index.is_skipped(&inside))
            {
                continue;
            }
            // A file that cannot be read now is not replaced either, since the change to it is overtaken.
            let Ok(ours) = Version::of(repo, state.as_ref(), || self.tree.open_listed(path)) else { continue };
            if matches(repo, ours.as_ref(), committed) {
                continue;
            }
            let staged = repo.index.get(&inside);
            let mut in_box = self.in_box(repo, path, [committed, staged.as_ref()])?;
            if let Some((ours, commit)) =
                ours.as_ref().filter(|_| in_box != InBox::Kept).zip(self.box_commits.get(&repo.history.path))
            {
                if !box_objects.contains_key(commit) {
                    box_objects.insert(commit.clone(), repo.objects_beyond_head(commit)?);
                }
                let is_new = committed.is_none_or(|committed| !ours.has(&committed.oid));
                if is_new
                    && ours
                        .names
                        .iter()
                        .filter_map(|name| Oid::parse(name.as_bytes()))
                        .any(|oid| box_objects[commit].contains(&oid))
                {
                    in_box = InBox::Kept;
                }
            }
            work.insert(path.clone(), Uncommitted { is_staged: matches(repo, ours.as_ref(), staged.as_ref()), in_box });
        }
        Ok(work)
    }

    /// `earlier` has the entries of the host's `HEAD` and index, to which git in the box can have reset the file.
    fn in_box(&mut self, repo: &Repo<'_>, path: &RelPath, earlier: [Option<&Entry>; 2]) -> Result<InBox, Error> {
        let state = self.remote.get(path);
        let Ok(theirs) = Version::of(repo, state, || self.staging.open(path, state.unwrap_or(&State::Unknown))) else {
            return Ok(if self.as_cloned.contains(path) { InBox::Discarded } else { InBox::Kept });
        };
        if theirs.is_none() || earlier.iter().any(|entry| matches(repo, theirs.as_ref(), *entry)) {
            return Ok(InBox::Discarded);
        }
        let is_text = |state: Option<&State>| matches!(state, Some(State::File { size: ..=MAX_TEXT_BYTES, .. }));
        let Some((committed, theirs)) =
            earlier[0].zip(state).filter(|_| is_text(state) && is_text(self.tree.side.get(path)))
        else {
            return Ok(InBox::Kept);
        };
        let mut read = || {
            Ok::<_, io::Error>([
                read_all(&mut self.tree.open_listed(path)?)?,
                read_all(&mut self.staging.open(path, theirs)?)?,
            ])
        };
        let Ok([ours, theirs_text]) = read() else { return Ok(InBox::Kept) };
        let base = unless_refused(repo.blob(&committed.oid, MAX_TEXT_BYTES))?.flatten();
        let Some(base) = base.filter(|base| lacks_all_changes(base, &ours, &theirs_text)) else {
            return Ok(InBox::Kept);
        };
        let Some(merged) = self.merge(repo, [&ours, &base, &theirs_text])? else { return Ok(InBox::Kept) };
        let stamp = Stamp { mode: if theirs.is_executable() { 0o755 } else { 0o644 }, modified: view::now() };
        let state = self.staging.add(path, stamp, &merged[..]);
        Ok(InBox::Replaced(state.map_err(|error| cannot("merge", &self.tree.path.join(path), &error))?))
    }

    /// Merges our and their version of a text, as git would. Returns `None` if their changes overlap.
    fn merge(&self, repo: &Repo<'_>, versions: [&[u8]; 3]) -> Result<Option<Vec<u8>>, Error> {
        let directory = self.scratch.directory()?;
        let files = ["ours", "base", "theirs"].map(|name| directory.join(name));
        for (file, text) in files.iter().zip(versions) {
            fs::write(file, text).map_err(|error| cannot("write", file, &error))?;
        }
        unless_refused(
            repo.git(&["merge-file", "--stdout", "--quiet"])?
                .args(files.iter().map(|file| file.as_os_str()))
                .output(b""),
        )
    }
}

/// Whether `theirs` has each line that `ours` adds or removes exactly as often as `base` has it.
fn lacks_all_changes(base: &[u8], ours: &[u8], theirs: &[u8]) -> bool {
    if [base, ours, theirs].iter().any(|text| text.contains(&0)) {
        return false;
    }
    let mut counts: HashMap<&[u8], [u32; 3]> = HashMap::new();
    for (side, text) in [base, ours, theirs].into_iter().enumerate() {
        for line in text.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
            counts.entry(line).or_default()[side] += 1;
        }
    }
    let mut changed = counts.values().filter(|[base, ours, _]| base != ours).peekable();
    changed.peek().is_some() && changed.all(|[base, _, theirs]| base == theirs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_without_any_of_the_work_lacks_it() {
        let lacks = |theirs: &str| lacks_all_changes(b"1\n2\n3\n", b"1\nmine\n3\nmore\n", theirs.as_bytes());
        assert!(lacks("box\n1\n2\n3\n"));
        assert!(!lacks("box\n1\nmine\n3\nmore\n") && !lacks("1\n2\n3\nmore\n") && !lacks("1\nbox\n3\n"));
    }
}
