//! Applies a layer on top of the lower ones, as Docker and Podman do with overlayfs.
//!
//! An engine extracts each layer into an empty directory. So a member's path follows only that layer's own symlinks,
//! and a directory that the layer implies but does not list belongs to root, whatever a lower layer made it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::access::MAX_SYMLINKS;
use boxhome_fs::{AbsPath, FileKind, Gid, Uid, escape, text};

use super::layer::{LayerChange, LayerChanges, MemberKind};
use super::limits::{self, MAX_LOOKUPS};
use super::tree::{ImageNode, ImageTree, NodeBody, NodeMeta};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// Other names with this prefix are aufs's own bookkeeping.
const RESERVED: &[u8] = b".wh..wh.";
/// The size of an ACL with only a version and three entries. It says no more than the mode, so the kernel drops it.
const BARE_ACL_BYTES: usize = 28;

/// How a path is resolved.
#[derive(Clone, Copy)]
enum LookupMode {
    /// Sees only this layer's entries, and creates the directories that the layer lacks.
    Extract(u16),
    /// Sees the whole tree, and creates missing directories.
    Create,
    /// Sees the whole tree, and creates nothing.
    Find,
}

/// Applies the changes of the layer with index `layer`. The error names the member that cannot be applied.
pub fn apply(tree: &mut ImageTree, layer: u16, changes: &LayerChanges) -> Result<(), String> {
    changes.replay(|number, path, change| {
        apply_one(tree, layer, number, path, change).map_err(|why| format!("at its member {}, {why}", shown(path)))
    })
}

/// Adds an entry if it is missing. A failure is ignored, because the checks report whatever is in the way.
pub fn ensure(tree: &mut ImageTree, path: &AbsPath, kind: FileKind, mode: u16, owner: (Uid, Gid)) {
    if let Ok(names) = components(path.as_os_str().as_bytes())
        && let Some((name, above)) = names.split_last()
        && let Ok(dir) = resolve_dir(tree, above, LookupMode::Create)
        && tree.child(dir, name).is_none()
    {
        let _ = tree.add(dir, name, NodeMeta::new(kind, mode, owner, None));
    }
}

fn apply_one(tree: &mut ImageTree, layer: u16, number: u32, path: &[u8], change: &LayerChange) -> Result<(), String> {
    let names = components(path)?;
    // The engine creates the container's root directory itself.
    let Some((&name, above)) = names.split_last() else { return Ok(()) };
    if above.iter().any(|name| name.starts_with(RESERVED)) {
        return Ok(());
    }
    let dir = resolve_dir(tree, above, LookupMode::Extract(layer))?;
    if name == OPAQUE {
        return hide_lower(tree, layer, dir);
    }
    if let Some(hidden) = name.strip_prefix(WHITEOUT).or((change.kind == MemberKind::Whiteout).then_some(name)) {
        match tree.child(dir, hidden) {
            Some(own) if tree.is_in_layer(own, layer) => hide_lower(tree, layer, own)?,
            Some(lower) => tree.remove(lower),
            None => {}
        }
        return Ok(());
    }
    let meta = |kind| NodeMeta::new(kind, change.mode, (Uid(change.uid), Gid(change.gid)), Some(layer));
    let acl = tree.store_bytes(if change.acl.len() > BARE_ACL_BYTES { change.acl } else { &[] })?;
    let node = match change.kind {
        MemberKind::Dir => declare_dir(tree, dir, name, NodeMeta { acl, ..meta(FileKind::Dir) })?,
        MemberKind::File => {
            let body = NodeBody::Member { layer, number };
            tree.add(dir, name, NodeMeta { acl, size: change.size, body, ..meta(FileKind::File) })?
        }
        MemberKind::Symlink => {
            let body = NodeBody::Target(tree.store_bytes(change.target)?);
            tree.add(dir, name, NodeMeta { mode: 0o777, body, ..meta(FileKind::Symlink) })?
        }
        MemberKind::Fifo => tree.add(dir, name, NodeMeta { acl, ..meta(FileKind::Fifo) })?,
        MemberKind::Device | MemberKind::Whiteout => tree.add(dir, name, NodeMeta { acl, ..meta(FileKind::Device) })?,
        MemberKind::HardLink => {
            let first = hard_link_target(tree, change.target)?;
            let old = *tree.meta(first);
            // The engine applies the link's owner and mode to the file, so they change for all its names.
            *tree.meta_mut(first) = NodeMeta {
                mode: if old.kind == FileKind::Symlink { old.mode } else { change.mode },
                acl: if change.acl.is_empty() { old.acl } else { acl },
                nlink: old.nlink + 1,
                size: old.size,
                body: old.body,
                ..meta(old.kind)
            };
            tree.add_name(dir, name, tree.file_index(first))?
        }
    };
    tree.mark_in_layer(node, layer);
    Ok(())
}

