//! Edits the text of an account file. Every other line stays as it is, byte for byte.

use boxhome_fs::account::{field_text, parse_id, split_fields, trimmed};
use boxhome_fs::{Gid, Uid};

const ID: usize = 2;
const PRIMARY_GROUP: usize = 3;

/// Gives an account new ids, and moves it ahead of any other account with that uid, because a lookup finds the first.
pub fn with_user_ids(passwd: &[u8], name: &str, uid: Uid, gid: Gid) -> Vec<u8> {
    let mut lines = lines(passwd);
    let is_account =
        |line: &Vec<u8>| is_named(line, name) && number(line, ID).and(number(line, PRIMARY_GROUP)).is_some();
    let Some(at) = lines.iter().position(is_account) else { return passwd.into() };
    let line = with_number(&with_number(&lines.remove(at), ID, uid.0), PRIMARY_GROUP, gid.0);
    let earlier = lines[..at].iter().position(|line| number(line, ID) == Some(uid.0));
    lines.insert(earlier.unwrap_or(at), line);
    lines.join(&b'\n')
}

pub fn with_group_id(group: &[u8], name: &str, gid: Gid) -> Vec<u8> {
    let mut lines = lines(group);
    if let Some(line) = lines.iter_mut().find(|line| is_named(line, name) && number(line, ID).is_some()) {
        *line = with_number(line, ID, gid.0);
    }
    lines.join(&b'\n')
}

/// Appends a line, unless the file has it already.
pub fn with_line(file: &[u8], line: &[u8]) -> Vec<u8> {
    if lines(file).iter().any(|known| trimmed(known) == line) {
        return file.into();
    }
    let separator: &[u8] = if file.is_empty() || file.ends_with(b"\n") { b"" } else { b"\n" };
    [file, separator, line, b"\n"].concat()
}

/// Makes `name` followed by `rest` the only line of that name, so that a new account inherits no old password.
pub fn with_entry(file: &[u8], name: &str, rest: &str) -> Vec<u8> {
    let (mut lines, entry) = (lines(file), format!("{name}:{rest}").into_bytes());
    lines.retain(|line| !is_named(line, name) || *line == entry);
    with_line(&lines.join(&b'\n'), &entry)
}

fn lines(file: &[u8]) -> Vec<Vec<u8>> {
    file.split(|&byte| byte == b'\n').map(Vec::from).collect()
}

fn field(line: &[u8], index: usize) -> Option<String> {
    split_fields(line)?.get(index).copied().map(field_text)
}

fn is_named(line: &[u8], name: &str) -> bool {
    field(line, 0).is_some_and(|first| first == name)
}

fn number(line: &[u8], index: usize) -> Option<u32> {
    parse_id(&field(line, index)?)
}

fn with_number(line: &[u8], index: usize, value: u32) -> Vec<u8> {
    let (mut fields, digits): (Vec<_>, _) = (line.split(|&byte| byte == b':').collect(), value.to_string());
    if number(line, index) != Some(value) {
        fields[index] = digits.as_bytes();
    }
    fields.join(&b':')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_ids_of_the_named_account_change() {
        let passwd =
            b"# agent:x:1:1\r\n\r\nagents:x:7:7:\xff:/a:\r\nagent:broken\r\n agent:x:1002:1002:A:/h:/bin/sh\r\n+::::::";
        let wanted =
            b"# agent:x:1:1\r\n\r\nagents:x:7:7:\xff:/a:\r\nagent:broken\r\n agent:x:1:20:A:/h:/bin/sh\r\n+::::::";
        assert_eq!(with_user_ids(passwd, "agent", Uid(1), Gid(20)), wanted);
        assert_eq!(with_user_ids(passwd, "agent", Uid(1002), Gid(1002)), passwd);
        assert_eq!(with_user_ids(passwd, "absent", Uid(1), Gid(1)), passwd);
    }

    #[test]
    fn a_last_line_without_its_end_can_move_up_or_be_followed() {
        let passwd = b"node:x:1000:1000\nagent:x:1002:1002";
        assert_eq!(with_user_ids(passwd, "agent", Uid(1000), Gid(5)), b"agent:x:1000:5\nnode:x:1000:1000");
        assert_eq!(with_line(b"a:1", b"b:2"), b"a:1\nb:2\n");
    }

    #[test]
    fn an_entry_replaces_its_namesake_once() {
        let shadow = with_entry(b"agent:$6$old:1\nroot:*:1\n", "agent", "*:");
        assert_eq!(shadow, b"root:*:1\nagent:*:\n");
        assert_eq!(with_entry(&shadow, "agent", "*:"), shadow);
    }
}
