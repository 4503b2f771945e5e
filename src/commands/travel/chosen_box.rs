//! One box of one project, with its options: how they are recalled before a run, and remembered after a push.

use std::io;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use boxhome_copy::Endpoint;
use boxhome_fs::{Error, ErrorCode, escape};
use boxhome_remote::BoxName;
use boxhome_sync::{
    Log, Project, PullOptions, PushOptions, RememberedBox, RememberedOption, StatusOptions, SyncTarget,
};

use super::host::{BoxDialer, HostRun, TravelLog, TravelOptions};
use super::trusted_options::OptionJudge;
use crate::report::{Console, Report};

/// The options that choose which files travel.
#[derive(Clone, Default)]
pub struct FileChoice {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub depth: Option<NonZeroU32>,
}

/// A workspace and a box's directory, with all the options of one run between them.
pub struct ChosenBox {
    pub workspace: PathBuf,
    pub name: BoxName,
    pub dir: PathBuf,
    pub options: TravelOptions,
    pub files: FileChoice,
}

impl ChosenBox {
    /// For a command line that names both directories. No remembered option applies to it.
    pub fn named(
        workspace: &Path,
        (name, dir): (BoxName, PathBuf),
        options: &TravelOptions,
        files: FileChoice,
    ) -> Self {
        Self { workspace: workspace.into(), name, dir, options: options.clone(), files }
    }

    /// Fills in the options that were not given from the remembered ones.
    pub fn remembered(
        endpoint: &Endpoint<'_>,
        project: &Project,
        remembered: &RememberedBox,
        given: &TravelOptions,
        files: &FileChoice,
    ) -> Result<Self, Error> {
        let judge = OptionJudge { endpoint, project: &project.dir };
        let mut options = given.clone();
        let connection = &mut options.connection;
        if connection.rsh.is_none() {
            connection.rsh = recall(remembered, "--rsh", &remembered.rsh, |line| judge.check_command(line))?;
            options.is_rsh_remembered = connection.rsh.is_some();
        }
        for (flag, value, stored) in [
            ("--adapter", &mut connection.adapter, &remembered.adapter),
            ("--helper", &mut connection.helper, &remembered.helper),
            ("--config", &mut options.config, &remembered.config),
        ] {
            if value.is_none() {
                *value =
                    recall(remembered, flag, stored, |path| judge.check_file(path))?.map(|path| path.to_path_buf());
            }
        }
        connection.no_root |= remembered.no_root;
        connection.wake |= remembered.wake;
        options.user = options.user.or_else(|| remembered.user.clone());

        // What was kept out stays out until it is asked for by name, so that one more --exclude cannot send it.
        let is_still_excluded = |glob: &&String| !files.include.contains(glob) && !files.exclude.contains(glob);
        let files = FileChoice {
            include: if files.include.is_empty() { remembered.include.clone() } else { files.include.clone() },
            exclude: remembered.exclude.iter().filter(is_still_excluded).chain(&files.exclude).cloned().collect(),
            depth: files.depth.or(remembered.depth),
        };
        let (name, dir) = (BoxName::parse(&remembered.name)?, remembered.operand.clone().into());
        Ok(Self { workspace: project.dir.to_path_buf(), name, dir, options, files })
    }

    /// Runs `command` on the host. See [`HostRun::run_as`].
    pub fn run(
        &self,
        command: &'static str,
        is_from_box: bool,
        console: &Console,
        work: impl FnOnce(&Endpoint<'_>, SyncTarget<'_>, &mut BoxDialer<'_>, &mut TravelLog) -> Result<(), Error>,
    ) -> Report {
        let host = HostRun { options: &self.options, is_from_box, workspace: Some(&self.workspace), console };
        host.run_as(command, Ok((self.name.clone(), self.dir.clone())), work)
    }

    pub fn push_options(&self, force: bool) -> PushOptions<'_> {
        let FileChoice { include, exclude, depth } = &self.files;
        PushOptions { dir: &self.workspace, include, exclude, depth: *depth, force }
    }

