//! The record of the user's consent. It holds only flags, so nothing in it can choose what a boot runs.

use std::fs;
use std::io::ErrorKind;

use boxhome_fs::access::trail::is_shortage;
use boxhome_fs::{Advice, Code, Fault, escape, text};
use serde::Deserialize;

use super::{Site, files};

const VERSION: i64 = 1;
/// The record's extension while `disable` is under way, so that a second `disable` can finish an interrupted one.
pub const WITHDRAWN: &str = "withdrawn";

#[derive(Clone, Copy)]
pub struct Consent {
    pub remote_control: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    version: i64,
    enabled: bool,
    #[serde(default)]
    remote_control: bool,
}

enum Unusable {
    Corrupt(String),
    /// The record is from a later boxhome that shares this home, and may be needed by it again.
    Newer(i64),
    /// The system is short of a resource, such as descriptors. The record itself may be valid.
    Unread(std::io::Error),
}

impl Site<'_> {
    fn consent(&self) -> Result<Option<Consent>, Unusable> {
        self.consent_in("toml")
    }

    fn consent_in(&self, extension: &str) -> Result<Option<Consent>, Unusable> {
        let path = self.own(extension);
        if !files::is_there(&path) {
            return Ok(None);
        }
        let bytes = files::read(&path).map_err(|error| match is_shortage(&error) {
            true => Unusable::Unread(error),
            false => Unusable::Corrupt(text::reason(&error)),
        })?;
        let corrupt = |error: toml::de::Error| {
            Unusable::Corrupt(format!("it is no record of consent ({})", escape(error.message())))
        };
        let table: toml::Table = toml::from_slice(&bytes).map_err(corrupt)?;
        if let Some(version) =
            table.get("version").and_then(toml::Value::as_integer).filter(|&version| version > VERSION)
        {
            return Err(Unusable::Newer(version));
        }
        match table.try_into().map_err(corrupt)? {
            Record { version: VERSION, enabled, remote_control } => Ok(enabled.then_some(Consent { remote_control })),
            Record { version, .. } => Err(Unusable::Corrupt(format!("there is no version {version}"))),
        }
    }

    pub(super) fn still_consents(&self) -> Option<Consent> {
        self.consent().ok().flatten()
    }

    pub(super) fn consent_or_warn(&mut self) -> Option<Consent> {
        self.consent().unwrap_or_else(|unusable| self.warn(unusable))
    }

    pub(super) fn consent_or_move_aside(&mut self) -> Option<Consent> {
        self.consent().unwrap_or_else(|unusable| match unusable {
            Unusable::Corrupt(why) => {
                let fate = files::move_aside(&self.own("toml")).map(|aside| format!(", so it is now {aside}"));
                self.warn(Unusable::Corrupt(why + &fate.unwrap_or_default()))
            }
            other => self.warn(other),
        })
    }

    fn warn(&mut self, unusable: Unusable) -> Option<Consent> {
        let why = match unusable {
            Unusable::Corrupt(why) => why,
            Unusable::Unread(error) => text::reason(&error),
            Unusable::Newer(version) => format!("it has version {version}, and this boxhome reads only {VERSION}"),
        };
        let (path, advice) = (self.own("toml"), Advice::for_user(format!("{} records it anew", self.line("enable"))));
        self.faults.push(Fault::warning(Code::BadDaemonState, &path, format!("{path} gives no consent"), why, advice));
        None
    }

    pub(super) fn record(&self, consent: Consent) -> Result<(), String> {
        let record = format!("version = {VERSION}\nenabled = true\nremote_control = {}\n", consent.remote_control);
        self.keep_newer()
            .and_then(|()| files::write(&self.own("toml"), record.as_bytes()))
            .map_err(|error| self.cannot("write", &error))?;
        let _ = fs::remove_file(self.own(WITHDRAWN));
        Ok(())
    }

    /// Withdraws the consent, and returns what it was.
    pub(super) fn withdraw(&mut self) -> Result<Option<Consent>, String> {
        if let Err(Unusable::Corrupt(_)) = self.consent() {
            self.consent_or_move_aside();
        }
        let consent = match self.consent_in(if files::is_there(&self.own("toml")) { "toml" } else { WITHDRAWN }) {
            Err(Unusable::Unread(error)) => return Err(self.cannot("read", &error)),
            consent => consent.unwrap_or_else(|unusable| self.warn(unusable)),
        };
        let path = self.own("toml");
        // A rename may need space, so fall back to removal: a full disk must not prevent a withdrawal.
        let put_away = |()| fs::rename(&path, self.own(WITHDRAWN)).or_else(|_| fs::remove_file(&path));
        match self.keep_newer().and_then(put_away) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(self.cannot("remove", &error)),
            _ => Ok(consent),
        }
    }

    /// Moves a corrupt or newer record aside, so that it is not overwritten.
    fn keep_newer(&self) -> std::io::Result<()> {
        match self.consent() {
            Ok(_) => Ok(()),
            Err(Unusable::Unread(error)) => Err(error),
            Err(_) => files::move_aside(&self.own("toml")).map(drop),
        }
    }

    fn cannot(&self, verb: &str, error: &std::io::Error) -> String {
        let (path, flags) = (self.own("toml"), &self.job.flags);
        format!("cannot {verb} {path}: {}; `boxhome doctor{flags}` names what is in the way", text::reason(error))
    }
}
