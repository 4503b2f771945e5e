//! The contract: what the user must be able to do, from flags, `boxhome.toml`, profiles and the environment.

pub mod file;
mod home;
pub mod host_context;
pub mod image;
pub mod key_rule;
mod loader;
pub mod profile;
mod profile_file;
pub mod profile_set;
mod reader;
mod selection;
mod tool_setting;
mod user;

pub use self::loader::{ContractLoader, ContractPurpose, LoadedContract, validate_options};
pub use self::selection::{Selection, SentProfile};
