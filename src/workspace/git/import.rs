//! The host's part in pulling a repository: checking the objects that came, and moving refs forward only.

use std::collections::BTreeSet;
use std::fs::{self, File};

use super::refs::{self, Move};
use super::{Repo, lfs};
use crate::model::code::{Code, Severity};
use crate::model::entry::RelPath;
use crate::model::error::{Error, ErrorCode};
use crate::model::fault::{Advice, Fault};
use crate::model::name::{AbsPath, escape, quote};
use crate::model::travel::{Log, RefChange};
use crate::transfer::site::cannot;
use crate::wire::workspace::{HEADS, Head, History, Oid, REMOTES, RefName, TAGS, Wish};

/// The name under which a box's pack comes.
pub const PACK: &str = "pack";
const MOST_MOVED_REFS: usize = 1000;
const REBASES: [&str; 2] = ["rebase-merge", "rebase-apply"];
const WHY: &str = "boxhome pull";

pub struct Import<'i> {
    pub repo: &'i Repo<'i>,
    pub theirs: &'i History,
    pub stashes: &'i [Oid],
    pub base: Option<&'i History>,
    /// The box, as a part of a ref's name.
    pub label: &'i str,
}

pub fn is_cargo(name: &RelPath) -> bool {
    name.as_bytes() == PACK.as_bytes() || lfs::is_name(name)
}

impl Repo<'_> {
    /// `None` if it has them all.
    pub fn wish<'o>(
        &self,
        tips: impl Iterator<Item = &'o Oid>,
        shared: impl Iterator<Item = &'o Oid>,
    ) -> Result<Option<Wish>, Error> {
        let tips: BTreeSet<_> = tips.collect();
        let known = self.known(tips.iter().copied())?;
        let wants: Vec<_> = tips.into_iter().filter(|tip| !known.contains(tip)).cloned().collect();
        if wants.is_empty() {
            return Ok(None);
        }
        Ok(Some(Wish { path: self.history.path.clone(), wants, haves: self.known(shared)?.into_iter().collect() }))
    }

    /// Takes in the LFS content that matches its hash, and then a pack that passes git's strictest checks.
    pub fn receive(&self, wish: &Wish, hold: &AbsPath, log: &mut Log) -> Result<(), Error> {
        // It goes first, since a second run asks for nothing once the pack is there.
        let received = self.receive_lfs(&hold.join("lfs/objects"));
        if !received.is_success() {
            log.add(received);
            return Err(ErrorCode::Io.because("the box's LFS content was not stored, and no ref has moved"));
        }
        let refused = |error: Error| {
            ErrorCode::Io.because(format!("the box's commits did not pass git's checks, and no ref has moved: {error}"))
        };
        let mut run = self.git(&["index-pack", "--strict", "--fix-thin", "--stdin"])?;
        run.command.stdin(File::open(hold.join(PACK)).map_err(|error| cannot("read", &hold.join(PACK), &error))?);
        run.output(b"").and_then(|_| self.check_whole(&wish.wants)).map_err(refused)
    }

    /// The branches of its other worktrees, its own while a merge or the like is under way, and those being rebased.
    pub fn busy_branches(&self) -> Result<BTreeSet<RefName>, Error> {
        let text = self.git(&["worktree", "list", "--porcelain"])?.output(b"")?;
        let named = text.split(|&byte| byte == b'\n').filter_map(|line| RefName::parse(line.strip_prefix(b"branch ")?));
        let linked = fs::read_dir(self.common.join("worktrees")).into_iter().flatten().flatten();
        let rebased = linked
            .map(|entry| entry.path())
            .chain([self.common.to_path_buf()])
            .flat_map(|own| REBASES.map(|state| RefName::parse(&fs::read(own.join(state).join("head-name")).ok()?)));
        let is_midway = self.is_midway();
        Ok(named
            .filter(|name| is_midway || self.history.head.branch() != Some(name))
            .chain(rebased.flatten())
            .collect())
    }

    pub fn is_midway(&self) -> bool {
        ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"]
            .iter()
            .chain(&REBASES)
            .any(|sign| self.own.join(sign).exists())
    }

    pub fn change(&self, name: &str, target: Option<&str>) -> RefChange {
        let repository = String::from_utf8_lossy(self.history.path.as_bytes()).into();
        RefChange { repository, name: name.into(), target: target.map(Into::into) }
    }
}

