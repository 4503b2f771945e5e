//! `seed`, `teleport`, `push`, `pull` and `undo` on a terminal: their flags, and their last lines.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;

use boxhome_agents::teleport::agent::Agent;
use boxhome_fs::{escape, quote, text};
use boxhome_sync::{RecordedPull, RefChange};
use clap::{ArgGroup, Args, Subcommand, ValueEnum};

use super::copy::on_console;
use super::flags::{ConnectionFlags, OutputFlags};
use crate::dispatch::travel;
use crate::dispatch::worker::THIS_PROGRAM;
use crate::model::report::Report;
use crate::model::travel::{
    PullRequest, PushRequest, SeedRequest, TeleportRequest, TravelOptions, TravelSummary, UndoRequest,
};

const MAX_REFS_SHOWN: usize = 10;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Send your settings for some tools to a box, then repair and check it
    #[command(after_help = "\
Databases, machine ids and conversations are never sent.

Examples:
  boxhome seed codex git --to docker:dev
  boxhome seed claude --to ssh:vm --credentials

Exit status: 0 fine, 1 something was not sent or the check failed, 2 a bad request, 3 the box was not reached.")]
    Seed {
        /// codex, claude, opencode, gemini, git, ssh, npm, cargo, go or python
        #[arg(value_name = "PROFILE", required = true, value_delimiter = ',')]
        profiles: Vec<String>,
        /// The box, as in docker:NAME or ssh:HOST
        #[arg(long, value_name = "BOX")]
        to: String,
        /// Send logins, keys and tokens too; the agent in the box can read them
        #[arg(long)]
        credentials: bool,
        /// Leave out what matches, in gitignore's syntax [repeatable]
        #[arg(long, value_name = "GLOB")]
        exclude: Vec<String>,
        #[command(flatten)]
        shared: Shared,
    },
    /// Move one conversation to a box or back, and print the command that resumes it
    #[command(group = ArgGroup::new("way").required(true), after_help = "\
Run it in the conversation's directory on this machine. It moves no files of the workspace: push and pull do.

Examples:
  boxhome teleport codex --to docker:dev:/workspace
  boxhome teleport claude 7db0f9e8 --from ssh:vm:app

Exit status: 0 fine, 1 it has gone on differently on each side, or was not written, 2 a bad request,
3 the box was not reached.")]
    Teleport {
        /// Whose conversation it is
        #[arg(value_enum, ignore_case = true)]
        agent: AgentName,
        /// Its id, or the beginning of that [default: the newest of the directory that it leaves]
        id: Option<String>,
        /// Send it to this directory of a box
        #[arg(long, value_name = "BOX:DIR", group = "way")]
        to: Option<OsString>,
        /// Bring it from this directory of a box
        #[arg(long, value_name = "BOX:DIR", group = "way")]
        from: Option<OsString>,
        #[command(flatten)]
        shared: Shared,
    },
    /// Send a workspace to a box: history, index, and all that git does not ignore
    #[command(after_help = "\
A second push sends only the changes. It refuses to overwrite work that has not been pulled.

Examples:
  boxhome push . docker:dev:/workspace
  boxhome push . ssh:vm:app --depth 1 --include .env

Exit status: 0 fine, 1 something was not sent, 2 a bad or refused request, 3 the box was not reached.")]
    Push {
        /// The workspace here, with or without git
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// The workspace in the box; it is made if it is missing
        #[arg(value_name = "BOX:DIR")]
        to: OsString,
        /// Send what matches although git ignores it [repeatable]
        #[arg(long, value_name = "GLOB")]
        include: Vec<String>,
        /// Leave alone what matches, in gitignore's syntax [repeatable]
        #[arg(long, value_name = "GLOB")]
        exclude: Vec<String>,
        /// Give a new repository only the last N commits of the current branch
        #[arg(long, value_name = "N")]
        depth: Option<NonZeroU32>,
        /// Overwrite what the box has changed and committed; files that only it has stay
        #[arg(long, short)]
        force: bool,
        #[command(flatten)]
        shared: Shared,
    },
    /// Merge a box's work into a workspace; the box need not be trusted
    #[command(after_help = "\
