//! The supervisor that `init` becomes after dropping root: the parent of the command, its orphans and the daemon's
//! restore.

use std::cmp::Reverse;
use std::env;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use boxhome_agents::daemon;
use boxhome_fs::lookup::{self, EXIT_NOT_STARTED};
use boxhome_fs::{AbsPath, Advice, Code, Fault, quote, text};
use boxhome_privileged::supervisor::{self, Supervisor, SupervisorEvent};
use boxhome_protocol::ProcessRole;
use boxhome_sys::memory;
use boxhome_sys::signal_relay::{self, SignalRelay};
use boxhome_sys::signals::DeferredSignals;
use rustix::process::{DumpableBehavior, Pid};

use super::boot;
use crate::commands::daemon::job as daemon_job;
use crate::report::human::{self, YELLOW};
use crate::report::{Finding, emit};
use crate::rpc::THIS_PROGRAM;

const RESTORES: &str = "--restore";
const QUIET: &str = "--quiet";

pub struct SupervisedCommand {
    pub command: Vec<OsString>,
    /// The variables to add to this process's environment for the command.
    pub variables: Vec<(&'static str, OsString)>,
    /// The variables to take out of it.
    pub unset: Vec<OsString>,
    /// Whether the contract allows the daemon.
    pub restores: bool,
    pub is_quiet: bool,
}

/// The entry point of the process that [`SupervisedCommand::supervise_after_exec`] executes.
pub fn run_supervisor(arguments: &[OsString]) -> u8 {
    let end = arguments.iter().position(|word| word == "--");
    let Some((switches, [_, command @ ..])) = end.map(|end| arguments.split_at(end)) else { return EXIT_NOT_STARTED };

    let has = |switch| switches.iter().any(|word| word == switch);
    SupervisedCommand {
        command: command.into(),
        variables: Vec::new(),
        unset: Vec::new(),
        restores: has(RESTORES),
        is_quiet: has(QUIET),
    }
    .supervise()
}

impl SupervisedCommand {
    /// Supervises from this process, and lets the user inspect it, as `> /proc/1/fd/1` requires. The process must hold
    /// nothing that only root may know.
    pub fn supervise_in_place(self) -> u8 {
        let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable);
        self.supervise()
    }

    /// Executes boxhome again before supervising, which discards the repair's memory and whatever root has read.
    pub fn supervise_after_exec(self) -> u8 {
        // Process 1 would lose a signal that arrived while it had no handler.
        let _held = DeferredSignals::begin();
        let switches = [(self.restores, RESTORES), (self.is_quiet, QUIET)].into_iter().filter(|(is_on, _)| *is_on);
        let mut again = ProcessRole::Supervisor.command(THIS_PROGRAM.as_ref());
        again.args(switches.map(|(_, switch)| switch)).arg("--").args(&self.command);
        // If the exec fails (no /proc, or the user may not execute the binary), supervise here and stay undumpable.
        let _ = signal_relay::inherit_sigpipe(self.set_environment(&mut again)).exec();
        self.supervise()
    }

    fn supervise(self) -> u8 {
        let Some((program, arguments)) = self.command.split_first() else { return EXIT_NOT_STARTED };
        // If the kernel refuses, the real process 1 adopts the orphans.
        let _ = supervisor::become_subreaper();
        let supervisor = Supervisor {
            relay: SignalRelay::block_all().without_inherited_block(),
            signals_group: false,
            follows_stops: true,
        };
        let mut restore = None;
        if self.restores {
            match self.start_restore(&supervisor.relay) {
                Ok(started) => restore = started,
                Err(fault) => self.warn(&fault),
            }
        }
        let mut command = Command::new(program);
        let ending = supervisor.run(self.set_environment(command.args(arguments)), |event| {
            if let SupervisorEvent::Reaped(pid) = event
                && let Some(restore) = restore.take_if(|restore| Pid::from_child(restore) == pid)
            {
                restore_fault(restore).inspect(|fault| self.warn(fault));
                memory::release_code_pages();
            }
        });
        ending.map_or_else(|error| not_started(program, &error), |ending| ending.status())
    }

    /// Starts the daemon's restore, if one is needed. It gets none of this process's streams, so their readers never
    /// wait for it.
    fn start_restore(&self, relay: &SignalRelay) -> Result<Option<Child>, Box<Fault>> {
        let own = self.variables.iter().find(|(name, _)| *name == "HOME").map(|(_, home)| home.clone());
        let home = own.or_else(|| env::var_os("HOME")).and_then(AbsPath::new);
        if !home.map_or(Ok(false), |home| daemon::needs_restore(&home))? {
            return Ok(None);
        }
        let mut restorer = daemon_job::restore_command(Path::new(THIS_PROGRAM));
        self.set_environment(&mut restorer).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let cannot_start = |error| failure(format!("cannot run {THIS_PROGRAM}: {}", text::error_reason(&error)));
        Ok(Some(relay.prepare(&mut restorer, None).spawn().map_err(cannot_start)?))
    }

    fn set_environment<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        for name in &self.unset {
            command.env_remove(name);
        }
        command.envs(self.variables.clone())
    }

    fn warn(&self, fault: &Fault) {
        if !self.is_quiet {
            warn(&boot::finding(fault));
        }
    }
}

/// Returns the most severe finding of a restore that has ended.
fn restore_fault(restore: Child) -> Option<Fault> {
    let (mut pipe, mut reply) = (restore.stdout?, Vec::new());
    // Do not block: any process of the user's may have opened the pipe and kept it open.
    let _ = rustix::io::ioctl_fionbio(&pipe, true).map(|()| (&mut pipe).take(1 << 20).read_to_end(&mut reply));
    match daemon_job::read_reply(&reply).unwrap_or_else(|| Err("the restore was killed".into())).flatten() {
        Ok((faults, _)) => faults.into_iter().min_by_key(|fault| Reverse(fault.severity)),
        Err(why) => Some(failure(why)),
    }
}

fn failure(why: String) -> Fault {
    let advice = Advice::for_user(format!("run `boxhome daemon restore {}`", daemon::NAME));
    Fault::warning(Code::DaemonFailed, &AbsPath::root(), "Codex's daemon may not have started".into(), why, advice)
}

fn not_started(program: &OsString, error: &io::Error) -> u8 {
    let (status, error) = lookup::spawn_failure(program, error);
    emit::note(human::error(&error).trim_end());
    status
}

/// Prints a finding on one line, since it appears among the command's own output.
pub fn warn(finding: &Finding) {
    let command = finding.remedy.command.as_ref().map(|argv| argv.iter().map(quote).collect::<Vec<_>>().join(" "));
    let command = command.map(|line| format!(": `{line}`")).unwrap_or_default();
    let (code, remedy) = (finding.code, &finding.remedy.text);
    emit::note(&format!("boxhome: {YELLOW}warning[{code}]{YELLOW:#}: {}; {remedy}{command}", finding.message()));
}
