//! Works out what a policy lets the agent read and write. As in Landlock, grants add up, and a grant on a symlink
//! applies to its target.

use std::collections::HashSet;

use boxhome_diagnose::image::view::Mounted;
use boxhome_diagnose::image::{Image, Node};
use boxhome_fs::access::trail::Reached;
use boxhome_fs::{AbsPath, Account, Advice, Code, Fault, Severity, escape};
use boxhome_privileged::contract::{Need, Role};

use super::policy::Policy;
use super::scene::Scene;

/// OpenShell's working directory if the image names none.
const USUAL_WORKING_FOLDER: &str = "sandbox";

pub struct Grants {
    /// The policy's name in messages.
    pub title: String,
    pub is_in_image: bool,
    pub writable: HashSet<Node>,
    /// The readable trees, including the writable ones.
    pub readable: HashSet<Node>,
}

impl Grants {
    /// Resolves a policy's paths in the image. Like OpenShell, it first creates each missing writable path for the
    /// user.
    pub fn apply(policy: &Policy, image: &mut Image, user: &Account) -> Option<Self> {
        let files = policy.files.as_ref()?;
        let own = image.config.working_folder.clone().filter(|folder| folder.parent().is_some());
        let folder = own.unwrap_or_else(|| AbsPath::root().join(USUAL_WORKING_FOLDER));
        let mut read_write = files.read_write.clone();
        read_write.extend(files.includes_working_folder.then_some(folder));
        read_write.sort();
        read_write.iter().for_each(|path| image.provide(path, (user.ids.uid, user.ids.gid)));

        let view = Mounted::new(image);
        let found = |path| Reached::resolve(&view, path).ok().filter(|trail| trail.is_found()).map(|trail| trail.node);
        Some(Self {
            title: format!("the policy {}", escape(&policy.name)),
            is_in_image: policy.is_in_image,
            writable: read_write.iter().filter_map(found).collect(),
            readable: read_write.iter().chain(&files.read_only).filter_map(found).collect(),
        })
    }
}

impl Scene<'_> {
    /// Reports the contract's paths that the policy does not grant. A path below a reported one is left out.
    pub(super) fn left_out(&self) -> Vec<Fault> {
        let Some(grants) = self.grants else { return Vec::new() };
        let mut shut: Vec<(&Need, Reached<Node>)> = Vec::new();
        for need in &self.contract.needs {
            let trail = self.resolve(&need.path);
            let is_shut = match need.role {
                Role::Expected | Role::RenamedInto => false,
                role if role.is_written() => !self.view.lies_in(trail.node, &grants.writable),
                _ => trail.is_found() && !self.view.lies_in(trail.node, &grants.readable),
            };
            if is_shut && !self.excludes.covers(&AbsPath::root(), &trail.physical(), trail.last().inode.is_folder()) {
                shut.push((need, trail));
            }
        }
        shut.sort_by_cached_key(|(need, trail)| (trail.physical(), !need.role.is_written()));
        let mut faults: Vec<(Fault, bool)> = Vec::new();
        for (need, trail) in shut {
            let (physical, is_written) = (trail.physical(), need.role.is_written());
            if faults.iter().any(|(above, writes)| physical.starts_with(&above.physical) && *writes >= is_written) {
                continue;
            }
            let (verb, key) = if is_written { ("write", "read_write") } else { ("read", "read_only") };
            let needed = need.tool().map(|tool| format!(", which {} needs", tool.title)).unwrap_or_default();
            let what = format!("{} cannot {verb} {}{needed}", self.contract.user, need.path);
            let why = format!("no `{key}` path of {} holds {physical}", grants.title);
            let advice = Advice::for_root(format!(
                "add {physical} to `filesystem_policy.{key}` in that policy, or keep the files in a path that it grants"
            ));
            let fault = Fault::warning(Code::SandboxDenies, &physical, what, why, advice);
            faults.push((Fault { path: need.path.clone(), severity: Severity::Error, ..fault }, is_written));
        }
        faults.into_iter().map(|(fault, _)| fault).collect()
    }
}
