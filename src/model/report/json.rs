//! How the parts of a report that hold paths look in JSON.
//!
//! JSON cannot hold bytes, so a path that is not UTF-8 gets a second field with them. Doc comments here are the text of
//! the report's schema.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use boxhome_diagnose::Refused;
use boxhome_fs::{Code, Severity};
use serde::{Serialize, Serializer};

use super::Remedy;
use crate::model::audit::BuildStep;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
pub struct User {
    /// Null for a uid that passwd does not list.
    name: Option<String>,
    /// The user id.
    uid: u32,
    /// The primary group id.
    gid: u32,
    /// The home that passwd gives.
    home: Option<String>,
    /// The bytes of `home`, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    home_base64: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
pub struct Finding {
    /// The stable kind.
    code: Code,
    /// Whether it breaks the contract.
    severity: Severity,
    #[serde(flatten)]
    path: JsonPath,
    /// The same with every link resolved.
    physical_path: String,
    /// The bytes of `physical_path`, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    physical_path_base64: Option<String>,
    /// The one directory, file or mount point that causes it.
    blocker: String,
    /// The bytes of `blocker`, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    blocker_base64: Option<String>,
    /// What fails and why, with names escaped. The wording may change between releases.
    message: String,
    /// What to do about it.
    remedy: Remedy,
    /// From `audit`: the step of the image's build that made the blocker.
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<BuildStep>,
    /// From `why`: the call that was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<Refused>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
pub struct Change {
    #[serde(flatten)]
    path: JsonPath,
    /// How many entries changed at and below `path`.
    entries: u64,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
pub struct CopyChange {
    #[serde(flatten)]
    path: JsonPath,
    /// Whether it is deleted, and not written.
    deleted: bool,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct JsonPath {
    /// The path as the user knows it, made absolute.
    path: String,
    /// The bytes of `path`, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    path_base64: Option<String>,
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}

fn bytes(path: &Path) -> Option<String> {
    path.to_str().is_none().then(|| BASE64_STANDARD.encode(path.as_os_str().as_bytes()))
}

impl JsonPath {
    fn new(path: &Path) -> Self {
        Self { path: text(path), path_base64: bytes(path) }
    }
}

impl From<super::User> for User {
    fn from(super::User { name, uid, gid, home, .. }: super::User) -> Self {
        Self { name, uid, gid, home: home.as_deref().map(text), home_base64: home.as_deref().and_then(bytes) }
    }
}

impl From<super::Finding> for Finding {
    fn from(finding: super::Finding) -> Self {
        Self {
            code: finding.code,
            severity: finding.severity,
            path: JsonPath::new(&finding.path),
            physical_path: text(&finding.physical_path),
            physical_path_base64: bytes(&finding.physical_path),
            blocker: text(&finding.blocker),
            blocker_base64: bytes(&finding.blocker),
            message: finding.message(),
            remedy: finding.remedy,
            step: finding.step,
            refused: finding.refused,
        }
    }
}

impl From<super::Change> for Change {
    fn from(change: super::Change) -> Self {
        Self { path: JsonPath::new(&change.path), entries: change.entries }
    }
}

impl From<super::CopyChange> for CopyChange {
    fn from(change: super::CopyChange) -> Self {
        Self { path: JsonPath::new(&change.path), deleted: change.deleted }
    }
}

/// Null if a word is not UTF-8, since a lossy one would name something else.
pub fn argv<S: Serializer>(argv: &Option<Vec<OsString>>, to: S) -> Result<S::Ok, S::Error> {
    let words: Option<Vec<_>> = argv.as_ref().and_then(|argv| argv.iter().map(|word| word.to_str()).collect());
    words.serialize(to)
}
