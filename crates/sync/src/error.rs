//! The result type of this crate, and the conversion of I/O errors into it.

use std::io;

use boxhome_fs::{AbsPath, Error};

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub trait IoContext<T> {
    /// Turns an I/O error into one that says "cannot `verb` `path`", and why.
    fn context(self, verb: &str, path: &AbsPath) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn context(self, verb: &str, path: &AbsPath) -> Result<T> {
        self.map_err(|cause| boxhome_copy::io_error(verb, path, &cause))
    }
}
