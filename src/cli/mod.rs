//! The `boxhome` command. Nothing else in the crate prints.

mod audit;
#[cfg(target_os = "linux")]
mod boot;
mod copy;
mod emit;
mod flags;
#[cfg(test)]
mod generate;
mod human;
mod interrupt;
mod sarif;
mod travel;
#[cfg(target_os = "linux")]
mod why;

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, ExitCode};
use std::{env, io};

use boxhome_fs::lookup::{EXIT_NOT_EXECUTABLE, EXIT_NOT_FOUND, EXIT_NOT_STARTED};
use boxhome_fs::{ErrorCode, escape, text};
use clap::Subcommand;

use self::emit::Stdout;
use self::flags::{Command, Flags, OutputFlags};
use crate::dispatch::{self, helper, worker};
use crate::model::report::Report;
use crate::model::request::{DoctorRequest, FixRequest};

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().collect();
    if let Some(served) = serve(&arguments) {
        return ExitCode::from(u8::from(served.is_err()));
    }
    #[cfg(target_os = "linux")]
    if let Some(status) = boot::run_special_invocation(&arguments).or_else(|| why::serve(&arguments)) {
        return ExitCode::from(status);
    }
    interrupt::spare_clouds();
    ExitCode::from(match Flags::read(&arguments).map(|flags| flags.command) {
        Ok(Command::Doctor { scope, output, command }) => {
            let report = dispatch::doctor(&DoctorRequest { options: scope.into_options(&output) });
            match command.split_first() {
                Some((program, arguments)) => gate(report, &output, program, arguments),
                None => emit::report(report, &output, Stdout::Free),
            }
        }
        #[cfg(target_os = "linux")]
        Ok(Command::Why(flags)) => why::run(flags),
        Ok(Command::Fix { scope, dry_run, from_owner, keep_others, output }) => {
            let options = scope.into_options(&output);
            let is_whole = options.paths.is_empty() && options.sqlite.is_empty() && options.fleet.boxes.is_empty();
            if is_whole && options.config.is_none() && !output.quiet && passes_over_a_contract() {
                emit::note("note: fix reads ./boxhome.toml only if --config names it");
            }
            let report = dispatch::fix(&FixRequest { options, dry_run, from_owners: from_owner, keep_others });
            emit::report(report, &output, Stdout::Free)
        }
        Ok(Command::Audit(command)) => audit::run(command),
        Ok(Command::Copy(command)) => copy::run(command),
        Ok(Command::Travel(command)) => travel::run(command),
        #[cfg(target_os = "linux")]
        Ok(Command::Boot(command)) => boot::run(command),
        Err(error) => bad_usage(&error, &arguments),
    })
}

/// `doctor` has read that one, so a repair that says nothing of it would look like a failure.
fn passes_over_a_contract() -> bool {
    io::stderr().is_terminal()
        && Path::new("boxhome.toml").exists()
        && env::current_dir().is_ok_and(|at| at != Path::new("/etc"))
}

/// The part that another boxhome has started this one for, if it has.
fn serve(arguments: &[OsString]) -> Option<io::Result<()>> {
    let (input, output) = (io::stdin(), io::stdout());
    Some(match arguments.get(1)?.to_str()? {
        worker::ARGUMENT => worker::serve(arguments.iter().skip(2).cloned(), input.as_fd(), output.as_fd()),
        helper::ARGUMENT => helper::serve(input.as_fd(), output.as_fd()),
        #[cfg(target_os = "linux")]
        dispatch::relay::ARGUMENT => dispatch::relay::serve(&arguments[2..], input.as_fd(), &output),
        helper::VERSION_ARGUMENT => writeln!(&output, "{}", helper::VERSION),
        _ => return None,
    })
}

/// Becomes the command if the check passed, so that its signals and exit status are its own.
fn gate(report: Report, output: &OutputFlags, program: &OsString, arguments: &[OsString]) -> u8 {
    if emit::report(report.clone(), output, Stdout::Taken) != 0 {
        emit::note(&format!("{} was not run", escape(program)));
        return EXIT_NOT_STARTED;
    }
    let error = process::Command::new(program).args(arguments).exec();
    let (status, hint) = match error.kind() {
        io::ErrorKind::NotFound => (EXIT_NOT_FOUND, "check its name and PATH"),
        _ => (EXIT_NOT_EXECUTABLE, "check that it is an executable file"),
    };
    emit::late_error(
        report,
        output,
        ErrorCode::Io.error(format!("cannot run {}: {}; {hint}", escape(program), text::error_reason(&error))),
    );
    status
}

fn bad_usage(error: &clap::Error, arguments: &[OsString]) -> u8 {
    // Failing to print has nowhere to be reported.
    if !error.use_stderr() {
        let _ = error.print();
        return 0;
    }
    let command = arguments.get(1).and_then(|first| first.to_str()).filter(|name| Command::has_subcommand(name));
    let command = command.map(|name| &*name.to_owned().leak());
    // clap repeats the arguments as they were typed.
    let lines: Vec<_> = error.render().to_string().lines().map(escape).collect();
    let lines = match arguments.get(1).and_then(|first| first.to_str()) {
        Some(name @ ("init" | "exec" | "daemon" | "why")) if !cfg!(target_os = "linux") => {
            vec![format!("`boxhome {name}` works only on Linux; run it inside the box")]
        }
        _ => lines,
    };
    let output = OutputFlags::guess(arguments);
    if output.is_json()
        || output.report.is_some()
        || error.kind() != clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    {
        let mut report = Report::new(command.unwrap_or("boxhome"));
        report.fail(ErrorCode::Usage.error(lines.join("\n").trim_start_matches("error: ")));
        emit::report(report, &output, Stdout::Free);
    } else {
        let _ = error.print();
    }
    let has_command = arguments.iter().skip_while(|&argument| argument != "--").nth(1).is_some();
    match command {
        Some("doctor") if has_command => EXIT_NOT_STARTED,
        Some("init" | "why") => EXIT_NOT_STARTED,
        _ => ErrorCode::Usage.exit_status(),
    }
}
