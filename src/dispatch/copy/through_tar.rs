//! Copies to or from a box in which no helper can run, by using the box's own shell and tar.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use boxhome_copy::archive::read::{Archive, Members};
use boxhome_copy::archive::write::Packer;
use boxhome_copy::landing::{self, Destination};
use boxhome_copy::screen::Screen;
use boxhome_copy::source::Source;
use boxhome_copy::{Notes, Receipt, Shape, Sink, Stop};
use boxhome_diagnose::contract::visit::{self, Outline, Visit};
use boxhome_fs::{
    AbsPath, Account, Advice, Code, Credentials, Environment, Error, ErrorCode, Fault, Gid, Kind, RelPath, Uid,
    names_a_folder,
};
use boxhome_privileged::handover::run_by_root::Places;
use boxhome_remote::tar::{Hazards, TarShell};
use boxhome_remote::{Login, Route, helper, shell};

use super::{Copy, Opened};
use crate::wire::errand::Chosen;

/// A shell in the box, and the user that the copy runs as.
struct Entered {
    shell: TarShell,
    outline: Outline,
    /// The user, in the form that the transport takes to select one.
    spec: String,
    environment: Environment,
}

impl Copy<'_> {
    fn enter(&mut self, route: &Route, why: &str, login: Login) -> Result<Entered, Error> {
        let no_tar = || helper::missing(route, &format!("{why}; nor has it a shell and a tar to fall back on"));
        let host = self.host.as_ref().ok_or_else(no_tar)?;
        let mut shell = TarShell::open(route, host.first_user(route).as_deref())?.ok_or_else(no_tar)?;
        let (accounts, own_contract) = shell.accounts()?;
        let listed = |uid| accounts.account(uid, accounts.by_uid(uid));
        let login = match (login, &shell.shell.login) {
            (Login::Container { user, groups, .. }, _) => visit::container_login(&accounts, &user, &groups)?,
            (_, Some(Login::Shell { uid, .. })) => listed(*uid),
            _ => listed(shell.uid),
        };
        let caller = Credentials { gid: shell.gid, ..listed(shell.uid).ids };
        let visit = Visit { login, contract: host.contract.clone() };
        let outline = visit.outline(&accounts, &caller, host.user.as_deref(), &own_contract)?;
        let (user, has_root) = (outline.user.clone(), shell.uid.is_root() && !route.no_root);
        if route.no_root && user.ids.uid.is_root() {
            return Err(ErrorCode::Refused
                .because("the user would be root, and --no-root forbids that; name another with --user"));
        }
        let spec = host.user.clone().filter(|spec| spec.contains(':')).unwrap_or_else(|| user.spec());
        let environment = Environment::default().at_home(user.home.clone());
        self.chosen = Some(Chosen { user, because: outline.because.into(), sandbox: None, has_root });
        Ok(Entered { shell, outline, spec, environment })
    }

    pub(super) fn upload_through_tar(
        &mut self,
        route: &Route,
        why: &str,
        login: Login,
        path: &Path,
        opened: Opened,
    ) -> Result<Receipt, Error> {
        let (rules, Opened { tops, source, .. }) = (&self.order.rules, opened);
        let beyond_tar = |what: &str| Err(helper::missing(route, &format!("{why}; and its tar is no use for {what}")));
        if rules.delete || rules.dry_run || tops.iter().any(|top| top.shape == Shape::Stream) {
            return beyond_tar("--delete, --dry-run or a single file from standard input");
        }
        let Entered { mut shell, outline, spec, environment } = self.enter(route, why, login)?;
        let destination = Destination::new(&environment, path, self.order.is_several())?;
        let found = shell.look(&destination.path)?;
        if found.is_link && found.kind != Some(Kind::Folder) {
            return beyond_tar("a destination that is a link to a file, or to nothing");
        }
        let mut landing = destination.arrange(found.kind, &destination.path, tops)?;
        // tar can set the mode of a directory only if the directory is a member of the archive.
        if let Some((above, name)) =
            destination.path.parent().zip(destination.path.file_name()).filter(|_| landing.is_the_copy)
        {
            (landing.base, landing.tops[0].name) = (above, RelPath::new(name.as_encoded_bytes()).unwrap_or_default());
        }
        let base = landing.base.clone();
        landing::fence(&mut landing, &base, &outline.protected)?;
        if shell.uid != outline.user.ids.uid && !route.no_root {
            let folders = landing.tops.iter().filter(|top| top.shape.is_tree()).map(|top| base.join(&top.name));
            // The box has not been inspected, so any ancestor of a protected path may be the missing directory.
            let is_near = |folder: &AbsPath| {
                outline.protected.iter().any(|path| path.shared_with(folder).components().count() > 1)
            };
            for folder in [base.clone()].into_iter().chain(folders).filter(|folder| !is_near(folder)) {
                provide(&mut shell, &folder, &outline.user)?;
            }
        }
        let mut shell = shell.switch_to(route, &outline.user, &spec)?;
        let mut hazards = Hazards::default();
        for top in &landing.tops {
            shell.find_hazards(&base, &top.name, &mut hazards)?;
        }
        // tar runs as the user, so it fails on its own where root declined to create a directory for the user.
        let explain = |error: Error| {
            let mut tops = landing.tops.iter().map(|top| base.join(&top.name));
            match tops.find(|top| places_for(&outline.user).contain(top)) {
                Some(top) if error.message.contains("denied") => landing::obeyed_by_root(&top, &outline.user),
                _ => error,
            }
        };
        shell.begin_extracting(&base).map_err(explain)?;
        let mut packer = Packer::new(Some(shell.channel()), format!("to {}", route.name), &landing);
        let mut screen = Screen::new(&mut packer, &landing, &self.excludes).beside(hazards.links, hazards.databases);
        let mut receipt = self.pour(source, &mut screen, &base);
        // An error of the source takes precedence. Otherwise tar's error is used, which says more than a broken pipe.
        let is_sources = receipt.error.as_ref().is_some_and(|error| error.code != ErrorCode::Io);
        if let Some(error) = shell.end_extracting().err().filter(|_| !is_sources) {
            receipt = Receipt { error: Some(explain(error)), ..receipt.unwritten() };
        }
        let what = format!("went through the box's tar, which takes every file and writes {base} in place");
        let advice = Advice::for_user("add boxhome to the image: `COPY --chmod=755 boxhome /usr/local/bin/boxhome`");
        receipt.faults.push(Fault::warning(Code::NonAtomicWrite, &base, what, why.into(), advice));
        Ok(receipt)
    }

    pub(super) fn download_through_tar(
        &mut self,
        route: &Route,
        why: &str,
        login: Login,
        paths: &[PathBuf],
    ) -> Result<(Vec<Shape>, Box<dyn Source>), Error> {
        let Entered { shell, outline, spec, environment } = self.enter(route, why, login)?;
        let mut source = FromTar { shell: shell.switch_to(route, &outline.user, &spec)?, sources: Vec::new() };
        for path in paths {
            let (whole, is_folder) = (environment.absolute(path)?, names_a_folder(path) || path == Path::new("~"));
            let shape = match source.shell.look(&whole)? {
                found if found.is_link && !is_folder && !self.order.follow_link => Shape::Link,
                found if found.kind == Some(Kind::Folder) => Shape::Folder,
                found if found.kind == Some(Kind::File) && !is_folder => Shape::File,
                _ => {
                    let user = &outline.user;
                    return Err(ErrorCode::Io
                        .because(format!("cannot copy {whole}: {user} finds no such file or folder; check the name")));
                }
            };
            if let Some(database) = self.database_in_use(&mut source.shell, &whole, shape)? {
                let what = format!("{database}, a SQLite database in use; close it, or leave it out with --exclude");
                return Err(helper::missing(route, &format!("{why}; and its tar is no use for {what}")));
            }
            source.sources.push((whole, shape));
        }
        Ok((source.sources.iter().map(|&(_, shape)| shape).collect(), Box::new(source)))
    }

    /// Returns a database in use that the box's tar would copy inconsistently, unless it is excluded.
    fn database_in_use(&self, shell: &mut TarShell, source: &AbsPath, shape: Shape) -> Result<Option<AbsPath>, Error> {
        let (base, top) = match source.parent().zip(source.file_name()) {
            Some((parent, name)) if shape != Shape::Folder => {
                (parent, RelPath::new(name.as_encoded_bytes()).unwrap_or_default())
            }
            _ => (source.clone(), RelPath::default()),
        };
        let mut hazards = Hazards::default();
        shell.find_hazards(&base, &top, &mut hazards)?;
        let is_sent = |path: &&RelPath| shape != Shape::Folder || !self.excludes.covers_below(path, false);
        Ok(hazards.databases.iter().filter(is_sent).map(|path| base.join(path)).min())
    }
}

