//! What a seed reports about each tool.

use boxhome_diagnose::contract::profile::Profile;
use serde::Serialize;

use super::check::ToolCheck;
use super::findings;
use super::gathered::SeedFiles;
use super::listing::HostEntryKind;
use super::places::{MEMORY, PROJECT};

/// What a seed did besides writing files.
#[derive(Debug, Default)]
pub struct SeedOutcome {
    /// How many entries the box repaired.
    pub repaired: u64,
    pub tools: Vec<SeededTool>,
}

/// What `seed` sent for one tool.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SeededTool {
    /// The profile's name, such as `codex`.
    pub profile: String,
    /// The tool's name for people.
    pub title: String,
    /// The files and directories that were sent, or that the box had already, such as `config.toml` and `skills/`.
    pub sent: Vec<String>,
    /// Whether the tool in the box accepts them.
    pub check: ToolCheck,
    /// With `--credentials=expiring`: when the box's copy of the login expires, in RFC 3339.
    pub login_expires: Option<String>,
}

/// Describes what was sent for a profile, and adds a finding if its login has expired.
pub fn describe(files: &mut SeedFiles, profile: &Profile, check: ToolCheck) -> SeededTool {
    let (mut sent, mut expiry) = (Vec::new(), None);
    let entries = files.entries.iter().filter(|entry| files.roots[entry.root].profile.name == profile.name);
    for entry in entries.filter(|entry| entry.is_sent() && entry.host.kind != HostEntryKind::Directory) {
        let root = &files.roots[entry.root];
        let name = match root.setting.place.template.split_once('/') {
            None if root.setting.place.template == MEMORY => "memory".into(),
            None => root.path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Some(("~", _)) => root.setting.place.template.clone(),
            Some((PROJECT, rest)) => format!("./{rest}"),
            Some((_, rest)) => rest.into(),
        };
        let name = if entry.host.below.is_empty() { name } else { name + "/" };
        sent.extend((!sent.contains(&name)).then_some(name));
        expiry = expiry.or(entry.scanned.expires.map(|time| (time, &entry.host.path)));
    }
    let login_expires = expiry.map(|(time, _)| humantime::format_rfc3339_seconds(time).to_string());
    let expired = expiry.filter(|(time, _)| *time < std::time::SystemTime::now()).zip(login_expires.as_ref());
    let expired = expired.map(|((_, path), date)| findings::login_expired(path, &profile.title, date));
    files.faults.extend(expired);
    SeededTool { profile: profile.name.into(), title: profile.title.clone(), sent, check, login_expires }
}
