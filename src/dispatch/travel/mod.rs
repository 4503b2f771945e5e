//! `seed`, `teleport`, `push` and `pull`: the host's end. Each has one connection to its box.

pub(super) mod visit;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use boxhome_agents::seed::request::SeedOptions;
use boxhome_agents::{seed as seeding, teleport as teleporting};
use boxhome_copy::{Connect, CopyAction, CopyResult, Endpoint};
use boxhome_diagnose::copy_failures::explainer;
use boxhome_fs::{AbsPath, Error, ErrorCode, escape, quote};
use boxhome_remote::location::{BoxName, Location};
use boxhome_remote::{Route, helper};
use boxhome_sync as workspace;
use boxhome_sync::SyncTarget;

use super::copy::{Console, CopyProgress};
use super::host::{self, BoxConnector, BoxContact};
use super::remedy::{RemoteBox, ReportBuilder};
use super::session::Session;
use crate::model::report::{CopyChange, Report, Summary};
use crate::model::request::Options;
use crate::model::travel::{
    PullRequest, PushRequest, SeedRequest, TeleportRequest, TravelOptions, TravelSummary, UndoRequest,
};
use crate::wire::errand::{BoxReply, BoxTask, CommandResult};
use crate::wire::trip::{Goal, Trip};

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

/// Takes back the last [`pull`] of a workspace: its files, refs, index and baseline. It needs no box.
pub fn undo(request: &UndoRequest) -> Report {
    let options = Options { fail_on: request.fail_on, ..Options::default() };
    let report = Session::without_contract(&options).map(|session| {
        let (progress, mut log) = (CopyProgress::default(), Log::default());
        let outcome = workspace::undo(
            &session.site(&progress, true, request.dry_run || request.list),
            request.folder.as_deref(),
            request.list,
            &mut log.sync,
        );
        ReportBuilder::new(&session, None).report("undo", verdict(log, outcome, request.dry_run || request.list, true))
    });
    report.unwrap_or_else(|error| Report::failed("undo", error))
}

pub fn seed_on(console: &Console, request: &SeedRequest) -> Report {
    let journey = Journey { command: "seed", options: &request.options, is_homeward: false, workspace: None, console };
    let place = BoxName::parse(&request.to).map(|name| (name, PathBuf::new()));
    journey.run(place, |site, _, dial, log| {
        let options =
            SeedOptions { profiles: &request.profiles, credentials: request.credentials, exclude: &request.exclude };
        log.repaired =
            Some(seeding::seed(site, &options, &mut |message| dial(Goal::Seed(message)), &mut log.sync.receipt)?);
        Ok(())
    })
}

pub fn teleport_on(console: &Console, request: &TeleportRequest) -> Report {
    let journey = Journey {
        command: "teleport",
        options: &request.options,
        is_homeward: request.from_box,
        workspace: None,
        console,
    };
    journey.run(in_a_box(&request.place), |site, target, dial, log| {
        let options = teleporting::TeleportOptions {
            agent: request.agent,
            id: request.id.as_deref(),
            dir: request.folder.as_deref(),
            from_box: request.from_box,
        };
        let done = teleporting::teleport(
            site,
            &options,
            target.operand,
            &mut |message| dial(Goal::Teleport(message)),
            &mut log.sync.receipt,
        )?;
        (log.id, log.resume) = (Some(done.id), done.resume);
        Ok(())
    })
}

pub fn push_on(console: &Console, request: &PushRequest) -> Report {
    let journey = Journey {
        command: "push",
        options: &request.options,
        is_homeward: false,
        workspace: Some(&request.folder),
        console,
    };
    let place = here(request.folder.as_ref(), "push DIR BOX:DIR").and_then(|()| in_a_box(&request.to));
    let options = workspace::PushOptions {
        dir: &request.folder,
        include: &request.include,
        exclude: &request.exclude,
        depth: request.depth,
        force: request.force,
    };
    journey.run(place, |site, target, dial, log| {
        workspace::push(site, &options, target, &mut |message| dial(Goal::Sync(message)), &mut log.sync)
    })
}

pub fn pull_on(console: &Console, request: &PullRequest) -> Report {
    let journey = Journey {
        command: "pull",
        options: &request.options,
        is_homeward: true,
        workspace: Some(&request.folder),
        console,
    };
    let place = here(request.folder.as_ref(), "pull BOX:DIR DIR").and_then(|()| in_a_box(&request.from));
    let connection = &request.options.connection;
    let words = connection.rsh.iter().flat_map(|line| shlex::split(line).unwrap_or_default()).map(Into::into);
    let trusted_files = words
        .chain(connection.adapter.clone())
        .chain(connection.helper.clone())
        .chain(request.options.config.clone())
        .collect();
    let options = workspace::PullOptions {
        dir: &request.folder,
        branch: request.branch.as_deref(),
        exclude: &request.exclude,
        accept: &request.accept,
        trusted_files,
    };
    journey.run(place, |site, target, dial, log| {
        workspace::pull(site, &options, target, &mut |message| dial(Goal::Sync(message)), &mut log.sync)
    })
}

