//! Finds the paths in the tree that the settings of the host's agents, editors and shells refer to.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, RelPath};

use super::{named_programs, resolve_in_tree, without_top};
use crate::apply::Staging;
use crate::check::{IgnoreFacts, ReviewRules, review};
use crate::git::{MAX_IGNORE_BYTES, Repo, filters};
use crate::ignores;
use crate::messages::{PathChange, PathState, SyncItem};
use crate::scan::{self, Workspace};

const MAX_SETTINGS_BYTES: u64 = 1 << 20;

/// Collects the facts for the review of `changes`. `own_programs` are the programs that boxhome's own command line
/// names. `tracked` has the new files that the box's commit tracks.
pub fn review_rules(
    workspace: &Workspace<'_>,
    staging: &Staging,
    changes: &[PathChange],
    own_programs: &[AbsPath],
    mut tracked: BTreeSet<RelPath>,
) -> ReviewRules {
    if !changes.iter().any(PathChange::touches_content) {
        return ReviewRules::default();
    }
    let (endpoint, top, host) = (workspace.endpoint, &workspace.tree.path, &workspace.tree.side);
    // Settings are dotfiles or lie in a dot directory, so most unlisted entries need no further test.
    let is_hidden =
        |path: &&RelPath| path.as_bytes().starts_with(b".") || path.as_bytes().windows(2).any(|pair| pair == b"/.");
    let symlinks = host.items.iter().filter(|item| matches!(item.state, PathState::Symlink(_))).map(|item| &item.path);
    let maybe_symlinks = symlinks.chain(host.unlisted.keys().filter(is_hidden)).filter(|path| review::is_setting(path));
    let mut linked: Vec<_> = maybe_symlinks.map(|path| top.join(path)).filter(|path| path.is_symlink()).collect();
    let in_shared_dir =
        review::SETTINGS.iter().filter(|setting| setting.contains('/')).map(|setting| top.join(setting));
    linked.extend(in_shared_dir.filter(|path| path.parent().is_some_and(|dir| dir.is_symlink())));

    let mut programs = own_programs.to_vec();
    let users = endpoint.home.iter().map(|home| (home, top));
    let projects = project_dirs(top, &host.items);
    for (dir, used_in) in projects.iter().map(|dir| (dir, dir)).chain(users) {
        for name in named_programs::FILES {
            let Some(text) = resolve::read_file(endpoint.view, &dir.join(name), MAX_SETTINGS_BYTES) else { continue };
            let named = named_programs::named_by(name, &text, used_in);
            programs.extend(named.into_iter().filter(|path| path.starts_with(top)));
            linked.push(dir.join(name));
        }
    }
    let new = changes.iter().filter(|change| change.from.is_none()).map(|change| &change.path);
    tracked.extend(new.filter(|path| scan::is_tracked(&workspace.repos, path)).cloned());
    let (rules, incoming) = (workspace.rules.clone(), incoming_rules(staging, changes));
    let has_repository = !workspace.repos.is_empty();
    ReviewRules {
        symlink_targets: without_top(resolve_in_tree(endpoint, top, &linked)),
        programs: without_top(resolve_in_tree(endpoint, top, &programs)),
        has_filters: changes.iter().any(|change| filters::is_attributes(&change.path)) && uses_filters(workspace),
        ignores: Some(IgnoreFacts { workspace: top.clone(), rules, incoming, tracked, has_repository }),
    }
}

/// Returns the workspace's top, and each directory below it that may have one of [`named_programs::FILES`].
pub(super) fn project_dirs(top: &AbsPath, items: &[SyncItem]) -> BTreeSet<AbsPath> {
    let names = Vec::from_iter(review::first_components(&named_programs::FILES));
    let is_settings = |item: &&SyncItem| {
        let path = item.path.as_bytes();
        let name = path.iter().rposition(|&byte| byte == b'/').map(|slash| &path[slash + 1..]);
        name.is_some_and(|name| names.iter().any(|known| known.as_bytes() == name))
    };
    items.iter().filter(is_settings).map(|item| top.join(item.path.split().0)).chain([top.clone()]).collect()
}

/// Whether the host's attributes switch on a clean filter that it has, besides that of LFS.
fn uses_filters(workspace: &Workspace<'_>) -> bool {
    let own = |repo: &Repo<'_>| repo.filters().into_iter().filter(|name| name != filters::LFS).collect::<BTreeSet<_>>();
    let uses: Vec<_> = workspace.repos.iter().flat_map(own).map(|name| format!("filter={name}")).collect();
    let files = workspace.tree.items().iter().filter(|item| !uses.is_empty() && filters::is_attributes(&item.path));
    let paths = files.map(|item| workspace.tree.path.join(&item.path));
    let mut texts = paths.filter_map(|path| resolve::read_file(workspace.endpoint.view, &path, MAX_SETTINGS_BYTES));
    texts.any(|text| text.split(u8::is_ascii_whitespace).any(|word| uses.iter().any(|used| used.as_bytes() == word)))
        // The user's own attributes count too. If git fails, the change is held back.
        || workspace.repos.iter().any(|repo| repo.uses_any(&own(repo)).unwrap_or(true))
}

/// Returns the new text of each `.gitignore` that changes. It is empty for a deletion or a non-file.
pub fn incoming_rules(staging: &Staging, changes: &[PathChange]) -> BTreeMap<RelPath, Vec<u8>> {
    let text = |change: &PathChange| {
        let mut text = Vec::new();
        if let Some(to @ PathState::File { .. }) = &change.to {
            // Unreadable rules count as empty, which can only hold more back.
            let _ = staging.open(&change.path, to).and_then(|file| file.take(MAX_IGNORE_BYTES).read_to_end(&mut text));
        }
        (change.path.clone(), text)
    };
    let is_rules = |change: &&PathChange| change.touches_content() && ignores::is_ignore_file(&change.path);
    changes.iter().filter(is_rules).map(text).collect()
}
