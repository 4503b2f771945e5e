//! The values, key paths and edits that all formats of settings share.

use std::collections::BTreeMap;

use serde::Serialize;

/// The content of a settings file, independent of its format. The seed baseline stores hashes of the serialized form,
/// so the variants must keep their order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum ConfigValue {
    Table(ConfigTable),
    Array(Vec<ConfigValue>),
    /// The values of a key in a format where each has a line of its own, such as git's.
    Repeated(Vec<ConfigValue>),
    Text(String),
    /// A number, a boolean, a date or null.
    Literal(String),
}

pub type ConfigTable = BTreeMap<String, ConfigValue>;

impl ConfigValue {
    pub fn table(&self) -> Option<&ConfigTable> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.table()?.get(key)
    }

    /// The text of a string, or the spelling of another single value.
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) | Self::Literal(text) = self { Some(text) } else { None }
    }

    /// The entries of a table or the elements of a list, each with the step that leads to it.
    pub fn children(&self) -> impl Iterator<Item = (KeyStep, &Self)> {
        let entries = self.table().into_iter().flatten().map(|(key, value)| (KeyStep::Key(key.clone()), value));
        entries.chain((0..).map(KeyStep::Index).zip(self.elements().unwrap_or_default()))
    }

    pub fn at(&self, path: &[KeyStep]) -> Option<&Self> {
        path.iter().try_fold(self, |value, step| match step {
            KeyStep::Key(key) => value.get(key),
            KeyStep::Index(index) => value.elements()?.get(*index),
        })
    }

    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Table(table) => table.iter().map(|(key, value)| (key.clone(), value.to_json())).collect(),
            Self::Array(elements) | Self::Repeated(elements) => elements.iter().map(Self::to_json).collect(),
            Self::Text(text) => text.clone().into(),
            Self::Literal(literal) => serde_json::from_str(literal).unwrap_or_else(|_| literal.clone().into()),
        }
    }

    pub fn elements(&self) -> Option<&[Self]> {
        if let Self::Array(elements) | Self::Repeated(elements) = self { Some(elements) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyStep {
    Key(String),
    Index(usize),
}

/// The path from the top of a document to one of its values.
pub type KeyPath = Vec<KeyStep>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Copy this key from the source document, with its comments.
    Copy(KeyPath),
    /// Add this element of the source document to the end of the same list.
    Append(KeyPath),
    Remove(KeyPath),
    SetText(KeyPath, String),
    /// Set a key of a JSON object to `true`, and add it if it is missing.
    SetTrue(KeyPath),
    /// Give a key this name. In git's format only its subsection can change.
    Rename(KeyPath, String),
}

impl Edit {
    pub fn path(&self) -> &[KeyStep] {
        let (Self::Copy(path)
        | Self::Append(path)
        | Self::Remove(path)
        | Self::SetText(path, _)
        | Self::SetTrue(path)
        | Self::Rename(path, _)) = self;
        path
    }
}

/// Why a file does not parse. The reason never quotes the file, which may hold a secret.
#[derive(Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub line: usize,
    pub reason: String,
}

impl SyntaxError {
    /// Returns an error for the line that holds the byte at `offset`.
    pub fn at(text: &[u8], offset: usize, reason: &str) -> Self {
        Self { line: 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count(), reason: reason.into() }
    }
}

/// Formats a path as people write it, such as `mcp_servers.docs.args[1]`.
pub fn dotted(path: &[KeyStep]) -> String {
    let steps = path.iter().enumerate().map(|(position, step)| match step {
        KeyStep::Key(key) if position == 0 => key.clone(),
        KeyStep::Key(key) => format!(".{key}"),
        KeyStep::Index(index) => format!("[{index}]"),
    });
    steps.collect()
}

/// Whether a path is at or below a key that matches one of a profile's patterns. A `*` matches any text.
pub fn is_below_any(path: &[KeyStep], patterns: &[String]) -> bool {
    let name = dotted(path);
    let ends_key = |rest: &str| rest.is_empty() || rest.starts_with(['.', '[']);
    patterns.iter().any(|pattern| match pattern.split_once('*') {
        None => name.strip_prefix(pattern).is_some_and(ends_key),
        Some((head, tail)) => name
            .strip_prefix(head)
            .is_some_and(|rest| rest.match_indices(tail).any(|(start, _)| ends_key(&rest[start + tail.len()..]))),
    })
}
