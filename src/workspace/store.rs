//! What is kept between runs: the host's baselines, and each side's memory of its own files.
//!
//! A file is a line with its kind and version, the value in postcard's encoding, and a hash of both.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::items;
use crate::model::entry::Shape;
use crate::model::error::Error;
use crate::model::name::AbsPath;
use crate::model::text;
use crate::transfer::site::{Site, cannot};
use crate::tree::handle::Handle;
use crate::tree::staged::Staged;
use crate::wire::workspace::{History, Item, Mark, Pairing};

pub trait Stored: Serialize + DeserializeOwned {
    const HEADING: &[u8];
}

/// What the host and one folder of one box both had, when each path was last pushed or pulled.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Baseline {
    /// When the host's folder was made, where its filesystem tells: a new clone at the same path has no baseline.
    pub born: Option<std::time::SystemTime>,
    pub pairing: Option<Pairing>,
    pub items: Vec<Item>,
    pub histories: Vec<History>,
}

/// A side's last listing, so that a file is read again only if its inode has changed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    /// Only a box has one.
    pub pairing: Option<Pairing>,
    pub items: Vec<Item>,
    /// For each item, a hash of its inode's number, size and times; 0 where those prove nothing.
    pub signs: Vec<u64>,
}

impl Stored for Baseline {
    const HEADING: &[u8] = b"boxhome baseline 1\n";
}

impl Stored for Memory {
    const HEADING: &[u8] = b"boxhome listing 1\n";
}

/// A file's name that stands for these words.
pub fn key(words: &[&[u8]]) -> String {
    items::hex(&items::mark_of(&words.join(&0)))
}

/// Where this side keeps what it knows of one workspace.
pub fn folder_for(site: &Site<'_>, workspace: &AbsPath) -> Result<AbsPath, Error> {
    let folder = site.state_folder()?.join("workspaces").join(key(&[workspace.as_os_str().as_bytes()]));
    Ok(site.plan(&folder, Shape::Archive)?.physical)
}

fn decode<T: Stored>(bytes: &[u8]) -> Result<T, String> {
    let (sealed, seal) = bytes.split_last_chunk().filter(|(sealed, _)| !sealed.is_empty()).ok_or("it is damaged")?;
    let kind = &T::HEADING[..T::HEADING.len() - 2];
    match sealed.strip_prefix(T::HEADING) {
        None if sealed.starts_with(kind) => Err("another version of boxhome wrote it".into()),
        body => {
            let whole = body.filter(|_| items::mark_of(sealed) == *(seal as &Mark));
            whole.and_then(|body| postcard::from_bytes(body).ok()).ok_or_else(|| "it is damaged".into())
        }
    }
}

/// The error says why a file that is there cannot be used.
pub fn load<T: Stored>(path: &AbsPath) -> Result<Option<T>, String> {
    match fs::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        Ok(found) if !found.is_file() => Err("it is no file".into()),
        _ => decode(&fs::read(path).map_err(|error| text::reason(&error))?).map(Some),
    }
}

/// The file is whole, or as it was.
pub fn save<T: Stored>(path: &AbsPath, value: &T) -> Result<(), Error> {
    let write = || {
        let mut bytes = postcard::to_extend(value, T::HEADING.to_vec()).map_err(io::Error::other)?;
        bytes.extend(items::mark_of(&bytes));
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        make_folder(&folder)?;
        let folder = Handle::at(&AbsPath::root().join(fs::canonicalize(folder)?))?;
        let mut staged = Staged::create(&folder, 0o600)?;
        staged.file.write_all(&bytes)?;
        staged.publish(name)
    };
    write().map_err(|error| cannot("write", path, &error))
}

pub fn make_folder(path: &AbsPath) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// The host's turn at a workspace, with a folder for what git makes on the way. Other runs wait for it to end.
pub struct Turn {
    pub scratch: AbsPath,
    _lock: File,
}

impl Turn {
    pub fn take(folder: &AbsPath, name: &str) -> Result<Self, Error> {
        let (lock, scratch) = (folder.join(format!("{name}.lock")), folder.join(format!("{name}.scratch")));
        let take = || {
            make_folder(folder)?;
            let file = File::options().append(true).create(true).open(&lock)?;
            file.lock().map(|()| file)
        };
        let _lock = take().map_err(|error| cannot("lock", &lock, &error))?;
        // A run that was killed has left it.
        let _ = fs::remove_dir_all(&scratch);
        Ok(Self { scratch, _lock })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // The next turn tries again.
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::workspace::State;

    const BASELINE: &[u8] = include_bytes!("../../tests/fixtures/baseline-v1");

    #[test]
    fn the_first_version_of_each_format_opens() {
        let baseline: Baseline = decode(BASELINE).unwrap();
        let memory: Memory = decode(include_bytes!("../../tests/fixtures/listing-v1")).unwrap();
        let file = State::File { size: 4, mark: items::mark_of(b"run\n"), is_executable: true };
        for items in [&baseline.items, &memory.items] {
            let states: Vec<_> = items.iter().map(|item| (item.path.as_bytes(), &item.state)).collect();
            let link = State::Link(b"bin/run".into());
            assert_eq!(states, [(&b"bin"[..], &State::Folder), (b"bin/run", &file), (b"link", &link)]);
        }
        assert_eq!((baseline.pairing.unwrap().age, memory.pairing), (1, baseline.pairing));
        assert_eq!((baseline.histories[0].head.as_str(), memory.signs.len()), ("refs/heads/main", 3));
    }

    #[test]
    fn any_cut_or_changed_byte_is_noticed() {
        for at in 0..BASELINE.len() {
            let mut changed = BASELINE.to_vec();
            changed[at] ^= 1;
            assert!(decode::<Baseline>(&changed).is_err() && decode::<Baseline>(&BASELINE[..at]).is_err());
        }
    }
}
