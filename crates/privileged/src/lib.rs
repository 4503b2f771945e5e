//! All that boxhome changes with root's rights. A security review starts here.
//!
//! Root does five things. All other work runs as the user; the writer, archive readers and git need an [`OwnRights`].
//!
//! 1. It chowns the trees of a [`contract`] to the user: [`chown`].
//! 2. It creates a copy's destination where the user cannot: [`destination`].
//! 3. It edits the account files, creates the home and supervises a command: `init`, `supervisor`.
//! 4. It creates a report or log file that the operator named: [`output_file`].
//! 5. It drops its privileges: [`identity`], [`worker`].
//!
//! The user's processes may change the same files meanwhile. These are the rules of `docs/safety.md` for that:
//!
//! | Rule | Kept in |
//! | --- | --- |
//! | A check and its change use one descriptor | `boxhome_fs::Handle`; `clippy.toml` forbids changes by path |
//! | No symlink is followed that the user could have placed | `RepairScope::untrusted_symlink` |
//! | No FIFO or device is opened, and no correct entry is touched | `Handle::reopen`, `ChownWalk::visit_file` |
//! | A walk stops at mounts | `ChownWalk::is_in_tree`, `RepairScope::extent_in_mount` |
//! | A file with a hard link outside the trees is skipped | `chown/hard_links.rs`, `WalkEntry::pin` |
//! | Setuid files, capabilities and subordinate ids are skipped | `ChownWalk::should_chown` |
//! | Devices and mounted sockets keep their owner | `chown/special_file.rs` |
//! | Nothing that root runs or obeys becomes the user's | `chown/run_by_root/`, `DestinationSetup::admit` |
//! | Only the home, operands and a trusted contract's paths are repaired | `RepairScope::admit` |
//! | Protected paths and their ancestors are never chowned | `RepairScope::add_protected`, `exclusion_at` |
//! | Root runs nothing that the user can change, and never runs setuid | the `boxhome` crate: `entry.rs`, `rpc/` |
//! | Descriptors are bounded, and no recent system call is needed | `boxhome_fs::walk`, `boxhome_fs::Handle` |

pub mod account_text;
pub mod chown;
pub mod contract;
pub mod destination;
#[cfg_attr(not(target_os = "linux"), path = "identity_macos.rs")]
pub mod identity;
#[cfg(target_os = "linux")]
pub mod init;
mod mkdir;
pub mod output_file;
mod own_rights;
#[cfg(target_os = "linux")]
pub mod supervisor;
pub mod worker;

pub use self::own_rights::OwnRights;
