//! Lists the files below one of an agent's directories.

use std::io;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::ordered_walk::{OrderedWalk, SortedNames};
use boxhome_fs::{AbsPath, Error, ErrorCode, FileKind, Handle, RelPath, text};

/// How many directories may lie between a conversation's own directory and a file in it.
pub const MAX_DEPTH: usize = 6;

pub struct ListedFile {
    /// The path below the directory that was listed.
    pub name: RelPath,
    pub path: AbsPath,
    pub modified: i64,
    pub size: u64,
}

impl ListedFile {
    /// The last component of the path, or nothing if it is not UTF-8.
    pub fn file_name(&self) -> &str {
        self.name.split().1.to_str().unwrap_or_default()
    }
}

#[derive(Default)]
struct FileListing {
    files: Vec<ListedFile>,
    /// A directory that was not listed, if any, with the reason.
    skipped: Option<(AbsPath, io::Error)>,
}

pub fn open_dir(path: &AbsPath) -> io::Result<Handle> {
    Handle::open_physical(&AbsPath::root().join(path.canonicalize()?))
}

fn walk(top: &AbsPath, max_depth: usize) -> FileListing {
    let (mut listing, mut walk) = (FileListing::default(), OrderedWalk::<Handle>::new(RelPath::default()));
    while let Some(name) = walk.next_path() {
        let path = top.join(&name);
        let mut visit = || {
            let dir = match walk.parent() {
                None => open_dir(top)?,
                Some(parent) => {
                    let found = parent.stat_child(name.split().1)?;
                    if found.kind == FileKind::File {
                        let (name, path) = (name.clone(), path.clone());
                        listing.files.push(ListedFile { name, path, modified: found.mtime, size: found.size });
                    }
                    if !found.is_dir() {
                        return Ok(());
                    }
                    if name.components().count() > max_depth {
                        return Err(io::Error::other(format!("it lies more than {max_depth} directories deep")));
                    }
                    parent.child(name.split().1)?
                }
            };
            let names = SortedNames::read(&dir)?.iter().flat_map(|name| RelPath::new(name.as_bytes())).collect();
            walk.enter(&name, names, dir);
            Ok(())
        };
        if let Some(error) = visit().err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
            listing.skipped = Some((path, error));
        }
    }
    listing
}

/// Lists, in the order of their names, the regular files that are at most `max_depth` directories below `top` and can
/// be reached. A symlink is followed only if it is `top` itself.
pub fn list_files(top: &AbsPath, max_depth: usize) -> Vec<ListedFile> {
    walk(top, max_depth).files
}

/// Lists every regular file below `top`. Skipping a directory would lose work, so that is an error.
pub fn list_all_files(top: &AbsPath) -> Result<Vec<ListedFile>, Error> {
    let FileListing { files, skipped } = walk(top, MAX_DEPTH);
    let Some((dir, error)) = skipped else { return Ok(files) };
    let why = text::error_reason(&error);
    Err(ErrorCode::Io.error(format!("cannot send {dir}: {why}; move it out of the conversation's directory")))
}
