//! Parses `/etc/passwd`, `/etc/group` and `/etc/subuid`. A static binary has no NSS, so these are its only sources.

mod gosu;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;

use crate::{AbsPath, Account, Credentials, Error, ErrorCode, Gid, OVERFLOW_ID, Uid, escape, text};

/// Account files larger than this are refused.
pub const MAX_ACCOUNT_FILE_BYTES: u64 = 16 << 20;
/// The file in `/etc` where `init` records the ids that an account used to have, as lines of `NAME:UID:GID`.
pub const FORMER_IDS_FILE: &str = "boxhome-former-ids";
const FIRST_REGULAR_UID: u32 = 1000;

/// The users, groups and subordinate uid ranges of a system or an image.
#[derive(Debug, Default)]
pub struct Accounts {
    users: Vec<PasswdEntry>,
    groups: Vec<GroupEntry>,
    subuids: Vec<(String, Range<u32>)>,
    /// The number of the first line of passwd that is not a comment and cannot be parsed.
    malformed_line: Option<usize>,
}

#[derive(Debug)]
pub struct PasswdEntry {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    pub home: Option<AbsPath>,
    pub shell: OsString,
    /// The ids that the account had before `init` changed them.
    former_ids: Vec<(Uid, Gid)>,
    /// The home field exactly as written, even if it is empty or relative.
    raw_home: OsString,
}

#[derive(Debug)]
struct GroupEntry {
    name: String,
    gid: Gid,
    members: Vec<String>,
}

impl PasswdEntry {
    /// Whether this is a person's or an agent's account rather than a system account. Former uids count, so an account
    /// stays regular after it is given a macOS uid such as 501.
    pub fn is_regular(&self) -> bool {
        let mut uids = self.former_ids.iter().map(|&(uid, _)| uid).chain([self.uid]);
        !self.uid.is_root() && uids.any(|uid| uid.0 >= FIRST_REGULAR_UID && uid.0 != OVERFLOW_ID)
    }

    fn can_log_in(&self) -> bool {
        !self.shell.as_bytes().ends_with(b"/nologin") && !self.shell.as_bytes().ends_with(b"/false")
    }
}

impl Accounts {
    /// Reads the running system's account files. A read error is fatal, or accounts would silently be missing.
    pub fn from_system() -> Result<Self, Error> {
        Self::from_system_with_edits(|_, text| text)
    }

    /// Like [`Self::from_system`], but passes each file's content through `edit` before parsing it.
    pub fn from_system_with_edits(edit: impl Fn(&AbsPath, Vec<u8>) -> Vec<u8>) -> Result<Self, Error> {
        let mut failure = None;
        let accounts = Self::load(|path| {
            let content = read_account_file(path).map_err(|error| failure = Some((path.clone(), error))).ok()?;
            Some(edit(path, content))
        });
        let Some((path, error)) = failure else { return Ok(accounts) };
        let remedy = match error.kind() {
            io::ErrorKind::FileTooLarge => "remove the lines that this box does not need",
            io::ErrorKind::InvalidData => "save it with LF",
            _ => "see that `cat` can read it, and try again",
        };
        Err(ErrorCode::Io.error(format!("cannot read {path}: {}; {remedy}", text::error_reason(&error))))
    }

