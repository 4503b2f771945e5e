//! Writes a stream on this machine as the contract's user: in this process, or in a worker that root supervises.

use boxhome_copy::privileged_sink::{PrivilegedSink, RootTasks};
use boxhome_copy::{CopyResult, CopyRules, DestinationPlan, Sink};
use boxhome_privileged::destination::DestinationSetup;

use crate::rpc::{Session, WriteRequest};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriterProcess {
    /// The caller's own process, whose ids must not change.
    Caller,
    /// A helper, which has one thread and serves one request. It may drop to the user once root's part is done.
    Helper,
}

/// Calls `send` with the sink. An error means that the destination could not be opened, and `send` was not called.
pub fn write_as_user(
    session: &Session<'_>,
    plan: &DestinationPlan,
    rules: &CopyRules,
    process: WriterProcess,
    send: impl FnOnce(&mut dyn Sink) -> CopyResult,
) -> Result<CopyResult, CopyResult> {
    let contract = &session.loaded.contract;
    let request = WriteRequest {
        contract: contract.clone(),
        confinement: session.confinement.clone(),
        placement: plan.placement.clone(),
        rules: rules.clone(),
    };
    if session.caller.uid != contract.user.ids.uid {
        let root_tasks =
            RootTasks::begin(DestinationSetup::new(&session.view, contract, &session.accounts), plan, rules)?;
        if root_tasks.is_some() || process == WriterProcess::Caller {
            return session.write_in_worker(request, |user| match root_tasks {
                Some(root_tasks) => send(&mut PrivilegedSink::new(root_tasks, user)),
                None => send(user),
            });
        }
        session.become_user()?;
    }
    Ok(send(&mut request.open()?))
}
