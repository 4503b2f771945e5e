//! Tests of reaching a box that need no root, no network and no container. A local shell stands in for the box.

mod route;
mod shell;
