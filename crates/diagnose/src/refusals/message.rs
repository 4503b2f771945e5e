//! Finds refusals in a program's output, with the paths that they name. Nothing here touches the disk.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use libc::{EACCES, EPERM, EROFS};

use self::Attempt::*;

/// A longer line is data, such as minified code, and no message.
const MAX_LINE_BYTES: usize = 4096;
const MAX_PATH_BYTES: usize = 1024;
/// How many lines above "Caused by:" and its reason are searched for the path.
const MAX_CONTEXT_LINES: usize = 4;

/// What a message says that its program tried to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    Unstated,
    Read,
    Enter,
    Write,
    MakeDir,
    Remove,
    Rename,
    Chmod,
    Chown,
    SetTimes,
    Execute,
    Connect,
    WriteDatabase,
    AddGitObject,
    TrustRepository,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PrintedRefusal<'a> {
    pub line: &'a str,
    /// The error, or 0 if the program refused by a rule of its own.
    pub errno: i32,
    pub attempt: Attempt,
    /// The paths as the message spells them. There may be none.
    pub paths: Vec<&'a str>,
}

/// The words of a refusal, in lower case, with the error and the attempt that they imply.
const PHRASES: [(&str, i32, Attempt); 10] = [
    ("dubious ownership", 0, TrustRepository),
    ("insufficient permission for adding an object to repository database", EACCES, AddGitObject),
    ("attempt to write a readonly database", EACCES, WriteDatabase),
    ("unable to open database", EACCES, WriteDatabase),
    ("permission denied", EACCES, Unstated),
    ("operation not permitted", EPERM, Unstated),
    ("read-only file system", EROFS, Unstated),
    ("eacces", EACCES, Unstated),
    ("eperm", EPERM, Unstated),
    ("erofs", EROFS, Unstated),
];

/// A line with one of these is about a login, a server or the network, and not about a file of this machine.
const NOT_ABOUT_FILES: [&str; 12] = [
    "permission denied (publickey",
    "permission denied (password",
    "permission denied (keyboard",
    "permission denied (gssapi",
    "please try again",
    "remote: ",
    "http://",
    "https://",
    " 403",
    "bind: ",
    "socket: ",
    "listen ",
];

/// The words that show an attempt. The first row with a word of the message decides.
const VERBS: [(Attempt, &str); 11] = [
    (Chown, "ownership chown lchown fchown"),
    (Chmod, "permissions chmod fchmod"),
    (SetTimes, "times utime utimes chtimes"),
    (Rename, "rename move"),
    (Remove, "remove unlink unlinkat rmdir delete"),
    (MakeDir, "mkdir mkdtemp dir_s_mkdir"),
    (Enter, "cd chdir"),
    (Execute, "exec execute fork/exec spawn spawnsync env"),
    (Connect, "connect"),
    (Write, "create write writing touch lock append temporary output tee symlink link copyfile"),
    (Read, "read reading scandir stat lstat cat ls find grep rg du head tail wc"),
];

/// The first words of a description that ends in its path, as "cannot create" and Go's "open" do.
const LEADS: &str = "cannot can't could couldn't unable failed open openat mkdir remove unlinkat chmod stat lstat";
/// Words that stand where a message could have a path.
const NOT_PATHS: &str = "error fatal warning file directory dir";

/// Whether `word` is in a list that is separated by spaces.
pub fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

/// Whether a text has the words of a refusal anywhere. This is cheap, and is asked of an event before it is parsed.
pub fn may_hold_refusal(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    PHRASES.iter().any(|(phrase, ..)| lower.contains(phrase))
}

/// Returns the refusals in `output`, in order.
pub fn refusals(output: &str) -> impl Iterator<Item = PrintedRefusal<'_>> {
    let lines = output.split(['\n', '\r']).map(str::trim);
    let mut earlier: Vec<&str> = Vec::new();
    lines.filter(|line| !line.is_empty() && line.len() <= MAX_LINE_BYTES).filter_map(move |line| {
        let found = parse(line, &earlier);
        earlier.insert(0, line);
        earlier.truncate(MAX_CONTEXT_LINES);
        found
    })
}

