//! Rejects a Claude Code transcript that would resume outside the project.
//!
//! Claude Code records a conversation's worktree and changes to that directory on resuming, wherever it is. A
//! transcript from a box could thus give the agent the host's home as its workspace.

use std::io;
use std::sync::LazyLock;

use boxhome_fs::AbsPath;
use serde_json::Value;

use crate::pattern::Regex;
use crate::teleport::bytes::FileBytes;
use crate::teleport::records::{self, word_pattern};

static WORKTREE_KEY: LazyLock<Regex> = LazyLock::new(|| word_pattern("worktreeSession"));

/// A directory that this machine lacks is harmless, since Claude Code then stays where it was started.
fn is_outside(project: &AbsPath, dir: &AbsPath, path: &Value) -> bool {
    let resolved = path.as_str().and_then(|path| dir.to_path_buf().join(path).canonicalize().ok());
    resolved.is_some_and(|path| !path.starts_with(project))
}

/// Checks the records that a box has added to the conversation `id`, which is resumed in `dir`. `project` must have
/// every symlink resolved.
pub fn check(id: &str, project: &AbsPath, dir: &AbsPath, added: &FileBytes) -> io::Result<()> {
    // Claude Code keeps one worktree for each session id, and takes that of the last message, whichever it is.
    let (mut own_leaves, mut another_leaves) = (false, false);
    records::scan(added, &WORKTREE_KEY, |scanned| match scanned.value() {
        None => another_leaves = true,
        Some(record) if record["type"] != "worktree-state" => {}
        Some(record) => {
            let worktree = &record["worktreeSession"];
            let is_outside = ["worktreePath", "originalCwd"].iter().any(|key| is_outside(project, dir, &worktree[key]));
            let has_left_worktree = worktree.is_null() && scanned.line.is_some_and(|line| line.starts_with(b"{"));
            if record["sessionId"] == id {
                own_leaves = is_outside || (own_leaves && !has_left_worktree);
            } else {
                another_leaves |= is_outside;
            }
        }
    })?;
    if own_leaves || another_leaves {
        return Err(io::Error::other(
            "Claude Code would resume it in a worktree outside this directory; \
            have it leave the worktree in the box, and run this again",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHome;

    fn is_accepted(records: &[&str]) -> bool {
        let project = AbsPath::new(std::fs::canonicalize(env!("CARGO_MANIFEST_DIR")).unwrap()).unwrap();
        let home = TestHome::with_files(&[("added", &records.join("\n"))]);
        check("id", &project, &project, &FileBytes::open(&home.path.join("added")).unwrap()).is_ok()
    }

    #[test]
    fn a_transcript_may_not_end_in_a_directory_outside_the_project() {
        let state =
            |worktree: &str| format!(r#"{{"type":"worktree-state","sessionId":"id","worktreeSession":{worktree}}}"#);
        let at = |path: &str| state(&format!(r#"{{"worktreePath":"{path}"}}"#));
        let quoted = serde_json::json!({ "type": "user", "message": at("/") }).to_string();
        assert!(is_accepted(&[&at("src"), &at("/only/in/the/box"), &quoted, "{torn"]));
        assert!(is_accepted(&[&at("/"), &state("null")]));

        let padded = at("/").replace("}}", &format!("}}{}}}", " ".repeat(records::MAX_RECORD_BYTES as usize)));
        let escaped = at("/").replace("worktreeSession", r"worktree\u0053ession");
        for record in [at("/"), at("src/../.."), state(r#"{"worktreePath":"src","originalCwd":"/"}"#), padded, escaped]
        {
            assert!(!is_accepted(&[&record, "{}"]));
        }
        assert!(!is_accepted(&[&at("/"), &state("null").replace("\"id\"", "\"other\"")]));
        assert!(!is_accepted(&[&at("/").replace("\"id\"", "\"other\""), &state("null")]));
    }
}
