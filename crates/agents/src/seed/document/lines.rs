//! Reads and edits the formats that have one setting on each line: git's config, INI, `NAME=VALUE` and plain lists.
//!
//! Each is a flat table. A key includes its section, as in `user.name`, and may be repeated. The files are handled as
//! bytes, since git does not require UTF-8.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{ConfigValue, Edit, KeyStep, SyntaxError, line_number};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Git,
    /// What Python's `configparser` reads.
    Ini,
    /// `NAME=VALUE`, as npm and Go read it.
    Assignments,
    /// Each line is a key of its own.
    Plain,
}

/// One logical line: a header, a setting, a comment or a blank line. Together, a file's lines hold all its bytes.
#[derive(Clone)]
struct ConfigLine {
    bytes: Vec<u8>,
    section: String,
    kind: LineKind,
}

#[derive(Clone, PartialEq, Eq)]
enum LineKind {
    Header,
    Setting {
        key: String,
        value: String,
        /// The value's range within the line's bytes. Only a comment or the line ending follows it.
        range: Range<usize>,
    },
    Comment,
    Blank,
}

impl ConfigLine {
    fn has_key(&self, wanted: &str) -> bool {
        matches!(&self.kind, LineKind::Setting { key, .. } if key == wanted)
    }
}

static GIT_HEADER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^[ \t]*\[([A-Za-z0-9.-]+)(?:[ \t]+"((?:[^"\\\n]|\\[^\n])*)")?\](?:[ \t\r]*\n)?"#));
static GIT_SETTING: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#"(?:[^"\\\n#;]|\\\r?\n|\\[ntb"\\]|"(?:[^"\\\n]|\\\r?\n|\\[ntb"\\])*")*"#;
    pattern(&format!(r"^[ \t]*([A-Za-z][A-Za-z0-9-]*)[ \t\r]*(?:=[ \t]*({value}))?(?:[#;][^\n]*)?(?:\n|$)"))
});
static INI_HEADER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[ \t]*\[([^\]\n]+)\][^\n]*\n?"));
static INI_SETTING: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[ \t]*([^=:\n]+)[=:][ \t]*([^\n]*)\n?"));
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[ \t]*([^=\n]*)(?:=[ \t]*([^\n]*))?\n?"));
static PLAIN_LINE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([^\n]*)\n?"));

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?-u){text}")).expect("a test uses every pattern")
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().into()
}

fn first_line(bytes: &[u8]) -> &[u8] {
    bytes.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default()
}

fn split(dialect: Dialect, bytes: &[u8]) -> Result<Vec<ConfigLine>, SyntaxError> {
    let (mut lines, mut section, mut offset) = (Vec::new(), String::new(), 0);
    while offset < bytes.len() {
        let rest = &bytes[offset..];
        let line = first_line(rest);
        let (length, kind) = match line.trim_ascii().first() {
            None => (line.len(), LineKind::Blank),
            Some(b'#') => (line.len(), LineKind::Comment),
            Some(b';') if dialect != Dialect::Plain => (line.len(), LineKind::Comment),
            _ => match parse_header(dialect, rest) {
                Some((length, name)) => {
                    section = name;
                    (length, LineKind::Header)
                }
                None => parse_setting(dialect, &section, rest).ok_or_else(|| SyntaxError {
                    line: line_number(bytes, offset),
                    reason: "expected a section or a setting".into(),
                })?,
            },
        };
        lines.push(ConfigLine { bytes: rest[..length].into(), section: section.clone(), kind });
        offset += length;
    }
    Ok(lines)
}

/// Parses the section header at the start of `rest`, and returns its length and name.
fn parse_header(dialect: Dialect, rest: &[u8]) -> Option<(usize, String)> {
    let found = match dialect {
        Dialect::Git => GIT_HEADER.captures(rest)?,
        Dialect::Ini | Dialect::Assignments => INI_HEADER.captures(rest)?,
        Dialect::Plain => return None,
    };
    let mut name = lossy(&found[1]);
    if dialect == Dialect::Git {
        name.make_ascii_lowercase();
        name.extend(found.get(2).map(|subsection| format!(".{}", lossy(subsection.as_bytes()))));
    }
    Some((found[0].len(), name))
}

