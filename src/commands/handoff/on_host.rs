//! The host's end of `handoff`: the order of its steps, and what a failure of one means for the others.
//!
//! A push checks everything before it writes, so it comes first, after a dry run of the teleport. A handoff that would
//! overwrite work or fork a conversation then changes nothing. The teleport comes last, since the command that resumes
//! it depends on the settings that have arrived.

use std::path::Path;

use boxhome_agents::seed::request::SeedOptions;
use boxhome_agents::teleport::agent::Agent;
use boxhome_agents::teleport::request::TeleportMessage;
use boxhome_agents::teleport::{self, FoundConversation, TeleportOptions, Teleported};
use boxhome_copy::{CopyResult, Endpoint};
use boxhome_fs::{Code, Error, ErrorCode, Fault, escape};
use boxhome_sync::{Log, SyncTarget};

use super::attach::Attachment;
use super::in_box::{HandoffCheck, HandoffMessage, HandoffStep};
use super::request::HandoffRequest;
use crate::commands::seed::sent_credentials;
use crate::commands::travel::diffstat::sentence_list;
use crate::commands::travel::{ChosenBox, FileChoice, StepConnection, TravelLog, TravelTask};
use crate::report::{Console, HandoffDetails, HandoffSummary, Report, Summary};

/// What the summary says besides the push.
#[derive(Default)]
struct HandoffLog {
    done: Vec<String>,
    agent: Option<Agent>,
    seeded: u64,
    attach: Option<Vec<String>>,
    details: HandoffDetails,
}

struct HandoffRun<'r, 'a> {
    request: &'r HandoffRequest,
    chosen: &'r ChosenBox,
    profiles: &'r [String],
    endpoint: &'r Endpoint<'r>,
    target: SyncTarget<'r>,
    connection: StepConnection<'r, 'a, HandoffStep, TravelTask<HandoffMessage>>,
    conversation: Option<FoundConversation>,
    log: &'r mut TravelLog,
    own_log: &'r mut HandoffLog,
    /// The first error of a step.
    error: Option<Error>,
}

/// Runs a handoff. `must_attach` refuses a box whose transport has no terminal.
pub fn hand_off(console: &Console, request: &HandoffRequest, must_attach: bool) -> Report {
    let HandoffRequest { project, include, exclude, depth, options, .. } = request;
    let files = FileChoice { include: include.clone(), exclude: exclude.clone(), depth: *depth };
    let chosen = match project.choose("handoff", options, &files) {
        Ok(chosen) => chosen,
        Err(error) => return Report::failed("handoff", error),
    };
    let mut own_log = HandoffLog::default();
    let report = chosen.run("handoff", false, console, |endpoint, target, dialer, log| {
        if must_attach && !dialer.route.has_terminal() {
            let only = "only Docker, Podman, SSH and Kubernetes give one";
            return Err(
                ErrorCode::Usage.error(format!("{} has no terminal, as {only}; leave out --attach", target.name))
            );
        }
        let conversation = teleport::find(endpoint, &chosen.workspace, request.agent, request.conversation.as_deref())?;
        let agent = conversation.as_ref().map(|found| found.agent).or(request.agent);
        let profiles: Vec<String> = agent.map(Agent::name).into_iter().chain(["git"]).map(Into::into).collect();
        own_log.agent = agent;
        let task_for = |first| {
            let program = agent.map(|agent| agent.name().into());
            let message = HandoffMessage { profiles: profiles.clone(), program, dir: target.operand.into(), first };
            TravelTask { dry_run: endpoint.dry_run, message }
        };
        let (connection, own_log) = (StepConnection::new(dialer, task_for), &mut own_log);
        let (chosen, profiles) = (&chosen, &profiles[..]);
        HandoffRun { request, chosen, profiles, endpoint, target, connection, conversation, log, own_log, error: None }
            .run()
    });
    let HandoffLog { done: steps, agent, seeded, attach, details } = own_log;
    let agent = agent.map(|agent| agent.name().into());
    report.with_summary(|travel| Summary::Handoff(HandoffSummary { travel, steps, agent, seeded, attach, details }))
}

