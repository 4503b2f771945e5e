//! Just enough of git's configuration to read `safe.directory`, without running git.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::access::trail::{self, Reached};
use crate::model::contract::GitSettings;
use crate::model::name::AbsPath;
use crate::model::view::View;

const MOST_BYTES: u64 = 1 << 20;
/// Ends a circle of includes.
const MOST_FILES: usize = 32;

pub fn trusts(view: &impl View, settings: &GitSettings, home: Option<&AbsPath>, worktree: &AbsPath) -> bool {
    let expand = |value: &[u8], base: &AbsPath| match value.strip_prefix(b"~/") {
        Some(rest) => home.map(|home| home.join(OsStr::from_bytes(rest))),
        None => Some(base.join(OsStr::from_bytes(value))),
    };
    let mut values = Vec::new();
    // In reverse, so that an included file is read at the place of its `include`.
    let mut pending: Vec<_> =
        settings.files.iter().rev().map(|file| (Key::Include, Vec::from(file.clone()), AbsPath::root())).collect();
    let mut files = 0;
    while let Some((key, value, base)) = pending.pop() {
        if key == Key::SafeDirectory {
            values.push(value);
        } else if let Some(file) = expand(&value, &base).filter(|_| files < MOST_FILES) {
            files += 1;
            let folder = file.parent().unwrap_or_else(AbsPath::root);
            let text = trail::read(view, &file, MOST_BYTES).unwrap_or_default();
            pending.extend(parse(&text).into_iter().rev().map(|(key, value)| (key, value, folder.clone())));
        }
    }
    values.extend(settings.from_environment.iter().cloned());

    let physical = |value: &[u8]| Some(Reached::resolve(view, &expand(value, &AbsPath::root())?).ok()?.physical());
    // An empty value forgets all before it.
    values.iter().rev().take_while(|value| !value.is_empty()).any(|value| match value.strip_suffix(b"*") {
        Some(b"") => true,
        Some(prefix) => prefix.ends_with(b"/") && physical(prefix).is_some_and(|prefix| worktree.starts_with(prefix)),
        None => physical(value).as_ref() == Some(worktree),
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Key {
    SafeDirectory,
    Include,
}

fn parse(text: &[u8]) -> Vec<(Key, Vec<u8>)> {
    let (mut found, mut section) = (Vec::new(), Vec::new());
    for mut line in
        text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii)
    {
        if let Some((header, rest)) = line.strip_prefix(b"[").and_then(|line| split_at(line, b']')) {
            (section, line) = (header.to_ascii_lowercase(), rest);
        }
        let Some((name, value)) = split_at(line, b'=') else { continue };
        match (&section[..], &name.trim_ascii().to_ascii_lowercase()[..]) {
            (b"safe", b"directory") => found.push((Key::SafeDirectory, unquote(value))),
            (b"include", b"path") => found.push((Key::Include, unquote(value))),
            _ => {}
        }
    }
    found
}

fn split_at(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = text.iter().position(|&byte| byte == separator)?;
    Some((&text[..at], &text[at + 1..]))
}

fn unquote(raw: &[u8]) -> Vec<u8> {
    let (mut value, mut kept, mut is_quoted) = (Vec::new(), 0, false);
    let mut bytes = raw.trim_ascii_start().iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'#' | b';' if !is_quoted => break,
            b'\\' => value.extend(bytes.next().map(|escaped| match escaped {
                b'n' => b'\n',
                b't' => b'\t',
                other => other,
            })),
            _ => value.push(byte),
        }
        if is_quoted || !byte.is_ascii_whitespace() {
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
        let safe = |value: &str| (Key::SafeDirectory, value.to_owned());
        assert_eq!(values, [safe("/a b"), safe("/c;\"d "), safe(""), (Key::Include, "more".into())]);
    }
}
