//! The command lines of `init`, `exec` and `daemon`, and of the binary when it is called as gosu, su-exec or tini.

mod daemon;
mod exec;
mod init;
mod launch;
mod tini;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use boxhome_fs::quote;
use clap::Subcommand;

pub use self::daemon::summary as daemon_summary;
use self::exec::ExecStyle;
use super::emit;
use crate::dispatch;
use crate::model::report::Finding;

const YELLOW: Style = AnsiColor::Yellow.on_default().bold();

#[derive(Subcommand)]
#[command(defer = true)]
pub enum BootCommand {
    /// Boot a box: give the agent its ids, repair its home, drop root, and supervise a command
    #[command(after_help = "\
Examples:
  ENTRYPOINT [\"boxhome\", \"init\", \"--\"]          in a Containerfile; PUID and PGID choose the ids
  boxhome init --match /workspace -- codex      with the ids of a mounted directory
  boxhome init --no-repair -- sleep infinity    without looking at the home

Exit status: the command's own; 125 if it was not started, 126 if it cannot be run,
127 if it was not found.")]
    Init(init::InitFlags),
    /// Become a user and run a command in this process's place, as gosu does
    #[command(after_help = "\
Examples:
  boxhome exec agent codex                      with the account's groups
  boxhome exec 1000:100 id                      in that one group

It takes no options and no `--`, and only HOME changes.
Exit status: the command's own; 1 if it was not started.")]
    Exec {
        /// Whom to become, by name or number
        #[arg(value_name = "USER[:GROUP]")]
        user: OsString,
        /// The command and its arguments
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Keep Codex's daemon across restarts of the box, with the user's consent
    #[command(
        subcommand,
        after_help = "\
Examples:
  boxhome daemon enable codex --remote-control  start it now, and at each `boxhome init`
  boxhome daemon status codex                   its state, and what to do next
  boxhome daemon disable codex                  stop it, and start it no more
  docker exec dev boxhome daemon status codex   from outside the box, since there is no --box

Exit status: 0 fine, 1 the daemon failed or is unsupported, 2 a bad or refused request."
    )]
    Daemon(daemon::DaemonCommand),
}

pub fn run(command: BootCommand) -> u8 {
    match command {
        BootCommand::Init(flags) => init::run(flags),
        BootCommand::Exec { user, command } => {
            exec::run("boxhome exec", ExecStyle::Gosu, &[vec![user], command].concat())
        }
        BootCommand::Daemon(action) => daemon::run(action),
    }
}

/// Runs the command lines that clap must not parse, and returns their exit status. Returns `None` for any other.
pub fn run_special_invocation(arguments: &[OsString]) -> Option<u8> {
    let (program, rest) = arguments.split_first()?;
    let name = Path::new(program).file_name()?.to_str()?;
    let word = |index: usize| rest.get(index).and_then(|word| word.to_str());
    Some(match (name, word(0)) {
        ("gosu", _) => exec::run(name, ExecStyle::Gosu, rest),
        ("su-exec", _) => exec::run(name, ExecStyle::SuExec, rest),
        ("tini" | "tini-static", _) => tini::run(name, rest),
        (_, Some("exec")) if !matches!(word(1), Some("--help" | "-h")) => {
            exec::run("boxhome exec", ExecStyle::Gosu, &rest[1..])
        }
        (_, Some(launch::ARGUMENT)) => launch::run_supervisor(&rest[1..]),
        (_, Some(dispatch::daemon::ARGUMENT)) => dispatch::daemon::serve(rest.get(1), io::stdout()).is_err().into(),
        _ => return None,
    })
}

/// Prints a finding on one line, since it appears among the command's own output.
fn warn(finding: &Finding) {
    let command = finding.remedy.command.as_ref().map(|argv| argv.iter().map(quote).collect::<Vec<_>>().join(" "));
    let command = command.map(|line| format!(": `{line}`")).unwrap_or_default();
    let (code, remedy) = (finding.code, &finding.remedy.text);
    emit::note(&format!("boxhome: {YELLOW}warning[{code}]{YELLOW:#}: {}; {remedy}{command}", finding.message()));
}

fn print(text: &str) {
    // There is nowhere to report a failure to print.
    let _ = io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush());
}
