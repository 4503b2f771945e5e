//! Root's part in a copy that a user writes. It goes by the destination and the sender's entries, never by what the
//! user's process says.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use boxhome_fs::cursor::DirCursor;
use boxhome_fs::{AbsPath, Error, ErrorCode, Globs, Handle, Inode, RelPath, text};
use boxhome_privileged::chown::destination::DestinationSetup;
use boxhome_privileged::contract::Contract;

use crate::destination::{DestinationPlan, protected_error, root_trusted_error};
use crate::entry::Entry;
use crate::placement::CopyRules;
use crate::stream::{Content, CopyResult, Sink, StreamError, Want};
use crate::writer::{TreeWriter, WriterIdentity};

/// What is left for root to do while the entries come.
pub struct RootTasks<'a> {
    setup: DestinationSetup<'a>,
    contract: &'a Contract,
    plan: &'a DestinationPlan,
    /// For a base in the home, where any directory that the copy passes may have been left root's.
    watch: Option<DirCursor<Handle>>,
    excludes: Globs,
    last_watched: RelPath,
    /// For the sources that are files, in a directory that the user cannot write: which they are, and root's writer.
    own: Option<(Vec<bool>, TreeWriter)>,
}

impl<'a> RootTasks<'a> {
    /// Does all that can be done before the first entry. `None` if that was all.
    pub fn begin(
        setup: DestinationSetup<'a>,
        contract: &'a Contract,
        plan: &'a DestinationPlan,
        rules: &CopyRules,
    ) -> Result<Option<Self>, Error> {
        let is_wet = !rules.dry_run;
        if is_wet {
            setup.chown_ancestors(&plan.resolution);
        }
        let Some(base) =
            setup.has_only_trusted_symlinks(&plan.resolution).then(|| setup.resolve(&plan.physical)).flatten()
        else {
            return Ok(None);
        };
        let admit = |parents: &[OsString], name: &OsStr, old: Option<&Inode>| {
            let first = base.path_of(base.last_index).join(parents.first().map_or(name, OsString::as_os_str));
            let path = base.path_of(base.last_index).join(parents.iter().collect::<PathBuf>()).join(name);
            match plan.protected.iter().find(|protected| protected.starts_with(&first)) {
                Some(protected) => {
                    Err(protected_error(&first, &format!("whoever has it can replace the protected {protected}")))
                }
                None if setup.is_run_by_root(&plan.resolution, &base, &path, old)? => {
                    Err(root_trusted_error(&path, &contract.user))
                }
                None => Ok(path),
            }
        };
        let make = |parents: &[OsString], name: &OsStr| {
            let path = admit(parents, name, None)?;
            let made = if is_wet { setup.make_dir(&base.node, parents, name) } else { Ok(()) };
            made.map_err(|error| cannot_make(&path, contract, &error))
        };
        let mut is_own = vec![false; plan.placement.sources.len()];
        if !base.unresolved.is_empty() && base.is_missing() && setup.needs_root(&base) {
            let (parents, rest) = base.unresolved.split_at(setup.missing_system_dirs(&base));
            make(parents, &rest[0])?;
        } else if base.is_found() && setup.needs_root(&base) {
            // Every source is admitted before the first directory is made, so that a refusal changes nothing.
            let mut missing = Vec::new();
            for (top, is_own) in plan.placement.sources.iter().zip(&mut is_own).filter(|(top, _)| !top.name.is_empty())
            {
                let name = top.name.split().1;
                match base.node.child(name) {
                    Err(_) if top.kind.is_tree() => missing.push(admit(&[], name, None).map(|_| name)?),
                    // A mounted file cannot be renamed over, and root writes nothing in place.
                    Ok(there) if top.kind.is_tree() || there.inode().mount != base.last().inode.mount => {}
                    there => *is_own = admit(&[], name, there.as_ref().ok().map(Handle::inode)).map(|_| is_wet)?,
                }
            }
            missing.into_iter().try_for_each(|name| make(&[], name))?;
        }
        let reopen = || base.node.child(c".").ok().filter(|_| base.is_found() && is_wet);
        let hand = WriterIdentity {
            owner: contract.user.ids.uid,
            adopt: Some(setup.adopter()),
            temporary: contract.temporary.clone(),
        };
        let own = match reopen().filter(|_| is_own.contains(&true)) {
            Some(base) => Some((
                is_own,
                TreeWriter::new(
                    Some(base),
                    plan.placement.clone(),
                    CopyRules { delete: false, ..rules.clone() },
                    hand,
                )?,
            )),
            None => None,
        };
        let meets_home = |top: &AbsPath| {
            setup.is_in_home(top) || contract.user.home.as_ref().is_some_and(|home| home.starts_with(top))
        };
        let needs_watching =
            plan.placement.sources.iter().any(|top| top.kind.is_tree() && meets_home(&plan.physical.join(&top.name)));
        let watch = reopen().filter(|_| needs_watching).map(DirCursor::new);
        let excludes = Globs::new(&rules.excludes)?;
        Ok((own.is_some() || watch.is_some()).then(|| Self {
            setup,
            contract,
            plan,
            watch,
            excludes,
            last_watched: RelPath::default(),
            own,
        }))
    }

