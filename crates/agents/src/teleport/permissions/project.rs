//! The working directory whose settings are resolved, and the git repository around it.

use std::path::Path;

use boxhome_fs::AbsPath;

pub struct Project<'a> {
    pub dir: &'a AbsPath,
    /// The top of the checkout, or `dir` itself outside a repository.
    pub top: AbsPath,
    /// The top of the main checkout, which differs in a linked worktree.
    pub main: AbsPath,
    /// Returns the text of a file, or `None` if there is no such file.
    pub read: &'a dyn Fn(&Path) -> Option<String>,
}

impl<'a> Project<'a> {
    pub fn find(dir: &'a AbsPath, read: &'a dyn Fn(&Path) -> Option<String>) -> Self {
        for top in std::iter::successors(Some(dir.clone()), AbsPath::parent) {
            if read(&top.join(".git/HEAD")).is_some() {
                return Self { dir, main: top.clone(), top, read };
            }
            if let Some(pointer) = read(&top.join(".git")) {
                let git_dir = top.join(pointer.trim().trim_start_matches("gitdir:").trim());
                let git_dir = git_dir.canonicalize().unwrap_or_else(|_| git_dir.to_path_buf());
                let worktrees = git_dir.parent().filter(|parent| parent.ends_with("worktrees"));
                let main = worktrees.and_then(|worktrees| AbsPath::new(worktrees.parent()?.parent()?));
                return Self { dir, main: main.unwrap_or_else(|| top.clone()), top, read };
            }
        }
        Self { dir, top: dir.clone(), main: dir.clone(), read }
    }

    /// Returns the directories from `top` down to the working directory.
    pub fn dirs_from(&self, top: &Path) -> Vec<&Path> {
        let mut dirs: Vec<_> = self.dir.ancestors().take_while(|above| above.starts_with(top)).collect();
        dirs.reverse();
        dirs
    }
}

/// Returns the string at the path `keys` in a JSON document, which may have comments.
pub fn json_string(text: &str, keys: &[&str]) -> Option<String> {
    let document = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default()).ok()?.value?;
    let found = keys.iter().try_fold(&document, |value, key| {
        let properties = &value.as_object()?.properties;
        properties.iter().rfind(|property| property.name.as_str() == *key).map(|property| &property.value)
    })?;
    Some(found.as_string_lit()?.value.to_string())
}
