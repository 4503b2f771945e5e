//! Turns the entries that a repair skipped into warnings.

use boxhome_fs::{AbsPath, Accounts, Advice, Code, Fault, Uid, text};
use boxhome_privileged::chown::outcome::{ChownOutcome, SkipReason};
use boxhome_privileged::chown::scope::Exclusion;
use boxhome_privileged::contract::Contract;

/// Returns one warning for each skipped entry if there are few. Many entries share one, with the first as its blocker.
pub fn describe(outcome: &ChownOutcome, contract: &Contract, accounts: &Accounts) -> Vec<Fault> {
    let mut faults = Vec::new();
    for ((tree, skip), examples) in &outcome.skips {
        let fault = |path: &AbsPath, what| {
            let (code, why, remedy) = explain(skip, path, contract, accounts);
            Fault::warning(code, path, what, why, Advice::for_root(remedy))
        };
        let is_one_cause = matches!(skip, SkipReason::OtherOwner(_) | SkipReason::Subordinate) && examples.count > 1;
        if examples.is_complete() && !is_one_cause {
            for path in &examples.paths {
                let mut fault = fault(path, format!("{path} was left alone"));
                if let SkipReason::OutOfScope(Exclusion::UntrustedSymlink(symlink), physical) = skip {
                    (fault.blocker, fault.physical_path) = (symlink.clone(), physical.clone());
                }
                faults.push(fault);
            }
        } else if let Some(first) = examples.paths.first() {
            let fault =
                fault(first, format!("{} in {tree} were left alone, such as {first}", text::entries(examples.count)));
            faults.push(Fault { path: tree.clone(), physical_path: tree.clone(), ..fault });
        }
    }
    faults
}

/// Returns the code, the reason and the remedy for a skipped entry.
fn explain(skip: &SkipReason, path: &AbsPath, contract: &Contract, accounts: &Accounts) -> (Code, String, String) {
    let user = &contract.user;
    let name_it = |path: &AbsPath| format!("if it is meant for {user}, name it: {}", user.fix_command(path));
    let by_hand = || "look at how it got there; remove it, or change its owner by hand".to_owned();
    match skip {
        SkipReason::Mount => (Code::SkippedMount, "it is a mount".into(), name_it(path)),
        SkipReason::ReadOnlyMount | SkipReason::OutOfScope(Exclusion::ReadOnlyMount, _) => {
            (Code::SkippedMount, "it is mounted read-only".into(), "if it must be writable, mount it so".into())
        }
        SkipReason::OutOfScope(Exclusion::MovableMount, physical) => (
            Code::SkippedMount,
            format!("it is a mount that {user} could have moved there, by renaming a directory above it"),
            name_it(physical),
        ),
        SkipReason::OutOfScope(Exclusion::HostDir, _) => (
            Code::SkippedMount,
            "it is a directory of the host under a rootless id map, where chown would take the files \
             away from the host's user"
                .into(),
            format!("start the box with `--userns=keep-id:uid={},gid={}`", user.ids.uid, user.ids.gid),
        ),
        SkipReason::OtherOwner(uid) => (
            Code::SkippedMount,
            format!("it belongs to {}, who may be a user of the host", accounts.describe_uid(Uid(*uid))),
            format!(
                "run the box with uid {uid} for {user}, as `boxhome init --match` does; or take them with \
                 `--from-owner {uid}`"
            ),
        ),
        SkipReason::OutOfScope(Exclusion::UntrustedSymlink(symlink), physical) => (
            Code::SkippedLink,
            format!("it leads to {physical} through {symlink}, a symlink that {user} could have made"),
            name_it(physical),
        ),
        SkipReason::OutOfScope(Exclusion::MovedByVariable(variable), physical) => (
            Code::SkippedPath,
            format!("{variable} moved it out of the home, and it holds someone else's files"),
            name_it(physical),
        ),
        SkipReason::OutOfScope(Exclusion::RunByRoot(run), _) => (
            Code::SkippedPath,
            format!("root runs or obeys {run}, which {user} could then change"),
            format!("keep what {user} must write apart from what root runs"),
        ),
        SkipReason::OutOfScope(..) => (
            Code::SkippedPath,
            "it belongs to the system or to another account".into(),
            format!("point the tool at a directory that is meant for {user}"),
        ),
        SkipReason::Missing => {
            (Code::SkippedPath, "it does not exist, and `fix` creates nothing".into(), "check its spelling".into())
        }
        SkipReason::Swapped => {
            (Code::SkippedPath, "it was replaced or changed while the repair ran".into(), "run the repair again".into())
        }
        SkipReason::Unreadable(reason) => (
            Code::SkippedPath,
            format!("it could not be looked into ({reason})"),
            "run the repair again, as root with CAP_DAC_OVERRIDE and with /proc mounted".into(),
        ),
        SkipReason::HardLink => (
            Code::SkippedHardLink,
            "it has a hard link outside the tree, which would change owner with it".into(),
            format!("if {user} must write it, replace it with a copy"),
        ),
        SkipReason::Privileged => (
            Code::SkippedPrivileged,
            "it is setuid or setgid or has capabilities, which chown would clear".into(),
            by_hand(),
        ),
        SkipReason::Special(special) if special.is_mount_point => (
            Code::SkippedMount,
            format!("it is a mounted {}, so a change here would change the original too", special.noun),
            special.advice(user, accounts),
        ),
        SkipReason::Special(special) => (
            Code::SkippedPrivileged,
            format!("it is a {}, and its owner can use whatever is behind it", special.noun),
            special.advice(user, accounts),
        ),
        SkipReason::Subordinate => (
            Code::SkippedPrivileged,
            format!("it belongs to one of the subordinate ids of {user}, as the files of a rootless container do"),
            "nothing needs doing; --exclude keeps this quiet".into(),
        ),
    }
}
