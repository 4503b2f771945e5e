//! `push`: sends a workspace to a box. The steps are in the `sync` crate.

use std::ffi::OsString;
use std::io;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use boxhome_copy::Endpoint;
use boxhome_fs::Error;
use boxhome_protocol::Channel;
use boxhome_sync::PushMessage;
use clap::Args;

use super::travel::{
    ChosenBox, FileChoice, ProjectBox, TravelFlags, TravelOptions, TravelTask, box_operand, prepare_dir, require_local,
    workspace_lines,
};
use crate::report::{Console, Report, Stdout, console};
use crate::rpc::{BoxTask, Session};

#[derive(Args)]
#[command(
    override_usage = "boxhome push [OPTIONS] [BOX]\n       boxhome push [OPTIONS] DIR BOX:DIR",
    after_help = "\
A push remembers the box and its options, so the next one needs no operand, anywhere in the project.
It sends only the changes, and refuses to overwrite work that has not been pulled.

Examples:
  boxhome push . docker:dev:/workspace
  boxhome push . ssh:vm:app --depth 1 --include .env
  boxhome push                                  again, to the remembered box
  boxhome push ssh:vm                           to one of several

Exit status: 0 fine, 1 something was not sent, 2 a bad or refused request, 3 the box was not reached."
)]
pub struct PushFlags {
    /// A remembered box [default: the only one]; or, before BOX:DIR, the workspace here
    #[arg(value_name = "BOX|DIR")]
    folder: Option<PathBuf>,
    /// The workspace in the box; it is made if it is missing
    #[arg(value_name = "BOX:DIR")]
    to: Option<OsString>,
    /// Send what matches although git ignores it [repeatable]
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// Skip what matches, in gitignore's syntax [repeatable]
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

/// The request for [`push`](crate::push).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PushRequest {
    /// The workspace on this machine.
    pub folder: PathBuf,
    /// The workspace in the box, as `BOX:DIR`.
    pub to: OsString,
    /// The project and its remembered box. This applies if `folder` and `to` are both empty.
    pub project: ProjectBox,
    /// Globs, in gitignore's syntax, for what is sent although git ignores it.
    pub include: Vec<String>,
    /// Globs for what is skipped on both sides.
    pub exclude: Vec<String>,
    /// Give a new repository only this many commits, of the current branch.
    pub depth: Option<NonZeroU32>,
    /// Overwrite work that has not been pulled.
    pub force: bool,
    /// Who writes, and how the box is reached.
    pub options: TravelOptions,
}

/// Runs the command line, and returns the exit status.
pub fn run(flags: PushFlags) -> u8 {
    let PushFlags { folder, to, include, exclude, depth, force, shared } = flags;
    let (options, output) = shared.split();
    let mut request = PushRequest { include, exclude, depth, force, options, ..PushRequest::default() };
    match (folder, to) {
        (Some(folder), Some(to)) => (request.folder, request.to) = (folder, to),
        (name, _) => request.project.name = name.map(Into::into),
    }
    console::run(&output, Stdout::Free, workspace_lines, |console| on_host(console, &request))
}

/// Sends a workspace to a box: its history, its index, and all that git does not ignore.
pub fn push(request: &PushRequest) -> Report {
    on_host(&Console::default(), request)
}

fn on_host(console: &Console, request: &PushRequest) -> Report {
    let chosen = match choose_box(request) {
        Ok(chosen) => chosen,
        Err(error) => return Report::failed("push", error),
    };
    chosen.run("push", false, console, |endpoint, target, dialer, log| {
        let mut connect = |message| dialer.connect(&TravelTask { dry_run: endpoint.dry_run, message });
        let options = chosen.push_options(request.force);
        let pushed = boxhome_sync::push(endpoint, &options, target, &mut connect, &mut log.changes);
        chosen.remember_after(pushed, endpoint, dialer, &log.changes)
    })
}

fn choose_box(request: &PushRequest) -> Result<ChosenBox, Error> {
    let PushRequest { folder, to, project, include, exclude, depth, options, .. } = request;
    let files = FileChoice { include: include.clone(), exclude: exclude.clone(), depth: *depth };
    if folder.as_os_str().is_empty() && to.is_empty() {
        return project.choose("push", options, &files);
    }
    require_local(folder.as_ref(), "push DIR BOX:DIR")?;
    Ok(ChosenBox::named(folder, box_operand(to)?, options, files))
}

impl BoxTask for TravelTask<PushMessage> {
    const NAME: &'static str = "push";

    fn serve(self, session: Session<'_>, channel: &mut Channel) -> io::Result<()> {
        let as_root = |session: &Session<'_>, endpoint: &Endpoint<'_>| {
            prepare_workspace(session, endpoint, self.message.dir.as_ref())
        };
        self.serve_in_steps(session, channel, as_root, |(), _, endpoint, channel| {
            boxhome_sync::serve::push(endpoint, &self.message, channel)
        })
    }
}

/// Root's part of a push to `dir`.
pub fn prepare_workspace(session: &Session<'_>, endpoint: &Endpoint<'_>, dir: &Path) -> Result<(), Error> {
    prepare_dir(session, endpoint, dir)?;
    // Only a workspace without git needs the state directory, and the step that uses it reports any failure.
    let _ = endpoint.state_dir().and_then(|state| prepare_dir(session, endpoint, &state));
    Ok(())
}
