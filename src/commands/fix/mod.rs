//! `fix`: changes the owner of what the user should own and does not.

mod repair;
mod skips;

use std::env;
use std::io::{self, IsTerminal};
use std::path::Path;

use boxhome_diagnose::contract::ContractPurpose;
use boxhome_diagnose::live_check;
use boxhome_fs::{AbsPath, ErrorCode, text};
use boxhome_privileged::contract::Contract;
use boxhome_protocol::Channel;
use boxhome_remote::location;
use clap::Args;
use serde::{Deserialize, Serialize};

pub use self::repair::{RepairOptions, repair};
use super::flags::ScopeFlags;
use crate::options::Options;
use crate::report::{Change, OutputFlags, Phrases, Report, Stdout, Summary, emit};
use crate::rpc::{BoxReply, BoxTask, CheckScope, CommandOutcome, Session, fleet, local};

#[derive(Args)]
#[command(after_help = "\
Examples:
  boxhome fix --user agent --dry-run            show what would change
  boxhome fix --user agent                      the home and the contract's paths
  boxhome fix --user agent /workspace           one tree, whoever owns its entries
  boxhome fix --box docker:a --box ssh:vm       in two boxes

Exit status: 0 fine, 1 a change failed or a path is still unwritable, 2 a bad or refused request,
3 a box was not reached.")]
pub struct FixFlags {
    #[command(flatten)]
    scope: ScopeFlags,
    /// Show what would change, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Inside mounts, chown this user's files as well as root's [repeatable]
    #[arg(long, value_name = "USER")]
    from_owner: Vec<String>,
    /// Chown only files owned by root or --from-owner, outside mounts too
    #[arg(long)]
    keep_others: bool,
    #[command(flatten)]
    output: OutputFlags,
}

/// The request for [`fix`](crate::fix).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FixRequest {
    /// For which user, and what, to repair.
    pub options: Options,
    /// Count what would change, and change nothing.
    pub dry_run: bool,
    /// Names or uids whose entries are taken inside mounts, besides root's.
    pub from_owners: Vec<String>,
    /// Take only root's and those owners' entries everywhere, in named paths too.
    pub keep_others: bool,
}

/// Runs the command line, and returns the exit status.
pub fn run(FixFlags { scope, dry_run, from_owner, keep_others, output }: FixFlags) -> u8 {
    let options = scope.into_options(&output);
    let is_whole = options.paths.is_empty() && options.sqlite.is_empty() && options.fleet.boxes.is_empty();
    if is_whole && options.config.is_none() && !output.quiet && skips_local_contract() {
        emit::note("note: fix reads ./boxhome.toml only if --config names it");
    }
    let report = fix(&FixRequest { options, dry_run, from_owners: from_owner, keep_others });
    emit::report(report, &output, Stdout::Free, last_line)
}

/// Whether a person is watching, and there is a `./boxhome.toml`. `doctor` reads that file and `fix` does not, which
/// would look like a failure of `fix` if nothing said so.
fn skips_local_contract() -> bool {
    io::stderr().is_terminal()
        && Path::new("boxhome.toml").exists()
        && env::current_dir().is_ok_and(|at| at != Path::new("/etc"))
}

/// Makes the user the owner of each entry in the contract's trees that someone else owns, and changes nothing else.
///
/// It is safe to run as root while the user's processes change the trees.
pub fn fix(request: &FixRequest) -> Report {
    let FixRequest { options, dry_run, from_owners, keep_others } = request.clone();
    let repair = RepairOptions { dry_run, from_owners, keep_others };
    if let Err(error) = location::reject_box_operands(&options.paths) {
        return Report::failed("fix", error);
    }
    if fleet::is_wanted(&options) {
        return fleet::run(&options, &FixTask { scope: (&options).into(), repair });
    }
    if !cfg!(target_os = "linux") {
        return Report::failed("fix", ErrorCode::Refused.error("`fix` repairs only Linux; name a box with --box"));
    }
    local::run("fix", &options, ContractPurpose::Repair, |session| repair_here(session, &repair))
}

#[derive(Serialize, Deserialize)]
pub struct FixTask {
    scope: CheckScope,
    repair: RepairOptions,
}

impl BoxTask for FixTask {
    const NAME: &'static str = "fix";
    const NEEDS_USER: bool = false;

    fn scope(&self) -> CheckScope {
        self.scope.clone()
    }

    fn serve(self, session: Session<'_>, channel: &mut Channel) -> io::Result<()> {
        channel.send_now(&BoxReply::Done(session.result(repair_here(&session, &self.repair))))
    }
}

/// Repairs this machine, and checks the result as the user.
pub fn repair_here(session: &Session<'_>, options: &RepairOptions) -> CommandOutcome {
    let check = |contract: &Contract, depth| {
        // If root can chown but cannot become the user, the repair is still done, and the access model checks it.
        let diagnosis = session
            .check(contract, depth)
            .or_else(|_| live_check::check_with_model(&session.check_request(contract, depth)))?;
        Ok(diagnosis.faults)
    };
    repair(&session.view, &session.accounts, &session.loaded.contract, options, &check)
}

fn last_line(report: &Report, Phrases { status, who, counts }: &Phrases) -> String {
    let Summary::Fix { dry_run, scanned, changed, skipped, changes } = &report.summary else { return String::new() };
    let verb = if *dry_run { "would change" } else { "changed" };
    let skipped = if *skipped > 0 { format!("; left {skipped} alone") } else { String::new() };
    // Only a dry run lists its changes.
    let listing = if *dry_run { listing(changes, *changed) } else { String::new() };
    format!("{listing}{status}: {verb} {changed} of {} for {who}{skipped}{counts}\n", text::entries(*scanned))
}

const MAX_CHANGES_SHOWN: usize = 20;

fn listing(changes: &[Change], changed: u64) -> String {
    let shown = &changes[..changes.len().min(MAX_CHANGES_SHOWN)];
    let line = |change: &Change| {
        let below =
            if change.entries > 1 { format!(" ({} in all)", text::entries(change.entries)) } else { String::new() };
        format!("{}: {}{below}\n", AbsPath::root().join(&change.path), change.description)
    };
    let unlisted = shown.iter().fold(changed, |rest, change| rest.saturating_sub(change.entries));
    shown.iter().map(line).chain((unlisted > 0).then(|| format!("and {unlisted} more\n"))).collect()
}
