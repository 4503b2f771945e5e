//! A conversation's `workspace.yaml`, from which Copilot CLI takes its working directory, its name and its age. It is
//! one flat mapping, and each side writes its own.

use boxhome_fs::AbsPath;
use serde_json::json;

use crate::teleport::records;

/// The entries that are taken from the other side's file. Others could tie the conversation to a remote task.
const TEXT_KEYS: [&str; 3] = ["name", "summary", "created_at"];
const PLAIN_KEYS: [&str; 2] = ["user_named", "summary_count"];

/// Splits the mapping into its entries. Each is a line with a key, and the indented lines after it.
fn entries(text: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    for line in text.trim_start_matches('\u{feff}').lines() {
        match entries.last_mut().filter(|_| line.is_empty() || line.starts_with(' ')) {
            Some(entry) => *entry += &format!("{line}\n"),
            None => entries.push(format!("{line}\n")),
        }
    }
    entries
}

fn has_key(entry: &str, key: &str) -> bool {
    entry.split(':').next() == Some(key)
}

/// Returns the value of `key` as one line of text.
pub fn scalar(text: &str, key: &str) -> Option<String> {
    let entry = entries(text).into_iter().find(|entry| has_key(entry, key))?;
    let mut lines: Vec<_> = entry.split_once(':')?.1.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    if lines.first()?.starts_with(['|', '>']) {
        lines.remove(0);
        return Some(lines.join(" "));
    }
    let value = lines.join(" ");
    let single_quoted = || Some(value.strip_prefix('\'')?.strip_suffix('\'')?.replace("''", "'"));
    Some(serde_json::from_str(&value).ok().or_else(single_quoted).unwrap_or(value))
}

/// Returns this side's file, given the one that it has so far and the other side's.
pub fn rewritten(id: &str, dir: &AbsPath, git_root: Option<&AbsPath>, ours: &str, theirs: &str) -> String {
    let quoted = |text: &str| json!(text.replace(|c: char| c.is_control(), " ")).to_string();
    let is_plain = |value: &String| value.parse::<bool>().is_ok() || value.parse::<u32>().is_ok();
    let mut set = vec![
        ("id", Some(quoted(id))),
        ("cwd", Some(json!(dir.to_string_lossy()).to_string())),
        ("git_root", git_root.map(|root| json!(root.to_string_lossy()).to_string())),
        ("updated_at", Some(records::timestamp())),
    ];
    let texts = TEXT_KEYS.map(|key| (key, scalar(theirs, key).map(|text| quoted(&text))));
    let others = PLAIN_KEYS.map(|key| (key, scalar(theirs, key).filter(is_plain)));
    set.extend(texts.into_iter().chain(others).filter(|(_, value)| value.is_some()));

    let kept = entries(ours).into_iter().filter(|entry| !set.iter().any(|(key, _)| has_key(entry, key)));
    set.iter().filter_map(|(key, value)| Some(format!("{key}: {}\n", value.as_ref()?))).chain(kept).collect()
}
