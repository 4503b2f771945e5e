//! The flags that these commands share, and their last lines.

use std::path::PathBuf;

use boxhome_fs::{escape, quote, text};
use boxhome_sync::RefChange;
use clap::Args;

use super::host::TravelOptions;
use crate::commands::flags::ConnectionFlags;
use crate::report::{OutputFlags, Phrases, Report, Summary, TravelSummary, human};
use crate::rpc::THIS_PROGRAM;

const MAX_REFS_SHOWN: usize = 10;

#[derive(Args)]
pub struct TravelFlags {
    /// Show what would change, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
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
        let Self { dry_run, user, config, connection, output } = self;
        let (fail_on, program, connection) =
            (output.threshold(), Some(THIS_PROGRAM.into()), connection.into_connection());
        (TravelOptions { user, config, dry_run, fail_on, program, connection, is_rsh_remembered: false }, output)
    }
}

pub fn last_line(report: &Report, Phrases { status, who, counts }: &Phrases) -> String {
    let Some(done) = printable_summary(report) else { return String::new() };
    let TravelSummary { dry_run, files, unchanged, deleted, .. } = *done;
    let is_listed = dry_run || report.command == "seed";
    let listing =
        if is_listed { human::copy_listing(&done.changes, files.saturating_add(deleted)) } else { String::new() };
    let (did, would) = match report.command {
        "push" => ("pushed", "would push"),
        "pull" => ("pulled", "would pull"),
        _ if done.is_from_box => ("fetched", "would fetch"),
        _ => ("sent", "would send"),
    };
    let (verb, gone, repaired) = if dry_run { (would, "to delete", "to repair") } else { (did, "deleted", "repaired") };
    let of = done.id.as_ref().map_or_else(String::new, |id| format!(" of the conversation {id}"));
    let others = [(unchanged, "unchanged"), (deleted, gone), (done.repaired.unwrap_or(0), repaired)];
    let others: String = others.iter().filter(|(n, _)| *n > 0).map(|(n, word)| format!("; {n} {word}")).collect();
    let resume = done.resume.as_ref().filter(|_| !dry_run).map_or_else(String::new, |argv| {
        let place = if done.is_from_box { "here" } else { "in the box, as that user" };
        format!("resume it {place}:\n    {}\n", argv.iter().map(quote).collect::<Vec<_>>().join(" "))
    });
    let (files, bytes, refs) = (
        text::count(files, "file", "files"),
        text::byte_size(done.bytes),
        ref_lines(done.refs.as_deref().unwrap_or_default()),
    );
    // A pull that only accepts pending changes may not have reached the box, and then has no user.
    let who = if report.user.is_some() { format!(" as {who}") } else { String::new() };
    format!("{listing}{refs}{status}: {verb} {files} ({bytes}){of}{who}{others}{counts}\n{resume}")
}

/// The summary, unless the command failed before it changed anything. Its error then says all that there is to say.
pub fn printable_summary(report: &Report) -> Option<&TravelSummary> {
    let Summary::Travel(done) = &report.summary else { return None };
    (report.error.is_none() || done.files + done.deleted > 0).then_some(done)
}

/// One line for each ref that moved.
pub fn ref_lines(changes: &[RefChange]) -> String {
    let line = |RefChange { repository, name, target, .. }: &RefChange| {
        let short = |name: &str| escape(name.strip_prefix("refs/heads/").unwrap_or(name));
        let inside = if repository.is_empty() { String::new() } else { format!("{}: ", escape(repository)) };
        match target.as_deref() {
            Some(branch) if branch.starts_with("refs/") => format!("{inside}{} -> {}\n", short(name), short(branch)),
            Some(oid) => format!("{inside}{} -> {oid:.10}\n", short(name)),
            None => format!("{inside}{} deleted\n", short(name)),
        }
    };
    let more = (changes.len() > MAX_REFS_SHOWN).then(|| "and more refs\n".into());
    changes.iter().take(MAX_REFS_SHOWN).map(line).chain(more).collect()
}
