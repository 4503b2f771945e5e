//! Claude Code's conversations. Each has a transcript in `projects/DIR/ID.jsonl`, the output of its subagents and tools
//! in `projects/DIR/ID/`, and copies of the files that it edited in `file-history/ID/`.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use boxhome_copy::Endpoint;
use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, Error, ErrorCode, RelPath, text};
use rustix::process::Pid;
use serde::Deserialize;

use super::jsonl::{self, PartSource, list_files};
use super::request::ConversationOffer;
use super::store::{ConversationStore, ListedConversation, refusal};
use super::worktree::WorktreeInspector;
use crate::profile_path::profile_path;

const MAX_NAME_UNITS: usize = 200;
const MAX_DEPTH: usize = 6;
const MAX_SESSION_BYTES: u64 = 64 << 10;

pub struct ClaudeStore<'a> {
    endpoint: &'a Endpoint<'a>,
    home: AbsPath,
    project: AbsPath,
    /// The working directory whose conversations `project` holds.
    directory: AbsPath,
}

/// Returns the name under `projects` that Claude Code gives a working directory. It counts in UTF-16 code units.
fn project_name(dir: &AbsPath) -> String {
    let units: Vec<_> = dir.to_string_lossy().encode_utf16().collect();
    let plain = |&unit: &u16| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
    let name: String = units.iter().take(MAX_NAME_UNITS).map(plain).collect();
    if units.len() <= MAX_NAME_UNITS {
        return name;
    }
    let hash = units.iter().fold(0, |hash: i32, &unit| hash.wrapping_mul(31).wrapping_add(unit.into())).unsigned_abs();
    let rests = std::iter::successors(Some(hash), |rest| Some(rest / 36).filter(|&rest| rest > 0));
    let digits: Vec<_> = rests.filter_map(|rest| char::from_digit(rest % 36, 36)).collect();
    format!("{name}-{}", digits.iter().rev().collect::<String>())
}

fn is_transcript(part: &RelPath) -> bool {
    part.components().count() == 1
}

impl<'a> ClaudeStore<'a> {
    pub fn open(endpoint: &'a Endpoint<'a>, dir: &AbsPath) -> Result<Self, Error> {
        let home = profile_path(endpoint, "claude", "{state}")?;
        Ok(Self { endpoint, project: home.join("projects").join(project_name(dir)), home, directory: dir.clone() })
    }

    /// Finds a conversation's transcript: that of this working directory, or else the longest copy in any other.
    fn transcript(&self, id: &str) -> Option<AbsPath> {
        let projects = self.home.join("projects");
        let others =
            fs::read_dir(&projects).into_iter().flatten().flatten().map(|entry| projects.join(entry.file_name()));
        let sized = |project: AbsPath| {
            let path = project.join(format!("{id}.jsonl"));
            path.symlink_metadata().ok().filter(|found| found.is_file()).map(|found| (found.len(), path))
        };
        sized(self.project.clone()).or_else(|| others.filter_map(sized).max()).map(|(_, path)| path)
    }
}