Branches only move forward. Where both sides changed a file, yours stays, and the box's is written beside it
as NAME.boxhome-conflict-BOX. Settings that an agent, an editor or a shell would run are held back until you
accept them. `boxhome undo` takes a pull back.

Examples:
  boxhome pull docker:dev:/workspace .
  boxhome pull docker:dev:/workspace . --accept .claude/settings.json
  boxhome pull k8s:agent-3:/workspace . --branch agent-3

Exit status: 0 fine, 1 a conflict, or something was withheld, 2 a bad or refused request,
3 the box was not reached.")]
    Pull {
        /// The workspace in the box
        #[arg(value_name = "BOX:DIR")]
        from: OsString,
        /// The workspace here
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Change no file, and put the box's work on this branch, uncommitted work included
        #[arg(long, short, value_name = "NAME")]
        branch: Option<String>,
        /// Leave alone what matches, in gitignore's syntax [repeatable]
        #[arg(long, value_name = "GLOB")]
        exclude: Vec<String>,
        /// Take the box's side of what matches, though it conflicts or is held back [repeatable]
        #[arg(long, value_name = "GLOB")]
        accept: Vec<String>,
        #[command(flatten)]
        shared: Shared,
    },
    /// Take back this project's last pull: its files, refs and index
    #[command(after_help = "\
Run it anywhere in the project; it needs no box. Run again, it takes back the pull before.
A file or a branch that has changed since is left as it is.

Examples:
  boxhome undo
  boxhome undo --list

