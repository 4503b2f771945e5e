//! The table of commands. Each has one module, with its flags, its request, what it runs on each side, and its last
//! line. `copy`, `travel`, `flags` and `local_system` hold what several commands share.

pub mod audit;
pub mod copy;
pub mod cp;
#[cfg(target_os = "linux")]
pub mod daemon;
pub mod doctor;
#[cfg(target_os = "linux")]
pub mod exec;
pub mod fix;
pub mod flags;
pub mod forget;
pub mod handback;
pub mod handoff;
#[cfg(target_os = "linux")]
pub mod hook;
#[cfg(target_os = "linux")]
pub mod init;
#[cfg(target_os = "linux")]
pub mod local_system;
pub mod pack;
pub mod pull;
pub mod push;
pub mod seed;
pub mod status;
pub mod teleport;
#[cfg(test)]
mod tests;
#[cfg(target_os = "linux")]
pub mod tini;
pub mod travel;
pub mod undo;
pub mod unpack;
#[cfg(target_os = "linux")]
pub mod why;

use boxhome_agents::seed::request::SeedMessage;
use boxhome_agents::teleport::request::TeleportMessage;
use boxhome_sync::{PullMessage, PushMessage};
use clap::Subcommand;

use self::copy::{ReceiveTask, SendTask};
use self::travel::TravelTask;
use crate::rpc::helper::TaskHandler;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum CommandFlags {
    /// Check that the agent's user can write its paths, and name the cause of each failure
    Doctor(doctor::DoctorFlags),
    /// Run a command, and explain each file operation that it or its children were refused
    #[cfg(target_os = "linux")]
    Why(why::WhyFlags),
    /// Tell the agent itself why a tool call was refused, and the remedy
    #[cfg(target_os = "linux")]
    Hook(hook::HookFlags),
    /// Make the agent the owner of its home and the contract's paths; safe to run as root
    Fix(fix::FixFlags),
    /// Check an image for paths that the agent cannot write, or can replace but should not
    Audit(audit::AuditFlags),
    /// Take this project to a box: its files and history, your settings and your conversation
    Handoff(handoff::HandoffFlags),
    /// Show what a box has that this machine lacks, and the reverse; changes nothing
    Status(status::StatusFlags),
    /// Bring a box's work home: its files and commits, and the agent's conversations
    Handback(handback::HandbackFlags),
    /// Take back this project's last pull or handback: its files, refs and index
    Undo(undo::UndoFlags),
    /// Drop a remembered box, such as one that has been deleted
    Forget(forget::ForgetFlags),
    /// Send a workspace to a box: history, index, and all that git does not ignore
    Push(push::PushFlags),
    /// Merge a box's work into a workspace; the box need not be trusted
    Pull(pull::PullFlags),
    /// Send your settings for the named tools to a box, then repair and check the box
    Seed(seed::SeedFlags),
    /// Move one conversation to a box or back, and print the command that resumes it
    Teleport(teleport::TeleportFlags),
    /// Copy files into a box (owned by the agent), out of a box, or locally; sends only changes
    Cp(cp::CpFlags),
    /// Write a directory's contents as a tar archive that any tar extracts without privileges
    Pack(pack::PackFlags),
    /// Extract a tar archive that need not be trusted; nothing outside DIR changes
    Unpack(unpack::UnpackFlags),
    /// Boot a box: give the agent its ids, repair its home, drop root, and supervise a command
    #[cfg(target_os = "linux")]
    Init(init::InitFlags),
    /// Become a user and run a command in this process's place, as gosu does
    #[cfg(target_os = "linux")]
    Exec(exec::ExecFlags),
    /// Keep Codex's daemon across restarts of the box, with the user's consent
    #[cfg(target_os = "linux")]
    #[command(subcommand)]
    Daemon(daemon::DaemonCommand),
}

impl CommandFlags {
    /// Runs the command, and returns the exit status.
    pub fn run(self) -> u8 {
        match self {
            Self::Doctor(flags) => doctor::run(flags),
            #[cfg(target_os = "linux")]
            Self::Why(flags) => why::run(flags),
            #[cfg(target_os = "linux")]
            Self::Hook(flags) => hook::run(flags),
            Self::Fix(flags) => fix::run(flags),
            Self::Audit(flags) => audit::run(flags),
            Self::Cp(flags) => cp::run(flags),
            Self::Pack(flags) => pack::run(flags),
            Self::Unpack(flags) => unpack::run(flags),
            Self::Seed(flags) => seed::run(flags),
            Self::Teleport(flags) => teleport::run(flags),
            Self::Push(flags) => push::run(flags),
            Self::Pull(flags) => pull::run(flags),
            Self::Undo(flags) => undo::run(flags),
            Self::Handoff(flags) => handoff::run(flags),
            Self::Handback(flags) => handback::run(flags),
            Self::Status(flags) => status::run(flags),
            Self::Forget(flags) => forget::run(flags),
            #[cfg(target_os = "linux")]
            Self::Init(flags) => init::run(flags),
            #[cfg(target_os = "linux")]
            Self::Exec(flags) => exec::run(flags),
            #[cfg(target_os = "linux")]
            Self::Daemon(flags) => daemon::run(flags),
        }
    }
}

/// What a helper can be asked to do in a box.
pub const BOX_TASKS: &[TaskHandler] = &[
    TaskHandler::of::<doctor::DoctorTask>(),
    TaskHandler::of::<fix::FixTask>(),
    TaskHandler::of::<ReceiveTask>(),
    TaskHandler::of::<SendTask>(),
    TaskHandler::of::<TravelTask<SeedMessage>>(),
    TaskHandler::of::<TravelTask<TeleportMessage>>(),
    TaskHandler::of::<TravelTask<PushMessage>>(),
    TaskHandler::of::<TravelTask<PullMessage>>(),
    TaskHandler::of::<TravelTask<handoff::HandoffMessage>>(),
    TaskHandler::of::<TravelTask<handback::HandbackStep>>(),
    TaskHandler::of::<TravelTask<status::StatusStep>>(),
];

/// The types that a command's `summary` can have, for the schema and the bindings. The first is the usual one.
#[cfg(test)]
pub fn summaries(command: &str) -> &'static [&'static str] {
    match command {
        "doctor" => &["DoctorSummary", "FleetSummary"],
        "fix" => &["FixSummary", "FleetSummary"],
        "init" => &["FixSummary"],
        "cp" | "pack" | "unpack" => &["CopySummary"],
        "seed" | "teleport" | "push" | "pull" | "undo" | "forget" => &["TravelSummary"],
        "handoff" => &["HandoffSummary"],
        "handback" => &["HandbackSummary"],
        "status" => &["StatusSummary", "FleetSummary"],
        "why" => &["WhySummary"],
        "hook" => &["HookSummary"],
        "daemon" => &["DaemonStatus"],
        "audit" => &["AuditSummary"],
        "exec" => &[],
        _ => panic!("add the summary of `{command}` here"),
    }
}
