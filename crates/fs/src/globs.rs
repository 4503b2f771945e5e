//! Matches paths against globs in gitignore's syntax.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{AbsPath, Error, ErrorCode, RelPath, escape};

#[derive(Clone)]
pub struct Globs(Gitignore);

/// Rewrites `globs`, which are relative to `top`, so that they match the same entries from any base directory.
pub fn anchored_at(globs: &[String], top: &AbsPath) -> Vec<String> {
    let literal = |c: char| "*?[]{}\\".contains(c).then_some('\\').into_iter().chain([c]);
    let top: String = top.to_string_lossy().chars().flat_map(literal).collect();
    let anchored = |glob: &String| {
        let (sign, rest) = glob.strip_prefix('!').map_or(("", glob.as_str()), |rest| ("!", rest));
        let is_anchored = rest.trim_end_matches('/').contains('/') && !rest.starts_with("**/");
        let below_top = format!("{sign}{top}/{}", rest.trim_start_matches("./").trim_start_matches('/'));
        // A glob that starts with a slash may already be an absolute path, so it is kept as well.
        let original = (!is_anchored || rest.starts_with('/')).then(|| glob.clone());
        original.into_iter().chain(is_anchored.then_some(below_top))
    };
    globs.iter().flat_map(anchored).collect()
}

impl Globs {
    pub fn new(globs: &[String]) -> Result<Self, Error> {
        Self::with_case(globs, false)
    }

    pub fn with_case(globs: &[String], ignores_case: bool) -> Result<Self, Error> {
        let usage_error = |error: ignore::Error| {
            ErrorCode::Usage.error(format!("{}; globs have gitignore's syntax", escape(error.to_string())))
        };
        let mut builder = GitignoreBuilder::new(".");
        builder.allow_unclosed_class(false).case_insensitive(ignores_case).map_err(usage_error)?;
        for glob in globs {
            // gitignore gives `./x` no meaning, but shell completion produces it, so it is read as `/x`.
            builder.add_line(None, glob.strip_prefix("./").map_or(glob, |_| &glob[1..])).map_err(usage_error)?;
        }
        builder.build().map(Self).map_err(usage_error)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches_name(&self, name: impl AsRef<Path>) -> bool {
        self.0.matched(name, false).is_ignore()
    }

    /// Whether an entry matches by its path relative to the root of a copy.
    pub fn matches_relative(&self, path: &RelPath, is_dir: bool) -> bool {
        !path.is_empty() && self.0.matched(path, is_dir).is_ignore()
    }

    /// Whether the entry or one of its ancestor directories matches, by relative path.
    pub fn covers_relative(&self, path: &RelPath, is_dir: bool) -> bool {
        let whole = path.as_bytes().len();
        !self.is_empty()
            && path.components().any(|(_, end)| self.matches_relative(&path.prefix(end), is_dir || end < whole))
    }

    /// Whether an entry below `top` matches, by its path relative to `top` or by its absolute path.
    pub fn matches(&self, top: &AbsPath, path: &AbsPath, is_dir: bool) -> bool {
        let from = |base: &Path| path.strip_prefix(base).ok().map(|rest| self.0.matched(rest, is_dir));
        let decided = from(top).filter(|found| !found.is_none()).or_else(|| from(Path::new("/")));
        decided.is_some_and(|found| found.is_ignore())
    }

    /// Whether `path`, or a directory between it and `top`, matches.
    pub fn covers(&self, top: &AbsPath, path: &AbsPath, is_dir: bool) -> bool {
        let ancestors = std::iter::successors(Some(path.clone()), AbsPath::parent);
        let mut below_top = ancestors.take_while(|entry| entry != top && entry.starts_with(top));
        !self.is_empty() && below_top.any(|entry| self.matches(top, &entry, is_dir || entry != *path))
    }
}
