//! What the commands that take work to a box and back share. Each has one connection to each box.

mod chosen_box;
pub mod conversations;
pub mod diffstat;
mod flags;
mod host;
mod in_box;
pub mod login_shell;
pub mod project;
mod steps;
mod trusted_options;

pub use self::chosen_box::{ChosenBox, FileChoice};
pub use self::flags::{
    ReachFlags, TravelFlags, box_and_user, last_line, moved, printable_summary, shell_line, workspace_lines,
};
pub use self::host::{HostRun, TravelLog, TravelOptions, box_operand, require_local, without_box};
pub use self::in_box::{TravelTask, prepare_dir};
pub use self::project::{ProjectBox, only_one, operand_for, remembered_dir};
pub use self::steps::{StepConnection, serve_steps};
