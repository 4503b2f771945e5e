//! A thread pool that writes small files, because creating a file costs far more than receiving it.

use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::{iter, mem, thread};

use boxhome_fs::{RelPath, Stamp};

use super::file::{FileWriter, ParentDir, WriteResult};

pub const MAX_THREADS: usize = 4;
const MAX_FILES_IN_BATCH: usize = 128;
const MAX_BYTES_IN_BATCH: usize = 1 << 20;

type FinishedWrite = (RelPath, WriteResult);

/// Files for a single directory, so that threads seldom contend for the same directory's lock.
struct FileBatch {
    parent: ParentDir,
    /// Each file, with the offset in `content` at which its bytes end.
    files: Vec<(RelPath, Stamp, usize)>,
    content: Vec<u8>,
}

pub struct WritePool {
    writer: Arc<FileWriter>,
    current: Option<FileBatch>,
    /// The threads are started only when a second batch begins, so a small copy needs none.
    threads: Option<(SyncSender<FileBatch>, Receiver<Vec<FinishedWrite>>)>,
    in_flight: usize,
    done: Vec<FinishedWrite>,
}

impl FileBatch {
    fn write(self, writer: &FileWriter) -> Vec<FinishedWrite> {
        let mut start = 0;
        let write = |(path, stamp, end): (RelPath, _, _)| {
            let content = &self.content[mem::replace(&mut start, end)..end];
            let fill = |file: &std::fs::File| Ok(file.write_all_at(content, 0).map(|()| content.len() as u64)?);
            let outcome = writer.write(&self.parent, path.split().1, stamp, fill, || Ok(()));
            (path, outcome)
        };
        self.files.into_iter().map(write).collect()
    }
}

impl WritePool {
    pub fn new(writer: Arc<FileWriter>) -> Self {
        Self { writer, current: None, threads: None, in_flight: 0, done: Vec::new() }
    }

    pub fn add(&mut self, parent: ParentDir, path: RelPath, stamp: Stamp, content: &[u8]) {
        let must_submit = |batch: &mut FileBatch| {
            !Arc::ptr_eq(&batch.parent.dir, &parent.dir)
                || batch.files.len() == MAX_FILES_IN_BATCH
                || batch.content.len() + content.len() > MAX_BYTES_IN_BATCH
        };
        if let Some(batch) = self.current.take_if(must_submit) {
            self.submit(batch);
        }
        let batch = self.current.get_or_insert_with(|| FileBatch { parent, files: Vec::new(), content: Vec::new() });
        batch.content.extend_from_slice(content);
        batch.files.push((path, stamp, batch.content.len()));
    }

    fn submit(&mut self, batch: FileBatch) {
        let (queue, _) = self.threads.get_or_insert_with(|| spawn_threads(&self.writer));
        match queue.send(batch) {
            Ok(()) => self.in_flight += 1,
            // No thread could be started, as in a box with a pid limit, so write on this one.
            Err(returned) => self.done.extend(returned.0.write(&self.writer)),
        }
    }

    /// Returns the writes that have finished so far, without waiting.
    pub fn finished(&mut self) -> Vec<FinishedWrite> {
        for written in self.threads.iter().flat_map(|(_, results)| results.try_iter()) {
            self.in_flight -= 1;
            self.done.extend(written);
        }
        mem::take(&mut self.done)
    }

    /// Waits until every added file is written, and returns the outcomes.
    pub fn drain(&mut self) -> Vec<FinishedWrite> {
        self.done.extend(self.current.take().into_iter().flat_map(|batch| batch.write(&self.writer)));
        let in_flight = mem::take(&mut self.in_flight);
        self.done.extend(self.threads.iter().flat_map(|(_, results)| results.iter().take(in_flight)).flatten());
        mem::take(&mut self.done)
    }
}

/// Starts the threads. They end when the returned queue is dropped.
fn spawn_threads(writer: &Arc<FileWriter>) -> (SyncSender<FileBatch>, Receiver<Vec<FinishedWrite>>) {
    let count = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let (queue, batches) = mpsc::sync_channel::<FileBatch>(2 * count);
    let (report, results) = mpsc::channel();
    let batches = Arc::new(Mutex::new(batches));
    for _ in 0..count {
        let (writer, batches, report) = (Arc::clone(writer), Arc::clone(&batches), report.clone());
        let next = move || batches.lock().ok()?.recv().ok();
        let work = move || iter::from_fn(next).try_for_each(|batch| report.send(batch.write(&writer))).is_ok();
        let _ = thread::Builder::new().spawn(work);
    }
    (queue, results)
}