/// Adds a directory, or updates an existing one and keeps its entries. Each layer repeats the parents of what it
/// changes, so an unchanged directory stays attributed to the lower layer.
fn declare_dir(tree: &mut ImageTree, dir: ImageNode, name: &[u8], new: NodeMeta) -> Result<ImageNode, String> {
    let Some(node) = tree.child(dir, name).filter(|&node| tree.meta(node).kind == FileKind::Dir) else {
        return tree.add(dir, name, new);
    };
    let access = |meta: &NodeMeta| (meta.mode, meta.uid, meta.gid, tree.bytes(meta.acl));
    if access(tree.meta(node)) != access(&new) {
        *tree.meta_mut(node) = new;
    }
    Ok(node)
}

fn hard_link_target(tree: &mut ImageTree, target: &[u8]) -> Result<ImageNode, String> {
    let no_file = || format!("a hard link leads to {}, which is no file; no engine can load that", shown(target));
    let names = components(target)?;
    let Some((name, above)) = names.split_last() else { return Err(no_file()) };
    let found = resolve_dir(tree, above, LookupMode::Find).ok().and_then(|dir| tree.child(dir, name));
    found.filter(|&node| tree.meta(node).kind != FileKind::Dir).ok_or_else(no_file)
}

/// Removes everything below `top` that this layer does not have. An opaque marker may come before or after the layer's
/// own members.
fn hide_lower(tree: &mut ImageTree, layer: u16, top: ImageNode) -> Result<(), String> {
    let mut pending = vec![top];
    while let Some(dir) = pending.pop() {
        for node in tree.all_children(dir).collect::<Vec<_>>() {
            count_lookup(tree)?;
            match tree.is_in_layer(node, layer) {
                _ if tree.is_removed(node) => {}
                true => pending.push(node),
                false => tree.remove(node),
            }
        }
    }
    Ok(())
}

fn count_lookup(tree: &mut ImageTree) -> Result<(), String> {
    tree.lookups += 1;
    limits::check(tree.lookups, MAX_LOOKUPS, "steps through paths")
}

fn shown(name: &[u8]) -> String {
    text::truncated(escape(OsStr::from_bytes(name)))
}

/// Splits a member's name into components. `..` is resolved lexically, as the engines do.
fn components(path: &[u8]) -> Result<Vec<&[u8]>, String> {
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

fn resolve_dir(tree: &mut ImageTree, names: &[&[u8]], mode: LookupMode) -> Result<ImageNode, String> {
    let mut symlinks = 0;
    names.iter().try_fold(ImageNode::ROOT, |dir, name| enter(tree, dir, name, mode, &mut symlinks))
}

fn enter(
    tree: &mut ImageTree,
    dir: ImageNode,
    name: &[u8],
    mode: LookupMode,
    symlinks: &mut usize,
) -> Result<ImageNode, String> {
    count_lookup(tree)?;
    let found = match name {
        [] | b"." => return Ok(dir),
        b".." => return Ok(tree.parent(dir)),
        name => tree.child(dir, name),
    };
    let node = match (mode, found) {
        (LookupMode::Extract(layer), found) if found.is_none_or(|node| !tree.is_in_layer(node, layer)) => {
            let node = declare_dir(tree, dir, name, NodeMeta::implied(Some(layer)))?;
            tree.mark_in_layer(node, layer);
            node
        }
        (_, Some(node)) => node,
        (LookupMode::Create, None) => tree.add(dir, name, NodeMeta::implied(None))?,
        (_, None) => return Err("a directory is missing".into()),
    };
    match *tree.meta(node) {
        NodeMeta { kind: FileKind::Dir, .. } => Ok(node),
        NodeMeta { body: NodeBody::Target(target), .. } if *symlinks < MAX_SYMLINKS => {
            *symlinks += 1;
            let target = tree.bytes(target).to_vec();
            let start = if target.starts_with(b"/") { ImageNode::ROOT } else { dir };
            target.split(|&byte| byte == b'/').try_fold(start, |dir, name| enter(tree, dir, name, mode, symlinks))
        }
        _ => Err(text::truncated(tree.path(node).to_string()) + " leads to no directory; no engine can load that"),
    }
}
