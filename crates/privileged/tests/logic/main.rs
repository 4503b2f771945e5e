//! Tests of root's decisions. They change no file and need no privileges.

mod fake_tree;
mod scope;
