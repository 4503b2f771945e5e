//! The command line. Doc comments here are the text of `--help`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use boxhome_fs::Severity;
use boxhome_remote::Connection;
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::dispatch::worker::THIS_PROGRAM;
use crate::model::request::{Fleet, Options};

/// Names and repairs what a coding agent cannot write in its container, VM or sandbox.
#[derive(Parser)]
#[command(
    name = "boxhome",
    bin_name = "boxhome",
    version,
    max_term_width = 100,
    after_help = "\
Start with `boxhome doctor`. A box is the container, VM or sandbox that the agent runs in. Its
contract is what the agent must be able to write there: its home, its tools' directories, and whatever
boxhome.toml adds."
)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Command,
}

impl Flags {
    /// clap looks ahead to tell the sources of `cp` from its destination, and there takes `-x` for a flag even after
    /// `--`. Such an operand is a local path, so `./-x` means the same.
    pub fn read(arguments: &[OsString]) -> Result<Self, clap::Error> {
        let mut words = arguments.to_vec();
        if words.get(1).is_some_and(|command| command == "cp") {
            let operands = words.iter_mut().skip_while(|word| *word != "--").skip(1);
            for operand in operands.filter(|word| matches!(word.as_encoded_bytes(), [b'-', _, ..])) {
                *operand = Path::new(".").join(&operand).into();
            }
        }
        Self::try_parse_from(words)
    }
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Try what the agent must be able to do, as the agent, and name the cause of each refusal
    #[command(after_help = "\
Examples:
  boxhome doctor                                the whole contract
  boxhome doctor --user agent /workspace        as root, one tree
  boxhome doctor --sqlite .data -- npm test     run the tests only if .data can hold a database
  boxhome doctor --box docker:dev               in a container, which needs no boxhome of its own
  boxhome doctor --selector app=agent           in each of those pods

Exit status: 0 fine, 1 a finding, 2 a bad request, 3 a box was not reached. With a COMMAND, its own;
125 if it was not started.")]
    Doctor {
        #[command(flatten)]
        scope: ScopeFlags,
        #[command(flatten)]
        output: OutputFlags,
        /// Run this, as the caller, if the check passes
        #[arg(last = true, help_heading = None::<&str>)]
        command: Vec<OsString>,
    },
    /// Run a command, and explain each file operation that it or its children were refused
    #[cfg(target_os = "linux")]
    Why(super::why::WhyFlags),
    /// Give the agent what is someone else's in its home and the contract's paths; safe to run as root
    #[command(after_help = "\
Examples:
  boxhome fix --user agent --dry-run            show what would change
  boxhome fix --user agent                      the home and the contract's paths
  boxhome fix --user agent /workspace           one tree, whoever owns its entries
  boxhome fix --box docker:a --box ssh:vm       in two boxes

Exit status: 0 fine, 1 a change failed or a path is still unwritable, 2 a bad or refused request,
3 a box was not reached.")]
    Fix {
        #[command(flatten)]
        scope: ScopeFlags,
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
        output: OutputFlags,
    },
    #[command(flatten)]
    Audit(super::audit::AuditCommand),
    #[command(flatten)]
    Copy(super::copy::CopyCommand),
    #[command(flatten)]
    Travel(super::travel::Command),
    #[command(flatten)]
    #[cfg(target_os = "linux")]
    Boot(super::boot::BootCommand),
}

#[derive(Args)]
pub struct ScopeFlags {
    /// Deal with these files and trees alone, not with the whole contract
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Deal with this directory and its SQLite databases alone [repeatable]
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
    /// Run in this box: docker:NAME, podman:NAME, ssh:[USER@]HOST, k8s:[NAMESPACE/]POD[/CONTAINER], e2b:ID, daytona:ID, vercel:NAME, adapter:NAME or cmd:NAME [repeatable]
    #[arg(long = "box", value_name = "BOX", help_heading = BOXES)]
    boxes: Vec<String>,
    /// Run in each Kubernetes pod that has these labels
    #[arg(long, short = 'l', value_name = "LABELS", help_heading = BOXES)]
    selector: Option<String>,
    /// Where --selector looks [default: kubectl's own]
    #[arg(long, value_name = "NAME", requires = "selector", help_heading = BOXES)]
    namespace: Option<String>,
    /// How many boxes to deal with at once [default: 16, and more while boxes hang under --timeout]
    #[arg(long, short, value_name = "N", help_heading = BOXES)]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    reach: ConnectionFlags,
}

const BOXES: &str = "Boxes";

#[derive(Args)]
pub struct ConnectionFlags {
    /// Give up on a box after this long, as in 30, 500ms or 5m [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = duration, help_heading = BOXES)]
    pub timeout: Option<Duration>,
    /// For cmd:NAME, run `PREFIX NAME COMMAND…`; for other boxes, use it in place of docker, ssh or kubectl
    #[arg(long, value_name = "PREFIX", help_heading = BOXES)]
    rsh: Option<String>,
    /// The program that reaches adapter:NAME, with the verbs run, put and get
    #[arg(long, value_name = "PROGRAM", help_heading = BOXES)]
    adapter: Option<PathBuf>,
    /// Wake a cloud box that is paused or stopped
    #[arg(long, help_heading = BOXES)]
    wake: bool,
    /// The static boxhome to send to a box that has none [default: this one]
    #[arg(long, value_name = "FILE", help_heading = BOXES)]
    helper: Option<PathBuf>,
    /// Do nothing as root in the box
    #[arg(long, help_heading = BOXES)]
    no_root: bool,
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_lowercase();
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let seconds =
        units.iter().find_map(|(unit, size)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * size));
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("give a time above zero, as in 30, 500ms or 5m")
}

impl ConnectionFlags {
    pub fn into_connection(self) -> Connection {
        let Self { timeout, rsh, adapter, wake, helper, no_root } = self;
        let mut connection = Connection::default();
        (connection.rsh, connection.adapter, connection.helper) = (rsh, adapter, helper);
        (connection.wake, connection.no_root, connection.timeout) = (wake, no_root, timeout);
        connection
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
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
    Sarif,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum FailOn {
    #[default]
    Error,
    Warning,
}

impl OutputFlags {
    /// SARIF is JSON too.
    pub fn is_json(&self) -> bool {
        self.json || self.format != Format::Human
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
        let json = ours.iter().any(|&word| word == "--json");
        let format = value("--format").and_then(|format| Format::from_str(format.to_str()?, true).ok());
        Self { json, format: format.unwrap_or_default(), report: value("--report").map(Into::into), ..Self::default() }
    }
}

impl ScopeFlags {
    pub fn into_options(self, output: &OutputFlags) -> Options {
        Options {
            user: self.user,
            config: self.config,
            profiles: self.profile,
            paths: self.paths,
            sqlite: self.sqlite,
            exclude: self.exclude,
            fail_on: output.threshold(),
            program: Some(THIS_PROGRAM.into()),
            fleet: Fleet { boxes: self.boxes, selector: self.selector, namespace: self.namespace, jobs: self.jobs },
            connection: self.reach.into_connection(),
        }
    }
}
