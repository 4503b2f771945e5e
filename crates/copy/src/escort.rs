//! Root's part in a copy that a user writes. It goes by the destination and the sender's entries, never by what the
//! user's process says.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use boxhome_fs::cursor::Cursor;
use boxhome_fs::{AbsPath, Error, ErrorCode, Globs, Handle, Inode, RelPath, text};
use boxhome_privileged::contract::Contract;
use boxhome_privileged::handover::destination::Usher;

use crate::entry::Entry;
use crate::landing::{Plan, obeyed_by_root, protection};
use crate::placement::Rules;
use crate::stream::{Content, Receipt, Sink, Stop, Want};
use crate::writer::{Hand, Writer};

/// What is left for root to do while the entries come.
pub struct Duties<'a> {
    usher: Usher<'a>,
    contract: &'a Contract,
    plan: &'a Plan,
    /// For a base in the home, where any folder that the copy passes may have been left root's.
    watch: Option<Cursor<Handle>>,
    excludes: Globs,
    last_watched: RelPath,
    /// For the sources that are files, in a folder that the user cannot write: which they are, and root's writer.
    own: Option<(Vec<bool>, Writer)>,
}

impl<'a> Duties<'a> {
    /// Does all that can be done before the first entry. `None` if that was all.
    pub fn begin(
        usher: Usher<'a>,
        contract: &'a Contract,
        plan: &'a Plan,
        rules: &Rules,
    ) -> Result<Option<Self>, Error> {
        let is_wet = !rules.dry_run;
        if is_wet {
            usher.clear_the_way(&plan.trail);
        }
        let Some(base) = usher.is_straight(&plan.trail).then(|| usher.resolve(&plan.physical)).flatten() else {
            return Ok(None);
        };
        let admit = |parents: &[OsString], name: &OsStr, old: Option<&Inode>| {
            let first = base.path_of(base.at).join(parents.first().map_or(name, OsString::as_os_str));
            let path = base.path_of(base.at).join(parents.iter().collect::<PathBuf>()).join(name);
            match plan.protected.iter().find(|protected| protected.starts_with(&first)) {
                Some(protected) => {
                    Err(protection(&first, &format!("whoever has it can replace the protected {protected}")))
                }
                None if usher.would_obey(&plan.trail, &base, &path, old)? => Err(obeyed_by_root(&path, &contract.user)),
                None => Ok(path),
            }
        };
        let make = |parents: &[OsString], name: &OsStr| {
            let path = admit(parents, name, None)?;
            let made = if is_wet { usher.make_folder(&base.node, parents, name) } else { Ok(()) };
            made.map_err(|error| cannot_make(&path, contract, &error))
        };
        let mut is_own = vec![false; plan.landing.tops.len()];
        if !base.rest.is_empty() && base.is_missing() && usher.needs_root(&base) {
            let (parents, rest) = base.rest.split_at(usher.missing_of_the_system(&base));
            make(parents, &rest[0])?;
        } else if base.is_found() && usher.needs_root(&base) {
            // Every source is admitted before the first directory is made, so that a refusal changes nothing.
            let mut missing = Vec::new();
            for (top, is_own) in plan.landing.tops.iter().zip(&mut is_own).filter(|(top, _)| !top.name.is_empty()) {
                let name = top.name.split().1;
                match base.node.child(name) {
                    Err(_) if top.shape.is_tree() => missing.push(admit(&[], name, None).map(|_| name)?),
                    // A mounted file cannot be renamed over, and root writes nothing in place.
                    Ok(there) if top.shape.is_tree() || there.inode().mount != base.last().inode.mount => {}
                    there => *is_own = admit(&[], name, there.as_ref().ok().map(Handle::inode)).map(|_| is_wet)?,
                }
            }
            missing.into_iter().try_for_each(|name| make(&[], name))?;
        }
        let reopen = || base.node.child(c".").ok().filter(|_| base.is_found() && is_wet);
        let hand =
            Hand { owner: contract.user.ids.uid, adopt: Some(usher.adopter()), temporary: contract.temporary.clone() };
        let own = match reopen().filter(|_| is_own.contains(&true)) {
            Some(base) => Some((
                is_own,
                Writer::new(Some(base), plan.landing.clone(), Rules { delete: false, ..rules.clone() }, hand)?,
            )),
            None => None,
        };
        let meets_home = |top: &AbsPath| {
            usher.is_in_home(top) || contract.user.home.as_ref().is_some_and(|home| home.starts_with(top))
        };
        let needs_watching =
            plan.landing.tops.iter().any(|top| top.shape.is_tree() && meets_home(&plan.physical.join(&top.name)));
        let watch = reopen().filter(|_| needs_watching).map(Cursor::new);
        let excludes = Globs::new(&rules.excludes)?;
        Ok((own.is_some() || watch.is_some()).then(|| Self {
            usher,
            contract,
            plan,
            watch,
            excludes,
            last_watched: RelPath::default(),
            own,
        }))
    }

