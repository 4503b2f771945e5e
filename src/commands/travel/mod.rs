//! What `seed`, `teleport`, `push` and `pull` share. Each has one connection to one box.

mod flags;
mod host;
mod in_box;

pub use self::flags::{TravelFlags, last_line, printable_summary, ref_lines};
pub use self::host::{HostRun, TravelLog, TravelOptions, box_operand, require_local};
pub use self::in_box::{TravelTask, prepare_dir};
