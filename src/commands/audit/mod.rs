//! `audit`: the checks of `doctor` against an image's layers, and those that only an image allows.

mod auditor;
mod containerfile;
mod entrypoint;
mod grants;
mod hardening;
mod here_documents;
mod history;
mod image_check;
mod policy;
mod remedies;
mod remedy_lines;
mod request;
mod source;
mod start;
#[cfg(test)]
mod tests;
mod tools;
mod volumes;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use boxhome_fs::{escape, text};
use boxhome_remote::Connection;
use clap::Args;

pub use self::request::AuditRequest;
use super::flags::duration;
use crate::options::Options;
use crate::report::{OutputFlags, Phrases, Report, Stdout, Summary, User, emit};
use crate::rpc::Session;

const IMAGE_HEADING: &str = "Finding the image";

#[derive(Args)]
#[command(after_help = "\
Examples:
  boxhome audit docker:agent                                 an image that Docker has
  boxhome audit image.tar --containerfile Containerfile      point at the lines
  boxhome audit image.tar --user 1234                        what breaks under an arbitrary uid
  boxhome audit image.tar --format sarif > audit.sarif       for code scanning

It needs no root, runs nothing of the image, and extracts nothing.
Exit status: 0 fine, 1 a finding or a corrupt image, 2 a bad request,
3 docker or podman could not export the image.")]
pub struct AuditFlags {
    /// A Docker or OCI archive, an OCI directory, a root directory, docker:REF, podman:REF, or - for standard input
    image: OsString,
    /// Judge this account of the image [default: the contract's, the policy's, or the image's own]
    #[arg(long, short, value_name = "NAME|UID[:GID]")]
    user: Option<String>,
    /// Set an environment variable that the container will be started with [repeatable]
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<OsString>,
    /// The contract [default: ./boxhome.toml, else the image's /etc/boxhome.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// An OpenShell policy [default: the image's /etc/openshell/policy.yaml]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// What the image was built from, so that findings point at its lines
    #[arg(long, short = 'f', value_name = "FILE", alias = "dockerfile")]
    containerfile: Option<PathBuf>,
    /// Apply this profile, such as codex or go, or your own FILE.toml [repeatable; default: each one in use]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    profile: Vec<String>,
    /// Skip what matches, in gitignore's syntax [repeatable]
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Which platform of several, as in linux/arm64 [default: this machine's]
    #[arg(long, value_name = "OS/ARCH", help_heading = IMAGE_HEADING)]
    platform: Option<String>,
    /// Which image, in an archive of several
    #[arg(long, value_name = "NAME", help_heading = IMAGE_HEADING)]
    tag: Option<String>,
    /// Use this in place of docker or podman, as in 'sudo docker'
    #[arg(long, value_name = "PREFIX", help_heading = IMAGE_HEADING)]
    rsh: Option<String>,
    /// Give up on the engine after this long, as in 30 or 5m [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = duration, help_heading = IMAGE_HEADING)]
    timeout: Option<Duration>,
    #[command(flatten)]
    output: OutputFlags,
}

/// Runs the command line, and returns the exit status.
pub fn run(flags: AuditFlags) -> u8 {
    let mut connection = Connection::default();
    (connection.rsh, connection.timeout) = (flags.rsh, flags.timeout);
    let request = AuditRequest {
        image: flags.image,
        user: flags.user,
        config: flags.config,
        profiles: flags.profile,
        exclude: flags.exclude,
        policy: flags.policy,
        environment: flags.env,
        containerfile: flags.containerfile,
        platform: flags.platform,
        tag: flags.tag,
        fail_on: flags.output.threshold(),
        connection,
    };
    emit::report(audit(&request), &flags.output, Stdout::Free, last_line)
}

/// Finds in an image what the agent will not be able to write, and what it could replace.
///
/// It needs no root, runs nothing of the image, and extracts nothing.
pub fn audit(request: &AuditRequest) -> Report {
    let AuditRequest { user, config, profiles, exclude, .. } = request.clone();
    let options = Options { user, config, profiles, exclude, ..Options::default() };
    let run = |session: Session<'_>| {
        let (rights, environment) = (session.caller_rights()?, &session.loaded.environment);
        let audited = image_check::open_and_check(rights, request, &options, &session.view, environment)?;
        let user = Some(User::new(audited.user, audited.because.into()));
        let (findings, summary) = (audited.findings, Summary::Audit(audited.summary));
        let mut report = Report { user, findings, summary, ..Report::new("audit") };
        report.decide(Some(request.fail_on));
        Ok(report)
    };
    Session::without_contract(&options).and_then(run).unwrap_or_else(|error| Report::failed("audit", error))
}

fn last_line(report: &Report, Phrases { status, who, counts }: &Phrases) -> String {
    let Summary::Audit(audit) = &report.summary else { return String::new() };
    let mut facts: Vec<_> = audit.platform.iter().cloned().collect();
    facts.extend((audit.layers > 0).then(|| text::count(audit.layers, "layer", "layers")));
    facts.push(text::entries(audit.entries));
    let mut text = format!("{status}: audited {} ({}) as {who}", escape(&audit.image), facts.join(", "));
    text.extend((!audit.profiles.is_empty()).then(|| format!(", for {}", audit.profiles.join(", "))));
    text.extend(audit.contract.iter().map(|file| format!(", by {}", escape(file))));
    text.extend(audit.policy.iter().map(|file| format!(", under {}", escape(file))));
    text += counts;
    text.extend((audit.ignored > 0).then(|| format!("; {} ignored", audit.ignored)));
    text + "\n"
}
