//! Resolves Codex's sandbox, approval policy and reviewer from the layers of its configuration.

use std::path::Path;

use boxhome_fs::AbsPath;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toml::{Table, Value};

use super::project::Project;

#[derive(Debug, Serialize, Deserialize)]
pub struct CodexPermissions {
    sandbox: CodexSandbox,
    /// A TOML value, since a policy may be a table.
    approval_policy: String,
    /// A TOML value.
    reviewer: String,
    /// Whether the settings adjust the `workspace-write` sandbox, which no permission profile then equals.
    adjusts_workspace: bool,
}

#[derive(Debug, Serialize, Deserialize)]
enum CodexSandbox {
    ReadOnly,
    WorkspaceWrite,
    FullAccess,
    /// The profile that `default_permissions` names. `-s` would override it, and no `-s` mode need be as strict.
    Profile(String),
}

impl CodexPermissions {
    /// `-c` is used for approvals because `-a` takes only some of the policies, and `codex exec` does not take it.
    pub fn flags(&self) -> Vec<String> {
        let (flag, sandbox) = match &self.sandbox {
            CodexSandbox::ReadOnly => ("-s", "read-only".into()),
            CodexSandbox::WorkspaceWrite => ("-s", "workspace-write".into()),
            CodexSandbox::FullAccess => ("-s", "danger-full-access".into()),
            CodexSandbox::Profile(name) => ("-c", format!("default_permissions={}", Value::from(&name[..]))),
        };
        let approval_policy = format!("approval_policy={}", self.approval_policy);
        let reviewer = format!("approvals_reviewer={}", self.reviewer);
        [flag, &sandbox, "-c", &approval_policy, "-c", &reviewer].map(String::from).into()
    }

    /// Returns the same as fields of a rollout's record. Codex looks the profile up by its id, and uses its own
    /// settings for an id that it does not know. The rules themselves are the strictest, in case it reads those.
    pub fn recorded(&self) -> serde_json::Value {
        let id = match &self.sandbox {
            CodexSandbox::ReadOnly => ":read-only",
            CodexSandbox::WorkspaceWrite if self.adjusts_workspace => "boxhome-default",
            CodexSandbox::WorkspaceWrite => ":workspace",
            CodexSandbox::FullAccess => ":danger-full-access",
            CodexSandbox::Profile(name) => name,
        };
        let json = |text: &str| text.parse::<Value>().ok().and_then(|value| serde_json::to_value(value).ok());
        let read_all = json!({ "path": { "type": "special", "value": { "kind": "root" } }, "access": "read" });
        let file_system = json!({ "type": "restricted", "entries": [read_all] });
        json!({
            "approval_policy": json(&self.approval_policy),
            "approvals_reviewer": json(&self.reviewer),
            "active_permission_profile": { "id": id },
            "permission_profile": { "type": "managed", "file_system": file_system, "network": "restricted" },
        })
    }
}

