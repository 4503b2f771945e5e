//! `doctor` and `fix` in boxes. Each box has its own connection and its own time, so none holds up another's result.

use std::num::NonZeroUsize;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Instant;

use boxhome_fs::{Error, ErrorCode, lock};
use boxhome_remote::place::BoxName;
use boxhome_remote::{Route, helper, kubernetes};
use rustix::process::{Resource, getrlimit};

use super::host::{self, Host, Met};
use super::remedy::{Addressee, Far};
use super::session::Session;
use crate::model::report::{Report, Summary};
use crate::model::request::Options;
use crate::wire::errand::{Answer, Scope, Task, Verdict};

const USUAL_JOBS: usize = 16;
/// Where `--jobs` is not given, they double whenever no box has ended for this share of `--timeout`. Boxes that hang
/// then use up their time side by side, and not sixteen after sixteen.
const STALL: u32 = 20;
const MOST_JOBS: usize = 256;
/// Two clients with three pipes each, both ends of them while one is started.
const DESCRIPTORS_PER_JOB: u64 = 12;

pub fn is_wanted(options: &Options) -> bool {
    !options.fleet.boxes.is_empty() || options.fleet.selector.is_some()
}

pub fn scope(options: &Options) -> Scope {
    let names = |paths: &[std::path::PathBuf]| paths.iter().map(Into::into).collect();
    let (profiles, exclude) = (options.profiles.clone(), options.exclude.clone());
    Scope { profiles, paths: names(&options.paths), sqlite: names(&options.sqlite), exclude }
}

pub fn run(command: &'static str, options: &Options, task: &Task) -> Report {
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

fn reports(command: &'static str, options: &Options, task: &Task) -> Result<Vec<Report>, Error> {
    let session = Session::plain(options)?;
    let (host, names) = (Host::new(&session)?, names(options)?);
    let routes: Vec<_> =
        names.iter().map(|name| Route::new(name, &options.connection, &names)).collect::<Result<_, _>>()?;
    let most = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| (limit / DESCRIPTORS_PER_JOB) as usize);
    let patience = options.connection.timeout.filter(|_| options.fleet.jobs.is_none()).map(|time| time / STALL);
    let jobs = options.fleet.jobs.map_or(if patience.is_some() { MOST_JOBS } else { USUAL_JOBS }, NonZeroUsize::get);
    // This thread is the last of them.
    let threads = jobs.min(most).min(routes.len()).saturating_sub(1);

    let (pending, done) = (Mutex::new(routes.into_iter().enumerate()), Mutex::new(Vec::new()));
    let (tell_begun, begun) = mpsc::channel();
    let work = || {
        for (index, mut route) in std::iter::from_fn(|| lock(&pending).next()) {
            let _ = tell_begun.send(());
            route.begin(&options.connection);
            let outcome = visit(&host, &route, task);
            lock(&done).push((index, route, outcome));
        }
    };
    thread::scope(|scope| {
        let is_waiting = || lock(&pending).len() > 0;
        for started in 0..threads {
            if let Some(patience) = patience.filter(|_| started >= USUAL_JOBS && started.is_power_of_two()) {
                while is_waiting() && begun.recv_timeout(patience).is_ok() {}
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
        let (verdict, is_under_sudo) = outcome.unwrap_or_else(|error| (Verdict::failed(error), false));
        let far = Far { route: &route, host: &host, is_under_sudo };
        Report {
            box_name: Some(route.name.to_string()),
            ..Addressee::new(&session, Some(far)).report(command, verdict)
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
        return Err(ErrorCode::Usage.because("--namespace is for --selector; name one pod's as in k8s:NAMESPACE/POD"));
    }
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.insert(name.to_string()));
    Ok(names)
}

/// Returns also whether the helper ran under sudo.
fn visit(host: &Host, route: &Route, task: &Task) -> Result<(Verdict, bool), Error> {
    match host.ask(route, task)? {
        Met::Helper { answer, is_under_sudo, mut client } => match *answer {
            Answer::Done(verdict) => Ok((verdict.defused(), is_under_sudo)),
            _ => Err(host::out_of_turn(&mut client)),
        },
        Met::Nothing(why, _) => Err(helper::missing(route, &why)),
    }
}
