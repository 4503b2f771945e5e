//! The box's end of an errand: the whole life of a helper process.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use boxhome_copy::channel_stream::RemoteSink;
use boxhome_copy::destination::CopyDestination;
use boxhome_copy::reader::TreeReader;
use boxhome_copy::{CopyResult, CopyRules, Sink, SourceInfo, channel_stream as stream, source};
use boxhome_diagnose::contract::host_context::{self, HostContext};
use boxhome_diagnose::contract::{ContractLoader, ContractPurpose, LoadedContract};
use boxhome_fs::{Environment, Error, ErrorCode, Fault, Globs, LiveView};
use boxhome_privileged::identity;
use boxhome_protocol::Channel;
pub use boxhome_protocol::VERSION;
use boxhome_remote::Login;
pub use boxhome_remote::helper::{ARGUMENT, VERSION_ARGUMENT};

use super::program::THIS_PROGRAM;
use super::session::Session;
use super::{copy, examine_here, repair_here, travel};
use crate::model::report::Summary;
use crate::model::request::{FixRequest, Options};
use crate::wire::errand::{BoxReply, BoxRequest, BoxTask, CheckScope, CommandResult};
use crate::wire::trip::{Goal, Trip};

pub fn serve(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> io::Result<()> {
    let mut channel = Channel::new("the host".into(), from.try_clone_to_owned()?, to.try_clone_to_owned()?, None)?;
    channel.queue_greeting();
    io::Write::flush(&mut channel)?;
    channel.expect_greeting()?;
    let (login, request): (Login, BoxRequest) = channel.receive()?;
    let scope = match &request.task {
        BoxTask::Doctor(scope) | BoxTask::Fix { scope, .. } => scope.clone(),
        BoxTask::Travel(Trip {
            goal: Goal::Seed(boxhome_agents::seed::request::SeedMessage { profiles, .. }), ..
        }) => CheckScope { profiles: profiles.clone(), ..CheckScope::default() },
        BoxTask::Receive { .. } | BoxTask::Send { .. } | BoxTask::Travel(_) => CheckScope::default(),
    };
    let options = Options {
        user: request.user.clone(),
        profiles: scope.profiles,
        paths: scope.paths.into_iter().map(Into::into).collect(),
        sqlite: scope.sqlite.into_iter().map(Into::into).collect(),
        exclude: scope.exclude,
        program: Some(THIS_PROGRAM.into()),
        ..Options::default()
    };
    let purpose =
        if matches!(request.task, BoxTask::Doctor(_)) { ContractPurpose::Check } else { ContractPurpose::Repair };
    match Session::open_with(&options, purpose, |setting| load(setting, &login, &request, &options)) {
        Ok(session) => run(session, &request, &mut channel)?,
        Err(error) => channel.send_now(&BoxReply::Done(CommandResult::failed(error)))?,
    }
    // kubectl can lose the last output of a process that exits at once, so the host hangs up first.
    channel.drain()
}

fn load(
    setting: &ContractLoader<'_, LiveView>,
    login: &Login,
    request: &BoxRequest,
    options: &Options,
) -> Result<LoadedContract, Error> {
    let (accounts, own) = (setting.accounts, Environment::from_process);
    let listed = |uid| accounts.account(uid, accounts.by_uid(uid));
    let (login, environment) = match login {
        Login::Same => (listed(setting.caller.uid), own()),
        Login::Shell { uid, pid } => {
            let entries = fs::read(format!("/proc/{pid}/environ"));
            (
                listed(*uid),
                entries.map_or_else(|_| own(), |entries| Environment::from_entries(entries.split(|&byte| byte == 0))),
            )
        }
        Login::Container { user, groups, environment } => {
            let login = host_context::container_login(accounts, user, groups)?;
            let mut environment = Environment::from_entries(environment.iter().map(String::as_bytes));
            // An engine sets these as it starts a process, if the image does not.
            environment.set_if_unset("HOME", login.home.as_deref().unwrap_or(Path::new("/")).as_os_str());
            environment.set_if_unset("PATH", own().get("PATH").unwrap_or_default());
            (login, environment)
        }
    };
    setting.load_for(
        Some(&HostContext { login, contract: request.contract.clone() }),
        &options.selection(),
        environment,
    )
}

fn run(mut session: Session<'_>, request: &BoxRequest, channel: &mut Channel) -> io::Result<()> {
    let user = &session.loaded.contract.user;
    let must_switch = session.caller.uid != user.ids.uid && !matches!(request.task, BoxTask::Fix { .. });
    if must_switch && request.can_choose_user && !identity::can_switch_user() {
        return channel.send_now(&BoxReply::RestartAs(
            request.user.clone().filter(|spec| spec.contains(':')).unwrap_or_else(|| user.spec()),
        ));
    }
    if request.no_root
        && let Err(error) = drop_root(&mut session)
    {
        return channel.send_now(&BoxReply::Done(session.result(Err(error))));
    }
    match &request.task {
        BoxTask::Doctor(_) => channel.send_now(&BoxReply::Done(session.result(examine_here(&session)))),
        BoxTask::Fix { dry_run, from_owners, keep_others, .. } => {
            let (options, from_owners) = (session.options.clone(), from_owners.clone());
            let request = FixRequest { options, dry_run: *dry_run, from_owners, keep_others: *keep_others };
            channel.send_now(&BoxReply::Done(session.result(repair_here(&session, &request))))
        }
        BoxTask::Receive { destination, is_several, tops: sources, rules } => {
            receive(&session, channel, (destination.as_ref(), *is_several), sources, rules)
        }
        BoxTask::Send { sources, follow_link, rules } => send(&session, channel, sources, *follow_link, rules),
        BoxTask::Travel(trip) => travel::visit::serve(session, trip, channel),
    }
}

fn drop_root(session: &mut Session<'_>) -> Result<(), Error> {
    if session.loaded.contract.user.ids.uid.is_root() {
        return Err(
            ErrorCode::Refused.error("the user would be root, and --no-root forbids that; name another with --user")
        );
    }
    session.become_user()?;
    session.caller = identity::current();
    Ok(())
}

fn opening(session: &Session<'_>) -> CommandResult {
    session.result(Ok((Vec::new(), Summary::Nothing {})))
}

fn receive(
    session: &Session<'_>,
    channel: &mut Channel,
    (path, is_several): (&Path, bool),
    sources: &[SourceInfo],
    rules: &CopyRules,
) -> io::Result<()> {
    let (result, contract) = (opening(session), &session.loaded.contract);
    let planned = CopyDestination::new(&session.loaded.environment, path, is_several)
        .and_then(|destination| destination.plan(&session.view, contract, sources.into(), rules));
    let outcome = planned.map_err(CopyResult::from).and_then(|plan| {
        copy::local::write_as_user(session, &plan, rules, copy::local::ProcessRole::Helper, |sink| {
            match channel.send_now(&BoxReply::Receiving(opening(session), Ok(plan.placement.base.clone()))) {
                Ok(()) => stream::serve_sink(channel, sink),
                Err(_) => sink.finish(false),
            }
        })
    });
    outcome.map_or_else(|receipt| channel.send_now(&BoxReply::Receiving(result, Err(receipt))), |_| Ok(()))
}

/// Root has no part in reading, so the whole process becomes the user.
fn send(
    session: &Session<'_>,
    channel: &mut Channel,
    sources: &[OsString],
    follow_link: bool,
    rules: &CopyRules,
) -> io::Result<()> {
    let (loaded, paths): (_, Vec<PathBuf>) = (&session.loaded, sources.iter().map(Into::into).collect());
    let start = || {
        session.become_user()?;
        let roots =
            source::resolve(&session.view, &loaded.environment, loaded.contract.user.ids.uid, &paths, follow_link)?;
        Ok((
            roots.iter().map(source::source_kind).collect(),
            TreeReader::start(roots, Globs::new(&rules.excludes)?, Vec::new())?,
        ))
    };
    let (kinds, reader) = match start() {
        Ok(started) => started,
        Err(error) => return channel.send_now(&BoxReply::Done(session.result(Err(error)))),
    };
    channel.send_now(&BoxReply::Sending(opening(session), kinds))?;
    let mut sink = RemoteSink::new(channel);
    let (flow, faults) = reader.send(&mut sink, rules.dry_run);
    sink.finish(flow.is_ok() && !faults.iter().any(Fault::is_error));
    channel.send_now(&faults)
}
