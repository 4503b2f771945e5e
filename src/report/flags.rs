//! The flags that choose how a report is printed. Their doc comments are the text of `--help`.

use std::ffi::OsString;
use std::path::PathBuf;

use boxhome_fs::Severity;
use clap::{Args, ValueEnum};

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
    /// The lowest severity that fails the run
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
    /// Whether the report is printed as JSON, which includes SARIF.
    pub fn is_json(&self) -> bool {
        self.json || self.format != Format::Human
    }

    pub fn threshold(&self) -> Severity {
        match self.fail_on {
            FailOn::Error => Severity::Error,
            FailOn::Warning => Severity::Warning,
        }
    }

    /// Picks these flags out of a command line that does not parse, so that its error is still printed as asked.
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
