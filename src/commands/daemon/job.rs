//! Both ends of the child process that performs a job of `daemon` as the user.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use boxhome_agents::bounded;
use boxhome_agents::daemon::{self, DaemonJob, DaemonOutcome, TIME_LIMIT};
use boxhome_agents::daemon_state::DaemonAction;
use boxhome_fs::{AbsPath, Account, Credentials, Error, ErrorCode, escape, text};
use boxhome_privileged::{identity, init};
use boxhome_protocol::{ProcessRole, frame};
use boxhome_sys::startup;
use serde::{Deserialize, Serialize};

use crate::commands::local_system::{LocalSystem, user_variables};

#[derive(Serialize, Deserialize)]
struct DelegatedJob {
    /// The credentials to switch to before the job.
    user: Option<Credentials>,
    job: DaemonJob,
}

/// Performs `job` in a child process that runs as `user`. Unlike a worker, the child keeps the environment, which the
/// daemon needs, and can still run `sudo` as the user could.
pub fn delegate(program: &Path, local: &LocalSystem, user: &Account, job: DaemonJob) -> Result<DaemonOutcome, Error> {
    let failed = |why: String| ErrorCode::WorkerFailed.error(format!("cannot act as {user}: {why}"));
    let mut command = job_command(program, &DelegatedJob { user: Some(user.ids.clone()), job });
    command.envs(user_variables(user)).current_dir("/");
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
    let mut command = ProcessRole::DaemonJob.command(program);
    command.arg(serde_json::to_string(delegated).expect("a job has only strings as keys"));
    command
}

/// Decodes the child's reply. The outer error says why the child could not begin the job.
pub fn read_reply(bytes: &[u8]) -> Option<Result<DaemonOutcome, String>> {
    frame::decode(bytes).ok()
}

/// The entry point of the child process: switches user, performs the job, and writes the reply.
pub fn serve(delegated: Option<&OsString>, mut reply: impl Write) -> io::Result<()> {
    let begin = |delegated: &OsStr| -> io::Result<DaemonOutcome> {
        let DelegatedJob { user, job } = serde_json::from_slice(delegated.as_encoded_bytes())?;
        startup::close_inherited_descriptors()?;
        // Detach from the terminal, which belongs to root or to the supervised command.
        startup::start_new_session()?;
        user.map_or(Ok(()), |ids| identity::change_to(ids.uid, ids.gid, &ids.groups))?;

        Ok(daemon::perform(&env::var_os("HOME").and_then(AbsPath::new).ok_or(io::ErrorKind::NotFound)?, &job))
    };
    let delegated = delegated.ok_or(io::ErrorKind::InvalidInput)?;
    reply.write_all(&frame::encode(&begin(delegated).map_err(|error| text::error_reason(&error)))?)?;
    reply.flush()
}
