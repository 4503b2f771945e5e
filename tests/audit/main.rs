//! `audit` and SARIF, through the binary, on images made here and on those that real engines build.

#[allow(dead_code)]
#[path = "../support/boxed.rs"]
mod boxed;
#[allow(dead_code)]
#[path = "../support/shell.rs"]
mod shell;

mod bad_input;
mod cases;
mod cures;
mod engines;
mod forms;
mod images;
mod layers;
mod mutations;
mod policies;
mod sarif;
mod settings;
mod starting;
mod steps;
