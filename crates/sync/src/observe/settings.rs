//! Finds the paths in the tree that the settings of the host's agents, editors and shells refer to.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use boxhome_copy::Endpoint;
use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, RelPath};

use super::{named_programs, resolve_in_tree};
use crate::apply::staging::Staging;
use crate::check::review::{self, IgnoreFacts, ReviewRules};
use crate::git::{Repo, filters};
use crate::ignores;
use crate::messages::{PathChange, PathState};
use crate::scan::{self, Workspace};

const MAX_SETTINGS_BYTES: u64 = 1 << 20;

/// Collects the facts for the review of `changes`. `own_programs` are the programs that boxhome's own command line
/// names. `committed` has the new files that the box's commit tracks.
pub fn review_rules(
    site: &Endpoint<'_>,
    workspace: &Workspace<'_>,
    staging: &Staging,
    changes: &[PathChange],
    own_programs: &[AbsPath],
    committed: BTreeSet<RelPath>,
) -> ReviewRules {
    if !changes.iter().any(PathChange::touches_content) {
        return ReviewRules::default();
    }
    let (top, host) = (&workspace.tree.path, &workspace.tree.side);
    // Settings are dotfiles or lie in a dot directory, so most unlisted entries need no further test.
    let is_hidden =
        |path: &&RelPath| path.as_bytes().starts_with(b".") || path.as_bytes().windows(2).any(|pair| pair == b"/.");
    let symlinks = host.items.iter().filter(|item| matches!(item.state, PathState::Symlink(_))).map(|item| &item.path);
    let maybe_symlinks = symlinks.chain(host.unlisted.keys().filter(is_hidden)).filter(|path| review::is_setting(path));
    let mut linked: Vec<_> = maybe_symlinks.map(|path| top.join(path)).filter(|path| path.is_symlink()).collect();
    let in_shared_directory =
        review::SETTINGS.iter().filter(|setting| setting.contains('/')).map(|setting| top.join(setting));
    linked.extend(in_shared_directory.filter(|path| path.parent().is_some_and(|directory| directory.is_symlink())));

    let mut programs = own_programs.to_vec();
    for (directory, name, used_in) in settings_files(site, workspace) {
        let file = directory.join(name);
        if let Some(text) = resolve::read_file(site.view, &file, MAX_SETTINGS_BYTES) {
            programs.extend(
                named_programs::named_by(name, &text, &used_in).into_iter().filter(|path| path.starts_with(top)),
            );
            linked.push(file);
        }
    }
    let below_top = |paths: Vec<RelPath>| paths.into_iter().filter(|path| !path.is_empty()).collect();
    ReviewRules {
        symlink_targets: below_top(resolve_in_tree(site, top, &linked)),
        programs: below_top(resolve_in_tree(site, top, &programs)),
        has_filters: changes.iter().any(|change| filters::is_attributes(&change.path)) && uses_filters(site, workspace),
        ignores: Some(ignore_facts(workspace, staging, changes, committed)),
    }
}

/// Returns the settings files that may name programs: each one's directory, its name, and where it is used.
fn settings_files(site: &Endpoint<'_>, workspace: &Workspace<'_>) -> Vec<(AbsPath, &'static str, AbsPath)> {
    let top = &workspace.tree.path;
    let mut directories = BTreeSet::from([top.clone()]);
    for item in workspace.tree.items() {
        let mut names = item.path.as_bytes().rsplit(|&byte| byte == b'/');
        let (name, is_nested) = (names.next().unwrap_or_default(), names.next().is_some());
        let starts_a_file = |file: &&str| file.split('/').next().map(str::as_bytes) == Some(name);
        if is_nested
            && matches!(name.first(), Some(b'.' | b'm' | b'o'))
            && named_programs::FILES.iter().any(starts_a_file)
        {
            directories.insert(top.join(item.path.split().0));
        }
    }
    let users = site.home.iter().map(|home| (home.clone(), top.clone()));
    let places = directories.into_iter().map(|directory| (directory.clone(), directory)).chain(users);
    places
        .flat_map(|(directory, used_in)| named_programs::FILES.map(|name| (directory.clone(), name, used_in.clone())))
        .collect()
}

/// Whether the host's attributes switch on a clean filter that it has, besides that of LFS.
fn uses_filters(site: &Endpoint<'_>, workspace: &Workspace<'_>) -> bool {
    let own = |repo: &Repo<'_>| repo.filters().into_iter().filter(|name| name != filters::LFS).collect::<BTreeSet<_>>();
    let uses: Vec<_> = workspace.repos.iter().flat_map(own).map(|name| format!("filter={name}")).collect();
    let files = workspace.tree.items().iter().filter(|item| !uses.is_empty() && filters::is_attributes(&item.path));
    let mut texts = files
        .filter_map(|item| resolve::read_file(site.view, &workspace.tree.path.join(&item.path), MAX_SETTINGS_BYTES));
    texts.any(|text| text.split(u8::is_ascii_whitespace).any(|word| uses.iter().any(|used| used.as_bytes() == word)))
        // The user's own attributes count too. If git fails, the change is held back.
        || workspace.repos.iter().any(|repo| repo.uses_any(&own(repo)).unwrap_or(true))
}

fn ignore_facts(
    workspace: &Workspace<'_>,
    staging: &Staging,
    changes: &[PathChange],
    mut tracked: BTreeSet<RelPath>,
) -> IgnoreFacts {
    let new = changes.iter().filter(|change| change.from.is_none()).map(|change| &change.path);
    tracked.extend(new.filter(|path| scan::is_tracked(&workspace.repos, path)).cloned());
    IgnoreFacts {
        workspace: workspace.tree.path.clone(),
        rules: workspace.rules.clone(),
        incoming: incoming_rules(staging, changes),
        tracked,
        has_repository: !workspace.repos.is_empty(),
    }
}

/// Returns the new text of each `.gitignore` that changes. It is empty for a deletion or a non-file.
pub fn incoming_rules(staging: &Staging, changes: &[PathChange]) -> BTreeMap<RelPath, Vec<u8>> {
    let text = |change: &PathChange| {
        let mut text = Vec::new();
        let file = change
            .to
            .as_ref()
            .filter(|to| matches!(to, PathState::File { .. }))
            .map(|to| staging.open(&change.path, to));
        // Unreadable rules count as empty, which can only hold more back.
        let _ = file.map(|file| file?.take(ignores::MAX_BYTES).read_to_end(&mut text));
        (change.path.clone(), text)
    };
    changes
        .iter()
        .filter(|change| change.touches_content() && ignores::is_ignore_file(&change.path))
        .map(text)
        .collect()
}