    /// Parses the files whose content `read` returns. Malformed lines are skipped, as libc does.
    pub fn load(mut read: impl FnMut(&AbsPath) -> Option<Vec<u8>>) -> Self {
        let mut read = |name| read(&AbsPath::root().join("etc").join(name)).unwrap_or_default();
        let id = |fields: &[&[u8]], index: usize| parse_id(&field_text(fields.get(index)?));
        // Parses `NAME:NUMBER:NUMBER`, the form of subuid and of the former ids.
        let name_and_pair = |fields: Vec<&[u8]>| Some((field_text(fields[0]), id(&fields, 1)?, id(&fields, 2)?));
        let former: Vec<_> = records(&read(FORMER_IDS_FILE)).filter_map(name_and_pair).collect();
        let user = |fields: Vec<&[u8]>| {
            let text = |index| OsStr::from_bytes(fields.get(index).copied().unwrap_or_default());
            let name = field_text(fields[0]);
            let former = former.iter().filter(|(owner, ..)| *owner == name);
            Some(PasswdEntry {
                uid: Uid(id(&fields, 2)?),
                gid: Gid(id(&fields, 3)?),
                home: AbsPath::new(text(5)),
                shell: text(6).into(),
                former_ids: former.map(|&(_, uid, gid)| (Uid(uid), Gid(gid))).collect(),
                raw_home: text(5).into(),
                name,
            })
        };
        let group = |fields: Vec<&[u8]>| {
            let members = fields.get(3).copied().unwrap_or_default().split(|&byte| byte == b',');
            let members = members.map(field_text).collect();
            Some(GroupEntry { name: field_text(fields[0]), gid: Gid(id(&fields, 2)?), members })
        };
        let subuid = |(owner, first, count): (String, u32, u32)| (owner, first..first.saturating_add(count));
        let passwd = read("passwd");
        let (mut users, mut malformed_line) = (Vec::new(), None);
        for (number, fields) in numbered_records(&passwd) {
            match user(fields) {
                Some(user) => users.push(user),
                None => malformed_line = malformed_line.or(Some(number)),
            }
        }
        let groups = records(&read("group")).filter_map(group).collect();
        let subuids = records(&read("subuid")).filter_map(name_and_pair).map(subuid).collect();
        Self { users, groups, subuids, malformed_line }
    }

    pub fn users(&self) -> &[PasswdEntry] {
        &self.users
    }

    pub fn by_name(&self, name: &str) -> Option<&PasswdEntry> {
        self.users.iter().find(|user| user.name == name)
    }

    pub fn by_uid(&self, uid: Uid) -> Option<&PasswdEntry> {
        self.users.iter().find(|user| user.uid == uid)
    }

    pub fn gid_by_name(&self, name: &str) -> Option<Gid> {
        self.groups.iter().find(|group| group.name == name).map(|group| group.gid)
    }

    pub fn has_group(&self, gid: Gid) -> bool {
        self.groups.iter().any(|group| group.gid == gid)
    }

    pub fn entry_of(&self, account: &Account) -> Option<&PasswdEntry> {
        self.by_name(account.name.as_ref()?)
    }

    /// The uids that an account had before `init` changed them.
    pub fn former_uids(&self, account: &Account) -> Vec<Uid> {
        self.entry_of(account).iter().flat_map(|user| &user.former_ids).map(|&(uid, _)| uid).collect()
    }

    /// The account's former primary groups, except those that it is still in, now or after a login.
    pub fn former_gids(&self, account: &Account) -> Vec<Gid> {
        let Some(user) = self.entry_of(account) else { return Vec::new() };
        let login = self.account(user.uid, Some(user)).ids;
        let has_left = |&gid: &Gid| !account.ids.is_in(gid) && !login.is_in(gid);
        user.former_ids.iter().map(|&(_, gid)| gid).filter(has_left).collect()
    }

    /// Whether a path lies in root's home, which is no place for another user's files.
    pub fn is_in_roots_home(&self, path: &AbsPath) -> bool {
        self.roots_home().is_some_and(|home| path.starts_with(home))
    }

    /// Root's home, unless that is `/`.
    pub fn roots_home(&self) -> Option<&AbsPath> {
        self.by_uid(Uid::ROOT)?.home.as_ref().filter(|home| home.parent().is_some())
    }

    /// The regular accounts. Those without a login shell are returned only if there are no others.
    pub fn regular_users(&self) -> Vec<&PasswdEntry> {
        let regular = self.users.iter().filter(|user| user.is_regular());
        let (people, services): (Vec<_>, Vec<_>) = regular.partition(|user| user.can_log_in());
        if people.is_empty() { services } else { people }
    }

    /// Returns the escaped user name for a uid, or the number if passwd does not list it.
    pub fn owner_name(&self, uid: Uid) -> String {
        self.by_uid(uid).map_or_else(|| uid.to_string(), |user| escape(&user.name))
    }

    /// Names a uid for use in a sentence: "root", or "uid 1234".
    pub fn describe_uid(&self, uid: Uid) -> String {
        self.by_uid(uid).map_or_else(|| format!("uid {uid}"), |user| escape(&user.name))
    }

