//! Writes a stream on this machine as the contract's user: in this process, or in a worker that root supervises.

use boxhome_copy::escort::{Duties, Escort};
use boxhome_copy::landing::Plan;
use boxhome_copy::{Receipt, Rules, Sink};
use boxhome_privileged::handover::destination::Usher;

use crate::dispatch::session::Session;
use crate::dispatch::{program, worker};
use crate::wire::Delivery;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Process {
    /// The caller's own process, whose ids must not change.
    Callers,
    /// A helper, which has one thread and serves one request. It may drop to the user once root's part is done.
    Helper,
}

/// Calls `send` with the sink. An error means that the destination could not be opened, and `send` was not called.
pub fn deliver(
    session: &Session<'_>,
    plan: &Plan,
    rules: &Rules,
    process: Process,
    pour: impl FnOnce(&mut dyn Sink) -> Receipt,
) -> Result<Receipt, Receipt> {
    let contract = &session.loaded.contract;
    let delivery = Delivery {
        contract: contract.clone(),
        confinement: session.confinement.clone(),
        landing: plan.landing.clone(),
        rules: rules.clone(),
    };
    if session.caller.uid != contract.user.ids.uid {
        let duties = Duties::begin(Usher::new(&session.view, contract, &session.accounts), contract, plan, rules)?;
        if duties.is_some() || process == Process::Callers {
            return worker::receive(&program::for_worker(session)?, delivery, |user| match duties {
                Some(duties) => pour(&mut Escort::new(duties, user)),
                None => pour(user),
            });
        }
        session.become_user()?;
    }
    Ok(pour(&mut delivery.open()?))
}
