//! Locking a mutex that the threads of a walk share.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic on another thread is raised when it is joined, so a poisoned lock needs no handling of its own.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
