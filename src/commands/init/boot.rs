//! The steps of `init` up to the drop: choosing the ids, editing the account files, and the repair.

use std::ffi::OsString;

use boxhome_diagnose::checks::former_owner;
use boxhome_diagnose::contract::{ContractPurpose, LoadedContract};
use boxhome_diagnose::live_check;
use boxhome_fs::access::{Operation, Resolved, Subject};
use boxhome_fs::{AbsPath, Account, Accounts, Advice, Code, Error, Fault, LiveView, Severity, View, escape, quote};
use boxhome_privileged::contract::{Contract, Need, Origin, Role};
use boxhome_privileged::identity;
use boxhome_privileged::init::{self, InitContext, InitRequest, InitUser, WantedIds};
use rustix::thread::CapabilitySet;

use crate::commands::fix::{self, RepairOptions};
use crate::commands::local_system::LocalSystem;
use crate::options::Options;
use crate::report::{Finding, Remedy, Report, User};
use crate::rpc;

/// The maximum number of warnings that a boot prints about entries that the repair skipped.
const MAX_SKIPS_SHOWN: usize = 5;

pub struct PreparedBoot {
    /// The full report. Every finding is a warning, since none keeps the command from starting.
    pub report: Report,
    /// A shortened list of the findings, for the log. A failed repair has a single one.
    pub warnings: Vec<Finding>,
    pub user: Account,
    /// The daemons that the contract lets the user opt in to.
    pub daemons: Vec<String>,
    /// The variables that the command does not get, because they point where the user cannot go.
    pub unset: Vec<OsString>,
    /// Whether this process has walked trees or read `shadow`, and may still hold some of that in memory.
    pub may_hold_secrets: bool,
}

/// Chooses the user's ids, edits the account files and repairs the home. An error means that nothing was changed.
pub fn prepare(options: &Options, request: &InitRequest) -> Result<PreparedBoot, Error> {
    let (local, mut faults) = (LocalSystem::inspect()?, Vec::new());
    let is_root = local.caller.uid.is_root();
    let mut wanted = WantedIds::read(&local.view, request, is_root, &mut faults)?;
    let loaded = local.load(&local.caller, &if is_root { options.clone() } else { local.for_caller(options) })?;
    let chosen = &loaded.contract.user;
    let intended = if is_root { None } else { local.intended_user(options)? };
    if !is_root && options.user.is_some() {
        wanted.uid = wanted.uid.or(intended.as_ref().map(|intended| intended.ids.uid));
    }
    let start = InitContext { view: &local.view, accounts: &local.accounts, caller: &local.caller, wanted: &wanted };
    let InitUser { user, accounts } = match is_root {
        true => start.as_root(chosen, options.user.is_some(), &mut faults)?,
        false => start.unprivileged(chosen, intended.as_ref(), &mut faults),
    };
    let repairs = is_root && request.repairs;
    let may_hold_secrets = repairs || accounts.is_some();
    let accounts = accounts.as_ref().unwrap_or(&local.accounts);

    // The contract's findings about a missing account or home are obsolete once those have been provided.
    faults.extend(loaded.faults.iter().filter(|fault| fault.code != Code::NoAccount || user.home.is_none()).cloned());
    let mut unset = Vec::new();
    for (name, path) in init::variables_into_roots_home(accounts, &user) {
        let is_kept = is_usable(&local.view, &user, &name, &path);
        faults.push(root_path_warning(&name, &path, &user, is_kept));
        unset.extend((!is_kept).then_some(name));
    }
    faults.retain(|fault| !loaded.contract.ignores.iter().any(|rule| rule.hides(fault)));
    let mut warnings: Vec<_> = faults.iter().map(finding).collect();

    let mut report = Report::new("init");
    report.findings = warnings.clone();
    if repairs {
        let mut repaired = run_repair(options, request, &loaded, &user, accounts);
        repaired
            .findings
            .retain(|new| !warnings.iter().any(|known| (known.code, &known.path) == (new.code, &new.path)));
        repaired.findings.extend(repaired.error.take().map(|error| repair_failure(&error, &user)));
        warnings.extend(shorten_for_log(&repaired.findings, &user));
        report.findings.extend(repaired.findings);
        // The advice is a line for the contract, which is of no use while root ignores that file.
        let is_distrusted = report.findings.iter().any(|finding| finding.code == Code::UntrustedContract);
        if user.ids.uid != chosen.ids.uid && !is_distrusted {
            let contract = Contract { user: user.clone(), ..loaded.contract.clone() };
            let mut left = former_owner::leftovers(&local.view, accounts, &contract);
            // The path of `--match` is the host's, and must keep its owner.
            let matched = request.match_path.as_ref().and_then(|path| loaded.environment.absolute(path).ok());
            left.retain(|fault| Some(&fault.path) != matched.as_ref());
            left.retain(|fault| !contract.ignores.iter().any(|rule| rule.hides(fault)));
            warnings.extend(left.iter().map(finding));
            report.findings.extend(left.iter().map(finding));
        }
        (report.summary, report.sandbox) = (repaired.summary, repaired.sandbox);
    }
    report.findings.iter_mut().for_each(|finding| finding.severity = Severity::Warning);
    report.user = Some(User::new(user.clone(), loaded.user_reason.into()));
    Ok(PreparedBoot { report, warnings, user, daemons: loaded.contract.daemons, unset, may_hold_secrets })
}

