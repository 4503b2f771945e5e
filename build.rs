//! Builds every file in `profiles/` into the binary, so that a new tool is a new file and no code.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=profiles");
    let mut files: Vec<PathBuf> =
        fs::read_dir("profiles")?.map(|entry| entry?.path().canonicalize()).collect::<Result<_, _>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "toml"));
    files.sort();
    let row = |file: &PathBuf| format!("({:?}, include_str!({file:?})),", file.file_stem().unwrap_or_default());
    let table = format!("&[{}]", files.iter().map(row).collect::<String>());
    fs::write(PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("profiles.rs"), table)
}