    pub fn pull_options(&self) -> PullOptions<'_> {
        let connection = &self.options.connection;
        let rsh_words = connection.rsh.iter().flat_map(|line| shlex::split(line).unwrap_or_default()).map(Into::into);
        let named = [&connection.adapter, &connection.helper, &self.options.config].into_iter().flatten().cloned();
        let trusted_files = rsh_words.chain(named).collect();
        PullOptions { dir: &self.workspace, branch: None, exclude: &self.files.exclude, accept: &[], trusted_files }
    }

    pub fn status_options<'o>(&'o self, diff: Option<&'o mut dyn io::Write>) -> StatusOptions<'o> {
        let FileChoice { include, exclude, depth } = &self.files;
        let trusted_files = self.pull_options().trusted_files;
        StatusOptions { dir: &self.workspace, include, exclude, depth: *depth, trusted_files, diff }
    }

    /// Remembers the box if the push that ended with `pushed` may have written to it. Returns the first error of the two.
    pub fn remember_after(
        &self,
        pushed: Result<(), Error>,
        endpoint: &Endpoint<'_>,
        dialer: &BoxDialer<'_>,
        log: &Log,
    ) -> Result<(), Error> {
        // A push starts its list of refs once the box has opened and listed its directory.
        let has_begun = log.refs.is_some() && !pushed.as_ref().is_err_and(|error| error.code == ErrorCode::Refused);
        let remembered = if has_begun && !endpoint.dry_run { self.remember(endpoint, dialer) } else { Ok(()) };
        pushed.and(remembered)
    }

    fn remember(&self, endpoint: &Endpoint<'_>, dialer: &BoxDialer<'_>) -> Result<(), Error> {
        let project = &endpoint.resolve_source(&self.workspace)?.physical;
        let (judge, options, route) = (OptionJudge { endpoint, project }, &self.options, &dialer.route);
        let pin_command =
            |line: &str| if options.is_rsh_remembered { Ok(line.into()) } else { judge.pin_command(line) };
        let FileChoice { include, exclude, depth } = self.files.clone();
        let remembered = RememberedBox {
            name: self.name.to_string(),
            operand: self.dir.clone().into(),
            dir: dialer.absolute(&self.dir),
            user: options.user.clone(),
            no_root: options.connection.no_root,
            wake: options.connection.wake,
            rsh: to_store(route.rsh.as_deref().map(pin_command)),
            adapter: to_store(route.adapter().map(|program| judge.pin_program(program))),
            helper: to_store(options.connection.helper.as_deref().map(|file| judge.pin_file(file))),
            config: to_store(options.config.as_deref().map(|file| judge.pin_file(file))),
            include,
            exclude,
            depth,
        };
        Project::remember(endpoint, project, remembered)
    }
}

fn to_store<T>(pinned: Option<Result<T, String>>) -> RememberedOption<T> {
    pinned.map_or(RememberedOption::NotGiven, |pinned| {
        pinned.map_or_else(RememberedOption::Withheld, RememberedOption::Given)
    })
}

/// Returns the value of a remembered option, if `check` still accepts it.
fn recall<T: Clone>(
    remembered: &RememberedBox,
    flag: &str,
    stored: &RememberedOption<T>,
    check: impl FnOnce(&T) -> Result<(), String>,
) -> Result<Option<T>, Error> {
    let value = match stored {
        RememberedOption::NotGiven => Ok(None),
        RememberedOption::Given(value) => check(value).map(|()| Some(value.clone())),
        RememberedOption::Withheld(why) => Err(why.clone()),
    };
    value.map_err(|why| {
        let name = escape(&remembered.name);
        ErrorCode::Usage.error(format!("{name} needs {flag}, which is not remembered, since {why}; give {flag} again"))
    })
}
