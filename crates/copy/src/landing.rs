//! Works out where each source goes from the destination operand, by the rules of `docker cp`.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use boxhome_fs::access::trail::{End, Reached, Trail};
use boxhome_fs::{AbsPath, Account, Environment, Error, ErrorCode, Kind, Live, RelPath, escape, names_a_folder};
use boxhome_privileged::contract::{Contract, Protected};
use boxhome_privileged::handover::destination::is_shared_by_the_system;

use crate::entry::{Shape, Top};
use crate::placement::{Landing, Rules};
use crate::reader::Root;
use crate::symlink_check::check_links;

/// The destination operand of a copy.
pub struct Destination {
    pub path: AbsPath,
    /// Whether the operand is spelled so that it can only be a directory, as with a trailing slash.
    is_folder: bool,
    /// Whether several sources were named, though some may have been excluded.
    is_several: bool,
}

/// A destination that has been resolved and checked on this machine.
pub struct Plan {
    pub landing: Landing,
    /// How the destination resolved. Root relies on this one resolution, and does not look the path up again.
    pub trail: Trail,
    /// The base of the placement, with every symlink resolved.
    pub physical: AbsPath,
    /// The paths that the contract protects, with every symlink resolved.
    pub protected: Vec<AbsPath>,
}

impl Destination {
    pub fn new(environment: &Environment, path: &Path, is_several: bool) -> Result<Self, Error> {
        Ok(Self { path: environment.absolute(path)?, is_folder: is_several || names_a_folder(path), is_several })
    }

    /// Decides where each source goes, without touching the disk. `existing` is the type of what is at the destination
    /// now, and `file` is the path that a single file would get.
    pub fn arrange(&self, there: Option<Kind>, file: &AbsPath, mut tops: Vec<Top>) -> Result<Landing, Error> {
        let path = &self.path;
        let refuse = |why: String| Err(ErrorCode::Usage.because(format!("cannot copy to {path}: {why}")));
        let mut landing = Landing { base: path.clone(), tops: Vec::new(), is_the_copy: false, protected: Vec::new() };
        match (there, &mut tops[..]) {
            (None | Some(Kind::File | Kind::Link), [top]) if !top.shape.is_tree() && !self.is_folder => {
                let Some((above, name)) = file.parent().zip(file.file_name()) else {
                    return refuse("a folder on the way is missing".into());
                };
                (landing.base, top.name) = (above, RelPath::new(name.as_bytes()).unwrap_or_default());
                landing.is_the_copy = true;
            }
            (_, [Top { shape: Shape::Stream, .. }]) => {
                return refuse("it is no file, and standard input is no tar archive; name the file to write".into());
            }
            (None, [top @ Top { shape: Shape::Folder, .. }]) if !self.is_several => {
                (landing.is_the_copy, top.name) = (true, RelPath::default())
            }
            (None | Some(Kind::Folder), _) => {}
            (Some(other), _) => {
                return refuse(format!(
                    "it is a {}, and what is copied needs a folder; name another place",
                    other.noun()
                ));
            }
        }
        let mut names = HashSet::new();
        if let Some(twice) = tops.iter().find(|top| !top.name.is_empty() && !names.insert(&top.name)) {
            return refuse(format!("two sources are called {}; copy them one at a time", escape(twice.name.as_ref())));
        }
        Ok(Landing { tops, ..landing })
    }

