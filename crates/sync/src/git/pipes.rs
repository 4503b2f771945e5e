//! The formats in which git reads and writes lists on its standard streams.

use crate::messages::Oid;

/// Parses one object id per line, and skips any other line.
pub fn parse_oids(text: &[u8]) -> Vec<Oid> {
    text.split(|&byte| byte == b'\n').filter_map(Oid::parse).collect()
}

/// Formats one line per object id, each starting with `prefix`.
pub fn oid_lines<'o>(prefix: &str, oids: impl IntoIterator<Item = &'o Oid>) -> Vec<u8> {
    oids.into_iter().flat_map(|oid| format!("{prefix}{oid}\n").into_bytes()).collect()
}

/// Splits the output of git under `-z` into its fields.
pub fn split_nul(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == 0).map(|field| field.strip_suffix(&[0]).unwrap_or(field))
}

/// Builds the input for git under `-z`, with a NUL after each item.
pub fn join_nul(fields: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    fields.into_iter().flat_map(|field| [field.as_ref(), &[0]].concat()).collect()
}
