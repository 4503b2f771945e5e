//! `pull`, on the host.

use std::path::Path;

use super::apply::Applier;
use super::beside::put_beside;
use super::git::import::{self, Import};
use super::guard::Guard;
use super::meeting::{self, Far, Lack, Ledger, MOST_NAMED, Meeting};
use super::merge::{Merge, Sides};
use super::review::{self, Arrivals};
use super::scan::Filter;
use super::tree::Tree;
use super::{branch, items};
use crate::model::entry::{RelPath, Shape};
use crate::model::error::Error;
use crate::model::name::AbsPath;
use crate::model::notes::{Cause, Notes};
use crate::model::place::BoxName;
use crate::model::stream::Receipt;
use crate::model::travel::{Log, PullRequest};
use crate::model::view;
use crate::transfer::gate::Gate;
use crate::transfer::site::{Dial, Site};
use crate::wire::channel::Channel;
use crate::wire::stream;
use crate::wire::trip::Goal;
use crate::wire::workspace::{Change, Fate, Head, RefName, Wish};

pub fn pull(
    site: &Site<'_>,
    request: &PullRequest,
    (name, there): (&BoxName, &Path),
    dial: Dial<'_>,
    log: &mut Log,
) -> Result<(), Error> {
    let began = view::now();
    log.refs = Some(Vec::new());
    if request.branch.is_some() {
        return branch::pull(site, request, (name, there), dial, log);
    }
    let (filter, plan) = (Filter::new(&[], &request.exclude)?, site.plan(&request.folder, Shape::Archive)?);
    let goal = Goal::Pull { folder: there.into(), excludes: request.exclude.clone(), wants_snapshot: false };
    let Meeting { mut tree, mut far, mut ledger, turn } =
        Meeting::open(site, plan.physical.clone(), &filter, name, dial, goal)?;
    let (here, label) = (plan.landing.base.clone(), meeting::label(name));
    log.receipt.faults.append(&mut far.faults);
    if ledger.lack.as_ref().is_some_and(|lack| !matches!(lack, Lack::Missing) || !tree.items().is_empty()) {
        let advice = "nothing is deleted or overwritten, and each file that differs is a conflict; resolve those, and go \
                      on as usual, since this pull makes a new one";
        log.receipt.faults.extend(ledger.warning(&here, name, advice));
    }

    let sides = Sides {
        source: &mut far.items,
        target: &mut tree,
        base: &ledger.base.items,
        excludes: &filter.excludes,
        force: false,
    };
    let mut merge = sides.merge();
    meeting::announce(site, &far.items, &merge, log);
    let mut guard = Guard::new(&tree, &far.items);
    withhold(&mut guard, &mut tree, &mut merge, (&here, log));
    let is_held = hold_if_switched(&tree, &far, &ledger, &mut merge, (&here, log));
    let unsettled = put_beside(&mut tree, &mut merge, &label, (&here, log));
    // Under their new names, the box's files join those that earlier conflicts have left.
    if merge.changes.iter().any(|change| change.beside.is_some()) {
        withhold(&mut guard, &mut tree, &mut merge, (&here, log));
    }
    log.receipt.faults.extend(review::of_settings(&here, &merge.changes));
    let wishes = imports(&tree, &far, &ledger, &label, Some(log))
        .iter()
        .filter_map(|one| one.wish().transpose())
        .collect::<Result<Vec<_>, _>>()?;
    let Some(turn) = turn else {
        imports(&tree, &far, &ledger, &label, None).iter().try_for_each(|import| import.foretell(log))?;
        meeting::count(&here, &merge.changes, None, log);
        return Ok(());
    };

    let holds: Vec<_> = (0..wishes.len()).map(|at| turn.scratch.join(at.to_string())).collect();
    let writer = match site.open(&plan) {
        Ok(writer) => writer,
        Err(refusal) => {
            log.add(refusal);
            return Ok(());
        }
    };
    let applier = Applier {
        tree: &mut tree,
        landing: &plan.landing,
        writer,
        changes: &merge.changes,
        force: false,
        holds: holds.clone(),
        is_cargo: import::is_cargo,
    };
    let (mut fates, is_whole) = fetch(&mut far.client.channel, applier, &wishes, log)?;
    meeting::count(&here, &merge.changes, Some(&fates), log);
    for (change, fate) in merge.changes.iter().zip(&mut fates) {
        if unsettled.contains(&change.path) {
            *fate = Fate::Missed;
        }
    }
    let arrivals = Arrivals::of(&merge.changes, &fates);
    ledger.record(merge, fates);

    let mut settle = || {
        for (wish, hold) in wishes.iter().zip(&holds) {
            tree.repo(&wish.path).map_or(Ok(()), |repo| repo.receive(wish, hold, log))?;
        }
        imports(&tree, &far, &ledger, &label, None).iter().map(|import| import.settle(log)).collect()
    };
    let settled: Result<Vec<_>, Error> = if is_whole { settle() } else { Ok(Vec::new()) };
    for (base, head) in settled.iter().flatten() {
        if base.path.is_empty() && !is_held {
            ledger.set_line(head);
        }
        ledger.set_history(base.clone());
    }
    ledger.save(&tree, far.survey.next_pairing).and(settled.map(drop))?;
    if arrivals.may_hide() || log.refs.as_ref().is_some_and(|moved| !moved.is_empty()) {
        log.receipt.faults.extend(arrivals.of_ignores(tree, &filter, (&here, began))?);
    }
    Ok(())
}

