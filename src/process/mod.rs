//! Who this process is, how work is done as someone else, and how other programs are run and traced.

pub mod bounded;
pub mod companion;
pub mod identity;
pub mod launcher;
pub mod lookup;
pub mod supervisor;
pub mod tracee;
pub mod tracer;
pub mod worker;
