//! Carries the user's approval of Codex's hooks to the box. Nothing here touches the disk.
//!
//! Codex silently skips a hook unless `hooks.state` in `config.toml` has its hash, under a key that holds the path of
//! its file and its position there. In the box, the path, the command and the position can all differ.

use boxhome_fs::AbsPath;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::document::{ConfigValue, KeyPath, KeyStep};
use super::request::SeedPath;

pub const PROFILE: &str = "codex";

/// Whether a seeded path is the file that holds the approvals.
pub fn is_config(setting: &SeedPath) -> bool {
    setting.place.profile == PROFILE && setting.place.template == "{state}/config.toml"
}

/// What the user decided about one hook.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HookApproval {
    /// The index, in the request, of the `SeedPath` of the hook's file.
    pub setting: usize,
    /// Identifies the hook in that file, as it is sent.
    hash: String,
    trusted_hash: Option<String>,
    is_disabled: bool,
}

/// One hook of a file.
struct CodexHook {
    key: KeyPath,
    /// The end of its key in `hooks.state`, such as `pre_tool_use:0:1`.
    position: String,
    hash: String,
}

fn snake_case(name: &str) -> String {
    let spaced: String = name.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain([c])).collect();
    spaced.trim_start_matches('_').to_lowercase()
}

/// Computes Codex's hash of a hook: SHA-256 of its event, matcher and settings as sorted JSON, with the defaults filled
/// in.
fn hash(event: &str, group: &ConfigValue, hook: &ConfigValue) -> String {
    let mut settings = match hook.to_json() {
        Value::Object(settings) => settings,
        _ => Map::new(),
    };
    if settings.get("type").is_some_and(|kind| kind == "command") {
        let known = ["type", "command", "timeout", "async", "statusMessage", "additionalContextLimit"];
        settings.retain(|name, value| known.contains(&&name[..]) && !value.is_null());
        let timeout = settings.get("timeout").and_then(Value::as_u64);
        let timeout = match event {
            "session_end" | "interrupt" => timeout.unwrap_or(1).clamp(1, 3),
            _ => timeout.unwrap_or(600).max(1),
        };
        settings.insert("timeout".into(), timeout.into());
        settings.entry("async").or_insert(false.into());
    }
    let mut identity = json!({ "event_name": event, "hooks": [settings] });
    let has_matcher = !["user_prompt_submit", "stop", "interrupt"].contains(&event);
    if let Some(ConfigValue::Text(matcher)) = group.get("matcher").filter(|_| has_matcher) {
        identity["matcher"] = matcher.clone().into();
    }
    identity.sort_all_objects();
    let digest = ring::digest::digest(&ring::digest::SHA256, identity.to_string().as_bytes());
    digest.as_ref().iter().fold("sha256:".into(), |text: String, byte| text + &format!("{byte:02x}"))
}

fn hooks(document: &ConfigValue) -> Vec<CodexHook> {
    let (name, mut found) = (|name: &str| KeyStep::Key(name.into()), Vec::new());
    for (event, groups) in document.get("hooks").and_then(ConfigValue::table).into_iter().flatten() {
        for (i, group) in groups.elements().unwrap_or_default().iter().enumerate() {
            for (j, hook) in group.get("hooks").and_then(ConfigValue::elements).unwrap_or_default().iter().enumerate() {
                let key = vec![name("hooks"), name(event), KeyStep::Index(i), name("hooks"), KeyStep::Index(j)];
                let label = snake_case(event);
                found.push(CodexHook { key, position: format!("{label}:{i}:{j}"), hash: hash(&label, group, hook) });
            }
        }
    }
    found
}

/// One of the host's files with hooks.
pub struct HookFile<'a> {
    pub setting: usize,
    /// The spellings of its path that Codex may have recorded.
    pub paths: Vec<AbsPath>,
    pub original: &'a ConfigValue,
    /// The same hooks with the box's paths, and without secrets.
    pub rewritten: &'a ConfigValue,
}

/// Returns the approvals for a file's hooks, and the keys of the hooks whose approval does not fit them.
pub fn approvals(config: &ConfigValue, file: &HookFile<'_>) -> (Vec<HookApproval>, Vec<KeyPath>) {
    let states = config.get("hooks").and_then(|hooks| hooks.get("state"));
    let (mut approvals, mut stale) = (Vec::new(), Vec::new());
    for (original, sent) in hooks(file.original).into_iter().zip(hooks(file.rewritten)) {
        let state = |path: &AbsPath| states?.get(&format!("{}:{}", path.display(), original.position));
        let Some(state) = file.paths.iter().find_map(state) else { continue };
        let is_disabled = state.get("enabled").and_then(ConfigValue::text) == Some("false");
        let trusted_hash = match state.get("trusted_hash").and_then(ConfigValue::text) {
            Some(stored) if stored == original.hash => Some(sent.hash.clone()),
            // Another version of Codex may hash differently. Its hash still holds for a hook that is unchanged.
            Some(stored) if original.hash == sent.hash => Some(stored.into()),
            stored => {
                stale.extend(stored.filter(|_| !is_disabled).map(|_| original.key));
                None
            }
        };
        approvals.push(HookApproval { setting: file.setting, hash: sent.hash, trusted_hash, is_disabled });
    }
    (approvals, stale)
}

/// Returns the tables of `hooks.state` for the file at `path` in the box, whose content is going to be `merged`.
pub fn state_tables(approvals: &[&HookApproval], path: &AbsPath, merged: &ConfigValue) -> String {
    let quoted = |text: &str| toml_edit::Value::from(text).to_string();
    let mut tables = String::new();
    for hook in hooks(merged) {
        let Some(approval) = approvals.iter().find(|approval| approval.hash == hook.hash) else { continue };
        let key = toml_edit::Key::new(format!("{}:{}", path.display(), hook.position));
        tables += &format!("\n[hooks.state.{key}]\n");
        tables.extend(approval.trusted_hash.iter().map(|hash| format!("trusted_hash = {}\n", quoted(hash))));
        tables.extend(approval.is_disabled.then_some("enabled = false\n"));
    }
    tables
}

/// The table of `hooks.state` that approves one hook.
pub struct ApprovalTable {
    pub key: String,
    /// The table as a TOML document of its own.
    pub text: String,
}

/// Returns an approval for each hook that runs exactly `command`, in the file at `path`.
pub fn approvals_of(command: &str, path: &AbsPath, file: &ConfigValue) -> Vec<ApprovalTable> {
    let runs_command = |hook: &CodexHook| {
        file.at(&hook.key).and_then(|hook| hook.get("command")).and_then(ConfigValue::text) == Some(command)
    };
    let table = |hook: CodexHook| {
        let key = format!("{}:{}", path.display(), hook.position);
        let text = format!("\n[hooks.state.{}]\ntrusted_hash = \"{}\"\n", toml_edit::Key::new(&key), hook.hash);
        ApprovalTable { key, text }
    };
    hooks(file).into_iter().filter(runs_command).map(table).collect()
}
