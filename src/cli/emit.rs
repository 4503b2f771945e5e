//! Which form of a report goes to which stream.

use std::fs::File;
use std::io::{self, Write};
use std::path::{self, Path};

use boxhome_fs::{AbsPath, Error, ErrorCode, escape, text};
use boxhome_privileged::chown::output_file;
use boxhome_privileged::identity;
use boxhome_sys::startup;

use super::flags::{Format, OutputFlags};
use super::{human, sarif};
use crate::model::report::Report;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stdout {
    Free,
    /// Standard output belongs to a command that runs next.
    Taken,
}

/// Returns the exit status.
pub fn report(mut report: Report, output: &OutputFlags, streams: Stdout) -> u8 {
    if let Err(error) = save(&report, output) {
        match report.error {
            Some(_) => to_stderr(&human::error(&error)),
            None => report.fail(error),
        }
    }
    let printed = if output.format == Format::Sarif {
        io::stdout().write_all(&json(&sarif::log(&report)))
    } else if output.is_json() {
        io::stdout().write_all(&json(&report))
    } else if output.quiet || streams == Stdout::Taken {
        to_stderr(&human::report(&report, output.quiet.then(|| output.threshold())));
        Ok(())
    } else {
        anstream::stdout().write_all(human::report(&report, None).as_bytes())
    };
    // SARIF goes to a file that nobody reads when the run has failed.
    if let Some(error) = report.error.as_ref().filter(|_| output.format == Format::Sarif || !output.is_json()) {
        to_stderr(&human::error(error));
    }
    match printed.and_then(|()| io::stdout().flush()) {
        // A reader such as `head` that has seen enough is no failure.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            to_stderr(&human::error(
                &ErrorCode::Io.error(format!("cannot write to standard output: {}", text::error_reason(&error))),
            ));
            report.exit_status().max(1)
        }
        _ => report.exit_status(),
    }
}

/// For a failure after the report was printed. Only the file can still be corrected.
pub fn late_error(mut report: Report, output: &OutputFlags, error: Error) {
    to_stderr(&human::error(&error));
    report.fail(error);
    if let Err(error) = save(&report, output) {
        to_stderr(&human::error(&error));
    }
}

pub fn note(text: &str) {
    to_stderr(&format!("{text}\n"));
}

fn to_stderr(text: &str) {
    // Failing to print here has nowhere to be reported.
    let _ = anstream::stderr().write_all(text.as_bytes());
}

fn json(report: &impl serde::Serialize) -> Vec<u8> {
    let mut document = serde_json::to_vec_pretty(report).expect("a report has only strings as keys");
    document.push(b'\n');
    document
}

fn save(report: &Report, output: &OutputFlags) -> Result<(), Error> {
    let Some(path) = &output.report else { return Ok(()) };
    create(path).and_then(|mut file| file.write_all(&json(report))).map_err(|error| {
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