pub fn resolve(state: &AbsPath, project: &Project<'_>) -> CodexPermissions {
    // Codex refuses to start while a layer does not parse, so nothing is known, and the strictest settings apply.
    let Ok(layers) = layers(state, project) else {
        let (approval_policy, reviewer) = (r#""on-request""#.into(), r#""user""#.into());
        return CodexPermissions {
            sandbox: CodexSandbox::ReadOnly,
            approval_policy,
            reviewer,
            adjusts_workspace: false,
        };
    };
    let setting = |key: &str| layers.iter().rev().find_map(|layer| layer.get(key));
    let trust = trust_level(&layers, &[project.dir, &project.main]);
    let default = if trust.is_some() { CodexSandbox::WorkspaceWrite } else { CodexSandbox::ReadOnly };
    let mut sandbox = layers.iter().rev().find_map(sandbox_of).unwrap_or(default);

    // In a project that is marked untrusted, Codex asks before each command. No flag can choose that policy, so the
    // sandbox is made to refuse every write, and Codex asks for each of them.
    let is_custom = matches!(&sandbox, CodexSandbox::Profile(name) if !name.starts_with(':'));
    if trust == Some("untrusted") && setting("approval_policy").is_none() && !is_custom {
        sandbox = CodexSandbox::ReadOnly;
    }
    let approval_policy = setting("approval_policy").map_or(r#""on-request""#.into(), Value::to_string);
    let reviewer = setting("approvals_reviewer").map_or(r#""user""#.into(), Value::to_string);
    let adjusts_workspace = setting("sandbox_workspace_write").is_some();
    CodexPermissions { sandbox, approval_policy, reviewer, adjusts_workspace }
}

/// Loads the layers that apply in a directory. A later layer overrides an earlier one.
fn layers(state: &AbsPath, project: &Project<'_>) -> Result<Vec<Table>, toml::de::Error> {
    let load = |path: &Path| (project.read)(path).unwrap_or_default().parse::<Table>();
    // Codex enforces the rest of an administrator's requirements on the command line too.
    let mut requirements = load(Path::new("/etc/codex/requirements.toml"))?;
    requirements.retain(|key, _| key == "default_permissions");
    let mut layers = vec![requirements, load(Path::new("/etc/codex/config.toml"))?, load(&state.join("config.toml"))?];

    let markers = layers.iter().rev().find_map(|layer| layer.get("project_root_markers")?.as_array());
    let root = markers.map_or(&*project.top, |markers| {
        let is_root = |above: &&Path| markers.iter().filter_map(Value::as_str).any(|name| above.join(name).exists());
        project.dir.ancestors().find(is_root).unwrap_or(project.dir)
    });
    let mut projects = Vec::new();
    for dir in project.dirs_from(root) {
        if trust_level(&layers, &[dir, root, &project.main]) == Some("trusted") {
            projects.push(load(&dir.join(".codex/config.toml"))?);
        }
    }
    // Older versions let the user's file choose a profile inside itself.
    let profile_in = |layer: &Table| layer.get("profiles")?.get(layer.get("profile")?.as_str()?)?.as_table().cloned();
    let profile = layers.iter().rev().find_map(profile_in);
    layers.extend(projects.into_iter().chain(profile));
    Ok(layers)
}

/// Returns the trust level of the first of `paths` that the settings name. No other ancestor counts.
fn trust_level<'a>(layers: &'a [Table], paths: &[&Path]) -> Option<&'a str> {
    paths.iter().find_map(|path| {
        layers.iter().rev().find_map(|layer| layer.get("projects")?.get(path.to_str()?)?.get("trust_level")?.as_str())
    })
}

/// Within one layer, `default_permissions` overrides `sandbox_mode`.
fn sandbox_of(layer: &Table) -> Option<CodexSandbox> {
    if let Some(name) = layer.get("default_permissions").and_then(Value::as_str) {
        return Some(CodexSandbox::Profile(name.into()));
    }
    Some(match layer.get("sandbox_mode")?.as_str() {
        Some("workspace-write") => CodexSandbox::WorkspaceWrite,
        Some("danger-full-access") => CodexSandbox::FullAccess,
        _ => CodexSandbox::ReadOnly,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::teleport::permissions::testing::resolve_with_files;

    const USER: &str = "/state/config.toml";
    const PROJECT: &str = "/w/app/.codex/config.toml";
    const TRUSTED: &str = "projects.'/w/app'.trust_level = 'trusted'";

    fn flags(files: &[(&str, &str)]) -> Vec<String> {
        resolve_with_files(files, resolve).flags()
    }

    #[test]
    fn only_the_directory_or_its_repository_gives_trust() {
        for (path, sandbox) in [("/w/app/sub", "workspace-write"), ("/w/app", "workspace-write"), ("/w", "read-only")] {
            assert_eq!(flags(&[(USER, &format!("projects.'{path}'.trust_level = 'trusted'"))])[1], sandbox, "{path}");
        }
        let worktree = ("/w/app/sub/.git", "gitdir: /main/.git/worktrees/sub\n");
        assert_eq!(flags(&[worktree, (USER, TRUSTED)])[1], "read-only");
        assert_eq!(flags(&[worktree, (USER, "projects.'/main'.trust_level = 'trusted'")])[1], "workspace-write");
    }

    #[test]
    fn the_highest_layer_decides_and_a_project_counts_only_if_it_is_trusted() {
        let system = ("/etc/codex/config.toml", "default_permissions = 'tight'\napprovals_reviewer = 'auto_review'");
        let expected =
            r#"-c default_permissions="tight" -c approval_policy="on-request" -c approvals_reviewer="auto_review""#;
        assert_eq!(flags(&[system, (USER, TRUSTED)]).join(" "), expected);
        assert_eq!(flags(&[system, (USER, "sandbox_mode = 'workspace-write'")])[1], "workspace-write");

        let project =
            (PROJECT, "sandbox_mode = 'danger-full-access'\napproval_policy = { granular = { rules = true } }");
        assert_eq!(flags(&[project])[1..4], ["read-only", "-c", r#"approval_policy="on-request""#]);
        let trusted = flags(&[project, (USER, TRUSTED)]);
        assert_eq!(trusted[1..4], ["danger-full-access", "-c", "approval_policy={ granular = { rules = true } }"]);
    }

    #[test]
    fn a_broken_file_or_an_untrusted_project_gives_no_write_access() {
        let system = ("/etc/codex/config.toml", "sandbox_mode = 'danger-full-access'");
        for user in ["sandbox_mode =", "projects.'/w/app'.trust_level = 'untrusted'"] {
            assert_eq!(flags(&[system, (USER, user)])[1], "read-only");
        }
    }
}
