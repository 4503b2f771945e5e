//! Reads `safe.directory` from git's configuration files, without running git.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::access::{Resolved, resolve};
use boxhome_fs::{AbsPath, GitSettings, View};

const MAX_BYTES: u64 = 1 << 20;
/// The limit on included files, which ends a cycle of includes.
const MAX_FILES: usize = 32;

/// Whether the user's git configuration lists `worktree` under `safe.directory`.
pub fn is_safe_directory(view: &impl View, settings: &GitSettings, home: Option<&AbsPath>, worktree: &AbsPath) -> bool {
    let expand = |value: &[u8], base: &AbsPath| match value.strip_prefix(b"~/") {
        Some(rest) => home.map(|home| home.join(OsStr::from_bytes(rest))),
        None => Some(base.join(OsStr::from_bytes(value))),
    };
    let mut values = Vec::new();
    // This is a stack, filled in reverse, so that an included file is read at the position of its `include`.
    let include = |file: &AbsPath| (GitConfigKey::Include, Vec::from(file.clone()), AbsPath::root());
    let mut pending: Vec<_> = settings.files.iter().rev().map(include).collect();
    let mut files = 0;
    while let Some((key, value, base)) = pending.pop() {
        if key == GitConfigKey::SafeDirectory {
            values.push(value);
        } else if let Some(file) = expand(&value, &base).filter(|_| files < MAX_FILES) {
            files += 1;
            let dir = file.parent().unwrap_or_else(AbsPath::root);
            let text = resolve::read_file(view, &file, MAX_BYTES).unwrap_or_default();
            pending.extend(parse(&text).into_iter().rev().map(|(key, value)| (key, value, dir.clone())));
        }
    }
    values.extend(settings.from_environment.iter().cloned());

    let physical =
        |value: &[u8]| Some(Resolved::resolve(view, &expand(value, &AbsPath::root())?).ok()?.physical_path());
    // An empty value resets the list.
    values.iter().rev().take_while(|value| !value.is_empty()).any(|value| match value.strip_suffix(b"*") {
        Some(b"") => true,
        Some(prefix) => prefix.ends_with(b"/") && physical(prefix).is_some_and(|prefix| worktree.starts_with(prefix)),
        None => physical(value).as_ref() == Some(worktree),
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum GitConfigKey {
    SafeDirectory,
    Include,
}

fn parse(text: &[u8]) -> Vec<(GitConfigKey, Vec<u8>)> {
    let (mut found, mut section) = (Vec::new(), &b""[..]);
    let mut rest = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii_start();
    while !rest.is_empty() {
        if let Some(header) = rest.strip_prefix(b"[") {
            let (mut is_quoted, mut is_escaped) = (false, false);
            let ends = |&byte: &u8| {
                is_quoted ^= byte == b'"' && !is_escaped;
                is_escaped = byte == b'\\' && !is_escaped;
                byte == b']' && !is_quoted
            };
            let Some(end) = header.iter().position(ends) else { break };
            (section, rest) = (&header[..end], &header[end + 1..]);
        } else {
            let (name, after) = rest.split_at(rest.iter().take_while(|byte| !b"=#;\n".contains(byte)).count());
            rest = after.strip_prefix(b"=").unwrap_or(after);
            let value = take_value(&mut rest);
            match (&section.to_ascii_lowercase()[..], &name.trim_ascii().to_ascii_lowercase()[..]) {
                (b"safe", b"directory") => found.push((GitConfigKey::SafeDirectory, value)),
                (b"include", b"path") => found.push((GitConfigKey::Include, value)),
                _ => {}
            }
        }
        rest = rest.trim_ascii_start();
    }
    found
}

/// Consumes a value up to the end of its line. A backslash continues the line.
fn take_value(rest: &mut &[u8]) -> Vec<u8> {
    let (mut value, mut kept, mut is_quoted, mut is_comment) = (Vec::new(), 0, false, false);
    while let Some(&byte) = rest.split_off_first().filter(|&&byte| byte != b'\n') {
        let is_blank = !is_quoted && b" \t\r".contains(&byte);
        is_comment |= !is_quoted && b"#;".contains(&byte);
        match byte {
            _ if is_comment || (is_blank && value.is_empty()) => continue,
            b'"' => is_quoted = !is_quoted,
            b'\\' => {
                *rest = rest.strip_prefix(b"\r").unwrap_or(rest);
                value.extend(rest.split_off_first().and_then(|escaped| match escaped {
                    b'\n' => None,
                    b'n' => Some(b'\n'),
                    b't' => Some(b'\t'),
                    b'b' => Some(8),
                    other => Some(*other),
                }));
            }
            _ => value.push(byte),
        }
        if !is_blank {
            kept = value.len();
        }
    }
    value.truncate(kept);
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_values_as_git_writes_and_people_type_them() {
        let text = "[user]\r\ndirectory = /no\r\n[Safe]\r\n\tDirectory = /a b  # why\r\n# directory = /no\r\n\
                    directory=\"/c;\\\"d \"\r\ndirectory =\r\n[include] path = more\r\n";
        let values: Vec<_> =
            parse(text.as_bytes()).into_iter().map(|(key, value)| (key, String::from_utf8(value).unwrap())).collect();
        let safe = |value: &str| (GitConfigKey::SafeDirectory, value.to_owned());
        assert_eq!(values, [safe("/a b"), safe("/c;\"d "), safe(""), (GitConfigKey::Include, "more".into())]);
    }
}
