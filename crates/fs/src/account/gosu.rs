//! Parses `USER[:GROUP]` as gosu does, which differs from `--user` in some corner cases.

use std::ffi::OsString;

use super::Accounts;
use crate::{Credentials, Gid, Uid};

const MAX_UNLISTED_ID: u32 = i32::MAX as u32;

impl Accounts {
    /// Returns the credentials and the value of `HOME`. A number is always an id, even if it is an account's name.
    pub fn find_as_gosu(&self, spec: &str, caller: (Uid, Gid)) -> Result<(Credentials, OsString), String> {
        let mut parts = spec.split(':');
        let (name, group) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let uid = match parse_numeric_id("user", name, |id| self.by_uid(Uid(id)).is_some())? {
            None if name.is_empty() => Some(caller.0),
            uid => uid.map(Uid),
        };
        let user = uid.map_or_else(|| self.by_name(name), |uid| self.by_uid(uid));
        let unknown = || self.unknown_user(name);
        let mut ids = self.account(user.map(|user| user.uid).or(uid).ok_or_else(unknown)?, user).ids;

        let gid = match parse_numeric_id("group", group, |id| self.has_group(Gid(id)))? {
            Some(gid) => Some(Gid(gid)),
            None if group.is_empty() => user.is_none().then_some(caller.1),
            None => Some(self.gid_by_name(group).ok_or_else(|| self.unknown_group(group))?),
        };
        if let Some(gid) = gid {
            (ids.gid, ids.groups) = (gid, vec![gid]);
        }
        Ok((ids, user.map_or_else(|| "/".into(), |user| user.raw_home.clone())))
    }
}

/// Parses `word` as an id. Returns `None` if it is not a number, and so must be a name.
fn parse_numeric_id(noun: &str, word: &str, is_listed: impl Fn(u32) -> bool) -> Result<Option<u32>, String> {
    let Ok(number) = word.parse::<i128>() else { return Ok(None) };
    let id = u32::try_from(number).ok().filter(|&id| id <= MAX_UNLISTED_ID || is_listed(id));
    id.map(Some).ok_or_else(|| format!("{word} is not a {noun} id; ids run from 0 to {MAX_UNLISTED_ID}"))
}
