//! Finds programs in the image that the user cannot run, and `PATH` entries that assume another home.

use std::collections::HashSet;
use std::env;

use boxhome_diagnose::image::Node;
use boxhome_fs::access::rights::SEARCH;
use boxhome_fs::access::trail::{Reached, Trail};
use boxhome_fs::{AbsPath, Advice, Code, Fault, Uid, escape, text};

use super::scene::Scene;

/// A limit far above the number of programs that any real image has on its `PATH`.
pub const MOST_PROGRAMS: usize = 200_000;
const MOST_REPORTED: usize = 100;

/// A tool that installs programs into `bin` below a directory in the home.
pub struct Installer {
    program: &'static str,
    pub folder: &'static str,
    /// The environment variable that moves the directory.
    variable: &'static str,
    /// The command with which root installs into /usr/local/bin.
    pub as_root: &'static str,
}

pub const INSTALLERS: [Installer; 3] = [
    Installer { program: "go", folder: "go", variable: "GOPATH", as_root: "GOBIN=/usr/local/bin go install" },
    Installer {
        program: "cargo",
        folder: ".cargo",
        variable: "CARGO_HOME",
        as_root: "cargo install --root /usr/local",
    },
    Installer {
        program: "pip",
        folder: ".local",
        variable: "PYTHONUSERBASE",
        as_root: "pip install --prefix /usr/local",
    },
];

impl Installer {
    /// Returns the installer whose `bin` directory a path looks like.
    pub fn of(bin: &AbsPath) -> Option<&'static Self> {
        INSTALLERS.iter().find(|installer| bin.ends_with(format!("{}/bin", installer.folder)))
    }
}

impl Scene<'_> {
    /// Returns the step of the path whose permissions keep the user from running a program.
    pub(super) fn bars(&self, trail: &Trail) -> Option<usize> {
        let file = trail.last();
        let own = || self.user.permission(&file.inode, || file.acl.clone(), SEARCH).is_err().then_some(trail.at);
        self.user.reach(trail).err().map(|blocked| blocked.step).or_else(own)
    }

    fn is_granted(&self, trail: &Reached<Node>) -> bool {
        self.grants.is_none_or(|grants| self.view.lies_in(trail.node, &grants.readable))
    }

    /// Reports the programs that the user cannot run, with one fault for each blocker.
    pub(super) fn unreachable_tools(&self) -> Vec<Fault> {
        let (user, on_path) = (&self.contract.user, &self.contract.search_path);
        if user.ids.uid.is_root() {
            return Vec::new();
        }
        // By default, what root installs goes into root's own home.
        let roots_home = self.accounts.by_uid(Uid::ROOT).and_then(|root| root.home.as_ref());
        let roots = INSTALLERS.iter().filter_map(|installer| Some(roots_home?.join(installer.folder).join("bin")));
        let roots: Vec<_> = roots.filter(|folder| !on_path.contains(folder)).collect();
        let (mut runnable, mut shut, mut seen) = (HashSet::new(), Vec::new(), HashSet::new());
        let folders = on_path.iter().chain(&roots).filter(|folder| {
            let trail = self.resolve(folder);
            seen.insert((trail.physical(), self.user.reach(&trail).is_ok()))
        });
        for (path, trail) in folders.flat_map(|folder| self.programs(folder)).take(MOST_PROGRAMS) {
            let folder = path.parent().unwrap_or_else(AbsPath::root);
            match self.bars(&trail) {
                // Programs in `sbin` may be meant for root alone.
                Some(step) if step == trail.at && folder.ends_with("sbin") => {}
                None if self.is_granted(&trail) => drop(runnable.insert(path.file_name().map(ToOwned::to_owned))),
                step => shut.push((
                    step.map_or_else(|| trail.physical().parent(), |step| Some(trail.path_of(step))),
                    path,
                    step,
                )),
            }
        }
        shut.retain(|(_, path, _)| !runnable.contains(&path.file_name().map(ToOwned::to_owned)));
        shut.sort();
        let causes = shut.chunk_by(|a, b| a.0 == b.0).take(MOST_REPORTED);
        causes.map(|alike| self.unreachable(&alike[0].1, alike[0].2, alike.len() as u64 - 1)).collect()
    }

    /// Builds the fault for `path` and `others` more programs. If no step blocks the path, the policy is the cause.
    fn unreachable(&self, path: &AbsPath, step: Option<usize>, others: u64) -> Fault {
        let (user, trail) = (&self.contract.user, self.resolve(path));
        let more = if others > 0 {
            format!(", or {}", text::count(others, "other program", "other programs"))
        } else {
            String::new()
        };
        let what = format!("{user} cannot run {path}{more}");
        let Some(step) = step else {
            let folder = trail.last().parent.unwrap_or(0);
            let (policy, shown) = (self.grants.map_or("", |grants| &grants.title), trail.path_of(folder));
            let advice = Advice::for_root(format!("add {shown} to `filesystem_policy.read_only` in that policy"));
            return Fault {
                advice,
                ..self.warning(Code::UnreachableTool, path, folder, what, format!("no path of {policy} holds {shown}"))
            };
        };
        let (blocker, inode) = (trail.path_of(step), &trail.steps[step].inode);
        let owner = self.accounts.describe(inode.uid);
        let why = format!("{blocker} belongs to {owner}, and its mode, {:04o}, shuts {user} out", inode.mode);
        self.warning(Code::UnreachableTool, path, step, what, why)
    }

    /// Reports directories such as `/sandbox/go/bin` that are on `PATH` while their tool installs elsewhere.
    pub(super) fn implicit_homes(&self) -> Vec<Fault> {
        let home = self.home();
        let on_path: HashSet<_> =
            self.contract.search_path.iter().map(|folder| self.resolve(folder).physical()).collect();
        let check = |folder: &AbsPath| {
            let installer = Installer::of(folder)?;
            // /usr/local/go/bin is where Go itself is.
            let is_the_tool = self.resolve(&folder.join(installer.program)).is_found() && installer.program == "go";
            if is_the_tool || folder.starts_with("/usr") || folder.starts_with("/opt") {
                return None;
            }
            let moved = self.environment.get(installer.variable).into_iter().flat_map(env::split_paths);
            let mut used: Vec<_> = moved.filter_map(AbsPath::new).map(|top| top.join("bin")).collect();
            let cause = match (used.is_empty(), home) {
                (false, _) => format!("{} leads elsewhere", installer.variable),
                (true, Some(home)) => format!("HOME is {home} and {} is not set", installer.variable),
                (true, None) => format!("neither HOME nor {} is set", installer.variable),
            };
            used.extend(home.filter(|_| used.is_empty()).map(|home| home.join(installer.folder).join("bin")));
            used.splice(0..0, self.environment.path("GOBIN").filter(|_| installer.program == "go"));
            if used.iter().any(|bin| on_path.contains(&self.resolve(bin).physical())) {
                return None;
            }
            let so =
                used.first().map(|bin| format!(", so {} installs into {bin}", installer.program)).unwrap_or_default();
            let what = format!("PATH names {folder}, but nothing ties {} to it", escape(installer.program));
            let advice = Advice::for_root(format!("set HOME or {} to match it", installer.variable));
            let fault = Fault::warning(Code::ImplicitHome, folder, what, cause + &so, advice);
            Some(Fault { physical: self.resolve(folder).physical(), ..fault })
        };
        self.contract.search_path.iter().filter_map(check).collect()
    }
}