fn in_a_box(operand: &OsStr) -> Result<(BoxName, PathBuf), Error> {
    let Location { box_name: inside, path } = Location::parse(operand)?;
    let local = || {
        ErrorCode::Usage.error(format!(
            "`{}` names no box; write BOX:DIR, as in docker:NAME:{}",
            escape(operand),
            quote(operand)
        ))
    };
    Ok((inside.ok_or_else(local)?, path))
}

fn here(operand: &OsStr, form: &str) -> Result<(), Error> {
    let misplaced = || {
        ErrorCode::Usage.error(format!("`{}` is in a box, and has to be here; write `boxhome {form}`", escape(operand)))
    };
    Location::parse(operand)?.box_name.map_or(Ok(()), |_| Err(misplaced()))
}

impl Session<'_> {
    fn site<'a>(&'a self, progress: &'a CopyProgress, is_host: bool, dry_run: bool) -> Endpoint<'a> {
        let (contract, environment) = (&self.loaded.contract, &self.loaded.environment);
        // The caller's tools go by HOME. In a box it may still be that of whoever logged in.
        let (by_variable, listed) = (environment.path("HOME"), contract.user.home.clone());
        let home = if is_host { by_variable.or(listed) } else { listed.or(by_variable) };
        Endpoint {
            view: &self.view,
            contract,
            explain: explainer(contract, &self.confinement),
            environment,
            progress,
            home,
            is_host,
            dry_run,
        }
    }
}

#[derive(Default)]
struct Log {
    sync: workspace::Log,
    repaired: Option<u64>,
    id: Option<String>,
    resume: Option<Vec<String>>,
}

struct Journey<'a> {
    command: &'static str,
    options: &'a TravelOptions,
    is_homeward: bool,
    /// The host's directory that a box writes to, and that no program is therefore taken from.
    workspace: Option<&'a Path>,
    console: &'a Console,
}

impl Journey<'_> {
    fn run(
        &self,
        place: Result<(BoxName, PathBuf), Error>,
        work: impl FnOnce(&Endpoint<'_>, SyncTarget<'_>, Connect<'_, Goal>, &mut Log) -> Result<(), Error>,
    ) -> Report {
        let TravelOptions { user, config, dry_run, fail_on, program, connection } = self.options.clone();
        let options = Options { user, config, fail_on, program, connection, ..Options::default() };
        let report = |(name, there): (BoxName, PathBuf)| {
            let session = Session::without_contract(&options)?;
            let (host, mut route) =
                (BoxConnector::new(&session)?, Route::new(&name, &options.connection, std::slice::from_ref(&name))?);
            let (mut log, mut chosen, mut notes, mut is_under_sudo) = (Log::default(), None, Vec::new(), false);
            let site = session.site(&self.console.progress, true, dry_run);
            route.start_timeout(&options.connection);
            let target = SyncTarget { name: &name.to_string(), operand: &there, deadline: route.deadline() };
            let mut dial = |goal| {
                if let Some(workspace) = self.workspace {
                    let workspace = site.resolve(&site.environment.absolute(workspace)?).pop();
                    route.resolve_client(|name| {
                        site.find_program(name, workspace.as_ref())?.path.into_os_string().into_string().ok()
                    })?;
                }
                let (mut client, answer) = match host.connect(&route, &BoxTask::Travel(Trip { dry_run, goal }))? {
                    BoxContact::Helper { client, answer, is_under_sudo: is } => {
                        (is_under_sudo = is, (client, answer)).1
                    }
                    BoxContact::NoHelper(why, _) => return Err(helper::missing(&route, &why)),
                };
                let BoxReply::Done(verdict) = *answer else { return Err(host::unexpected_reply(&mut client)) };
                let verdict = verdict.sanitized();
                (chosen, notes) = (verdict.chosen, verdict.faults);
                verdict.error.map_or(Ok(client), Err)
            };
            let outcome = work(&site, target, &mut dial, &mut log);
            // Commands are worded for the side that is written to.
            notes.iter_mut().filter(|_| self.is_homeward).for_each(|note| note.advice.action = None);
            let far = (!self.is_homeward).then_some(RemoteBox { route: &route, host: &host, is_under_sudo });
            let done = verdict(log, outcome, dry_run, self.is_homeward);
            let verdict = CommandResult { chosen, faults: [notes, done.faults].concat(), ..done };
            Ok(Report {
                box_name: Some(name.to_string()),
                ..ReportBuilder::new(&session, far).report(self.command, verdict)
            })
        };
        place.and_then(report).unwrap_or_else(|error| Report::failed(self.command, error))
    }
}

fn verdict(log: Log, outcome: Result<(), Error>, dry_run: bool, is_homeward: bool) -> CommandResult {
    let Log { sync: workspace::Log { receipt, refs, pulls }, repaired, id, resume } = log;
    let CopyResult { files, bytes, unchanged, deleted, planned: listed, faults, error } = receipt;
    let change =
        |(action, path): (_, AbsPath)| CopyChange { path: path.to_path_buf(), deleted: action == CopyAction::Delete };
    let changes = listed.into_iter().map(change).collect();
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
        pulls,
        is_from_box: is_homeward,
    };
    CommandResult { chosen: None, faults, summary: Summary::Travel(summary), error: error.or(outcome.err()) }
}
