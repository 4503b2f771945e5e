//! Runs a test inside `scripts/box`, so that nothing it does as root can reach the machine.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, io, thread};

const INSIDE: &str = "BOXHOME_TEST_INSIDE";
/// Asks for the long form of the races and the faults.
const ROUNDS: &str = "BOXHOME_TEST_ROUNDS";
/// Puts each test under gVisor, inside its box.
const GVISOR: &str = "BOXHOME_TEST_GVISOR";
pub const RUNSC: &str = "runsc --network=none --ignore-cgroups --root /tmp/runsc do";
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn rounds() -> Option<usize> {
    env::var(ROUNDS).ok().map(|rounds| rounds.parse().unwrap_or_else(|_| panic!("{ROUNDS} takes a number")))
}

pub fn is_under_gvisor() -> bool {
    env::var_os(GVISOR).is_some()
}

/// What gVisor lacks for the current test, by the table that says so.
fn lacked_by_gvisor(tools: &[&str]) -> Option<String> {
    let table: BTreeMap<String, Vec<String>> =
        toml::from_str(&fs::read_to_string(format!("{ROOT}/tests/gvisor.toml")).unwrap()).unwrap();
    let test = &this_test()[2];
    table
        .into_iter()
        .find(|(_, names)| names.iter().any(|name| test.starts_with(name) || tools.contains(&&**name)))
        .map(|(lack, _)| lack)
}

/// Written past the harness, which would swallow it.
fn skip(lacking: &str) {
    io::stderr().write_all(format!("SKIPPED {}: it needs {lacking}\n", this_test()[2]).as_bytes()).unwrap();
}

/// The command line that runs the current test again, once it is inside a box.
pub fn this_test() -> [String; 4] {
    let program = env::current_exe().unwrap().file_name().unwrap().to_str().unwrap().to_owned();
    [program, "--exact".into(), thread::current().name().unwrap().into(), "--nocapture".into()]
}

/// `files` appear in the box's /opt/bin. `tools` are the programs that the test needs there.
pub fn run(files: &[OsString], tools: &[&str], test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        assert!(Path::new("/opt/bin/as-agent").exists(), "{INSIDE} is set outside a box");
        return test();
    }
    let places = [
        "/usr/bin".into(),
        "/usr/sbin".into(),
        format!("{ROOT}/target/tools/bin"),
        format!("{ROOT}/target/tools/kubernetes/bin"),
    ];
    let is_missing = |tool: &&&str| !places.iter().any(|place| Path::new(place).join(tool).exists());
    let lacking = if rustix::process::geteuid().is_root() { tools.iter().find(is_missing) } else { Some(&"root") };
    if let Some(lacking) = lacking {
        assert!(env::var_os("CI").is_none(), "this test needs {lacking}; scripts/test provides it");
        return skip(lacking);
    }
    if let Some(lacking) = is_under_gvisor().then(|| lacked_by_gvisor(tools)).flatten() {
        return skip(&format!("{lacking}, which gVisor lacks"));
    }
    let mut command = Command::new(format!("{ROOT}/scripts/box"));
    for file in files.iter().cloned().chain([env::current_exe().unwrap().into()]) {
        command.arg("--bin").arg(file);
    }
    let rounds = rounds().map(|rounds| format!("{ROUNDS}={rounds}"));
    let is_long = rounds.is_some();
    command.args(["timeout", if is_long { "6h" } else { "240" }]);
    if is_under_gvisor() {
        // Debian's gVisor refuses the `statx` of GNU's ls and stat. Its process 1 has orphans to reap, as a box's has.
        let script = "ln -s /bin/busybox /opt/bin/ls; ln -s /bin/busybox /opt/bin/stat; exec \"$@\"";
        command.args(["sh", "-ec", script, "sh"]).args(RUNSC.split(' '));
        command.args(["env", &format!("{GVISOR}=1"), "bash", "-c", "\"$@\"; exit", "bash"]);
    }
    command.args(["env", &format!("{INSIDE}=1")]).args(rounds).args(this_test()).arg("--include-ignored");
    let output = command.stdin(Stdio::null()).output().unwrap();
    let (out, err) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && out.contains("1 passed"), "in the box, {}:\n{err}{out}", output.status);
    if is_long {
        io::stderr().write_all(err.as_bytes()).unwrap();
    }
}
