//! Checks that the user can run its tools, in a live box or an image. Nothing is executed: the access model decides.
//!
//! `follow` takes one path to its end. `programs` and `recorded` choose the paths, and `broken` words the result.

mod broken;
mod follow;
mod programs;
mod recorded;

pub use self::broken::BrokenTool;
pub use self::follow::{ObstacleKind, ToolFollower};
pub use self::recorded::tool_variables;
