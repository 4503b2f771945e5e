//! Prints a unified diff whose content is hostile. No byte of it can move the cursor or reach the terminal's settings.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use anstyle::{AnsiColor, Style};
use boxhome_fs::{escape, sanitize};

const MAX_KEPT_BYTES: usize = 8 << 20;

/// Escapes a diff, and colours it if asked to. The last line is passed on only once it has its newline.
pub struct DiffPrinter<W: Write> {
    to: W,
    has_colour: bool,
    /// Whether the current line is in a hunk, where `---` is a removed line and no header.
    is_in_hunk: bool,
    line: Vec<u8>,
}

/// Returns a printer for standard output, in colour where that is wanted.
pub fn to_stdout() -> DiffPrinter<impl Write + Send> {
    let has_colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    DiffPrinter::new(io::BufWriter::new(io::stdout()), has_colour)
}

impl<W: Write> DiffPrinter<W> {
    pub fn new(to: W, has_colour: bool) -> Self {
        Self { to, has_colour, is_in_hunk: false, line: Vec::new() }
    }

    fn print_line(&mut self) -> io::Result<()> {
        let line = std::mem::take(&mut self.line);
        // A carriage return right before the newline hides nothing, and a patch of such a file needs it.
        let (text, end) = line.strip_suffix(b"\r\n").map_or((&line[..line.len() - 1], "\n"), |text| (text, "\r\n"));
        self.is_in_hunk = text.starts_with(b"@@") || (self.is_in_hunk && !text.starts_with(b"diff "));
        let style = match text.first() {
            _ if !self.has_colour => Style::new(),
            _ if !self.is_in_hunk => Style::new().bold(),
            Some(b'@') => AnsiColor::Cyan.on_default(),
            Some(b'+') => AnsiColor::Green.on_default(),
            Some(b'-') => AnsiColor::Red.on_default(),
            _ => Style::new(),
        };
        let parts: Vec<_> = text.split(|&byte| byte == b'\t').map(printable).collect();
        write!(self.to, "{style}{}{style:#}{end}", parts.join("\t"))
    }
}

impl DiffPrinter<DiffText> {
    pub fn into_text(self) -> String {
        let cut =
            if self.to.is_cut { "[the diff is cut here; `boxhome status BOX --diff` prints all of it]\n" } else { "" };
        let whole_lines = self.to.bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        String::from_utf8_lossy(&self.to.bytes[..whole_lines]).into_owned() + cut
    }
}

/// A diff that is kept for a report. What comes past the limit is dropped, since a box decides how long it is.
#[derive(Default)]
pub struct DiffText {
    bytes: Vec<u8>,
    is_cut: bool,
}

impl Write for DiffText {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_cut |= self.bytes.len() + bytes.len() > MAX_KEPT_BYTES;
        if !self.is_cut {
            self.bytes.extend(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Escapes control characters and what is not UTF-8. A backslash stays as it is, unlike in a name.
fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text += &escape(OsStr::from_bytes(chunk.invalid()));
    }
    sanitize(&mut text);
    text
}

impl<W: Write> Write for DiffPrinter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(part);
            if part.ends_with(b"\n") {
                self.print_line()?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(diff: &[u8], has_colour: bool) -> String {
        let mut printer = DiffPrinter::new(Vec::new(), has_colour);
        // A character may be split between two writes.
        diff.chunks(1).for_each(|byte| printer.write_all(byte).unwrap());
        String::from_utf8(printer.to).unwrap()
    }

    #[test]
    fn ordinary_text_is_unchanged_and_nothing_else_is_left_for_a_terminal_to_obey() {
        let ordinary = "--- a/é\n+++ b/é\n@@ -1 +1 @@\n-\ta\\n\r\n+😀\n";
        assert_eq!(printed(ordinary.as_bytes(), false), ordinary);
        assert_eq!(
            printed(b"+\x1b]52;c;x\x07 evil\rfine \x9b2J \xc2\x9b \xe2\x80\xae \x08\n", false),
            "+\\x1b]52;c;x\\x07 evil\\rfine \\x9b2J \\xc2\\x9b \\xe2\\x80\\xae \\x08\n"
        );
    }

    #[test]
    fn a_removed_line_that_looks_like_a_header_is_coloured_as_removed() {
        let lines = printed(b"--- a\n@@ -1 +0,0 @@\n--- a\ndiff --git b b\n", true);
        let styles: Vec<_> = lines.lines().map(|line| line.split('m').next().unwrap()).collect();
        assert_eq!(styles, ["\x1b[1", "\x1b[36", "\x1b[31", "\x1b[1"]);
    }
}
