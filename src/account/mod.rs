//! `/etc/passwd`, `/etc/group` and `/etc/subuid`. A static binary has no NSS, so these files are all that it knows.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use crate::model::error::{Error, ErrorCode};
use crate::model::id::{Account, Credentials, Gid, OVERFLOW_ID, Uid};
use crate::model::name::{AbsPath, escape};
use crate::model::text;

/// No account file is read past this size.
pub const MOST_BYTES: u64 = 16 << 20;
const FIRST_REGULAR_UID: u32 = 1000;

#[derive(Debug, Default)]
pub struct Accounts {
    users: Vec<User>,
    groups: Vec<Group>,
    subordinates: Vec<(String, Range<u32>)>,
}

#[derive(Debug)]
pub struct User {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    pub home: Option<AbsPath>,
    can_log_in: bool,
}

#[derive(Debug)]
struct Group {
    name: String,
    gid: Gid,
    members: Vec<String>,
}

impl User {
    /// Whether it is a person's or an agent's account, and not the system's.
    pub fn is_regular(&self) -> bool {
        self.uid.0 >= FIRST_REGULAR_UID && self.uid.0 != OVERFLOW_ID
    }
}

impl Accounts {
    /// `read` gives a file's bytes. Lines that cannot be understood are passed over, as libc does.
    pub fn load(read: impl Fn(&AbsPath) -> Option<Vec<u8>>) -> Self {
        let read = |name| read(&AbsPath::root().join("etc").join(name)).unwrap_or_default();
        let user = |fields: Vec<&[u8]>| {
            let shell = fields.get(6).copied().unwrap_or_default();
            Some(User {
                name: word(fields.first()?),
                uid: Uid(id(&word(fields.get(2)?))?),
                gid: Gid(id(&word(fields.get(3)?))?),
                home: fields.get(5).and_then(|home| AbsPath::new(OsStr::from_bytes(home))),
                can_log_in: !shell.ends_with(b"/nologin") && !shell.ends_with(b"/false"),
            })
        };
        let group = |fields: Vec<&[u8]>| {
            let members = fields.get(3).copied().unwrap_or_default().split(|&byte| byte == b',');
            Some(Group {
                name: word(fields.first()?),
                gid: Gid(id(&word(fields.get(2)?))?),
                members: members.map(word).collect(),
            })
        };
        let subordinate = |fields: Vec<&[u8]>| {
            let (first, count) = (id(&word(fields.get(1)?))?, id(&word(fields.get(2)?))?);
            Some((word(fields.first()?), first..first.saturating_add(count)))
        };
        Self {
            users: records(&read("passwd")).filter_map(user).collect(),
            groups: records(&read("group")).filter_map(group).collect(),
            subordinates: records(&read("subuid")).filter_map(subordinate).collect(),
        }
    }

    pub fn users(&self) -> &[User] {
        &self.users
    }

    pub fn by_name(&self, name: &str) -> Option<&User> {
        self.users.iter().find(|user| user.name == name)
    }

    pub fn by_uid(&self, uid: Uid) -> Option<&User> {
        self.users.iter().find(|user| user.uid == uid)
    }

    /// The regular accounts. Those with no login shell count only where there is no other.
    pub fn regular(&self) -> Vec<&User> {
        let (people, services): (Vec<_>, Vec<_>) =
            self.users.iter().filter(|user| user.is_regular()).partition(|user| user.can_log_in);
        if people.is_empty() { services } else { people }
    }

    /// The owner's name, escaped, or else the number.
    pub fn owner_name(&self, uid: Uid) -> String {
        self.by_uid(uid).map_or_else(|| uid.to_string(), |user| escape(&user.name))
    }

    /// For a sentence: "root", or "uid 1234".
    pub fn describe(&self, uid: Uid) -> String {
        self.by_uid(uid).map_or_else(|| format!("uid {uid}"), |user| escape(&user.name))
    }

    pub fn group_name(&self, gid: Gid) -> String {
        let group = self.groups.iter().find(|group| group.gid == gid);
        group.map_or_else(|| gid.to_string(), |group| escape(&group.name))
    }

    /// The uids that the account's rootless containers run as.
    pub fn subordinate_uids(&self, account: &Account) -> Vec<Range<u32>> {
        let is_ours = |owner: &String| account.name.as_ref() == Some(owner) || *owner == account.ids.uid.to_string();
        self.subordinates.iter().filter(|(owner, _)| is_ours(owner)).map(|(_, range)| range.clone()).collect()
    }

    /// A name from passwd, or any number.
    pub fn uid_of(&self, user: &str) -> Result<Uid, Error> {
        let known = self.by_name(user).map(|user| user.uid.0);
        lookup("user", user, known, self.users.iter().map(|user| user.name.as_str())).map(Uid)
    }

    /// Resolves `NAME|UID[:GROUP]`. With a group, the user is in that one alone, as under Docker and gosu.
    pub fn find(&self, spec: &str) -> Result<Account, Error> {
        let (name, group) = spec.split_once(':').unwrap_or((spec, ""));
        let (name, group) = (name.trim(), group.trim());
        let uid = self.uid_of(name)?;
        let mut account = self.account(uid, self.by_name(name).or_else(|| self.by_uid(uid)));
        if !group.is_empty() {
            let known = self.groups.iter().find(|known| known.name == group).map(|group| group.gid.0);
            let gid = Gid(lookup("group", group, known, self.groups.iter().map(|group| group.name.as_str()))?);
            (account.ids.gid, account.ids.groups) = (gid, vec![gid]);
        }
        Ok(account)
    }

    /// The account as a login would have it. An unlisted uid gets the gid of the same number.
    pub fn account(&self, uid: Uid, user: Option<&User>) -> Account {
        let gid = user.map_or(Gid(uid.0), |user| user.gid);
        let is_member =
            |group: &&Group| group.gid != gid && user.is_some_and(|user| group.members.contains(&user.name));
        let groups = [gid].into_iter().chain(self.groups.iter().filter(is_member).map(|group| group.gid)).collect();
        Account {
            name: user.map(|user| user.name.clone()),
            home: user.and_then(|user| user.home.clone()),
            ids: Credentials { uid, gid, groups, overrides_modes: uid.is_root(), overrides_owners: uid.is_root() },
        }
    }
}

fn lookup<'a>(noun: &str, name: &str, known: Option<u32>, names: impl Iterator<Item = &'a str>) -> Result<u32, Error> {
    known.or_else(|| id(name)).ok_or_else(|| {
        let digits = name.trim_start_matches(['-', '+']);
        ErrorCode::UnknownUser.because(match !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            true => format!("{name} is not a {noun} id; ids run from 0 to {}", u32::MAX - 1),
            false => text::unknown(noun, name, names),
        })
    })
}

/// To the kernel, an id with all bits set means "leave it as it is".
fn id(digits: &str) -> Option<u32> {
    digits.parse().ok().filter(|&id| id != u32::MAX && !digits.starts_with('+'))
}

fn word(field: &[u8]) -> String {
    String::from_utf8_lossy(field.trim_ascii()).into()
}

fn records(file: &[u8]) -> impl Iterator<Item = Vec<&[u8]>> {
    let lines = file.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    lines.filter(|line| !line.starts_with(b"#")).map(|line| line.split(|&byte| byte == b':').collect())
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
        assert_eq!(accounts(passwd, "").regular().iter().map(|user| &user.name).collect::<Vec<_>>(), ["me"]);
    }
}
