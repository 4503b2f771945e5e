//! A thread pool that writes small files, because creating a file costs far more than receiving it.

use std::mem;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;

use boxhome_fs::{RelPath, Stamp};

use super::file::{Placed, Scribe, Spot, Unplaced};

pub const MOST_THREADS: usize = 4;
const MOST_FILES_IN_BATCH: usize = 128;
const MOST_BYTES_IN_BATCH: usize = 1 << 20;

pub struct Written {
    pub path: RelPath,
    pub outcome: Result<Placed, Unplaced>,
}

/// Files for a single directory, so that threads seldom contend for the same directory's lock.
struct Batch {
    spot: Spot,
    /// Each file, with the offset in `content` at which its bytes end.
    files: Vec<(RelPath, Stamp, usize)>,
    content: Vec<u8>,
}

pub struct Pool {
    scribe: Arc<Scribe>,
    filling: Option<Batch>,
    /// The threads are started only when a second batch begins, so a small copy needs none.
    threads: Option<(SyncSender<Batch>, Receiver<Vec<Written>>)>,
    under_way: usize,
    done: Vec<Written>,
}

impl Batch {
    fn write(self, scribe: &Scribe) -> Vec<Written> {
        let mut start = 0;
        let write = |(path, stamp, end): (RelPath, _, _)| {
            let content = &self.content[mem::replace(&mut start, end)..end];
            let fill = |file: &std::fs::File| Ok(file.write_all_at(content, 0).map(|()| content.len() as u64)?);
            Written { outcome: scribe.write(&self.spot, path.split().1, stamp, fill), path }
        };
        self.files.into_iter().map(write).collect()
    }
}

impl Pool {
    pub fn new(scribe: Arc<Scribe>) -> Self {
        Self { scribe, filling: None, threads: None, under_way: 0, done: Vec::new() }
    }

    pub fn add(&mut self, spot: Spot, path: RelPath, stamp: Stamp, content: &[u8]) {
        let is_closed = |batch: &mut Batch| {
            !Arc::ptr_eq(&batch.spot.folder, &spot.folder)
                || batch.files.len() == MOST_FILES_IN_BATCH
                || batch.content.len() + content.len() > MOST_BYTES_IN_BATCH
        };
        if let Some(batch) = self.filling.take_if(is_closed) {
            self.submit(batch);
        }
        let batch = self.filling.get_or_insert_with(|| Batch { spot, files: Vec::new(), content: Vec::new() });
        batch.content.extend_from_slice(content);
        batch.files.push((path, stamp, batch.content.len()));
    }

    fn submit(&mut self, batch: Batch) {
        let (queue, _) = self.threads.get_or_insert_with(|| start(&self.scribe));
        match queue.send(batch) {
            Ok(()) => self.under_way += 1,
            // No thread could be started, as in a box with a pid limit, so write on this one.
            Err(returned) => self.done.extend(returned.0.write(&self.scribe)),
        }
    }

    /// Returns the writes that have finished so far, without waiting.
    pub fn finished(&mut self) -> Vec<Written> {
        for written in self.threads.iter().flat_map(|(_, results)| results.try_iter()) {
            self.under_way -= 1;
            self.done.extend(written);
        }
        mem::take(&mut self.done)
    }

    /// Waits until every added file is written, and returns the outcomes.
    pub fn drain(&mut self) -> Vec<Written> {
        self.done.extend(self.filling.take().into_iter().flat_map(|batch| batch.write(&self.scribe)));
        let under_way = mem::take(&mut self.under_way);
        self.done.extend(self.threads.iter().flat_map(|(_, results)| results.iter().take(under_way)).flatten());
        mem::take(&mut self.done)
    }
}

/// Starts the threads. They end when the returned queue is dropped.
fn start(scribe: &Arc<Scribe>) -> (SyncSender<Batch>, Receiver<Vec<Written>>) {
    let count = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let ((queue, batches), (report, results)) = (mpsc::sync_channel::<Batch>(2 * count), mpsc::channel());
    let batches = Arc::new(Mutex::new(batches));
    for _ in 0..count {
        let (scribe, batches, report): (_, _, Sender<_>) = (Arc::clone(scribe), Arc::clone(&batches), report.clone());
        let next = move || batches.lock().ok()?.recv().ok();
        let _ = thread::Builder::new()
            .spawn(move || std::iter::from_fn(next).try_for_each(|batch| report.send(batch.write(&scribe))).is_ok());
    }
    (queue, results)
}
