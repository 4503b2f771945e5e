//! `seed`, `teleport`, `push` and `pull`: the host's end. Each has one connection to its box.

pub(super) mod visit;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::copy::{Console, Progress};
use super::host::{self, Host, Met};
use super::remedy::{Addressee, Far};
use super::session::Session;
use crate::model::error::{Error, ErrorCode};
use crate::model::name::{AbsPath, escape, quote};
use crate::model::place::{BoxName, Place};
use crate::model::report::{CopyChange, Report, Summary};
use crate::model::request::Options;
use crate::model::stream::{Action, Receipt};
use crate::model::travel::{Log, PullRequest, PushRequest, SeedRequest, TeleportRequest, TravelOptions, TravelSummary};
use crate::remote::{Route, helper};
use crate::transfer::site::{Dial, Site};
use crate::wire::errand::{Answer, Task, Verdict};
use crate::wire::trip::Trip;
use crate::{seed as seeding, teleport as teleporting, workspace};

/// Sends the settings of some tools to a box, as the user's own. Root's entries in the user's home are repaired, and
/// then the box is checked for those tools.
pub fn seed(request: &SeedRequest) -> Report {
    seed_on(&Console::default(), request)
}

/// Moves one conversation of an agent's to a box or from it. The summary has the command that resumes it.
pub fn teleport(request: &TeleportRequest) -> Report {
    teleport_on(&Console::default(), request)
}

/// Sends a workspace to a box: its history, its index, and all that git does not ignore.
pub fn push(request: &PushRequest) -> Report {
    push_on(&Console::default(), request)
}

/// Merges a box's work into a workspace. The box need not be trusted, and no change on either side is lost.
pub fn pull(request: &PullRequest) -> Report {
    pull_on(&Console::default(), request)
}

pub fn seed_on(console: &Console, request: &SeedRequest) -> Report {
    let journey = Journey { command: "seed", options: &request.options, is_homeward: false, console };
    let place = BoxName::parse(&request.to).map(|name| (name, PathBuf::new()));
    journey.run(place, |site, _, dial, log| seeding::seed(site, request, dial, log))
}

pub fn teleport_on(console: &Console, request: &TeleportRequest) -> Report {
    let journey = Journey { command: "teleport", options: &request.options, is_homeward: request.from_box, console };
    journey.run(in_a_box(&request.place), |site, (_, there), dial, log| {
        teleporting::teleport(site, request, there, dial, log)
    })
}

pub fn push_on(console: &Console, request: &PushRequest) -> Report {
    let journey = Journey { command: "push", options: &request.options, is_homeward: false, console };
    let place = here(request.folder.as_ref(), "push DIR BOX:DIR").and_then(|()| in_a_box(&request.to));
    journey.run(place, |site, there, dial, log| workspace::push(site, request, there, dial, log))
}

pub fn pull_on(console: &Console, request: &PullRequest) -> Report {
    let journey = Journey { command: "pull", options: &request.options, is_homeward: true, console };
    let place = here(request.folder.as_ref(), "pull BOX:DIR DIR").and_then(|()| in_a_box(&request.from));
    journey.run(place, |site, there, dial, log| workspace::pull(site, request, there, dial, log))
}

fn in_a_box(operand: &OsStr) -> Result<(BoxName, PathBuf), Error> {
    let Place { inside, path } = Place::parse(operand)?;
    let local = || {
        ErrorCode::Usage.because(format!(
            "`{}` names no box; write BOX:DIR, as in docker:NAME:{}",
            escape(operand),
            quote(operand)
        ))
    };
    Ok((inside.ok_or_else(local)?, path))
}

fn here(operand: &OsStr, form: &str) -> Result<(), Error> {
    let misplaced = || {
        ErrorCode::Usage
            .because(format!("`{}` is in a box, and has to be here; write `boxhome {form}`", escape(operand)))
    };
    Place::parse(operand)?.inside.map_or(Ok(()), |_| Err(misplaced()))
}

impl Session<'_> {
    fn site<'a>(&'a self, progress: &'a Progress, is_host: bool, dry_run: bool) -> Site<'a> {
        let (contract, environment) = (&self.loaded.contract, &self.loaded.environment);
        // The caller's tools go by HOME. In a box it may still be that of whoever logged in.
        let (by_variable, listed) = (environment.path("HOME"), contract.user.home.clone());
        let home = if is_host { by_variable.or(listed) } else { listed.or(by_variable) };
        Site {
            view: &self.view,
            contract,
            confinement: &self.confinement,
            environment,
            progress,
            home,
            is_host,
            dry_run,
        }
    }
}

struct Journey<'a> {
    command: &'static str,
    options: &'a TravelOptions,
    is_homeward: bool,
    console: &'a Console,
}

impl Journey<'_> {
    fn run(
        &self,
        place: Result<(BoxName, PathBuf), Error>,
        work: impl FnOnce(&Site<'_>, (&BoxName, &Path), Dial<'_>, &mut Log) -> Result<(), Error>,
    ) -> Report {
        let TravelOptions { user, config, dry_run, fail_on, program, connection } = self.options.clone();
        let options = Options { user, config, fail_on, program, connection, ..Options::default() };
        let report = |(name, there): (BoxName, PathBuf)| {
            let session = Session::plain(&options)?;
            let (host, mut route) =
                (Host::new(&session)?, Route::new(&name, &options.connection, std::slice::from_ref(&name))?);
            let (mut log, mut chosen, mut notes, mut is_under_sudo) = (Log::default(), None, Vec::new(), false);
            let mut dial = |goal| {
                route.begin(&options.connection);
                let (mut client, answer) = match host.ask(&route, &Task::Travel(Trip { dry_run, goal }))? {
                    Met::Helper { client, answer, is_under_sudo: is } => (is_under_sudo = is, (client, answer)).1,
                    Met::Nothing(why, _) => return Err(helper::missing(&route, &why)),
                };
                let Answer::Done(verdict) = *answer else { return Err(host::out_of_turn(&mut client)) };
                let verdict = verdict.defused();
                (chosen, notes) = (verdict.chosen, verdict.faults);
                verdict.error.map_or(Ok(client), Err)
            };
            let outcome =
                work(&session.site(&self.console.progress, true, dry_run), (&name, &there), &mut dial, &mut log);
            let Log {
                receipt: Receipt { files, bytes, unchanged, deleted, listed, faults, error },
                refs,
                repaired,
                id,
                resume,
            } = log;
            // Commands are worded for the side that is written to.
            notes.iter_mut().filter(|_| self.is_homeward).for_each(|note| note.advice.cure = None);
            let far = (!self.is_homeward).then_some(Far { route: &route, host: &host, is_under_sudo });
            let change = |(action, path): (_, AbsPath)| CopyChange {
                path: path.to_path_buf(),
                deleted: action == Action::Delete,
            };
            let (changes, is_homeward) = (listed.into_iter().map(change).collect(), self.is_homeward);
            let summary = TravelSummary {
                dry_run,
                files,
                bytes,
                unchanged,
                deleted,
                changes,
                refs,
                repaired,
                id,
                resume,
                is_homeward,
            };
            let verdict = Verdict {
                chosen,
                faults: [notes, faults].concat(),
                summary: Summary::Travel(summary),
                error: error.or(outcome.err()),
            };
            Ok(Report {
                box_name: Some(name.to_string()),
                ..Addressee::new(&session, far).report(self.command, verdict)
            })
        };
        place.and_then(report).unwrap_or_else(|error| Report::failed(self.command, error))
    }
}
