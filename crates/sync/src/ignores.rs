//! Evaluates git's ignore rules without running git, which a box may lack.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::iter;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use boxhome_copy::Endpoint;
use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, FileKind, Handle, RelPath};
use gix_glob::pattern::Case;
use gix_glob::{Pattern, wildmatch};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::git::{MAX_IGNORE_BYTES, Repo};
use crate::listing::{self, AncestorSearch};

pub const FILE_NAME: &str = ".gitignore";

/// The text of all ignore rules of a workspace, keyed by the directory that they are relative to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RuleTexts(pub BTreeMap<AbsPath, RuleText>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RuleText {
    /// Set at the top of a repository, where the rules of parent directories stop applying.
    pub top: Option<TopRules>,
    #[serde(with = "serde_bytes")]
    pub gitignore: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopRules {
    /// The user's own ignore file, followed by `info/exclude`.
    #[serde(with = "serde_bytes")]
    pub text: Vec<u8>,
    pub ignores_case: bool,
}

/// The compiled ignore rules that apply in one directory, those of the nearest file first.
#[derive(Clone, Default)]
pub struct Ignores {
    rules: Option<Arc<(FilePatterns, Ignores)>>,
    ignores_case: bool,
}

struct FilePatterns {
    /// The offset in an absolute path at which the part below the file's directory starts.
    start: usize,
    list: Vec<Pattern>,
}

/// Reads a directory's own `.gitignore`. As in git, a `.gitignore` that is a symlink has no rules.
pub fn read(dir: &Handle) -> io::Result<Vec<u8>> {
    let (mut text, file) = (Vec::new(), dir.child(FILE_NAME)?);
    if file.inode().kind == FileKind::File {
        file.reopen(OFlags::RDONLY)?.take(MAX_IGNORE_BYTES).read_to_end(&mut text)?;
    }
    Ok(text)
}

/// Whether git may take the file at this path for a `.gitignore`, on any filesystem.
pub fn is_ignore_file(path: &RelPath) -> bool {
    let name = path.split().1;
    name.len() >= FILE_NAME.len() && listing::folded_name(name) == FILE_NAME
}

/// Reads a file of rules that may be missing. An unreadable one is an error on the host: private files would be sent.
fn read_rules_file(endpoint: &Endpoint<'_>, file: &AbsPath) -> io::Result<Vec<u8>> {
    match resolve::read_file(endpoint.view, file, MAX_IGNORE_BYTES) {
        Some(text) => Ok(strip_bom(&text).into()),
        None if endpoint.is_host && file.is_file() => Err(io::Error::other(format!("{file} cannot be read"))),
        None => Ok(Vec::new()),
    }
}

impl TopRules {
    pub fn read(endpoint: &Endpoint<'_>, top: &AbsPath, repo: Option<&Repo<'_>>) -> io::Result<Self> {
        let in_home = || Some(endpoint.home.as_ref()?.join(".config"));
        let usual = || Some(endpoint.environment.path("XDG_CONFIG_HOME").or_else(in_home)?.join("git/ignore"));
        let users = repo.and_then(|repo| repo.setting("core.excludesfile").map(|path| repo.path_in(top, path)));
        let files = users.or_else(usual).into_iter().chain(repo.map(|repo| repo.common_dir.join("info/exclude")));
        let texts: Vec<_> = files.map(|file| read_rules_file(endpoint, &file)).collect::<Result<_, _>>()?;
        let ignores_case = repo.is_some_and(|repo| repo.is_on("core.ignorecase"));
        Ok(Self { text: texts.join(&b'\n'), ignores_case })
    }
}

impl RuleTexts {
    /// Reads the rules for a workspace that is not the top of a repository, but may lie in `enclosing`. If that
    /// repository ignores the workspace itself, its rules do not apply.
    pub fn from_above(endpoint: &Endpoint<'_>, workspace: &AbsPath, enclosing: Option<&Repo<'_>>) -> io::Result<Self> {
        let mut texts = Self::default();
        if let Some(repo) = enclosing {
            texts.at(&repo.top).top = Some(TopRules::read(endpoint, &repo.top, Some(repo))?);
            let (mut rules, mut here) = (Ignores::default(), repo.top.clone());
            let mut is_ignored = false;
            for name in workspace.strip_prefix(&repo.top).unwrap_or(Path::new("")) {
                texts.at(&here).gitignore = read_rules_file(endpoint, &here.join(FILE_NAME))?;
                rules = rules.with(&here, &texts.0[&here]);
                here = here.join(name);
                is_ignored |= rules.matches(&here, true);
            }
            if !is_ignored {
                return Ok(texts);
            }
            texts.0.clear();
        }
        texts.at(workspace).top = Some(TopRules::read(endpoint, workspace, None)?);
        Ok(texts)
    }

    pub fn at(&mut self, dir: &AbsPath) -> &mut RuleText {
        self.0.entry(dir.clone()).or_default()
    }

    /// Compiles the rules that apply in a directory.
    pub fn compile_for(&self, dir: &AbsPath) -> Ignores {
        let above = self.0.iter().filter(|(place, _)| dir.starts_with(place));
        above.fold(Ignores::default(), |rules, (place, text)| rules.with(place, text))
    }

