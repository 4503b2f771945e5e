//! Tests of this crate's decisions and parsers. None needs root, and all files are in temporary directories.

mod access;
mod accounts;
mod environment;
mod files;
mod globs;
mod memory_view;
mod resolve;
mod text;

use boxhome_fs::{AbsPath, RelPath};

fn abs(path: &str) -> AbsPath {
    AbsPath::new(path).unwrap()
}

fn rel(path: &str) -> RelPath {
    RelPath::new(path.as_bytes()).unwrap()
}
