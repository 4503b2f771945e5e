//! Explains why a copy could not write an entry.

use std::sync::Arc;

use boxhome_copy::receiver::Explainer;
use boxhome_fs::{AbsPath, Code, Fault};
use boxhome_privileged::contract::{Contract, Need, Origin, Role};

use crate::checks::request::{CheckDepth, CheckRequest, ExtraChecks};
use crate::live_check;
use crate::probe::AccessProber;
use crate::prober::Confinement;

/// The longest file name on every filesystem that a box or a host is likely to have.
const MAX_COMPONENT_BYTES: usize = 255;

/// Returns the function that a copy calls to explain its faults under this contract.
pub fn explainer(contract: &Contract, confinement: &Confinement) -> Explainer {
    let (contract, confinement) = (contract.clone(), confinement.clone());
    Arc::new(move |faults| explain(&contract, &confinement, faults))
}

/// Replaces each bare system error with what `doctor` finds at that path, and drops the warnings that the contract
/// ignores.
fn explain(contract: &Contract, confinement: &Confinement, faults: Vec<Fault>) -> Vec<Fault> {
    let is_ignored = |fault: &Fault| !fault.is_error() && contract.ignores.iter().any(|rule| rule.hides(fault));
    let diagnose = |path: &AbsPath| {
        let needs = vec![Need::new(path.clone(), Role::Writable, Origin::Operand)];
        let contract = Contract { needs, is_whole: false, ignores: Vec::new(), ..contract.clone() };
        let check = CheckRequest {
            contract,
            confinement: confinement.clone(),
            depth: CheckDepth::Paths,
            extras: ExtraChecks::default(),
        };
        live_check::run(&check, Some(&AccessProber)).ok()?.faults.into_iter().find(Fault::is_error)
    };
    let explained = |fault: Fault| {
        // If a name is too long for any directory, the destination is not to blame.
        let could_exist = fault.path.iter().all(|name| name.len() <= MAX_COMPONENT_BYTES);
        let is_unexplained = fault.code == Code::CopyFailed && could_exist;
        let cause = is_unexplained.then(|| diagnose(&fault.blocker).or_else(|| diagnose(&fault.path))).flatten();
        cause.map_or(fault.clone(), |cause| Fault { what: fault.what, path: fault.path, ..cause })
    };
    faults.into_iter().filter(|fault| !is_ignored(fault)).map(explained).collect()
}
