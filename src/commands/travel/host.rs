//! The host's end of these commands: reaching the box, and building the report.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use boxhome_copy::{Connect, CopyProgress, CopyResult, Endpoint};
use boxhome_fs::{AbsPath, Environment, Error, ErrorCode, Fault, Severity, escape, quote};
use boxhome_protocol::Client;
use boxhome_remote::{BoxName, Connection, Location, Route};
use boxhome_sync::SyncTarget;

use super::in_box::TravelTask;
use crate::options::Options;
use crate::report::{Console, CopyChange, Report, Summary, TravelSummary};
use crate::rpc::{BoxConnector, BoxTask, ChosenUser, CommandResult, RemoteBox, ReportBuilder, Session};

/// What the commands that take work to a box and back all take, such as [`push`](crate::push) and [`seed`](crate::seed).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TravelOptions {
    /// Who reads and writes in the box, chosen there by default. On this machine it is always the caller.
    pub user: Option<String>,
    /// The contract file, in place of the box's `/etc/boxhome.toml`.
    pub config: Option<PathBuf>,
    /// Report what would change, and change nothing.
    pub dry_run: bool,
    /// The lowest severity that fails the run.
    pub fail_on: Severity,
    /// As [`Options::program`](crate::Options::program).
    pub program: Option<PathBuf>,
    /// How the box is reached.
    pub connection: Connection,
    /// Whether `--rsh` comes from a remembered box. It then runs in `/`, so that no file of the project can affect it.
    pub(crate) is_rsh_remembered: bool,
}

/// What a command has done so far. It is reported even if the command then fails.
#[derive(Default)]
pub struct TravelLog {
    pub changes: boxhome_sync::Log,
    pub repaired: Option<u64>,
    pub tools: Option<Vec<boxhome_agents::seed::SeededTool>>,
    pub id: Option<String>,
    pub resume: Option<Vec<String>>,
}

impl TravelLog {
    pub fn into_result(self, outcome: Result<(), Error>, dry_run: bool, is_from_box: bool) -> CommandResult {
        let Self { changes: log, repaired, tools, id, resume } = self;
        let boxhome_sync::Log { result, refs, pulls, changes, commits, incoming, outgoing, .. } = log;
        let CopyResult { files, bytes, unchanged, deleted, planned, faults, error } = result;
        let is_workspace = refs.is_some() || !changes.is_empty();
        let changes = match is_workspace {
            true => changes.into_iter().map(CopyChange::in_workspace).collect(),
            false => planned.into_iter().map(CopyChange::new).collect(),
        };
        let summary = TravelSummary {
            dry_run,
            files,
            bytes,
            unchanged,
            deleted,
            changes,
            refs,
            commits: is_workspace.then_some(commits),
            incoming: is_workspace.then_some(incoming),
            outgoing: is_workspace.then_some(outgoing),
            repaired,
            tools,
            id,
            resume,
            pulls,
            is_from_box,
        };
        CommandResult { chosen: None, faults, summary: Summary::Travel(summary), error: error.or(outcome.err()) }
    }
}

/// One run of a command on the host.
pub struct HostRun<'a> {
    pub options: &'a TravelOptions,
    pub is_from_box: bool,
    /// The host's workspace. A box can write to it, so no program in it is run.
    pub workspace: Option<&'a Path>,
    pub console: &'a Console,
}

/// Starts the helper of one run, and keeps what its first reply says.
pub struct BoxDialer<'a> {
    pub route: Route,
    /// The user that the box has chosen. It is `None` until the box has answered.
    pub chosen: Option<ChosenUser>,
    pub is_under_sudo: bool,
    faults: Vec<Fault>,
    connector: &'a BoxConnector,
    endpoint: &'a Endpoint<'a>,
    workspace: Option<&'a Path>,
}

