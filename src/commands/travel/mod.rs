//! What the commands that take work to a box and back share. Each has one connection to each box.

mod chosen_box;
pub mod diffstat;
mod flags;
mod host;
mod in_box;
pub mod project;
mod trusted_options;

pub use self::chosen_box::{ChosenBox, FileChoice};
pub use self::flags::{TravelFlags, last_line, moved, printable_summary, workspace_lines};
pub use self::host::{HostRun, TravelLog, TravelOptions, box_operand, require_local, without_box};
pub use self::in_box::{TravelTask, prepare_dir};
pub use self::project::{ProjectBox, only_one, operand_for, remembered_dir};
