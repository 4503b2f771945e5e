//! The command line of `daemon`: its flags and its human-readable status.

use std::path::PathBuf;

use anstyle::{AnsiColor, Style};
use boxhome_agents::daemon::state::{DaemonAction, DaemonState, DaemonStatus, SocketHealth};
use clap::{Args, Subcommand};

use crate::cli::emit::{self, Stdout};
use crate::cli::flags::OutputFlags;
use crate::dispatch;
use crate::dispatch::worker::THIS_PROGRAM;
use crate::model::daemon::DaemonRequest;
use crate::model::report::Report;
use crate::model::request::Options;

const CYAN: Style = AnsiColor::Cyan.on_default().bold();

#[derive(Subcommand)]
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
    /// The agent's account [default: the caller; for root, the contract's, SUDO_USER, or the only regular one]
    #[arg(long, short, value_name = "NAME|UID[:GID]")]
    user: Option<String>,
    /// The contract [default: /etc/boxhome.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    output: OutputFlags,
}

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
    let report = dispatch::daemon::daemon(&DaemonRequest { options, name, action, remote_control, no_start });
    emit::report(report, &output, Stdout::Free)
}

pub fn summary(_: &Report, status: &DaemonStatus, who: &str) -> String {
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