impl Import<'_> {
    /// The branches and tags that the box has moved, to somewhere else than the host has them.
    fn news(&self) -> impl Iterator<Item = (&RefName, &Oid)> {
        self.theirs.refs.iter().filter(|&(name, oid)| {
            let is_in = |history: &History| history.refs.get(name) == Some(oid);
            !name.is_in(REMOTES) && !is_in(&self.repo.history) && !self.base.is_some_and(is_in)
        })
    }

    /// Those of them that the host's branch does not have already.
    fn unmerged(&self) -> impl Iterator<Item = (&RefName, &Oid)> {
        let branch = |name: &RefName| self.repo.history.refs.get(name).filter(|_| !name.is_in(TAGS));
        self.news().filter(move |(name, new)| !branch(name).is_some_and(|old| self.repo.is_ancestor(new, old)))
    }

    fn new_head(&self) -> Option<&Head> {
        let head = &self.theirs.head;
        (*head != self.repo.history.head && self.base.is_none_or(|base| base.head != *head)).then_some(head)
    }

    fn tips(&self) -> impl Iterator<Item = &Oid> {
        self.news().map(|(_, oid)| oid).chain(self.new_head().and(self.theirs.commit())).chain(self.stashes)
    }

    pub fn wish(&self) -> Result<Option<Wish>, Error> {
        if self.news().count() > MOST_MOVED_REFS {
            return Err(ErrorCode::Refused.because(format!(
                "the box has moved more than {MOST_MOVED_REFS} branches and tags of {}; pull its work with --branch",
                self.repo.top
            )));
        }
        let shared = self.base.into_iter().chain([self.theirs]).flat_map(History::tips);
        self.repo.wish(self.tips(), shared)
    }

    /// Whether a new branch of this name would change what a name means to the host's git, or cannot be stored.
    fn would_confuse(&self, name: &RefName) -> bool {
        let (short, fold) = (name.short(), |text: &str| format!("{}/", text.to_lowercase()));
        let is_confused_with = |other: &RefName| {
            let (ours, theirs) = (fold(other.short()), fold(short));
            ours == theirs || ours.starts_with(&theirs) || (other.is_in(HEADS) && theirs.starts_with(&ours))
        };
        ["refs", "heads", "tags", "remotes", "stash", "boxhome"].contains(&short.split('/').next().unwrap_or_default())
            || short.starts_with('-')
            || short.ends_with("HEAD")
            || (short.len() >= 7 && short.bytes().all(|byte| byte.is_ascii_hexdigit()))
            || self.repo.history.refs.keys().any(is_confused_with)
    }

    /// Why the host's ref is not to become the box's. `is_behind` is asked of the commit that it has now.
    fn objection(
        &self,
        name: &RefName,
        busy: &BTreeSet<RefName>,
        is_behind: impl Fn(&Oid) -> bool,
    ) -> Option<(Severity, &'static str)> {
        match self.repo.history.refs.get(name) {
            _ if name.is_in(TAGS) => Some((Severity::Warning, "a box's tags are not made the host's")),
            None if self.would_confuse(name) => Some((Severity::Warning, "its name could be taken for another")),
            Some(old) if !is_behind(old) => Some((Severity::Error, "it has other commits here")),
            _ if busy.contains(name) => Some((Severity::Error, "another worktree, a merge or a rebase is using it")),
            _ => None,
        }
    }

    /// For a dry run, which fetches no commit. Those of the box are taken to follow what both last had.
    pub fn foretell(&self, log: &mut Log) -> Result<(), Error> {
        let (repo, busy) = (self.repo, self.repo.busy_branches()?);
        for (name, new) in self.unmerged() {
            let follows =
                |old: &Oid| self.base.and_then(|base| base.refs.get(name)).is_none_or(|was| repo.is_ancestor(old, was));
            let objection = self.objection(name, &busy, |old| follows(old) || repo.is_ancestor(old, new));
            let place = objection.map_or(name.to_string(), |_| self.aside(name.as_str()));
            log.moved(repo.change(&place, Some(new.as_str())));
            objection.into_iter().for_each(|objection| log.find(self.kept_aside(name.as_str(), objection)));
        }
        Ok(())
    }

    /// Moves what can be moved forward, keeps the rest under `refs/boxhome/`, and returns the new baseline and the
    /// host's `HEAD`.
    pub fn settle(&self, log: &mut Log) -> Result<(History, Head), Error> {
        let (repo, ours, theirs) = (self.repo, &self.repo.history, self.theirs);
        let (mut after, mut base, mut kept) = (ours.clone(), theirs.clone(), Vec::new());
        base.index = theirs.index.or(self.base.and_then(|base| base.index));
        base.refs
            .retain(|name, oid| !name.is_in(REMOTES) || self.base.is_some_and(|was| was.refs.get(name) == Some(oid)));
        if self.tips().next().is_none() {
            return Ok((base, after.head));
        }
        repo.check_whole(self.tips())?;
        let busy = repo.busy_branches()?;
        for (name, new) in self.unmerged() {
            let objection = self.objection(name, &busy, |old| repo.is_ancestor(old, new));
            match (objection, self.base.and_then(|base| base.refs.get(name))) {
                (None, _) => after.refs.insert(name.clone(), new.clone()),
                (Some(objection), was) => {
                    // A conflict is told until it is resolved, and a warning once.
                    if objection.0 == Severity::Error || !self.is_kept(name.as_str(), new) {
                        kept.push((name.as_str(), new, objection));
                    }
                    // To a push it is still the box's own, and so is neither overwritten nor deleted.
                    match was {
                        Some(was) => base.refs.insert(name.clone(), was.clone()),
                        None => base.refs.remove(name),
                    }
                }
            };
        }
        if let Some((head, commit)) = self.new_head().zip(theirs.commit()) {
            let has_stayed =
                self.base.map_or(ours.head.branch().and(ours.commit()).is_none(), |base| base.head == ours.head);
            let can_be_had = match head {
                Head::Branch(name) => name.is_in(HEADS) && after.refs.get(name) == Some(commit) && !busy.contains(name),
                Head::Detached(_) => ours.head.branch().is_none(),
            };
            if has_stayed
                && can_be_had
                && !repo.is_midway()
                && ours.commit().is_none_or(|old| repo.is_ancestor(old, commit))
            {
                after.head = head.clone();
            } else {
                kept.push((
                    "HEAD",
                    commit,
                    (Severity::Warning, "the box has checked out something that is not ahead of it"),
                ));
            }
        }

        // A stash may hold what was pushed, and has just been undone here.
        let stashes: Vec<_> = self.stashes.iter().map(|oid| (format!("stash/{oid:.10}"), oid)).collect();
        let is_stashed = (Severity::Warning, "it is work that the box has stashed, which `git stash apply` takes");
        let unseen = stashes.iter().filter(|(name, oid)| !self.is_kept(name, oid));
        kept.extend(unseen.map(|(name, oid)| (&name[..], *oid, is_stashed)));

        // The index goes first: a second run finds its entries moved already, and could not tell that a ref had been.
        if let Some(new) = after.commit().filter(|&new| Some(new) != ours.commit()) {
            self.advance_index(new)?;
        }
        let asides: Vec<_> = kept.iter().map(|&(name, oid, _)| (self.aside(name), oid)).collect();
        let moved = after.refs.iter().filter(|&(name, oid)| ours.refs.get(name) != Some(oid));
        let moves = moved.map(|(name, oid)| (name.as_str(), Some(ours.refs.get(name)), Some(oid)));
        let moves: Vec<Move<'_>> =
            moves.chain(asides.iter().map(|(name, oid)| (&name[..], None, Some(*oid)))).collect();
        refs::update(repo, &moves, WHY)?;
        moves.iter().for_each(|&(name, _, oid)| log.moved(repo.change(name, oid.map(Oid::as_str))));
        if after.head != ours.head {
            refs::set_head(repo, &after.head, WHY)?;
            log.moved(repo.change("HEAD", Some(after.head.as_str())));
        }
        kept.into_iter().for_each(|(name, _, objection)| log.find(self.kept_aside(name, objection)));
        Ok((base, after.head))
    }

    fn aside(&self, name: &str) -> String {
        format!("refs/boxhome/{}/{}", self.label, name.trim_start_matches("refs/"))
    }

    fn is_kept(&self, name: &str, oid: &Oid) -> bool {
        let ask = || self.repo.git(&["rev-parse", "--verify", "--quiet", &self.aside(name)])?.oid(b"");
        ask().is_ok_and(|kept| kept == *oid)
    }

    fn kept_aside(&self, name: &str, (severity, why): (Severity, &str)) -> Fault {
        let aside = self.aside(name);
        let (code, advice) = match severity {
            Severity::Error => {
                (Code::Conflict, format!("commit what is in the tree, run `git merge {}`, and push", quote(&aside)))
            }
            _ => (Code::SkippedRef, format!("the box's is at {}", quote(&aside))),
        };
        let verb = if name.starts_with("stash/") { "apply" } else { "move" };
        let what = format!("did not {verb} {} in {}", escape(name), self.repo.top);
        Fault::warning(code, &self.repo.top, what, why.into(), Advice::for_user(advice)).with_severity(severity)
    }

    /// Each entry follows the commit, unless something else is staged there. No file is read or written.
    fn advance_index(&self, new: &Oid) -> Result<(), Error> {
        let repo = self.repo;
        let nothing = || repo.git(&["hash-object", "-t", "tree", "--stdin"])?.oid(b"");
        let old = repo.history.commit().cloned().map_or_else(nothing, Ok)?;
        let options = ["diff-tree", "-r", "-z", "--raw", "--no-abbrev", "--no-renames", "--ignore-submodules=none"];
        let text = repo.git(&[&options[..], &[old.as_str(), new.as_str()]].concat())?.output(b"")?;
        let (fields, mut lines) = (text.split(|&byte| byte == 0).collect::<Vec<_>>(), Vec::new());
        for pair in fields.chunks_exact(2) {
            let words: Vec<_> = pair[0].split(|byte| b": ".contains(byte)).collect();
            let [_, old_mode, new_mode, old_oid, new_oid, _] = words[..] else { continue };
            let committed = Some([old_mode, old_oid, b"0"].join(&b' ')).filter(|_| old_mode != b"000000");
            if repo.index.get(pair[1]) == committed.as_deref() {
                lines.extend([new_mode, b" ", new_oid, b"\t", pair[1], b"\0"].concat());
            }
        }
        repo.git(&["update-index", "-z", "--index-info"])?.undisturbed().output(&lines).map(drop)
    }
}