/// Parses one line. `earlier` has the lines above it, the nearest first.
fn parse<'a>(line: &'a str, earlier: &[&'a str]) -> Option<PrintedRefusal<'a>> {
    let lower = line.to_ascii_lowercase();
    let (phrase, errno, implied) =
        PHRASES.iter().find_map(|&(phrase, errno, attempt)| Some((find_word(&lower, phrase)?, errno, attempt)))?;
    if let Some(socket) = socket_path(line) {
        return Some(PrintedRefusal { line, errno, attempt: Connect, paths: vec![socket] });
    }
    let (before, after) = (&line[..phrase.start], &line[phrase.end..]);
    // Source code and tests put the words in quotes of their own. So does Rust's debug form of an error.
    let is_rust_error = lower.contains("kind: permissiondenied");
    if before.ends_with(['"', '\'', '`']) && after.starts_with(['"', '\'', '`']) && !is_rust_error {
        return None;
    }
    let mut paths = quoted(line, &phrase);
    let is_in_a_name = |sign: &str| paths.iter().any(|path| !path.contains("://") && path.contains(sign));
    if NOT_ABOUT_FILES.iter().any(|sign| lower.contains(sign) && !is_in_a_name(sign)) {
        return None;
    }
    if paths.is_empty() {
        paths.extend(match implied {
            Unstated => unquoted(before, after),
            AddGitObject => Some(after.trim()),
            _ => None,
        });
    }
    let mut description = format!("{before} {after}");
    // Rust's programs name the path on one line, and the reason below "Caused by:".
    let has_context = lower.starts_with("caused by") || earlier.iter().any(|above| above.starts_with("Caused by"));
    if paths.is_empty()
        && has_context
        && let Some((above, path)) = earlier.iter().find_map(|above| Some((above, context_path(above)?)))
    {
        (description, paths) = (above.to_string(), vec![path]);
    }
    paths.retain(|path| !path.is_empty() && path.len() <= MAX_PATH_BYTES && !path.contains('\0'));
    let is_bare_error = is_rust_error
        || lower.contains("(os error ")
        || lower.contains("[errno ")
        || (before.ends_with(": ") && after.is_empty());
    if paths.is_empty() && implied != WriteDatabase && !is_bare_error {
        return None;
    }
    let attempt = if implied == Unstated { attempt(&description, &paths) } else { implied };
    Some(PrintedRefusal { line, errno, attempt, paths })
}

/// Finds `phrase` where it is not part of a longer word.
fn find_word(text: &str, phrase: &str) -> Option<Range<usize>> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut places = text.match_indices(phrase).map(|(start, _)| start..start + phrase.len());
    places.find(|place| !text[..place.start].ends_with(is_in_word) && !text[place.end..].starts_with(is_in_word))
}

/// Returns the socket in the message of a Go client, such as Docker's.
fn socket_path(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once("unix://").or_else(|| line.split_once("dial unix "))?;
    rest.split([' ', ':', '"']).next().filter(|path| path.starts_with('/') && path.len() <= MAX_PATH_BYTES)
}

/// Returns the quoted parts of a line, except one that overlaps `phrase`. An apostrophe in a word is no quote.
fn quoted<'a>(line: &'a str, phrase: &Range<usize>) -> Vec<&'a str> {
    let (mut found, mut next) = (Vec::new(), 0);
    for (start, opening) in line.char_indices() {
        let closing = match opening {
            _ if start < next || !(start == 0 || line[..start].ends_with([' ', '(', '='])) => continue,
            '\'' | '"' | '`' => opening,
            '‘' => '’',
            _ => continue,
        };
        let start = start + opening.len_utf8();
        let ends_quote = |&end: &usize| line[end + closing.len_utf8()..].chars().next().is_none_or(is_separator);
        let Some(end) = line[start..].match_indices(closing).map(|(at, _)| start + at).find(ends_quote) else { break };
        found.extend((end <= phrase.start || start >= phrase.end).then(|| &line[start..end]));
        next = end + closing.len_utf8();
    }
    found
}

