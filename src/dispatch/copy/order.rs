//! Validates a `cp`, `pack` or `unpack` request, and turns it into the one form that all three share.

use std::ffi::OsString;
use std::path::PathBuf;

use boxhome_copy::Rules;
use boxhome_fs::{Error, ErrorCode, escape};
use boxhome_remote::place::{BoxName, Place};

use crate::model::request::{CpRequest, Options, PackRequest, TransferOptions, UnpackRequest};

pub struct Order {
    pub origin: Origin,
    pub goal: Goal,
    pub rules: Rules,
    pub chmod: Option<String>,
    pub follow_link: bool,
    pub options: Options,
}

pub enum Origin {
    /// One or more paths, all on the same machine.
    Places(Vec<Place>),
    Input {
        path: PathBuf,
        may_be_a_file: bool,
    },
}

pub enum Goal {
    Place(Place),
    /// An archive file. `None` means standard output.
    Archive(Option<PathBuf>),
}

fn usage<T>(message: impl Into<String>) -> Result<T, Error> {
    Err(ErrorCode::Usage.because(message))
}

impl Order {
    fn new(origin: Origin, goal: Goal, given: &TransferOptions) -> Result<Self, Error> {
        let TransferOptions { user, config, exclude, chmod, dry_run, fail_on, program, connection } = given.clone();
        let options =
            Options { user, config, exclude: exclude.clone(), fail_on, program, connection, ..Options::default() };
        let is_policy = given.user.as_ref().is_some_and(|spec| matches!(spec.split(':').next(), Some("root" | "0")));
        let rules = Rules { excludes: exclude, dry_run, sets_modes: chmod.is_some(), is_policy, ..Rules::default() };
        let order = Self { origin, goal, rules, chmod, follow_link: false, options };
        if matches!(order.goal, Goal::Archive(_)) && order.boxes().is_empty() && given.user.is_some() {
            return usage("an archive names no owner, and is read and written as the caller; leave out --user");
        }
        Ok(order)
    }

    pub fn cp(request: &CpRequest) -> Result<Self, Error> {
        let is_dash = |operand: &OsString| operand == "-";
        let origin = match &request.sources[..] {
            [] => return usage("there is nothing to copy; name a source, and then the destination"),
            [only] if is_dash(only) => Origin::Input { path: only.into(), may_be_a_file: true },
            several if several.iter().any(is_dash) => {
                return usage("`-` is standard input, and has to be the only source");
            }
            sources => {
                let places: Vec<_> = sources.iter().map(|source| Place::parse(source)).collect::<Result<_, _>>()?;
                if let Some(other) = places.iter().position(|place| place.inside != places[0].inside) {
                    let (first, other) = (escape(&sources[0]), escape(&sources[other]));
                    return usage(format!("{first} and {other} are not on one machine; copy them one at a time"));
                }
                Origin::Places(places)
            }
        };
        let goal = match (is_dash(&request.destination), &origin) {
            (true, Origin::Input { .. }) => return usage("`-` cannot be both the source and the destination"),
            (true, _) if request.delete => return usage("--delete needs a folder as the destination"),
            (true, _) => Goal::Archive(None),
            (false, _) => Goal::Place(Place::parse(&request.destination)?),
        };
        let has_no_path = request.destination.as_encoded_bytes().ends_with(b":");
        if request.delete && has_no_path && matches!(&goal, Goal::Place(place) if place.inside.is_some()) {
            let given = escape(&request.destination);
            return usage(format!("{given} has no path; is a variable unset? To --delete in the home, write {given}~"));
        }
        let order = Self::new(origin, goal, &request.options)?;
        let rules = Rules { delete: request.delete, checksum: request.checksum, ..order.rules };
        Ok(Self { rules, follow_link: request.follow_link, ..order })
    }

    pub fn pack(request: &PackRequest) -> Result<Self, Error> {
        let folder = Place::parse(&request.folder)?;
        let archive = Some(request.archive.clone()).filter(|path| path.as_os_str() != "-");
        let contents = Place { path: folder.path.join("."), ..folder };
        Self::new(Origin::Places(vec![contents]), Goal::Archive(archive), &request.options)
    }

    pub fn unpack(request: &UnpackRequest) -> Result<Self, Error> {
        let origin = Origin::Input { path: request.archive.clone(), may_be_a_file: false };
        Self::new(origin, Goal::Place(Place::parse(&request.folder)?), &request.options)
    }

    /// Returns the boxes involved: first the source's, then the destination's.
    pub fn boxes(&self) -> Vec<BoxName> {
        let source = if let Origin::Places(places) = &self.origin { places.first() } else { None };
        let destination = if let Goal::Place(place) = &self.goal { Some(place) } else { None };
        source.into_iter().chain(destination).filter_map(|place| place.inside.clone()).collect()
    }

    pub fn is_several(&self) -> bool {
        matches!(&self.origin, Origin::Places(places) if places.len() > 1)
    }
}
