//! One layer on top of the others, as Docker and Podman mount them with overlayfs.
//!
//! An engine extracts each layer into an empty folder. So a member's path follows only that layer's own links, and a
//! folder that the layer implies but does not list is root's, whatever a lower layer made it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{AbsPath, Gid, Kind, Uid, escape, text};

use super::bounds::{self, MOST_LOOKUPS};
use super::layer::{Change, Changes, Shape};
use super::tree::{Body, Meta, Node, Tree};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// What else begins so is aufs's own bookkeeping.
const RESERVED: &[u8] = b".wh..wh.";
const MOST_LINKS: usize = 40;
/// A version and three entries, which say no more than the mode. The kernel keeps no such ACL.
const BARE_ACL_BYTES: usize = 28;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Walk {
    /// Through what this layer has, making what it lacks.
    Extract(u16),
    /// Through the whole tree, making what is missing.
    Provide,
    Find,
}

pub fn apply(tree: &mut Tree, layer: u16, changes: &Changes) -> Result<(), String> {
    changes.replay(|number, path, change| {
        let member = || text::shortened(escape(OsStr::from_bytes(path)));
        put(tree, layer, number, path, change).map_err(|why| format!("at its member {}, {why}", member()))
    })
}

/// Adds an entry if it is missing. Where that cannot be done, the checks say what is in the way.
pub fn provide(tree: &mut Tree, path: &AbsPath, kind: Kind, mode: u16, owner: (Uid, Gid)) {
    if let Ok(names) = cleaned(path.as_os_str().as_bytes())
        && let Some((name, above)) = names.split_last()
        && let Ok(folder) = walk(tree, above, Walk::Provide)
        && tree.child(folder, name).is_none()
    {
        let _ = tree.add(folder, name, Meta::new(kind, mode, owner, None));
    }
}

fn put(tree: &mut Tree, layer: u16, number: u32, path: &[u8], change: &Change<'_>) -> Result<(), String> {
    let names = cleaned(path)?;
    // The engine makes the container's root folder itself.
    let Some((&name, above)) = names.split_last() else { return Ok(()) };
    if above.iter().any(|name| name.starts_with(RESERVED)) {
        return Ok(());
    }
    let folder = walk(tree, above, Walk::Extract(layer))?;
    if name == OPAQUE {
        return hide_lower(tree, layer, folder);
    }
    if let Some(hidden) = name.strip_prefix(WHITEOUT).or((change.shape == Shape::Removal).then_some(name)) {
        return match tree.child(folder, hidden) {
            Some(own) if tree.is_in(own, layer) => hide_lower(tree, layer, own),
            lower => {
                lower.into_iter().for_each(|lower| tree.remove(lower));
                Ok(())
            }
        };
    }
    let meta = |kind| Meta::new(kind, change.mode, (Uid(change.uid), Gid(change.gid)), Some(layer));
    let acl = tree.keep(if change.acl.len() > BARE_ACL_BYTES { change.acl } else { &[] })?;
    let node = match change.shape {
        Shape::Folder => declare_folder(tree, folder, name, Meta { acl, ..meta(Kind::Folder) })?,
        Shape::File => {
            let body = Body::Member { layer, number };
            tree.add(folder, name, Meta { acl, size: change.size, body, ..meta(Kind::File) })?
        }
        Shape::Link => {
            let body = Body::Target(tree.keep(change.target)?);
            tree.add(folder, name, Meta { mode: 0o777, body, ..meta(Kind::Link) })?
        }
        Shape::Fifo => tree.add(folder, name, Meta { acl, ..meta(Kind::Fifo) })?,
        Shape::Device | Shape::Removal => tree.add(folder, name, Meta { acl, ..meta(Kind::Device) })?,
        Shape::HardLink => {
            let first = link_source(tree, change.target)?;
            let old = *tree.meta(first);
            // The engine sets the owner and mode once more, which all the file's names share.
            *tree.meta_mut(first) = Meta {
                mode: if old.kind == Kind::Link { old.mode } else { change.mode },
                acl: if change.acl.is_empty() { old.acl } else { acl },
                links: old.links + 1,
                size: old.size,
                body: old.body,
                ..meta(old.kind)
            };
            tree.add_name(folder, name, tree.file(first))?
        }
    };
    tree.mark(node, layer);
    Ok(())
}

