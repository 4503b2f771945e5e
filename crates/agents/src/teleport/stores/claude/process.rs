//! Tells whether a running Claude Code has a conversation open.

use std::fs;

use boxhome_copy::Endpoint;
use boxhome_fs::AbsPath;
use boxhome_fs::access::resolve;
use rustix::process::Pid;
use serde::Deserialize;

use crate::teleport::listing::list_files;
use crate::teleport::records;

const MAX_SESSION_BYTES: u64 = 64 << 10;

/// Each running Claude Code names its conversation in `sessions/PID.json`. A killed one leaves that file behind.
pub fn has_open(endpoint: &Endpoint<'_>, home: &AbsPath, id: &str) -> bool {
    let read = |path: &AbsPath| records::parse(&resolve::read_file(endpoint.view, path, MAX_SESSION_BYTES)?);
    let runs_it = |process: ClaudeProcess| process.session_id == id && process.is_running();
    list_files(&home.join("sessions"), 0).iter().filter_map(|file| read(&file.path)).any(runs_it)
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
