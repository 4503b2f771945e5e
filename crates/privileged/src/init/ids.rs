//! Chooses the user's ids: from the flags, else from the owner of a path, else from `PUID` and `PGID`.

use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};
use std::{env, fs};

use boxhome_fs::access::{Adversary, ResolveEnd, Resolved};
use boxhome_fs::{
    AbsPath, Account, Advice, Code, Error, ErrorCode, Fault, Gid, LiveView, OVERFLOW_ID, Uid, View, escape, text,
};

use super::account_files::etc_path;
use super::request::InitRequest;

/// Runtimes and tools that keep an id in a signed integer wrap around above this.
const MAX_ID: u32 = i32::MAX as u32;

/// The ids that the user is to have. `None` keeps the account's current id.
#[derive(Default)]
pub struct WantedIds {
    pub uid: Option<Uid>,
    pub gid: Option<Gid>,
}

impl WantedIds {
    pub fn read(
        view: &LiveView,
        request: &InitRequest,
        is_root: bool,
        warnings: &mut Vec<Fault>,
    ) -> Result<Self, Error> {
        let flag = |name, value: &Option<String>| value.as_ref().map(|value| parse(name, value)).transpose();
        let (uid, gid) = (flag("--uid", &request.uid)?, flag("--gid", &request.gid)?);
        let (other_uid, other_gid) = match &request.match_path {
            _ if uid.is_some() && gid.is_some() => (None, None),
            Some(path) if is_root => owner_of(view, path, uid.is_none(), gid.is_none(), warnings)?,
            // A caller that is not root cannot change its ids, so the owner is read only to warn of a mismatch.
            Some(path) => (fs::metadata(path).ok().map(|found| found.uid()).filter(|&uid| is_usable(uid)), None),
            None => (variable("PUID", uid.is_none())?, variable("PGID", gid.is_none())?),
        };
        Ok(Self { uid: uid.or(other_uid).map(Uid), gid: gid.or(other_gid).map(Gid) })
    }

    /// Returns a warning for a caller that cannot change its ids, unless it has the wanted ids already.
    pub fn mismatch_warning(&self, caller: &Account) -> Option<Fault> {
        let (uid, gid) = (self.uid.unwrap_or(caller.ids.uid), self.gid.unwrap_or(caller.ids.gid));
        if (uid, gid) == (caller.ids.uid, caller.ids.gid) {
            return None;
        }
        let what = format!("the command runs with the ids {}:{}, not {uid}:{gid}", caller.ids.uid, caller.ids.gid);
        let advice = Advice::for_root(format!("start the box as root, or with --user {uid}:{gid}"));
        Some(Fault::warning(Code::IdsKept, &etc_path("passwd"), what, "only root can change them".into(), advice))
    }
}

fn is_usable(id: u32) -> bool {
    (1..=MAX_ID).contains(&id) && id != OVERFLOW_ID
}

fn parse(source: &str, value: &str) -> Result<u32, Error> {
    let digits = Some(value.trim()).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()));
    digits.and_then(|digits| digits.parse().ok()).filter(|&id| is_usable(id)).ok_or_else(|| {
        ErrorCode::Usage.error(format!(
            "{source} is `{}`; it takes a decimal id from 1 to {MAX_ID}, other than {OVERFLOW_ID}. Nothing was \
             changed",
            escape(value)
        ))
    })
}

/// Reads an id from an environment variable. An empty value counts as unset, because Compose passes unset ones so.
fn variable(name: &str, is_needed: bool) -> Result<Option<u32>, Error> {
    let value = env::var_os(name).filter(|_| is_needed).unwrap_or_default();
    Some(value.to_string_lossy()).filter(|value| !value.trim().is_empty()).map(|value| parse(name, &value)).transpose()
}

