//! Applies a layer on top of the lower ones, as Docker and Podman do with overlayfs.
//!
//! An engine extracts each layer into an empty directory. So a member's path follows only that layer's own symlinks,
//! and a directory that the layer implies but does not list belongs to root, whatever a lower layer made it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{AbsPath, Gid, Kind, Uid, escape, text};

use super::bounds::{self, MOST_LOOKUPS};
use super::layer::{Change, Changes, Shape};
use super::tree::{Body, Meta, Node, Tree};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// Other names with this prefix are aufs's own bookkeeping.
const RESERVED: &[u8] = b".wh..wh.";
const MOST_LINKS: usize = 40;
/// The size of an ACL with only a version and three entries. It says no more than the mode, so the kernel drops it.
const BARE_ACL_BYTES: usize = 28;

/// How a path is resolved.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Walk {
    /// Sees only this layer's entries, and creates the directories that the layer lacks.
    Extract(u16),
    /// Sees the whole tree, and creates missing directories.
    Provide,
    /// Sees the whole tree, and creates nothing.
    Find,
}

/// Applies the changes of the layer with index `layer`. The error names the member that cannot be applied.
pub fn apply(tree: &mut Tree, layer: u16, changes: &Changes) -> Result<(), String> {
    changes.replay(|number, path, change| {
        let member = || text::shortened(escape(OsStr::from_bytes(path)));
        put(tree, layer, number, path, change).map_err(|why| format!("at its member {}, {why}", member()))
    })
}

/// Adds an entry if it is missing. A failure is ignored, because the checks report whatever is in the way.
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
    // The engine creates the container's root directory itself.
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
            // The engine applies the link's owner and mode to the file, so they change for all its names.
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

/// Adds a directory, or updates an existing one and keeps its entries. Each layer repeats the parents of what it
/// changes, so an unchanged directory stays attributed to the lower layer.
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

/// Removes everything below `top` that this layer does not have. An opaque marker may come before or after the layer's
/// own members.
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

/// Splits a member's name into components. `..` is resolved lexically, as the engines do.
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
