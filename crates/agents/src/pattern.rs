//! Compiles the crate's built-in regular expressions.

pub use regex::bytes::Regex;

/// Compiles a pattern that matches bytes rather than Unicode characters.
pub fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?-u){text}")).expect("a test uses every pattern")
}
