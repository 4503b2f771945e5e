//! Finds the programs that settings files start automatically: hooks, MCP servers and scripts that a shell sources.

use boxhome_fs::{AbsPath, lookup};
use serde_json::Value;

use super::{is_named_like_a_script, named_paths, scripts_of_interpreters, words};

/// The settings files that can name programs, relative to a project's directory or to the home directory.
pub const FILES: [&str; 20] = [
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".cursor/hooks.json",
    ".cursor/mcp.json",
    ".devcontainer.json",
    ".devcontainer/devcontainer.json",
    ".envrc",
    ".envrc.local",
    ".gemini/settings.json",
    ".mcp.json",
    ".mise.local.toml",
    ".mise.toml",
    ".vscode/mcp.json",
    ".vscode/tasks.json",
    "mise.local.toml",
    "mise.toml",
    "opencode.json",
    "opencode.jsonc",
];
/// The values under these keys are rules or descriptions, or run only on request.
const INERT_KEYS: [&str; 6] = ["permissions", "permission", "description", "instructions", "projects", "tasks"];
/// The file that direnv reads for each of these commands, unless the command names another.
const DIRENV_DEFAULTS: [(&str, &str); 5] = [
    ("dotenv", ".env"),
    ("dotenv_if_exists", ".env"),
    ("flake", "flake.nix"),
    ("nix", "default.nix"),
    ("nix", "shell.nix"),
];

/// Returns the programs that `text`, the content of one of [`FILES`], names when it is used in `dir`.
pub fn named_by(name: &str, text: &[u8], dir: &AbsPath) -> Vec<AbsPath> {
    let text = String::from_utf8_lossy(text);
    let mut lines = Vec::new();
    match parse(name, &text) {
        Some(settings) if name == ".vscode/tasks.json" => {
            let tasks = settings["tasks"].as_array().into_iter().flatten();
            let automatic = tasks.filter(|task| task["runOptions"]["runOn"] == "folderOpen");
            automatic.for_each(|task| collect_strings(task, &mut lines));
        }
        Some(settings) => {
            // mise sources these, whatever they are called.
            let mut sourced = Vec::new();
            ["source", "file"].iter().for_each(|key| collect_strings(&settings["env"]["_"][key], &mut sourced));
            lines.extend(sourced.iter().map(|file| format!("source {file}")));
            collect_strings(&settings, &mut lines);
        }
        None => lines.extend(text.lines().filter(|line| !line.trim_start().starts_with('#')).map(String::from)),
    }
    let mut programs: Vec<_> = lines.iter().flat_map(|line| programs_in(line.as_bytes(), dir)).collect();
    if name.starts_with(".envrc") {
        let is_used = |command: &str| lines.iter().any(|line| line.split_whitespace().any(|word| word == command));
        let defaults = DIRENV_DEFAULTS.iter().filter(|(command, _)| is_used(command));
        programs.extend(defaults.map(|(_, file)| dir.join(file)));
    }
    programs
}

/// Parses a JSON or TOML file. Returns `None` for a script, and for a file that is not well-formed.
fn parse(name: &str, text: &str) -> Option<Value> {
    match name.rsplit('.').next()? {
        "toml" => toml::from_str(text).ok(),
        "json" | "jsonc" => jsonc_parser::parse_to_serde_value(text, &Default::default()).ok()?,
        _ => None,
    }
}

/// Collects the strings that may be a command line or a part of one.
fn collect_strings(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => found.push(text.clone()),
        Value::Array(values) => values.iter().for_each(|value| collect_strings(value, found)),
        Value::Object(table) => {
            let active = table.iter().filter(|(key, _)| !INERT_KEYS.contains(&&key[..]));
            active.for_each(|(_, value)| collect_strings(value, found));
        }
        _ => {}
    }
}

fn programs_in(line: &[u8], dir: &AbsPath) -> Vec<AbsPath> {
    // A path with spaces in it is quoted, or is the whole value.
    let quoted = shlex::bytes::split(line).unwrap_or_default();
    let whole = Some(line).filter(|line| named_paths(dir, line).any(|path| path.is_file()));
    let all = words(line).chain(quoted.iter().map(Vec::as_slice)).chain(whole).filter(|word| !word.contains(&b'*'));
    let named = all.flat_map(|word| named_paths(dir, word));
    let scripts = scripts_of_interpreters(line).flat_map(|word| named_paths(dir, word));
    let programs = named.filter(|path| is_named_like_a_script(path) || lookup::is_executable(path));
    programs.chain(scripts.filter(|path| !path.is_dir())).collect()
}
