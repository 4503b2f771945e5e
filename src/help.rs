//! The page of `boxhome --help`: the commands by the job that they do, each with an example.

use std::fmt::Write;

use anstyle::Style;
use clap::Command;

const DIM: Style = Style::new().dimmed();

pub struct CommandGroup {
    job: &'static str,
    /// An example of each command, without the `boxhome`. Its first word names the command.
    pub examples: &'static [&'static str],
}

pub const GROUPS: &[CommandGroup] = &[
    CommandGroup {
        job: "Find out why the agent cannot write, and repair it",
        examples: &[
            "doctor --box docker:dev",
            "why -- npm test",
            "hook claude --install",
            "fix --user agent",
            "audit image.tar",
        ],
    },
    CommandGroup {
        job: "Take your work to a box and back",
        examples: &["handoff docker:dev --attach", "status --diff", "handback", "undo", "forget docker:dev"],
    },
    CommandGroup {
        job: "Do one step of that",
        examples: &[
            "push . ssh:vm:app",
            "pull --branch attempt-1",
            "seed codex git --to ssh:vm",
            "teleport claude --to ssh:vm:app",
        ],
    },
    CommandGroup {
        job: "Copy files",
        examples: &["cp project docker:dev:/workspace", "pack project -o app.tar.zst", "unpack app.tar.zst app"],
    },
    CommandGroup {
        job: "Start a box",
        examples: &["init --user agent -- codex", "exec agent codex", "daemon enable codex"],
    },
];

/// Replaces clap's one list of commands with the groups. A command that this system lacks is left out.
pub fn grouped(boxhome: Command) -> Command {
    let (header, literal) = (*boxhome.get_styles().get_header(), *boxhome.get_styles().get_literal());
    let mut page = String::from("{about-with-newline}\n{usage-heading} {usage}\n");
    for CommandGroup { job, examples } in GROUPS {
        let mut lines = String::new();
        for example in *examples {
            let name = example.split(' ').next().unwrap_or_default();
            let Some(about) = boxhome.find_subcommand(name).and_then(Command::get_about) else { continue };
            // Writing to a string cannot fail.
            let _ = writeln!(lines, "  {literal}{name:9}{literal:#} {about}\n{:14}{DIM}boxhome {example}{DIM:#}", "");
        }
        if !lines.is_empty() {
            page += &format!("\n{header}{job}:{header:#}\n{lines}");
        }
    }
    boxhome.help_template(format!("{page}\n{header}Options:{header:#}\n{{options}}{{after-help}}"))
}