/// Says which steps were done, and which were not.
pub fn progress(done: &[String], left: &[&str]) -> String {
    format!(
        "done: {}; not done: {}; once that is settled, run handoff again to finish",
        sentence_list(done),
        sentence_list(left)
    )
}

impl HandoffRun<'_, '_> {
    fn run(mut self) -> Result<(), Error> {
        let pushed = self.push();
        if !self.connection.is_open() || pushed.as_ref().is_err_and(|error| error.code.exit_status() == 2) {
            return pushed.map(drop);
        }
        let steps = ["push", "seed", "teleport", "doctor"].into_iter();
        self.own_log.details.left = steps.filter(|&step| step != "teleport" || self.conversation.is_some()).collect();
        self.own_log.details.dir = self
            .connection
            .dialer
            .absolute(self.target.operand)
            .map_or_else(|| escape(self.target.operand), |dir| dir.to_string());
        self.record("push", pushed);
        if self.error.is_none() {
            let seeded = self.seed();
            self.record("seed", seeded);
            if let Some(conversation) = self.conversation.clone() {
                let sent = self.teleport(&conversation);
                self.record("teleport", sent);
            }
        }
        let checked = self.check();
        self.record("doctor", checked);

        let Some(mut error) = self.error else { return Ok(()) };
        error.message += &format!("\n  {}", progress(&self.own_log.done, &self.own_log.details.left));
        Err(error)
    }

    /// Takes in the findings of a step, and counts the step as done if none of them is an error.
    fn record(&mut self, step: &'static str, outcome: Result<CopyResult, Error>) {
        let result = outcome.unwrap_or_else(CopyResult::from);
        if result.is_success() {
            self.own_log.done.push(step.into());
            self.own_log.details.left.retain(|left| *left != step);
        }
        self.log.changes.result.faults.extend(result.faults);
        self.error = self.error.take().or(result.error);
    }

    /// Fails if the conversation cannot be read here, or has gone another way in the box.
    fn try_teleport(&mut self) -> Result<(), Error> {
        let Some(conversation) = self.conversation.clone() else { return Ok(()) };
        let (explain, home) = (self.endpoint.explain.clone(), self.endpoint.home.clone());
        let trial = Endpoint { explain, home, dry_run: true, ..*self.endpoint };
        let mut result = CopyResult::default();
        let tried = self.send(&conversation, &trial, HandoffStep::TryTeleport, &mut result);
        if !self.connection.is_open() {
            return tried.map(drop);
        }
        // Any other failure may be mended by the steps in between, and must not keep the workspace here.
        result.faults.retain(|fault| fault.code == Code::Conflict);
        if result.faults.is_empty() {
            return Ok(());
        }
        self.log.changes.result.faults.extend(result.faults);
        Err(ErrorCode::Refused.error(format!(
            "refusing to hand off, since the conversation has been continued both here and in {}; name another with \
             --conversation, or send only the files with `boxhome push`",
            self.target.name
        )))
    }

    fn push(&mut self) -> Result<CopyResult, Error> {
        let (chosen, endpoint, target) = (self.chosen, self.endpoint, self.target);
        let (options, mut log) = (chosen.push_options(self.request.force), Log::default());
        // A push lists the workspace while it connects, so the trial takes no time of its own there.
        let mut connect = |message| {
            self.try_teleport()?;
            self.connection.begin(HandoffStep::Push(message))
        };
        let pushed = boxhome_sync::push(endpoint, &options, target, &mut connect, &mut log);
        log.result.faults.append(&mut self.log.changes.result.faults);
        self.log.changes = log;
        let log = &mut self.log.changes;
        chosen.remember_after(pushed, endpoint, self.connection.dialer, log)?;
        // The counts stay in the log, since those of a handoff are the workspace's.
        let (faults, error) = (std::mem::take(&mut log.result.faults), log.result.error.take());
        Ok(CopyResult { faults, error, ..CopyResult::default() })
    }