/// Returns the name that a path with backslashes stands for, as Python, Rust and coreutils escape one.
pub fn unescaped(path: &str) -> Option<PathBuf> {
    // coreutils leaves its quotes for each escape, as in 'a'$'\n''b'.
    let text = path.contains('\\').then(|| path.replace("'$'", "").replace("''", ""))?;
    let (mut bytes, mut rest) = (Vec::new(), text.as_str());
    while let Some((plain, escape)) = rest.split_once('\\') {
        let (byte, length) = match *escape.as_bytes().first()? {
            b'n' => (b'\n', 1),
            b'r' => (b'\r', 1),
            b't' => (b'\t', 1),
            b'x' => (u8::from_str_radix(escape.get(1..3)?, 16).ok()?, 3),
            b'0'..=b'3' => (u8::from_str_radix(escape.get(..3)?, 8).ok()?, 3),
            byte => (byte, 1),
        };
        bytes.extend(plain.bytes().chain([byte]));
        rest = escape.get(length..)?;
    }
    bytes.extend(rest.bytes());
    (!bytes.contains(&0)).then(|| OsString::from_vec(bytes).into())
}

fn is_separator(c: char) -> bool {
    " :,.;)".contains(c)
}

/// Returns the path of a message without quotes, from the text on either side of its reason.
fn unquoted<'a>(before: &'a str, after: &'a str) -> Option<&'a str> {
    // zsh and Python put the path last.
    if let Some(path) = after.strip_prefix(": ") {
        return Some(from_full_path(path).unwrap_or(path));
    }
    let subject = before.strip_suffix(": ").or_else(|| before.strip_suffix(" ("));
    // tar says what it tried between the path and the reason.
    let subject = subject
        .map(|all| all.split_once(": Cannot ").filter(|_| all.starts_with("tar: ")).map_or(all, |(head, _)| head));
    let ahead = subject.and_then(|subject| match subject.rsplit_once(": ") {
        // Rust's messages often end in a noun, which is no file.
        Some((_, part)) => described_path(part).filter(|path| !after.contains("os error") || path.contains(['/', '.'])),
        // A single word at the start of a line is the program's name.
        None => described_path(subject).filter(|_| subject.contains(' ') && subject.contains(['/', '.'])),
    });
    let behind = || from_full_path(after).and_then(|path| path.split(" (").next());
    ahead.filter(|path| !path.eq_ignore_ascii_case("eacces")).or_else(behind)
}

/// Returns the path in a part such as "mkdir /a b", "cannot create a/b" or "a b".
fn described_path(part: &str) -> Option<&str> {
    let has_lead = part.split_once(' ').is_some_and(|(first, _)| is_among(first, LEADS));
    let path = from_full_path(part).or(if has_lead { part.rsplit(' ').next() } else { Some(part) })?;
    (!is_among(path, NOT_PATHS) && !path.starts_with('[')).then_some(path)
}

/// Returns the text from its first word that can only be the start of a path.
fn from_full_path(text: &str) -> Option<&str> {
    let starts = [0].into_iter().chain(text.match_indices(' ').map(|(at, _)| at + 1));
    starts.map(|start| &text[start..]).find(|rest| ["/", "./", "../"].iter().any(|lead| rest.starts_with(lead)))
}

fn context_path(line: &str) -> Option<&str> {
    quoted(line, &(0..0)).pop().or_else(|| from_full_path(line))
}

fn attempt(description: &str, paths: &[&str]) -> Attempt {
    let words = description.split(' ').map(|word| word.trim_matches(|c: char| is_separator(c) || "'\"`‘’".contains(c)));
    let words: Vec<_> = words.filter(|word| !paths.iter().any(|path| is_among(word, path))).collect();
    let has = |list: &str| words.iter().any(|word| is_among(word, list));
    match VERBS.iter().find(|(_, verbs)| has(verbs)) {
        Some((Write, _)) if has("create") && has("dir directory") => MakeDir,
        Some(&(attempt, _)) => attempt,
        None => Unstated,
    }
}
