//! The box's end of these commands. Root prepares the destination, and then the whole process drops to the user.

use std::io::{self, Write};
use std::path::Path;

use boxhome_copy::privileged_sink::RootTasks;
use boxhome_copy::{CopyProgress, Endpoint, SourceKind};
use boxhome_fs::Error;
use boxhome_privileged::destination::DestinationSetup;
use boxhome_privileged::identity;
use boxhome_protocol::Channel;
use serde::{Deserialize, Serialize};

use crate::rpc::messages::BoxReply;
use crate::rpc::session::Session;

/// The task of one of these commands. `M` is its first message to the box.
#[derive(Serialize, Deserialize)]
pub struct TravelTask<M> {
    pub dry_run: bool,
    pub message: M,
}

impl<M> TravelTask<M> {
    /// Calls `as_root`, drops to the user, replies to the host, and passes what `as_root` returned to `as_user`.
    pub fn serve_in_steps<T>(
        &self,
        mut session: Session<'_>,
        channel: &mut Channel,
        as_root: impl FnOnce(&Session<'_>, &Endpoint<'_>) -> Result<T, Error>,
        as_user: impl FnOnce(T, &Session<'_>, &Endpoint<'_>, &mut Channel) -> Result<(), Error>,
    ) -> io::Result<()> {
        let progress = CopyProgress::default();
        let prepared = as_root(&session, &session.endpoint(&progress, false, self.dry_run));
        let prepared = match prepared.and_then(|prepared| session.become_user().map(|()| prepared)) {
            Ok(prepared) => prepared,
            Err(error) => return channel.send_now(&BoxReply::Done(session.result(Err(error)))),
        };
        channel.queue_frame(&BoxReply::Done(session.empty_result()), &[])?;
        session.caller = identity::current();
        let outcome = as_user(prepared, &session, &session.endpoint(&progress, false, self.dry_run), channel);
        // The host hangs up once it has all that it needs, so a failure to send this is no error.
        let _ = outcome.map_or_else(|error| channel.send_error(&error), |()| Ok(())).and_then(|()| channel.flush());
        Ok(())
    }
}

/// Makes sure that the user can write in `dir`, by what root does before any copy. The user's own helper does nothing.
pub fn prepare_dir(session: &Session<'_>, endpoint: &Endpoint<'_>, dir: &Path) -> Result<(), Error> {
    let contract = &session.loaded.contract;
    if session.caller.uid != contract.user.ids.uid {
        let setup = DestinationSetup::new(&session.view, contract, &session.accounts);
        RootTasks::begin(setup, &endpoint.plan(dir, SourceKind::Archive)?, &endpoint.rules())?;
    }
    Ok(())
}
