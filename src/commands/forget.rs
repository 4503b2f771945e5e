//! `forget`: drops a remembered box, so that a project with one box left needs no operand again.

use std::ffi::OsString;

use boxhome_copy::Endpoint;
use boxhome_fs::{ErrorCode, escape};
use boxhome_sync::{ChangeDirection, Log, Project, RememberedBox, StatusOptions, SyncTarget};
use clap::Args;

use super::travel::diffstat::diffstat;
use super::travel::{ProjectBox, TravelLog, only_one, operand_for, printable_summary, without_box};
use crate::report::{OutputFlags, Phrases, Report, Stdout, emit};

#[derive(Args)]
#[command(after_help = "\
It does not touch the box, and needs none. What was held back from that box stays stored here, and
`boxhome undo` still takes its pulls back.

Examples:
  boxhome forget docker:dev                     a box that has been deleted

Exit status: 0 fine, 2 there is no such remembered box.")]
pub struct ForgetFlags {
    /// A remembered box [default: the only one]
    #[arg(value_name = "BOX[:DIR]")]
    r#box: Option<OsString>,
    #[command(flatten)]
    output: OutputFlags,
}

/// The request for [`forget`](crate::forget).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ForgetRequest {
    /// The project, and the box to forget.
    pub project: ProjectBox,
}

/// Runs the command line, and returns the exit status.
pub fn run(ForgetFlags { r#box: name, output }: ForgetFlags) -> u8 {
    let report = forget(&ForgetRequest { project: ProjectBox { folder: None, name } });
    emit::report(report, &output, Stdout::Free, last_line)
}

/// Drops one of a project's remembered boxes. Nothing changes in the box or in the project.
pub fn forget(request: &ForgetRequest) -> Report {
    let mut log = TravelLog::default();
    let forgotten = without_box(|endpoint| {
        let project = request.project.find(endpoint)?;
        let remembered = only_one("forget", &project, request.project.candidates("forget", &project)?)?;
        if !project.boxes.contains(&remembered) {
            let place = escape(request.project.name.clone().unwrap_or_default());
            let message = format!("{} has not been pushed to {place}; `boxhome status` lists its boxes", project.dir);
            return Err(ErrorCode::Usage.error(message));
        }
        log.changes = pending(endpoint, &project, &remembered);
        project.forget(endpoint, &remembered).map(|()| remembered.name)
    });
    match forgotten {
        Ok(name) => {
            let summary = log.into_result(Ok(()), false, true).summary;
            Report { box_name: Some(name), summary, ..Report::new("forget") }
        }
        Err(error) => Report::failed("forget", error),
    }
}

/// Lists the box's changes that are still pending, since no later `status` will mention them.
fn pending(endpoint: &Endpoint<'_>, project: &Project, remembered: &RememberedBox) -> Log {
    let (dir, exclude) = (&project.dir, &remembered.exclude);
    let options = StatusOptions { dir, include: &[], exclude, depth: None, trusted_files: Vec::new(), diff: None };
    let target = SyncTarget { name: &remembered.name, operand: remembered.operand.as_ref(), deadline: None };
    let (mut log, mut no_box) = (Log::default(), |_| Err(ErrorCode::Unreachable.error("the box is not asked")));
    // The error is the one above.
    let _ = boxhome_sync::status(endpoint, options, target, &mut no_box, &mut log);
    log
}

/// Returns the boxes of the project around the working directory, one a line, for a shell's completion.
pub fn completions() -> String {
    let Ok(project) = without_box(|endpoint| ProjectBox::default().find(endpoint)) else { return String::new() };
    project.boxes.iter().map(|remembered| escape(operand_for(&project, remembered)) + "\n").collect()
}

fn last_line(report: &Report, Phrases { status, .. }: &Phrases) -> String {
    let Some((done, name)) = printable_summary(report).zip(report.box_name.as_ref()) else { return String::new() };
    let pending = diffstat(done, ChangeDirection::In);
    let kept = "; the changes above stay stored, and `boxhome pull BOX:DIR --accept GLOB` still takes them";
    format!("{pending}{status}: forgot {name}{}\n", if pending.is_empty() { "" } else { kept })
}
