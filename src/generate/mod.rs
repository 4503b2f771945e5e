//! Describes the command line and the JSON documents, for `scripts/generate`.
//!
//! It is compiled with the unit tests, which see the crate's private types, so it adds nothing to the binary or to the
//! library's interface.

mod completions;
mod contract;
mod manual;
mod report;
mod table;

use std::path::Path;
use std::{env, fs};

use clap::CommandFactory;
use clap_complete::Shell;

use crate::entry::Cli;

#[test]
#[ignore = "scripts/generate runs it"]
fn write_files() {
    let top = env::var_os("BOXHOME_GENERATED").expect("BOXHOME_GENERATED names the directory to write");
    let write = |name: &str, content: &[u8]| {
        let path = Path::new(&top).join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
    };
    let mut boxhome = Cli::command().disable_help_subcommand(true);
    boxhome.build();

    for (name, document) in [
        ("commands.json", table::table(&boxhome)),
        ("share/boxhome/report.schema.json", report::schema(&boxhome)),
        ("share/boxhome/contract.schema.json", contract::schema()),
        ("share/boxhome/profile.schema.json", contract::profile_schema()),
    ] {
        write(name, format!("{document:#}\n").as_bytes());
    }
    for (name, page) in manual::pages(&boxhome) {
        write(&format!("share/man/man1/{name}"), &page);
    }
    for (shell, name) in [
        (Shell::Bash, "share/bash-completion/completions/boxhome"),
        (Shell::Fish, "share/fish/vendor_completions.d/boxhome.fish"),
        (Shell::Zsh, "share/zsh/site-functions/_boxhome"),
    ] {
        write(name, completions::script(shell).as_bytes());
    }
}
