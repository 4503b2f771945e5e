//! A baseline for a box that was never pushed to, and has a clone of its own: the commit that it has checked out.

use super::{Index, Repo, listed};
use crate::model::entry::RelPath;
use crate::model::error::Error;
use crate::wire::workspace::{History, Item, Oid, State};
use crate::workspace::items;

/// So much of the commit's content is in memory at once. A larger file is not compared.
const MOST_BYTES: u64 = 8 << 20;

/// A file or link of the commit that may be what the box has.
struct Candidate<'c> {
    item: &'c Item,
    blob: Oid,
    size: u64,
}

impl Repo<'_> {
    /// If the box's commit is one of this side's own: its history, and those of its files that differ from `ours`
    /// and are as they were committed. To replace those loses nothing.
    pub fn as_cloned(
        &self,
        history: &History,
        [ours, theirs]: [&[Item]; 2],
    ) -> Result<Option<(History, Vec<Item>)>, Error> {
        let Some(commit) = history.commit() else { return Ok(None) };
        let is_in = |tip: &Oid| self.is_ancestor(commit, tip);
        let branch = history.head.branch().filter(|name| self.history.refs.get(name).is_some_and(is_in));
        if branch.is_none() && !self.history.commit().is_some_and(is_in) {
            return Ok(None);
        }
        let text = self.git(&["ls-tree", "-r", "-z", "--long", commit.as_str()])?.output(b"")?;
        let (mut index, mut candidates) = (Vec::new(), Vec::new());
        for line in text.split(|&byte| byte == 0) {
            let mut halves = line.splitn(2, |&byte| byte == b'\t');
            let Some((fields, name)) = halves.next().and_then(|fields| str::from_utf8(fields).ok()).zip(halves.next())
            else {
                continue;
            };
            let [mode, _, blob, size] = fields.split_whitespace().collect::<Vec<_>>()[..] else { continue };
            index.extend([format!("{mode} {blob} 0\t").as_bytes(), name, b"\0"].concat());
            let candidate = || {
                let item = &theirs[items::position(theirs, &self.history.path.join(&RelPath::new(name).ok()?))?];
                let (blob, size) = (Oid::parse(blob.as_bytes())?, size.parse().ok()?);
                let is_alike = match item.state {
                    State::File { is_executable, .. } => mode == if is_executable { "100755" } else { "100644" },
                    State::Link(_) => mode == "120000",
                    State::Folder | State::Unknown => false,
                };
                let is_wanted = is_alike && size <= MOST_BYTES && items::find(ours, &item.path) != Some(&item.state);
                is_wanted.then_some(Candidate { item, blob, size })
            };
            candidates.extend(candidate());
        }
        let refs = branch.map(|name| (name.clone(), commit.clone())).into_iter().collect();
        let base = History { refs, index: Some(Index::new(index).mark()), ..history.clone() };
        Ok(Some((base, self.as_committed(&candidates)?)))
    }

    /// With the folders that they lie in.
    fn as_committed(&self, mut candidates: &[Candidate<'_>]) -> Result<Vec<Item>, Error> {
        let mut found = Vec::new();
        while !candidates.is_empty() {
            let sums = candidates.iter().scan(0, |sum, one| {
                *sum += one.size;
                Some(*sum)
            });
            let batch;
            (batch, candidates) = candidates.split_at(sums.take_while(|&sum| sum <= MOST_BYTES).count());
            let blobs = listed("", batch.iter().map(|one| &one.blob));
            let text = self.git(&["cat-file", "--batch=x"])?.output(&blobs)?;
            let mut rest = &text[..];
            for Candidate { item, size, .. } in batch {
                let split = rest.strip_prefix(b"x\n").and_then(|rest| rest.split_at_checked(*size as usize));
                let Some((content, [b'\n', next @ ..])) = split else { break };
                rest = next;
                let is_the_same = match &item.state {
                    State::File { mark, .. } => *mark == items::mark_of(content),
                    state => *state == State::Link(content.into()),
                };
                let folders = items::above(&item.path).map(|path| Item { path, state: State::Folder });
                found.extend(folders.chain([Item::clone(item)]).filter(|_| is_the_same));
            }
        }
        Ok(found)
    }
}
