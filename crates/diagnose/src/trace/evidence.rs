//! Inspects a denied path while the calling thread is still stopped. Later the path or the sandbox may be gone.

use std::ffi::OsStr;
use std::io;
use std::mem::{self, Discriminant};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use crate::contract::Selection;
use boxhome_fs::access::rights::{Denial, Subject};
use boxhome_fs::access::trail::{self, End, Step};
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Environment, Live, Uid, View};
use boxhome_privileged::identity;

use super::Job;
use super::calls::Request;
use super::place::Place;
use super::scene::{Scene, Scenes};
use super::standing::{Ground, Standing};
use super::tracee::Tracee;
use crate::checks::observed::Observation;
use crate::checks::observed::action::Action;
use crate::checks::observed::cause::{self, Cause, Side};
use crate::contract::{Purpose, Setting};

/// The number of users that get their own contract and remedies, when a command run by root switches users.
pub const MOST_USERS: usize = 8;

/// Everything that is needed to explain one denial after its process has gone.
pub struct Evidence<'a> {
    pub scene: Rc<Scene>,
    pub ground: Rc<Ground<'a>>,
    pub operation: &'static str,
    pub seen: Observation,
    pub standing: Standing,
    pub key: Key,
}

/// Identifies a cause. Denials with equal keys are reported together.
#[derive(Clone, PartialEq, Eq)]
pub struct Key {
    pub kind: (Uid, Discriminant<Cause>, Option<Discriminant<Denial>>, i32),
    pub blocker: AbsPath,
}

impl Evidence<'_> {
    /// Returns an upper bound on the memory that this evidence keeps alive, including the text made from it.
    pub fn weight(&self) -> usize {
        let (trail, mounts) = (&self.seen.trail, self.scene.view.mounts().len());
        let step = |step: &Step| {
            let acl = step.acl.as_ref().map_or(0, |acl| acl.users.len() + acl.groups.len());
            // Each name is copied into several paths, and escaped in several messages.
            256 + 32 * step.name.len()
                + 8 * acl
                + 8 * step.link_target.as_ref().map_or(0, |text| text.as_os_str().len())
        };
        let paths = self.seen.pair.iter().flat_map(|(source, target)| [source, target]).chain([&self.seen.path]);
        let paths: usize = paths.map(|path| 32 * path.as_os_str().len()).sum();
        trail.steps.iter().map(step).sum::<usize>() + 64 * trail.rest.len() + paths + 128 * mounts
    }
}

pub struct Gatherer<'a> {
    pub job: &'a Job,
    pub accounts: &'a Accounts,
    pub scenes: Scenes,
    pub view: &'a Live,
    grounds: Vec<(Uid, Rc<Ground<'a>>)>,
}

impl<'a> Gatherer<'a> {
    pub fn new(job: &'a Job, view: &'a Live, accounts: &'a Accounts) -> Self {
        let own = (job.contract.user.ids.uid, Rc::new(Ground::survey(view, &job.contract, accounts)));
        Self { job, accounts, scenes: Scenes::new(job.landlock), view, grounds: vec![own] }
    }

    /// Finds the cause of a failed call. Returns `None` if the call would have failed even with every permission.
    pub fn gather(
        &mut self,
        tracee: &Tracee,
        request: &Request,
        errno: i32,
        (target, source): (&Place, Option<&Place>),
    ) -> io::Result<Option<Evidence<'a>>> {
        let (scene, action) = (self.scenes.of(tracee)?, request.action);
        let (view, user) = (&scene.view, Subject { ids: &scene.ids, map: scene.view.id_map() });
        let follow = |place: &Place, follows| {
            let trail = place.trail(view, follows)?;
            match &trail.end {
                End::Unreadable(error) if error.raw_os_error().is_none() => Err(io::Error::from(error.kind())),
                _ => Ok((place.path.clone(), trail)),
            }
        };
        let (mut onto, from) =
            (follow(target, request.follows)?, source.map(|place| follow(place, false)).transpose()?);
        if request.is_exclusive && onto.1.is_found() {
            return Ok(None);
        }
        let mut found = cause::find(user, action, errno, &onto.1, from.as_ref().map(|(_, trail)| trail));
        if action == Action::Execute
            && matches!(found, Some((Cause::Surroundings, _)))
            && let Some(interpreter) = interpreter(view, &target.path)
        {
            let other = follow(&Place::new(AbsPath::root(), interpreter.to_path_buf()), true)?;
            let blame = cause::find(user, action, errno, &other.1, None);
            if blame.is_some_and(|(cause, _)| cause != Cause::Surroundings) {
                (onto, found) = (other, blame);
            }
        }
        let Some((cause, side)) = found else { return Ok(None) };
        let pair = source.map(|source| (source.path.clone(), target.path.clone()));
        let (path, trail) = from.filter(|_| side == Side::Source).unwrap_or(onto);
        let ground = self.ground(scene.ids.uid);
        let (denial, variety) = match cause {
            Cause::Denied(blocked) => (Some(mem::discriminant(&blocked.denial)), 0),
            Cause::Surroundings => (None, errno),
            _ => (None, 0),
        };
        let kind = (ground.contract.user.ids.uid, mem::discriminant(&cause), denial, variety);
        let key = Key { kind, blocker: trail.path_of(cause.step(&trail, errno)) };
        let seen = Observation { program: tracee.program(), action, errno, cause, path, trail, pair };
        Ok(Some(Evidence { standing: ground.standing(&seen), scene, ground, operation: request.operation, seen, key }))
    }

    /// Returns the contract for `uid`, or the command's own if that fails. Only a tracer that runs as root can load the
    /// contract of another user.
    fn ground(&mut self, uid: Uid) -> Rc<Ground<'a>> {
        let own = Rc::clone(&self.grounds[0].1);
        if let Some((_, ground)) = self.grounds.iter().find(|(known, _)| *known == uid) {
            return Rc::clone(ground);
        }
        if self.grounds.len() == MOST_USERS {
            return own;
        }
        let (config, profiles) = (self.job.config.clone().map(Into::into), self.job.profiles.clone());
        let options = Selection { user: Some(uid.to_string()), config, profiles, ..Selection::default() };
        let setting =
            Setting { view: self.view, accounts: self.accounts, caller: &identity::current(), purpose: Purpose::Check };
        // Leaking is fine: there are few contracts, and they are needed until the tracer exits.
        let contract =
            setting.load(&options, Environment::of_this_process()).map(|loaded| &*Box::leak(Box::new(loaded.contract)));
        let ground = contract.map_or(own, |contract| Rc::new(Ground::survey(self.view, contract, self.accounts)));
        self.grounds.push((uid, Rc::clone(&ground)));
        ground
    }
}

/// Returns the interpreter that a script names in its `#!` line.
fn interpreter(view: &Live, script: &AbsPath) -> Option<AbsPath> {
    let start = trail::read(view, script, 256)?;
    let name = start.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
    AbsPath::new(OsStr::from_bytes(name))
}
