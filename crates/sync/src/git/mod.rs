//! One repository of a workspace.

pub mod clone;
pub mod export;
pub mod filters;
pub mod index;
pub mod lfs;
pub mod lock;
pub mod objects;
pub mod refs;
mod run;
mod settings;
pub mod snapshot;
mod state;
pub mod transfer;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use boxhome_copy::Endpoint;
use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, Error, ErrorCode, RelPath};

pub use self::index::Index;
pub use self::run::{Git, unless_refused};
pub use self::settings::GitConfigEntry;
use self::state::Fingerprint;
use crate::messages::{Head, Oid, RefName, RepoHistory};

/// A git repository in a workspace, with the refs, index and settings that were read from it.
pub struct Repo<'a> {
    git: &'a Git<'a>,
    pub top: AbsPath,
    /// The git directory that has `HEAD` and the index.
    pub git_dir: AbsPath,
    /// The git directory that has everything else. It differs from `git_dir` in a linked worktree.
    pub common_dir: AbsPath,
    pub history: RepoHistory,
    pub index: Index,
    pub settings: Vec<GitConfigEntry>,
    /// In a box, why git cannot be run on the repository.
    pub git_error: Option<String>,
    /// An object directory that receives what git writes, so that the repository does not change.
    quarantine: Option<AbsPath>,
    fingerprint: Fingerprint,
}

/// The `HEAD`, refs and index of a repository, as git reports them.
pub struct RepoContents {
    fingerprint: Fingerprint,
    head: Head,
    refs: BTreeMap<RefName, Oid>,
    pub index: Index,
}

impl<'a> Repo<'a> {
    /// Finds the repository at `top` without running git. Its history, index and settings are not read yet.
    pub fn locate(git: &'a Git<'a>, top: &AbsPath, path: RelPath) -> Option<Self> {
        let pointed = |directory: &AbsPath, name, label: &[u8]| {
            let text = resolve::read_file(git.site.view, &directory.join(name), 8192)?;
            Some(directory.join(OsStr::from_bytes(text.strip_prefix(label)?.trim_ascii())))
        };
        let real = |path: AbsPath| fs::canonicalize(path).ok().and_then(AbsPath::new);
        let git_dir = real(pointed(top, ".git", b"gitdir:").unwrap_or_else(|| top.join(".git")))?;
        let common_dir = real(pointed(&git_dir, "commondir", b"").unwrap_or_else(|| git_dir.clone()))?;
        let head = Head::Branch(RefName::parse(b"refs/heads/main")?);
        git_dir.join("HEAD").is_file().then(|| Self {
            git,
            top: top.clone(),
            git_dir,
            common_dir,
            history: RepoHistory { path, head, refs: BTreeMap::new(), index: None },
            index: Index::default(),
            settings: Vec::new(),
            git_error: None,
            quarantine: None,
            fingerprint: Fingerprint::default(),
        })
    }

    /// Finds the repository that contains a directory, and reads its settings unless git refuses.
    pub fn enclosing(git: &'a Git<'a>, directory: &AbsPath) -> Result<Option<Self>, Error> {
        let mut above = std::iter::successors(directory.parent(), AbsPath::parent);
        let Some(repo) = above.find_map(|top| Self::locate(git, &top, RelPath::default())) else { return Ok(None) };
        let settings = unless_refused(repo.read_settings())?.unwrap_or_default();
        Ok(Some(Self { settings, ..repo }))
    }

    pub fn site(&self) -> &'a Endpoint<'a> {
        self.git.site
    }

    /// Reads the repository's settings, refs and index.
    pub fn read(self) -> Result<Self, Error> {
        let repo = self.with_settings()?;
        let contents = repo.contents();
        repo.with_contents(contents)
    }

    /// Reads the repository again. Returns `None` if neither `HEAD` nor the index has been written since it was read.
    pub fn reread_if_changed(&self) -> Result<Option<Self>, Error> {
        if self.fingerprint == self.take_fingerprint() {
            return Ok(None);
        }
        let gone = || ErrorCode::Io.retryable_error(format!("the repository in {} has gone; run this again", self.top));
        Self::locate(self.git, &self.top, self.history.path.clone()).ok_or_else(gone)?.read().map(Some)
    }

    pub fn with_settings(self) -> Result<Self, Error> {
        match self.read_settings() {
            Ok(settings) => Ok(Self { settings, ..self }),
            Err(error) => self.without_git(error),
        }
    }

    pub fn contents(&self) -> Result<RepoContents, Error> {
        self.git_error.as_ref().map_or(Ok(()), |message| Err(ErrorCode::Io.error(message.clone())))?;
        let fingerprint = self.take_fingerprint();
        let (head, refs) = refs::read_with_git(self)?;
        let index = Index::new(self.git(&["ls-files", "--stage", "-t", "-z"])?.output(b"")?);
        Ok(RepoContents { fingerprint, head, refs, index })
    }

    pub fn with_contents(self, contents: Result<RepoContents, Error>) -> Result<Self, Error> {
        match contents {
            Ok(RepoContents { fingerprint, head, refs, index }) => {
                let history = RepoHistory { head, refs, index: Some(index.hash()), ..self.history };
                Ok(Self { history, index, fingerprint, ..self })
            }
            Err(error) => {
                let fingerprint = self.take_fingerprint();
                Self { fingerprint, ..self }.without_git(error).map(refs::read_from_files)
            }
        }
    }

    /// Handles a failure of git. It is fatal on the host. A box without a working git can still push and pull files.
    fn without_git(self, error: Error) -> Result<Self, Error> {
        match self.site().is_host || error.retryable {
            true => Err(error),
            false => Ok(Self { git_error: Some(error.message), ..self }),
        }
    }
}

/// Parses one object id per line, and skips any other line.
pub fn parse_oids(text: &[u8]) -> Vec<Oid> {
    text.split(|&byte| byte == b'\n').filter_map(Oid::parse).collect()
}

/// Formats one line per object id, each starting with `prefix`.
pub fn oid_lines<'o>(prefix: &str, oids: impl IntoIterator<Item = &'o Oid>) -> Vec<u8> {
    oids.into_iter().flat_map(|oid| format!("{prefix}{oid}\n").into_bytes()).collect()
}

/// Splits the output of git under `-z` into its fields.
pub fn split_nul(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == 0).map(|field| field.strip_suffix(&[0]).unwrap_or(field))
}

/// Builds the input for git under `-z`, with a NUL after each item.
pub fn join_nul(fields: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    fields.into_iter().flat_map(|field| [field.as_ref(), &[0]].concat()).collect()
}
