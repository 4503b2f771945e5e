//! `init`, `exec`, the personas and `daemon`, through the binary, in throw-away boxes and in real containers.

#[allow(dead_code)]
#[path = "../support/boxed.rs"]
mod boxed;
#[allow(dead_code)]
#[path = "../support/shell.rs"]
mod shell;

mod account_files;
mod consent;
mod containers;
mod daemon_states;
mod ids;
mod manual;
mod personas;
mod privileges;
mod repair;
mod restore;
mod starting;
mod supervision;
mod unprivileged;
