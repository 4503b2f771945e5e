//! Checks that the programs which an image starts with can start.

use std::path::Path;

use boxhome_diagnose::checks::reach::{BrokenTool, ToolFollower};
use boxhome_diagnose::contract::host_context::container_login;
use boxhome_fs::AbsPath;

use super::auditor::Auditor;

/// Programs that execute their first operand, with the same `PATH`.
const INITS: [&str; 4] = ["catatonit", "dumb-init", "tini", "tini-static"];
const SHELLS: [&str; 4] = ["ash", "bash", "dash", "sh"];
const MAX_STARTED: usize = 4;

/// Returns the words that the first of `words` goes on to execute, if its command line shows that beyond doubt.
fn next_command<'a>(words: &[&'a str]) -> Option<Vec<&'a str>> {
    let (program, arguments) = words.split_first()?;
    let name = Path::new(program).file_name()?.to_str()?;
    let after_dashes = || Some(arguments[arguments.iter().position(|&word| word == "--")? + 1..].to_vec());
    match arguments {
        ["init", ..] if name == "boxhome" => after_dashes(),
        [first, ..] if INITS.contains(&name) && first.starts_with('-') => after_dashes(),
        _ if INITS.contains(&name) => Some(arguments.to_vec()),
        ["-c", script, ..] if SHELLS.contains(&name) => {
            let word = script.split_whitespace().find(|&word| word != "exec")?;
            // A bare name may be a builtin, and other characters may mean something to the shell.
            let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
            (is_plain && word.contains('/')).then(|| vec![word])
        }
        _ => None,
    }
}

impl Auditor<'_> {
    /// Returns the first program of the entrypoint and the command that cannot start.
    pub(super) fn broken_start(&self) -> Option<BrokenTool> {
        let (config, user) = (&self.image.config, &self.contract.user);
        let login = container_login(self.accounts, &config.user, &[]).ok();
        let mut account = login.as_ref().unwrap_or(user);
        let working_dir = config.working_dir.clone().unwrap_or_else(AbsPath::root);
        let words = config.entrypoint.iter().chain(&config.command).map(String::as_str);
        let mut words: Vec<_> = words.skip_while(|word| word.is_empty()).collect();
        for _ in 0..MAX_STARTED {
            let program = *words.first()?;
            let follower = ToolFollower::new(self.view, self.accounts, account, &self.contract.search_path).ok()?;
            if let Some(broken) = follower.check_start(program, &working_dir) {
                return Some(broken);
            }
            if Path::new(program).ends_with("boxhome") {
                account = user;
            }
            words = next_command(&words)?;
        }
        None
    }
}
