//! Writes a stream of entries as a tar archive that GNU tar, bsdtar and busybox all extract without privileges.
//!
//! The archive has the GNU format, in which a long name is bytes and not text in some locale. It names no owner. It has
//! no member for the directory that it is extracted into, whose mode and mtime the user may not be allowed to set.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use boxhome_fs::{ErrorCode, RelPath, Stamp, escape, text};
use tar_core::EntryType;
use tar_core::builder::EntryBuilder;

use super::BLOCK;
use crate::entry::{Body, Entry};
use crate::notes::{Cause, Notes};
use crate::placement::Landing;
use crate::stream::{Action, Content, Ending, MOST_LISTED, Piece, Receipt, Sink, Stop, Want};

pub struct Packer<'a, W> {
    /// The output, which is `None` in a dry run.
    to: Option<W>,
    /// What messages call the archive.
    title: String,
    /// Member names are relative to the base of this placement.
    landing: &'a Landing,
    offered: VecDeque<usize>,
    /// Directories whose mode denies their owner access. busybox sets a directory's mode at once, so each is written
    /// twice: accessible before its contents, and with its real mode after them.
    held_back: Vec<(RelPath, Entry)>,
    /// A file that the sender aborted, and how many bytes its member still lacks. Only the same file may come next. Its
    /// second member then replaces the first when the archive is extracted.
    abandoned: Option<(RelPath, u64)>,
    notes: Notes,
    receipt: Receipt,
}

impl<'a, W: Write> Packer<'a, W> {
    pub fn new(to: Option<W>, title: String, landing: &'a Landing) -> Self {
        let (offered, held_back, notes, receipt) = Default::default();
        Self { to, title, landing, offered, held_back, abandoned: None, notes, receipt }
    }

    fn write(&mut self, mut bytes: impl Read) -> Result<(), Stop> {
        let written = self.to.as_mut().map_or(Ok(0), |to| io::copy(&mut bytes, to));
        written.map(drop).map_err(|error| self.fail(&error))
    }

    fn fail(&mut self, error: &io::Error) -> Stop {
        let message = format!("cannot write {}: {}; the archive is not whole", self.title, text::reason(error));
        self.receipt.error.get_or_insert(ErrorCode::Io.because(message));
        Stop::Sink
    }

    fn write_header(&mut self, path: &RelPath, entry: &Entry) -> Result<(), Stop> {
        let mut header = EntryBuilder::new_gnu();
        let (kind, slash, target): (_, &[u8], _) = match &entry.body {
            Body::Folder => (EntryType::Directory, b"/", Vec::new()),
            Body::File { .. } => (EntryType::Regular, b"", Vec::new()),
            Body::Link(target) => (EntryType::Symlink, b"", target.clone()),
            Body::HardLink(first) => (EntryType::Link, b"", self.landing.path_of(first).as_bytes().into()),
        };
        header.path([path.as_bytes(), slash].concat()).entry_type(kind).link_name(target);
        let seconds = (entry.stamp.modified / 1_000_000_000).max(0) as u64;
        let numbers = |header: &mut EntryBuilder| {
            header.mode(entry.harmless_mode().into())?.uid(0)?.gid(0)?.size(entry.size())?.mtime(seconds).map(drop)
        };
        numbers(&mut header).map_err(|error| self.fail(&io::Error::other(error)))?;
        self.write(&header.finish_bytes()[..])
    }

    /// Writes exactly as many bytes as the header announced, unless the sender aborts the file.
    fn write_content(&mut self, path: &RelPath, size: u64, content: &mut dyn Content) -> Result<(), Stop> {
        let (mut left, padding) = (size, size.wrapping_neg() % BLOCK as u64);
        loop {
            let length = match content.next()? {
                Piece::Data(data) => self.write(data.take(left)).map(|()| data.len() as u64)?,
                Piece::Hole(length) => self.write(io::repeat(0).take(length.min(left))).map(|()| length)?,
                Piece::End(Ending::Whole) if left == 0 || self.to.is_none() => break,
                Piece::End(Ending::Abandoned) => {
                    self.abandoned = Some((path.clone(), left.saturating_add(padding)));
                    return Ok(());
                }
                Piece::End(_) => return Err(self.fail(&io::Error::other("a file ended before its size"))),
            };
            left = left.saturating_sub(length);
        }
        self.write(io::repeat(0).take(padding))
    }

    /// Pads the member of an aborted file if `next` is the same file again. Any other entry fails the archive.
    fn settle_abandoned(&mut self, next: Option<&RelPath>) -> Result<(), Stop> {
        match self.abandoned.take() {
            None => Ok(()),
            Some((path, missing)) if Some(&path) == next => self.write(io::repeat(0).take(missing)),
            Some((path, _)) => {
                Err(self.fail(&io::Error::other(format!("{} could not be read whole", escape(path.as_ref())))))
            }
        }
    }

    /// Writes the final header of each deferred directory that `next` is not inside.
    fn release(&mut self, next: &RelPath) -> Result<(), Stop> {
        while let Some((path, folder)) = self.held_back.pop_if(|(path, _)| !next.is_in(path)) {
            self.write_header(&path, &folder)?;
        }
        Ok(())
    }
}

impl<W: Write> Sink for Packer<'_, W> {
    fn offer(&mut self, entries: &[Entry]) -> Result<(), Stop> {
        self.offered.push_back(entries.len());
        Ok(())
    }

    fn wants(&mut self) -> Result<Vec<Want>, Stop> {
        self.offered.pop_front().map(|count| vec![Want::Yes; count]).ok_or(Stop::Sink)
    }

    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), Stop> {
        let path = self.landing.path_of(&entry.name);
        if path.is_empty() {
            return Ok(());
        }
        self.settle_abandoned(Some(&path))?;
        self.release(&path)?;
        if entry.is_folder() && entry.stamp.mode & 0o300 != 0o300 {
            let stamp = Stamp { mode: entry.stamp.mode | 0o700, ..entry.stamp };
            self.write_header(&path, &Entry { stamp, ..entry.clone() })?;
            self.held_back.push((path, entry.clone()));
            return Ok(());
        }
        if entry.is_privileged() {
            self.notes.add(Cause::Setuid, self.landing.base.join(&path));
        }
        self.write_header(&path, entry)?;
        self.write_content(&path, entry.size(), content)?;
        if self.abandoned.is_some() {
            return Ok(());
        }
        if self.to.is_none() && !entry.is_folder() && self.receipt.listed.len() < MOST_LISTED {
            self.receipt.listed.push((Action::Write, self.landing.base.join(&path)));
        }
        self.receipt.files += u64::from(!entry.is_folder());
        self.receipt.bytes = self.receipt.bytes.saturating_add(entry.size());
        Ok(())
    }

    /// An incomplete archive gets no end marker, so that no reader mistakes it for a complete one.
    fn finish(&mut self, is_whole: bool) -> Receipt {
        if self.settle_abandoned(None).is_ok() && is_whole {
            let _ = self.release(&RelPath::default()).and_then(|()| self.write(&[0; 2 * BLOCK][..]));
        }
        if let Some(Err(error)) = self.to.as_mut().map(W::flush) {
            self.fail(&error);
        }
        Receipt { faults: self.notes.faults(), ..std::mem::take(&mut self.receipt) }
    }
}