    pub fn group_name(&self, gid: Gid) -> String {
        let group = self.groups.iter().find(|group| group.gid == gid);
        group.map_or_else(|| gid.to_string(), |group| escape(&group.name))
    }

    /// The uids that the account's rootless containers run as.
    pub fn subordinate_uids(&self, account: &Account) -> Vec<Range<u32>> {
        let is_ours = |owner: &String| account.name.as_ref() == Some(owner) || *owner == account.ids.uid.to_string();
        self.subuids.iter().filter(|(owner, _)| is_ours(owner)).map(|(_, range)| range.clone()).collect()
    }

    /// Resolves a user name from passwd, or any numeric uid.
    pub fn uid_of(&self, user: &str) -> Result<Uid, Error> {
        let known = self.by_name(user).map(|user| user.uid.0);
        name_or_id("user", user, known, || self.unknown_user(user)).map(Uid)
    }

    fn unknown_user(&self, name: &str) -> String {
        let note = self.malformed_line.map(|line| format!(" (/etc/passwd:{line} is not NAME:x:UID:GID:…, in UTF-8)"));
        text::unknown_name("user", name, self.users.iter().map(|user| user.name.as_str())) + &note.unwrap_or_default()
    }

    fn unknown_group(&self, name: &str) -> String {
        text::unknown_name("group", name, self.groups.iter().map(|group| group.name.as_str()))
    }

    /// Resolves `NAME|UID[:GROUP]`. A given group becomes the user's only group, as under Docker and gosu.
    pub fn find(&self, spec: &str) -> Result<Account, Error> {
        let (name, group) = spec.split_once(':').unwrap_or((spec, ""));
        let (name, group) = (name.trim(), group.trim());
        let uid = self.uid_of(name)?;
        let mut account = self.account(uid, self.by_name(name).or_else(|| self.by_uid(uid)));
        if !group.is_empty() {
            let known = self.gid_by_name(group).map(|gid| gid.0);
            let gid = Gid(name_or_id("group", group, known, || self.unknown_group(group))?);
            (account.ids.gid, account.ids.groups) = (gid, vec![gid]);
        }
        Ok(account)
    }

    /// Builds the account with the groups that a login would give it. An unlisted uid gets the gid of the same number.
    pub fn account(&self, uid: Uid, user: Option<&PasswdEntry>) -> Account {
        let gid = user.map_or(Gid(uid.0), |user| user.gid);
        let joined = self.groups.iter().filter(|group| user.is_some_and(|user| group.members.contains(&user.name)));
        let groups = [gid].into_iter().chain(joined.map(|group| group.gid).filter(|&other| other != gid)).collect();
        Account {
            name: user.map(|user| user.name.clone()),
            home: user.and_then(|user| user.home.clone()),
            ids: Credentials { uid, gid, groups, overrides_modes: uid.is_root(), overrides_owners: uid.is_root() },
        }
    }
}

/// Reads an account file of the running system. A missing or forbidden file reads as empty. Unlike reading through a
/// [`View`](crate::View), this works without `/proc`.
fn read_account_file(path: &AbsPath) -> io::Result<Vec<u8>> {
    use io::ErrorKind::{FileTooLarge, InvalidData, NotADirectory, NotFound, PermissionDenied};
    let file = match File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => return Ok(Vec::new()),
        file => file?,
    };
    let metadata = file.metadata()?;
    if metadata.len() > MAX_ACCOUNT_FILE_BYTES {
        return Err(io::Error::new(FileTooLarge, format!("it has more than {MAX_ACCOUNT_FILE_BYTES} bytes")));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(if metadata.is_file() { MAX_ACCOUNT_FILE_BYTES } else { 0 }).read_to_end(&mut bytes)?;
    if !bytes.contains(&b'\n') && bytes.trim_ascii().contains(&b'\r') {
        return Err(io::Error::new(InvalidData, "its lines end in CR alone, and libc reads only the first"));
    }
    Ok(bytes)
}

