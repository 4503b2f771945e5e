//! How a path looks in JSON.
//!
//! JSON cannot hold bytes, so a path that is not UTF-8 gets a second field with them. Doc comments here are the text of
//! the report's schema.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct JsonPath {
    /// The path as the user knows it, made absolute.
    path: String,
    /// The bytes of `path`, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    path_base64: Option<String>,
}

pub fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}

pub fn bytes(path: &Path) -> Option<String> {
    path.to_str().is_none().then(|| BASE64_STANDARD.encode(path.as_os_str().as_bytes()))
}

impl JsonPath {
    pub fn new(path: &Path) -> Self {
        Self { path: text(path), path_base64: bytes(path) }
    }
}
