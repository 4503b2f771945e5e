//! The box's end of `handoff`: root's preparation for every step, one drop, and then the steps as the user.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use boxhome_agents::seed::request::SeedMessage;
use boxhome_agents::teleport::{self, request::TeleportMessage};
use boxhome_copy::Endpoint;
use boxhome_diagnose::checks::request::CheckDepth;
use boxhome_diagnose::live_check;
use boxhome_fs::access::Resolved;
use boxhome_fs::{AbsPath, Error, Fault, FileKind};
use boxhome_privileged::contract::Contract;
use boxhome_protocol::Channel;
use boxhome_sync::PushMessage;
use serde::{Deserialize, Serialize};

use super::attach::BoxLogin;
use crate::commands::push::prepare_workspace;
use crate::commands::seed::{HomeRepair, check_tools, repair_first};
use crate::commands::travel::{TravelTask, login_shell, prepare_dir, serve_steps};
use crate::rpc::{BoxTask, CheckScope, Session};

/// What root has to know of a whole handoff before the first step.
#[derive(Serialize, Deserialize)]
pub struct HandoffMessage {
    pub profiles: Vec<String>,
    /// The agent's program, if there is an agent.
    pub program: Option<String>,
    /// The workspace.
    pub dir: OsString,
    pub first: HandoffStep,
}

#[derive(Serialize, Deserialize)]
pub enum HandoffStep {
    /// A dry run of the teleport, which comes before anything is written.
    TryTeleport(TeleportMessage),
    Push(PushMessage),
    Seed(SeedMessage),
    Teleport(TeleportMessage),
    /// The last step. `has_failed` says whether an earlier one has.
    Doctor {
        has_failed: bool,
    },
}

/// The box's reply to [`HandoffStep::Doctor`].
#[derive(Serialize, Deserialize)]
pub struct HandoffCheck {
    pub faults: Vec<Fault>,
    pub lacks_agent: bool,
    pub login: BoxLogin,
}

/// What root has done before the drop.
struct Preparation {
    /// Whether the home was left as it is, because the last handoff went well and nothing is seen to be wrong.
    is_repeat: bool,
    repair: HomeRepair,
}

impl BoxTask for TravelTask<HandoffMessage> {
    const NAME: &'static str = "handoff";

    fn scope(&self) -> CheckScope {
        CheckScope { profiles: self.message.profiles.clone(), ..CheckScope::default() }
    }

    fn serve(self, session: Session<'_>, channel: &mut Channel) -> io::Result<()> {
        let message = &self.message;
        let as_root = |session: &Session<'_>, endpoint: &Endpoint<'_>| message.prepare(session, endpoint);
        self.serve_in_steps(session, channel, as_root, |prepared, session, endpoint, channel| {
            let program = message.program.as_deref();
            let environment = program.and_then(|program| login_shell::environment_for(session, endpoint, program));
            let environment = environment.as_ref().unwrap_or(endpoint.environment);
            let with = |dry_run| Endpoint { environment, ..session.endpoint(endpoint.progress, false, dry_run) };
            let (endpoint, trial) = (&with(self.dry_run), &with(true));
            serve_steps(&message.first, channel, |step, channel| match step {
                HandoffStep::TryTeleport(conversation) => teleport::serve(trial, conversation, channel),
                HandoffStep::Push(workspace) => boxhome_sync::serve::push(endpoint, workspace, channel),
                HandoffStep::Seed(settings) => {
                    boxhome_agents::seed::receive(endpoint, settings, channel);
                    prepared.repair.send(channel)
                }
                HandoffStep::Teleport(conversation) => teleport::serve(endpoint, conversation, channel),
                HandoffStep::Doctor { has_failed } => {
                    channel.queue_message(&message.check(session, endpoint, prepared.is_repeat, *has_failed)?)
                }
            });
            Ok(())
        })
    }
}

impl HandoffMessage {
    fn prepare(&self, session: &Session<'_>, endpoint: &Endpoint<'_>) -> Result<Preparation, Error> {
        let is_repeat = self.is_still_ready(session, endpoint);
        let repair = if is_repeat { HomeRepair::default() } else { repair_first(session, endpoint)? };
        prepare_workspace(session, endpoint, self.dir.as_ref())?;
        if let HandoffStep::TryTeleport(conversation) = &self.first {
            let dirs = teleport::target_dirs(endpoint, conversation)?;
            dirs.iter().try_for_each(|dir| prepare_dir(session, endpoint, dir))?;
        }
        Ok(Preparation { is_repeat, repair })
    }

    /// Whether the last handoff to this directory went well, and the user can still write the contract's paths and all
    /// of the tools' own directories. The rest of the home and the workspace, which may be large, are not walked.
    fn is_still_ready(&self, session: &Session<'_>, endpoint: &Endpoint<'_>) -> bool {
        let contract = &session.loaded.contract_at_home(&session.view, endpoint.tool_home());
        let mark = self.ready_mark(endpoint).and_then(|mark| Resolved::resolve(endpoint.view, &mark).ok());
        let is_marked =
            mark.is_some_and(|mark| mark.is(FileKind::File) && mark.last().inode.uid == contract.user.ids.uid);
        let passes = |of_tools: bool, depth| {
            let needs = contract.needs.iter().filter(|need| need.tool().is_some() == of_tools).cloned().collect();
            let request = session.check_request(&Contract { needs, is_whole: false, ..contract.clone() }, depth);
            live_check::check_with_model(&request).is_ok_and(|found| !found.faults.iter().any(Fault::is_error))
        };
        is_marked && passes(false, CheckDepth::Paths) && passes(true, CheckDepth::Trees)
    }

    /// The empty file that says that the last handoff of these tools to this directory went well. The user can forge it,
    /// but that only makes root do less.
    fn ready_mark(&self, endpoint: &Endpoint<'_>) -> Option<AbsPath> {
        let key = blake3::hash(&[self.profiles.join(",").as_bytes(), self.dir.as_bytes()].join(&0)).to_hex();
        Some(endpoint.state_dir().ok()?.join("handoffs").join(&key[..32]))
    }

    /// Checks the box and the workspace as `doctor` does, unless nothing calls for that.
    fn check(
        &self,
        session: &Session<'_>,
        endpoint: &Endpoint<'_>,
        is_repeat: bool,
        has_failed: bool,
    ) -> Result<HandoffCheck, Error> {
        let login = BoxLogin::describe(session, endpoint, Path::new(&self.dir), self.program.as_deref())?;
        let mut faults = Vec::new();
        if has_failed || !is_repeat {
            faults = check_tools(session, endpoint, Some(login.dir.clone()))?;
            if let Some(mark) = self.ready_mark(endpoint).filter(|_| !endpoint.dry_run) {
                // Without the mark, the next handoff only takes longer.
                let _ = set_mark(&mark, !has_failed && !faults.iter().any(Fault::is_error));
            }
        }
        let lacks_agent = self.program.as_ref().is_some_and(|program| endpoint.find_program(program, None).is_none());
        Ok(HandoffCheck { faults, lacks_agent, login })
    }
}

fn set_mark(mark: &AbsPath, is_ready: bool) -> io::Result<()> {
    if !is_ready {
        return fs::remove_file(mark);
    }
    mark.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::File::create_new(mark).map(drop)
}
