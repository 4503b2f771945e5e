//! `why` and `hook`, through the binary and the library, in throw-away boxes.

#[allow(dead_code)]
#[path = "../support/boxed.rs"]
mod boxed;
#[allow(dead_code)]
#[path = "../support/shell.rs"]
mod shell;

mod causes;
mod hook;
mod limits;
mod manual;
mod quiet;
mod running;
mod sandboxes;
mod signals;
mod tools;
mod tracing;
mod whole_trees;