/// Parses the setting at the start of `rest`, and returns its length and content.
fn parse_setting(dialect: Dialect, section: &str, rest: &[u8]) -> Option<(usize, LineKind)> {
    let found = match dialect {
        Dialect::Git => GIT_SETTING.captures(rest)?,
        Dialect::Ini if section.is_empty() => return None,
        Dialect::Ini => INI_SETTING.captures(rest)?,
        Dialect::Assignments => ASSIGNMENT.captures(rest)?,
        Dialect::Plain => PLAIN_LINE.captures(rest)?,
    };
    let (name, mut length) = (found.get(1)?, found[0].len());
    let mut range = found.get(2).map_or(name.end()..name.end(), |value| value.range());
    if dialect == Dialect::Ini {
        // A value continues on each line that is indented further than its key.
        let mut end = length;
        for line in rest[length..].split_inclusive(|&byte| byte == b'\n') {
            end += line.len();
            if matches!(line.trim_ascii().first(), None | Some(b'#' | b';')) {
                continue;
            }
            if line.len() - line.trim_ascii_start().len() <= name.start() {
                break;
            }
            (range.end, length) = (end, end);
        }
    }
    range.end = range.start + rest[range.clone()].trim_ascii_end().len();
    let (name, raw) = (lossy(name.as_bytes()), lossy(&rest[range.clone()]).replace("\r\n", "\n"));
    let (name, value) = match dialect {
        _ if found.get(2).is_none() => {
            (if dialect == Dialect::Git { name.to_lowercase() } else { name }, "true".into())
        }
        Dialect::Git => (name.to_lowercase(), unquote_git(&raw)),
        Dialect::Ini => {
            (name.to_lowercase().replace('_', "-"), raw.lines().map(str::trim).collect::<Vec<_>>().join("\n"))
        }
        _ => (name, raw.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or(&raw).into()),
    };
    let key = if section.is_empty() { name } else { format!("{section}.{name}") };
    Some((length, LineKind::Setting { key, value, range }))
}

fn unquote_git(raw: &str) -> String {
    let (mut value, mut characters) = (String::new(), raw.chars());
    while let Some(character) = characters.next() {
        match character {
            '"' => {}
            '\\' => value.extend(match characters.next() {
                Some('\n') => None,
                Some('n') => Some('\n'),
                Some('t') => Some('\t'),
                Some('b') => Some('\u{8}'),
                other => other,
            }),
            other => value.push(other),
        }
    }
    value
}

pub fn read(dialect: Dialect, bytes: &[u8]) -> Result<ConfigValue, SyntaxError> {
    let mut table = BTreeMap::<_, Vec<_>>::new();
    for item in split(dialect, bytes)? {
        if let LineKind::Setting { key, value, .. } = item.kind {
            table.entry(key).or_default().push(ConfigValue::Text(value));
        }
    }
    Ok(ConfigValue::Table(table.into_iter().map(|(key, values)| (key, ConfigValue::Repeated(values))).collect()))
}

/// Returns the ranges of comments and headers. Headers count because an empty section appears in no key.
pub fn hidden_ranges(dialect: Dialect, bytes: &[u8]) -> Vec<Range<usize>> {
    let (mut ranges, mut offset) = (Vec::new(), 0);
    for item in split(dialect, bytes).unwrap_or_default() {
        let visible = if let LineKind::Setting { range, .. } = &item.kind { range.end } else { 0 };
        ranges.push(offset + visible..offset + item.bytes.len());
        offset += item.bytes.len();
    }
    ranges
}

/// Returns the indexes of the lines that `path` names: all values of a key, or one of them.
fn find(lines: &[ConfigLine], path: &[KeyStep]) -> Vec<usize> {
    let Some(KeyStep::Key(key)) = path.first() else { return Vec::new() };
    let all = (0..lines.len()).filter(|&position| lines[position].has_key(key));
    match path.get(1) {
        Some(KeyStep::Index(index)) => all.skip(*index).take(1).collect(),
        _ => all.collect(),
    }
}

pub fn edit(dialect: Dialect, bytes: &[u8], edits: &[&Edit], source: &[u8]) -> Option<Vec<u8>> {
    let (mut lines, source) = (split(dialect, bytes).ok()?, split(dialect, source).ok()?);
    let mut added = Vec::new();
    for edit in edits {
        match edit {
            Edit::Copy(path) => match (&find(&lines, path)[..], &find(&source, path)[..]) {
                (&[old], &[new]) => replace(dialect, &mut lines[old], &source[new]),
                (old, new) => {
                    old.iter().rev().for_each(|&position| drop(lines.remove(position)));
                    added.extend_from_slice(new);
                }
            },
            Edit::Append(path) => added.extend(find(&source, path)),
            Edit::Remove(path) => find(&lines, path).into_iter().rev().for_each(|old| remove(&mut lines, old)),
            Edit::SetText(path, text) => {
                let position = *find(&lines, path).first()?;
                set_text(dialect, &mut lines[position], text);
            }
        }
    }
    // A later line overrides an earlier one, so new settings keep the order that the source gives them.
    added.sort_unstable();
    for position in added {
        insert(dialect, &mut lines, &source, position);
    }
    let mut edited = Vec::new();
    for (position, item) in lines.iter().enumerate() {
        // git allows a comment or a setting on the line of a header.
        let may_share_line = position > 0 && lines[position - 1].kind == LineKind::Header && dialect == Dialect::Git;
        if !edited.is_empty() && !edited.ends_with(b"\n") && !may_share_line {
            edited.push(b'\n');
        }
        edited.extend(&item.bytes);
    }
    Some(edited)
}

