//! `doctor` and `fix` in boxes. Each box has its own connection and its own time, so none holds up another's result.

use std::num::NonZeroUsize;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Instant;

use boxhome_fs::{Error, ErrorCode, lock};
use boxhome_remote::location::BoxName;
use boxhome_remote::{Route, helper, kubernetes};
use rustix::process::{Resource, getrlimit};

use super::host::{self, BoxConnector, BoxContact};
use super::remedy::{RemoteBox, ReportBuilder};
use super::session::Session;
use crate::model::report::{Report, Summary};
use crate::model::request::Options;
use crate::wire::errand::{BoxReply, BoxTask, CheckScope, CommandResult};

const DEFAULT_JOBS: usize = 16;
/// Where `--jobs` is not given, they double whenever no box has ended for this share of `--timeout`. Boxes that hang
/// then use up their time side by side, and not sixteen after sixteen.
const STALL_DIVISOR: u32 = 20;
const MAX_JOBS: usize = 256;
/// Two clients with three pipes each, both ends of them while one is started.
const DESCRIPTORS_PER_JOB: u64 = 12;

pub fn is_wanted(options: &Options) -> bool {
    !options.fleet.boxes.is_empty() || options.fleet.selector.is_some()
}

pub fn scope(options: &Options) -> CheckScope {
    let names = |paths: &[std::path::PathBuf]| paths.iter().map(Into::into).collect();
    let (profiles, exclude) = (options.profiles.clone(), options.exclude.clone());
    CheckScope { profiles, paths: names(&options.paths), sqlite: names(&options.sqlite), exclude }
}

pub fn run(command: &'static str, options: &Options, task: &BoxTask) -> Report {
    let mut report = Report::new(command);
    match reports(command, options, task) {
        Ok(mut boxes) if options.fleet.boxes.len() == 1 && options.fleet.selector.is_none() => return boxes.remove(0),
        Ok(boxes) => {
            let failed = boxes.iter().filter(|report| !report.ok).count() as u64;
            (report.ok, report.summary) = (failed == 0, Summary::Fleet { boxes: boxes.len() as u64, failed });
            report.boxes = boxes;
        }
        Err(error) => report.fail(error),
    }
    report
}

fn reports(command: &'static str, options: &Options, task: &BoxTask) -> Result<Vec<Report>, Error> {
    let session = Session::without_contract(options)?;
    let (host, names) = (BoxConnector::new(&session)?, names(options)?);
    let routes: Vec<_> =
        names.iter().map(|name| Route::new(name, &options.connection, &names)).collect::<Result<_, _>>()?;
    let max_jobs =
        getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| (limit / DESCRIPTORS_PER_JOB) as usize);
    let stall_time =
        options.connection.timeout.filter(|_| options.fleet.jobs.is_none()).map(|time| time / STALL_DIVISOR);
    let jobs = options.fleet.jobs.map_or(if stall_time.is_some() { MAX_JOBS } else { DEFAULT_JOBS }, NonZeroUsize::get);
    // This thread is the last of them.
    let threads = jobs.min(max_jobs).min(routes.len()).saturating_sub(1);

    let (pending, done) = (Mutex::new(routes.into_iter().enumerate()), Mutex::new(Vec::new()));
    let (tell_begun, begun) = mpsc::channel();
    let work = || {
        for (index, mut route) in std::iter::from_fn(|| lock(&pending).next()) {
            let _ = tell_begun.send(());
            route.start_timeout(&options.connection);
            let outcome = run_in_box(&host, &route, task);
            lock(&done).push((index, route, outcome));
        }
    };
    thread::scope(|scope| {
        let is_waiting = || lock(&pending).len() > 0;
        for started in 0..threads {
            if let Some(stall_time) = stall_time.filter(|_| started >= DEFAULT_JOBS && started.is_power_of_two()) {
                while is_waiting() && begun.recv_timeout(stall_time).is_ok() {}
            }
            // Where no more threads are allowed, fewer boxes are dealt with at once.
            if !is_waiting() || thread::Builder::new().spawn_scoped(scope, work).is_err() {
                break;
            }
        }
        work();
    });
    let mut done = std::mem::take(&mut *lock(&done));
    done.sort_by_key(|&(index, ..)| index);
    let report = |(_, route, outcome): (_, Route, Result<_, _>)| {
        let (result, is_under_sudo) = outcome.unwrap_or_else(|error| (CommandResult::failed(error), false));
        let far = RemoteBox { route: &route, host: &host, is_under_sudo };
        Report {
            box_name: Some(route.name.to_string()),
            ..ReportBuilder::new(&session, Some(far)).report(command, result)
        }
    };
    Ok(done.into_iter().map(report).collect())
}

fn names(options: &Options) -> Result<Vec<BoxName>, Error> {
    let (fleet, connection) = (&options.fleet, &options.connection);
    let mut names: Vec<_> = fleet.boxes.iter().map(|name| BoxName::parse(name)).collect::<Result<_, _>>()?;
    if let Some(selector) = &fleet.selector {
        let rsh = connection.rsh.as_deref().filter(|_| !names.iter().any(BoxName::is_command));
        let deadline = connection.timeout.and_then(|time| Instant::now().checked_add(time));
        names.extend(kubernetes::select(selector, fleet.namespace.as_deref().unwrap_or_default(), rsh, deadline)?);
    } else if fleet.namespace.is_some() {
        return Err(ErrorCode::Usage.error("--namespace is for --selector; name one pod's as in k8s:NAMESPACE/POD"));
    }
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.insert(name.to_string()));
    Ok(names)
}

/// Returns also whether the helper ran under sudo.
fn run_in_box(host: &BoxConnector, route: &Route, task: &BoxTask) -> Result<(CommandResult, bool), Error> {
    match host.connect(route, task)? {
        BoxContact::Helper { answer, is_under_sudo, mut client } => match *answer {
            BoxReply::Done(result) => Ok((result.sanitized(), is_under_sudo)),
            _ => Err(host::unexpected_reply(&mut client)),
        },
        BoxContact::NoHelper(why, _) => Err(helper::missing(route, &why)),
    }
}
