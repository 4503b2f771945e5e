//! Checks an entrypoint that runs as root. Any program of it that the user can replace is a way to become root.

use std::path::Path;

use boxhome_diagnose::contract::host_context::container_login;
use boxhome_diagnose::image::{ImageConfig, ImageView};
use boxhome_fs::access::{Adversary, PathControl, Resolved};
use boxhome_fs::{AbsPath, Accounts, Code, Fault, FileKind, Severity};

use super::auditor::{Auditor, is_program};

/// Programs that go on to run their next argument, still as root.
const WRAPPERS: &[&str] =
    &["ash", "bash", "catatonit", "dash", "dumb-init", "env", "exec", "node", "python", "python3", "sh", "tini"];

/// Returns whether the image has an entrypoint and starts it as root.
pub fn runs_as_root(config: &ImageConfig, accounts: &Accounts) -> bool {
    config.entrypoint.iter().any(|word| !word.is_empty())
        && container_login(accounts, &config.user, &[]).is_ok_and(|login| login.ids.uid.is_root())
}

fn has_name(word: &str, names: &[&str]) -> bool {
    Path::new(word).file_name().is_some_and(|name| names.iter().any(|&known| name == known))
}

impl Auditor<'_> {
    fn has_root_entrypoint(&self) -> bool {
        !self.user.ids.uid.is_root() && runs_as_root(&self.image.config, self.accounts)
    }

    /// Returns the programs and scripts that root starts, as far as the command line shows.
    fn started_by_root(&self) -> Vec<&str> {
        let mut started = Vec::new();
        let ImageConfig { entrypoint, command, .. } = &self.image.config;
        let words = entrypoint.iter().chain(command).flat_map(|word| word.split_whitespace());
        for word in words.filter(|word| !word.starts_with('-') && !word.contains('=')).take(16) {
            started.push(word.trim_matches(['"', '\'', ';']));
            if !has_name(word, WRAPPERS) {
                break;
            }
        }
        started
    }

    /// Reports the entrypoint's programs that the user can change or replace, unless a fault in `known` already does.
    pub(super) fn replaceable_entrypoint(&self, view: &ImageView<'_>, known: &[Fault]) -> Vec<Fault> {
        let user = &self.contract.user;
        let check = |word: &str| {
            let path = self.environment.absolute(word.as_ref()).ok()?;
            let resolved = Resolved::resolve(view, &path).ok().filter(|resolved| resolved.is(FileKind::File))?;
            let (verb, step) = match Adversary::User(self.user).control(&resolved)? {
                PathControl::Modify(step) | PathControl::Create(step) => ("change", step),
                PathControl::Replace(step) => ("replace", resolved.steps[step].parent.unwrap_or(0)),
            };
            let what = format!("{user} can {verb} {path}, which the entrypoint runs as root");
            let why = format!("{user} can write {}, and so becomes root at the next start", resolved.path_of(step));
            let is_known = known.iter().any(|fault| fault.code == Code::ReplaceableTool && fault.path == path);
            let fault = self.warning(Code::ReplaceableTool, &path, step, what, why);
            (!is_known).then(|| fault.with_severity(Severity::Error))
        };
        let started = if self.has_root_entrypoint() { self.started_by_root() } else { Vec::new() };
        started.into_iter().filter_map(check).collect()
    }

    /// Returns the directories of `PATH` from which root may run a program. `boxhome init` runs nothing before it drops
    /// root, so for it only the directories searched for `boxhome` itself count.
    fn root_search_path(&self) -> &[AbsPath] {
        let all = &self.contract.search_path[..];
        let [program, command, ..] = &self.image.config.entrypoint[..] else { return all };
        if !has_name(program, &["boxhome"]) || command != "init" {
            return all;
        }
        let found = all.iter().position(|dir| is_program(&self.resolve(&dir.join(program))));
        if program.contains('/') { &[] } else { found.map_or(all, |last| &all[..=last]) }
    }

    /// Turns faults about `PATH` into errors if the entrypoint runs as root with that `PATH`.
    pub(super) fn escalate_if_run_by_root(&self, faults: &mut [Fault]) {
        if !self.has_root_entrypoint() {
            return;
        }
        let (dirs, started) = (self.root_search_path(), self.started_by_root());
        for fault in faults {
            let is_run_by_root = match fault.code {
                Code::WritablePathDir => dirs.contains(&fault.path),
                Code::ReplaceableTool => {
                    fault.path.parent().is_some_and(|dir| dirs.contains(&dir))
                        || started.iter().any(|&word| fault.path.as_os_str() == word)
                }
                _ => false,
            };
            if is_run_by_root {
                fault.severity = Severity::Error;
                fault.why += "; the entrypoint runs as root with this PATH, so that is a way to become root";
            }
        }
    }
}
