//! A man page for each command.

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

/// Each with the name of its file.
pub fn pages(command: &Command) -> Vec<(String, Vec<u8>)> {
    let man = Man::new(command.clone().after_help(None::<&str>))
        .source(concat!("boxhome ", env!("CARGO_PKG_VERSION")))
        .manual("User Commands");
    let mut page = Vec::new();
    man.render(&mut page).unwrap();
    if let Some(notes) = command.get_after_help() {
        // The examples are in columns, which filling would destroy.
        let mut roff = Roff::new();
        roff.control("SH", ["NOTES"]).control("nf", []).text([roman(notes.to_string())]).control("fi", []);
        roff.to_writer(&mut page).unwrap();
    }
    [(man.get_filename(), page)].into_iter().chain(command.get_subcommands().flat_map(pages)).collect()
}
