//! Who this process is, how work is done as someone else, and how other programs are run.

pub mod bounded;
pub mod identity;
pub mod lookup;
pub mod supervisor;
pub mod worker;
