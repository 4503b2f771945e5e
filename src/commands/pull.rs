//! `pull`: merges a box's work into a workspace. The steps are in the `sync` crate.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use boxhome_copy::Endpoint;
use boxhome_fs::Error;
use boxhome_protocol::Channel;
use boxhome_sync::{PullMessage, PullOptions};
use clap::Args;

use super::travel::{
    ChosenBox, FileChoice, ProjectBox, TravelFlags, TravelOptions, TravelTask, box_operand, require_local,
    workspace_lines,
};
use crate::report::{Console, Report, Stdout, console};
use crate::rpc::{BoxTask, Session};

#[derive(Args)]
#[command(
    override_usage = "boxhome pull [OPTIONS] [BOX]\n       boxhome pull [OPTIONS] BOX:DIR DIR",
    after_help = "\
Branches move forward, or follow the box's rewrite of its own commits. Edits to different lines of a
file are merged. Where they overlap, yours stays, and the box's version is written beside it as
NAME.boxhome-conflict-BOX. Settings that an agent, an editor or a shell would run are held back until
you accept them. `boxhome undo` takes a pull back.

Examples:
  boxhome pull                                  from the box that this project was pushed to
  boxhome pull --accept .claude/settings.json   take what was held back
  boxhome pull k8s:agent-3 --branch agent-3     from one of several, onto a branch
  boxhome pull docker:dev:/workspace app        from any box, into any directory

Exit status: 0 fine, 1 a conflict, or something was withheld, 2 a bad or refused request,
3 the box was not reached."
)]
pub struct PullFlags {
    /// A remembered box [default: the only one]; or, before DIR, the workspace in a box
    #[arg(value_name = "BOX[:DIR]")]
    from: Option<OsString>,
    /// The workspace here
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Change no file, and put the box's work on this branch, uncommitted work included
    #[arg(long, short, value_name = "NAME")]
    branch: Option<String>,
    /// Skip what matches, in gitignore's syntax [repeatable]
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Take the box's side of what matches, though it conflicts or is held back [repeatable]
    #[arg(long, value_name = "GLOB")]
    accept: Vec<String>,
    #[command(flatten)]
    shared: TravelFlags,
}

/// The request for [`pull`](crate::pull).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PullRequest {
    /// The workspace in the box, as `BOX:DIR`.
    pub from: OsString,
    /// The workspace on this machine.
    pub folder: PathBuf,
    /// The project and its remembered box. This applies if `from` and `folder` are both empty.
    pub project: ProjectBox,
    /// Write only this branch, with the box's commits and its uncommitted work.
    pub branch: Option<String>,
    /// Globs, in gitignore's syntax, for what is skipped on both sides.
    pub exclude: Vec<String>,
    /// Globs for the paths at which the box's side wins: conflicts, and what would be held back.
    pub accept: Vec<String>,
    /// Who reads, and how the box is reached.
    pub options: TravelOptions,
}

/// Runs the command line, and returns the exit status.
pub fn run(flags: PullFlags) -> u8 {
    let PullFlags { from, folder, branch, exclude, accept, shared } = flags;
    let (options, output) = shared.split();
    let mut request = PullRequest { branch, exclude, accept, options, ..PullRequest::default() };
    match (from, folder) {
        (Some(from), Some(folder)) => (request.from, request.folder) = (from, folder),
        (name, _) => request.project.name = name,
    }
    console::run(&output, Stdout::Free, workspace_lines, |console| on_host(console, &request))
}

/// Merges a box's work into a workspace. The box need not be trusted, and no change on either side is lost.
pub fn pull(request: &PullRequest) -> Report {
    on_host(&Console::default(), request)
}

fn on_host(console: &Console, request: &PullRequest) -> Report {
    let chosen = match choose_box(request) {
        Ok(chosen) => chosen,
        Err(error) => return Report::failed("pull", error),
    };
    let options = PullOptions { branch: request.branch.as_deref(), accept: &request.accept, ..chosen.pull_options() };
    chosen.run("pull", true, console, |endpoint, target, dialer, log| {
        let mut connect = |message| dialer.connect(&TravelTask { dry_run: endpoint.dry_run, message });
        boxhome_sync::pull(endpoint, &options, target, &mut connect, &mut log.changes)
    })
}

fn choose_box(request: &PullRequest) -> Result<ChosenBox, Error> {
    let PullRequest { from, folder, project, exclude, options, .. } = request;
    let files = FileChoice { exclude: exclude.clone(), ..FileChoice::default() };
    if folder.as_os_str().is_empty() && from.is_empty() {
        return project.choose("pull", options, &files);
    }
    require_local(folder.as_ref(), "pull BOX:DIR DIR")?;
    Ok(ChosenBox::named(folder, box_operand(from)?, options, files))
}

impl BoxTask for TravelTask<PullMessage> {
    const NAME: &'static str = "pull";

    fn serve(self, session: Session<'_>, channel: &mut Channel) -> io::Result<()> {
        let nothing_as_root = |_: &Session<'_>, _: &Endpoint<'_>| Ok(());
        self.serve_in_steps(session, channel, nothing_as_root, |(), _, endpoint, channel| {
            boxhome_sync::serve::pull(endpoint, &self.message, channel)
        })
    }
}