impl ConversationStore for ClaudeStore<'_> {
    fn list(&self) -> Result<Vec<ListedConversation>, Error> {
        let mut files = list_files(&self.home.join("projects"), 1).files;
        // A project that was moved often keeps its conversations through a symlink.
        if self.project.is_symlink() {
            files.extend(list_files(&self.project, 0).files);
        }
        let listed = |(location, modified): (AbsPath, _)| {
            let id = location.file_name()?.to_str()?.strip_suffix(".jsonl").filter(|id| !id.starts_with("agent-"))?;
            Some(ListedConversation { id: id.into(), modified, location })
        };
        Ok(files.into_iter().filter_map(listed).collect())
    }

    fn belongs_to(&self, listed: &ListedConversation, dir: &AbsPath) -> bool {
        listed.location.parent().is_some_and(|project| project.ends_with(project_name(dir)))
    }

    fn parts(&self, id: &str) -> Result<Vec<(RelPath, PartSource)>, Error> {
        let Some(transcript) = self.transcript(id) else { return Ok(Vec::new()) };
        let beside = transcript.parent().unwrap_or_else(AbsPath::root).join(id);
        let name = |parts: &[&[u8]]| RelPath::new(&parts.join(&b'/')).unwrap_or_default();
        let mut parts = Vec::new();
        for (kind, top) in [("beside", beside), ("file-history", self.home.join("file-history").join(id))] {
            let is_dir = top.symlink_metadata().is_ok_and(|found| found.is_dir());
            let listing = if is_dir { list_files(&top, MAX_DEPTH) } else { Default::default() };
            // Skipping a directory would lose part of the conversation.
            if let Some((dir, error)) = listing.skipped {
                let why = text::error_reason(&error);
                let message = format!("cannot send {dir}: {why}; move it out of the conversation's directory");
                return Err(ErrorCode::Io.error(message));
            }
            for (path, _) in listing.files {
                let inside = path.strip_prefix(&top).unwrap_or(&path).as_os_str().as_bytes();
                parts.push((name(&[kind.as_bytes(), inside]), PartSource::at(path.clone())));
            }
        }
        parts.push((name(&[format!("{id}.jsonl").as_bytes()]), PartSource::at(transcript)));
        Ok(parts)
    }

    fn target(&self, id: &str, name: &RelPath) -> Option<AbsPath> {
        // An id that is not a UUID could name a directory with another purpose, such as `memory`.
        let is_uuid = id.len() == 36 && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        let (kind, end) = name.components().next()?;
        let inside = name.strip_prefix(&name.prefix(end))?;
        match kind.to_str()? {
            file if inside.is_empty() => (file == format!("{id}.jsonl")).then(|| self.project.join(file)),
            _ if !is_uuid || inside.components().count() > MAX_DEPTH + 1 => None,
            "beside" => Some(self.project.join(id).join(inside)),
            "file-history" => Some(self.home.join("file-history").join(id).join(inside)),
            _ => None,
        }
    }

    fn local_copies(&self, offer: &ConversationOffer) -> Result<Vec<Option<PartSource>>, Error> {
        if !offer.parts.last().is_some_and(|part| is_transcript(&part.name)) {
            return Err(refusal(&offer.id, "it has no transcript"));
        }
        let local = |name: &RelPath| self.transcript(&offer.id).filter(|_| is_transcript(name));
        Ok(offer.parts.iter().map(|part| local(&part.name).map(PartSource::at)).collect())
    }

    /// Each running Claude Code names its conversation in `sessions/PID.json`. A killed one leaves that file behind.
    fn is_open(&self, name: &RelPath) -> bool {
        let Some(id) = name.as_bytes().strip_suffix(b".jsonl") else { return false };
        let read = |path: &AbsPath| jsonl::parse(&resolve::read_file(self.endpoint.view, path, MAX_SESSION_BYTES)?);
        let runs_it = |process: ClaudeProcess| process.session_id.as_bytes() == id && process.is_running();
        list_files(&self.home.join("sessions"), 0).files.iter().filter_map(|(path, _)| read(path)).any(runs_it)
    }

    fn inspector(&self, id: &str, name: &RelPath) -> Option<WorktreeInspector> {
        (self.endpoint.is_host && is_transcript(name)).then(|| WorktreeInspector::new(id, &self.directory))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaudeProcess {
    pid: u32,
    session_id: String,
    /// On Linux, the process's start time, which distinguishes it from a later process with the same pid.
    proc_start: Option<String>,
}

impl ClaudeProcess {
    fn is_running(&self) -> bool {
        const START_TIME_AFTER_NAME: usize = 19;
        if let (Ok(stat), Some(start)) = (fs::read_to_string(format!("/proc/{}/stat", self.pid)), &self.proc_start) {
            let after_name = stat.rsplit(')').next().unwrap_or_default();
            return after_name.split_whitespace().nth(START_TIME_AFTER_NAME) == Some(start);
        }
        let pid = i32::try_from(self.pid).ok().and_then(Pid::from_raw);
        pid.is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok())
    }
}
