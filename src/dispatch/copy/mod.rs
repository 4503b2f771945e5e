//! Runs `cp`, `pack` and `unpack`. Each sends one source into one sink, and either end may be in a box.

mod far;
pub(super) mod local;
mod order;
mod through_tar;

use std::fs::File;
use std::path::{Path, PathBuf};

pub use boxhome_copy::Progress;
use boxhome_copy::archive::compression::is_named_like_an_archive;
use boxhome_copy::chmod::Chmod;
use boxhome_copy::landing::Destination;
use boxhome_copy::packing::Parcel;
use boxhome_copy::reader::{Reader, Root};
use boxhome_copy::source::{self, Input, Source, Trees};
use boxhome_copy::{Action, Gate, Landing, Receipt, Shape, Sink, Top};
use boxhome_fs::{AbsPath, Code, Error, ErrorCode, Fault, FileId, Globs};
use boxhome_remote::Route;
use boxhome_remote::place::{BoxName, Place};

use self::local::Process;
use self::order::{Goal, Order, Origin};
use super::host::Host;
use super::remedy::{Addressee, Far};
use super::session::Session;
use crate::model::report::{CopyChange, Report, Summary};
use crate::model::request::{CpRequest, Options, PackRequest, UnpackRequest};
use crate::wire::errand::{Chosen, Verdict};

/// What the command line provides to a copy, and a library call does not.
#[derive(Default)]
pub struct Console {
    /// Where an archive is written if no file is named for it.
    pub output: Option<File>,
    pub progress: Progress,
}

/// Copies files and directories, locally or to or from a box, by the path rules of `docker cp`.
///
/// In a box they are read and written as the user, so that user owns them. Only what has changed is sent, and a file
/// appears under its name only once it is complete.
pub fn cp(request: &CpRequest) -> Report {
    cp_on(&Console::default(), request)
}

/// Writes a folder's contents as a tar archive that extracts without privileges, into a folder of any owner.
pub fn pack(request: &PackRequest) -> Report {
    pack_on(&Console::default(), request)
}

/// Extracts a tar archive that need not be trusted: nothing outside the directory changes.
pub fn unpack(request: &UnpackRequest) -> Report {
    unpack_on(&Console::default(), request)
}

pub fn cp_on(console: &Console, request: &CpRequest) -> Report {
    run("cp", console, Order::cp(request))
}

pub fn pack_on(console: &Console, request: &PackRequest) -> Report {
    run("pack", console, Order::pack(request))
}

pub fn unpack_on(console: &Console, request: &UnpackRequest) -> Report {
    run("unpack", console, Order::unpack(request))
}

fn run(command: &'static str, console: &Console, order: Result<Order, Error>) -> Report {
    let report = |order: Order| {
        let options: &Options = &order.options;
        let is_for_a_user = order.boxes().is_empty() && (options.user.is_some() || options.config.is_some());
        let session = if is_for_a_user { Session::open_for_copy(options)? } else { Session::plain(options)? };
        let mut copy = Copy {
            chmod: order.chmod.as_deref().map(Chmod::parse).transpose()?,
            excludes: Globs::new(&order.rules.excludes)?,
            host: (!order.boxes().is_empty()).then(|| Host::new(&session)).transpose()?,
            chosen: options.user.as_ref().filter(|_| is_for_a_user).map(|_| session.chosen()),
            notes: session.loaded.notes.clone(),
            receiving: None,
            session: &session,
            order: &order,
            console,
        };
        let receipt = copy.carry_out().unwrap_or_else(|failure| failure);
        Ok(copy.report(command, receipt))
    };
    order.and_then(report).unwrap_or_else(|error| Report::failed(command, error))
}

/// The state of one running copy.
struct Copy<'a> {
    session: &'a Session<'a>,
    order: &'a Order,
    console: &'a Console,
    chmod: Option<Chmod>,
    excludes: Globs,
    host: Option<Host>,
    /// The user who was chosen to read or write, once that is known.
    chosen: Option<Chosen>,
    notes: Vec<Fault>,
    /// The box that is written to, and whether its helper runs under sudo.
    receiving: Option<(Route, bool)>,
}

/// The sources of a copy, ready to be sent.
struct Opened {
    tops: Vec<Top>,
    source: Box<dyn Source>,
    /// The sources that are on this machine.
    roots: Vec<Root>,
}