impl HostRun<'_> {
    /// Calls `work`, which decides when to connect to the box at `location`, and with which message.
    pub fn run<M>(
        &self,
        location: Result<(BoxName, PathBuf), Error>,
        work: impl FnOnce(&Endpoint<'_>, SyncTarget<'_>, Connect<'_, M>, &mut TravelLog) -> Result<(), Error>,
    ) -> Report
    where
        TravelTask<M>: BoxTask,
    {
        self.run_as(TravelTask::<M>::NAME, location, |endpoint, target, dialer, log| {
            work(
                endpoint,
                target,
                &mut |message| dialer.connect(&TravelTask { dry_run: endpoint.dry_run, message }),
                log,
            )
        })
    }

    /// Like [`Self::run`], for a command that chooses its own task.
    pub fn run_as(
        &self,
        command: &'static str,
        location: Result<(BoxName, PathBuf), Error>,
        work: impl FnOnce(&Endpoint<'_>, SyncTarget<'_>, &mut BoxDialer<'_>, &mut TravelLog) -> Result<(), Error>,
    ) -> Report {
        let TravelOptions { user, config, dry_run, fail_on, program, connection, is_rsh_remembered } =
            self.options.clone();
        let options = Options { user, config, fail_on, program, connection, ..Options::default() };
        let report = |(name, box_dir): (BoxName, PathBuf)| {
            let session = Session::without_contract(&options)?;
            let connector = &BoxConnector::new(&session)?;
            let mut route = Route::new(&name, &options.connection, std::slice::from_ref(&name))?;
            route.client_dir = is_rsh_remembered.then(|| "/".into());
            route.start_timeout(&options.connection);
            let endpoint = &session.endpoint(&self.console.progress, true, dry_run);
            let target = SyncTarget { name: &name.to_string(), operand: &box_dir, deadline: route.deadline() };
            let (faults, workspace) = (Vec::new(), self.workspace);
            let mut dialer =
                BoxDialer { route, chosen: None, is_under_sudo: false, faults, connector, endpoint, workspace };
            let mut log = TravelLog::default();
            let outcome = work(endpoint, target, &mut dialer, &mut log);

            let BoxDialer { route, chosen, is_under_sudo, faults: mut box_faults, .. } = dialer;
            // Remedy commands are built for the side that is written to, so those of a sending box are dropped.
            box_faults.iter_mut().filter(|_| self.is_from_box).for_each(|fault| fault.advice.action = None);
            let remote = (!self.is_from_box).then_some(RemoteBox { route: &route, connector, is_under_sudo });
            let done = log.into_result(outcome, dry_run, self.is_from_box);
            let result = CommandResult { chosen, faults: [box_faults, done.faults].concat(), ..done };
            Ok(Report {
                box_name: Some(name.to_string()),
                ..ReportBuilder::new(&session, remote).report(command, result)
            })
        };
        location.and_then(report).unwrap_or_else(|error| Report::failed(command, error))
    }
}

impl BoxDialer<'_> {
    /// Starts a helper, and returns its connection once it has accepted `task`.
    pub fn connect(&mut self, task: &impl BoxTask) -> Result<Box<Client>, Error> {
        self.resolve_client()?;
        let (result, client, is_under_sudo) = self.connector.connect(&self.route, task)?.into_result(&self.route)?;
        (self.chosen, self.faults, self.is_under_sudo) = (result.chosen, result.faults, is_under_sudo);
        result.error.map_or(Ok(client), Err)
    }

    /// Returns `dir` as the box resolves it, going by the home that the box has named.
    pub fn absolute(&self, dir: &Path) -> Option<AbsPath> {
        let home = self.chosen.as_ref().and_then(|chosen| chosen.user.home.clone());
        Environment::default().relative_to_home(home).absolute(dir).ok()
    }

    /// Looks the transport's client up on `PATH` before anything is written, and never inside the workspace.
    fn resolve_client(&mut self) -> Result<(), Error> {
        let (endpoint, Some(workspace)) = (self.endpoint, self.workspace) else { return Ok(()) };
        let workspace = endpoint.resolve(&endpoint.environment.absolute(workspace)?).pop();
        self.route.resolve_client(|name| {
            endpoint.find_program(name, workspace.as_ref())?.path.into_os_string().into_string().ok()
        })
    }
}

/// Calls `work` with this machine as an endpoint, for what needs no box.
pub fn without_box<T>(work: impl FnOnce(&Endpoint<'_>) -> Result<T, Error>) -> Result<T, Error> {
    let (options, progress) = (Options::default(), CopyProgress::default());
    work(&Session::without_contract(&options)?.endpoint(&progress, true, false))
}

/// Parses an operand that must be `BOX:DIR`.
pub fn box_operand(operand: &OsStr) -> Result<(BoxName, PathBuf), Error> {
    let Location { box_name, path } = Location::parse(operand)?;
    let local = || {
        ErrorCode::Usage.error(format!(
            "`{}` names no box; write BOX:DIR, as in docker:NAME:{}",
            escape(operand),
            quote(operand)
        ))
    };
    Ok((box_name.ok_or_else(local)?, path))
}

/// Refuses an operand that names a box. `form` is the right command line, for the message.
pub fn require_local(operand: &OsStr, form: &str) -> Result<(), Error> {
    let misplaced = || {
        ErrorCode::Usage.error(format!("`{}` is in a box, and has to be here; write `boxhome {form}`", escape(operand)))
    };
    Location::parse(operand)?.box_name.map_or(Ok(()), |_| Err(misplaced()))
}
