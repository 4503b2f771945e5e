//! The command line that the three copy commands share, and their last line.

use std::path::PathBuf;

use boxhome_fs::{Error, text};
use clap::Args;

use super::run::run_copy;
use super::spec::{CopySpec, TransferOptions};
use crate::commands::flags::ConnectionFlags;
use crate::report::{OutputFlags, Phrases, Report, Stdout, Summary, console, emit, human};
use crate::rpc::THIS_PROGRAM;

#[derive(Args)]
pub struct CopyFlags {
    /// Leave out what matches, in gitignore's syntax [repeatable]
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// The mode of what is written, as in 600, go-rwx or D755,F644 [default: the source's]
    #[arg(long, value_name = "MODE", allow_hyphen_values = true)]
    chmod: Option<String>,
    /// Show what would be written, and write nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Who reads and writes in the box [default: the agent]; with no box, who writes here [default: the caller]
    #[arg(long, short, value_name = "NAME|UID[:GID]")]
    user: Option<String>,
    /// The contract, a file on this machine [default: the box's /etc/boxhome.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl CopyFlags {
    pub fn split(self) -> (TransferOptions, OutputFlags) {
        let Self { exclude, chmod, dry_run, user, config, connection, output } = self;
        let (fail_on, program, connection) =
            (output.threshold(), Some(THIS_PROGRAM.into()), connection.into_connection());
        (TransferOptions { user, config, exclude, chmod, dry_run, fail_on, program, connection }, output)
    }
}

/// Runs a copy on the terminal, and returns the exit status. `uses_stdout` says that an archive is written there.
pub fn run_on_console(
    command: &'static str,
    output: &OutputFlags,
    uses_stdout: bool,
    spec: Result<CopySpec, Error>,
) -> u8 {
    if let Some(conflict) = console::archive_conflict(output).filter(|_| uses_stdout) {
        return emit::failure(command, conflict, output, Stdout::Free);
    }
    let stdout = if uses_stdout { Stdout::Taken } else { Stdout::Free };
    console::run(output, stdout, last_line, |console| run_copy(command, console, spec))
}

fn last_line(report: &Report, Phrases { status, who, counts }: &Phrases) -> String {
    let Summary::Copy { dry_run, files, bytes, unchanged, deleted, changes } = &report.summary else {
        return String::new();
    };
    if report.error.is_some() && (*files, *unchanged) == (0, 0) {
        return String::new();
    }
    let (did, would) = match report.command {
        "pack" => ("packed", "would pack"),
        "unpack" => ("unpacked", "would unpack"),
        _ => ("copied", "would copy"),
    };
    let (verb, gone) = if *dry_run { (would, "to delete") } else { (did, "deleted") };
    let who = if report.user.is_some() { format!(" as {who}") } else { String::new() };
    let others = [(unchanged, "unchanged"), (deleted, gone)].into_iter().filter(|(n, _)| **n > 0);
    let others: String = others.map(|(n, word)| format!("; {n} {word}")).collect();
    let listing = if *dry_run { human::copy_listing(changes, files.saturating_add(*deleted)) } else { String::new() };
    let (files, bytes) = (text::count(*files, "file", "files"), text::byte_size(*bytes));
    format!("{listing}{status}: {verb} {files} ({bytes}){who}{others}{counts}\n")
}
