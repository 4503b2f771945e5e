//! The pages of `docs/recipes/`, run as they stand against real engines, a real cluster and the real Codex.

#[allow(dead_code)]
#[path = "../support/boxed.rs"]
mod boxed;
#[allow(dead_code)]
#[path = "../support/shell.rs"]
mod shell;

mod dev_container;
mod go_image;
mod links;
mod page;
mod platform;
mod restricted_pod;
mod roots;
mod sqlite_link;
