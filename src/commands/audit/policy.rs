//! Reads an OpenShell sandbox policy.

use std::path::{Component, Path};

use boxhome_fs::access::trail::Reached;
use boxhome_fs::{AbsPath, Error, ErrorCode, Kind, View, escape, text};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::UserMessageFormatter;

use super::source;

pub const IMAGE_FILE: &str = "/etc/openshell/policy.yaml";
const MOST_BYTES: usize = 4 << 20;
const MOST_PATHS: usize = 1000;

pub struct Policy {
    pub name: String,
    pub is_in_image: bool,
    pub user: Option<String>,
    pub group: Option<String>,
    /// The rules for files. `None` if the policy has no `filesystem_policy`.
    pub files: Option<Files>,
}

pub struct Files {
    pub includes_working_folder: bool,
    pub read_only: Vec<AbsPath>,
    pub read_write: Vec<AbsPath>,
}

/// The policy as it is written. Unknown keys are refused, or a misspelt key would pass for a policy without rules.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: u32,
    filesystem_policy: Option<FilesystemSection>,
    process: Option<ProcessSection>,
    #[serde(rename = "landlock")]
    _landlock: Option<IgnoredAny>,
    #[serde(rename = "network_policies", alias = "network")]
    _network: Option<IgnoredAny>,
    #[serde(rename = "network_middlewares")]
    _middlewares: Option<IgnoredAny>,
    #[serde(rename = "inference")]
    _inference: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FilesystemSection {
    include_workdir: Option<bool>,
    read_only: Option<Vec<String>>,
    read_write: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ProcessSection {
    run_as_user: Option<String>,
    run_as_group: Option<String>,
}

impl Policy {
    pub fn named(path: &Path) -> Result<Self, Error> {
        Self::parse(path.to_string_lossy().into(), false, source::local_text(path, MOST_BYTES))
    }

    pub fn of_image(view: &impl View) -> Result<Option<Self>, Error> {
        let found = Reached::resolve(view, &AbsPath::root().join(IMAGE_FILE)).ok();
        let Some(trail) = found.filter(|trail| trail.names_an_entry()) else { return Ok(None) };
        let bytes = trail.is(Kind::File).then(|| view.read(&trail.node, MOST_BYTES as u64 + 1).ok()).flatten();
        let text =
            bytes.ok_or_else(|| "it is not a regular file".into()).and_then(|bytes| source::text_of(bytes, MOST_BYTES));
        Self::parse(IMAGE_FILE.into(), true, text).map(Some)
    }

    fn parse(name: String, is_in_image: bool, text: Result<String, String>) -> Result<Self, Error> {
        let place = format!("{}{}", escape(&name), if is_in_image { " in the image" } else { "" });
        let bad = |why: String| ErrorCode::BadPolicy.because(format!("cannot use the policy {place}: {why}"));
        let document: Document = serde_saphyr::from_str(&text.map_err(bad)?).map_err(|error| {
            let why = text::shortened(escape(error.without_snippet().render_with_formatter(&UserMessageFormatter)));
            bad(format!("{why}; correct it, so that it is an OpenShell policy of `version: 1`"))
        })?;
        if document.version != 1 {
            return Err(bad(format!("it has `version: {}`, and this boxhome reads only 1", document.version)));
        }
        let files = |section: FilesystemSection| {
            Ok(Files {
                includes_working_folder: section.include_workdir.unwrap_or(false),
                read_only: paths("read_only", section.read_only)?,
                read_write: paths("read_write", section.read_write)?,
            })
        };
        let (process, given) = (document.process.unwrap_or_default(), |name: &String| !name.trim().is_empty());
        Ok(Self {
            files: document.filesystem_policy.map(files).transpose().map_err(bad)?,
            user: process.run_as_user.filter(given),
            group: process.run_as_group.filter(given),
            name,
            is_in_image,
        })
    }
}

fn paths(key: &str, list: Option<Vec<String>>) -> Result<Vec<AbsPath>, String> {
    let list = list.unwrap_or_default();
    if list.len() > MOST_PATHS {
        return Err(format!("`{key}` is past the limit of {MOST_PATHS} paths; name the trees that hold them"));
    }
    let path = |text: &String| {
        let path = AbsPath::new(text).filter(|path| !path.components().any(|part| part == Component::ParentDir));
        path.ok_or_else(|| {
            format!("`{key}` has `{}`; write an absolute path with no `..`", text::shortened(escape(text)))
        })
    };
    list.iter().map(path).collect()
}