    fn seed(&mut self) -> Result<CopyResult, Error> {
        let project = self.endpoint.resolve_source(&self.chosen.workspace)?.physical;
        let options = SeedOptions {
            profiles: self.profiles,
            credentials: sent_credentials(self.request.credentials, self.request.expiring),
            exclude: &[],
            project: Some(&project),
            box_dir: Some(self.target.operand),
            installs_hook: false,
        };
        let mut connect = |message| self.connection.begin(HandoffStep::Seed(message));
        let mut result = CopyResult::default();
        match boxhome_agents::seed::seed(self.endpoint, &options, &mut connect, &mut result) {
            Ok(outcome) => (self.log.repaired, self.log.tools) = (Some(outcome.repaired), Some(outcome.tools)),
            Err(error) => result.add(error.into()),
        }
        // Seed warns, at the home, of a tool that has no settings. The user of a handoff has not asked for any by name.
        let home = self.endpoint.tool_home();
        let is_about_no_settings =
            |fault: &Fault| fault.code == Code::SkippedPath && !fault.is_error() && home.as_ref() == Some(&fault.path);
        result.faults.retain(|fault| !is_about_no_settings(fault));
        self.own_log.seeded = result.files;
        Ok(result)
    }

    fn teleport(&mut self, conversation: &FoundConversation) -> Result<CopyResult, Error> {
        let mut result = CopyResult::default();
        match self.send(conversation, self.endpoint, HandoffStep::Teleport, &mut result) {
            Ok(sent) => (self.log.id, self.log.resume) = (Some(sent.id), sent.resume),
            Err(error) => result.add(error.into()),
        }
        self.own_log.details.has_sent_conversation = result.files > 0;
        Ok(result)
    }

    /// Sends a conversation to the directory in the box that matches the one in which it was held.
    fn send(
        &mut self,
        FoundConversation { agent, id, subdir }: &FoundConversation,
        endpoint: &Endpoint<'_>,
        step: fn(TeleportMessage) -> HandoffStep,
        result: &mut CopyResult,
    ) -> Result<Teleported, Error> {
        let inside = |top: &Path| if subdir.is_empty() { top.into() } else { top.join(subdir) };
        let (here, there) = (inside(&self.chosen.workspace), inside(self.target.operand));
        let options = TeleportOptions { agent: *agent, id: Some(id), dir: Some(&here), from_box: false };
        teleport::teleport(endpoint, &options, &there, &mut |message| self.connection.begin(step(message)), result)
    }

    /// Has the box check itself, and builds the command that attaches to it.
    fn check(&mut self) -> Result<CopyResult, Error> {
        let has_failed = self.own_log.details.left != ["doctor"];
        let mut stream = self.connection.begin(HandoffStep::Doctor { has_failed })?;
        let HandoffCheck { mut faults, lacks_agent, login } = stream.channel.receive_message()?;
        faults.iter_mut().for_each(Fault::sanitize);

        let (dialer, program) = (&*self.connection.dialer, self.own_log.agent.map(Agent::name));
        let Some(user) = dialer.chosen.as_ref().map(|chosen| &chosen.user) else { return Ok(CopyResult::default()) };
        if let Some(agent) = self.own_log.agent.filter(|_| lacks_agent) {
            // This is the cause of whatever else has failed.
            self.error = Some(ErrorCode::Io.error(format!(
                "{} is not installed in {}: there is no `{}` on the PATH of {user}; install it there",
                agent.title(),
                self.target.name,
                agent.name()
            )));
            return Ok(CopyResult { faults, error: self.error.clone(), ..CopyResult::default() });
        }
        let attachment = Attachment {
            route: &dialer.route,
            user,
            named_user: self.chosen.options.user.as_deref(),
            is_under_sudo: dialer.is_under_sudo,
            environment: self.endpoint.environment,
        };
        let fresh_start = program.map(|program| vec![program.to_owned()]);
        let has_lost_conversation = self.conversation.is_some() && self.log.resume.is_none();
        let argv = attachment.argv(&login, self.log.resume.as_deref().or(fresh_start.as_deref()));
        self.own_log.attach = argv.filter(|_| !has_lost_conversation);
        self.own_log.details.client = dialer.route.client_path().map(Into::into);
        self.own_log.details.client_dir = dialer.route.client_dir.clone();
        Ok(CopyResult { faults, ..CopyResult::default() })
    }
}