/// A folder keeps its entries. Each layer repeats the folders above what it changes, which does not make them its own.
fn declare_folder(tree: &mut Tree, folder: Node, name: &[u8], new: Meta) -> Result<Node, String> {
    let Some(node) = tree.child(folder, name).filter(|&node| tree.meta(node).kind == Kind::Folder) else {
        return tree.add(folder, name, new);
    };
    let access = |meta: &Meta| (meta.mode, meta.uid, meta.gid, tree.bytes(meta.acl));
    if access(tree.meta(node)) != access(&new) {
        *tree.meta_mut(node) = new;
    }
    Ok(node)
}

fn link_source(tree: &mut Tree, target: &[u8]) -> Result<Node, String> {
    let names = cleaned(target)?;
    let found = names.split_last().and_then(|(name, above)| {
        let folder = walk(tree, above, Walk::Find).ok()?;
        tree.child(folder, name)
    });
    found.filter(|&node| tree.meta(node).kind != Kind::Folder).ok_or_else(|| {
        let target = text::shortened(escape(OsStr::from_bytes(target)));
        format!("a hard link leads to {target}, which is no file; no engine can load that")
    })
}

/// Removes all below a folder that this layer does not have, wherever the marker stands among its members.
fn hide_lower(tree: &mut Tree, layer: u16, top: Node) -> Result<(), String> {
    let mut pending = vec![top];
    while let Some(folder) = pending.pop() {
        for node in tree.all_children(folder).collect::<Vec<_>>() {
            count_lookup(tree)?;
            match tree.is_in(node, layer) {
                _ if tree.is_removed(node) => {}
                true => pending.push(node),
                false => tree.remove(node),
            }
        }
    }
    Ok(())
}

fn count_lookup(tree: &mut Tree) -> Result<(), String> {
    tree.lookups += 1;
    if tree.lookups > MOST_LOOKUPS { Err(bounds::past(MOST_LOOKUPS, "steps through paths")) } else { Ok(()) }
}

/// The components of a member's name, with `..` resolved by the text alone, as the engines do.
fn cleaned(path: &[u8]) -> Result<Vec<&[u8]>, String> {
    let mut names = Vec::new();
    for name in path.split(|&byte| byte == b'/') {
        match name {
            [] | b"." => {}
            b".." => drop(names.pop().ok_or("a name leads out of the image; do not trust it")?),
            name => names.push(name),
        }
    }
    Ok(names)
}

fn walk(tree: &mut Tree, names: &[&[u8]], how: Walk) -> Result<Node, String> {
    let mut links = 0;
    names.iter().try_fold(Node::ROOT, |folder, name| enter(tree, folder, name, how, &mut links))
}

fn enter(tree: &mut Tree, folder: Node, name: &[u8], how: Walk, links: &mut usize) -> Result<Node, String> {
    count_lookup(tree)?;
    let found = match name {
        [] | b"." => return Ok(folder),
        b".." => return Ok(tree.parent(folder)),
        name => tree.child(folder, name),
    };
    let node = match (how, found) {
        (Walk::Extract(layer), found) if found.is_none_or(|node| !tree.is_in(node, layer)) => {
            let node = declare_folder(tree, folder, name, Meta::implied(Some(layer)))?;
            tree.mark(node, layer);
            node
        }
        (_, Some(node)) => node,
        (Walk::Provide, None) => tree.add(folder, name, Meta::implied(None))?,
        (_, None) => return Err("a folder is missing".into()),
    };
    match *tree.meta(node) {
        Meta { kind: Kind::Folder, .. } => Ok(node),
        Meta { body: Body::Target(target), .. } if *links < MOST_LINKS => {
            *links += 1;
            let target = tree.bytes(target).to_vec();
            let start = if target.starts_with(b"/") { Node::ROOT } else { folder };
            target.split(|&byte| byte == b'/').try_fold(start, |folder, name| enter(tree, folder, name, how, links))
        }
        _ => {
            Err(format!("{} leads to no folder; no engine can load that", text::shortened(tree.path(node).to_string())))
        }
    }
}
