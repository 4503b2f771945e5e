//! The body of `fix`: chowns the entries with a wrong owner, then checks that the contract's paths are writable.

use std::fs;

use boxhome_diagnose::checks::request::CheckDepth;
use boxhome_fs::{
    AbsPath, Accounts, Advice, Code, Error, ErrorCode, Fault, FixAction, FixTarget, LiveView, RemedyAction, Severity,
    text,
};
use boxhome_privileged::chown::outcome::{ChownFailures, ChownOutcome, ChownedTree};
use boxhome_privileged::chown::{self, ChownRequest};
use boxhome_privileged::contract::{Contract, Need, Origin, Role};
use boxhome_privileged::identity;
use serde::{Deserialize, Serialize};

use super::skips;
use crate::report::{Change, Summary};

/// How to repair. The fields mean the same as those of [`FixRequest`](crate::FixRequest).
#[derive(Default, Serialize, Deserialize)]
pub struct RepairOptions {
    pub dry_run: bool,
    pub from_owners: Vec<String>,
    pub keep_others: bool,
}

/// Checks a contract as its user, without writing.
pub type CheckFn<'a> = &'a dyn Fn(&Contract, CheckDepth) -> Result<Vec<Fault>, Error>;

/// Repairs the contract's paths, and returns what was skipped, what failed and what is still wrong.
pub fn repair(
    view: &LiveView,
    accounts: &Accounts,
    contract: &Contract,
    options: &RepairOptions,
    check: CheckFn<'_>,
) -> Result<(Vec<Fault>, Summary), Error> {
    if contract.user.ids.uid.is_root() {
        return Err(ErrorCode::Refused.error(
            "fix chowns files to an ordinary user, never to root; name one with --user, or with `user` in \
             /etc/boxhome.toml",
        ));
    }
    if contract.is_whole
        && contract.user.home.is_none()
        && contract.needs.iter().all(|need| need.origin != Origin::Contract)
    {
        return Err(
            ErrorCode::Refused.error(format!("{} has no home in /etc/passwd; name the paths to repair", contract.user))
        );
    }
    let from_owners: Vec<_> =
        options.from_owners.iter().map(|owner| accounts.uid_of(owner.trim())).collect::<Result<_, _>>()?;
    let outcome = chown::chown_trees(
        view,
        &ChownRequest {
            contract,
            accounts,
            from_owners: &from_owners,
            keep_others: options.keep_others,
            dry_run: options.dry_run,
        },
    )?;

    let mut faults = skips::describe(&outcome, contract, accounts);
    if !options.dry_run {
        faults.extend(warnings(&outcome));
        let mut remaining = check(contract, CheckDepth::Paths)?;
        for ((tree, reason), failures) in &outcome.failures {
            faults.extend(describe_failure(contract, tree, reason, failures, check, &mut remaining)?);
        }
        // `fix` cannot make a protected path safe, so such a finding does not fail the repair.
        let downgrade = |fault: Fault| {
            if fault.code == Code::ProtectedWritable { fault.with_severity(Severity::Warning) } else { fault }
        };
        faults.extend(remaining.into_iter().map(downgrade));
    }
    let ChownOutcome { scanned, changed, skipped, changes, .. } = outcome;
    let change = |tree: ChownedTree| Change {
        path: tree.path.to_path_buf(),
        entries: tree.entries,
        description: tree.description,
    };
    let changes = changes.into_iter().map(change).collect();
    Ok((faults, Summary::Fix { dry_run: options.dry_run, scanned, changed, skipped, changes }))
}

