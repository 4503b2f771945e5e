//! The sources of a copy: file trees, an archive, or a stream that becomes one file.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use boxhome_fs::access::trail::{End, Reached};
use boxhome_fs::{
    AbsPath, Environment, Error, ErrorCode, Kind, Live, RelPath, Stamp, Uid, escape, names_a_folder, text, view,
};

use crate::archive::compression;
use crate::archive::read::{self, Archive, Members};
use crate::entry::{Body, Entry, Name, Shape, Top};
use crate::notes::Notes;
use crate::reader::{Reader, Root};
use crate::stream::{Content, Ending, PIECE_BYTES, Piece, Receipt, Sink, Stop};
use crate::symlink_check::check_links;

/// The sending end of a copy.
pub trait Source {
    /// Sends every entry and finishes the sink. `destination` is used only in messages.
    fn pour(self: Box<Self>, sink: &mut dyn Sink, destination: &AbsPath) -> Receipt;
}

pub struct Trees {
    pub reader: Reader,
    pub dry_run: bool,
}

impl Source for Trees {
    fn pour(self: Box<Self>, sink: &mut dyn Sink, _: &AbsPath) -> Receipt {
        let (flow, faults) = self.reader.send(sink, self.dry_run);
        Receipt::close(sink, flow, faults)
    }
}

/// Resolves each source operand for the user `reader`. An operand that is a symlink means the symlink itself, unless
/// `follow` is set or the operand ends in a slash.
pub fn resolve(
    view: &Live,
    environment: &Environment,
    reader: Uid,
    paths: &[PathBuf],
    follow: bool,
) -> Result<Vec<Root>, Error> {
    let root = |path: &PathBuf| {
        let (shown, is_folder) = (environment.absolute(path)?, names_a_folder(path) || path == Path::new("~"));
        let unreadable = |why: &str| ErrorCode::Io.because(format!("cannot copy {shown}: {why}"));
        let failed = |error: &io::Error| match error.kind() {
            io::ErrorKind::NotFound => unreadable("there is no such file or folder; check the name"),
            _ => unreadable(&format!("{}; make it readable, or copy it as its owner", text::reason(error))),
        };
        let last = shown.file_name().filter(|_| !follow && !is_folder);
        let followed = last.and(shown.parent()).unwrap_or_else(|| shown.clone());
        let trail = Reached::resolve(view, &followed).map_err(|error| failed(&error))?;
        check_links(view, &shown, &trail, reader)?;
        let (physical, inode) = match (&trail.end, last) {
            (End::Found, Some(last)) => {
                (trail.physical().join(last), *trail.node.child(last).map_err(|error| failed(&error))?.inode())
            }
            (End::Found, None) => (trail.physical(), trail.last().inode),
            (End::Unreadable(error), _) => return Err(failed(error)),
            (End::Loop(_), _) => return Err(unreadable("its links never end")),
            (End::Missing { .. } | End::NotFolder, _) => return Err(failed(&io::ErrorKind::NotFound.into())),
        };
        match inode.kind {
            Kind::File if is_folder => Err(unreadable("it is a file, not a folder")),
            Kind::File | Kind::Folder | Kind::Link => Ok(Root { shown: shown.clone(), physical, inode }),
            other => Err(unreadable(&format!("it is a {}; to copy what it gives, send that to `-`", other.noun()))),
        }
    };
    paths.iter().map(root).collect()
}

pub fn shape(root: &Root) -> Shape {
    match root.inode.kind {
        Kind::Folder => Shape::Folder,
        Kind::Link => Shape::Link,
        _ => Shape::File,
    }
}

/// A file or standard input whose first bytes have been read, to tell whether it is an archive.
pub struct Input {
    title: String,
    is_archive: bool,
    bytes: io::Chain<Cursor<Vec<u8>>, File>,
}

