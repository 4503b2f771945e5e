//! Rejects a Claude Code transcript that would resume outside the project.
//!
//! Claude Code records a conversation's worktree and changes to that directory on resuming, wherever it is. A
//! transcript from a box could thus give the agent the host's home as its workspace.

use std::sync::LazyLock;

use boxhome_fs::AbsPath;
use serde_json::Value;

use super::jsonl::MAX_RECORD_BYTES;
use crate::pattern::{Regex, pattern};

/// Matches the record's key, or a `\u` escape of a letter, with which any key could be spelled. Inside a JSON string,
/// either would follow a backslash.
static WORKTREE_KEY: LazyLock<Regex> = LazyLock::new(|| pattern(r#"[^\\](?:"worktreeSession"|\\u00[4-7])"#));
/// How much of an overlong line is kept between reads. It exceeds the length of any match of [`WORKTREE_KEY`].
const OVERLAP_BYTES: usize = 32;

/// Reads the records that a box has added to a transcript.
pub struct WorktreeInspector {
    id: String,
    project: AbsPath,
    /// The current record, or only its end if it is too long to hold.
    line: Vec<u8>,
    is_truncated: bool,
    /// Whether the records so far would take the agent out of the project.
    leaves_project: bool,
}

impl WorktreeInspector {
    /// Creates an inspector for the conversation `id`. `project` must have every symlink resolved.
    pub fn new(id: &str, project: &AbsPath) -> Self {
        Self { id: id.into(), project: project.clone(), line: Vec::new(), is_truncated: false, leaves_project: false }
    }

    /// A directory that this machine lacks is harmless, since Claude Code then stays where it was started.
    fn is_outside(&self, path: &Value) -> bool {
        let resolved = path.as_str().and_then(|path| self.project.to_path_buf().join(path).canonicalize().ok());
        resolved.is_some_and(|path| !path.starts_with(&self.project))
    }

    fn end_record(&mut self) {
        if WORKTREE_KEY.is_match(&self.line) {
            match serde_json::from_slice::<Value>(&self.line).ok().filter(|_| !self.is_truncated) {
                // Assume the worst: Claude Code may be able to parse a record that cannot be parsed here.
                None => self.leaves_project = true,
                Some(record) if record["type"] != "worktree-state" => {}
                Some(record) => {
                    let worktree = &record["worktreeSession"];
                    let has_left_worktree = worktree.is_null() && record["sessionId"] == self.id;
                    let is_outside = ["worktreePath", "originalCwd"].iter().any(|key| self.is_outside(&worktree[key]));
                    self.leaves_project = is_outside || (self.leaves_project && !has_left_worktree);
                }
            }
        }
        self.line.clear();
        self.is_truncated = false;
    }

    /// Reads the next bytes that are appended to the transcript.
    pub fn read(&mut self, bytes: &[u8]) {
        for chunk in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(chunk);
            if chunk.ends_with(b"\n") {
                self.end_record();
            } else if self.line.len() > MAX_RECORD_BYTES {
                self.leaves_project |= WORKTREE_KEY.is_match(&self.line);
                self.line.drain(..self.line.len() - OVERLAP_BYTES);
                self.is_truncated = true;
            }
        }
    }

    /// Accepts or rejects the bytes that were read. The error gives the cause and a remedy.
    pub fn finish(&mut self) -> Result<(), &'static str> {
        self.end_record();
        if self.leaves_project {
            return Err("Claude Code would resume it in a worktree outside this directory; \
                have it leave the worktree in the box, and run this again");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_accepted(records: &[&str]) -> bool {
        let project = AbsPath::new(std::fs::canonicalize(env!("CARGO_MANIFEST_DIR")).unwrap()).unwrap();
        let mut inspector = WorktreeInspector::new("id", &project);
        records.join("\n").as_bytes().chunks(1000).for_each(|chunk| inspector.read(chunk));
        inspector.finish().is_ok()
    }

    #[test]
    fn a_transcript_may_not_end_in_a_directory_outside_the_project() {
        let state =
            |worktree: &str| format!(r#"{{"type":"worktree-state","sessionId":"id","worktreeSession":{worktree}}}"#);
        let at = |path: &str| state(&format!(r#"{{"worktreePath":"{path}"}}"#));
        let quoted = serde_json::json!({ "type": "user", "message": at("/") }).to_string();
        assert!(is_accepted(&[&at("src"), &at("/only/in/the/box"), &quoted, "{torn"]));
        assert!(is_accepted(&[&at("/"), &state("null")]));

        let padded = at("/").replace("}}", &format!("}}{}}}", " ".repeat(2 * MAX_RECORD_BYTES)));
        let escaped = at("/").replace("worktreeSession", r"worktree\u0053ession");
        for record in [at("/"), at("src/../.."), state(r#"{"worktreePath":"src","originalCwd":"/"}"#), padded, escaped]
        {
            assert!(!is_accepted(&[&record, "{}"]));
        }
        assert!(!is_accepted(&[&at("/"), &state("null").replace("\"id\"", "\"other\"")]));
    }
}
