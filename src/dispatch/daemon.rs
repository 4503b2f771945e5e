//! Runs `daemon`, which only ever acts as the user: in this process if it is the user's, and otherwise in a child.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use boxhome_agents::daemon::state::DaemonAction;
use boxhome_agents::daemon::{self, DaemonJob, DaemonOutcome, NAME, TIME_LIMIT, bounded};
use boxhome_diagnose::contract::ContractPurpose;
use boxhome_fs::{AbsPath, Account, Code, Credentials, Error, ErrorCode, escape, quote, text};
use boxhome_privileged::{identity, init};
use boxhome_protocol::frame as wire;
use boxhome_sys::startup;
use serde::{Deserialize, Serialize};

use super::boot::{self, LocalSystem};
use super::session::Session;
use super::{fleet, program};
use crate::model::daemon::DaemonRequest;
use crate::model::report::{Report, Summary};

/// The first argument of the child `boxhome` that performs a job. A [`DelegatedJob`] in JSON follows.
pub const ARGUMENT: &str = "--daemon-job";

#[derive(Serialize, Deserialize)]
struct DelegatedJob {
    /// The credentials to switch to before the job.
    user: Option<Credentials>,
    job: DaemonJob,
}

/// Records or withdraws the user's consent to an agent's daemon, starts that daemon, or reports its status.
///
/// It never changes the ids of the calling process: root acts through a second `boxhome`, which
/// [`Options::program`](crate::Options::program) names. The daemon gets the caller's environment.
pub fn daemon(request: &DaemonRequest) -> Report {
    let local = match check(request).and_then(|()| LocalSystem::inspect()) {
        Ok(local) => local,
        Err(error) => return Report::failed("daemon", error),
    };
    // A box that was started with a different uid from its contract's still has a daemon of its own.
    let is_implicit = request.options.user.is_none() && !local.caller.uid.is_root();
    let options = if is_implicit { local.for_caller(&request.options) } else { request.options.clone() };
    let mut home = None;
    let mut report = Session::run("daemon", &options, ContractPurpose::Repair, |session| {
        let user = &session.loaded.contract.user;
        let job = build_job(request, session)?;
        let is_in_place = user.ids.uid == local.caller.uid;
        home = match is_in_place && !user.ids.uid.is_root() {
            true => local.own_home(user, &request.options)?,
            false => user.home.clone(),
        };
        let no_home = || format!("{user} has no home to keep its consent in; give it one in /etc/passwd, or set HOME");
        let home = home.as_ref().ok_or_else(|| ErrorCode::Refused.error(no_home()))?;
        let outcome = match is_in_place {
            true => daemon::perform(home, &job),
            false => delegate(&program::for_worker(session)?, &local, user, job)?,
        };
        let (faults, status) = outcome.map_err(|why| ErrorCode::Io.error(why))?;
        Ok((faults, Summary::Daemon(status)))
    });
    if let Some((user, home)) = report.user.as_mut().zip(home) {
        user.home = Some(home.to_path_buf());
        if is_implicit {
            user.chosen_because = "the caller".into();
        }
        // A uid that has a home needs no account for this command.
        report.findings.retain(|finding| finding.code != Code::NoAccount);
        report.ok = report.error.is_none() && report.findings.iter().all(|finding| finding.severity < options.fail_on);
    }
    report
}

fn check(DaemonRequest { name, options, .. }: &DaemonRequest) -> Result<(), Error> {
    if fleet::is_wanted(options) {
        return Err(ErrorCode::Usage.error("`daemon` acts only on the box that it runs in; run it there"));
    }
    match name.trim().eq_ignore_ascii_case(NAME) {
        true => Ok(()),
        false => Err(ErrorCode::Usage.error(text::unknown_name("daemon", name, [NAME]))),
    }
}

fn build_job(request: &DaemonRequest, session: &Session<'_>) -> Result<DaemonJob, Error> {
    let (contract, action) = (&session.loaded.contract, request.action);
    let is_forbidden = !contract.daemons.iter().any(|name| name == NAME);
    let enables = action == DaemonAction::Enable;
    if is_forbidden && enables {
        return Err(ErrorCode::Refused
            .error(format!("the contract forbids the daemon {NAME}; root can add \"{NAME}\" to its `daemons`")));
    }
    let for_other =
        (contract.user.ids.uid != session.caller.uid).then(|| format!(" --user {}", quote(contract.user.spec())));
    Ok(DaemonJob {
        action,
        remote_control: enables && request.remote_control,
        no_start: enables && request.no_start,
        is_forbidden,
        flags: for_other.unwrap_or_default(),
    })
}

/// Performs `job` in a child process that runs as `user`. Unlike a worker, the child keeps the environment, which the
/// daemon needs, and can still run `sudo` as the user could.
fn delegate(program: &Path, local: &LocalSystem, user: &Account, job: DaemonJob) -> Result<DaemonOutcome, Error> {
    let failed = |why: String| ErrorCode::WorkerFailed.error(format!("cannot act as {user}: {why}"));
    let mut command = job_command(program, &DelegatedJob { user: Some(user.ids.clone()), job });
    command.envs(boot::user_variables(user)).current_dir("/");
    for (name, _) in init::variables_into_roots_home(&local.accounts, user) {
        command.env_remove(name);
    }
    // `disable` may wait for a restore and then for the daemon. The user can also suspend the process.
    let finished = bounded::run(&mut command, Instant::now() + TIME_LIMIT * 5 / 2)
        .map_err(|error| failed(format!("cannot run {}: {}", escape(program), text::error_reason(&error))))?;
    match read_reply(&finished.stdout) {
        Some(reply) => reply.map_err(failed),
        None => Err(failed("its process ended without an answer; was it killed?".into()).into_retryable()),
    }
}

/// Returns the command that restores the daemon of this process's own user, whose home is `HOME`.
pub fn restore_command(program: &Path) -> Command {
    job_command(
        program,
        &DelegatedJob { user: None, job: DaemonJob { action: DaemonAction::Restore, ..DaemonJob::default() } },
    )
}

fn job_command(program: &Path, delegated: &DelegatedJob) -> Command {
    let mut command = Command::new(program);
    command
        .arg0("boxhome")
        .arg(ARGUMENT)
        .arg(serde_json::to_string(delegated).expect("an errand has only strings as keys"));
    command
}

/// Decodes the child's reply. The outer error says why the child could not begin the job.
pub fn read_reply(bytes: &[u8]) -> Option<Result<DaemonOutcome, String>> {
    wire::decode(bytes).ok()
}

/// The entry point of the child process: switches user, performs the job, and writes the reply.
pub fn serve(delegated: Option<&OsString>, mut reply: impl Write) -> io::Result<()> {
    let begin = |delegated: &OsStr| -> io::Result<DaemonOutcome> {
        let DelegatedJob { user, job } = serde_json::from_slice(delegated.as_encoded_bytes())?;
        startup::close_inherited_descriptors()?;
        // Detach from the terminal, which belongs to root or to the supervised command.
        startup::start_new_session()?;
        user.map_or(Ok(()), |ids| identity::change_to(ids.uid, ids.gid, &ids.groups))?;
        rustix::thread::set_name(c"boxhome")?;
        Ok(daemon::perform(&env::var_os("HOME").and_then(AbsPath::new).ok_or(io::ErrorKind::NotFound)?, &job))
    };
    let delegated = delegated.filter(|_| !startup::gained_privileges()).ok_or(io::ErrorKind::PermissionDenied)?;
    reply.write_all(&wire::encode(&begin(delegated).map_err(|error| text::error_reason(&error)))?)?;
    reply.flush()
}
