//! The flags that these commands share, and their last lines.

use std::path::PathBuf;

use boxhome_fs::{escape, quote, text};
use boxhome_sync::ChangeDirection;
use clap::Args;

use super::diffstat::{amounts, counted, diffstat, sentence_list};
use super::host::TravelOptions;
use crate::commands::flags::ConnectionFlags;
use crate::report::{OutputFlags, Phrases, Report, Summary, TravelSummary, User, human};
use crate::rpc::THIS_PROGRAM;

#[derive(Args)]
pub struct TravelFlags {
    /// Show what would change, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    #[command(flatten)]
    reach: ReachFlags,
}

#[derive(Args)]
pub struct ReachFlags {
    /// Who reads and writes in the box [default: the agent]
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

impl TravelFlags {
    pub fn split(self) -> (TravelOptions, OutputFlags) {
        let (options, output) = self.reach.split();
        (TravelOptions { dry_run: self.dry_run, ..options }, output)
    }
}

impl ReachFlags {
    pub fn split(self) -> (TravelOptions, OutputFlags) {
        let Self { user, config, connection, output } = self;
        let (fail_on, program, connection) =
            (output.threshold(), Some(THIS_PROGRAM.into()), connection.into_connection());
        (TravelOptions { user, config, fail_on, program, connection, ..TravelOptions::default() }, output)
    }
}

/// The last lines of `seed` and `teleport`.
pub fn last_line(report: &Report, Phrases { status, who, counts }: &Phrases) -> String {
    let Some(done) = printable_summary(report) else { return String::new() };
    let TravelSummary { dry_run, files, unchanged, deleted, .. } = *done;
    let listing =
        if dry_run { human::copy_listing(&done.changes, files.saturating_add(deleted)) } else { String::new() };
    let (did, would) = if done.is_from_box { ("fetched", "would fetch") } else { ("sent", "would send") };
    let (verb, gone, repaired) = if dry_run { (would, "to delete", "to repair") } else { (did, "deleted", "repaired") };
    let of = done.id.as_ref().map_or_else(String::new, |id| format!(" of the conversation {id}"));
    let others = [(unchanged, "unchanged"), (deleted, gone), (done.repaired.unwrap_or(0), repaired)];
    let others: String = others.iter().filter(|(n, _)| *n > 0).map(|(n, word)| format!("; {n} {word}")).collect();
    let (files, bytes) = (text::count(files, "file", "files"), text::byte_size(done.bytes));
    format!("{listing}{status}: {verb} {files} ({bytes}){of} as {who}{others}{counts}\n{}", resume_lines(done))
}

/// The last lines of `push` and `pull`.
pub fn workspace_lines(report: &Report, Phrases { status, counts, .. }: &Phrases) -> String {
    let Some(done) = printable_summary(report) else { return String::new() };
    let (direction, did, verb, way) = match done.is_from_box {
        true => (ChangeDirection::In, "pulled", "pull", "from"),
        false => (ChangeDirection::Out, "pushed", "push", "to"),
    };
    let what = match (moved(done, direction), done.dry_run) {
        (amounts, _) if amounts.is_empty() => format!("nothing to {verb}"),
        (amounts, true) => format!("would {verb} {}", sentence_list(&amounts)),
        (amounts, false) => format!("{did} {}", sentence_list(&amounts)),
    };
    format!("{}{status}: {what} {way} {}{counts}\n", diffstat(done, direction), box_and_user(report))
}

/// Counts the files and commits that travelled. If there are none, counts the refs that moved.
pub fn moved(done: &TravelSummary, direction: ChangeDirection) -> Vec<String> {
    let amounts = done.totals(direction).map(amounts).filter(|amounts| !amounts.is_empty());
    amounts.unwrap_or_else(|| counted(&[(done.refs.as_ref().map_or(0, Vec::len) as u64, "ref", "refs")]))
}

/// Names the box and its user, as in "docker:dev, as agent". A run that did not reach the box has no user.
pub fn box_and_user(report: &Report) -> String {
    let name = |user: &User| user.name.as_ref().map_or_else(|| format!("uid {}", user.uid), escape);
    let user = report.user.as_ref().map_or_else(String::new, |user| format!(", as {}", name(user)));
    format!("{}{user}", report.box_name.as_deref().unwrap_or_default())
}

fn resume_lines(done: &TravelSummary) -> String {
    let Some(argv) = done.resume.as_ref().filter(|_| !done.dry_run) else { return String::new() };
    let place = if done.is_from_box { "here" } else { "in the box, as that user" };
    format!("resume it {place}:\n    {}\n", shell_line(argv))
}

pub fn shell_line(argv: &[String]) -> String {
    argv.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// The summary, unless the command failed before it changed anything. Its error then says all that there is to say.
pub fn printable_summary(report: &Report) -> Option<&TravelSummary> {
    let Summary::Travel(done) = &report.summary else { return None };
    (report.error.is_none() || done.files + done.deleted > 0).then_some(done)
}
