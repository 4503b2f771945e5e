//! A queue through which busy threads share tasks with idle ones, until all work is done.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};

use crate::lock;

pub struct WorkQueue<T> {
    state: Mutex<QueueState<T>>,
    changed: Condvar,
    /// Whether more threads are waiting than there are tasks. Busy threads poll this without taking the lock.
    wants_work: AtomicBool,
}

struct QueueState<T> {
    tasks: Vec<T>,
    busy: usize,
    idle: usize,
}

/// Counts its thread as busy until it is dropped, even by a panic, so that the other threads never wait forever.
struct BusyGuard<'a, T>(&'a WorkQueue<T>);

impl<T> WorkQueue<T> {
    pub fn new(first: T) -> Self {
        let state = QueueState { tasks: vec![first], busy: 0, idle: 0 };
        Self { state: Mutex::new(state), changed: Condvar::new(), wants_work: AtomicBool::new(false) }
    }

    pub fn wants_work(&self) -> bool {
        self.wants_work.load(Ordering::Relaxed)
    }

    pub fn push(&self, task: T) {
        let mut state = lock(&self.state);
        state.tasks.push(task);
        self.update_wants_work(&state);
        self.changed.notify_one();
    }

    /// Runs tasks until the queue is empty and no busy thread is left that could add one.
    pub fn work(&self, mut run: impl FnMut(T)) {
        while let Some((task, _busy)) = self.next() {
            run(task);
        }
    }

    fn next(&self) -> Option<(T, BusyGuard<'_, T>)> {
        let mut state = lock(&self.state);
        state.idle += 1;
        while state.tasks.is_empty() && state.busy > 0 {
            self.update_wants_work(&state);
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        state.idle -= 1;
        let task = state.tasks.pop()?;
        state.busy += 1;
        self.update_wants_work(&state);
        Some((task, BusyGuard(self)))
    }

    fn update_wants_work(&self, state: &QueueState<T>) {
        self.wants_work.store(state.idle > state.tasks.len(), Ordering::Relaxed);
    }
}

impl<T> Drop for BusyGuard<'_, T> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.busy -= 1;
        if state.busy == 0 {
            self.0.changed.notify_all();
        }
    }
}
