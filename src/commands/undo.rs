//! `undo`: takes back a workspace's last pull. The steps are in the `sync` crate.

use std::path::PathBuf;

use boxhome_copy::CopyProgress;
use boxhome_fs::{Severity, escape, text};
use boxhome_sync::{ChangeDirection, RecordedPull};
use clap::Args;

use super::travel::diffstat::{diffstat, sentence_list};
use super::travel::{TravelLog, moved, printable_summary};
use crate::options::Options;
use crate::report::{OutputFlags, Phrases, Report, Stdout, emit};
use crate::rpc::{ReportBuilder, Session};

#[derive(Args)]
#[command(after_help = "\
Run it anywhere in the workspace; it needs no box. Each further run undoes one earlier pull.
Of a handback, it undoes the pull, and the conversations stay.
A file or a branch that has changed since is left as it is.

Examples:
  boxhome undo
  boxhome undo --list

Exit status: 0 fine, 1 something was left or the record is damaged, 2 there is nothing to undo.")]
pub struct UndoFlags {
    /// A directory in the workspace [default: the working directory]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// List the pulls that can be taken back, newest first
    #[arg(long, short)]
    list: bool,
    /// Show what would change, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    #[command(flatten)]
    output: OutputFlags,
}

/// The request for [`undo`](crate::undo).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UndoRequest {
    /// The workspace, or any directory in it. By default, the working directory.
    pub folder: Option<PathBuf>,
    /// Only list the pulls that can be taken back.
    pub list: bool,
    /// Report what would change, and change nothing.
    pub dry_run: bool,
    /// The lowest severity that fails the run.
    pub fail_on: Severity,
}

/// Runs the command line, and returns the exit status.
pub fn run(UndoFlags { folder, list, dry_run, output }: UndoFlags) -> u8 {
    let report = undo(&UndoRequest { folder, list, dry_run, fail_on: output.threshold() });
    emit::report(report, &output, Stdout::Free, last_line)
}

/// Takes back the last [`pull`](crate::pull) of a workspace: its files, refs, index and baseline. It needs no box.
pub fn undo(request: &UndoRequest) -> Report {
    let options = Options { fail_on: request.fail_on, ..Options::default() };
    let run = |session: Session<'_>| {
        let (progress, mut log) = (CopyProgress::default(), TravelLog::default());
        let dry_run = request.dry_run || request.list;
        let endpoint = session.endpoint(&progress, true, dry_run);
        let outcome = boxhome_sync::undo(&endpoint, request.folder.as_deref(), request.list, &mut log.changes);
        ReportBuilder::new(&session, None).report("undo", log.into_result(outcome, dry_run, true))
    };
    Session::without_contract(&options).map_or_else(|error| Report::failed("undo", error), run)
}

fn last_line(report: &Report, Phrases { status, counts, .. }: &Phrases) -> String {
    let Some(done) = printable_summary(report) else { return String::new() };
    let pulls = done.pulls.as_deref().unwrap_or_default();
    let origin = |pull: &RecordedPull| format!("from {}, {}", escape(&pull.box_name), age(pull.time));
    // `refs` is absent only with `--list`.
    let (Some(_), Some(first)) = (&done.refs, pulls.first()) else {
        let line = |pull: &RecordedPull| {
            let (files, refs) = (text::count(pull.files, "file", "files"), text::count(pull.refs, "ref", "refs"));
            format!("{}: {files}, {refs}\n", origin(pull))
        };
        let all = text::count(pulls.len() as u64, "pull", "pulls");
        return format!("{}{status}: {all} can be undone{counts}\n", pulls.iter().map(line).collect::<String>());
    };
    let saved =
        first.saved_in.as_ref().map(|place| format!("what it had brought is kept for 30 days in {}\n", escape(place)));
    let undid = if done.dry_run { "would undo" } else { "undid" };
    let (listing, what) = (diffstat(done, ChangeDirection::In), sentence_list(&moved(done, ChangeDirection::In)));
    format!("{listing}{status}: {undid} the pull {}: {what}{counts}\n{}", origin(first), saved.unwrap_or_default())
}

/// Says how long ago a Unix time was.
fn age(time: u64) -> String {
    let seconds = std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, |now| now.as_secs()).saturating_sub(time);
    let units = [(86_400, "day", "days"), (3600, "hour", "hours"), (60, "minute", "minutes")];
    let unit = units.into_iter().find(|&(length, ..)| seconds >= length);
    unit.map_or("just now".into(), |(length, one, many)| format!("{} ago", text::count(seconds / length, one, many)))
}
