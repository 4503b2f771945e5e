//! Validates a `cp`, `pack` or `unpack` request, and turns it into the one form that all three share.

use std::ffi::OsString;
use std::path::PathBuf;

use boxhome_copy::CopyRules;
use boxhome_fs::{Error, ErrorCode, escape};
use boxhome_remote::location::{BoxName, Location};

use crate::model::request::{CpRequest, Options, PackRequest, TransferOptions, UnpackRequest};

pub struct CopySpec {
    pub from: CopyFrom,
    pub to: CopyTo,
    pub rules: CopyRules,
    pub chmod: Option<String>,
    pub follow_link: bool,
    pub options: Options,
}

pub enum CopyFrom {
    /// One or more paths, all on the same machine.
    Places(Vec<Location>),
    Input {
        path: PathBuf,
        may_be_a_file: bool,
    },
}

pub enum CopyTo {
    Place(Location),
    /// An archive file. `None` means standard output.
    Archive(Option<PathBuf>),
}

fn usage<T>(message: impl Into<String>) -> Result<T, Error> {
    Err(ErrorCode::Usage.error(message))
}

impl CopySpec {
    fn new(from: CopyFrom, to: CopyTo, given: &TransferOptions) -> Result<Self, Error> {
        let TransferOptions { user, config, exclude, chmod, dry_run, fail_on, program, connection } = given.clone();
        let options =
            Options { user, config, exclude: exclude.clone(), fail_on, program, connection, ..Options::default() };
        let is_for_root = given.user.as_ref().is_some_and(|spec| matches!(spec.split(':').next(), Some("root" | "0")));
        let rules =
            CopyRules { excludes: exclude, dry_run, sets_modes: chmod.is_some(), is_for_root, ..CopyRules::default() };
        let spec = Self { from, to, rules, chmod, follow_link: false, options };
        if matches!(spec.to, CopyTo::Archive(_)) && spec.boxes().is_empty() && given.user.is_some() {
            return usage("an archive names no owner, and is read and written as the caller; leave out --user");
        }
        Ok(spec)
    }

    pub fn cp(request: &CpRequest) -> Result<Self, Error> {
        let is_dash = |operand: &OsString| operand == "-";
        let from = match &request.sources[..] {
            [] => return usage("there is nothing to copy; name a source, and then the destination"),
            [only] if is_dash(only) => CopyFrom::Input { path: only.into(), may_be_a_file: true },
            several if several.iter().any(is_dash) => {
                return usage("`-` is standard input, and has to be the only source");
            }
            sources => {
                let places: Vec<_> = sources.iter().map(|source| Location::parse(source)).collect::<Result<_, _>>()?;
                if let Some(other) = places.iter().position(|place| place.box_name != places[0].box_name) {
                    let (first, other) = (escape(&sources[0]), escape(&sources[other]));
                    return usage(format!("{first} and {other} are not on one machine; copy them one at a time"));
                }
                CopyFrom::Places(places)
            }
        };
        let to = match (is_dash(&request.destination), &from) {
            (true, CopyFrom::Input { .. }) => return usage("`-` cannot be both the source and the destination"),
            (true, _) if request.delete => return usage("--delete needs a directory as the destination"),
            (true, _) => CopyTo::Archive(None),
            (false, _) => CopyTo::Place(Location::parse(&request.destination)?),
        };
        let has_no_path = request.destination.as_encoded_bytes().ends_with(b":");
        if request.delete && has_no_path && matches!(&to, CopyTo::Place(place) if place.box_name.is_some()) {
            let given = escape(&request.destination);
            return usage(format!("{given} has no path; is a variable unset? To --delete in the home, write {given}~"));
        }
        let spec = Self::new(from, to, &request.options)?;
        let rules = CopyRules { delete: request.delete, checksum: request.checksum, ..spec.rules };
        Ok(Self { rules, follow_link: request.follow_link, ..spec })
    }

    pub fn pack(request: &PackRequest) -> Result<Self, Error> {
        let dir = Location::parse(&request.folder)?;
        let archive = Some(request.archive.clone()).filter(|path| path.as_os_str() != "-");
        let contents = Location { path: dir.path.join("."), ..dir };
        Self::new(CopyFrom::Places(vec![contents]), CopyTo::Archive(archive), &request.options)
    }

    pub fn unpack(request: &UnpackRequest) -> Result<Self, Error> {
        let from = CopyFrom::Input { path: request.archive.clone(), may_be_a_file: false };
        Self::new(from, CopyTo::Place(Location::parse(&request.folder)?), &request.options)
    }

    /// Returns the boxes involved: first the source's, then the destination's.
    pub fn boxes(&self) -> Vec<BoxName> {
        let source = if let CopyFrom::Places(places) = &self.from { places.first() } else { None };
        let destination = if let CopyTo::Place(place) = &self.to { Some(place) } else { None };
        source.into_iter().chain(destination).filter_map(|place| place.box_name.clone()).collect()
    }

    pub fn has_many_sources(&self) -> bool {
        matches!(&self.from, CopyFrom::Places(places) if places.len() > 1)
    }
}
