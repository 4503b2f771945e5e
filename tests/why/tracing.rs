//! Running a command under `why`, and reading its report.

use std::fs;

use crate::shell::*;

pub const WHY: &str = "boxhome why --report /tmp/why.json";

/// Runs a script that has one [`WHY`] in it, whose command exits with `status`.
#[track_caller]
pub fn reported(script: &str, status: i32) -> Report {
    let _ = fs::remove_file("/tmp/why.json");
    let found = report(&format!("({script}) >&2; status=$?; cat /tmp/why.json; exit $status"), status);
    assert_eq!((&found.0["command"], &found.0["summary"]["status"]), (&"why".into(), &status.into()));
    found
}

/// The agent runs a shell script under `why`, in its home.
#[track_caller]
pub fn why(script: &str, status: i32) -> Report {
    reported(&as_agent(&format!("{WHY} -- bash -c {}", quoted(script))), status)
}

/// The same for Python, with `os` imported and `tried(…)`, which swallows an error.
pub fn python(program: &str) -> String {
    let prelude = "import os\ndef tried(call, *arguments):\n try: return call(*arguments)\n except OSError: pass";
    format!("python3 -c {}", quoted(&format!("{prelude}\n{program}")))
}

/// The script must succeed with no finding.
#[track_caller]
pub fn is_quiet(script: &str) -> Report {
    let found = why(&format!("set -e; {script}"), 0);
    assert!(found.findings().is_empty() && found.0["summary"]["traced"] == true, "{script}\n{:#}", found.0);
    found
}

/// Waits in a script until a condition holds.
pub fn until(condition: &str) -> String {
    format!("timeout 20 bash -c {}", quoted(&format!("until {condition}; do sleep 0.02; done")))
}
