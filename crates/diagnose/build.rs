//! Builds every file of `profiles/` into the crate, so that a new tool is a new file and no code.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    println!("cargo::rerun-if-changed=profiles");
    let mut files: Vec<PathBuf> =
        fs::read_dir("profiles")?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "toml"));
    files.sort();
    let row = |file: &PathBuf| {
        let name = file.file_stem().unwrap_or_default();
        format!(r#"({name:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {file:?}))),"#)
    };
    fs::write(out.join("profiles.rs"), format!("&[{}]", files.iter().map(row).collect::<String>()))
}
