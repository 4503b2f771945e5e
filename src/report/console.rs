//! The terminal of a command that moves files: its progress bar, and the standard output that an archive may need.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use boxhome_copy::CopyProgress;
use boxhome_fs::{Error, ErrorCode};
use indicatif::{ProgressBar, ProgressStyle};

use super::document::Report;
use super::emit::{self, Stdout};
use super::flags::OutputFlags;
use super::human::LastLine;

/// What the command line provides to a copy, and a library call does not.
#[derive(Default)]
pub struct Console {
    /// Where an archive is written if no file is named for it.
    pub output: Option<File>,
    pub progress: CopyProgress,
}

const TICK: Duration = Duration::from_millis(200);

/// Runs `copy` with a progress bar, prints its report, and returns the exit status.
pub fn run(output: &OutputFlags, stdout: Stdout, last_line: LastLine, copy: impl FnOnce(&Console) -> Report) -> u8 {
    emit::report(with_progress(output, copy), output, stdout, last_line)
}

/// Runs `copy` with a progress bar.
pub fn with_progress(output: &OutputFlags, copy: impl FnOnce(&Console) -> Report) -> Report {
    let console =
        Console { output: io::stdout().as_fd().try_clone_to_owned().ok().map(File::from), ..Console::default() };
    let (done, is_done) = mpsc::channel::<()>();
    thread::scope(|scope| {
        if io::stderr().is_terminal() && !output.quiet {
            let progress = &console.progress;
            // If the thread cannot start, the copy runs without a progress bar.
            let _ = thread::Builder::new().spawn_scoped(scope, move || show_progress(progress, &is_done));
        }
        let report = copy(&console);
        drop(done);
        report
    })
}

/// Draws the progress bar. Nothing is drawn until bytes move, because ssh may be asking for a password until then.
fn show_progress(progress: &CopyProgress, is_done: &mpsc::Receiver<()>) {
    let bar = ProgressBar::no_length();
    while is_done.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
        let (total, done) = (progress.total_bytes.load(Relaxed), progress.done_bytes.load(Relaxed));
        let template = match (total, done) {
            (_, 0) => continue,
            (0, _) => "{spinner} {decimal_bytes}, {decimal_bytes_per_sec}",
            _ => "[{wide_bar}] {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec} ",
        };
        bar.set_style(ProgressStyle::with_template(template).expect("both templates are valid").progress_chars("=> "));
        bar.update(|state| {
            state.set_len(total.max(done));
            state.set_pos(done);
        });
    }
    bar.finish_and_clear();
}

/// Returns why an archive cannot be written to standard output, if it cannot.
pub fn archive_conflict(output: &OutputFlags) -> Option<Error> {
    let conflict = match (output.is_json(), io::stdout().is_terminal()) {
        (true, _) => "the archive and --json both want standard output; give one a file, or use --report FILE",
        (_, true) => "an archive is not written to a terminal; give it a file, or pipe it",
        _ => return None,
    };
    Some(ErrorCode::Usage.error(conflict))
}
