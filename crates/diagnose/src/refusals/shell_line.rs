//! What the words of a shell command say about its output. The command is only read, and nothing in it is expanded.

use std::mem;

use super::message::is_among;

/// Only this many characters of a command are read. The rest is usually a here-document.
const MAX_CHARACTERS: usize = 16 << 10;
/// The word that stands for any redirection of output.
const REDIRECT: &str = ">";

const VIEWERS: &str = "cat head tail less nl grep rg sed awk jq cut sort uniq wc echo printf ls cd true false exit";
const GIT_VIEWERS: &str = "log show diff grep blame";
const SHELLS: &str = "sh bash dash zsh (eval)";

pub struct ShellLine<'a> {
    text: &'a str,
    /// The words of each simple command, without the variables that are set before it.
    commands: Vec<Vec<String>>,
}

/// Returns the name with which a program starts its message, without its directory.
pub fn speaker(line: &str) -> &str {
    base_name(line.split(':').next().unwrap_or_default())
}

pub fn is_from_shell(line: &str) -> bool {
    is_among(speaker(line), SHELLS) || line.contains(": line ")
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl<'a> ShellLine<'a> {
    pub fn new(text: &'a str) -> Self {
        let (mut commands, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
        let (mut quote, mut previous) = (None, ' ');
        for c in text.chars().take(MAX_CHARACTERS).chain(['\n']) {
            let is_in_redirect = mem::replace(&mut previous, c) == '>';
            match (quote, c) {
                (Some(open), _) if c == open => quote = None,
                (None, '\'' | '"') => quote = Some(c),
                (None, '&' | '>') if is_in_redirect => {}
                (None, ' ' | '\t' | '>' | '\n' | ';' | '&' | '|' | '(' | ')') => {
                    let ended = mem::take(&mut word);
                    let is_variable = words.is_empty() && ended.contains('=');
                    words.extend((!ended.is_empty() && !is_variable).then_some(ended));
                    match c {
                        ' ' | '\t' => {}
                        '>' => words.push(REDIRECT.into()),
                        _ => commands.extend((!words.is_empty()).then(|| mem::take(&mut words))),
                    }
                }
                _ => word.push(c),
            }
        }
        Self { text, commands }
    }

    /// The arguments of all the commands.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.commands.iter().flat_map(|words| &words[1..]).map(String::as_str)
    }

    pub fn runs(&self, program: &str) -> bool {
        self.commands.iter().any(|words| base_name(&words[0]) == base_name(program))
    }

    fn words_after(&self, is_lead: impl Fn(&str) -> bool) -> Vec<&str> {
        let pairs = self.commands.iter().flat_map(|words| words.windows(2));
        pairs.filter(|pair| is_lead(&pair[0])).map(|pair| pair[1].as_str()).collect()
    }

    /// The directories that the command changes to, in order.
    pub fn directories(&self) -> Vec<&str> {
        self.words_after(|word| ["cd", "pushd", "-C"].contains(&word))
    }

    /// The files that the command redirects output to.
    pub fn written(&self) -> Vec<&str> {
        let mut targets = self.words_after(|word| word == REDIRECT);
        targets.retain(|target| !["1", "2", "/dev/null"].contains(target));
        targets
    }

    /// Whether the command runs a program on another machine or in a container, whose paths are not this box's.
    pub fn runs_elsewhere(&self) -> bool {
        let enters = |words: &Vec<String>| words.iter().take(3).any(|word| is_among(word, "run exec build logs"));
        let is_engine = |words: &Vec<String>| is_among(base_name(&words[0]), "docker podman kubectl");
        self.runs("ssh") || self.commands.iter().any(|words| is_engine(words) && enters(words))
    }

    /// Whether a line of the output is only text that the command showed, such as a log or source code.
    pub fn only_shows(&self, line: &str) -> bool {
        let is_viewer = |words: &Vec<String>| match base_name(&words[0]) {
            "git" => words.get(1).is_some_and(|verb| is_among(verb, GIT_VIEWERS)),
            program => is_among(program, VIEWERS),
        };
        let shell_opens_files = !self.written().is_empty() || self.runs("cd");
        let is_own_message = self.runs(speaker(line))
            || (is_from_shell(line) && shell_opens_files)
            || (self.runs("git") && is_among(speaker(line), "fatal error"));
        self.text.contains(line)
            || (!self.commands.is_empty() && self.commands.iter().all(is_viewer) && !is_own_message)
    }
}
