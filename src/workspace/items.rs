//! Sorted lists of a workspace's entries.

use std::cmp::Ordering;
use std::iter;
use std::ops::Range;

use crate::model::entry::RelPath;
use crate::wire::workspace::{Item, Mark, State};

pub fn mark(hasher: &blake3::Hasher) -> Mark {
    let mut mark = Mark::default();
    hasher.finalize_xof().fill(&mut mark);
    mark
}

pub fn mark_of(bytes: &[u8]) -> Mark {
    mark(blake3::Hasher::new().update(bytes))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn position(items: &[Item], path: &RelPath) -> Option<usize> {
    items.binary_search_by(|item| item.path.as_bytes().cmp(path.as_bytes())).ok()
}

pub fn find<'a>(items: &'a [Item], path: &RelPath) -> Option<&'a State> {
    position(items, path).map(|at| &items[at].state)
}

/// Where the entries of a sorted list are whose paths lie below a folder.
pub fn span<'a, 't, T>(sorted: &'a [T], folder: &RelPath, path: impl Fn(&'a T) -> &'t [u8]) -> Range<usize> {
    let first_from = |byte: u8| {
        let bound = [folder.as_bytes(), &[byte]].concat();
        let (Ok(at) | Err(at)) = sorted.binary_search_by(|one| path(one).cmp(&bound).then(Ordering::Greater));
        at
    };
    if folder.is_empty() { 0..sorted.len() } else { first_from(b'/')..first_from(b'/' + 1) }
}

pub fn below<'a, 't, T>(sorted: &'a [T], folder: &RelPath, path: impl Fn(&'a T) -> &'t [u8]) -> &'a [T] {
    sorted.get(span(sorted, folder, path)).unwrap_or_default()
}

/// The folders above a path, from the top down, without the top itself.
pub fn above(path: &RelPath) -> impl Iterator<Item = RelPath> {
    path.steps().filter(|&(_, end)| end < path.as_bytes().len()).map(|(_, end)| path.up_to(end))
}

/// Whether a path is, or lies in, something that could not be read.
pub fn is_unknown(items: &[Item], path: &RelPath) -> bool {
    above(path).chain([path.clone()]).any(|step| find(items, &step) == Some(&State::Unknown))
}

pub fn is_sorted(items: &[Item]) -> bool {
    items.first().is_none_or(|first| !first.path.is_empty())
        && items.is_sorted_by(|one, next| one.path.as_bytes() < next.path.as_bytes())
}

/// A file or a link.
pub fn content(state: Option<&State>) -> Option<&State> {
    state.filter(|state| **state != State::Folder)
}

pub fn size(state: &State) -> u64 {
    if let State::File { size, .. } = state { *size } else { 0 }
}

/// Each path of either list, with its state in each.
pub fn pairs<'a>(
    left: &'a [Item],
    right: &'a [Item],
) -> impl Iterator<Item = (&'a RelPath, Option<&'a State>, Option<&'a State>)> {
    let (mut left, mut right) = (left.iter().peekable(), right.iter().peekable());
    iter::from_fn(move || {
        let order = match (left.peek(), right.peek()) {
            (Some(one), Some(other)) => one.path.as_bytes().cmp(other.path.as_bytes()),
            (Some(_), None) => Ordering::Less,
            (None, _) => Ordering::Greater,
        };
        let (one, other) = (left.next_if(|_| order.is_le()), right.next_if(|_| order.is_ge()));
        Some((&one.or(other)?.path, one.map(|item| &item.state), other.map(|item| &item.state)))
    })
}

/// Sets or removes entries of a sorted list.
pub fn amend<T>(list: &mut Vec<T>, news: Vec<(RelPath, Option<T>)>, path: impl Fn(&T) -> &RelPath) {
    let (known, mut gone) = (list.len(), Vec::new());
    for (name, new) in news {
        match (list[..known].binary_search_by(|old| path(old).as_bytes().cmp(name.as_bytes())), new) {
            (Ok(at), Some(new)) => list[at] = new,
            (Ok(at), None) => gone.push(at),
            (Err(_), new) => list.extend(new),
        }
    }
    let has_grown = list.len() > known;
    gone.sort_unstable();
    let mut positions = 0..;
    list.retain(|_| positions.next().is_some_and(|at| gone.binary_search(&at).is_err()));
    if has_grown {
        list.sort_by(|one, other| path(one).as_bytes().cmp(path(other).as_bytes()));
        list.dedup_by(|one, other| path(one) == path(other));
    }
}
