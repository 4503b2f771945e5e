//! The login shell of the user in a box. A helper is started without it, so it can miss a program that the user has.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use boxhome_copy::Endpoint;
use boxhome_fs::{Environment, lookup};
use boxhome_protocol::Client;
use boxhome_remote::shell;

use crate::rpc::Session;

pub const DEFAULT_SHELL: &str = "/bin/sh";
/// How long the user's login scripts may take to set `PATH`.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

pub fn user_shell(session: &Session<'_>) -> OsString {
    let entry = session.accounts.by_uid(session.loaded.contract.user.ids.uid);
    let is_usable = |shell: &&Path| {
        !shell.ends_with("nologin") && !shell.ends_with("false") && shell.is_absolute() && lookup::is_executable(shell)
    };
    entry.map(|entry| Path::new(&entry.shell)).filter(is_usable).map_or(DEFAULT_SHELL.into(), Into::into)
}

/// If `program` is not found, returns the environment with the `PATH` that the user's login scripts set, as those of nvm
/// do. The scripts are the user's, so they are run only after the drop.
pub fn environment_for(session: &Session<'_>, endpoint: &Endpoint<'_>, program: &str) -> Option<Environment> {
    if !endpoint.is_user() || endpoint.find_program(program, None).is_some() {
        return None;
    }
    // Many scripts run only in an interactive shell, but such a shell would take over a terminal that it can reach.
    let options = if File::open("/dev/tty").is_ok() { ["-l", "-c"].as_slice() } else { &["-l", "-i", "-c"] };
    let mut command = Command::new(user_shell(session));
    command.args(options).arg(r#"echo; echo "boxhome: path $PATH""#);
    command.env_clear().envs(endpoint.environment.variables()).env("HOME", endpoint.tool_home()?.as_os_str());
    let mut client = Client::spawn_command(command, "the shell".into(), Some(Instant::now() + LOGIN_TIMEOUT)).ok()?;
    let line = client.channel.close_output().and_then(|()| shell::read_line(&mut client.channel));
    // The scripts may have started a daemon that keeps the shell's output open, so its end is not waited for.
    client.channel.deadline = Some(Instant::now());
    let mut environment = endpoint.environment.clone();
    environment.unset("PATH");
    environment.set_if_unset("PATH", OsStr::from_bytes(&line.ok()?.payload));
    Some(environment)
}