    /// Returns these rules with the text of some `.gitignore` files replaced.
    pub fn with_files<'f>(&self, top: &AbsPath, files: impl IntoIterator<Item = (&'f RelPath, &'f Vec<u8>)>) -> Self {
        let mut texts = self.clone();
        for (path, text) in files {
            texts.at(&top.join(path.split().0)).gitignore = text.clone();
        }
        texts
    }

    /// Whether `after` could stop ignoring something that these rules ignore. Adding plain patterns cannot.
    pub fn may_loosen_into(&self, after: &Self) -> bool {
        after.0.iter().any(|(dir, new)| {
            let old = self.0.get(dir).map_or(&[][..], |old| &old.gitignore);
            let mut old_lines = patterns(old).peekable();
            let adds_exception =
                patterns(&new.gitignore).any(|line| old_lines.next_if_eq(&line).is_none() && line.starts_with(b"!"));
            adds_exception || old_lines.next().is_some()
        })
    }
}

fn patterns(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    strip_bom(text).split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty() && !line.starts_with(b"#"))
}

/// git skips a byte-order mark at the start of a file.
fn strip_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

impl Ignores {
    /// Returns these rules extended by those of a subdirectory.
    pub fn with(self, dir: &AbsPath, text: &RuleText) -> Self {
        let above = match &text.top {
            Some(top) => Self { rules: None, ignores_case: top.ignores_case }.with_lines(dir, &top.text),
            None => self,
        };
        above.with_lines(dir, &text.gitignore)
    }

    fn with_lines(self, dir: &AbsPath, text: &[u8]) -> Self {
        let list: Vec<_> = gix_ignore::parse(text, false).map(|(pattern, ..)| pattern).collect();
        if list.is_empty() {
            return self;
        }
        let start = dir.as_os_str().len() + usize::from(dir.parent().is_some());
        Self { ignores_case: self.ignores_case, rules: Some(Arc::new((FilePatterns { start, list }, self))) }
    }

    /// Whether a rule ignores the entry itself. Its ancestors are not tested.
    pub fn matches(&self, path: &Path, is_dir: bool) -> bool {
        let path = path.as_os_str().as_bytes();
        // A workspace may be the root, whose entries are then spelled with two slashes.
        let path = if path.starts_with(b"//") { &path[1..] } else { path };
        let name = path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1);
        let case = if self.ignores_case { Case::Fold } else { Case::Sensitive };
        let last_match = |FilePatterns { start, list }: &FilePatterns| {
            let (below, name) = (path.get(*start..)?.into(), name.checked_sub(*start).filter(|&at| at > 0));
            let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
            let found =
                list.iter().rfind(|rule| rule.matches_repo_relative_path(below, name, Some(is_dir), case, mode));
            found.map(|pattern| !pattern.is_negative())
        };
        let mut files = iter::successors(self.rules.as_deref(), |(_, above)| above.rules.as_deref());
        files.find_map(|(patterns, _)| last_match(patterns)).unwrap_or(false)
    }
}

/// Tests any path of a workspace against a set of ignore rules. It is fastest for paths in sorted order.
pub struct IgnoreMatcher {
    workspace: AbsPath,
    /// The rules that apply in each directory that has rules of its own, sorted by the bytes of the path.
    dirs: Vec<CompiledDir>,
    search: AncestorSearch<()>,
}

struct CompiledDir {
    /// The absolute path, with a trailing slash.
    path: Vec<u8>,
    rules: Ignores,
    /// The index of the nearest ancestor in the list.
    above: Option<usize>,
}

impl IgnoreMatcher {
    pub fn new(workspace: &AbsPath, texts: &RuleTexts) -> Self {
        let with_slash = |dir: &Path| dir.join("").into_os_string().into_encoded_bytes();
        let sorted: BTreeMap<_, _> = texts.0.iter().map(|entry| (with_slash(entry.0), entry)).collect();
        let mut dirs: Vec<CompiledDir> = Vec::new();
        for (path, (dir, text)) in sorted {
            let above = nearest_above(&dirs, &path);
            let rules = above.map(|at| dirs[at].rules.clone()).unwrap_or_default().with(dir, text);
            dirs.push(CompiledDir { path, rules, above });
        }
        Self { workspace: workspace.clone(), dirs, search: AncestorSearch::default() }
    }

    pub fn ignores(&mut self, path: &RelPath, is_dir: bool) -> bool {
        self.ignored_above(path).is_some() || any_matches(&self.dirs, &self.workspace.join(path), is_dir)
    }

    /// Returns the topmost ignored directory that contains `path`.
    pub fn ignored_above(&mut self, path: &RelPath) -> Option<&RelPath> {
        let is_ignored = |dir: &RelPath| any_matches(&self.dirs, &self.workspace.join(dir), true).then_some(());
        self.search.find(path, is_ignored).map(|(dir, ())| dir)
    }
}

fn any_matches(dirs: &[CompiledDir], path: &Path, is_dir: bool) -> bool {
    nearest_above(dirs, path.as_os_str().as_bytes()).is_some_and(|at| dirs[at].rules.matches(path, is_dir))
}

fn nearest_above(dirs: &[CompiledDir], path: &[u8]) -> Option<usize> {
    let before = dirs.partition_point(|dir| dir.path[..] < *path).checked_sub(1);
    iter::successors(before, |&at| dirs[at].above).find(|&at| path.starts_with(&dirs[at].path))
}
