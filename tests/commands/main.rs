//! Black-box tests of the binary and the library. Each runs as root in a throw-away box.

#[path = "../support/boxed.rs"]
mod boxed;
#[path = "../support/shell.rs"]
mod shell;

mod agents;
mod contract;
mod doctor_access;
mod doctor_exposure;
mod doctor_mounts;
mod doctor_process;
mod doctor_remedies;
mod doctor_sandboxes;
mod doctor_sqlite;
mod doctor_tools;
mod fix_links;
mod fix_mounts;
mod fix_races;
mod fix_trees;
mod library;
mod output;
