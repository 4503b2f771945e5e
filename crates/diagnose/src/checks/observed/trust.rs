//! Decides who vouches for a denied path, and so whether its remedy may be a command.
//!
//! A traced program picks its own paths, so it must not be able to trick root into chowning one.

use std::ffi::OsString;

use boxhome_fs::{AbsPath, View};
use boxhome_privileged::contract::{Need, Origin, Role};

use super::{DenialContext, FileAction, Observation};
use crate::checks::{Checker, ResolvedNeed};

impl<V: View> Checker<'_, V> {
    /// Returns the need that a denial belongs to. That is the contract's innermost need that contains the path, or else
    /// a path that the caller named, or else an untrusted need.
    pub(super) fn need_for(&self, observed: &Observation, context: &DenialContext<'_, V>) -> Need {
        let Observation { resolution: resolved, path, action, cause, errno, .. } = observed;
        let (physical, step) = (resolved.physical_path(), cause.step(resolved, *errno));
        let blocker = resolved.path_of(step);
        let holds = |need: &&ResolvedNeed| match need.role {
            Role::Temporary => need.physical == blocker || !need.resolved.is_found(),
            Role::Executable | Role::RenamedInto | Role::Expected => false,
            _ => true,
        };
        let is_trusted = self.scope.untrusted_symlink(resolved).is_none();
        let is_repairable_dir = |dir: &&AbsPath| {
            let resolved = self.resolve(dir);
            self.scope.exclusion_at(&resolved, resolved.last_index).is_none()
        };
        let project = context.working_dir.filter(is_repairable_dir).filter(|_| is_trusted);
        if let Some(volume) = project.and_then(|project| self.dependency_volume(resolved, step, project)) {
            return Need::new(volume, Role::Writable, Origin::Operand);
        }
        let contains = |it: &&ResolvedNeed| physical.starts_with(&it.physical) || path.starts_with(&it.path);
        if let Some(innermost) = self.needs.iter().rev().filter(contains).filter(holds).max_by_key(|it| &it.path) {
            return innermost.need.clone();
        }
        let role = if *action == FileAction::MakeDir || resolved.is_found() { Role::Writable } else { Role::File };
        // If the blocker is a system directory, only the path inside it can be meant.
        let top = if self.scope.exclusion_at(resolved, step).is_some() { physical } else { blocker };
        let is_named = is_on_command_line(&top, context.command, context.working_dir);
        match project.filter(|dir| top.starts_with(dir)) {
            _ if !is_trusted => {}
            Some(dir) => return Need::new(dir.clone(), Role::Writable, Origin::Operand),
            None if is_named => return Need::new(top, role, Origin::Operand),
            None => {}
        }
        Need::new(path.clone(), role, Origin::Project(String::new()))
    }
}

/// Returns whether the command line contains `path` or a path below it, either as an argument or inside one, such as a
/// script.
fn is_on_command_line(path: &AbsPath, command: &[OsString], working_dir: Option<&AbsPath>) -> bool {
    let is_in_a_path = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"._-+@".contains(byte);
    let wanted = path.as_os_str().as_encoded_bytes();
    command.iter().any(|word| {
        let text = word.as_encoded_bytes();
        let occurs_at = |start: usize| {
            text[start..].strip_prefix(wanted).is_some_and(|rest| !rest.first().is_some_and(is_in_a_path))
                && !text[..start].last().is_some_and(is_in_a_path)
        };
        working_dir.is_some_and(|dir| dir.join(word).starts_with(path)) || (0..text.len()).any(occurs_at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_counts_as_named_only_where_it_stands_whole() {
        let (path, cwd) = (AbsPath::root().join("srv/data"), AbsPath::root().join("srv"));
        for (argument, is_named) in [
            ("/srv/data", true),
            ("/srv/data/file", true),
            ("--out=/srv/data", true),
            ("cd /srv/data && make", true),
            ("data/file", true),
            ("/srv", false),
            ("/srv/database", false),
            ("/srv/data.old", false),
            ("/mnt/srv/data", false),
        ] {
            assert_eq!(is_on_command_line(&path, &[argument.into()], Some(&cwd)), is_named, "{argument}");
        }
    }
}
