//! Decides who vouches for a denied path, and so whether its remedy may be a command.
//!
//! A traced program picks its own paths, so it must not be able to trick root into handing one over.

use boxhome_fs::{AbsPath, View};
use boxhome_privileged::contract::{Need, Origin, Role};

use super::action::Action;
use super::{Circumstances, Observation};
use crate::checks::{Checker, Demand};

impl<V: View> Checker<'_, V> {
    /// Returns the need that a denial belongs to. That is the contract's innermost need that contains the path, or else
    /// a path that the caller named, or else an untrusted need.
    pub(super) fn need_behind(&self, seen: &Observation, around: &Circumstances<'_, V>) -> Need {
        let (trail, physical) = (&seen.trail, seen.trail.physical());
        let step = seen.cause.step(trail, seen.errno);
        let blocker = trail.path_of(step);
        let holds = |demand: &&Demand| match demand.need.role {
            Role::Temporary => demand.physical == blocker || !demand.trail.is_found(),
            Role::Executable | Role::RenamedInto | Role::Expected => false,
            _ => true,
        };
        let around_it =
            |demand: &&Demand| physical.starts_with(&demand.physical) || seen.path.starts_with(&demand.need.path);
        let innermost =
            self.demands.iter().rev().filter(around_it).filter(holds).max_by_key(|demand| &demand.need.path);
        if let Some(demand) = innermost {
            return demand.need.clone();
        }
        let role = if seen.action == Action::MakeFolder || trail.is_found() { Role::Writable } else { Role::File };
        // If the blocker is a system directory, only the path inside it can be meant.
        let top = if self.territory.step_off_limits(trail, step).is_some() { physical } else { blocker };
        let is_takeable = |folder: &&AbsPath| {
            let trail = self.resolve(folder);
            top.starts_with(folder) && self.territory.step_off_limits(&trail, trail.at).is_none()
        };
        match around.folder.filter(is_takeable) {
            _ if self.territory.planted_link(trail).is_some() => {}
            Some(folder) => return Need::new(folder.clone(), Role::Writable, Origin::Operand),
            None if is_named(&top, around) => return Need::new(top, role, Origin::Operand),
            None => {}
        }
        Need::new(seen.path.clone(), role, Origin::Project(String::new()))
    }
}

pub fn is_callers(demand: &Demand) -> bool {
    demand.need.origin == Origin::Operand
}

/// Returns whether the command line contains `path` or a path below it, either as an argument or inside one, such as a
/// script.
fn is_named<V>(path: &AbsPath, around: &Circumstances<'_, V>) -> bool {
    let is_in_a_path = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"._-+@".contains(byte);
    let wanted = path.as_os_str().as_encoded_bytes();
    around.command.iter().any(|word| {
        let text = word.as_encoded_bytes();
        let stands_at = |start: usize| {
            text[start..].strip_prefix(wanted).is_some_and(|rest| !rest.first().is_some_and(is_in_a_path))
                && !text[..start].last().is_some_and(is_in_a_path)
        };
        around.folder.is_some_and(|folder| folder.join(word).starts_with(path)) || (0..text.len()).any(stands_at)
    })
}
