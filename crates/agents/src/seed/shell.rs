//! Finds the simple commands in a shell line or script, well enough to tell which programs and files it needs. Nothing
//! is expanded or run.

use std::iter::Peekable;
use std::mem;
use std::str::Chars;

/// Words after which a command starts.
const PREFIXES: [&str; 16] = [
    "if", "then", "else", "elif", "while", "until", "do", "!", "{", "time", "exec", "nohup", "env", "builtin", "nice",
    "timeout",
];
/// Words that show that some commands of a script may never run.
const BRANCHES: [&str; 9] = ["if", "case", "while", "until", "for", "function", "test", "[", "[["];
/// Commands that ask whether a program exists.
const LOOKUPS: [&str; 4] = ["command", "which", "type", "hash"];
#[rustfmt::skip]
const BUILTINS: [&str; 44] = [
    ":", "[", "[[", "}", "alias", "break", "case", "continue", "declare", "disown", "done", "echo", "esac", "eval",
    "exit", "export", "false", "fi", "for", "function", "getopts", "kill", "let", "local", "mapfile", "popd", "printf",
    "pushd", "pwd", "read", "readarray", "readonly", "return", "set", "shift", "shopt", "test", "trap", "true",
    "typeset", "ulimit", "umask", "unset", "wait",
];

/// The commands of a shell line or script.
#[derive(Debug, Default)]
pub struct ShellScript {
    /// The words of each command that runs a program, without quotes, assignments and redirections.
    pub commands: Vec<Vec<String>>,
    /// Whether it has conditions or functions, so that a command in it may be dead code or no program at all.
    pub has_branches: bool,
}

/// A command that is being read. A substitution interrupts it.
#[derive(Default)]
struct OpenCommand {
    words: Vec<String>,
    word: Option<String>,
    in_double_quotes: bool,
    /// Whether the next word is the target of a redirection.
    is_redirected: bool,
}

struct ShellReader<'a> {
    rest: Peekable<Chars<'a>>,
    open: OpenCommand,
    /// The interrupted commands, each with the character that resumes it.
    outer: Vec<(OpenCommand, char)>,
    done: Vec<Vec<String>>,
    /// How many commands were done at the start of this line or branch of a `case`.
    line_start: usize,
    /// The word that ends the here-document which begins after this line.
    here_document: Option<String>,
    functions: Vec<String>,
}

pub fn parse(text: &str) -> ShellScript {
    let mut reader = ShellReader {
        rest: text.chars().peekable(),
        open: OpenCommand::default(),
        outer: Vec::new(),
        done: Vec::new(),
        line_start: 0,
        here_document: None,
        functions: Vec::new(),
    };
    while let Some(next) = reader.rest.next() {
        reader.read(next);
    }
    reader.end_command();

    let (mut script, mut optional) = (ShellScript::default(), reader.functions);
    script.has_branches = !optional.is_empty() || text.contains("((");
    let done: Vec<_> = reader.done.into_iter().filter(|words| !words.is_empty()).collect();
    for (index, words) in done.iter().enumerate() {
        let is_assignment = |word: &str| word.split_once('=').is_some_and(|(name, _)| !name.contains('/'));
        let is_duration = |word: &str| words[0] == "timeout" && word.starts_with(|c: char| c.is_ascii_digit());
        let is_prefix = |word: &&String| PREFIXES.contains(&&word[..]) || is_assignment(word) || is_duration(word);
        let start = words.iter().take_while(is_prefix).count();
        // A script that gives up without a program needs that program.
        let gives_up = || done[index + 1..].iter().take(2).any(|next| next.iter().take(2).any(|word| word == "exit"));
        script.has_branches |= words.iter().take(start + 1).any(|word| BRANCHES.contains(&&word[..]));
        match words.get(start).map(String::as_str) {
            Some("command") if words.get(start + 1).is_some_and(|word| !word.starts_with('-')) => {
                script.commands.push(words[start + 1..].into())
            }
            Some(first) if (LOOKUPS.contains(&first) && !gives_up()) || first == "function" => {
                optional.extend_from_slice(&words[start..])
            }
            Some(first) if !BUILTINS.contains(&first) && !LOOKUPS.contains(&first) && !first.starts_with('-') => {
                script.commands.push(words[start..].into())
            }
            _ => {}
        }
    }
    script.commands.retain(|words| !optional.contains(&words[0]));
    script
}

