//! Explains the refusals that a finished tool call printed. This is the core of `hook`.
//!
//! `message` finds them in the output, `shell_line` tells where the command ran and whether it only showed old text,
//! and `judge` asks the access model about each. The text only says where to look: nothing is reported unless the file
//! tree, or the agent's sandbox, accounts for it. Nothing is written or run.

mod call;
mod judge;
mod message;
mod shell_line;
mod suspects;
#[cfg(test)]
mod tests;

pub use self::call::{CallSandbox, CallStatus, ToolCall};
pub use self::judge::{CallDiagnosis, CallJudge};
pub use self::message::may_hold_refusal;
