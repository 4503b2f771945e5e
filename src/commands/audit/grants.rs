//! Works out what a policy lets the agent read and write. As in Landlock, grants add up, and a grant on a symlink
//! applies to its target.

use std::collections::HashSet;

use boxhome_diagnose::image::view::ImageView;
use boxhome_diagnose::image::{Image, ImageNode};
use boxhome_fs::access::resolve::Resolved;
use boxhome_fs::{AbsPath, Account, Advice, Code, Fault, Severity, escape};
use boxhome_privileged::contract::{Need, Role};

use super::auditor::Auditor;
use super::policy::Policy;

/// OpenShell's working directory if the image names none.
const DEFAULT_WORKING_DIR: &str = "sandbox";

pub struct PolicyGrants {
    /// The policy's name in messages.
    pub title: String,
    pub is_in_image: bool,
    pub writable: HashSet<ImageNode>,
    /// The readable trees, including the writable ones.
    pub readable: HashSet<ImageNode>,
}

impl PolicyGrants {
    /// Resolves a policy's paths in the image. Like OpenShell, it first creates each missing writable path for the
    /// user.
    pub fn apply(policy: &Policy, image: &mut Image, user: &Account) -> Option<Self> {
        let files = policy.files.as_ref()?;
        let own = image.config.working_dir.clone().filter(|dir| dir.parent().is_some());
        let dir = own.unwrap_or_else(|| AbsPath::root().join(DEFAULT_WORKING_DIR));
        let mut read_write = files.read_write.clone();
        read_write.extend(files.includes_working_dir.then_some(dir));
        read_write.sort();
        read_write.iter().for_each(|path| image.ensure_dir(path, (user.ids.uid, user.ids.gid)));

        let view = ImageView::new(image);
        let found = |path| {
            Resolved::resolve(&view, path).ok().filter(|resolved| resolved.is_found()).map(|resolved| resolved.node)
        };
        Some(Self {
            title: format!("the policy {}", escape(&policy.name)),
            is_in_image: policy.is_in_image,
            writable: read_write.iter().filter_map(found).collect(),
            readable: read_write.iter().chain(&files.read_only).filter_map(found).collect(),
        })
    }
}

impl Auditor<'_> {
    /// Reports the contract's paths that the policy does not grant. A path below a reported one is left out.
    pub(super) fn ungranted_needs(&self) -> Vec<Fault> {
        let Some(grants) = self.grants else { return Vec::new() };
        let mut denied: Vec<(&Need, Resolved<ImageNode>)> = Vec::new();
        for need in &self.contract.needs {
            let resolved = self.resolve(&need.path);
            let is_denied = match need.role {
                Role::Expected | Role::RenamedInto => false,
                role if role.is_written() => !self.view.is_within(resolved.node, &grants.writable),
                _ => resolved.is_found() && !self.view.is_within(resolved.node, &grants.readable),
            };
            if is_denied
                && !self.excludes.covers(&AbsPath::root(), &resolved.physical_path(), resolved.last().inode.is_dir())
            {
                denied.push((need, resolved));
            }
        }
        denied.sort_by_cached_key(|(need, resolved)| (resolved.physical_path(), !need.role.is_written()));
        let mut faults: Vec<(Fault, bool)> = Vec::new();
        for (need, resolved) in denied {
            let (physical, is_written) = (resolved.physical_path(), need.role.is_written());
            if faults.iter().any(|(above, writes)| physical.starts_with(&above.physical_path) && *writes >= is_written)
            {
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
