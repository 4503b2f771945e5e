//! Adds the hook to an agent's settings, with the rights of this process. The rest of each file stays as it is.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use boxhome_copy::{Endpoint, SourceKind, into_error, io_error};
use boxhome_diagnose::contract::profile::{Profile, SettingsFormat};
use boxhome_fs::{AbsPath, Advice, Code, Error, ErrorCode, Fault, RelPath, Severity, Stamp, now_nanos, quote};
use serde_json::json;

use super::agent::{HookAgent, HookTrigger};
use crate::bounded;
use crate::profile_path::{named_profile, profile_path};
use crate::seed::destination::{SeedDestination, file_kind};
use crate::seed::document::{ConfigDocument, ConfigValue, Edit, KeyPath, KeyStep, dotted};
use crate::seed::plan::ExistingEntry;
use crate::seed::{codex_hooks, places, rules};

/// How long the box's own boxhome may take to print its help.
const HELP_LIMIT: Duration = Duration::from_secs(10);

pub struct InstalledHook {
    /// The file that names the hook.
    pub settings: AbsPath,
    /// The shell line that the agent runs.
    pub command: String,
    pub is_changed: bool,
    /// The settings that keep the agent from running it.
    pub faults: Vec<Fault>,
}

/// Makes `agent` run `program` after each tool call. No file is written unless all of them can be edited.
pub fn install(endpoint: &Endpoint<'_>, agent: HookAgent, program: &AbsPath) -> Result<InstalledHook, Error> {
    let command = format!("{} hook {}", quote(program.as_os_str()), agent.name());
    let profile = named_profile(agent.name())?;
    let mut settings = EditedSettings::open(endpoint, profile, agent.settings_template(), SettingsFormat::Json)?;
    for trigger in agent.triggers() {
        add_hook(&mut settings, agent, trigger, &command)?;
    }
    let (path, mut faults, mut files) = (settings.destination.path.clone(), Vec::new(), Vec::new());
    if agent == HookAgent::Codex {
        let mut config = EditedSettings::open(endpoint, profile, "{state}/config.toml", SettingsFormat::Toml)?;
        let recorded = places::as_codex_records(endpoint, &path);
        // Only boxhome's own command is approved. Other hooks in the file are for the user to review.
        for table in codex_hooks::approvals_of(&command, &recorded, &settings.document.value) {
            let mut key: KeyPath = ["hooks", "state", &table.key].map(|name| KeyStep::Key(name.into())).into();
            if config.document.value.at(&key).is_some_and(|state| rules::has_setting(state, "enabled=false")) {
                faults.push(switched_off(&config.destination.path, "enabled=false for this hook"));
            }
            key.push(KeyStep::Key("trusted_hash".into()));
            config.set(&key, &table.text)?;
        }
        files.push(config);
    }
    files.insert(0, settings);

    let mut is_changed = false;
    for file in files {
        let off = profile.hooks_off.iter().filter(|setting| rules::has_setting(&file.document.value, setting));
        faults.extend(off.map(|setting| switched_off(&file.destination.path, setting)));
        is_changed |= file.save(endpoint)?;
    }
    Ok(InstalledHook { settings: path, command, is_changed, faults })
}

/// Installs the hook for those of `profiles` that can run it. The helper that calls this may be a temporary copy, so the
/// hook names the box's own boxhome.
pub fn install_after_seed(endpoint: &Endpoint<'_>, profiles: &[String]) -> Vec<Fault> {
    let home = endpoint.tool_home().unwrap_or_else(AbsPath::root);
    let failed = |why: String, advice| {
        let fault = Fault::warning(Code::BrokenSetting, &home, "the hook was not installed".into(), why, advice);
        vec![fault.with_severity(Severity::Error)]
    };
    // A boxhome without the command would exit with 2, for which an agent withholds the result of each tool call.
    let has_hook = |found: &_| {
        let help = bounded::run(endpoint.command_for(found).args(["hook", "--help"]), Instant::now() + HELP_LIMIT);
        help.is_ok_and(|help| help.status == Some(0))
    };
    let Some(program) = endpoint.find_program("boxhome", None).filter(has_hook) else {
        let why = "the box has no boxhome with the command `hook` on its PATH".into();
        return failed(why, Advice::for_root("install this version in the box's /usr/local/bin, and seed again"));
    };
    let program = AbsPath::root().join(program.path);
    let faults = |agent| match install(endpoint, agent, &program) {
        Ok(installed) => installed.faults,
        Err(error) => failed(error.message, Advice::for_user("correct that in the box, and seed again")),
    };
    profiles.iter().filter_map(|name| HookAgent::named(name).ok()).flat_map(faults).collect()
}

fn switched_off(path: &AbsPath, setting: &str) -> Fault {
    let (what, why) = ("the agent will not run the hook".into(), format!("{path} has {setting}"));
    Fault::warning(Code::BrokenSetting, path, what, why, Advice::for_user("remove that key"))
}

