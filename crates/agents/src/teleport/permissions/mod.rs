//! Works out the permissions that an agent would have if it were started afresh on this side.
//!
//! A transcript records the permissions that it last ran with, and each agent restores them unless its command line
//! says otherwise. The resume command therefore names the receiving side's own. Where this side's settings are
//! ambiguous, the stricter reading is taken.

mod claude;
mod codex;
mod opencode;

use std::path::Path;

use boxhome_copy::Endpoint;
use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, Error, sanitize};
use serde::{Deserialize, Serialize};

use super::agent::Agent;
use crate::profile_path::profile_path;

const MAX_SETTINGS_BYTES: u64 = 4 << 20;

/// The permissions to resume with. A box reports its own, but supplies only values: the host chooses the flags.
#[derive(Debug, Serialize, Deserialize)]
pub enum AgentPermissions {
    Codex(codex::CodexPermissions),
    Claude(claude::ClaudeMode),
    /// The name of the agent that OpenCode starts with, each of which has its own rules.
    OpenCode(String),
}

impl AgentPermissions {
    /// Reads this side's settings for `agent`. `directory` must have every symlink resolved.
    pub fn of_fresh_start(endpoint: &Endpoint<'_>, agent: Agent, directory: &AbsPath) -> Result<Self, Error> {
        let read = |path: &Path| read_text(endpoint, path);
        let roots = ProjectRoots::find(directory, &read);
        Ok(match agent {
            Agent::Codex => {
                Self::Codex(codex::resolve(&profile_path(endpoint, "codex", "{state}")?, directory, &roots, &read))
            }
            Agent::Claude => {
                Self::Claude(claude::resolve(&profile_path(endpoint, "claude", "{state}")?, directory, &roots, &read))
            }
            Agent::OpenCode => Self::OpenCode(opencode::resolve(endpoint, directory, &roots, &read)?),
        })
    }

    /// Returns the command-line flags that select these permissions.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = match self {
            Self::Codex(permissions) => permissions.flags(),
            Self::Claude(mode) => vec!["--permission-mode".into(), mode.as_str().into()],
            Self::OpenCode(agent) => vec!["--agent".into(), agent.trim_start_matches('-').into()],
        };
        flags.iter_mut().for_each(sanitize);
        flags
    }
}

/// A function that returns the text of a file, or `None` if there is no such file.
type ReadFile<'a> = &'a dyn Fn(&Path) -> Option<String>;

fn read_text(endpoint: &Endpoint<'_>, path: &Path) -> Option<String> {
    let bytes = resolve::read_file(endpoint.view, &AbsPath::new(path)?, MAX_SETTINGS_BYTES)?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

/// Returns the string at the path `keys` in a JSON document, which may have comments.
fn json_string(text: &str, keys: &[&str]) -> Option<String> {
    let document = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default()).ok()?.value?;
    let found = keys.iter().try_fold(&document, |value, key| {
        let properties = &value.as_object()?.properties;
        properties.iter().rfind(|property| property.name.as_str() == *key).map(|property| &property.value)
    })?;
    Some(found.as_string_lit()?.value.to_string())
}

/// The top directories of the git repository that contains a directory.
struct ProjectRoots {
    /// The top of its checkout, or the directory itself outside a repository.
    top: AbsPath,
    /// The top of the main checkout, which differs in a linked worktree.
    main: AbsPath,
}

impl ProjectRoots {
    fn find(directory: &AbsPath, read: ReadFile<'_>) -> Self {
        for top in std::iter::successors(Some(directory.clone()), AbsPath::parent) {
            if read(&top.join(".git/HEAD")).is_some() {
                return Self { main: top.clone(), top };
            }
            if let Some(pointer) = read(&top.join(".git")) {
                let git_directory = top.join(pointer.trim().trim_start_matches("gitdir:").trim());
                let git_directory = git_directory.canonicalize().unwrap_or_else(|_| git_directory.to_path_buf());
                let worktrees = git_directory.parent().filter(|parent| parent.ends_with("worktrees"));
                let main = worktrees.and_then(|worktrees| AbsPath::new(worktrees.parent()?.parent()?));
                return Self { main: main.unwrap_or_else(|| top.clone()), top };
            }
        }
        Self { top: directory.clone(), main: directory.clone() }
    }
}

/// Returns the directories from `top` down to `directory`.
fn dirs_from_top<'a>(top: &Path, directory: &'a Path) -> Vec<&'a Path> {
    let mut directories: Vec<_> = directory.ancestors().take_while(|above| above.starts_with(top)).collect();
    directories.reverse();
    directories
}

/// Calls a resolver for `/w/app/sub`, with the state in `/state`, a repository at `/w/app`, and only these files.
#[cfg(test)]
fn resolve_with_files<T>(
    files: &[(&str, &str)],
    resolve: fn(&AbsPath, &AbsPath, &ProjectRoots, ReadFile<'_>) -> T,
) -> T {
    let files = [files, &[("/w/app/.git/HEAD", "")]].concat();
    let read = |path: &Path| files.iter().find(|(name, _)| Path::new(name) == path).map(|(_, text)| text.to_string());
    let directory = AbsPath::root().join("w/app/sub");
    resolve(&AbsPath::root().join("state"), &directory, &ProjectRoots::find(&directory, &read), &read)
}
