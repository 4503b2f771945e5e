//! Writing a stream on this machine as the contract's user: in this process, or past root in a worker.

use boxhome_copy::escort::{Duties, Escort};
use boxhome_copy::landing::Plan;
use boxhome_copy::{Receipt, Rules, Sink};
use boxhome_privileged::handover::destination::Usher;

use crate::dispatch::session::Session;
use crate::dispatch::{program, worker};
use crate::wire::Delivery;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Process {
    /// Its ids must stay as they are.
    Callers,
    /// It has one thread and one errand, and may become the user once root's part is done.
    Helper,
}

/// Gives `pour` the sink. The error is for a destination that could not be opened, and `pour` was then not called.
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
