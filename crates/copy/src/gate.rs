//! The sink adapter that the host puts in every copy, in either direction. It counts bytes for the progress bar, and
//! applies `--chmod`.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use boxhome_fs::Stamp;

use crate::chmod::Chmod;
use crate::entry::Entry;
use crate::stream::{Content, Ending, Piece, Receipt, Sink, Stop, Want};

/// Counters that another thread reads while a copy runs.
#[derive(Debug, Default)]
pub struct Progress {
    /// The size of the files offered so far. It stays 0 for an archive, which offers nothing in advance.
    pub found: AtomicU64,
    /// The bytes that have been sent, or that the sink did not want.
    pub settled: AtomicU64,
}

pub struct Gate<'a> {
    sink: &'a mut dyn Sink,
    chmod: Option<&'a Chmod>,
    progress: &'a Progress,
    /// The size of each entry in each unanswered offer.
    offered: VecDeque<Vec<u64>>,
}

impl<'a> Gate<'a> {
    pub fn new(sink: &'a mut dyn Sink, chmod: Option<&'a Chmod>, progress: &'a Progress) -> Self {
        Self { sink, chmod, progress, offered: VecDeque::new() }
    }
}

fn with_mode(entry: &Entry, chmod: &Chmod) -> Entry {
    Entry { stamp: Stamp { mode: chmod.apply(entry.stamp.mode, entry.is_folder()), ..entry.stamp }, ..entry.clone() }
}

fn add(counter: &AtomicU64, sizes: impl IntoIterator<Item = u64>) {
    counter.fetch_add(sizes.into_iter().fold(0, u64::saturating_add), Relaxed);
}

impl Sink for Gate<'_> {
    fn takes_turns(&self) -> bool {
        self.sink.takes_turns()
    }

    fn offer(&mut self, entries: &[Entry]) -> Result<(), Stop> {
        add(&self.progress.found, entries.iter().map(Entry::size));
        self.offered.push_back(entries.iter().map(Entry::size).collect());
        match self.chmod {
            Some(chmod) => self.sink.offer(&entries.iter().map(|entry| with_mode(entry, chmod)).collect::<Vec<_>>()),
            None => self.sink.offer(entries),
        }
    }

    fn wants(&mut self) -> Result<Vec<Want>, Stop> {
        let (wants, sizes) = (self.sink.wants()?, self.offered.pop_front().unwrap_or_default());
        add(
            &self.progress.settled,
            sizes.into_iter().zip(&wants).filter(|(_, want)| **want == Want::No).map(|(size, _)| size),
        );
        Ok(wants)
    }

    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), Stop> {
        let mut counted = Counted { content, size: entry.size(), settled: &self.progress.settled };
        self.sink.put(self.chmod.map(|chmod| with_mode(entry, chmod)).as_ref().unwrap_or(entry), &mut counted)
    }

    fn finish(&mut self, is_whole: bool) -> Receipt {
        self.sink.finish(is_whole)
    }
}

struct Counted<'a> {
    content: &'a mut dyn Content,
    size: u64,
    settled: &'a AtomicU64,
}

impl Content for Counted<'_> {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        let piece = self.content.next()?;
        let length = match piece {
            Piece::Data(data) => data.len() as u64,
            Piece::Hole(length) => length,
            Piece::End(Ending::Same) => self.size,
            Piece::End(Ending::Whole | Ending::Abandoned) => 0,
        };
        add(self.settled, [length]);
        Ok(piece)
    }
}
