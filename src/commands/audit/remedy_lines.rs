//! Builds Containerfile lines, quoted so that a name chosen by the image cannot inject a command. The lines use only
//! commands that busybox has too.

use std::ffi::OsStr;

use boxhome_fs::{AbsPath, Accounts, is_printable};

/// Advice for a person, and the lines that carry it out.
pub type ImageRemedy = (String, RemedyLines);

#[derive(Clone, Default)]
pub struct RemedyLines {
    commands: Vec<String>,
    settings: Vec<String>,
    /// Set if a name cannot be written in a Containerfile. No lines are offered then, rather than half a remedy.
    is_unwritable: bool,
}

/// Returns whether a word needs no quoting for either a builder or a shell.
fn is_plain(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+:,@=".contains(c))
}

impl RemedyLines {
    /// Adds the command `words`, followed by `paths`. Adds nothing if there are no paths.
    pub fn run<'p>(self, words: &str, paths: impl IntoIterator<Item = &'p AbsPath>) -> Self {
        let paths: Vec<_> = paths.into_iter().map(|path| path.as_os_str()).collect();
        if paths.is_empty() { self } else { self.run_argv(words.split(' ').map(OsStr::new).chain(paths).collect()) }
    }

    pub fn run_argv(mut self, argv: Vec<&OsStr>) -> Self {
        self.is_unwritable |= !argv.iter().all(is_printable);
        let words: Vec<_> = argv.iter().map(|word| word.to_string_lossy()).collect();
        // The exec form needs no shell quoting. The shell form lets commands share a line, and so a layer.
        let is_shell = words.iter().all(|word| is_plain(word));
        match self.commands.last_mut().filter(|last| !last.starts_with("RUN [")) {
            Some(last) if is_shell => *last += &format!(" && {}", words.join(" ")),
            _ if is_shell => self.commands.push(format!("RUN {}", words.join(" "))),
            _ => self.commands.push(format!("RUN {}", serde_json::json!(words))),
        }
        self
    }

    pub fn env(mut self, name: &str, value: &OsStr) -> Self {
        self.is_unwritable |= !is_printable(value);
        let value = value.to_string_lossy();
        let quoted = || format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$"));
        self.settings.push(format!("ENV {name}={}", if is_plain(&value) { value.to_string() } else { quoted() }));
        self
    }

    pub fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    /// Returns the lines to append to the Containerfile. The commands run as root, and the image keeps its `user`.
    pub fn finish(self, user: &str, accounts: &Accounts) -> Vec<String> {
        let is_root = matches!(user, "" | "0" | "root" | "0:0" | "root:root");
        if self.is_unwritable || !(is_root || is_plain(user)) {
            return Vec::new();
        }
        let switch = |name: &str| (!is_root && self.has_commands()).then(|| format!("USER {name}"));
        let (before, after) = (switch(if accounts.by_name("root").is_some() { "root" } else { "0" }), switch(user));
        before.into_iter().chain(self.commands).chain(after).chain(self.settings).collect()
    }
}
