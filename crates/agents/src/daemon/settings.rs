//! Edits the daemon's `settings.json`. The file is Codex's, so everything else in it is kept.

use std::{fs, io};

use boxhome_fs::access::resolve::is_resource_error;
use boxhome_fs::{AbsPath, text};
use serde_json::{Map, Value};

use super::files::{self, cannot};
use super::manager::DaemonManager;

const REMOTE_CONTROL: &str = "remoteControlEnabled";
const UPDATER: &str = "updater";
const UPDATES: &str = "autoUpdateEnabled";
/// The extension of a marker file that says the user had turned updates on before boxhome turned them off.
const WANTS_UPDATES: &str = "updates";
/// The extension of a marker file that says the user had no update setting before boxhome added one.
const HAD_NO_SETTING: &str = "updates-unset";

pub const FILE: &str = "settings.json";

impl DaemonManager<'_> {
    pub fn set_remote_control(&mut self, is_on: bool) -> Result<(), String> {
        self.ensure_writable_dir(&self.state_dir())?;
        self.change_settings(|settings| settings[REMOTE_CONTROL] = is_on.into())
    }

    /// Turns Codex's updater off for the next start.
    ///
    /// `remote_control` applies only if the file has no such setting, as when a bad file was moved aside.
    pub fn prepare_settings(&mut self, remote_control: bool) -> Result<(), String> {
        let marker = match self.settings()?.and_then(|settings| settings[UPDATER][UPDATES].as_bool()) {
            Some(true) => Some(self.own_file(WANTS_UPDATES)),
            Some(false) => None,
            None => Some(self.own_file(HAD_NO_SETTING)),
        };
        if let Some(marker) = marker {
            files::write(&marker, b"").map_err(|error| cannot("write", &marker, &error))?;
        }
        self.change_settings(|settings| {
            // Older versions fail without this key.
            settings[REMOTE_CONTROL] = settings[REMOTE_CONTROL].as_bool().unwrap_or(remote_control).into();
            settings[UPDATER][UPDATES] = false.into();
        })
    }

    /// Turns updates back on if the user had them on before this start, or before a start that was killed.
    pub fn allow_updates_again(&mut self) -> Result<(), String> {
        let marker = self.own_file(WANTS_UPDATES);
        if files::exists(&marker) {
            self.change_settings(|settings| settings[UPDATER][UPDATES] = true.into())?;
            let _ = fs::remove_file(marker);
        }
        Ok(())
    }

    /// Removes the setting that boxhome added, so that Codex's own default applies again.
    pub fn restore_default_updates(&mut self) -> Result<(), String> {
        let marker = self.own_file(HAD_NO_SETTING);
        if !files::exists(&marker) {
            return Ok(());
        }
        if self.settings()?.is_some_and(|settings| settings[UPDATER][UPDATES] == false) {
            self.change_settings(|settings| {
                if let Some(updater) = settings[UPDATER].as_object_mut() {
                    updater.remove(UPDATES);
                }
            })?;
        }
        let _ = fs::remove_file(marker);
        Ok(())
    }

    /// Reads the settings. A damaged file is moved aside.
    fn settings(&mut self) -> Result<Option<Value>, String> {
        let path = self.state_dir().join(FILE);
        match files::exists(&path).then(|| read(&path)).transpose() {
            Ok(settings) => Ok(settings),
            Err(error) if is_resource_error(&error) => Err(cannot("read", &path, &error)),
            Err(error) => self.set_aside(&path, &text::error_reason(&error)).map(|()| None),
        }
    }

    fn change_settings(&mut self, change: impl FnOnce(&mut Value)) -> Result<(), String> {
        let (path, old) = (self.state_dir().join(FILE), self.settings()?);
        let mut new = old.clone().unwrap_or_else(|| Map::new().into());
        change(&mut new);
        if old.as_ref() != Some(&new) {
            // Write through a symlink, such as one into a dotfiles directory, rather than replace it.
            let target = fs::canonicalize(&path).ok().and_then(AbsPath::new).unwrap_or(path);
            files::write(&target, format!("{new:#}\n").as_bytes()).map_err(|error| cannot("write", &target, &error))?;
        }
        Ok(())
    }
}

fn read(path: &AbsPath) -> io::Result<Value> {
    let bytes = files::read(path)?;
    let settings: Value =
        serde_json::from_slice(&bytes).map_err(|error| io::Error::other(format!("it is not JSON ({error})")))?;
    let is_well_formed = settings.is_object()
        && settings.get(REMOTE_CONTROL).is_none_or(Value::is_boolean)
        && settings.get(UPDATER).is_none_or(|it| it.is_object() && it.get(UPDATES).is_none_or(Value::is_boolean));
    if is_well_formed { Ok(settings) } else { Err(io::Error::other("a value in it has the wrong type")) }
}
