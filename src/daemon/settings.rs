//! The daemon's `settings.json`. It is Codex's file, so whatever else it holds is kept.

use std::fs;

use serde_json::{Map, Value};

use super::{Site, files};
use crate::model::name::AbsPath;
use crate::model::text;

const REMOTE_CONTROL: &str = "remoteControlEnabled";
const UPDATER: &str = "updater";
const UPDATES: &str = "autoUpdateEnabled";

pub const FILE: &str = "settings.json";

impl Site<'_> {
    pub(super) fn set_remote_control(&mut self, is_on: bool) -> Result<(), String> {
        self.tidy_folder(&self.state())?;
        self.change_settings(|settings| settings[REMOTE_CONTROL] = is_on.into())
    }

    /// Keeps the next start from starting Codex's updater. Returns whether the user had asked for updates.
    ///
    /// The consent decides remote control only where the file does not, as when a bad one was moved aside.
    pub(super) fn settle_for_start(&mut self, remote_control: bool) -> Result<bool, String> {
        self.change_settings(|settings| {
            // Older versions fail without this key.
            settings[REMOTE_CONTROL] = settings[REMOTE_CONTROL].as_bool().unwrap_or(remote_control).into();
            std::mem::replace(&mut settings[UPDATER][UPDATES], false.into()) == true
        })
    }

    pub(super) fn allow_updates_again(&mut self) -> Result<(), String> {
        self.change_settings(|settings| settings[UPDATER][UPDATES] = true.into())
    }

    fn change_settings<T>(&mut self, change: impl FnOnce(&mut Value) -> T) -> Result<T, String> {
        let path = self.state().join(FILE);
        let old = match files::is_there(&path).then(|| read(&path)) {
            Some(Ok(settings)) => Some(settings),
            Some(Err(why)) => self.set_aside(&path, &why).map(|()| None)?,
            None => None,
        };
        let mut new = old.clone().unwrap_or_else(|| Map::new().into());
        let result = change(&mut new);
        if old.as_ref() != Some(&new) {
            // A link, as into a folder of dotfiles, stays one.
            let target = fs::canonicalize(&path).ok().and_then(AbsPath::new).unwrap_or(path);
            files::write(&target, format!("{new:#}\n").as_bytes())
                .map_err(|error| format!("cannot write {target}: {}", text::reason(&error)))?;
        }
        Ok(result)
    }
}

fn read(path: &AbsPath) -> Result<Value, String> {
    let bytes = files::read(path).map_err(|error| text::reason(&error))?;
    let settings: Value = serde_json::from_slice(&bytes).map_err(|error| format!("it is not JSON ({error})"))?;
    let is_well_formed = settings.is_object()
        && settings.get(REMOTE_CONTROL).is_none_or(Value::is_boolean)
        && settings.get(UPDATER).is_none_or(|it| it.is_object() && it.get(UPDATES).is_none_or(Value::is_boolean));
    if is_well_formed { Ok(settings) } else { Err("a value in it has the wrong type".into()) }
}
