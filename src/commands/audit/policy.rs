//! Reads an OpenShell sandbox policy.

use std::path::{Component, Path};

use boxhome_fs::access::resolve::Resolved;
use boxhome_fs::{AbsPath, Error, ErrorCode, FileKind, View, escape, text};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::UserMessageFormatter;

use super::source;

pub const IMAGE_FILE: &str = "/etc/openshell/policy.yaml";
const MAX_BYTES: usize = 4 << 20;
const MAX_PATHS: usize = 1000;

pub struct Policy {
    pub name: String,
    pub is_in_image: bool,
    pub user: Option<String>,
    pub group: Option<String>,
    /// The rules for files. `None` if the policy has no `filesystem_policy`.
    pub files: Option<FilePolicy>,
}

pub struct FilePolicy {
    pub includes_working_dir: bool,
    pub read_only: Vec<AbsPath>,
    pub read_write: Vec<AbsPath>,
}

/// The policy as it is written. Unknown keys are refused, or a misspelt key would pass for a policy without rules.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyYaml {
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
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        Self::parse(path.to_string_lossy().into(), false, source::read_local_text(path, MAX_BYTES))
    }

    pub fn from_image(view: &impl View) -> Result<Option<Self>, Error> {
        let found = Resolved::resolve(view, &AbsPath::root().join(IMAGE_FILE)).ok();
        let Some(resolved) = found.filter(|resolved| resolved.names_an_entry()) else { return Ok(None) };
        let bytes = resolved.is(FileKind::File).then(|| view.read(&resolved.node, MAX_BYTES as u64 + 1).ok()).flatten();
        let text = bytes
            .ok_or_else(|| "it is not a regular file".into())
            .and_then(|bytes| source::decode_text(bytes, MAX_BYTES));
        Self::parse(IMAGE_FILE.into(), true, text).map(Some)
    }

    fn parse(name: String, is_in_image: bool, text: Result<String, String>) -> Result<Self, Error> {
        let place = format!("{}{}", escape(&name), if is_in_image { " in the image" } else { "" });
        let bad = |why: String| ErrorCode::BadPolicy.error(format!("cannot use the policy {place}: {why}"));
        let document: PolicyYaml = serde_saphyr::from_str(&text.map_err(bad)?).map_err(|error| {
            let why = text::truncated(escape(error.without_snippet().render_with_formatter(&UserMessageFormatter)));
            bad(format!("{why}; correct it, so that it is an OpenShell policy of `version: 1`"))
        })?;
        if document.version != 1 {
            return Err(bad(format!("it has `version: {}`, and this boxhome reads only 1", document.version)));
        }
        let files = |section: FilesystemSection| {
            Ok(FilePolicy {
                includes_working_dir: section.include_workdir.unwrap_or(false),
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
    if list.len() > MAX_PATHS {
        return Err(format!("`{key}` is past the limit of {MAX_PATHS} paths; name the trees that hold them"));
    }
    let path = |text: &String| {
        let path = AbsPath::new(text).filter(|path| !path.components().any(|part| part == Component::ParentDir));
        path.ok_or_else(|| {
            format!("`{key}` has `{}`; write an absolute path with no `..`", text::truncated(escape(text)))
        })
    };
    list.iter().map(path).collect()
}
