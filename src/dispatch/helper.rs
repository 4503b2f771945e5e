//! The box's end of an errand: the whole life of a helper process.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use boxhome_copy::channel_stream::FarSink;
use boxhome_copy::landing::Destination;
use boxhome_copy::reader::Reader;
use boxhome_copy::{Receipt, Rules, Sink, Top, channel_stream as stream, source};
use boxhome_diagnose::contract::visit::{self, Visit};
use boxhome_diagnose::contract::{Loaded, Purpose, Setting};
use boxhome_fs::{Environment, Error, ErrorCode, Fault, Globs, Live};
use boxhome_privileged::identity;
use boxhome_protocol::Channel;
pub use boxhome_protocol::VERSION;
use boxhome_remote::Login;
pub use boxhome_remote::helper::{ARGUMENT, QUESTION};

use super::program::THIS_PROGRAM;
use super::session::Session;
use super::{copy, examine_here, repair_here, travel};
use crate::model::report::Summary;
use crate::model::request::{FixRequest, Options};
use crate::wire::errand::{Answer, Errand, Scope, Task, Verdict};
use crate::wire::trip::{Goal, Trip};

pub fn serve(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> io::Result<()> {
    let mut channel = Channel::new("the host".into(), from.try_clone_to_owned()?, to.try_clone_to_owned()?, None)?;
    channel.greet();
    io::Write::flush(&mut channel)?;
    channel.expect_greeting()?;
    let (login, errand): (Login, Errand) = channel.receive()?;
    let scope = match &errand.task {
        Task::Doctor(scope) | Task::Fix { scope, .. } => scope.clone(),
        Task::Travel(Trip {
            goal: Goal::Seed(boxhome_agents::seed::request::SeedMessage { profiles, .. }), ..
        }) => Scope { profiles: profiles.clone(), ..Scope::default() },
        Task::Receive { .. } | Task::Send { .. } | Task::Travel(_) => Scope::default(),
    };
    let options = Options {
        user: errand.user.clone(),
        profiles: scope.profiles,
        paths: scope.paths.into_iter().map(Into::into).collect(),
        sqlite: scope.sqlite.into_iter().map(Into::into).collect(),
        exclude: scope.exclude,
        program: Some(THIS_PROGRAM.into()),
        ..Options::default()
    };
    let purpose = if matches!(errand.task, Task::Doctor(_)) { Purpose::Check } else { Purpose::Repair };
    match Session::open_with(&options, purpose, |setting| load(setting, &login, &errand, &options)) {
        Ok(session) => run(session, &errand, &mut channel)?,
        Err(error) => channel.tell(&Answer::Done(Verdict::failed(error)))?,
    }
    // kubectl can lose the last output of a process that exits at once, so the host hangs up first.
    channel.drain()
}

fn load(setting: &Setting<'_, Live>, login: &Login, errand: &Errand, options: &Options) -> Result<Loaded, Error> {
    let (accounts, own) = (setting.accounts, Environment::of_this_process);
    let listed = |uid| accounts.account(uid, accounts.by_uid(uid));
    let (login, environment) = match login {
        Login::Same => (listed(setting.caller.uid), own()),
        Login::Shell { uid, pid } => {
            let entries = fs::read(format!("/proc/{pid}/environ"));
            (listed(*uid), entries.map_or_else(|_| own(), |entries| Environment::of(entries.split(|&byte| byte == 0))))
        }
        Login::Container { user, groups, environment } => {
            let login = visit::container_login(accounts, user, groups)?;
            let mut environment = Environment::of(environment.iter().map(String::as_bytes));
            // An engine sets these as it starts a process, if the image does not.
            environment.set_if_unset("HOME", login.home.as_deref().unwrap_or(Path::new("/")).as_os_str());
            environment.set_if_unset("PATH", own().get("PATH").unwrap_or_default());
            (login, environment)
        }
    };
    setting.load_for(Some(&Visit { login, contract: errand.contract.clone() }), &options.selection(), environment)
}

fn run(mut session: Session<'_>, errand: &Errand, channel: &mut Channel) -> io::Result<()> {
    let user = &session.loaded.contract.user;
    let must_switch = session.caller.uid != user.ids.uid && !matches!(errand.task, Task::Fix { .. });
    if must_switch && errand.can_choose_user && !identity::can_switch() {
        return channel.tell(&Answer::AgainAs(
            errand.user.clone().filter(|spec| spec.contains(':')).unwrap_or_else(|| user.spec()),
        ));
    }
    if errand.no_root
        && let Err(error) = give_up_root(&mut session)
    {
        return channel.tell(&Answer::Done(session.verdict(Err(error))));
    }
    match &errand.task {
        Task::Doctor(_) => channel.tell(&Answer::Done(session.verdict(examine_here(&session)))),
        Task::Fix { dry_run, from_owners, keep_others, .. } => {
            let (options, from_owners) = (session.options.clone(), from_owners.clone());
            let request = FixRequest { options, dry_run: *dry_run, from_owners, keep_others: *keep_others };
            channel.tell(&Answer::Done(session.verdict(repair_here(&session, &request))))
        }
        Task::Receive { destination, is_several, tops, rules } => {
            receive(&session, channel, (destination.as_ref(), *is_several), tops, rules)
        }
        Task::Send { sources, follow_link, rules } => send(&session, channel, sources, *follow_link, rules),
        Task::Travel(trip) => travel::visit::serve(session, trip, channel),
    }
}

fn give_up_root(session: &mut Session<'_>) -> Result<(), Error> {
    if session.loaded.contract.user.ids.uid.is_root() {
        return Err(
            ErrorCode::Refused.because("the user would be root, and --no-root forbids that; name another with --user")
        );
    }
    session.become_user()?;
    session.caller = identity::current();
    Ok(())
}

fn opening(session: &Session<'_>) -> Verdict {
    session.verdict(Ok((Vec::new(), Summary::Nothing {})))
}

fn receive(
    session: &Session<'_>,
    channel: &mut Channel,
    (path, is_several): (&Path, bool),
    tops: &[Top],
    rules: &Rules,
) -> io::Result<()> {
    let (verdict, contract) = (opening(session), &session.loaded.contract);
    let planned = Destination::new(&session.loaded.environment, path, is_several)
        .and_then(|destination| destination.plan(&session.view, contract, tops.into(), rules));
    let outcome = planned.map_err(Receipt::from).and_then(|plan| {
        copy::local::deliver(session, &plan, rules, copy::local::Process::Helper, |sink| {
            match channel.tell(&Answer::Receiving(opening(session), Ok(plan.landing.base.clone()))) {
                Ok(()) => stream::relay(channel, sink),
                Err(_) => sink.finish(false),
            }
        })
    });
    outcome.map_or_else(|receipt| channel.tell(&Answer::Receiving(verdict, Err(receipt))), |_| Ok(()))
}

/// Root has no part in reading, so the whole process becomes the user.
fn send(
    session: &Session<'_>,
    channel: &mut Channel,
    sources: &[OsString],
    follow_link: bool,
    rules: &Rules,
) -> io::Result<()> {
    let (loaded, paths): (_, Vec<PathBuf>) = (&session.loaded, sources.iter().map(Into::into).collect());
    let start = || {
        session.become_user()?;
        let roots =
            source::resolve(&session.view, &loaded.environment, loaded.contract.user.ids.uid, &paths, follow_link)?;
        Ok((roots.iter().map(source::shape).collect(), Reader::start(roots, Globs::new(&rules.excludes)?, Vec::new())?))
    };
    let (shapes, reader) = match start() {
        Ok(started) => started,
        Err(error) => return channel.tell(&Answer::Done(session.verdict(Err(error)))),
    };
    channel.tell(&Answer::Sending(opening(session), shapes))?;
    let mut sink = FarSink::new(channel);
    let (flow, faults) = reader.send(&mut sink, rules.dry_run);
    sink.finish(flow.is_ok() && !faults.iter().any(Fault::is_error));
    channel.tell(&faults)
}
