//! A made-up project for the tests of the resolvers.

use std::path::Path;

use boxhome_fs::AbsPath;

use super::project::Project;

/// Calls a resolver for `/w/app/sub`, with the state in `/state`, a repository at `/w/app`, and only these files.
pub fn resolve_with_files<T>(files: &[(&str, &str)], resolve: impl Fn(&AbsPath, &Project<'_>) -> T) -> T {
    let files = [files, &[("/w/app/.git/HEAD", "")]].concat();
    let read = |path: &Path| files.iter().find(|(name, _)| Path::new(name) == path).map(|(_, text)| text.to_string());
    resolve(&AbsPath::root().join("state"), &Project::find(&AbsPath::root().join("w/app/sub"), &read))
}