/// Adds the hook to one event, unless it is there. An entry that names a boxhome at another path is updated.
fn add_hook(file: &mut EditedSettings, agent: HookAgent, trigger: &HookTrigger, command: &str) -> Result<(), Error> {
    let key = |name: &str| KeyStep::Key(name.into());
    let event = vec![key("hooks"), key(trigger.event)];
    let (suffix, mut present) = (format!(" hook {}", agent.name()), None);
    rules::visit(&file.document.value, &mut |path, value| {
        let is_command = path.starts_with(&event) && path.last() == Some(&key("command"));
        let is_ours = |text: &&str| *text == command || (text.contains("boxhome") && text.contains(&suffix));
        if let Some(text) = value.text().filter(|text| is_command && is_ours(text)) {
            present.get_or_insert((path.to_vec(), text.to_owned()));
        }
        true
    });
    if let Some((path, text)) = present {
        // A line that the user has wrapped in another command is theirs to keep.
        let is_one_word = |word: &str| !word.contains(' ') || (word.starts_with('\'') && word.ends_with('\''));
        let is_outdated = text != command && text.strip_suffix(&suffix).is_some_and(is_one_word);
        return if is_outdated { file.apply(Edit::SetText(path, command.into()), "") } else { Ok(()) };
    }
    let mut group = json!({ "hooks": [{ "type": "command", "command": command, "timeout": agent.timeout() }] });
    if let Some(matcher) = trigger.matcher {
        group["matcher"] = matcher.into();
    }
    let source = format!("{:#}", json!({ "hooks": { trigger.event: [group] } }));
    match file.document.value.at(&event) {
        Some(_) => file.apply(Edit::Append([event, vec![KeyStep::Index(0)]].concat()), &source),
        None => file.set(&event, &source),
    }
}

/// A settings file, with the edits that are not yet saved.
struct EditedSettings<'a> {
    destination: SeedDestination<'a>,
    format: SettingsFormat,
    mode: u16,
    original: ConfigValue,
    document: ConfigDocument,
}

impl<'a> EditedSettings<'a> {
    fn open(
        endpoint: &'a Endpoint<'a>,
        profile: &Profile,
        template: &str,
        format: SettingsFormat,
    ) -> Result<Self, Error> {
        let path = profile_path(endpoint, profile.name, template)?;
        let nearest = path.ancestors().find_map(|dir| dir.metadata().ok());
        if endpoint.contract.user.ids.uid.is_root() && nearest.is_some_and(|found| found.uid() != 0) {
            return Err(ErrorCode::Refused.error(format!(
                "{path} is another user's, who could not change what root writes there; run this as that user, as \
                 with `boxhome exec USER boxhome hook {} --install`",
                profile.name
            )));
        }
        let destination = SeedDestination::new(endpoint, path.clone(), SourceKind::File).map_err(into_error)?;
        let existing = destination.read(&RelPath::default()).map_err(|error| io_error("read", &path, &error))?;
        let (bytes, mode) = match existing {
            ExistingEntry::File { bytes, stamp } => (bytes, stamp.mode),
            ExistingEntry::Nothing if format == SettingsFormat::Json => (b"{}\n".into(), 0o600),
            ExistingEntry::Nothing => (Vec::new(), 0o600),
            _ => return Err(unusable(&path, "it is not a regular file of a usable size")),
        };
        let document = ConfigDocument::parse_as_tool(profile, format, &bytes)
            .map_err(|error| unusable(&path, &format!("line {} does not parse ({})", error.line, error.reason)))?;
        Ok(Self { destination, format, mode, original: document.value.clone(), document })
    }

    /// Gives `key` the value that it has in the document `source`, and adds the tables above it that are missing.
    fn set(&mut self, key: &[KeyStep], source: &str) -> Result<(), Error> {
        let wanted = ConfigDocument::parse(self.format, source.as_bytes()).ok();
        if wanted.is_some_and(|wanted| wanted.value.at(key) == self.document.value.at(key)) {
            return Ok(());
        }
        let first_missing = (1..key.len()).find(|&length| self.document.value.at(&key[..length]).is_none());
        self.apply(Edit::Copy(key[..first_missing.unwrap_or(key.len())].into()), source)
    }

    fn apply(&mut self, edit: Edit, source: &str) -> Result<(), Error> {
        let parent = dotted(&edit.path()[..edit.path().len() - 1]);
        let source = ConfigDocument::parse(self.format, source.as_bytes()).ok();
        let edited = source.and_then(|source| self.document.edited(&[edit], &source));
        let misfit = || unusable(&self.destination.path, &format!("`{parent}` has a value of the wrong type"));
        self.document = edited.ok_or_else(misfit)?;
        Ok(())
    }

    /// Writes the file if it has changed, and returns whether it has.
    fn save(mut self, endpoint: &Endpoint<'_>) -> Result<bool, Error> {
        let is_changed = self.document.value != self.original;
        if is_changed && !endpoint.dry_run {
            let (bytes, stamp) = (&self.document.bytes, Stamp { mode: self.mode, mtime: now_nanos() });
            self.destination.write(&RelPath::default(), file_kind(bytes), stamp, bytes);
            let result = self.destination.finish();
            if !result.is_success() {
                return Err(into_error(result));
            }
        }
        Ok(is_changed)
    }
}

fn unusable(path: &AbsPath, why: &str) -> Error {
    ErrorCode::Refused.error(format!("cannot add the hook to {path}: {why}; correct that first. Nothing was changed"))
}
