//! What root does for a copy. The user writes everything else.
//!
//! Root chowns the directories of the home that the copy passes through. In a directory that only root can write, it
//! also creates the directories, files and symlinks that the operator named, and chowns them to the user.

mod entry_writer;
mod setup;
#[cfg(test)]
mod tests;

pub use self::entry_writer::{EntryWriter, NameConflict, NewEntry, NewFile};
pub use self::setup::{
    CopyTarget, DestinationSetup, HomeDirs, RemainingWork, TargetName, protected_error, root_trusted_error,
};
pub use crate::chown::system_dirs::is_system_dir;
