//! The state that all checks of an image share, and the order in which they run.

use boxhome_diagnose::checks;
use boxhome_diagnose::checks::reach::{self, BrokenTool, ToolFollower};
use boxhome_diagnose::checks::request::{CheckDepth, CheckRequest, Diagnosis, ExtraChecks};
use boxhome_diagnose::image::{Image, ImageNode, ImageView};
use boxhome_diagnose::prober::Confinement;
use boxhome_fs::access::{PathStep, Resolution, Resolved, SEARCH, Subject};
use boxhome_fs::{AbsPath, Accounts, Advice, Code, Environment, Error, ErrorCode, Fault, FileKind, Globs, View, text};
use boxhome_privileged::chown::scope::RepairScope;
use boxhome_privileged::contract::{Contract, Need, Role};

use super::policy::PolicyGrants;
use super::request::AuditRequest;

/// An image as the agent will find it, with the contract to check it against.
pub struct Auditor<'a> {
    pub image: &'a Image,
    pub view: &'a ImageView<'a>,
    pub accounts: &'a Accounts,
    pub contract: &'a Contract,
    pub environment: &'a Environment,
    pub grants: Option<&'a PolicyGrants>,
    pub request: &'a AuditRequest,
    pub user: Subject<'a>,
    pub scope: RepairScope<'a, ImageView<'a>>,
    pub excludes: Globs,
    /// The needs that the user must be able to write, each with its physical path.
    pub written: Vec<(&'a Need, AbsPath)>,
    /// The tools that cannot start, with what the remedies and the history need to know of each.
    pub broken_tools: Vec<BrokenTool>,
    root: Resolved<ImageNode>,
}

/// Returns whether `--env` sets a variable. No line in the Containerfile can override it then.
pub fn is_set_by_flag(request: &AuditRequest, name: &str) -> bool {
    request.environment.iter().any(|entry| entry.as_encoded_bytes().starts_with(format!("{name}=").as_bytes()))
}

pub fn is_program(resolved: &Resolution) -> bool {
    resolved.is(FileKind::File) && resolved.last().inode.mode & 0o111 != 0
}

impl<'a> Auditor<'a> {
    pub fn new(
        view: &'a ImageView<'a>,
        accounts: &'a Accounts,
        contract: &'a Contract,
        environment: &'a Environment,
        grants: Option<&'a PolicyGrants>,
        request: &'a AuditRequest,
    ) -> Result<Self, Error> {
        let root = Resolved::resolve(view, &AbsPath::root());
        let root = root.map_err(|error| ErrorCode::Io.error(text::error_reason(&error)))?;
        let written = contract.needs.iter().filter(|need| need.role.is_written());
        let follower = ToolFollower::new(view, accounts, &contract.user, &contract.search_path);
        let follower = follower.map_err(|error| ErrorCode::Io.error(text::error_reason(&error)))?;
        let working_dir = view.image.config.working_dir.as_ref();
        Ok(Self {
            broken_tools: follower.check_tools(contract, &reach::tool_variables(environment), working_dir),
            image: view.image,
            view,
            accounts,
            contract,
            environment,
            grants,
            request,
            user: Subject { ids: &contract.user.ids, map: view.id_map() },
            scope: RepairScope::new(view, contract, accounts),
            excludes: Globs::new(&contract.excludes)?,
            written: written.map(|need| (need, root.join(view, &need.path).physical_path())).collect(),
            root,
        })
    }

    /// Adds the program that keeps the image from starting, in place of the same finding about `PATH`.
    pub fn add_broken_start(&mut self, start: BrokenTool) {
        self.broken_tools.retain(|tool| tool.fault.path != start.fault.path || tool.others > 0);
        self.broken_tools.push(start);
    }

    pub fn broken_tool(&self, fault: &Fault) -> Option<&BrokenTool> {
        self.broken_tools.iter().find(|tool| tool.fault.path == fault.path && tool.fault.what == fault.what)
    }

    pub fn resolve(&self, path: &AbsPath) -> Resolved<ImageNode> {
        self.root.join(self.view, path)
    }

    pub fn physical(&self, path: &AbsPath) -> AbsPath {
        self.resolve(path).physical_path()
    }

    /// Returns whether the mode or ACL of an entry lets the user execute or search it.
    pub fn may_execute(&self, entry: &PathStep) -> bool {
        self.user.check_mode(&entry.inode, || entry.acl.clone(), SEARCH).is_ok()
    }