impl Copy<'_> {
    /// Performs the copy. An error means that the copy did not begin.
    fn carry_out(&mut self) -> Result<Receipt, Receipt> {
        match &self.order.goal {
            Goal::Archive(path) => Ok(self.write_archive(path.as_deref())?),
            Goal::Place(place) => {
                let opened = self.open(None)?;
                match &place.inside {
                    Some(name) => self.upload(name, &place.path, opened),
                    None => self.write_folder(&place.path, opened),
                }
            }
        }
    }

    fn open(&mut self, skipped: Option<FileId>) -> Result<Opened, Error> {
        let (view, environment, caller) =
            (&self.session.view, &self.session.loaded.environment, self.session.caller.uid);
        let places = match &self.order.origin {
            Origin::Places(places) => places,
            Origin::Input { path, may_be_a_file } => {
                let input = Input::open(view, environment, caller, path)?;
                let is_kept_whole = matches!(&self.order.goal, Goal::Place(to) if is_named_like_an_archive(&to.path));
                let is_a_file = *may_be_a_file && (is_kept_whole || !input.is_archive());
                let (top, source) = if is_a_file { input.into_file() } else { input.into_archive()? };
                return Ok(Opened { tops: vec![top], source, roots: Vec::new() });
            }
        };
        // Excludes also apply to several operands, which a shell's `*` may have produced.
        let is_wanted = |place: &&Place| {
            let is_folder = place.inside.is_some() || place.path.is_dir();
            places.len() == 1 || !self.excludes.matches_below(&place.copied_name(), is_folder)
        };
        let wanted: Vec<_> = places.iter().filter(is_wanted).collect();
        let paths: Vec<PathBuf> = wanted.iter().map(|place| place.path.clone()).collect();
        let (shapes, source, roots): (Vec<Shape>, Box<dyn Source>, _) = match &places[0].inside {
            Some(name) => self.download(name, &paths).map(|(shapes, source)| (shapes, source, Vec::new()))?,
            None => {
                let roots = source::resolve(view, environment, caller, &paths, self.order.follow_link)?;
                let reader = Reader::start(roots.clone(), self.excludes.clone(), skipped.into_iter().collect())?;
                (
                    roots.iter().map(source::shape).collect(),
                    Box::new(Trees { reader, dry_run: self.order.rules.dry_run }),
                    roots,
                )
            }
        };
        let tops = wanted.iter().zip(shapes).map(|(place, shape)| Top { name: place.copied_name(), shape });
        Ok(Opened { tops: tops.collect(), source, roots })
    }

    fn pour(&self, source: Box<dyn Source>, sink: &mut dyn Sink, destination: &AbsPath) -> Receipt {
        source.pour(&mut Gate::new(sink, self.chmod.as_ref(), &self.console.progress), destination)
    }

    fn write_folder(&self, path: &Path, Opened { tops, source, roots }: Opened) -> Result<Receipt, Receipt> {
        let (session, rules) = (self.session, &self.order.rules);
        let is_link = matches!(tops[..], [Top { shape: Shape::Link, .. }]);
        let destination = Destination::new(&session.loaded.environment, path, self.order.is_several())?;
        let plan = destination.plan(&session.view, &session.loaded.contract, tops, rules)?;
        plan.check_apart_from(&roots, rules, |inside| self.excludes.covers_below(inside, true))?;
        // The next copy to this destination would be written through the symlink.
        if is_link && roots.is_empty() && plan.landing.base != destination.path {
            return Err(ErrorCode::Refused
                .because(format!(
                    "refusing to make {} a link that the box chose; copy what it leads to with --follow-link, or \
                     copy it into a folder",
                    destination.path
                ))
                .into());
        }
        // An earlier copy from the box may have created this symlink.
        if rules.delete && !self.order.boxes().is_empty() && destination.path.is_symlink() {
            let (link, real) = (&destination.path, &plan.physical);
            let why = format!("refusing to --delete through the link {link}; if you mean {real}, name that");
            return Err(ErrorCode::Refused.because(why).into());
        }
        local::deliver(session, &plan, rules, Process::Callers, |sink| self.pour(source, sink, &plan.landing.base))
    }

    fn write_archive(&mut self, path: Option<&Path>) -> Result<Receipt, Error> {
        let (session, console) = (self.session, self.console);
        let parcel = match (path, console.output.as_ref().and_then(|output| output.try_clone().ok())) {
            (Some(path), _) => {
                Parcel::at(&session.view, &session.loaded.environment.absolute(path)?, session.caller.uid)?
            }
            (None, Some(output)) => Parcel::stream(output),
            (None, None) => return Err(ErrorCode::Usage.because("the archive has nowhere to go; name a file for it")),
        };
        let Opened { tops, source, roots } = self.open(parcel.own_file())?;
        let above = |root: &Root| if tops[0].name.is_empty() { Some(root.shown.clone()) } else { root.shown.parent() };
        let base = roots.first().and_then(above).unwrap_or_else(AbsPath::root);
        let landing = Landing { base, tops, is_the_copy: false, protected: Vec::new() };
        Ok(parcel
            .fill(&landing, &self.excludes, self.order.rules.dry_run, |sink| self.pour(source, sink, &landing.base)))
    }

    fn route(&self, name: &BoxName) -> Result<Route, Error> {
        let connection = &self.order.options.connection;
        let mut route = Route::new(name, connection, &self.order.boxes())?;
        route.begin(connection);
        Ok(route)
    }

    fn report(self, command: &'static str, receipt: Receipt) -> Report {
        let Receipt { files, bytes, unchanged, deleted, listed, faults, error } = receipt;
        let change =
            |(action, path): (_, AbsPath)| CopyChange { path: path.to_path_buf(), deleted: action == Action::Delete };
        let (dry_run, changes) = (self.order.rules.dry_run, listed.into_iter().map(change).collect());
        let summary = Summary::Copy { dry_run, files, bytes, unchanged, deleted, changes };
        // Problems with the user's account or HOME do not affect a copy, and are left to `doctor`.
        let notes = self.notes.into_iter().filter(|note| note.code == Code::UntrustedContract);
        let verdict = Verdict { chosen: self.chosen, faults: notes.chain(faults).collect(), summary, error };
        let far = self.receiving.as_ref().zip(self.host.as_ref());
        let far = far.map(|((route, is_under_sudo), host)| Far { route, host, is_under_sudo: *is_under_sudo });
        let box_name = self.order.boxes().last().map(BoxName::to_string);
        Report { box_name, ..Addressee::new(self.session, far).report(command, verdict) }
    }
}
