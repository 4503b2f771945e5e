//! The environment variables and working directory that paths are resolved against.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use serde::{Deserialize, Serialize};

use crate::{AbsPath, Error, ErrorCode, escape};

#[derive(Clone, Debug, Default)]
pub struct Environment {
    variables: BTreeMap<OsString, OsString>,
    /// The working directory with every symlink resolved. `None` if it has been removed.
    physical_cwd: Option<AbsPath>,
    /// The working directory as the shell shows it, from `PWD`.
    logical_cwd: Option<AbsPath>,
    /// Whether the working directory is the user's home and a leading `~` refers to it, because no shell expanded it.
    expands_tilde: bool,
}

impl Environment {
    pub fn from_process() -> Self {
        let physical_cwd = env::current_dir().ok().and_then(AbsPath::new);
        let identity = |path: &Path| fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
        let is_current = |path: &AbsPath| identity(path).is_some_and(|id| Some(id) == identity(Path::new(".")));
        let logical_cwd = env::var_os("PWD").and_then(AbsPath::new).filter(is_current).or_else(|| physical_cwd.clone());
        Self { variables: env::vars_os().collect(), physical_cwd, logical_cwd, expands_tilde: false }
    }

    /// Builds an environment from `NAME=VALUE` entries.
    pub fn from_entries<'a>(entries: impl Iterator<Item = &'a [u8]>) -> Self {
        let pair = |entry: &[u8]| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
        };
        Self { variables: entries.filter_map(pair).collect(), ..Self::default() }
    }

    /// Resolves relative paths and `~` against `home`, as the path in `BOX:PATH` requires.
    pub fn relative_to_home(self, home: Option<AbsPath>) -> Self {
        Self { physical_cwd: home.clone(), logical_cwd: home, expands_tilde: true, ..self }
    }

    /// Resolves relative paths against this directory.
    pub fn with_cwd(self, dir: AbsPath) -> Self {
        Self { physical_cwd: Some(dir.clone()), logical_cwd: Some(dir), expands_tilde: false, ..self }
    }

    pub fn set_if_unset(&mut self, name: &str, value: &OsStr) {
        self.variables.entry(name.into()).or_insert_with(|| value.into());
    }

    pub fn temp_dir(&self) -> AbsPath {
        self.path("TMPDIR").unwrap_or_else(|| AbsPath::root().join("tmp"))
    }

    /// Resolves relative paths against the physical working directory, so that no symlink is involved.
    pub fn with_physical_cwd(self) -> Self {
        Self { logical_cwd: self.physical_cwd.clone(), ..self }
    }

    /// Returns a variable's value. An empty variable counts as unset, as it does for the tools that read it.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub fn variables(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.variables.iter()
    }

    pub fn unset(&mut self, name: &str) {
        self.variables.remove(OsStr::new(name));
    }

    /// Unsets each variable, other than `PATH`, whose value is an absolute path for which `unwanted` is true.
    pub fn unset_paths(&mut self, unwanted: impl Fn(&AbsPath) -> bool) {
        self.variables.retain(|name, value| name == "PATH" || !AbsPath::new(value).is_some_and(|path| unwanted(&path)));
    }

    /// Returns the path that a variable names. For a list such as `GOPATH` this is the first entry, where tools write.
    pub fn path(&self, name: &str) -> Option<AbsPath> {
        let value = self.get(name)?;
        let path = if name.ends_with("PATH") { env::split_paths(value).next()? } else { value.into() };
        // The XDG specification ignores a relative value, and `off` or `/dev/null` disables a cache or a file.
        let is_unusable = (name.starts_with("XDG_") && path.is_relative()) || value == "off" || value == "/dev/null";
        if is_unusable { None } else { self.absolute(&path).ok() }
    }

    /// The directories of `PATH`, without duplicates. An empty entry means the working directory, as in a shell.
    pub fn search_path(&self) -> Vec<AbsPath> {
        let mut dirs = Vec::new();
        for entry in self.get("PATH").into_iter().flat_map(env::split_paths) {
            let dir = self.absolute(&Path::new(".").join(entry)).ok();
            dirs.extend(dir.filter(|dir| !dirs.contains(dir)));
        }
        dirs
    }

    /// Returns the configuration files that git would read, and the `safe.directory` values that variables give it.
    pub fn git_settings(&self, home: Option<&AbsPath>) -> GitSettings {
        let in_home = |rest| home.map(|home| home.join(rest));
        let system = self.path("GIT_CONFIG_SYSTEM").or_else(|| AbsPath::new("/etc/gitconfig"));
        let config = self.path("XDG_CONFIG_HOME").or_else(|| in_home(".config"));
        let global = match self.get("GIT_CONFIG_GLOBAL") {
            Some(_) => [self.path("GIT_CONFIG_GLOBAL"), None],
            None => [config.map(|config| config.join("git/config")), in_home(".gitconfig")],
        };
        let count = self.get("GIT_CONFIG_COUNT").and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0);
        let keys = (0..count).map_while(|index: usize| Some((index, self.get(&format!("GIT_CONFIG_KEY_{index}"))?)));
        let value = |(index, _)| self.get(&format!("GIT_CONFIG_VALUE_{index}")).unwrap_or_default().as_bytes().to_vec();
        let from_environment = keys.filter(|(_, key)| key.eq_ignore_ascii_case("safe.directory")).map(value).collect();
        let system = system.filter(|_| self.get("GIT_CONFIG_NOSYSTEM").is_none());
        GitSettings { files: [system].into_iter().chain(global).flatten().collect(), from_environment }
    }

    /// Makes a path from the command line or a variable absolute, without touching the disk.
    pub fn absolute(&self, path: &Path) -> Result<AbsPath, Error> {
        if path.as_os_str().is_empty() {
            return Err(ErrorCode::Usage.error("a path is empty; is a variable in the command unset?"));
        }
        if let Some(path) = AbsPath::new(path) {
            return Ok(path);
        }
        if self.expands_tilde {
            let refuse = |why: &str| ErrorCode::Usage.error(format!("{} {why}", escape(path)));
            let rest = path.strip_prefix("~").unwrap_or(path);
            if rest == path && path.as_os_str().as_bytes().starts_with(b"~") {
                return Err(refuse("names a home by its user; write `~/` with --user, or the whole path"));
            }
            let no_home = || refuse("starts at the home, and the user has none in /etc/passwd; give an absolute path");
            return Ok(self.physical_cwd.as_ref().ok_or_else(no_home)?.join(rest));
        }
        let mut parts = path.components().filter(|part| *part != Component::CurDir).peekable();
        // A leading `..` is relative to the physical working directory, whatever the shell shows.
        let start = if parts.peek() == Some(&Component::ParentDir) { &self.physical_cwd } else { &self.logical_cwd };
        let gone = || format!("{} is relative, and the working directory is gone; give an absolute path", escape(path));
        let mut base = start.clone().ok_or_else(|| ErrorCode::Usage.error(gone()))?;
        while parts.next_if_eq(&Component::ParentDir).is_some() {
            base = base.parent().unwrap_or(base);
        }
        Ok(base.join(parts.collect::<PathBuf>()))
    }
}

/// Where the user's git would find `safe.directory`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GitSettings {
    pub files: Vec<AbsPath>,
    /// The values given through `GIT_CONFIG_COUNT`.
    pub from_environment: Vec<Vec<u8>>,
}
