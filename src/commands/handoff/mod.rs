//! `handoff`: takes a project to a box. It is `push`, `seed`, `teleport` and `doctor` over one connection.

mod attach;
mod in_box;
mod on_host;
mod request;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::num::NonZeroU32;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anstyle::Style;
use boxhome_fs::lookup::EXIT_NOT_EXECUTABLE;
use boxhome_fs::{ErrorCode, escape, quote, text};
use boxhome_sync::ChangeDirection;
use clap::Args;

pub use self::in_box::HandoffMessage;
pub use self::request::HandoffRequest;
use super::seed::{CredentialsFlag, tool_lines};
use super::teleport::AgentName;
use super::travel::diffstat::{diffstat, line, sentence_list};
use super::travel::{ProjectBox, TravelFlags, box_and_user, moved, shell_line};
use crate::report::human::BOLD;
use crate::report::{Console, HandoffSummary, OutputFlags, Phrases, Report, Stdout, Summary, console, emit};

#[derive(Args)]
#[command(after_help = "\
Run it anywhere in the project. It pushes the project, sends your settings for the agent and for
git, moves the newest conversation, and checks that the agent can work there. The box is remembered
for `boxhome status`, `boxhome handback` and the next handoff, which sends only the changes.

Examples:
  boxhome handoff docker:dev --attach           to the box's home, and carry on there
  boxhome handoff ssh:vm:src/app --credentials  to that directory, with your login
  boxhome handoff                               again, to the remembered box

Exit status: 0 fine, 1 a step failed, 2 a bad or refused request, 3 the box was not reached.
Once attached, that of the agent.")]
pub struct HandoffFlags {
    /// The box [default: the remembered one], and the project's directory there [default: its name, in the home]
    #[arg(value_name = "BOX[:DIR]")]
    r#box: Option<OsString>,
    /// The agent to hand off to [default: the one with the project's newest conversation]
    #[arg(long, value_enum, value_name = "NAME", ignore_case = true)]
    agent: Option<AgentName>,
    /// The conversation's id, or a unique prefix [default: the newest]
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    #[command(flatten)]
    credentials: CredentialsFlag,
    /// Then open the conversation in the box, in this terminal; with no agent, open a shell
    #[arg(long, short, conflicts_with = "dry_run")]
    attach: bool,
    /// Send what matches although git ignores it [repeatable]
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// Skip the project's files that match, in gitignore's syntax [repeatable]
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Give a new repository only the last N commits of the current branch
    #[arg(long, value_name = "N")]
    depth: Option<NonZeroU32>,
    /// Overwrite the box's changes and commits; files that exist only in the box are kept
    #[arg(long, short)]
    force: bool,
    #[command(flatten)]
    shared: TravelFlags,
}