/// Gives the setting `old` the value of `new`, and keeps its comment.
fn replace(dialect: Dialect, old: &mut ConfigLine, new: &ConfigLine) {
    let (LineKind::Setting { range: old_range, .. }, LineKind::Setting { range: new_range, .. }) =
        (&old.kind, &new.kind)
    else {
        return;
    };
    let setting = indented_like(dialect, &new.bytes[..new_range.end], &old.bytes);
    old.bytes = [&setting, &old.bytes[old_range.end..]].concat();
}

fn indent(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len() - bytes.trim_ascii_start().len()]
}

/// Indents a setting like its neighbor. In an INI file, the indent decides which lines belong to a value.
fn indented_like(dialect: Dialect, setting: &[u8], neighbor: &[u8]) -> Vec<u8> {
    let mut indented = Vec::new();
    for (number, line) in setting.split_inclusive(|&byte| byte == b'\n').enumerate() {
        match line.strip_prefix(indent(setting)).filter(|_| number == 0 || dialect == Dialect::Ini) {
            Some(rest) => indented.extend([indent(neighbor), rest].concat()),
            None => indented.extend(line),
        }
    }
    indented
}

fn set_text(dialect: Dialect, item: &mut ConfigLine, text: &str) {
    let LineKind::Setting { range, .. } = &item.kind else { return };
    let raw = match dialect {
        Dialect::Git => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")),
        Dialect::Ini => text.replace('\n', &format!("\n{}  ", String::from_utf8_lossy(indent(&item.bytes)))),
        _ => text.into(),
    };
    item.bytes.splice(range.clone(), raw.into_bytes());
}

/// Removes a setting, and its header too if the section is then empty.
fn remove(lines: &mut Vec<ConfigLine>, position: usize) {
    lines.remove(position);
    let is_content = |item: &ConfigLine| !matches!(item.kind, LineKind::Blank | LineKind::Comment);
    let is_last =
        lines[position..].iter().find(|item| is_content(item)).is_none_or(|next| next.kind == LineKind::Header);
    let previous = lines[..position].iter().rposition(is_content);
    if let Some(header) = previous.filter(|&previous| is_last && lines[previous].kind == LineKind::Header) {
        lines.remove(header);
    }
}

/// Returns the line at `position`, preceded by the comments directly above it.
fn with_comments(lines: &[ConfigLine], position: usize) -> &[ConfigLine] {
    let comments = lines[..position].iter().rev().take_while(|item| item.kind == LineKind::Comment).count();
    &lines[position - comments..=position]
}

/// Adds a setting from `source` to the end of its section, and creates the section if it is missing.
fn insert(dialect: Dialect, lines: &mut Vec<ConfigLine>, source: &[ConfigLine], position: usize) {
    let section = &source[position].section;
    let is_in_section =
        |item: &ConfigLine| item.section == *section && !matches!(item.kind, LineKind::Blank | LineKind::Comment);
    let header = source[..position].iter().rposition(|item| item.kind == LineKind::Header);
    let mut new = with_comments(source, position).to_vec();
    let insert_at = match (lines.iter().rposition(is_in_section), header) {
        (Some(last), _) => {
            if let Some(setting) = new.last_mut().filter(|_| lines[last].kind != LineKind::Header) {
                setting.bytes = indented_like(dialect, &setting.bytes, &lines[last].bytes);
            }
            last + 1
        }
        (None, None) => lines.iter().position(|item| item.kind == LineKind::Header).unwrap_or(lines.len()),
        (None, Some(header)) => {
            new.splice(..0, with_comments(source, header).iter().cloned());
            // A file that git includes after this setting must still override it.
            let overrides = |item: &ConfigLine| {
                item.section.starts_with("include")
                    && source[position..].iter().any(|later| later.section == item.section)
            };
            lines.iter().position(overrides).unwrap_or(lines.len())
        }
    };
    lines.splice(insert_at..insert_at, new);
}