/// Returns the paths that root runs or obeys. Without a helper in the box, root's home is assumed to be `/root`.
fn places_for(user: &Account) -> Places {
    Places::new(AbsPath::new("/root").as_ref(), user.home.as_ref())
}

/// As root, makes the first missing directory of `folder` for the user, unless root would obey what is put there.
fn provide(shell: &mut TarShell, folder: &AbsPath, user: &Account) -> Result<(), Error> {
    let places = places_for(user);
    let root = Account { ids: Credentials { uid: Uid::ROOT, gid: Gid(0), ..user.ids.clone() }, ..user.clone() };
    let upwards: Vec<_> = std::iter::successors(Some(folder.clone()), AbsPath::parent).collect();
    for step in upwards.iter().rev().skip(1) {
        if shell.look(step)?.kind.is_some() {
            continue;
        }
        if places.contain(step) {
            // The user may own its parent, and then makes it without root.
            break;
        }
        if !places.overlap(step) {
            return shell.provide(step, user);
        }
        shell.provide(step, &root)?;
    }
    Ok(())
}

struct FromTar {
    shell: TarShell,
    sources: Vec<(AbsPath, Shape)>,
}

impl Source for FromTar {
    fn pour(self: Box<Self>, sink: &mut dyn Sink, destination: &AbsPath) -> Receipt {
        let (Self { mut shell, sources }, mut notes) = (*self, Notes::default());
        let title = format!("the archive from {}", shell.channel().peer);
        let send = |(top, (path, shape)): (usize, &(AbsPath, Shape))| {
            let (folder, name) = match path.parent().zip(path.file_name()) {
                Some(apart) if *shape != Shape::Folder => apart,
                _ => (path.clone(), OsStr::new("")),
            };
            shell.begin_packing(&folder, name, *shape == Shape::File).map_err(Stop::Source)?;
            let root = RelPath::new(name.as_encoded_bytes()).unwrap_or_default();
            let mut archive =
                Archive::new(shell.channel(), Members { title: &title, destination, top, root: Some(&root) });
            let sent = archive.send(sink, &mut notes).map(|()| shell::hear(archive.rest()));
            match sent {
                Ok(heard) => heard.map(drop).map_err(|error| Stop::Source(shell.failure(&error))),
                // If the archive ends early, the box's own error says more than the parser's.
                Err(Stop::Source(_)) if shell.channel().has_ended() => {
                    Err(Stop::Source(shell.failure(&io::ErrorKind::UnexpectedEof.into())))
                }
                Err(Stop::Source(_)) if shell.channel().is_late() => {
                    Err(Stop::Source(shell.failure(&io::ErrorKind::TimedOut.into())))
                }
                Err(stop) => Err(stop),
            }
        };
        let flow = sources.iter().enumerate().try_for_each(send);
        Receipt::close(sink, flow, notes.faults())
    }
}
