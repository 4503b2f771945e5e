//! `pull`: merges a box's work into a workspace. The steps are in the `sync` crate.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use boxhome_copy::Endpoint;
use boxhome_protocol::Channel;
use boxhome_sync::{PullMessage, PullOptions};
use clap::Args;

use super::travel::{HostRun, TravelFlags, TravelOptions, TravelTask, box_operand, last_line, require_local};
use crate::report::{Console, Report, Stdout, console};
use crate::rpc::{BoxTask, Session};

#[derive(Args)]
#[command(after_help = "\
Branches only move forward. Where both sides changed a file, yours stays, and the box's is written
beside it as NAME.boxhome-conflict-BOX. Settings that an agent, an editor or a shell would run are
held back until you accept them. `boxhome undo` takes a pull back.

Examples:
  boxhome pull docker:dev:/workspace .
  boxhome pull docker:dev:/workspace . --accept .claude/settings.json
  boxhome pull k8s:agent-3:/workspace . --branch agent-3

Exit status: 0 fine, 1 a conflict, or something was withheld, 2 a bad or refused request,
3 the box was not reached.")]
pub struct PullFlags {
    /// The workspace in the box
    #[arg(value_name = "BOX:DIR")]
    from: OsString,
    /// The workspace here
    #[arg(value_name = "DIR")]
    folder: PathBuf,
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
    let request = PullRequest { from, folder, branch, exclude, accept, options };
    console::run(&output, Stdout::Free, last_line, |console| on_host(console, &request))
}

/// Merges a box's work into a workspace. The box need not be trusted, and no change on either side is lost.
pub fn pull(request: &PullRequest) -> Report {
    on_host(&Console::default(), request)
}

fn on_host(console: &Console, request: &PullRequest) -> Report {
    let PullRequest { from, folder: dir, branch, exclude, accept, options } = request;
    let connection = &options.connection;
    let rsh_words = connection.rsh.iter().flat_map(|line| shlex::split(line).unwrap_or_default()).map(Into::into);
    let named = [&connection.adapter, &connection.helper, &options.config].into_iter().flatten().cloned();
    let pull = PullOptions {
        dir,
        branch: branch.as_deref(),
        exclude,
        accept,
        trusted_files: rsh_words.chain(named).collect(),
    };
    let location = require_local(dir.as_ref(), "pull BOX:DIR DIR").and_then(|()| box_operand(from));
    let host = HostRun { options, is_from_box: true, workspace: Some(dir), console };
    host.run(location, |endpoint, target, connect, log| {
        boxhome_sync::pull(endpoint, &pull, target, connect, &mut log.changes)
    })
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
