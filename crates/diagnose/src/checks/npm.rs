//! Checks that the user owns a package's scripts, because npm chmods each script that it links.

use std::path::{Component, Path, PathBuf};

use boxhome_fs::access::Operation;
use boxhome_fs::{FileKind, View};
use serde_json::Value;

use super::suspects::Suspects;
use super::{Checker, ResolvedNeed};

const MAX_MANIFEST_BYTES: u64 = 4 << 20;

impl<V: View> Checker<'_, V> {
    pub(super) fn check_package(&self, project: &ResolvedNeed) {
        let top = self.resolve(&project.path);
        let inside = |path: &Path| top.join(self.view, path);
        let manifest = inside("package.json".as_ref());
        if !manifest.is(FileKind::File) {
            return;
        }
        let bytes = self.view.read(&manifest.node, MAX_MANIFEST_BYTES).unwrap_or_default();
        let manifest: Value =
            serde_json::from_str(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}')).unwrap_or_default();
        let mut scripts: Vec<PathBuf> = match &manifest["bin"] {
            Value::Object(named) => named.values().filter_map(Value::as_str).map(Into::into).collect(),
            one => one.as_str().map(Into::into).into_iter().collect(),
        };
        for dir in manifest["directories"]["bin"].as_str().into_iter().chain(["node_modules/.bin"]).map(Path::new) {
            let resolved = inside(dir);
            if resolved.is(FileKind::Dir) {
                scripts.extend(self.view.names(&resolved.node, |_| true).into_iter().map(|name| dir.join(name)));
            }
        }
        let mut suspects = Suspects::default();
        // npm also ignores a script that lies outside its package.
        let is_inside = |part: Component<'_>| matches!(part, Component::Normal(_) | Component::CurDir);
        for script in scripts.iter().filter(|script| script.components().all(is_inside)) {
            let resolved = inside(script);
            let (file, physical) = (resolved.last(), resolved.physical_path());
            // A script that is not even writable has been found by the scan.
            let is_writable = self.user.check(&resolved, Operation::Write).is_ok();
            let is_wanted =
                physical.starts_with(&project.physical) && !self.excludes.covers(&project.physical, &physical, false);
            if resolved.is(FileKind::File) && is_writable && is_wanted && !self.user.acts_as_owner(&file.inode) {
                suspects.add(|| project.path.join(script), Operation::Chmod, project.severity);
            }
        }
        self.confirm(project, suspects);
    }
}