fn name_or_id(noun: &str, name: &str, known: Option<u32>, unknown: impl Fn() -> String) -> Result<u32, Error> {
    let digits = name.trim_start_matches(['-', '+']);
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    let out_of_range = || format!("{name} is not a {noun} id; ids run from 0 to {}", u32::MAX - 1);
    let error = || ErrorCode::UnknownUser.error(if is_number { out_of_range() } else { unknown() });
    known.or_else(|| parse_id(name)).ok_or_else(error)
}

/// Parses a uid or gid. `u32::MAX` is refused, because to the kernel it means "leave unchanged".
pub fn parse_id(digits: &str) -> Option<u32> {
    digits.parse().ok().filter(|&id| id != u32::MAX && !digits.starts_with('+'))
}

/// Removes a byte order mark and surrounding whitespace.
pub fn trimmed(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii()
}

pub fn field_text(field: &[u8]) -> String {
    String::from_utf8_lossy(trimmed(field)).into()
}

/// Splits a line into its fields. Returns `None` for a nameless line, a comment, or an NIS rule (`+` or `-`).
pub fn split_fields(line: &[u8]) -> Option<Vec<&[u8]>> {
    let fields: Vec<_> = trimmed(line).split(|&byte| byte == b':').collect();
    trimmed(fields[0]).first().is_some_and(|first| !b"#+-".contains(first)).then_some(fields)
}

fn numbered_records(file: &[u8]) -> impl Iterator<Item = (usize, Vec<&[u8]>)> {
    (1..).zip(file.split(|&byte| byte == b'\n')).filter_map(|(number, line)| Some((number, split_fields(line)?)))
}

fn records(file: &[u8]) -> impl Iterator<Item = Vec<&[u8]>> {
    numbered_records(file).map(|(_, fields)| fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accounts(passwd: &str, group: &str) -> Accounts {
        Accounts::load(|path| Some(if path.ends_with("passwd") { passwd } else { group }.into()))
    }

    #[test]
    fn line_ends_blank_lines_comments_and_spaces_change_nothing() {
        let passwd = "# people\r\n\r\n  agent:x:1002:1003::/home/agent/:/bin/sh \r\nbroken\r\n+::::::\r\n";
        let agent = accounts(passwd, "tools:x:900:node, agent\r\n").find("agent").unwrap();
        assert_eq!((agent.ids.uid, agent.ids.groups), (Uid(1002), vec![Gid(1003), Gid(900)]));
        assert_eq!(agent.home.unwrap().as_os_str(), "/home/agent");
    }

    #[test]
    fn nameless_lines_and_nis_rules_are_not_accounts() {
        let known = accounts(
            ":x:0:0::/:/bin/sh\n\t\u{feff}:x:3:4\n+::1002:0:::\n\u{feff}agent:x:1002:1002::/h:/bin/sh",
            "root:x:0:",
        );
        assert!(known.find("").is_err() && known.find("+").is_err());
        assert_eq!(known.find("1002").unwrap().name.unwrap(), "agent");
    }

    #[test]
    fn a_named_group_is_the_only_one() {
        let known = accounts("agent:x:1002:1002::/h:/bin/sh", "tools:x:900:agent\nusers:x:100:");
        assert_eq!(known.find("1002:users").unwrap().ids.groups, [Gid(100)]);
        assert_eq!(known.find("agent:").unwrap().ids.groups, [Gid(1002), Gid(900)]);
    }

    #[test]
    fn ids_that_would_wrap_are_refused() {
        let known = accounts("wrap:x:4294967296:0::/:/bin/sh\nkeep:x:4294967295:0::/:/bin/sh", "");
        for spec in ["wrap", "keep", "4294967295", "4294967296", "-1", "+1", "", "1:4294967295"] {
            assert!(known.find(spec).is_err(), "{spec}");
        }
    }

    #[test]
    fn service_accounts_do_not_compete_with_a_person() {
        let passwd = "nobody:x:65534:1::/:/bin/sh\nbuild:x:30001:1::/:/sbin/nologin\nme:x:1000:1::/:/bin/sh";
        assert_eq!(accounts(passwd, "").regular_users().iter().map(|user| &user.name).collect::<Vec<_>>(), ["me"]);
    }
}
