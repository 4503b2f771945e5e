//! `daemon`: the user's consent to Codex's daemon, and its state. It only ever acts as the user.

pub mod job;

use std::path::PathBuf;

use anstyle::AnsiColor;
use boxhome_agents::daemon::{DaemonJob, NAME};
use boxhome_agents::daemon_state::{DaemonAction, DaemonState, SocketHealth};
use boxhome_diagnose::contract::ContractPurpose;
use boxhome_fs::{Code, Error, ErrorCode, quote, text};
use clap::{Args, Subcommand};

use super::local_system::LocalSystem;
use crate::options::Options;
use crate::report::human::CYAN;
use crate::report::{OutputFlags, Phrases, Report, Stdout, Summary, emit};
use crate::rpc::{self, Session, THIS_PROGRAM, fleet, program};

#[derive(Subcommand)]
#[command(after_help = "\
Examples:
  boxhome daemon enable codex --remote-control  start it now, and at each `boxhome init`
  boxhome daemon status codex                   its state, and what to do next
  boxhome daemon disable codex                  stop it, and start it no more
  docker exec dev boxhome daemon status codex   from outside the box, since there is no --box

Exit status: 0 fine, 1 the daemon failed or is unsupported, 2 a bad or refused request.")]
pub enum DaemonCommand {
    /// Consent to the daemon, and start it: now, and at each `boxhome init`
    Enable {
        /// Also let the user's other devices control it, through ChatGPT
        #[arg(long)]
        remote_control: bool,
        /// Only record the consent, as in an image's build
        #[arg(long)]
        no_start: bool,
        #[command(flatten)]
        target: DaemonFlags,
    },
    /// Withdraw the consent, and stop the daemon
    Disable(DaemonFlags),
    /// Show the daemon's state, and what to do next
    Status(DaemonFlags),
    /// Start the daemon if it is enabled, and return when it answers
    Restore(DaemonFlags),
    /// Show what the restores did, and the daemon's own diagnostics
    Logs(DaemonFlags),
}

#[derive(Args)]
pub struct DaemonFlags {
    /// The daemon; codex is the only one
    #[arg(value_name = "DAEMON")]
    name: String,
    /// The agent's account [default: the caller; for root, the contract's, SUDO_USER, or the only non-system account]
    #[arg(long, short, value_name = "NAME|UID[:GID]")]
    user: Option<String>,
    /// The contract [default: /etc/boxhome.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    output: OutputFlags,
}

/// The request for [`daemon`](crate::daemon).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DaemonRequest {
    /// Selects whose daemon to act on. Only `user`, `config`, `fail_on` and `program` apply.
    pub options: Options,
    /// The daemon's name. `codex` is the only one.
    pub name: String,
    /// What to do.
    pub action: DaemonAction,
    /// With [`DaemonAction::Enable`], also turn on remote control.
    pub remote_control: bool,
    /// With [`DaemonAction::Enable`], only record the consent, as in an image's build.
    pub no_start: bool,
}

/// Runs the command line, and returns the exit status.
pub fn run(action: DaemonCommand) -> u8 {
    let (action, DaemonFlags { name, user, config, output }, remote_control, no_start) = match action {
        DaemonCommand::Enable { remote_control, no_start, target } => {
            (DaemonAction::Enable, target, remote_control, no_start)
        }
        DaemonCommand::Disable(target) => (DaemonAction::Disable, target, false, false),
        DaemonCommand::Status(target) => (DaemonAction::Status, target, false, false),
        DaemonCommand::Restore(target) => (DaemonAction::Restore, target, false, false),
        DaemonCommand::Logs(target) => (DaemonAction::Logs, target, false, false),
    };
    let program = Some(THIS_PROGRAM.into());
    let options = Options { user, config, fail_on: output.threshold(), program, ..Options::default() };
    let report = daemon(&DaemonRequest { options, name, action, remote_control, no_start });
    emit::report(report, &output, Stdout::Free, last_line)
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
    let mut report = rpc::local::run("daemon", &options, ContractPurpose::Repair, |session| {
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
            true => boxhome_agents::daemon::perform(home, &job),
            false => job::delegate(&program::for_worker(session)?, &local, user, job)?,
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
        report.decide(Some(options.fail_on));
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

fn last_line(report: &Report, Phrases { who, .. }: &Phrases) -> String {
    let Summary::Daemon(status) = &report.summary else { return String::new() };
    if let Some(log) = &status.log {
        return if log.is_empty() { format!("nothing has been logged for {who}\n") } else { log.clone() };
    }
    let (word, colour) = match status.state {
        DaemonState::Disabled => ("disabled", AnsiColor::Yellow),
        DaemonState::Stopped => ("stopped", AnsiColor::Yellow),
        DaemonState::Starting => ("starting", AnsiColor::Yellow),
        DaemonState::Running => ("running", AnsiColor::Green),
        DaemonState::Failed => ("failed", AnsiColor::Red),
        _ => ("unsupported", AnsiColor::Red),
    };
    let socket = match status.socket {
        SocketHealth::Absent => "there is none",
        SocketHealth::Stale => "no one listens",
        SocketHealth::Silent => "a process listens, and does not answer",
        SocketHealth::Foreign => "another user's process listens",
        SocketHealth::Answering if status.state == DaemonState::Disabled => {
            "a daemon that boxhome does not keep answers"
        }
        _ => "it answers",
    };
    let version = status.version.iter().map(|version| format!(", Codex {version}"));
    let details: String = version.chain(status.pid.map(|pid| format!(", pid {pid}"))).collect();
    let style = colour.on_default().bold();
    let mut text =
        format!("{style}{word}{style:#}: Codex's daemon, for {who}\n  {CYAN}socket{CYAN:#}: {socket}{details}\n");
    if let Some(remote_control) = &status.remote_control {
        let paired = if status.paired == Some(true) { "paired" } else { "not paired" };
        text += &format!("  {CYAN}remote control{CYAN:#}: {remote_control}, {paired}\n");
    }
    // For a failure, the finding printed just above already gives the remedy.
    if !matches!(status.state, DaemonState::Failed | DaemonState::Unsupported) {
        text += &format!("  {CYAN}next step{CYAN:#}: {}\n", status.next_step);
    }
    text
}
