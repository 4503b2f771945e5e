//! Which values of `--rsh`, `--adapter`, `--helper` and `--config` may be remembered, and used again.
//!
//! A later command runs or obeys them without the user typing them. So each must mean the same in every directory, and
//! name no file that a box, the repository or another user can change. It must not hold a secret either.

use std::path::Path;

use boxhome_agents::seed::has_secret;
use boxhome_copy::Endpoint;
use boxhome_fs::access::Resolved;
use boxhome_fs::{AbsPath, FileKind, Inode, escape};

/// Judges the options of one project. Each error completes the sentence "it is not remembered, since …".
pub struct OptionJudge<'a> {
    pub endpoint: &'a Endpoint<'a>,
    /// The project's directory, with every symlink resolved.
    pub project: &'a AbsPath,
}

impl OptionJudge<'_> {
    /// Returns a command line as it is to be stored, with its relative paths made absolute.
    pub fn pin_command(&self, line: &str) -> Result<String, String> {
        let mut words = shlex::split(line).unwrap_or_default();
        if has_secret(line) {
            return Err("it seems to hold a secret".into());
        }
        for word in &mut words {
            let absolute = self.absolute(word).filter(|path| word.contains('/') && path.exists());
            if let Some(path) = absolute.as_deref().and_then(Path::to_str) {
                *word = path.into();
            }
        }
        // A program without a slash is looked up on PATH, whatever the working directory has.
        for piece in words.iter().skip(1).flat_map(|word| pieces(word)).filter(|piece| !piece.starts_with('/')) {
            let Some(path) = self.absolute(piece) else { continue };
            if path.is_file() || (piece.contains('/') && path.exists()) {
                self.check_file(&path)?;
                return Err(format!("it names {} by a relative path", escape(piece)));
            }
        }
        let line = shlex::try_join(words.iter().map(String::as_str)).map_err(|error| error.to_string())?;
        self.check_command(&line).map(|()| line)
    }

    /// Returns the absolute path of a program. One without a slash is looked up on `PATH`.
    pub fn pin_program(&self, program: &Path) -> Result<AbsPath, String> {
        let Some(name) = program.to_str().filter(|name| !name.contains('/')) else { return self.pin_file(program) };
        let found = self.endpoint.find_program(name, Some(self.project));
        self.pin_file(&found.ok_or_else(|| format!("{} is not on PATH outside the project", escape(name)))?.path)
    }

    pub fn pin_file(&self, file: &Path) -> Result<AbsPath, String> {
        let path = self.endpoint.environment.absolute(file).map_err(|error| error.message)?;
        self.check_file(&path).map(|()| path)
    }

    /// Checks the program of a stored command line, and each absolute path in it.
    pub fn check_command(&self, line: &str) -> Result<(), String> {
        let words = shlex::split(line).unwrap_or_default();
        let on_path = words.first().filter(|name| !name.contains('/'));
        let program = on_path.and_then(|name| self.endpoint.find_program(name, Some(self.project)));
        let named = words.iter().flat_map(|word| pieces(word)).map(Path::new);
        let paths = named.chain(program.iter().map(|program| program.path.as_path()));
        paths.filter_map(AbsPath::new).try_for_each(|path| self.check_file(&path))
    }

    /// Fails if the path leads through the project, or to a file that someone besides the caller and root can change.
    pub fn check_file(&self, path: &AbsPath) -> Result<(), String> {
        if self.endpoint.resolve(path).iter().any(|step| step.starts_with(self.project)) {
            return Err(format!("{path} is in the project, where a box or a commit can change it"));
        }
        let Ok(resolved) = Resolved::resolve(self.endpoint.view, path) else { return Ok(()) };
        let open_step = resolved.steps.iter().position(|step| self.others_can_write(&step.inode));
        match open_step.filter(|_| resolved.is(FileKind::File)) {
            Some(step) => Err(format!("another user can change {}", resolved.path_of(step))),
            None => Ok(()),
        }
    }

    fn others_can_write(&self, inode: &Inode) -> bool {
        let caller = &self.endpoint.contract.user.ids;
        if !inode.uid.is_root() && inode.uid != caller.uid {
            return true;
        }
        // Many systems give each user a group of its own, and a umask that lets that group write.
        let is_own_group = inode.gid.0 == 0 || caller.is_in(inode.gid);
        let writers = if is_own_group { 0o002 } else { 0o022 };
        let is_sticky_dir = inode.is_dir() && inode.is_sticky();
        inode.kind != FileKind::Symlink && !is_sticky_dir && inode.mode & writers != 0
    }

    fn absolute(&self, word: &str) -> Option<AbsPath> {
        self.endpoint.environment.absolute(word.as_ref()).ok()
    }
}

/// Yields each part of a word that could be a path: the word, the value of an option, or a word of a script in it.
fn pieces(word: &str) -> impl Iterator<Item = &str> {
    let after_short_option = word.strip_prefix('-').and_then(|rest| rest.get(1..));
    let in_script = word.split(|c: char| c.is_whitespace() || "=:;,&|()<>`'\"".contains(c));
    let value = word.split_once('=').map(|(_, value)| value);
    [word].into_iter().chain(value).chain(after_short_option).chain(in_script).filter(|piece| !piece.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_told_from_the_place_of_one() {
        for line in [
            "sshpass -p hunter2 ssh",
            "kubectl --token=abc",
            "kubectl --token abc",
            "env API_KEY=abc enter",
            "docker exec --env=GH_TOKEN=abc",
            "sh -c 'PASSWORD=hunter2 enter \"$@\"' sh",
            "enter --server https://me:pw@host",
            "enter -H 'Authorization: Bearer abc'",
        ] {
            assert!(has_secret(line), "{line}");
        }
        for line in [
            "ssh -p 2222 -i /home/me/key -o PasswordAuthentication=no -o StrictHostKeyChecking=no",
            "sshpass -f /home/me/password ssh",
            "kubectl --client-key=/home/me/key --context test",
            "docker -H ssh://me@host:22",
            "sh -c 'enter --token \"$TOKEN\" \"$@\"' sh",
        ] {
            assert!(!has_secret(line), "{line}");
        }
    }
}