/// Runs the command line, and returns the exit status.
pub fn run(flags: HandoffFlags) -> u8 {
    let HandoffFlags { r#box: name, agent, conversation, credentials, attach, include, exclude, depth, force, shared } =
        flags;
    let (options, output) = shared.split();
    if attach && !io::stdin().is_terminal() {
        let error = ErrorCode::Usage.error("--attach needs a terminal, and standard input is none; leave it out");
        return emit::failure("handoff", error, &output, Stdout::Free);
    }
    let agent = agent.map(Into::into);
    let project = ProjectBox { folder: None, name };
    let (credentials, expiring) = credentials.split();
    let request =
        HandoffRequest { project, agent, conversation, credentials, expiring, include, exclude, depth, force, options };
    let report = console::with_progress(&output, |console| on_host::hand_off(console, &request, attach));
    if attach { attach_if_ok(report, &output) } else { emit::report(report, &output, Stdout::Free, last_lines) }
}

/// Takes a project to a box: the workspace, the settings of its agent and of git, and its newest conversation. The
/// summary has the commands that resume it. If a step fails, the same request finishes the work later.
pub fn handoff(request: &HandoffRequest) -> Report {
    on_host::hand_off(&Console::default(), request, false)
}

/// Executes the box's client if all went well, so that the terminal's signals and the exit status are its own.
fn attach_if_ok(report: Report, output: &OutputFlags) -> u8 {
    let status = emit::report(report.clone(), output, Stdout::Free, what_was_done);
    let Summary::Handoff(HandoffSummary { attach, details, .. }) = &report.summary else { return status };
    if status != 0 {
        if let Some(argv) = attach.as_ref().filter(|_| report.error.is_none()) {
            emit::note(&format!("not attached; to attach all the same:\n    {}", shell_line(argv)));
        }
        return status;
    }
    let Some((argv, program)) = attach.as_ref().zip(details.client.as_ref()) else {
        let error = ErrorCode::Usage.error("cannot attach, since a path in the box is not UTF-8; enter it yourself");
        emit::late_error(report, output, error);
        return ErrorCode::Usage.exit_status();
    };
    let mut command = Command::new(program);
    if let Some(dir) = &details.client_dir {
        command.current_dir(dir);
    }
    let why = text::error_reason(&command.args(&argv[1..]).exec());
    let error = ErrorCode::Io.error(format!("cannot run {}: {why}; check that it is executable", escape(program)));
    emit::late_error(report, output, error);
    EXIT_NOT_EXECUTABLE
}

fn what_was_done(report: &Report, Phrases { status, counts, .. }: &Phrases) -> String {
    let Summary::Handoff(HandoffSummary { travel, steps, agent, seeded, details, .. }) = &report.summary else {
        return String::new();
    };
    if report.error.is_some() && steps.is_empty() && travel.files + travel.deleted == 0 {
        return String::new();
    }
    let mut text = diffstat(travel, ChangeDirection::Out);
    let mut amounts = moved(travel, ChangeDirection::Out);
    let tools = travel.tools.as_deref().unwrap_or_default();
    if *seeded > 0 || tools.iter().any(|tool| tool.login_expires.is_some()) {
        // An indented line goes on from the one before it.
        let kind = |about: &str| if about.starts_with(' ') { "" } else { "settings" };
        text.extend(tool_lines(tools).lines().map(|about| line(Style::new(), kind(about), about.trim_start())));
    }
    amounts.extend((*seeded > 0).then(|| "your settings".into()));
    if let Some((agent, id)) = agent.as_ref().zip(travel.id.as_ref()).filter(|_| details.has_sent_conversation) {
        text += &line(Style::new(), agent, &format!("conversation {id}"));
        amounts.push("the conversation".into());
    }
    if let Some(repaired @ 1..) = travel.repaired {
        let (verb, entries) = (if travel.dry_run { "to repair" } else { "repaired" }, text::entries(repaired));
        text += &line(Style::new(), verb, &format!("{entries} in the box, which the agent did not own"));
    }
    let what = match (amounts.is_empty(), travel.dry_run) {
        (true, _) => "nothing new to hand off".into(),
        (false, true) => format!("would hand off {}", sentence_list(&amounts)),
        (false, false) => format!("handed off {}", sentence_list(&amounts)),
    };
    text += &format!("{status}: {what} to {} in {}{counts}\n", details.dir, box_and_user(report));
    if report.error.is_none() && !details.left.is_empty() {
        text += &format!("{}\n", on_host::progress(steps, &details.left));
    }
    text
}

fn last_lines(report: &Report, phrases: &Phrases) -> String {
    let mut text = what_was_done(report, phrases);
    let Summary::Handoff(HandoffSummary { travel, attach, .. }) = &report.summary else { return text };
    if !report.ok || travel.dry_run {
        return text;
    }
    if attach.is_some() {
        let name = quote(report.box_name.as_deref().unwrap_or_default());
        text += &format!("carry on there with {BOLD}boxhome handoff {name} --attach{BOLD:#}\n");
    }
    if let Some(argv) = &travel.resume {
        let or = if attach.is_some() { "or " } else { "" };
        text += &format!("{or}resume it in the box, as that user:\n    {}\n", shell_line(argv));
    }
    text
}
