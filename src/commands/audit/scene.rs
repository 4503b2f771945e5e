//! The state that all checks of an image share, and the order in which they run.

use boxhome_diagnose::checks;
use boxhome_diagnose::checks::request::{Depth, Diagnosis, Examination};
use boxhome_diagnose::image::view::Mounted;
use boxhome_diagnose::image::{Image, Node};
use boxhome_diagnose::trial::Confinement;
use boxhome_fs::access::rights::{SEARCH, Subject};
use boxhome_fs::access::trail::{Reached, Trail};
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Advice, Code, Environment, Error, ErrorCode, Fault, Globs, Kind, View, text};
use boxhome_privileged::contract::{Contract, Need, Role};
use boxhome_privileged::handover::territory::Territory;

use super::grants::Grants;
use crate::model::audit::AuditRequest;

/// An image as the agent will find it, with the contract to check it against.
pub struct Scene<'a> {
    pub image: &'a Image,
    pub view: &'a Mounted<'a>,
    pub accounts: &'a Accounts,
    pub contract: &'a Contract,
    pub environment: &'a Environment,
    pub grants: Option<&'a Grants>,
    pub request: &'a AuditRequest,
    pub user: Subject<'a>,
    pub territory: Territory<'a, Mounted<'a>>,
    pub excludes: Globs,
    /// The needs that the user must be able to write, each with its physical path.
    pub written: Vec<(&'a Need, AbsPath)>,
    root: Reached<Node>,
}

/// Returns whether `--env` sets a variable. No line in the Containerfile can override it then.
pub fn is_given(request: &AuditRequest, name: &str) -> bool {
    request.environment.iter().any(|entry| entry.as_encoded_bytes().starts_with(format!("{name}=").as_bytes()))
}

pub fn is_program(trail: &Trail) -> bool {
    trail.is(Kind::File) && trail.last().inode.mode & 0o111 != 0
}

impl<'a> Scene<'a> {
    pub fn new(
        image: &'a Image,
        view: &'a Mounted<'a>,
        accounts: &'a Accounts,
        contract: &'a Contract,
        environment: &'a Environment,
        grants: Option<&'a Grants>,
        request: &'a AuditRequest,
    ) -> Result<Self, Error> {
        let root =
            Reached::resolve(view, &AbsPath::root()).map_err(|error| ErrorCode::Io.because(text::reason(&error)))?;
        let written = contract.needs.iter().filter(|need| need.role.is_written());
        Ok(Self {
            image,
            view,
            accounts,
            contract,
            environment,
            grants,
            request,
            user: Subject { ids: &contract.user.ids, map: view.id_map() },
            territory: Territory::survey(view, contract, accounts),
            excludes: Globs::new(&contract.excludes)?,
            written: written.map(|need| (need, root.join(view, &need.path).physical())).collect(),
            root,
        })
    }

    pub fn resolve(&self, path: &AbsPath) -> Reached<Node> {
        self.root.join(self.view, path)
    }

    /// Returns the home that the tools will use.
    pub fn home(&self) -> Option<&AbsPath> {
        self.contract.needs.iter().find(|need| need.role == Role::Home).map(|need| &need.path)
    }

    /// Returns the entry at a physical path, without following a final symlink.
    pub fn node_at(&self, physical: &AbsPath) -> Option<Node> {
        physical.iter().skip(1).try_fold(Node::ROOT, |folder, name| self.view.child(&folder, name).ok())
    }

    /// Iterates over the programs in a directory, sorted by name.
    pub fn programs(&self, path: &AbsPath) -> impl Iterator<Item = (AbsPath, Reached<Node>)> + use<'a> {
        let (view, folder, path) = (self.view, self.resolve(path), path.clone());
        let names = if folder.is(Kind::Folder) { view.names(&folder.node, |_| true) } else { Vec::new() };
        names
            .into_iter()
            .map(move |name| (path.join(&name), folder.join(view, name)))
            .filter(|(_, trail)| is_program(trail))
    }

    /// Builds a warning about `path`, with a drawing of the path in which step `blocker` is marked.
    pub fn warning(&self, code: Code, path: &AbsPath, blocker: usize, what: String, why: String) -> Fault {
        let trail = self.resolve(path);
        Fault {
            physical: trail.physical(),
            blocker: trail.path_of(blocker),
            drawing: checks::draw(self.accounts, &trail, blocker),
            ..Fault::warning(code, path, what, why, Advice::for_root(""))
        }
    }

    /// Runs all checks. `notes` are the faults that were found while loading the contract.
    pub fn diagnose(&self, notes: Vec<Fault>) -> Result<Diagnosis, Error> {
        let examine = |view: &Mounted<'_>, contract| {
            let job = Examination { contract, confinement: Confinement::default(), depth: Depth::Full };
            checks::examine(view, None, self.accounts, &job)
        };
        // Check the needs without the policy, so that a wrong owner is reported even where the policy denies access.
        let needs = examine(self.view, Contract { is_whole: false, ..self.contract.clone() })?;
        let confined = self.grants.map(|grants| Mounted::confined(self.image, grants.writable.clone()));
        let mut exposure =
            examine(confined.as_ref().unwrap_or(self.view), Contract { needs: Vec::new(), ..self.contract.clone() })?;
        for line in exposure.faults.iter_mut().flat_map(|fault| &mut fault.drawing).filter(|line| line.is_blocker) {
            // A grant is modelled as a mount, but must not be drawn as one.
            line.name.truncate(line.name.trim_end_matches("  (mount)").len());
        }
        let own = [
            notes,
            self.left_out(),
            self.open_entrypoint(confined.as_ref().unwrap_or(self.view), &exposure.faults),
            self.unreachable_tools(),
            self.implicit_homes(),
            self.hidden_by_volumes(),
        ];
        let is_hidden = |fault: &Fault| self.contract.ignores.iter().any(|rule| rule.hides(fault));
        let (hidden, own): (Vec<_>, Vec<_>) = own.into_iter().flatten().partition(is_hidden);
        self.raise_for_root(&mut exposure.faults);
        self.check_all_was_read()?;
        Ok(Diagnosis {
            faults: [needs.faults, exposure.faults, own].concat(),
            ignored: needs.ignored + exposure.ignored + hidden.len() as u64,
            ..needs
        })
    }

    /// Fails if the checks needed a directory that the caller cannot read and the agent can enter.
    fn check_all_was_read(&self) -> Result<(), Error> {
        let is_open = |path: &AbsPath| {
            let trail = self.resolve(path);
            let folder = trail.last();
            self.user.reach(&trail).is_ok()
                && self.user.permission(&folder.inode, || folder.acl.clone(), SEARCH).is_ok()
        };
        self.image.unread().into_iter().find(is_open).map_or(Ok(()), |path| {
            let why = format!("cannot read {path} in the root folder, which the caller may not; audit it with sudo");
            Err(ErrorCode::Io.because(why))
        })
    }
}
