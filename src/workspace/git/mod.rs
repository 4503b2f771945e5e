//! One repository of a workspace, and the one way in which git is run on it.

mod clone;
pub mod export;
pub mod import;
mod index;
mod lfs;
mod objects;
pub mod refs;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{fs, thread};

pub use self::index::Index;
use crate::access::trail;
use crate::model::entry::RelPath;
use crate::model::error::{Error, ErrorCode};
use crate::model::name::{AbsPath, defuse};
use crate::model::text;
use crate::transfer::site::Site;
use crate::wire::workspace::{Head, History, Oid, RefName};

/// Whatever a tree or a repository says, git starts no program.
const SETTINGS: [&str; 7] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "core.alternateRefsCommand=true",
    "submodule.recurse=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "commit.gpgSign=false",
];
/// A hook or an alias that started boxhome has set these for its own repository.
const INHERITED: [&str; 9] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_SHALLOW_FILE",
    "GIT_CONFIG",
];
const EMPTY: &str = "BOXHOME_EMPTY";

pub struct Repo<'a> {
    pub site: &'a Site<'a>,
    pub top: AbsPath,
    /// With `HEAD` and the index. In a linked worktree, all else is in `common`.
    pub own: AbsPath,
    pub common: AbsPath,
    pub history: History,
    pub index: Index,
    pub settings: Vec<Setting>,
    /// In a box, why git cannot be run on it.
    pub trouble: Option<String>,
}

/// What git says of a repository, besides its settings.
pub struct Contents {
    head: Head,
    refs: BTreeMap<RefName, Oid>,
    pub index: Index,
}

pub struct Setting {
    pub file: Option<AbsPath>,
    pub key: String,
    pub value: Vec<u8>,
}

/// One run of git, which can still be given more.
pub struct Run<'r> {
    pub command: Command,
    repo: &'r Repo<'r>,
    verb: String,
}

impl<'a> Repo<'a> {
    /// By its files alone. Nothing is known of its history yet.
    pub fn locate(site: &'a Site<'a>, top: &AbsPath, path: RelPath) -> Option<Self> {
        let pointed = |folder: &AbsPath, name, label: &[u8]| {
            let text = trail::read(site.view, &folder.join(name), 8192)?;
            Some(folder.join(OsStr::from_bytes(text.strip_prefix(label)?.trim_ascii())))
        };
        let real = |path: AbsPath| fs::canonicalize(path).ok().and_then(AbsPath::new);
        let own = real(pointed(top, ".git", b"gitdir:").unwrap_or_else(|| top.join(".git")))?;
        let common = real(pointed(&own, "commondir", b"").unwrap_or_else(|| own.clone()))?;
        let head = Head::Branch(RefName::parse(b"refs/heads/main")?);
        let (history, (index, settings)) = (History { path, head, refs: [].into(), index: None }, Default::default());
        own.join("HEAD").is_file().then(|| Self {
            site,
            top: top.clone(),
            own,
            common,
            history,
            index,
            settings,
            trouble: None,
        })
    }

    /// The repository that a folder lies in, with its settings if git gives them.
    pub fn around(site: &'a Site<'a>, folder: &AbsPath) -> Option<Self> {
        let mut above = std::iter::successors(folder.parent(), AbsPath::parent);
        let mut repo = above.find_map(|top| Self::locate(site, &top, RelPath::default()))?;
        repo.settings = repo.read_settings().unwrap_or_default();
        Some(repo)
    }

    pub fn read(self) -> Result<Self, Error> {
        let repo = self.with_settings()?;
        let contents = repo.contents();
        repo.with_contents(contents)
    }

    pub fn with_settings(self) -> Result<Self, Error> {
        match self.read_settings() {
            Ok(settings) => Ok(Self { settings, ..self }),
            Err(error) => self.troubled(error),
        }
    }

    pub fn contents(&self) -> Result<Contents, Error> {
        self.trouble.as_ref().map_or(Ok(()), |trouble| Err(ErrorCode::Io.because(trouble.clone())))?;
        let (head, refs) = refs::through_git(self)?;
        Ok(Contents { head, refs, index: Index::new(self.git(&["ls-files", "--stage", "-z"])?.output(b"")?) })
    }

    pub fn with_contents(self, contents: Result<Contents, Error>) -> Result<Self, Error> {
        match contents {
            Ok(Contents { head, refs, index }) => {
                Ok(Self { history: History { head, refs, index: Some(index.mark()), ..self.history }, index, ..self })
            }
            Err(error) => self.troubled(error).map(refs::from_files),
        }
    }

    /// The host needs git. A box that has none, or whose git fails, still has files to push to and to pull.
    fn troubled(self, error: Error) -> Result<Self, Error> {
        if self.site.is_host { Err(error) } else { Ok(Self { trouble: Some(error.message), ..self }) }
    }

    fn read_settings(&self) -> Result<Vec<Setting>, Error> {
        let listed = self.git(&["config", "--list", "--show-origin", "-z"])?.output(b"")?;
        let fields: Vec<_> = listed.split(|&byte| byte == 0).collect();
        let setting = |pair: &[&[u8]]| {
            let mut halves = pair[1].splitn(2, |&byte| byte == b'\n');
            let key = String::from_utf8_lossy(halves.next().unwrap_or_default()).into();
            let file = pair[0].strip_prefix(b"file:").map(|path| self.top.join(OsStr::from_bytes(path)));
            Setting { file, key, value: halves.next().unwrap_or(b"true").into() }
        };
        let is_ours = |one: &Setting| {
            let line = [one.key.as_bytes(), b"=", &one.value].concat();
            one.file.is_none() && SETTINGS.iter().any(|ours| ours.as_bytes().eq_ignore_ascii_case(&line))
        };
        Ok(fields.chunks_exact(2).map(setting).filter(|setting| !is_ours(setting)).collect())
    }