    /// Hands over each folder that an entry is, or lies in, if the entry is going to be written.
    fn watch(&mut self, entry: &Entry) {
        if self.excludes.covers_below(&entry.name.path, entry.is_folder())
            || self.plan.landing.objection(entry).is_some()
        {
            return;
        }
        let (Some(cursor), Some(top)) = (&mut self.watch, self.plan.landing.tops.get(entry.name.top)) else { return };
        let path = top.name.join(&entry.name.path);
        let folder = if entry.is_folder() { path } else { path.split().0 };
        for step in folder.steps().map(|(_, end)| folder.up_to(end)).filter(|step| !self.last_watched.is_in(step)) {
            match cursor.go(&step) {
                Ok(found) if found.inode().uid == self.contract.user.ids.uid => {}
                Ok(_) => self.usher.take_folder(&self.plan.physical.join(&step)),
                Err(_) => break,
            }
        }
        self.last_watched = folder;
    }

    fn writer_for(&mut self, entry: &Entry) -> Option<&mut Writer> {
        self.own.as_mut().filter(|(is_own, _)| is_own.get(entry.name.top) == Some(&true)).map(|(_, writer)| writer)
    }
}

fn cannot_make(path: &AbsPath, contract: &Contract, error: &std::io::Error) -> Error {
    let (user, why) = (&contract.user, text::reason(error));
    ErrorCode::Io.because(format!("cannot make {path} for {user}: {why}; copy to a folder that {user} can write"))
}

/// A stream on its way to the user's writer, past root.
pub struct Escort<'a> {
    duties: Duties<'a>,
    user: &'a mut dyn Sink,
    /// For each open offer, root's own answers, with gaps for the user's.
    answers: VecDeque<Vec<Option<Want>>>,
    was_offered_to: bool,
}

impl<'a> Escort<'a> {
    pub fn new(duties: Duties<'a>, user: &'a mut dyn Sink) -> Self {
        Self { duties, user, answers: VecDeque::new(), was_offered_to: false }
    }
}

impl Sink for Escort<'_> {
    fn offer(&mut self, entries: &[Entry]) -> Result<(), Stop> {
        self.was_offered_to = true;
        let mut answers = Vec::new();
        for entry in entries {
            if entry.is_folder() {
                self.duties.watch(entry);
            }
            let ask = |writer: &mut Writer| writer.offer(std::slice::from_ref(entry)).and_then(|()| writer.wants());
            answers.push(self.duties.writer_for(entry).map(ask).transpose()?.and_then(|mut wants| wants.pop()));
        }
        let theirs = entries.iter().zip(&answers).filter(|(_, answer)| answer.is_none()).map(|(entry, _)| entry);
        match self.duties.own {
            Some(_) => self.user.offer(&theirs.cloned().collect::<Vec<_>>())?,
            None => self.user.offer(entries)?,
        }
        self.answers.push_back(answers);
        Ok(())
    }

    fn wants(&mut self) -> Result<Vec<Want>, Stop> {
        let (ours, mut theirs) = (self.answers.pop_front().ok_or(Stop::Sink)?, self.user.wants()?.into_iter());
        ours.into_iter().map(|want| want.or_else(|| theirs.next()).ok_or(Stop::Sink)).collect()
    }

    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), Stop> {
        if !self.was_offered_to {
            self.duties.watch(entry);
        }
        match self.duties.writer_for(entry) {
            Some(writer) => writer.put(entry, content),
            None => self.user.put(entry, content),
        }
    }

    fn finish(&mut self, is_whole: bool) -> Receipt {
        let own = self.duties.own.as_mut().map(|(_, writer)| writer.finish(is_whole)).unwrap_or_default();
        let is_whole = is_whole && !own.faults.iter().any(|fault| fault.is_error());
        own.and(self.user.finish(is_whole))
    }
}
