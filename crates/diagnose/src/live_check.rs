//! Checks a contract against the running system.

use boxhome_fs::access::resolve;
use boxhome_fs::{Accounts, Error, LiveView, account};

use crate::checks;
use crate::checks::request::{CheckDepth, CheckRequest, Diagnosis};
use crate::probe::{AccessProber, RealProber};
use crate::prober::Prober;

/// Checks the contract with real operations. This process must run as the contract's user.
pub fn check_with_probes(request: &CheckRequest) -> Result<Diagnosis, Error> {
    run(request, Some(if request.depth == CheckDepth::Full { &RealProber } else { &AccessProber }))
}

/// Checks the contract with the access model alone. Any process that can read the paths may call this.
pub fn check_with_model(request: &CheckRequest) -> Result<Diagnosis, Error> {
    run(request, None)
}

pub(crate) fn run(request: &CheckRequest, prober: Option<&dyn Prober>) -> Result<Diagnosis, Error> {
    let view = LiveView::new();
    let accounts = Accounts::load(|path| resolve::read_file(&view, path, account::MAX_ACCOUNT_FILE_BYTES));
    checks::check_contract(&view, prober, &accounts, request)
}