    /// `key` is in lower case, but for a subsection.
    pub fn setting(&self, key: &str) -> Option<&[u8]> {
        self.settings.iter().rfind(|setting| setting.key == key).map(|setting| &setting.value[..])
    }

    /// A path as git reads it in a setting.
    pub fn path_in(&self, folder: &AbsPath, value: &[u8]) -> AbsPath {
        let in_home = self.site.home.as_ref().zip(value.strip_prefix(b"~/"));
        let (folder, rest) = in_home.unwrap_or((folder, value));
        folder.join(OsStr::from_bytes(rest))
    }

    pub fn shallow(&self) -> Vec<Oid> {
        lines(&trail::read(self.site.view, &self.common.join("shallow"), 4 << 20).unwrap_or_default())
    }

    /// With every filter, and every hook that a setting defines, turned off: the box's attributes could choose one.
    pub fn git(&self, arguments: &[&str]) -> Result<Run<'_>, Error> {
        self.git_also([], arguments)
    }

    fn git_also(&self, options: impl IntoIterator<Item = String>, arguments: &[&str]) -> Result<Run<'_>, Error> {
        let starts_a_program = |key: &&String| key.starts_with("filter.") || key.starts_with("hook.");
        let off = |key: &String| match key.strip_prefix("hook.").and_then(|rest| rest.rsplit_once('.')) {
            Some((hook, _)) => format!("--config-env=hook.{hook}.enabled={EMPTY}"),
            None => format!("--config-env={key}={EMPTY}"),
        };
        let keys = self.settings.iter().map(|setting| &setting.key);
        self.git_with(keys.filter(starts_a_program).map(off).chain(options).collect(), arguments)
    }

    /// Only a box may go without the options that [`Self::git`] gives.
    pub fn git_with(&self, options: Vec<String>, arguments: &[&str]) -> Result<Run<'_>, Error> {
        let side = if self.site.is_host { "here" } else { "in the box" };
        let missing = || {
            ErrorCode::Io.because(format!("{} is a repository, and git is not on PATH {side}; install it", self.top))
        };
        let mut command = self.site.command("git").ok_or_else(missing)?;
        for variable in INHERITED {
            command.env_remove(variable);
        }
        // Nor does it reach the network, whichever protocols the user's settings allow.
        let fixed = [
            (EMPTY, ""),
            ("GIT_ALLOW_PROTOCOL", "none"),
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_OPTIONAL_LOCKS", "0"),
        ];
        command.envs(fixed).stdout(Stdio::piped()).stderr(Stdio::piped()).stdin(Stdio::piped());
        // The host's git has to find the repository itself, because only then does it check who owns it.
        match self.site.is_host {
            true => command.envs(self.top.parent().map(|above| ("GIT_CEILING_DIRECTORIES", above.to_path_buf()))),
            false => command.env("GIT_DIR", self.own.as_os_str()).env("GIT_WORK_TREE", self.top.as_os_str()),
        };
        // With `current_dir`, a static program has to fork, and all its memory is then copied as it is written to.
        command.arg("-C").arg(self.top.as_os_str());
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(options).args(arguments);
        Ok(Run { command, repo: self, verb: arguments[0].into() })
    }
}

impl Run<'_> {
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// For a short step that holds a lock. A signal to boxhome's group lets it finish, so that no lock is left behind.
    pub fn undisturbed(mut self) -> Self {
        self.command.process_group(0);
        self
    }

    /// Its standard output, if it succeeds.
    pub fn output(mut self, input: &[u8]) -> Result<Vec<u8>, Error> {
        let failed = |why: &str| {
            let mut why = text::shortened(why.split_whitespace().collect::<Vec<_>>().join(" "));
            defuse(&mut why);
            ErrorCode::Io.because(format!("`git {}` failed in {}: {why}", self.verb, self.repo.top))
        };
        let mut run = || {
            let mut child = self.command.spawn()?;
            let pipe = child.stdin.take().filter(|_| !input.is_empty());
            thread::scope(|scope| {
                // If git stops reading, its status says why.
                let feed = |mut pipe: std::process::ChildStdin| {
                    thread::Builder::new().spawn_scoped(scope, move || drop(pipe.write_all(input)))
                };
                pipe.map(feed).transpose()?;
                child.wait_with_output()
            })
        };
        let output = run().map_err(|error: io::Error| failed(&text::reason(&error)))?;
        if output.status.success() { Ok(output.stdout) } else { Err(failed(&String::from_utf8_lossy(&output.stderr))) }
    }

    /// The one object that it names.
    pub fn oid(self, input: &[u8]) -> Result<Oid, Error> {
        let nameless = ErrorCode::Io.because(format!("`git {}` named no object in {}", self.verb, self.repo.top));
        Oid::parse(&self.output(input)?).ok_or(nameless)
    }
}

/// The lines that are each an object's name.
pub fn lines(text: &[u8]) -> Vec<Oid> {
    text.split(|&byte| byte == b'\n').filter_map(Oid::parse).collect()
}

/// One line for each.
pub fn listed<'o>(prefix: &str, oids: impl IntoIterator<Item = &'o Oid>) -> Vec<u8> {
    oids.into_iter().flat_map(|oid| format!("{prefix}{oid}\n").into_bytes()).collect()
}