Exit status: 0 fine, 1 something was left or the record is damaged, 2 there is nothing to undo.")]
    Undo {
        /// A directory in the project [default: the working directory]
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
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum AgentName {
    Codex,
    Claude,
    Opencode,
}

#[derive(Args)]
pub struct Shared {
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
    reach: ConnectionFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl Shared {
    fn split(self) -> (TravelOptions, OutputFlags) {
        let Self { dry_run, user, config, reach, output } = self;
        let (fail_on, program, connection) = (output.threshold(), Some(THIS_PROGRAM.into()), reach.into_connection());
        (TravelOptions { user, config, dry_run, fail_on, program, connection }, output)
    }
}

/// Returns the exit status.
pub fn run(command: Command) -> u8 {
    match command {
        Command::Seed { profiles, to, credentials, exclude, shared } => {
            let (options, output) = shared.split();
            let request = SeedRequest { profiles, to, credentials, exclude, options };
            on_console("seed", &output, false, |console| travel::seed_on(console, &request))
        }
        Command::Teleport { agent, id, to, from, shared } => {
            let (options, output) = shared.split();
            let agent = match agent {
                AgentName::Codex => Agent::Codex,
                AgentName::Claude => Agent::Claude,
                AgentName::Opencode => Agent::OpenCode,
            };
            let (from_box, place) = (from.is_some(), from.or(to).unwrap_or_default());
            let request = TeleportRequest { agent, id, folder: None, place, from_box, options };
            on_console("teleport", &output, false, |console| travel::teleport_on(console, &request))
        }
        Command::Push { folder: dir, to, include, exclude, depth, force, shared } => {
            let (options, output) = shared.split();
            let request = PushRequest { folder: dir, to, include, exclude, depth, force, options };
            on_console("push", &output, false, |console| travel::push_on(console, &request))
        }
        Command::Pull { from, folder: dir, branch, exclude, accept, shared } => {
            let (options, output) = shared.split();
            let request = PullRequest { from, folder: dir, branch, exclude, accept, options };
            on_console("pull", &output, false, |console| travel::pull_on(console, &request))
        }
        Command::Undo { folder: dir, list, dry_run, output } => {
            let request = UndoRequest { folder: dir, list, dry_run, fail_on: output.threshold() };
            on_console("undo", &output, false, |_| travel::undo(&request))
        }
    }
}

/// `who` is the user and the box, and `counts` the errors and warnings.
pub fn summary(report: &Report, done: &TravelSummary, [verdict, who, counts]: [&str; 3]) -> String {
    let TravelSummary { dry_run, files, unchanged, deleted, .. } = *done;
    // The error says it all.
    if report.error.is_some() && files + deleted == 0 {
        return String::new();
    }
    if report.command == "undo" {
        return undo_summary(done, verdict, counts);
    }
    let is_listed = dry_run || report.command == "seed";
    let listing = if is_listed {
        super::human::copy_listing(&done.changes, files.saturating_add(deleted))
    } else {
        String::new()
    };
    let (did, would) = match report.command {
        "push" => ("pushed", "would push"),
        "pull" => ("pulled", "would pull"),
        _ if done.is_from_box => ("fetched", "would fetch"),
        _ => ("sent", "would send"),
    };
    let (verb, gone, mended) = if dry_run { (would, "to delete", "to repair") } else { (did, "deleted", "repaired") };
    let of = done.id.as_ref().map_or_else(String::new, |id| format!(" of the conversation {id}"));
    let others = [(unchanged, "unchanged"), (deleted, gone), (done.repaired.unwrap_or(0), mended)];
    let others: String = others.iter().filter(|(n, _)| *n > 0).map(|(n, word)| format!("; {n} {word}")).collect();
    let resume = done.resume.as_ref().filter(|_| !dry_run).map_or_else(String::new, |argv| {
        let place = if done.is_from_box { "here" } else { "in the box, as that user" };
        format!("resume it {place}:\n    {}\n", argv.iter().map(quote).collect::<Vec<_>>().join(" "))
    });
    let (files, bytes, refs) = (
        text::count(files, "file", "files"),
        text::byte_size(done.bytes),
        refs(done.refs.as_deref().unwrap_or_default()),
    );
    // What is pending can be taken without reaching the box.
    let who = if report.user.is_some() { format!(" as {who}") } else { String::new() };
    format!("{listing}{refs}{verdict}: {verb} {files} ({bytes}){of}{who}{others}{counts}\n{resume}")
}

fn undo_summary(done: &TravelSummary, verdict: &str, counts: &str) -> String {
    let pulls = done.pulls.as_deref().unwrap_or_default();
    let origin = |pull: &RecordedPull| format!("from {}, {}", escape(&pull.box_name), age(pull.time));
    // Only a listing has no refs.
    let (Some(moved), Some(first)) = (&done.refs, pulls.first()) else {
        let line = |pull: &RecordedPull| {
            let (files, refs) = (text::count(pull.files, "file", "files"), text::count(pull.refs, "ref", "refs"));
            format!("{}: {files}, {refs}\n", origin(pull))
        };
        let all = text::count(pulls.len() as u64, "pull", "pulls");
        return format!("{}{verdict}: {all} can be undone{counts}\n", pulls.iter().map(line).collect::<String>());
    };
    let listing = super::human::copy_listing(&done.changes, done.files.saturating_add(done.deleted));
    let [undid, restored, deleted] =
        if done.dry_run { ["would undo", "to restore", "to delete"] } else { ["undid", "restored", "deleted"] };
    let files = format!("{} {restored}, {} {deleted}", text::count(done.files, "file", "files"), done.deleted);
    let saved =
        first.saved_in.as_ref().map(|place| format!("what it had brought is kept for 30 days in {}\n", escape(place)));
    format!(
        "{listing}{}{verdict}: {undid} the pull {}; {files}{counts}\n{}",
        refs(moved),
        origin(first),
        saved.unwrap_or_default()
    )
}

/// How long ago a time was, which is in seconds since 1970.
fn age(time: u64) -> String {
    let seconds = std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, |now| now.as_secs()).saturating_sub(time);
    let units = [(86_400, "day", "days"), (3600, "hour", "hours"), (60, "minute", "minutes")];
    let unit = units.into_iter().find(|&(length, ..)| seconds >= length);
    unit.map_or("just now".into(), |(length, one, many)| format!("{} ago", text::count(seconds / length, one, many)))
}

fn refs(changes: &[RefChange]) -> String {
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
