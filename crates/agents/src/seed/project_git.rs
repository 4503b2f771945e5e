//! Asks git about the project on the host: who commits there, and which files it ignores.

use std::process::Stdio;

use boxhome_copy::Endpoint;
use boxhome_fs::AbsPath;

pub const PROFILE: &str = "git";
pub const GLOBAL_CONFIG: &str = "{global}";

/// Returns a `[user]` section with the name and address that git has in the project but lacks elsewhere. They come from
/// the repository's own settings, or from an `includeIf` whose condition would not hold in the box.
pub fn missing_section(endpoint: &Endpoint<'_>, project: &AbsPath) -> Option<String> {
    let git = endpoint.find_program("git", Some(project))?;
    let identity_in = |dir: &AbsPath| {
        let mut command = endpoint.command_for(&git);
        command.args(["config", "-z", "--get-regexp", r"^user\.(name|email)$"]).current_dir(dir);
        let output = command.stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
        String::from_utf8(output.stdout).ok()
    };
    let (anywhere, names) = (identity_in(&AbsPath::root())?, ["name", "email"]);
    let value = |listing: &str, name: &str| {
        listing.rsplit('\0').find_map(|entry| entry.strip_prefix(&format!("user.{name}\n"))).map(String::from)
    };
    let missing: Vec<_> = names.into_iter().filter(|name| value(&anywhere, name).is_none()).collect();
    let in_project = (!missing.is_empty()).then(|| identity_in(project))??;
    let quoted = |text: String| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', " ");
    let line = |name: &&str| Some(format!("\t{name} = \"{}\"\n", quoted(value(&in_project, name)?)));
    let lines: String = missing.iter().filter_map(line).collect();
    (!lines.is_empty()).then(|| format!("[user]\n{lines}"))
}

/// Whether git ignores a file of the project, so that a push does not send it.
pub fn is_ignored(endpoint: &Endpoint<'_>, project: &AbsPath, file: &AbsPath) -> bool {
    let Some(git) = endpoint.find_program("git", Some(project)) else { return false };
    let mut command = endpoint.command_for(&git);
    command.args(["-c", "core.fsmonitor=false", "check-ignore", "-q", "--"]).arg(file.as_os_str()).current_dir(project);
    command.stdin(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}