/// Describes the changes that were refused in one tree. They are an error only if the user cannot write the entries as
/// they are.
fn describe_failure(
    contract: &Contract,
    tree: &AbsPath,
    reason: &str,
    failures: &ChownFailures,
    check: CheckFn<'_>,
    remaining: &mut Vec<Fault>,
) -> Result<Option<Fault>, Error> {
    let user = &contract.user;
    let paths = if failures.blocking.is_complete() { &failures.blocking.paths[..] } else { std::slice::from_ref(tree) };
    let needs = paths.iter().map(|path| Need::new(path.clone(), Role::Writable, Origin::Operand)).collect();
    let mut blocked = check(&Contract { needs, is_whole: false, ..contract.clone() }, CheckDepth::Trees)?;
    blocked.retain(|fault| fault.severity == Severity::Error);

    let is_explained = !blocked.is_empty() && blocked.iter().all(|fault| fault.code == Code::Immutable);

    let example =
        blocked.first().map(|fault| &fault.physical_path).or(failures.blocking.paths.first()).unwrap_or(tree).clone();
    let what = match failures.count {
        1 if failures.blocking.paths.is_empty() => format!("a symlink or a special file in {tree} was not changed"),
        1 => format!("{example} was not changed"),
        count => format!("{} in {tree} were not changed", text::entries(count)),
    };
    let mut fault = if blocked.is_empty() {
        let why = format!("the system says \"{reason}\", but {user} can write there as it is");
        Fault::warning(Code::UnsupportedOperation, tree, what, why, Advice::for_user("nothing needs doing"))
    } else {
        let advice = match (identity::current().uid.is_root(), identity::can_chown()) {
            (false, _) => {
                let target = if contract.is_whole { FixTarget::Contract } else { FixTarget::Path(tree.clone()) };
                Advice::for_root("only root can change an owner")
                    .with_action(RemedyAction::Fix(FixAction { target, ..FixAction::default() }))
            }
            (true, false) => Advice::for_root("root lacks CAP_CHOWN here; start the box with it"),
            (true, true) => Advice::for_root(format!(
                "where the filesystem refuses chown, mount it with uid {} as the owner, or run the box as the owner \
                 it has",
                user.ids.uid
            )),
        };
        Fault::warning(Code::ChangeFailed, tree, what, format!("the system says \"{reason}\""), advice)
            .with_severity(Severity::Error)
    };
    fault.blocker = example;

    // A finding of a wrong owner says no more than the failure does, and its remedy has just been tried.
    let is_repeat =
        |fault: &Fault| matches!(fault.advice.action, Some(RemedyAction::Fix(_))) && fault.blocker.starts_with(tree);
    blocked.retain(|new| {
        !is_repeat(new) && !remaining.iter().any(|known| (known.code, &known.blocker) == (new.code, &new.blocker))
    });
    for known in remaining.iter_mut().filter(|known| is_repeat(known) && fault.severity == Severity::Error) {
        known.advice = fault.advice.clone();
    }
    remaining.extend(blocked);
    Ok(Some(fault).filter(|_| !is_explained))
}

/// Returns warnings about changes that may not last, or may not have been safe.
fn warnings(outcome: &ChownOutcome) -> Vec<Fault> {
    let mut faults = Vec::new();
    if let Some(first) = outcome.tightened.paths.first() {
        let top = outcome.tightened.paths.iter().fold(first.clone(), |top, path| top.common_ancestor(path));
        let what = format!("tightened {} at {top} that others had access to", text::entries(outcome.tightened.count));
        let why = "if a Kubernetes fsGroup opened them, that will recur each time the volume is mounted".into();
        let advice = Advice::for_user(
            "set `fsGroupChangePolicy: OnRootMismatch` on the pod, or run `boxhome fix` at each start",
        );
        faults.push(Fault::warning(Code::TooOpen, &top, what, why, advice));
    }
    let sysctl = AbsPath::root().join("proc/sys/fs/protected_hardlinks");
    if outcome.changed > 0 && fs::read(&sysctl).is_ok_and(|value| value.trim_ascii() == b"0") {
        let what = "the guard against hard links was best effort".into();
        let why =
            "fs.protected_hardlinks is 0, so a running process of the user's could link any file into the tree".into();
        let advice = Advice::for_root(
            "set fs.protected_hardlinks=1 on the host, or repair only while no process of the user's runs",
        );
        faults.push(Fault::warning(Code::UnprotectedHardLinks, &sysctl, what, why, advice));
    }
    faults
}
