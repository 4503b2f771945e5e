//! The command line that runs a program in a box with the caller's terminal.

use crate::route::Route;
use crate::transport::{Transport, option};

impl Route {
    /// Whether the box's client can give a command a terminal.
    pub fn has_terminal(&self) -> bool {
        !matches!(self.transport, Transport::Prefix(_))
    }

    /// Returns the argv that runs `command` in the box with a terminal. Its words may be any text. Only an engine takes
    /// `user`.
    pub fn terminal_argv(&self, user: Option<&str>, command: &[String]) -> Option<Vec<String>> {
        let mut argv = self.client.clone();
        let mut add = |words: &[&str]| argv.extend(words.iter().map(|&word| word.into()));
        match &self.transport {
            Transport::Engine(name) => {
                add(&["exec", "--interactive", "--tty", "--workdir=/"]);
                argv.extend(user.and_then(|user| option("user", user)));
                argv.push(name.clone());
                argv.extend_from_slice(command);
            }
            Transport::Pod { namespace, name, container } => {
                add(&["exec", "--stdin", "--tty"]);
                argv.extend(option("namespace", namespace).into_iter().chain(option("container", container)));
                argv.extend([name.clone(), "--".into()]);
                argv.extend_from_slice(command);
            }
            // Whatever the configuration says, the box gets neither the user's keys nor the user's display.
            Transport::Ssh(host) => {
                add(&["-t", "-a", "-x", "-o", "RemoteCommand=none", &host.replace(['[', ']'], "")]);
                argv.push(command.iter().map(|word| quote_for_login(word)).collect::<Vec<_>>().join(" "));
            }
            Transport::Prefix(_) => return None,
        }
        Some(argv)
    }
}

/// Quotes a word for the login shell that sshd starts, which may be fish or csh as well as a POSIX shell. Inside single
/// quotes, fish still reads a backslash and csh an exclamation mark, so those are escaped outside the quotes.
fn quote_for_login(word: &str) -> String {
    if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-:".contains(&byte)) {
        return word.into();
    }
    let escaped = |c: char| if matches!(c, '\'' | '\\' | '!') { format!("'\\{c}'") } else { c.into() };
    format!("'{}'", word.chars().map(escaped).collect::<String>())
}