/// Returns the uid and gid of the `--match` path. An id that `init` must not take is `None`, with a warning.
fn owner_of(
    view: &LiveView,
    path: &Path,
    needs_uid: bool,
    needs_gid: bool,
    warnings: &mut Vec<Fault>,
) -> Result<(Option<u32>, Option<u32>), Error> {
    let unusable = |why: String| {
        ErrorCode::Usage.error(format!(
            "--match cannot use `{}`: {why}; mount a directory there, or correct the path. Nothing was changed",
            escape(path)
        ))
    };
    let absolute = path::absolute(path).map_err(|error| unusable(text::error_reason(&error)))?;
    let path = AbsPath::root().join(absolute);
    let resolved = Resolved::resolve(view, &path).map_err(|error| unusable(text::error_reason(&error)))?;
    let mut warn_kept = |kept: &str, why: String, remedy: &str| {
        let what = format!("the account keeps its {kept}, and does not match {path}");
        warnings.push(Fault::warning(Code::IdsKept, &path, what, why, Advice::for_root(remedy)));
    };
    // A symlink to another account's directory would give the user that account's uid at the next boot.
    if let Some(symlink) = Adversary::AnyoneButRoot(view.id_map()).planted_symlink(&resolved) {
        let why = format!("the user could have made the symlink {}", resolved.path_of(symlink));
        warn_kept("ids", why, "name the real path");
        return Ok((None, None));
    }
    let (uid, gid) = match &resolved.end {
        ResolveEnd::Found => (resolved.last().inode.uid.0, resolved.last().inode.gid.0),
        ResolveEnd::Unreadable(error) => return Err(unusable(text::error_reason(error))),
        _ => return Err(unusable("it does not exist".into())),
    };
    if needs_uid && !is_usable(uid) {
        let remedy = match view.id_map().is_remapped() {
            true => "under a rootless id map, start the box with --userns=keep-id",
            false => "mount a directory of the host's user there, or give --uid and --gid",
        };
        warn_kept("ids", format!("its owner is uid {uid}, which init never takes"), remedy);
        return Ok((None, None));
    }
    if needs_gid && !is_usable(gid) {
        warn_kept("gid", format!("its group is gid {gid}, which init never takes"), "give --gid to choose another");
    }
    Ok((Some(uid), Some(gid).filter(|&gid| is_usable(gid))))
}

/// Checks that a uid without an account is one that `init` may take.
pub fn check_unlisted(uid: Uid) -> Result<(), Error> {
    parse("the user", &uid.to_string()).map(drop)
}

/// Checks that this user namespace maps the user's ids. Otherwise the kernel would refuse to change to them, after the
/// account files had been edited.
pub fn check_mapped(user: &Account) -> Result<(), Error> {
    for (kind, id) in [("uid", user.ids.uid.0), ("gid", user.ids.gid.0)] {
        let ranges = mapped_ranges(kind);
        if !is_mapped(&ranges, id) {
            let ranges: Vec<_> = ranges.iter().map(|(first, last)| format!("{first} to {last}")).collect();
            return Err(ErrorCode::Refused.error(format!(
                "this user namespace has no {kind} {id}, only {}; choose one of those, or map more. Nothing was \
                 changed",
                ranges.join(", ")
            )));
        }
    }
    Ok(())
}

/// Returns the groups that this user namespace maps, sorted and without duplicates.
pub fn mapped_groups(groups: impl Iterator<Item = Gid>) -> Vec<Gid> {
    let ranges = mapped_ranges("gid");
    let mut groups: Vec<_> = groups.filter(|gid| is_mapped(&ranges, gid.0)).collect();
    groups.sort_by_key(|gid| gid.0);
    groups.dedup();
    groups
}

/// Returns the ranges of `uid_map` or `gid_map`, as first and last id. The list is empty if the file cannot be read.
fn mapped_ranges(kind: &str) -> Vec<(u32, u32)> {
    let range = |line: &str| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        let first = numbers.next()??;
        Some((first, first.saturating_add(numbers.nth(1)??.saturating_sub(1))))
    };
    fs::read_to_string(format!("/proc/self/{kind}_map")).unwrap_or_default().lines().filter_map(range).collect()
}

fn is_mapped(ranges: &[(u32, u32)], id: u32) -> bool {
    ranges.is_empty() || ranges.iter().any(|&(first, last)| (first..=last).contains(&id))
}
