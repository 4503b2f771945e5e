//! Reduces a credentials file to the logins that expire, for `--credentials=expiring`. Nothing here touches the disk.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use boxhome_diagnose::contract::profile::Profile;

use super::document::{ConfigDocument, ConfigValue, Edit, KeyPath, KeyStep};
use super::{rules, secrets};

/// A later time, in seconds since 1970, is taken to be in milliseconds.
const MAX_SECONDS: u64 = 100_000_000_000;

pub struct ExpiringLogins {
    /// The file with only its logins that expire, and without the tokens that renew them.
    pub document: ConfigDocument,
    /// When the first of those logins expires, if the file says so.
    pub expires: Option<SystemTime>,
    /// The entries that were left out because they never expire.
    pub lasting: Vec<KeyPath>,
}

/// Returns `None` if the file holds no login that expires.
pub fn expiring(document: &ConfigDocument, profile: &Profile) -> Option<ExpiringLogins> {
    let (mut edits, mut logins, mut times) = (Vec::new(), Vec::<KeyPath>::new(), Vec::new());
    rules::visit(&document.value, &mut |key, value| {
        let expires = expiry(value, profile);
        if expires.is_some() || profile.refresh_tokens.iter().any(|name| value.get(name).is_some()) {
            logins.push(key.into());
            times.extend(expires.map(|time| (key.len(), time)));
        }
        // The tools need the key, and take an empty token for none.
        let is_refresh_token = matches!(key.last(), Some(KeyStep::Key(name)) if profile.refresh_tokens.contains(name));
        if is_refresh_token && matches!(value, ConfigValue::Text(_)) {
            edits.push(Edit::SetText(key.into(), String::new()));
        }
        true
    });
    let secrets = secrets::secret_keys(document, profile);
    let mut lasting = Vec::new();
    rules::visit(&document.value, &mut |key, value| {
        let holds_login = logins.iter().any(|login| login.starts_with(key));
        if !holds_login && (value.text().is_none() || secrets.iter().any(|secret| secret == key)) {
            lasting.push(KeyPath::from(key));
        }
        holds_login && !logins.iter().any(|login| login == key)
    });
    edits.extend(lasting.iter().cloned().map(Edit::Remove));
    // The agent's own login lies nearer to the top than those of its servers.
    let expires = times.into_iter().min().map(|(_, time)| time);
    let document = document.edited(&edits, document).filter(|_| !logins.is_empty())?;
    Some(ExpiringLogins { document, expires, lasting })
}

/// Returns when a login expires: at the time that it names, or else at that of its access token, if this is a JWT.
fn expiry(login: &ConfigValue, profile: &Profile) -> Option<SystemTime> {
    let named = profile.login_dates.iter().find_map(|key| login.get(key)?.text()?.parse::<f64>().ok());
    let claimed = || {
        let claims = URL_SAFE_NO_PAD.decode(login.get("access_token")?.text()?.split('.').nth(1)?).ok()?;
        serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()
    };
    let time = named.or_else(claimed)? as u64;
    let seconds = if time > MAX_SECONDS { time / 1000 } else { time };
    (1..=MAX_SECONDS).contains(&seconds).then(|| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
}
