//! Hides the here-documents that the Containerfile parser does not recognize. It knows one only as the first word of
//! `RUN`, and would parse the body of any other, as in `RUN cat <<EOF`, as instructions.

use std::ops::Range;

use parse_dockerfile::{Command, Instruction};

/// Replaces such here-documents with spaces, so that everything else keeps its offset and line number.
pub fn blank_unknown(text: &mut String, max_instructions: usize) {
    let mut done = 0;
    while let Some((index, lines)) = first_unknown(text, done..max_instructions) {
        let blank: String = text[lines.clone()].bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }).collect();
        text.replace_range(lines, &blank);
        done = index + 1;
    }
}

fn first_unknown(text: &str, among: Range<usize>) -> Option<(usize, Range<usize>)> {
    let instructions = parse_dockerfile::parse_iter(text).ok()?.map_while(Result::ok).enumerate();
    instructions.take(among.end).skip(among.start).find_map(|(index, instruction)| {
        let Instruction::Run(run) = instruction else { return None };
        let Command::Shell(command) = &run.arguments else { return None };
        let known = run.here_docs.last().map_or(command.span.end, |document| document.span.end);
        let start = known + text.get(known..)?.find('\n')?;
        let mut ends = delimiters(command.value).peekable();
        let mut end = start;
        for line in text[start..].split_inclusive('\n') {
            ends.next_if_eq(&line.trim());
            end += line.len();
            if ends.peek().is_none() {
                return (end > start + 1).then_some((index, start..end));
            }
        }
        None
    })
}

/// Returns the delimiter of each here-document in a command: `<<END`, `<<-'END'`, `<< END` or `3<<END`.
fn delimiters(command: &str) -> impl Iterator<Item = &str> {
    let mut words = command.split_whitespace();
    std::iter::from_fn(move || {
        let is_opening = |rest: &&str| !rest.starts_with('<');
        let rest =
            words.find_map(|word| word.trim_start_matches(char::is_numeric).strip_prefix("<<").filter(is_opening));
        let name = Some(rest?.trim_start_matches('-')).filter(|name| !name.is_empty()).or_else(|| words.next())?;
        Some(name.trim_matches(['\'', '"']))
    })
}
