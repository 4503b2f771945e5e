//! Resolves the agent that OpenCode starts with from the layers of its configuration.

use std::path::Path;

use boxhome_copy::Endpoint;
use boxhome_fs::Error;

use super::project::{Project, json_string};
use crate::profile_path::profile_path;

const MANAGED: &str = if cfg!(target_os = "macos") { "/Library/Application Support/opencode" } else { "/etc/opencode" };

pub fn resolve(endpoint: &Endpoint<'_>, project: &Project<'_>) -> Result<String, Error> {
    let read = project.read;
    let in_directory = |directory: &Path| ["opencode.json", "opencode.jsonc"].map(|name| read(&directory.join(name)));
    let global = profile_path(endpoint, "opencode", "{config}")?;
    let projects = project.dirs_from(&project.top);

    // A later layer overrides an earlier one.
    let mut layers = vec![read(&global.join("config.json"))];
    layers.extend(in_directory(&global));
    layers.push(endpoint.environment.path("OPENCODE_CONFIG").and_then(|path| read(&path)));
    layers.extend(projects.iter().flat_map(|dir| in_directory(dir)));
    layers.extend(projects.iter().rev().flat_map(|dir| in_directory(&dir.join(".opencode"))));
    layers.extend(endpoint.home.iter().flat_map(|home| in_directory(&home.join(".opencode"))));
    layers.extend(endpoint.environment.path("OPENCODE_CONFIG_DIR").iter().flat_map(|path| in_directory(path)));
    layers.push(endpoint.environment.get("OPENCODE_CONFIG_CONTENT").map(|text| text.to_string_lossy().into()));
    layers.extend(in_directory(Path::new(MANAGED)));

    let chosen = layers.iter().flatten().rev().find_map(|text| json_string(text, &["default_agent"]));
    Ok(chosen.unwrap_or_else(|| "build".into()))
}
