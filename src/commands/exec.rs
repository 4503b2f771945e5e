//! `exec`, gosu and su-exec: switch to a user, then execute the command. Any failure before that exits with 1.

use std::convert::Infallible;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use boxhome_fs::{escape, lookup, text};
use boxhome_privileged::identity;
use boxhome_sys::{signal_relay, startup};
use clap::Args;

use super::local_system::LocalSystem;
use crate::report::emit;

#[derive(Args)]
#[command(after_help = "\
Examples:
  boxhome exec agent codex                      with the account's groups
  boxhome exec 1000:100 id                      in that one group

It takes no options and no `--`, and only HOME changes.
Exit status: the command's own; 1 if it was not started.")]
pub struct ExecFlags {
    /// The user to become, by name or number
    #[arg(value_name = "USER[:GROUP]")]
    user: OsString,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// The program to imitate. The two differ only in how they start the command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExecStyle {
    Gosu,
    /// Starts the command as libc does: with a default `PATH`, and with a shell for a script that has no `#!`.
    SuExec,
}

/// Runs the command line, and returns the exit status.
pub fn run(ExecFlags { user, command }: ExecFlags) -> u8 {
    run_as("boxhome exec", ExecStyle::Gosu, &[vec![user], command].concat())
}

/// Runs a command line that clap has not parsed. `name` is what the program was called as.
pub fn run_as(name: &str, style: ExecStyle, arguments: &[OsString]) -> u8 {
    let version = format!("{name}, by boxhome {}\n", env!("CARGO_PKG_VERSION"));
    let usage = format!(
        "Usage: {name} USER[:GROUP] COMMAND...\n\nExamples:\n  {name} agent bash\n  {name} 1000:100 id\n\n{version}"
    );
    match arguments {
        [first, ..] if first == "--help" || first == "-h" || first == "-?" => emit::print(&usage),
        [first, ..] if first == "--version" || first == "-v" => emit::print(&version),
        [user, command @ ..] if !command.is_empty() => {
            let Err(why) = switch_and_exec(user, style, command);
            emit::note(&format!("error: {why}"));
            if user.as_encoded_bytes().starts_with(b"-") || command[0] == "--" {
                emit::note(&format!("{name} takes no options and no `--`; write `{name} USER[:GROUP] COMMAND...`"));
            }
            return 1;
        }
        _ => {
            emit::note(usage.trim_end());
            return 1;
        }
    }
    0
}

fn switch_and_exec(user: &OsStr, style: ExecStyle, command: &[OsString]) -> Result<Infallible, String> {
    let local = LocalSystem::inspect().map_err(|error| error.message)?;
    let failed = |why| format!("failed switching to \"{}\": {why}", escape(user));
    let caller = (local.caller.uid, local.caller.gid);
    let (ids, home) = local.accounts.find_as_gosu(&user.to_string_lossy(), caller).map_err(failed)?;
    identity::change_to(ids.uid, ids.gid, &ids.groups).map_err(|error| {
        failed(if caller.0.is_root() {
            error.to_string()
        } else {
            "operation not permitted; only root can do that".into()
        })
    })?;

    let error = if style == ExecStyle::SuExec {
        signal_relay::inherit_sigpipe(Command::new(&command[0]).args(&command[1..]).env("HOME", home)).exec()
    } else {
        let variables = env::vars_os().filter(|(name, _)| name != "HOME").chain([("HOME".into(), home)]);
        let variables: Vec<_> = variables.map(|(name, value)| [name, value].join(OsStr::new("="))).collect();
        let Err(error) = startup::execve(locate(&command[0])?.as_os_str(), command, &variables);
        error
    };
    Err(format!("cannot run {}: {}", escape(&command[0]), text::error_reason(&error)))
}

/// Finds `program` on `PATH`. This runs after the switch of user, so it finds only what the user can run.
fn locate(program: &OsStr) -> Result<PathBuf, String> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Ok(Path::new(program).into());
    }
    match lookup::path_candidates(program).into_iter().find(|place| lookup::is_executable(place)) {
        Some(found) if found.is_absolute() => Ok(found),
        Some(found) => Err(format!("PATH finds {} in the working directory; to run it, write ./{0}", escape(found))),
        None => Err(format!("cannot run {}: executable file not found in $PATH", escape(program))),
    }
}
