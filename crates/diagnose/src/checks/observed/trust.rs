//! Decides who vouches for a denied path, and so whether its remedy may be a command.
//!
//! A traced program picks its own paths, so it must not be able to trick root into handing one over.

use boxhome_fs::{AbsPath, View};
use boxhome_privileged::contract::{Need, Origin, Role};

use super::action::FileAction;
use super::{DenialContext, Observation};
use crate::checks::{Checker, ResolvedNeed};

impl<V: View> Checker<'_, V> {
    /// Returns the need that a denial belongs to. That is the contract's innermost need that contains the path, or else
    /// a path that the caller named, or else an untrusted need.
    pub(super) fn need_for(&self, observed: &Observation, context: &DenialContext<'_, V>) -> Need {
        let (resolved, physical) = (&observed.resolution, observed.resolution.physical_path());
        let step = observed.cause.step(resolved, observed.errno);
        let blocker = resolved.path_of(step);
        let holds = |demand: &&ResolvedNeed| match demand.need.role {
            Role::Temporary => demand.physical == blocker || !demand.resolved.is_found(),
            Role::Executable | Role::RenamedInto | Role::Expected => false,
            _ => true,
        };
        let contains_path = |demand: &&ResolvedNeed| {
            physical.starts_with(&demand.physical) || observed.path.starts_with(&demand.need.path)
        };
        let innermost =
            self.needs.iter().rev().filter(contains_path).filter(holds).max_by_key(|demand| &demand.need.path);
        if let Some(demand) = innermost {
            return demand.need.clone();
        }
        let role =
            if observed.action == FileAction::MakeDir || resolved.is_found() { Role::Writable } else { Role::File };
        // If the blocker is a system directory, only the path inside it can be meant.
        let top = if self.scope.exclusion_at(resolved, step).is_some() { physical } else { blocker };
        let is_repairable = |dir: &&AbsPath| {
            let resolved = self.resolve(dir);
            top.starts_with(dir) && self.scope.exclusion_at(&resolved, resolved.last_index).is_none()
        };
        match context.working_dir.filter(is_repairable) {
            _ if self.scope.untrusted_symlink(resolved).is_some() => {}
            Some(dir) => return Need::new(dir.clone(), Role::Writable, Origin::Operand),
            None if is_on_command_line(&top, context) => return Need::new(top, role, Origin::Operand),
            None => {}
        }
        Need::new(observed.path.clone(), role, Origin::Project(String::new()))
    }
}

pub fn is_from_caller(demand: &ResolvedNeed) -> bool {
    demand.need.origin == Origin::Operand
}

/// Returns whether the command line contains `path` or a path below it, either as an argument or inside one, such as a
/// script.
fn is_on_command_line<V>(path: &AbsPath, context: &DenialContext<'_, V>) -> bool {
    let is_in_a_path = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"._-+@".contains(byte);
    let wanted = path.as_os_str().as_encoded_bytes();
    context.command.iter().any(|word| {
        let text = word.as_encoded_bytes();
        let occurs_at = |start: usize| {
            text[start..].strip_prefix(wanted).is_some_and(|rest| !rest.first().is_some_and(is_in_a_path))
                && !text[..start].last().is_some_and(is_in_a_path)
        };
        context.working_dir.is_some_and(|dir| dir.join(word).starts_with(path)) || (0..text.len()).any(occurs_at)
    })
}
