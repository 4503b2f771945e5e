//! The command line. Doc comments here are the text of `--help`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::dispatch::worker::THIS_PROGRAM;
use crate::model::code::Severity;
use crate::model::request::Options;

/// Names and repairs what a coding agent cannot write in its container, VM or sandbox.
#[derive(Parser)]
#[command(name = "boxhome", bin_name = "boxhome", version, max_term_width = 100)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Try what the agent must be able to do, as the agent, and name the cause of each refusal
    #[command(after_help = "\
Examples:
  boxhome doctor                                the whole contract
  boxhome doctor --user agent /workspace        as root, one tree
  boxhome doctor --sqlite .data -- npm test     run the tests only if .data can hold a database

Exit status: 0 fine, 1 a finding, 2 a bad request. With a COMMAND, its own; 125 if it was not started.")]
    Doctor {
        #[command(flatten)]
        scope: Scope,
        #[command(flatten)]
        output: Output,
        /// Run this, as the caller, if the check passes
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Give the agent what is someone else's in its home and the contract's paths; safe to run as root
    #[command(after_help = "\
Examples:
  boxhome fix --user agent --dry-run            show what would change
  boxhome fix --user agent                      the home and the contract's paths
  boxhome fix --user agent /workspace           one tree, whoever owns its entries

Exit status: 0 fine, 1 a change failed or a path is still unwritable, 2 a bad or refused request.")]
    Fix {
        #[command(flatten)]
        scope: Scope,
        /// Show what would change, and change nothing
        #[arg(long, short = 'n')]
        dry_run: bool,
        /// Inside mounts, take this owner's entries as well as root's [repeatable]
        #[arg(long, value_name = "USER")]
        from_owner: Vec<String>,
        /// Take only root's entries and those of --from-owner everywhere, as inside a mount
        #[arg(long)]
        keep_others: bool,
        #[command(flatten)]
        output: Output,
    },
    #[command(flatten)]
    Boot(super::boot::Command),
}

#[derive(Args)]
pub struct Scope {
    /// Deal with these files and trees alone, not with the whole contract
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Deal with this folder and its SQLite databases alone [repeatable]
    #[arg(long, value_name = "DIR")]
    sqlite: Vec<PathBuf>,
    /// The agent's account [default: the contract's, the caller, SUDO_USER, or the only regular one]
    #[arg(long, short, value_name = "NAME|UID[:GID]")]
    user: Option<String>,
    /// The contract [default: ./boxhome.toml for doctor, else /etc/boxhome.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A tool to provide for, such as codex, claude or go [repeatable; default: each one in use]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    profile: Vec<String>,
    /// Pass over what matches, in gitignore's syntax [repeatable]
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// How to print the report
    #[arg(long, value_enum, default_value_t, ignore_case = true, overrides_with = "json")]
    pub format: Format,
    /// The same as --format json
    #[arg(long)]
    pub json: bool,
    /// Also write the JSON report to a file
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Print only what fails the run, on standard error
    #[arg(long, short)]
    pub quiet: bool,
    /// The least severity that fails the run
    #[arg(long, value_enum, value_name = "SEVERITY", default_value_t, ignore_case = true)]
    pub fail_on: FailOn,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Human,
    Json,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum FailOn {
    #[default]
    Error,
    Warning,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.json || self.format == Format::Json
    }

    pub fn threshold(&self) -> Severity {
        match self.fail_on {
            FailOn::Error => Severity::Error,
            FailOn::Warning => Severity::Warning,
        }
    }

    /// What can be made out of a command line that does not parse, so that its error still goes where it was asked to.
    pub fn guess(arguments: &[OsString]) -> Self {
        let ours: Vec<_> = arguments.iter().take_while(|&argument| argument != "--").collect();
        let value = |flag: &str| {
            let joined =
                ours.iter().find_map(|word| word.to_str()?.strip_prefix(flag)?.strip_prefix('=').map(OsString::from));
            let next = ours.windows(2).find(|pair| pair[0] == flag).map(|pair| pair[1].clone());
            joined.or(next.filter(|value| !value.as_encoded_bytes().starts_with(b"-")))
        };
        let json = ours.iter().any(|&word| word == "--json")
            || value("--format").is_some_and(|format| format.eq_ignore_ascii_case("json"));
        Self { json, report: value("--report").map(Into::into), ..Self::default() }
    }
}

impl Scope {
    pub fn into_options(self, output: &Output) -> Options {
        Options {
            user: self.user,
            config: self.config,
            profiles: self.profile,
            paths: self.paths,
            sqlite: self.sqlite,
            exclude: self.exclude,
            fail_on: output.threshold(),
            program: Some(THIS_PROGRAM.into()),
        }
    }
}
