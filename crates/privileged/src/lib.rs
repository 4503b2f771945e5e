//! All that boxhome does with root's rights.

pub mod account_edit;
pub mod chown;
pub mod contract;
#[cfg_attr(not(target_os = "linux"), path = "caller.rs")]
pub mod identity;
#[cfg(target_os = "linux")]
pub mod init;
mod own_rights;
#[cfg(target_os = "linux")]
pub mod supervisor;
pub mod worker;

pub use self::own_rights::OwnRights;