fn run_repair(
    options: &Options,
    request: &InitRequest,
    first: &LoadedContract,
    user: &Account,
    accounts: &Accounts,
) -> Report {
    // The repair must find the user again, whether or not passwd could be changed.
    let spec = first.contract.user.name.clone().filter(|name| user.name.as_ref() == Some(name));
    let spec = spec.unwrap_or_else(|| user.ids.uid.to_string());
    // Naming the user would make root less strict about a contract that it has distrusted.
    let distrusted = || first.faults.iter().filter(|fault| fault.code == Code::UntrustedContract);
    let named = Some(spec).filter(|_| distrusted().next().is_none() || options.user.is_some());
    let options = Options { user: named, ..options.clone() };
    let repair = RepairOptions { from_owners: request.from_owners.clone(), ..RepairOptions::default() };
    rpc::local::run("init", &options, ContractPurpose::Repair, |session| {
        // The model is quicker than a worker, so a worker is started only to confirm a predicted problem.
        let check = |contract: &Contract, depth| {
            let predicted = live_check::check_with_model(&session.check_request(contract, depth))?.faults;
            let confirm = || session.check(contract, depth).ok().map(|diagnosis| diagnosis.faults);
            Ok((!predicted.is_empty()).then(confirm).flatten().unwrap_or(predicted))
        };
        // A file that the user could write under the old uid stays distrusted, even if no record of that uid was made.
        let is_repeated = |fault: &Fault| session.loaded.faults.iter().any(|again| again.path == fault.path);
        let loaded = if distrusted().all(is_repeated) { &session.loaded } else { first };
        let mut contract = Contract { user: user.clone(), ..loaded.contract.clone() };
        if loaded.contract.user.home.is_none() {
            contract.needs.extend(user.home.clone().map(|home| Need::new(home, Role::Home, Origin::Account)));
        }
        fix::repair(&session.view, accounts, &contract, &repair, &check)
    })
}

/// Picks the findings to print at boot: the first error or else a few warnings, with a count of the rest.
fn shorten_for_log(findings: &[Finding], user: &Account) -> Vec<Finding> {
    let error = findings.iter().find(|finding| finding.severity == Severity::Error);
    let mut shown: Vec<_> = match error {
        Some(error) => vec![error.clone()],
        None => findings.iter().take(MAX_SKIPS_SHOWN).cloned().collect(),
    };
    let more = findings.len() - shown.len();
    if let Some(last) = shown.last_mut() {
        let needed = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
        let is_about_owners = matches!(last.code, Code::ChangeFailed | Code::WrongOwner | Code::ModeDenies);
        if let Some(lacking) = identity::missing_capabilities(needed).filter(|_| is_about_owners) {
            let text = format!("root lacks {lacking}, which a repair needs; start the box with --cap-add");
            last.remedy = Remedy::new(&Advice::for_root(text));
        }
        let rest = format!(" (and {more} more, which `boxhome fix --user {}` lists)", quote(user.spec()));
        last.what.extend((more > 0).then_some(rest));
    }
    shown
}

fn repair_failure(error: &Error, user: &Account) -> Finding {
    let home = user.home.clone().unwrap_or_else(AbsPath::root);
    let advice = Advice::for_root(init::missing_proc_remedy().unwrap_or("--no-repair skips it"));
    let fault = Fault::warning(Code::SkippedPath, &home, "the repair failed".into(), error.message.clone(), advice);
    finding(&fault.with_severity(Severity::Error))
}

/// Whether the user can use the path that a variable names. It must be writable if tools keep their state there.
fn is_usable(view: &LiveView, user: &Account, name: &OsString, path: &AbsPath) -> bool {
    let Ok(resolved) = Resolved::resolve(view, path) else { return true };
    let name = name.to_string_lossy();
    let is_written = name.starts_with("XDG_") || name.contains("CACHE") || name == "TMPDIR";
    let operation = if is_written || !resolved.is_found() { Operation::Write } else { Operation::Read };
    Subject { ids: &user.ids, map: view.id_map() }.check(&resolved, operation).is_ok()
}

fn root_path_warning(name: &OsString, path: &AbsPath, user: &Account, is_kept: bool) -> Fault {
    let why = match is_kept {
        true => format!("that is in root's home, and the command runs as {user}"),
        false => format!("that is in root's home, where {user} cannot use it, so the command runs without it"),
    };
    let name = escape(name);
    let advice = Advice::for_user(format!("unset {name}, or point it into the home of {user}"));
    Fault::warning(Code::HomeMismatch, path, format!("{name} is {path}"), why, advice)
}

/// Converts a fault of a boot to a finding. Its remedy is text only, without a command.
pub fn finding(fault: &Fault) -> Finding {
    Finding { diagram: Vec::new(), ..Finding::new(fault) }
}
