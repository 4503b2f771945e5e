//! `init`: boots a box. Root gives the user its ids and repairs its home, then drops and supervises a command.

mod boot;
pub mod supervisor;

use std::ffi::OsString;
use std::path::PathBuf;

use boxhome_fs::ErrorCode;
use boxhome_fs::lookup::EXIT_NOT_STARTED;
use boxhome_privileged::identity;
use boxhome_privileged::init::InitRequest;
use boxhome_sys::signal_relay;
use clap::Args;

use self::supervisor::SupervisedCommand;
use super::local_system::user_variables;
use crate::options::Options;
use crate::report::{Format, OutputFlags, Stdout, emit};
use crate::rpc::THIS_PROGRAM;

#[derive(Args)]
#[command(after_help = "\
Examples:
  ENTRYPOINT [\"boxhome\", \"init\", \"--\"]          in a Containerfile; PUID and PGID choose the ids
  boxhome init --match /workspace -- codex      with the ids of a mounted directory
  boxhome init --no-repair -- sleep infinity    without looking at the home

Exit status: the command's own; 125 if it was not started, 126 if it cannot be run,
127 if it was not found.")]
pub struct InitFlags {
    /// The uid that the agent is to have [default: --match, else PUID, else its own]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    uid: Option<String>,
    /// The gid that the agent is to have [default: --match, else PGID, else its own]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    gid: Option<String>,
    /// Take the ids of this path's owner and group, such as a directory mounted from the host
    #[arg(long = "match", value_name = "PATH")]
    matched: Option<PathBuf>,
    /// Do not repair the home and the contract's paths
    #[arg(long)]
    no_repair: bool,
    /// The agent's account [default: the contract's, SUDO_USER, or the only non-system account]
    #[arg(long, short, value_name = "NAME|UID[:GID]")]
    user: Option<String>,
    /// The contract [default: /etc/boxhome.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Apply this profile, such as codex or go, or your own FILE.toml [repeatable; default: each one in use]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    profile: Vec<String>,
    /// Do not repair what matches, in gitignore's syntax [repeatable]
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Inside mounts, chown this user's files as well as root's and the agent's former ones [repeatable]
    #[arg(long, value_name = "USER")]
    from_owner: Vec<String>,
    /// With json, print a report before the command's own output
    #[arg(long, value_enum, default_value_t, ignore_case = true, overrides_with = "json", help_heading = "Output")]
    format: Format,
    /// The same as --format json
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// Write the JSON report to a file
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    report: Option<PathBuf>,
    /// Print no warnings
    #[arg(long, short, help_heading = "Output")]
    quiet: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Runs the command line, and returns the exit status.
pub fn run(flags: InitFlags) -> u8 {
    signal_relay::exit_on_termination_signals();
    // Warnings are printed in a shorter form below, so the report itself prints none.
    let output = OutputFlags {
        format: flags.format,
        json: flags.json,
        report: flags.report,
        quiet: true,
        ..OutputFlags::default()
    };
    let options = Options {
        user: flags.user,
        config: flags.config,
        profiles: flags.profile,
        exclude: flags.exclude,
        program: Some(THIS_PROGRAM.into()),
        ..Options::default()
    };
    let (uid, gid, matched) = (flags.uid, flags.gid, flags.matched);
    let request =
        InitRequest { uid, gid, match_path: matched, repairs: !flags.no_repair, from_owners: flags.from_owner };
    let boot = match boot::prepare(&options, &request) {
        Ok(boot) => boot,
        Err(error) => {
            emit::failure("init", error, &output, Stdout::Taken);
            return EXIT_NOT_STARTED;
        }
    };
    if !flags.quiet && !output.is_json() {
        boot.warnings.iter().for_each(supervisor::warn);
    }
    if emit::report(boot.report.clone(), &output, Stdout::Taken, |_, _| String::new()) != 0 {
        return EXIT_NOT_STARTED;
    }
    let ids = &boot.user.ids;
    if identity::current().uid.is_root()
        && let Err(error) = identity::change_to(ids.uid, ids.gid, &ids.groups)
    {
        emit::late_error(boot.report, &output, ErrorCode::Io.error(error.to_string()));
        return EXIT_NOT_STARTED;
    }
    let restores = boot.daemons.iter().any(|name| name == boxhome_agents::daemon::NAME);
    let variables = user_variables(&boot.user);
    // The supervisor reads its own environment to find the daemon, so it must not keep those variables either.
    let must_exec = boot.may_hold_secrets || !boot.unset.is_empty();
    let launch =
        SupervisedCommand { command: flags.command, variables, unset: boot.unset, restores, is_quiet: flags.quiet };
    if must_exec { launch.supervise_after_exec() } else { launch.supervise_in_place() }
}
