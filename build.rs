//! Links the binary statically.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    link_statically(&PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()))
}

/// A host sends its own binary into boxes, where no library may be. But `cargo install` gives a package no way to ask
/// for `+crt-static`, so rustc names the shared C libraries. The linker is therefore shown, under each of those names,
/// a script that leads to the static one. A program that uses this crate as a library is not affected.
fn link_statically(out: &Path) -> io::Result<()> {
    let variable = |name| env::var(name).unwrap_or_default();
    if !variable("TARGET").ends_with("-linux-gnu") || variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
        return Ok(());
    }
    // For a release, these are the same as rustc's own, so that scripts/dist can ask for `+crt-static` too. An
    // unoptimized build has 150,000 relocations, and applying them would be half of the time that it takes to start.
    let is_pie = variable("TARGET").starts_with("x86_64") && variable("OPT_LEVEL") != "0";
    let flags = if is_pie { &["-static-pie"][..] } else { &["-static", "-no-pie"] };
    fs::write(out.join("trial.c"), "int main(void) { return 0; }\n")?;
    let linker = env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    let trial = Command::new(linker).args(flags).args(["-fPIE", "trial.c", "-lm"]).current_dir(out).output();
    if !trial.is_ok_and(|trial| trial.status.success()) {
        println!("cargo::warning=no static C library was found, so this boxhome needs --helper to reach most boxes");
        return Ok(());
    }
    for name in ["dl", "m", "pthread", "rt", "util"] {
        fs::write(out.join(format!("lib{name}.so")), format!("INPUT(-l:lib{name}.a)\n"))?;
    }
    for name in ["c", "gcc_s"] {
        fs::write(out.join(format!("lib{name}.so")), "GROUP(-l:libgcc_eh.a -l:libgcc.a -l:libc.a)\n")?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", out.display());
    flags.iter().for_each(|flag| println!("cargo::rustc-link-arg-bins={flag}"));
    Ok(())
}
