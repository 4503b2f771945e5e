//! Which form of a report goes to which stream.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{self, Path};

use boxhome_fs::{AbsPath, Error, ErrorCode, Severity, escape, text};
use boxhome_privileged::{identity, output_file};
use boxhome_sys::startup;
use serde::Serialize;

use super::document::Report;
use super::flags::{Format, OutputFlags};
use super::human::{self, LastLine};
use super::sarif;

/// Whether a report for a person may go to standard output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stdout {
    Free,
    /// Standard output belongs to an archive or to another command, so the report goes to standard error.
    Taken,
}

/// Prints a report as the flags ask, saves it for `--report`, and returns the exit status.
pub fn report(report: Report, output: &OutputFlags, stdout: Stdout, last_line: LastLine) -> u8 {
    rendered(report, output, stdout, |report, threshold| human::report(report, threshold, last_line))
}

/// Like [`report`], for a command that renders the whole text for a person itself, as [`human::report`] does.
pub fn rendered(
    mut report: Report,
    output: &OutputFlags,
    stdout: Stdout,
    render: impl Fn(&Report, Option<Severity>) -> String,
) -> u8 {
    if let Err(error) = save(&report, output) {
        match report.error {
            Some(_) => to_stderr(&human::error(&error)),
            None => report.fail(error),
        }
    }
    let printed = if output.format == Format::Sarif {
        write_json(io::stdout().lock(), &sarif::log(&report))
    } else if output.is_json() {
        write_json(io::stdout().lock(), &report)
    } else if output.quiet || stdout == Stdout::Taken {
        to_stderr(&render(&report, output.quiet.then(|| output.threshold())));
        Ok(())
    } else {
        anstream::stdout().write_all(render(&report, None).as_bytes())
    };
    // SARIF goes to a file that nobody reads when the run has failed.
    if let Some(error) = report.error.as_ref().filter(|_| output.format == Format::Sarif || !output.is_json()) {
        to_stderr(&human::error(error));
    }
    let Some(error) = output_error(printed.and_then(|()| io::stdout().flush())) else { return report.exit_status() };
    to_stderr(&human::error(&error));
    report.exit_status().max(1)
}

/// Returns the error for a failed write to standard output. A reader such as `head` that has seen enough is no failure.
pub fn output_error(written: io::Result<()>) -> Option<Error> {
    let error = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe)?;
    Some(ErrorCode::Io.error(format!("cannot write to standard output: {}", text::error_reason(&error))))
}

/// Reports a failure that came after the report was printed. Only the file of `--report` can still be corrected.
pub fn late_error(mut report: Report, output: &OutputFlags, error: Error) {
    to_stderr(&human::error(&error));
    report.fail(error);
    if let Err(error) = save(&report, output) {
        to_stderr(&human::error(&error));
    }
}

/// Prints the report of a command that failed before it began, and returns the exit status.
pub fn failure(command: &'static str, error: Error, output: &OutputFlags, stdout: Stdout) -> u8 {
    report(Report::failed(command, error), output, stdout, |_, _| String::new())
}

/// Prints text to standard output.
pub fn print(text: &str) {
    // There is nowhere to report a failure to print.
    let _ = io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush());
}

/// Prints a line to standard error.
pub fn note(text: &str) {
    to_stderr(&format!("{text}\n"));
}

fn to_stderr(text: &str) {
    // There is nowhere to report a failure to print.
    let _ = anstream::stderr().write_all(text.as_bytes());
}

fn write_json(to: impl Write, document: &impl Serialize) -> io::Result<()> {
    let mut to = BufWriter::new(to);
    serde_json::to_writer_pretty(&mut to, document)?;
    to.write_all(b"\n")?;
    to.flush()
}

fn save(report: &Report, output: &OutputFlags) -> Result<(), Error> {
    let Some(path) = &output.report else { return Ok(()) };
    create(path).and_then(|file| write_json(file, report)).map_err(|error| {
        ErrorCode::Io.error(format!(
            "cannot write the report to {}: {}; give --report another path",
            escape(path),
            text::error_reason(&error)
        ))
    })
}

fn create(path: &Path) -> io::Result<File> {
    if startup::gained_privileges() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    match AbsPath::new(path::absolute(path)?) {
        Some(path) if identity::current().uid.is_root() => output_file::create(&path),
        _ => File::create(path),
    }
}
