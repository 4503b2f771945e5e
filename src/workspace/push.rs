//! `push`, on the host.

use std::path::Path;

use super::git::export::{Decision, Export};
use super::meeting::{self, Lack, MOST_NAMED, Meeting};
use super::merge::{Merge, Reason, Sides};
use super::scan::Filter;
use super::send::Sender;
use crate::model::entry::RelPath;
use crate::model::error::{Error, ErrorCode};
use crate::model::name::{AbsPath, escape};
use crate::model::place::BoxName;
use crate::model::stream::Receipt;
use crate::model::text;
use crate::model::travel::{Log, PushRequest};
use crate::transfer::gate::Gate;
use crate::transfer::site::{Dial, Site};
use crate::wire::stream::FarSink;
use crate::wire::trip::Goal;
use crate::wire::workspace::{Delivery, Fate, Oid, Pairing, Update};

const PULL_FIRST: &str = "pull first, or overwrite it with --force";

pub fn push(
    site: &Site<'_>,
    request: &PushRequest,
    (name, there): (&BoxName, &Path),
    dial: Dial<'_>,
    log: &mut Log,
) -> Result<(), Error> {
    let (filter, force) = (Filter::new(&request.include, &request.exclude)?, request.force);
    let root = site.find(&request.folder)?;
    if !root.inode.is_folder() {
        return Err(ErrorCode::Usage.because(format!("{} is no folder; send a file with `boxhome cp`", root.shown)));
    }
    let goal =
        Goal::Push { folder: there.into(), includes: request.include.clone(), excludes: request.exclude.clone() };
    let Meeting { mut tree, mut far, mut ledger, turn } =
        Meeting::open(site, root.physical, &filter, name, dial, goal)?;
    let there = far.survey.folder.clone();
    log.refs = Some(Vec::new());
    log.receipt.faults.extend(tree.notes.faults());
    if far.survey.pairing.is_none() {
        ledger.adopt_clones(&tree, &far);
    }

    let sides = Sides {
        source: &mut tree,
        target: &mut far.items,
        base: &ledger.base.items,
        excludes: &filter.excludes,
        force,
    };
    let merge = sides.merge();
    let exports: Vec<_> = tree
        .repos
        .iter()
        .map(|repo| Export {
            repo,
            theirs: far.survey.repositories.iter().find(|theirs| theirs.history.path == repo.history.path),
            base: ledger.history(&repo.history.path),
            depth: request.depth,
            force,
            has_lfs: far.survey.has_lfs,
        })
        .collect();
    let decisions: Vec<_> = exports.iter().map(Export::decide).collect();
    let clashes = report_clashes(&there, &merge, &decisions, log);
    if clashes > 0 || (matches!(ledger.lack, Some(Lack::Unusable(_))) && !far.items.is_empty()) {
        let advice =
            "no work of the box's is deleted or overwritten without --force; a push or pull that ends makes a new one";
        log.receipt.faults.extend(ledger.warning(&root.shown, name, advice));
    }
    if clashes > 0 {
        return Err(ErrorCode::Refused.because(format!(
            "refusing to push, since {there} in {name} has work that has not been pulled ({}); {PULL_FIRST}",
            text::count(clashes as u64, "conflict", "conflicts")
        )));
    }
    meeting::announce(site, tree.items(), &merge, log);

    let (mut updates, mut loads, mut bases, mut moved) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (export, Decision { update, base, .. }) in exports.iter().zip(decisions) {
        let Update { refs, head, .. } = &update;
        moved.extend(refs.iter().map(|(name, oid)| export.repo.change(name.as_str(), oid.as_ref().map(Oid::as_str))));
        let is_switched = |head: &&_| export.theirs.is_none_or(|theirs| theirs.history.head != **head);
        moved.extend(head.iter().filter(is_switched).map(|head| export.repo.change("HEAD", Some(head.as_str()))));
        if let Some(turn) = turn.as_ref().filter(|_| !refs.is_empty() || head.is_some()) {
            let load = export.load(&update, &turn.scratch.join(updates.len().to_string()))?;
            log.receipt.faults.extend(export.caveats(&update, &load));
            loads.push(load);
            updates.push(update);
        }
        bases.push(base);
    }
    if site.dry_run {
        moved.into_iter().for_each(|change| log.moved(change));
        meeting::count(&there, &merge.changes, None, log);
        return Ok(());
    }

    let channel = &mut far.client.channel;
    channel.say(&Delivery { is_paired: ledger.lack.is_none(), force, updates })?;
    channel.say_list(&merge.changes)?;
    let mut sink = FarSink::new(channel);
    let mut gate = Gate::new(&mut sink, None, site.progress);
    let mut sender = Sender::new(&mut gate);
    let flow = sender.send(&mut tree, merge.changes.iter().filter(|one| one.to.is_some()).map(|one| &one.path), loads);
    let faults = sender.notes.faults();
    let receipt = Receipt::close(&mut gate, flow, faults);
    log.receipt.faults.extend(receipt.faults);
    receipt.error.map_or(Ok(()), Err)?;

    let (pairing, settled): (Pairing, Option<Receipt>) = channel.hear()?;
    let fates: Vec<Fate> = channel.hear_list()?;
    meeting::count(&there, &merge.changes, Some(&fates), log);
    if let Some(settled) = settled.map(Receipt::defused) {
        if settled.is_success() {
            bases.into_iter().for_each(|base| ledger.set_history(base));
            tree.repo(&RelPath::default()).into_iter().for_each(|top| ledger.set_line(&top.history.head));
            moved.into_iter().for_each(|change| log.moved(change));
        }
        log.add(Receipt { faults: settled.faults, error: settled.error, ..Receipt::default() });
    }
    ledger.record(merge, fates);
    // The box ends while the baseline is written.
    let _ = channel.close_output();
    ledger.save(&tree, Some(pairing))
}

/// Returns how many there are.
fn report_clashes(there: &AbsPath, merge: &Merge, decisions: &[Decision], log: &mut Log) -> usize {
    let of_files = merge.clashes.iter().map(|(change, reason)| {
        let why = match (reason, &change.from) {
            (Reason::InTheWay(path) | Reason::Spelling(path), _) => {
                format!("the box's {} is in the way", escape(path.as_ref()))
            }
            (Reason::Database, _) => "the box has changed another file of this database".into(),
            (Reason::BothChanged, None) => "the box has deleted it".into(),
            (Reason::BothChanged, Some(_)) => "the box has another version of it".into(),
        };
        (there.join(&change.path), why)
    });
    let of_git = decisions
        .iter()
        .flat_map(|one| one.clashes.iter().map(|why| (there.join(&one.update.path), format!("in the box, {why}"))));
    let clashes: Vec<_> = of_git.chain(of_files).collect();
    for (path, why) in clashes.iter().take(MOST_NAMED) {
        log.find(meeting::conflict(path, format!("a push would overwrite work at {path}"), why, PULL_FIRST));
    }
    clashes.len()
}