    /// Resolves the destination, places the sources, and checks that the contract's user may write there.
    pub fn plan(&self, view: &Live, contract: &Contract, tops: Vec<Top>, rules: &Rules) -> Result<Plan, Error> {
        let path = &self.path;
        let refuse = |why: String| Err(ErrorCode::Usage.because(format!("cannot copy to {path}: {why}")));
        let resolve = |path: &AbsPath| {
            let cannot_start = |error| ErrorCode::Io.because(format!("cannot open /: {error}"));
            Reached::resolve(view, path).map(|reached| reached.trail).map_err(cannot_start)
        };
        let mut trail = resolve(path)?;
        let (mut there, mut file) = (trail.is_found().then(|| trail.last().inode.kind), trail.physical());
        // A symlink replaces a symlink at the destination. Following the old one would replace its target instead.
        if let ([Top { shape: Shape::Link, .. }], Some((above, name))) =
            (&tops[..], path.parent().zip(path.file_name()))
            && there != Some(Kind::Folder)
            && !self.is_folder
        {
            trail = resolve(&above)?;
            (there, file) = (None, trail.physical().join(name));
        }
        check_links(view, path, &trail, contract.user.ids.uid)?;
        match &trail.end {
            End::Loop(link) => return refuse(format!("the links from {} never end; remove one", trail.path_of(*link))),
            End::NotFolder => {
                return refuse(format!("{} is not a folder; name another place", trail.path_of(trail.at)));
            }
            _ if trail.rest.iter().any(|name| name == "..") => {
                return refuse("it has a `..` after a folder that is missing; spell it without".into());
            }
            _ => {}
        }
        let mut landing = self.arrange(there, &file, tops)?;
        let physical = if landing.base == *path { trail.physical() } else { landing.base.clone() };
        let protected = protected_paths(view, contract);
        fence(&mut landing, &physical, &protected)?;
        let mut pruned =
            landing.tops.iter().filter(|top| rules.delete && top.shape.is_tree()).map(|top| physical.join(&top.name));
        if let Some(shared) = pruned.find(is_shared_by_the_system) {
            return Err(ErrorCode::Refused.because(format!(
                "refusing to --delete in {shared}, which is part of the system; name a folder of its own below it"
            )));
        }
        Ok(Plan { landing, trail, physical, protected })
    }
}

impl Plan {
    /// Refuses to copy a local source into itself, or to let `--delete` remove a source.
    pub fn check_apart_from(
        &self,
        roots: &[Root],
        rules: &Rules,
        is_excluded: impl Fn(&RelPath) -> bool,
    ) -> Result<(), Error> {
        for (root, top) in roots.iter().zip(&self.landing.tops) {
            let copy = self.physical.join(&top.name);
            let why = match below(&root.physical, &copy) {
                Some(inside) if !is_excluded(&inside) => {
                    format!("refusing to copy {} into itself, at {copy}", root.shown)
                }
                _ => match roots.iter().find(|other| rules.delete && other.physical.starts_with(&copy)) {
                    Some(other) => format!("refusing to --delete in {copy}, which holds the source {}", other.shown),
                    None => continue,
                },
            };
            return Err(ErrorCode::Refused.because(format!("{why}; name a destination outside the sources")));
        }
        Ok(())
    }
}

fn below(top: &AbsPath, path: &AbsPath) -> Option<RelPath> {
    RelPath::new(path.strip_prefix(top).ok()?.as_os_str().as_bytes()).ok()
}

/// Returns the real location of each protected path, and the symlinks that lead there. Nothing is protected from root.
fn protected_paths(view: &Live, contract: &Contract) -> Vec<AbsPath> {
    let mut paths = Vec::new();
    for protected in contract.protected.iter().filter(|_| !contract.user.ids.uid.is_root()) {
        let trails = protected
            .candidates(&contract.search_path)
            .into_iter()
            .filter_map(|path| Reached::resolve(view, &path).ok());
        for trail in trails.filter(|trail| trail.is_found() || matches!(protected, Protected::Path(_))) {
            let links = (0..trail.steps.len()).filter(|&step| trail.steps[step].inode.kind == Kind::Link);
            paths.extend(links.map(|link| trail.path_of(link)).chain([trail.physical()]));
        }
    }
    paths
}

/// Records in `placement` what is protected below its base, and refuses a source that would go to a protected path.
pub fn fence(landing: &mut Landing, base: &AbsPath, protected: &[AbsPath]) -> Result<(), Error> {
    landing.protected = protected.iter().filter_map(|path| below(base, path)).collect();
    let is_onto = |top: &&Top| {
        protected.iter().any(|path| base.starts_with(path)) || landing.is_fenced(&top.name, top.shape.is_tree())
    };
    landing
        .tops
        .iter()
        .find(is_onto)
        .map_or(Ok(()), |top| Err(protection(&base.join(&top.name), "the contract protects it")))
}

/// Returns the error for a path that root must not give to the user, because root runs or obeys what is there.
pub fn obeyed_by_root(path: &AbsPath, user: &Account) -> Error {
    protection(path, &format!("root runs or obeys what is there, so if it were {user}'s, {user} could become root"))
}

pub fn protection(path: &AbsPath, why: &str) -> Error {
    ErrorCode::Refused.because(format!(
        "refusing to copy onto {path}: {why}; with `--user root` the copy is root's, and the agent cannot change it"
    ))
}