/// Asks for the changes and the objects, and takes them in. Returns also whether everything came.
pub(super) fn fetch(
    channel: &mut Channel,
    applier: Applier<'_, '_>,
    wishes: &[Wish],
    log: &mut Log,
) -> Result<(Vec<Fate>, bool), Error> {
    let progress = applier.tree.site.progress;
    channel.say(&wishes)?;
    channel.say_list(applier.changes.iter().filter(|change| change.to.is_some()).map(|change| &change.path))?;
    channel.hear::<()>()?;
    let mut applying = applier.begin();
    let mut receipt = stream::relay(channel, &mut Gate::new(&mut applying, None, progress));
    if receipt.error.is_none() {
        receipt = receipt
            .and(channel.hear_faults().map_or_else(Receipt::from, |faults| Receipt { faults, ..Receipt::default() }));
    }
    // The box ends while the rest is done here.
    let _ = channel.close_output();
    let is_whole = receipt.is_success();
    log.add(receipt);
    Ok((applying.fates, is_whole))
}

/// One for each repository that both sides have. With a log, the box's others are reported.
fn imports<'i>(
    tree: &'i Tree<'i>,
    far: &'i Far,
    ledger: &'i Ledger,
    label: &'i str,
    mut log: Option<&mut Log>,
) -> Vec<Import<'i>> {
    let mut imports = Vec::new();
    for (at, theirs) in far.survey.repositories.iter().enumerate() {
        let path = &theirs.history.path;
        let (base, stashes) = (ledger.history(path), &theirs.stashes);
        let import = tree.repo(path).map(|repo| Import { repo, theirs: &theirs.history, stashes, base, label });
        let (why, advice) = match (import, &theirs.trouble) {
            (Some(import), Some(trouble)) if import.wish().is_ok_and(|wish| wish.is_some()) => {
                (&trouble[..], "mend that, and pull again")
            }
            (Some(import), _) => {
                imports.push(import);
                continue;
            }
            (None, _) if ledger.history(path).is_some() || at >= MOST_NAMED => continue,
            (None, _) => (
                "there is no repository here, and a box's own is never fetched",
                "run `git init` there, and pull again",
            ),
        };
        if let Some(log) = &mut log {
            log.find(meeting::left_in_box("the commits", &tree.path.join(path), why, advice));
        }
    }
    imports
}

fn withhold(guard: &mut Guard<'_>, tree: &mut Tree<'_>, merge: &mut Merge, (here, log): (&AbsPath, &mut Log)) {
    let mut notes = Notes::default();
    guard.expect(merge.changes.iter().chain(merge.clashes.iter().map(|(change, _)| change)));
    let mut admit = |change: &Change| {
        let objection = guard.objection(tree, change);
        if let Some(why) =
            objection.filter(|_| items::content(change.to.as_ref()).or(items::content(change.from.as_ref())).is_some())
        {
            notes.add(Cause::Unsafe(why.into()), here.join(change.place()));
        }
        objection.is_none()
    };
    merge.changes.retain(&mut admit);
    merge.clashes.retain(|(change, _)| admit(change));
    log.receipt.faults.extend(notes.faults());
}

/// The box's changes belong on the branch that it was given, and not on one that the host has gone to since. Returns
/// whether it has.
fn hold_if_switched(
    tree: &Tree<'_>,
    far: &Far,
    ledger: &Ledger,
    merge: &mut Merge,
    (here, log): (&AbsPath, &mut Log),
) -> bool {
    let top = RelPath::default();
    let theirs = far.survey.repositories.iter().find(|theirs| theirs.history.path == top);
    let (Some(ours), Some(base), Some(theirs)) = (tree.repo(&top), ledger.history(&top), theirs) else { return false };
    let line = ledger.line().unwrap_or(&base.head);
    let is_like = |other: &Head| other.branch() == ours.history.head.branch();
    // A branch that was made from the pushed one is still the same line of work.
    let grew_from_it = base.commit().zip(ours.history.commit()).is_some_and(|(old, new)| old == new);
    let has_switched = !(is_like(line) || is_like(&theirs.history.head) || grew_from_it);
    if has_switched && !(merge.changes.is_empty() && merge.clashes.is_empty()) {
        let [now, then] = [&ours.history.head, line].map(|head| head.branch().map_or(head.as_str(), RefName::short));
        let (what, why) =
            (format!("merged no files into {here}"), format!("it is on `{now}`, and the box's work is for `{then}`"));
        log.find(meeting::conflict(here, what, &why, "switch back and pull again, or pull with --branch NAME"));
        (merge.changes, merge.clashes) = Default::default();
    }
    has_switched
}
