//! What a command does in a box.

use std::io;

use boxhome_diagnose::contract::ContractPurpose;
use boxhome_protocol::Channel;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::messages::CheckScope;
use super::session::Session;

/// The part of a command that runs in a box's helper. The host sends the value, and the helper calls [`Self::serve`].
pub trait BoxTask: Serialize + DeserializeOwned {
    /// The name by which a helper finds the task in its table.
    const NAME: &'static str;
    const PURPOSE: ContractPurpose = ContractPurpose::Repair;
    /// Whether the task cannot be done by a root that is unable to become the user.
    const NEEDS_USER: bool = true;

    /// The part of the box's contract to load. By default, all of it.
    fn scope(&self) -> CheckScope {
        CheckScope::default()
    }

    /// Does the task. The first message that it sends must be a `BoxReply`.
    fn serve(self, session: Session<'_>, channel: &mut Channel) -> io::Result<()>;
}