impl ShellReader<'_> {
    fn read(&mut self, next: char) {
        match next {
            '\\' => match self.rest.next() {
                Some('\n') | None => {}
                Some(escaped) => self.word().push(escaped),
            },
            '"' => {
                self.word();
                self.open.in_double_quotes ^= true;
            }
            '$' if self.rest.next_if_eq(&'(').is_some() => self.begin_substitution(')'),
            '$' if self.rest.peek() == Some(&'{') => {
                let parameter = self.take_until("}");
                self.word().push_str(&format!("${parameter}}}"));
            }
            '`' | ')' if !self.open.in_double_quotes && self.outer.last().is_some_and(|(_, end)| *end == next) => {
                self.end_command();
                self.open = self.outer.pop().unwrap_or_default().0;
            }
            '`' => self.begin_substitution('`'),
            _ if self.open.in_double_quotes => self.word().push(next),
            _ => self.read_unquoted(next),
        }
    }

    fn read_unquoted(&mut self, next: char) {
        match next {
            '\'' => {
                let quoted = self.take_until("'");
                self.word().push_str(&quoted);
            }
            '#' if self.open.word.is_none() => while self.rest.next_if(|&next| next != '\n').is_some() {},
            ' ' | '\t' | '\r' => self.end_word(),
            '<' | '>' => self.begin_redirection(next),
            '\n' | ';' => {
                self.end_command();
                self.line_start = self.done.len();
                if let Some(end) = self.here_document.take_if(|_| next == '\n') {
                    while self.rest.peek().is_some() && self.take_until("\n").trim() != end {}
                }
            }
            '&' | '|' => self.end_command(),
            // An array, a function's definition, or a subshell.
            '(' if self.open.word.as_ref().is_some_and(|word| word.ends_with('=')) => drop(self.take_until(")")),
            '(' if self.rest.next_if_eq(&')').is_some() => {
                self.end_word();
                self.functions.extend(mem::take(&mut self.open.words).pop());
            }
            '(' => self.begin_substitution(')'),
            // Without an opening one, a parenthesis ends the patterns of a `case`, which are no commands.
            ')' => {
                self.end_command();
                self.done.truncate(self.line_start);
                self.done.push(vec!["case".into()]);
            }
            _ => self.word().push(next),
        }
    }

    fn word(&mut self) -> &mut String {
        self.open.word.get_or_insert_default()
    }

    /// Reads up to and including `end`, and returns the text before it.
    fn take_until(&mut self, end: &str) -> String {
        let mut taken = String::new();
        for next in self.rest.by_ref() {
            taken.push(next);
            if let Some(before) = taken.strip_suffix(end) {
                return before.into();
            }
        }
        taken
    }

    fn begin_substitution(&mut self, end: char) {
        self.word().push_str("$()");
        self.outer.push((mem::take(&mut self.open), end));
    }

    fn begin_redirection(&mut self, first: char) {
        self.open.word.take_if(|word| word.bytes().all(|byte| byte.is_ascii_digit()));
        self.end_word();
        let mut operator = String::from(first);
        operator.extend(std::iter::from_fn(|| self.rest.next_if(|next| "<>&|".contains(*next))));
        self.here_document = self.here_document.take().or((operator == "<<").then(String::new));
        self.open.is_redirected = true;
    }

    fn end_word(&mut self) {
        let Some(word) = self.open.word.take() else { return };
        if mem::take(&mut self.open.is_redirected) {
            if let Some(end) = self.here_document.as_mut().filter(|end| end.is_empty()) {
                *end = word.trim_start_matches('-').into();
            }
            return;
        }
        // Within a test, `|` and parentheses belong to patterns.
        if word == "[[" {
            self.take_until("]]");
        }
        self.open.words.push(word);
    }

    fn end_command(&mut self) {
        self.end_word();
        self.done.push(mem::take(&mut self.open.words));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(text: &str) -> String {
        parse(text).commands.iter().map(|words| words.join(",")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_line_gives_its_programs_with_their_arguments() {
        let cases = [
            (r#"A=1 env B=2 '/my dir/a' "$HOME"/b\ c 2>&1 >> /log | d && exit 2"#, "/my dir/a,$HOME/b c d"),
            (r#"x="$(jq -r ".a" < f)"; (cd /a; `b` c) # d"#, "jq,-r,.a cd,/a b $(),c $()"),
            ("command -v a >/dev/null && a || command b ${C:-d;e}", "b,${C:-d;e}"),
            ("command -v a || exit 0; timeout 5s a", "a"),
            ("echo 'unclosed", ""),
        ];
        for (text, expected) in cases {
            assert_eq!(commands(text), expected, "{text}");
            assert!(!parse(text).has_branches, "{text}");
        }
    }

    #[test]
    fn patterns_arrays_functions_and_here_documents_are_no_programs() {
        let script = "#!/bin/bash\r\nban=(docker kubectl)\nsay() { a; }\ncat <<-'END'\nopen it\n\tEND\n\
            if [[ $1 =~ (curl|wget) ]]; then say; fi\ncase $1 in\n  ssh|scp) b ;;\n  *) c\nesac\n";
        assert_eq!(commands(script), "a cat b c");
        assert!(parse(script).has_branches);
    }
}
