//! Files and who may use them: names, handles, the walk, mounts, accounts, and a model of the kernel's access check.
//!
//! The error and finding types are here too, because each names a path and every other crate returns them.

pub mod access;
pub mod account;
pub mod case;
mod code;
pub mod cursor;
pub mod entry;
mod environment;
mod error;
mod fault;
mod globs;
mod handle;
mod id;
mod live;
pub mod lookup;
pub mod mounts;
mod mutex;
mod name;
pub mod queue;
mod relative_path;
pub mod sqlite;
pub mod staged;
mod stamp;
pub mod text;
pub mod view;
pub mod walk;

pub use self::code::{Code, Severity};
pub use self::environment::{Environment, GitSettings};
pub use self::error::{Error, ErrorCode};
pub use self::fault::{Advice, Cure, Fault, Fix, Line, Target};
pub use self::globs::{Globs, anchored_at};
pub use self::handle::Handle;
pub use self::id::{Account, Credentials, Gid, IdMap, OVERFLOW_ID, Uid};
pub use self::live::{Elsewhere, Live};
pub use self::mutex::lock;
pub use self::name::{AbsPath, defuse, escape, is_printable, last_component, names_a_folder, quote};
pub use self::relative_path::{BadName, MOST_NAME_BYTES, RelPath};
pub use self::stamp::{LIVE_DATABASE, Stamp};
pub use self::view::{
    Acl, FileId, Inode, Kind, Mount, MountId, Scanner, Sighting, View, clock_step, could_hide_a_change, now,
};
