//! Reads an OpenShell sandbox policy, and resolves in an image what it lets the agent read and write.

use std::collections::HashSet;
use std::path::{Component, Path};

use boxhome_diagnose::image::{Image, ImageNode, ImageView};
use boxhome_fs::access::Resolved;
use boxhome_fs::{AbsPath, Account, Error, ErrorCode, FileKind, View, escape, text};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::UserMessageFormatter;

use super::source;

pub const IMAGE_FILE: &str = "/etc/openshell/policy.yaml";
const MAX_BYTES: usize = 4 << 20;
const MAX_PATHS: usize = 1000;
/// OpenShell's working directory if the image names none.
const DEFAULT_WORKING_DIR: &str = "sandbox";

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
        let text = bytes.map_or(Err("it is not a regular file".into()), |bytes| source::decode_text(bytes, MAX_BYTES));
        Self::parse(IMAGE_FILE.into(), true, text).map(Some)
    }

    pub(super) fn parse(name: String, is_in_image: bool, text: Result<String, String>) -> Result<Self, Error> {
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
        let shown = || text::truncated(escape(text));
        path.ok_or_else(|| format!("`{key}` has `{}`; write an absolute path with no `..`", shown()))
    };
    list.iter().map(path).collect()
}

/// The trees that a policy grants. As in Landlock, grants add up, and a grant on a symlink applies to its target.
pub struct PolicyGrants {
    /// The policy's name in messages.
    pub title: String,
    pub is_in_image: bool,
    pub writable: HashSet<ImageNode>,
    /// The readable trees, including the writable ones.
    pub readable: HashSet<ImageNode>,
}

impl PolicyGrants {
    /// Like OpenShell, this first creates each missing writable path for the user.
    pub fn apply(policy: &Policy, image: &mut Image, user: &Account) -> Option<Self> {
        let files = policy.files.as_ref()?;
        let own = image.config.working_dir.clone().filter(|dir| dir.parent().is_some());
        let dir = own.unwrap_or_else(|| AbsPath::root().join(DEFAULT_WORKING_DIR));
        let mut read_write = files.read_write.clone();
        read_write.extend(files.includes_working_dir.then_some(dir));
        read_write.sort();
        read_write.iter().for_each(|path| image.ensure_dir(path, (user.ids.uid, user.ids.gid)));

        let view = ImageView::new(image);
        let found = |path| Resolved::resolve(&view, path).ok().filter(|it| it.is_found()).map(|it| it.node);
        Some(Self {
            title: format!("the policy {}", escape(&policy.name)),
            is_in_image: policy.is_in_image,
            writable: read_write.iter().filter_map(found).collect(),
            readable: read_write.iter().chain(&files.read_only).filter_map(found).collect(),
        })
    }
}