impl Input {
    /// Opens `path`, or standard input if `path` is `-`.
    pub fn open(view: &Live, environment: &Environment, reader: Uid, path: &Path) -> Result<Self, Error> {
        let title = if path == Path::new("-") { "standard input".into() } else { escape(path) };
        let failed = |error: io::Error| {
            ErrorCode::Io
                .because(format!("cannot read {title}: {}; name a file that can be read", text::reason(&error)))
        };
        let file = match path == Path::new("-") {
            true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            false => {
                let whole = environment.absolute(path)?;
                let trail = Reached::resolve(view, &whole).map_err(failed)?;
                // For `<(command)`, a shell passes a symlink that only the kernel can follow.
                let is_own_descriptor =
                    ["/dev/fd", "/dev/stdin", "/proc/self/fd"].iter().any(|top| whole.starts_with(top));
                if is_own_descriptor || !reader.is_root() {
                    File::open(&whole)
                } else {
                    check_links(view, &whole, &trail, reader)?;
                    if trail.is_found() {
                        trail.node.reopen(rustix::fs::OFlags::RDONLY)
                    } else {
                        Err(rustix::io::Errno::NOENT.into())
                    }
                }
            }
        };
        let file = file.map_err(failed)?;
        if io::IsTerminal::is_terminal(&file) {
            return Err(ErrorCode::Usage.because(format!("{title} is a terminal; pipe or redirect a file into it")));
        }
        let sample = compression::head(&file, read::SAMPLE_BYTES).map_err(failed)?;
        Ok(Self { is_archive: read::is_archive(&sample), bytes: Cursor::new(sample).chain(file), title })
    }

    pub fn is_archive(&self) -> bool {
        self.is_archive
    }

    /// Treats the input as an archive. Other input is refused here, before a destination is created for it.
    pub fn into_archive(self) -> Result<(Top, Box<dyn Source>), Error> {
        if !self.is_archive {
            return Err(read::refusal(&self.title, self.bytes.get_ref().0.get_ref()));
        }
        Ok((Top { name: RelPath::default(), shape: Shape::Archive }, Box::new(Packed(self))))
    }

    pub fn into_file(self) -> (Top, Box<dyn Source>) {
        (Top { name: RelPath::default(), shape: Shape::Stream }, Box::new(Loose { input: self, piece: Vec::new() }))
    }
}

struct Packed(Input);

impl Source for Packed {
    fn pour(self: Box<Self>, sink: &mut dyn Sink, destination: &AbsPath) -> Receipt {
        let (Input { title, bytes, .. }, mut notes) = (self.0, Notes::default());
        let members = Members { title: &title, destination, top: 0, root: None };
        let failed =
            |error| Stop::Source(ErrorCode::Io.because(format!("cannot read {title}: {}", text::reason(&error))));
        let flow = compression::decoder(bytes).map_err(failed).and_then(|plain| {
            let mut archive = Archive::new(plain, members);
            archive.send(sink, &mut notes).and_then(|()| archive.verify())
        });
        Receipt::close(sink, flow, notes.faults())
    }
}

struct Loose {
    input: Input,
    piece: Vec<u8>,
}

impl Source for Loose {
    fn pour(mut self: Box<Self>, sink: &mut dyn Sink, _: &AbsPath) -> Receipt {
        let (body, stamp) = (Body::File { size: 0, changed: i64::MAX }, Stamp { mode: 0o644, modified: view::now() });
        let flow = sink.put(&Entry { name: Name::default(), body, stamp }, &mut *self);
        Receipt::close(sink, flow, Vec::new())
    }
}

impl Content for Loose {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        self.piece.clear();
        match (&mut self.input.bytes).take(PIECE_BYTES as u64).read_to_end(&mut self.piece) {
            Ok(0) => Ok(Piece::End(Ending::Whole)),
            Ok(_) => Ok(Piece::Data(&self.piece)),
            Err(error) => Err(Stop::Source(ErrorCode::Io.because(format!(
                "cannot read {}: {}",
                self.input.title,
                text::reason(&error)
            )))),
        }
    }
}
