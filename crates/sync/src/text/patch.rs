//! Writes the change to one path as a unified diff in git's format.

use std::io::{self, Write};
use std::ops::Range;

use boxhome_fs::RelPath;
use gix_imara_diff::{Hunk, InternedInput, Token};

use super::lines::compare;
use crate::messages::PathState;

const CONTEXT_LINES: u32 = 3;

/// One side of a diff: a file or a symlink.
#[derive(Clone, Copy)]
pub struct PatchSide<'p> {
    pub state: &'p PathState,
    /// The content, unless it is binary, too large or not at hand.
    pub text: Option<&'p [u8]>,
}

impl PatchSide<'_> {
    fn is_symlink(self) -> bool {
        matches!(self.state, PathState::Symlink(_))
    }

    fn mode(self) -> &'static str {
        match self.state {
            PathState::Symlink(_) => "120000",
            state if state.is_executable() => "100755",
            _ => "100644",
        }
    }
}

pub fn write(
    to: &mut dyn Write,
    path: &RelPath,
    old: Option<PatchSide<'_>>,
    new: Option<PatchSide<'_>>,
) -> io::Result<()> {
    if old.zip(new).is_some_and(|(old, new)| old.is_symlink() != new.is_symlink()) {
        write(to, path, old, None)?;
        return write(to, path, None, new);
    }
    let (old_name, new_name) = (quoted_name("a/", path), quoted_name("b/", path));
    writeln!(to, "diff --git {old_name} {new_name}")?;
    match (old.map(PatchSide::mode), new.map(PatchSide::mode)) {
        (None, Some(mode)) => writeln!(to, "new file mode {mode}")?,
        (Some(mode), None) => writeln!(to, "deleted file mode {mode}")?,
        (Some(old), Some(new)) if old != new => writeln!(to, "old mode {old}\nnew mode {new}")?,
        _ => {}
    }
    if old.zip(new).is_some_and(|(old, new)| old.state.has_same_content(new.state)) {
        return Ok(());
    }
    let old_name = if old.is_some() { &old_name } else { "/dev/null" };
    let new_name = if new.is_some() { &new_name } else { "/dev/null" };
    let [old_text, new_text] = [old, new].map(|side| side.map_or(Some(&b""[..]), |side| side.text));
    let Some((input, mut diff)) = old_text.zip(new_text).and_then(|(old, new)| compare(old, new)) else {
        return writeln!(to, "Binary files {old_name} and {new_name} differ");
    };
    diff.postprocess_lines(&input);
    let hunks: Vec<_> = diff.hunks().collect();
    if hunks.is_empty() {
        return Ok(());
    }
    // The tab tells patch(1) where a name with a space ends.
    let ending = |name: &str| if name.contains(' ') { "\t" } else { "" };
    writeln!(to, "--- {old_name}{}\n+++ {new_name}{}", ending(old_name), ending(new_name))?;
    let shares_context = |one: &Hunk, next: &Hunk| next.before.start - one.before.end <= 2 * CONTEXT_LINES;
    hunks.chunk_by(shares_context).try_for_each(|group| write_group(to, &input, group))
}

/// Writes hunks that are close enough to share one heading.
fn write_group(to: &mut dyn Write, input: &InternedInput<&[u8]>, group: &[Hunk]) -> io::Result<()> {
    let (Some(first), Some(last)) = (group.first(), group.last()) else { return Ok(()) };
    let leading = first.before.start.min(CONTEXT_LINES);
    let trailing = (input.before.len() as u32 - last.before.end).min(CONTEXT_LINES);
    let old = first.before.start - leading..last.before.end + trailing;
    let new = first.after.start - leading..last.after.end + trailing;
    writeln!(to, "@@ -{} +{} @@", line_range(&old), line_range(&new))?;
    let mut write_lines = |sign: &[u8], tokens: &[Token], range: Range<u32>| {
        tokens[range.start as usize..range.end as usize].iter().try_for_each(|&token| {
            let line = input.interner[token];
            let ending: &[u8] = if line.ends_with(b"\n") { b"" } else { b"\n\\ No newline at end of file\n" };
            [sign, line, ending].iter().try_for_each(|part| to.write_all(part))
        })
    };
    let mut done = old.start;
    for hunk in group {
        write_lines(b" ", &input.before, done..hunk.before.start)?;
        write_lines(b"-", &input.before, hunk.before.clone())?;
        write_lines(b"+", &input.after, hunk.after.clone())?;
        done = hunk.before.end;
    }
    write_lines(b" ", &input.before, done..old.end)
}

fn line_range(range: &Range<u32>) -> String {
    match range.len() {
        0 => format!("{},0", range.start),
        1 => (range.start + 1).to_string(),
        length => format!("{},{length}", range.start + 1),
    }
}

/// Returns a path after `prefix`, in C's quotes if it has a byte that is not plain ASCII.
fn quoted_name(prefix: &str, path: &RelPath) -> String {
    let spell = |&byte: &u8| match byte {
        b'"' | b'\\' | b'\t' | b'\n' | b'\r' => byte.escape_ascii().to_string(),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    let name: String = path.as_bytes().iter().map(spell).collect();
    if name.contains('\\') { format!("\"{prefix}{name}\"") } else { format!("{prefix}{name}") }
}