    /// Returns the step of a path whose permissions keep the user from running a program or entering a directory.
    pub fn blocking_step(&self, resolved: &Resolution) -> Option<usize> {
        let last = || (!self.may_execute(resolved.last())).then_some(resolved.last_index);
        self.user.check_search(resolved).err().map(|blocked| blocked.step).or_else(last)
    }

    pub fn protected_paths(&self) -> impl Iterator<Item = AbsPath> {
        self.contract.protected.iter().flat_map(|protected| protected.candidates(&self.contract.search_path))
    }

    /// Returns the home that the tools will use.
    pub fn home(&self) -> Option<&AbsPath> {
        self.contract.needs.iter().find(|need| need.role == Role::Home).map(|need| &need.path)
    }

    /// Iterates over the programs in a directory, sorted by name.
    pub fn programs(&self, path: &AbsPath) -> impl Iterator<Item = (AbsPath, Resolved<ImageNode>)> + use<'a> {
        let (view, dir, path) = (self.view, self.resolve(path), path.clone());
        let names = if dir.is(FileKind::Dir) { view.names(&dir.node, |_| true) } else { Vec::new() };
        let entries = names.into_iter().map(move |name| (path.join(&name), dir.join(view, name)));
        entries.filter(|(_, resolved)| is_program(resolved))
    }

    /// Builds a warning about `path`, with a drawing of the path in which step `blocker` is marked.
    pub fn warning(&self, code: Code, path: &AbsPath, blocker: usize, what: String, why: String) -> Fault {
        let resolved = self.resolve(path);
        Fault {
            physical_path: resolved.physical_path(),
            blocker: resolved.path_of(blocker),
            diagram: checks::draw(self.accounts, &resolved, blocker),
            ..Fault::warning(code, path, what, why, Advice::for_root(""))
        }
    }

    /// Runs all checks. `notes` are the faults that were found while loading the contract.
    pub fn diagnose(&self, notes: Vec<Fault>) -> Result<Diagnosis, Error> {
        let check = |view: &ImageView<'_>, contract| {
            let request = CheckRequest {
                contract,
                confinement: Confinement::default(),
                depth: CheckDepth::Full,
                extras: ExtraChecks::default(),
            };
            checks::check_contract(view, None, self.accounts, &request)
        };
        // Check the needs without the policy, so that a wrong owner is reported even where the policy denies access.
        let needs = check(self.view, Contract { is_whole: false, ..self.contract.clone() })?;
        let confined = self.grants.map(|grants| ImageView::confined(self.image, grants.writable.clone()));
        let confined = confined.as_ref().unwrap_or(self.view);
        let mut exposure = check(confined, Contract { needs: Vec::new(), ..self.contract.clone() })?;
        for line in exposure.faults.iter_mut().flat_map(|fault| &mut fault.diagram).filter(|line| line.is_blocker) {
            // A grant is modelled as a mount, but must not be drawn as one.
            line.name.truncate(line.name.trim_end_matches("  (mount)").len());
        }
        let own = [
            notes,
            self.ungranted_needs(),
            self.replaceable_entrypoint(confined, &exposure.faults),
            self.unreachable_tools(),
            self.broken_tools.iter().map(|tool| tool.fault.clone()).collect(),
            self.implicit_homes(),
            self.hidden_by_volumes(),
        ];
        let is_hidden = |fault: &Fault| self.contract.ignores.iter().any(|rule| rule.hides(fault));
        let (hidden, own): (Vec<_>, Vec<_>) = own.into_iter().flatten().partition(is_hidden);
        self.escalate_if_run_by_root(&mut exposure.faults);
        self.check_all_was_read()?;
        let ignored = needs.ignored + exposure.ignored + hidden.len() as u64;
        Ok(Diagnosis { faults: [needs.faults, exposure.faults, own].concat(), ignored, ..needs })
    }

    /// Fails if the checks needed a directory that the caller cannot read and the agent can enter.
    fn check_all_was_read(&self) -> Result<(), Error> {
        let is_searchable = |path: &AbsPath| self.blocking_step(&self.resolve(path)).is_none();
        let Some(path) = self.image.unreadable_dirs().into_iter().find(is_searchable) else { return Ok(()) };
        let why = format!("cannot read {path} in the root directory, which the caller may not; audit it with sudo");
        Err(ErrorCode::Io.error(why))
    }
}
