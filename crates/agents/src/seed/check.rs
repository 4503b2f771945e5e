//! Runs the command by which a tool in the box loads its settings, and reads its verdict.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use boxhome_copy::Endpoint;
use boxhome_diagnose::contract::key_rule::CheckCommand;
use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::{AbsPath, Fault, Severity, text};
use serde::{Deserialize, Serialize};

use super::{findings, secrets};
use crate::bounded::{self, BoundedOutput};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MAX_LINES_SHOWN: usize = 6;

/// Whether a tool in the box accepts its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ToolCheck {
    /// The tool loaded its settings, in this run or since they last changed.
    Passed,
    /// The tool failed or complained. A finding has its words.
    Failed,
    /// The tool is not installed in the box.
    Missing,
    /// The tool was not started: this is a dry run, or it has no way to be checked.
    Skipped,
}

/// A check that is ready to run.
pub struct PendingCheck {
    profile: &'static Profile,
    check: &'static CheckCommand,
    command: Command,
    /// Changes when the tool is replaced.
    pub program_version: String,
}

/// Prepares a tool's check, or says why there is none.
pub fn prepare(endpoint: &Endpoint<'_>, profile: &'static Profile) -> Result<PendingCheck, ToolCheck> {
    let check = profile.check.as_ref().ok_or(ToolCheck::Skipped)?;
    let (name, arguments) = check.command.split_first().ok_or(ToolCheck::Skipped)?;
    let program = endpoint.find_program(name, None).ok_or(ToolCheck::Missing)?;
    let mut command = endpoint.command_for(&program);
    // In the root directory the tool finds no project, whose settings could make it run something.
    command.args(arguments).envs(&check.environment).env("NO_COLOR", "1").current_dir("/").process_group(0);
    let modified = program.path.metadata().and_then(|found| found.modified()).ok();
    let program_version = format!("{:?} {modified:?}", program.path);
    if endpoint.dry_run {
        Err(ToolCheck::Skipped)
    } else {
        Ok(PendingCheck { profile, check, command, program_version })
    }
}

/// Runs the checks at the same time, and returns a finding for each that fails.
pub fn run_all(checks: Vec<PendingCheck>, home: &AbsPath) -> Vec<Option<Fault>> {
    let slots: Vec<_> = checks.into_iter().map(Mutex::new).collect();
    let run = |slot: &Mutex<PendingCheck>| boxhome_fs::lock(slot).run(home);
    thread::scope(|scope| {
        let threads: Vec<_> =
            slots.iter().map(|slot| thread::Builder::new().spawn_scoped(scope, move || run(slot))).collect();
        // If a thread could not be started, this one runs its check.
        let joined = threads.into_iter().map(|thread| thread.ok().and_then(|thread| thread.join().ok()));
        joined.zip(&slots).map(|(fault, slot)| fault.unwrap_or_else(|| run(slot))).collect()
    })
}

impl PendingCheck {
    fn run(&mut self, home: &AbsPath) -> Option<Fault> {
        let (why, severity) = match bounded::run(&mut self.command, Instant::now() + TIME_LIMIT) {
            Err(error) => (format!("did not start: {}", text::error_reason(&error)), Severity::Error),
            Ok(output) if output.timed_out => {
                (format!("did not end within {} s", TIME_LIMIT.as_secs()), Severity::Warning)
            }
            Ok(output) if output.status != Some(0) => (format!("failed: {}", excerpt(&output, &[])), Severity::Error),
            Ok(output) => {
                let complaints = Some(&self.check.complaints).filter(|complaints| !complaints.is_empty())?;
                let said = Some(excerpt(&output, complaints)).filter(|said| !said.is_empty())?;
                (format!("said: {said}"), Severity::Warning)
            }
        };
        let why = format!("`{}` {why}", self.check.command.join(" "));
        Some(findings::check_failed(home, &self.profile.title, why).with_severity(severity))
    }
}

/// Returns the first lines of a tool's output, without secrets. If there are `complaints`, only lines with one count.
fn excerpt(output: &BoundedOutput, complaints: &[String]) -> String {
    let has_errors = complaints.is_empty() && !output.stderr.trim_ascii().is_empty();
    let bytes = if has_errors { output.stderr.clone() } else { [&output.stderr[..], &output.stdout].concat() };
    let text = secrets::masked_text(&String::from_utf8_lossy(&bytes));
    let is_shown = |line: &&str| complaints.is_empty() || complaints.iter().any(|complaint| line.contains(complaint));
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty()).filter(is_shown);
    lines.take(MAX_LINES_SHOWN).map(|line| text::truncated(line.into())).collect::<Vec<_>>().join(" ")
}