    /// Hands over each directory that an entry is, or lies in, if the entry is going to be written.
    fn watch(&mut self, entry: &Entry) {
        if self.excludes.covers_relative(&entry.name.path, entry.is_dir())
            || self.plan.placement.rejection(entry).is_some()
        {
            return;
        }
        let (Some(cursor), Some(top)) = (&mut self.watch, self.plan.placement.sources.get(entry.name.source)) else {
            return;
        };
        let path = top.name.join(&entry.name.path);
        let dir = if entry.is_dir() { path } else { path.split().0 };
        for step in dir.components().map(|(_, end)| dir.prefix(end)).filter(|step| !self.last_watched.starts_with(step))
        {
            match cursor.move_to(&step) {
                Ok(found) if found.inode().uid == self.contract.user.ids.uid => {}
                Ok(_) => self.setup.chown_dir(&self.plan.physical.join(&step)),
                Err(_) => break,
            }
        }
        self.last_watched = dir;
    }

    fn writer_for(&mut self, entry: &Entry) -> Option<&mut TreeWriter> {
        self.own.as_mut().filter(|(is_own, _)| is_own.get(entry.name.source) == Some(&true)).map(|(_, writer)| writer)
    }
}

fn cannot_make(path: &AbsPath, contract: &Contract, error: &std::io::Error) -> Error {
    let (user, why) = (&contract.user, text::error_reason(error));
    ErrorCode::Io.error(format!("cannot make {path} for {user}: {why}; copy to a directory that {user} can write"))
}

/// A stream on its way to the user's writer, past root.
pub struct PrivilegedSink<'a> {
    tasks: RootTasks<'a>,
    user: &'a mut dyn Sink,
    /// For each open offer, root's own answers, with gaps for the user's.
    answers: VecDeque<Vec<Option<Want>>>,
    was_offered_to: bool,
}

impl<'a> PrivilegedSink<'a> {
    pub fn new(tasks: RootTasks<'a>, user: &'a mut dyn Sink) -> Self {
        Self { tasks, user, answers: VecDeque::new(), was_offered_to: false }
    }
}

impl Sink for PrivilegedSink<'_> {
    fn offer(&mut self, entries: &[Entry]) -> Result<(), StreamError> {
        self.was_offered_to = true;
        let mut answers = Vec::new();
        for entry in entries {
            if entry.is_dir() {
                self.tasks.watch(entry);
            }
            let ask = |writer: &mut TreeWriter| writer.offer(std::slice::from_ref(entry)).and_then(|()| writer.wants());
            answers.push(self.tasks.writer_for(entry).map(ask).transpose()?.and_then(|mut wants| wants.pop()));
        }
        let theirs = entries.iter().zip(&answers).filter(|(_, answer)| answer.is_none()).map(|(entry, _)| entry);
        match self.tasks.own {
            Some(_) => self.user.offer(&theirs.cloned().collect::<Vec<_>>())?,
            None => self.user.offer(entries)?,
        }
        self.answers.push_back(answers);
        Ok(())
    }

    fn wants(&mut self) -> Result<Vec<Want>, StreamError> {
        let (ours, mut theirs) = (self.answers.pop_front().ok_or(StreamError::Sink)?, self.user.wants()?.into_iter());
        ours.into_iter().map(|want| want.or_else(|| theirs.next()).ok_or(StreamError::Sink)).collect()
    }

    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), StreamError> {
        if !self.was_offered_to {
            self.tasks.watch(entry);
        }
        match self.tasks.writer_for(entry) {
            Some(writer) => writer.put(entry, content),
            None => self.user.put(entry, content),
        }
    }

    fn finish(&mut self, is_whole: bool) -> CopyResult {
        let own = self.tasks.own.as_mut().map(|(_, writer)| writer.finish(is_whole)).unwrap_or_default();
        let is_whole = is_whole && !own.faults.iter().any(|fault| fault.is_error());
        own.merge(self.user.finish(is_whole))
    }
}
