//! The box's side of a conflict, under a name that is free.

use std::collections::HashSet;

use super::items;
use super::meeting::{self, MOST_NAMED};
use super::merge::{Merge, Reason};
use super::scan::CONFLICT;
use super::tree::Tree;
use crate::model::entry::RelPath;
use crate::model::name::{AbsPath, escape};
use crate::model::travel::Log;
use crate::tree::case;
use crate::wire::workspace::{Change, State};

const MOST_NAME_BYTES: usize = 255;

/// Makes each clash a change under another name. Returns those that are still a clash next time.
pub fn put_beside(
    tree: &mut Tree<'_>,
    merge: &mut Merge,
    label: &str,
    (here, log): (&AbsPath, &mut Log),
) -> HashSet<RelPath> {
    let (clashes, mut taken, mut unsettled) = (std::mem::take(&mut merge.clashes), HashSet::new(), HashSet::new());
    let (all, mut named) = (clashes.len(), 0);
    for (Change { path, from, to, .. }, reason) in clashes {
        // Where a file here is in the way of the box's folder, the folder gets the other name.
        let mut is_no_way = |folder: &RelPath| tree.look(folder).is_some_and(|state| state != State::Folder);
        let stem = items::above(&path).find(&mut is_no_way).unwrap_or_else(|| path.clone());
        let is_free = |name: &RelPath| {
            let has_a_way =
                items::above(name).all(|folder| tree.look(&folder).is_none_or(|state| state == State::Folder));
            has_a_way && tree.look(name).is_none_or(|there| Some(there) == to) && taken.insert(case::folded(name))
        };
        let names =
            (1..MOST_NAMED * 10).filter_map(|number| Some(beside(&stem, label, number)?.join(&path.below(&stem)?)));
        let copy = items::content(to.as_ref()).and_then(|_| names.into_iter().find(is_free));
        let why = match &reason {
            Reason::BothChanged if to.is_none() => "the box has deleted it, and it has changed here".into(),
            Reason::BothChanged if from.is_none() => "the box has changed it, and it was deleted here".into(),
            Reason::BothChanged => "both sides have changed it".into(),
            Reason::Database => "both sides have changed this database".into(),
            Reason::InTheWay(other) => {
                format!("{} is a file on one side and a folder on the other", escape(other.as_ref()))
            }
            Reason::Spelling(other) => format!("this filesystem takes it for {}", escape(other.as_ref())),
        };
        let advice = copy.as_ref().map_or("delete it here too, or push it again".into(), |copy| {
            format!("the box's is {}; take from it what you want, delete it, and push", here.join(copy))
        });
        named += 1;
        if named <= MOST_NAMED {
            let more =
                if named == MOST_NAMED && all > named { format!(" and {} more", all - named) } else { String::new() };
            log.find(meeting::conflict(
                &here.join(&path),
                format!("kept this side's {}{more}", here.join(&path)),
                &why,
                &advice,
            ));
        }
        if matches!(reason, Reason::Spelling(_)) {
            unsettled.insert(path.clone());
        }
        match copy {
            Some(copy) => merge.changes.push(Change { path, from: None, to, beside: Some(copy) }),
            None if items::content(to.as_ref()).is_none() => merge.agreed.push((path, to)),
            None => {}
        }
    }
    merge.changes.sort_by(|one, other| one.path.as_bytes().cmp(other.path.as_bytes()));
    unsettled
}

fn beside(path: &RelPath, label: &str, number: usize) -> Option<RelPath> {
    let ending = if number == 1 { format!("{CONFLICT}{label}") } else { format!("{CONFLICT}{label}-{number}") };
    let (folder, name) = path.split();
    let name = name.as_encoded_bytes();
    let mut length = name.len().min(MOST_NAME_BYTES - ending.len());
    // Not in the middle of a character.
    while length > 0 && name.get(length).is_some_and(|byte| byte & 0xc0 == 0x80) {
        length -= 1;
    }
    folder.child(&[&name[..length], ending.as_bytes()].concat()).ok()
}
