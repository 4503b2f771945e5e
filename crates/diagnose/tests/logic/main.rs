//! Tests of the contract, the checks and the probes that need no root.

mod checks;
mod contract;
mod fixture;
mod probe;
mod profiles;
