//! Reads the one value of a tool's settings that moves a directory. The user writes those files, so the result is only
//! ever checked, and never repaired.

use boxhome_fs::access::{Adversary, Resolved};
use boxhome_fs::{AbsPath, Environment, FileKind, Uid, View, is_printable};
use serde::Deserialize;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_PATH_BYTES: usize = 4096;

/// A key in a tool's settings whose value is a directory.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ToolSetting {
    /// The file. It is read as TOML or JSON if its name says so, and otherwise as lines of `KEY=VALUE` or `KEY: VALUE`.
    pub file: String,
    /// The key, after those of its tables or its section, with dots between.
    pub key: String,
}

impl ToolSetting {
    /// Returns the value in `file`, if the user's tool would find one there.
    pub fn read(&self, view: &impl View, file: &AbsPath, user: Uid) -> Option<String> {
        let resolved = Resolved::resolve(view, file).ok().filter(|resolved| resolved.is(FileKind::File))?;
        let inode = &resolved.last().inode;
        // Root must not show the user a part of a file that the user cannot read.
        let is_planted = || Adversary::AnyoneButRoot(view.id_map()).planted_symlink(&resolved).is_some();
        if inode.size > MAX_FILE_BYTES || (inode.uid != user && (inode.mode & 0o004 == 0 || is_planted())) {
            return None;
        }
        let bytes = view.read(&resolved.node, MAX_FILE_BYTES).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let (text, mut keys) = (text.trim_start_matches('\u{feff}'), self.key.split('.'));
        match file.extension().and_then(|extension| extension.to_str()) {
            Some("toml") => {
                let top = toml::de::DeValue::Table(toml::de::DeTable::parse(text).ok()?.into_inner());
                let found = keys.try_fold(&top, |value, key| Some(value.as_table()?.get(key)?.get_ref()))?;
                found.as_str().map(Into::into)
            }
            Some("json") => {
                let top: serde_json::Value = serde_json::from_str(text).ok()?;
                keys.try_fold(&top, |value, key| value.get(key))?.as_str().map(Into::into)
            }
            _ => last_assignment(text, &self.key).map(Into::into),
        }
    }

    /// Returns the directory that a value names. A relative one depends on where the tool is started, so it has none.
    pub fn path(&self, value: &str, home: Option<&AbsPath>, environment: &Environment) -> Option<AbsPath> {
        // A tool writes to the first entry of a list such as GOPATH.
        let value = if self.key.ends_with("PATH") { value.split(':').next()? } else { value };
        if value.len() > MAX_PATH_BYTES || !is_printable(value) || value == "/dev/null" {
            return None;
        }
        let (head, rest) = value.split_once('/').unwrap_or((value, ""));
        let base = match head {
            "" if !value.is_empty() => AbsPath::root(),
            "~" | "${HOME}" => home?.clone(),
            _ => environment.path(head.strip_prefix("${")?.strip_suffix('}')?)?,
        };
        (!rest.contains("${")).then(|| base.join(rest.trim_start_matches('/')))
    }
}

/// Finds a key in an npmrc, an INI file, Go's env file or the top level of a YAML file. pip takes `_` for `-`.
fn last_assignment<'a>(text: &'a str, wanted: &str) -> Option<&'a str> {
    let (wanted_section, wanted_key) = wanted.split_once('.').unwrap_or(("", wanted));
    let (mut section, mut found) = ("", None);
    for line in text.lines().map(str::trim) {
        if let Some(name) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            section = name.trim();
        } else if let Some((key, value)) = line.split_once(['=', ':'])
            && section == wanted_section
            && key.trim().replace('_', "-") == wanted_key.replace('_', "-")
        {
            found = Some(without_quotes_or_comment(value.trim()));
        }
    }
    found
}

fn without_quotes_or_comment(value: &str) -> &str {
    let quoted = |quote: char| Some(value.strip_prefix(quote)?.split_once(quote)?.0);
    let comment = [" #", " ;"].into_iter().filter_map(|start| value.find(start)).min();
    quoted('"').or_else(|| quoted('\'')).unwrap_or_else(|| value[..comment.unwrap_or(value.len())].trim_end())
}
