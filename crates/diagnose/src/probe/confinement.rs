//! Detects the sandbox and the security module that confine a process.

use std::path::Path;
use std::{env, fs};

use boxhome_fs::escape;
use serde_json::Value;

use crate::prober::Confinement;
use crate::sandbox::{Sandbox, SandboxKind};

/// Detects the confinement of this process.
pub fn detect() -> Confinement {
    let init_cmdline = fs::read("/proc/1/cmdline").unwrap_or_default();
    let is_set = |name: &str| env::var_os(name).is_some_and(|value| !value.is_empty());
    #[cfg(target_os = "linux")]
    let landlock = boxhome_sys::landlock::is_enforced();
    #[cfg(not(target_os = "linux"))]
    let landlock = false;
    detect_for(Path::new("/proc/self"), &init_cmdline, is_set, landlock)
}

/// Detects the confinement of the process at `proc_dir`. `init_cmdline` is the command line of its PID 1, and `is_set`
/// looks up its environment variables.
pub fn detect_for(proc_dir: &Path, init_cmdline: &[u8], is_set: impl Fn(&str) -> bool, landlock: bool) -> Confinement {
    Confinement { sandbox: sandbox(init_cmdline, is_set, landlock), landlock, module: security_module(proc_dir) }
}

fn sandbox(init_cmdline: &[u8], is_set: impl Fn(&str) -> bool, landlock: bool) -> Option<Sandbox> {
    let init_cmdline = String::from_utf8_lossy(init_cmdline);
    let arguments: Vec<_> = init_cmdline.split('\0').collect();
    let program = arguments[0].rsplit('/').next().unwrap_or_default();
    // Agents set these variables with or without a sandbox, so they count only with another sign of one.
    let is_confined = program == "bwrap" || landlock;
    let kind = if program == "codex-linux-sandbox"
        || is_set("CODEX_SANDBOX")
        || is_set("CODEX_SANDBOX_NETWORK_DISABLED")
        || (is_confined && is_set("CODEX_THREAD_ID"))
    {
        SandboxKind::Codex
    } else if is_set("SANDBOX_RUNTIME") || (is_confined && is_set("CLAUDECODE")) {
        SandboxKind::Claude
    } else if program == "bwrap" {
        SandboxKind::Bubblewrap
    } else if landlock {
        SandboxKind::Landlock
    } else {
        return None;
    };
    Some(Sandbox { kind, mode: codex_mode(&arguments).map(String::from) })
}

fn codex_mode(arguments: &[&str]) -> Option<&'static str> {
    let profile = arguments.iter().skip_while(|&&argument| argument != "--permission-profile").nth(1)?;
    let profile: Value = serde_json::from_str(profile).ok()?;
    let can_write = profile["file_system"]["entries"].as_array()?.iter().any(|entry| entry["access"] == "write");
    Some(if can_write { "workspace-write" } else { "read-only" })
}

fn security_module(proc_dir: &Path) -> Option<String> {
    let read = |path| Some(escape(fs::read_to_string(proc_dir.join(path)).ok()?.trim_matches(['\0', '\n'])));
    let read = |path| read(path).filter(|text| !text.is_empty());
    let current = read("attr/apparmor/current").or_else(|| read("attr/current"))?;
    if let Some(profile) = current.strip_suffix(" (enforce)") {
        return Some(format!("AppArmor, under the profile {profile}"));
    }
    // Containers cannot see the `enforce` file, so a label is assumed to be enforced if that file is missing.
    let is_label = current.matches(':').count() >= 2 && !current.contains(' ');
    (is_label && read("/sys/fs/selinux/enforce").is_none_or(|switch| switch == "1"))
        .then(|| format!("SELinux, under the label {current}"))
}
