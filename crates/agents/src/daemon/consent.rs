//! The record of the user's consent. It holds only flags, so nothing in it can choose what a boot runs.

use std::fs;
use std::io::{self, ErrorKind};

use boxhome_fs::access::resolve::is_resource_error;
use boxhome_fs::{Advice, Code, Fault, escape, text};
use serde::Deserialize;

use super::files;
use super::manager::DaemonManager;

const VERSION: i64 = 1;
/// The extension of the record that is in force.
pub const ACTIVE: &str = "toml";
/// The record's extension while `disable` is under way, so that a second `disable` can finish an interrupted one.
pub const WITHDRAWN: &str = "withdrawn";

#[derive(Clone, Copy)]
pub struct Consent {
    pub remote_control: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConsentRecord {
    version: i64,
    enabled: bool,
    #[serde(default)]
    remote_control: bool,
}

enum ConsentError {
    Corrupt(String),
    /// The record is from a later boxhome that shares this home, and may be needed by it again.
    Newer(i64),
    /// The system is short of a resource, such as descriptors. The record itself may be valid.
    Unreadable(io::Error),
}

impl DaemonManager<'_> {
    fn read_consent(&self, extension: &str) -> Result<Option<Consent>, ConsentError> {
        let path = self.own_file(extension);
        if !files::exists(&path) {
            return Ok(None);
        }
        let bytes = files::read(&path).map_err(|error| match is_resource_error(&error) {
            true => ConsentError::Unreadable(error),
            false => ConsentError::Corrupt(text::error_reason(&error)),
        })?;
        let corrupt = |error: toml::de::Error| {
            ConsentError::Corrupt(format!("it is no record of consent ({})", escape(error.message())))
        };
        let table: toml::Table = toml::from_slice(&bytes).map_err(corrupt)?;
        let version = table.get("version").and_then(toml::Value::as_integer);
        if let Some(version) = version.filter(|&version| version > VERSION) {
            return Err(ConsentError::Newer(version));
        }
        let ConsentRecord { version, enabled, remote_control } = table.try_into().map_err(corrupt)?;
        if version != VERSION {
            return Err(ConsentError::Corrupt(format!("there is no version {version}")));
        }
        Ok(enabled.then_some(Consent { remote_control }))
    }

    pub fn valid_consent(&self) -> Option<Consent> {
        self.read_consent(ACTIVE).ok().flatten()
    }

    pub fn consent_or_warn(&mut self) -> Option<Consent> {
        self.read_consent(ACTIVE).unwrap_or_else(|problem| self.warn_no_consent(problem))
    }

    pub fn consent_or_move_aside(&mut self) -> Option<Consent> {
        self.read_consent(ACTIVE).unwrap_or_else(|problem| match problem {
            ConsentError::Corrupt(why) => {
                let moved = files::move_aside(&self.own_file(ACTIVE)).map(|aside| format!(", so it is now {aside}"));
                self.warn_no_consent(ConsentError::Corrupt(why + &moved.unwrap_or_default()))
            }
            other => self.warn_no_consent(other),
        })
    }

    fn warn_no_consent(&mut self, problem: ConsentError) -> Option<Consent> {
        let why = match problem {
            ConsentError::Corrupt(why) => why,
            ConsentError::Unreadable(error) => text::error_reason(&error),
            ConsentError::Newer(version) => format!("it has version {version}, and this boxhome reads only {VERSION}"),
        };
        let path = self.own_file(ACTIVE);
        let advice = Advice::for_user(format!("{} records it anew", self.command_line("enable")));
        self.faults.push(Fault::warning(Code::BadDaemonState, &path, format!("{path} gives no consent"), why, advice));
        None
    }

    pub fn record_consent(&self, consent: Consent) -> Result<(), String> {
        let record = format!("version = {VERSION}\nenabled = true\nremote_control = {}\n", consent.remote_control);
        self.preserve_unusable_record()
            .and_then(|()| files::write(&self.own_file(ACTIVE), record.as_bytes()))
            .map_err(|error| self.consent_error("write", &error))?;
        let _ = fs::remove_file(self.own_file(WITHDRAWN));
        Ok(())
    }

    /// Withdraws the consent, and returns what it was.
    pub fn withdraw(&mut self) -> Result<Option<Consent>, String> {
        if let Err(ConsentError::Corrupt(_)) = self.read_consent(ACTIVE) {
            self.consent_or_move_aside();
        }
        let consent = match self.read_consent(if files::exists(&self.own_file(ACTIVE)) { ACTIVE } else { WITHDRAWN }) {
            Err(ConsentError::Unreadable(error)) => return Err(self.consent_error("read", &error)),
            consent => consent.unwrap_or_else(|problem| self.warn_no_consent(problem)),
        };
        let path = self.own_file(ACTIVE);
        // A rename may need space, so fall back to removal: a full disk must not prevent a withdrawal.
        let put_away = |()| fs::rename(&path, self.own_file(WITHDRAWN)).or_else(|_| fs::remove_file(&path));
        match self.preserve_unusable_record().and_then(put_away) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(self.consent_error("remove", &error)),
            _ => Ok(consent),
        }
    }

    /// Moves a corrupt or newer record aside, so that it is not overwritten.
    fn preserve_unusable_record(&self) -> io::Result<()> {
        match self.read_consent(ACTIVE) {
            Ok(_) => Ok(()),
            Err(ConsentError::Unreadable(error)) => Err(error),
            Err(_) => files::move_aside(&self.own_file(ACTIVE)).map(drop),
        }
    }

    fn consent_error(&self, verb: &str, error: &io::Error) -> String {
        let failure = files::cannot(verb, self.own_file(ACTIVE), error);
        format!("{failure}; `boxhome doctor{}` names what is in the way", self.job.flags)
    }
}
