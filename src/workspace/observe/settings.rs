//! What the settings of the host's agents, editors and shells lead to in the tree.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use super::{in_tree, is_named_like_a_script, named_paths, words};
use crate::access::trail;
use crate::model::entry::RelPath;
use crate::model::name::AbsPath;
use crate::process::lookup;
use crate::transfer::site::Site;
use crate::wire::workspace::{Change, State};
use crate::workspace::apply::staging::Staging;
use crate::workspace::check::review::{self, IgnoreFacts, ReviewRules};
use crate::workspace::git::filters;
use crate::workspace::ignores;
use crate::workspace::scan::{self, Workspace};

const MAX_SETTINGS_BYTES: u64 = 1 << 20;
/// The files that name programs which start without the user's asking: hooks, MCP servers and what a shell sources.
const NAMING_PROGRAMS: [&str; 14] = [
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".cursor/hooks.json",
    ".cursor/mcp.json",
    ".devcontainer.json",
    ".devcontainer/devcontainer.json",
    ".envrc",
    ".gemini/settings.json",
    ".mcp.json",
    ".vscode/mcp.json",
    "opencode.json",
    "opencode.jsonc",
];

/// `own_programs` are the paths on boxhome's own command line that it runs or sends as a program. `committed` has the
/// new files that the box's commit tracks.
pub fn review_rules(
    site: &Site<'_>,
    workspace: &Workspace<'_>,
    staging: &Staging,
    changes: &[Change],
    own_programs: &[AbsPath],
    committed: BTreeSet<RelPath>,
) -> ReviewRules {
    if !changes.iter().any(Change::touches_content) {
        return ReviewRules::default();
    }
    let (top, host) = (&workspace.tree.path, &workspace.tree.side);
    // Settings have a dot in their name, or lie in such a directory, so most of the listing is passed over unread.
    let is_hidden =
        |path: &&RelPath| path.as_bytes().starts_with(b".") || path.as_bytes().windows(2).any(|pair| pair == b"/.");
    let symlinks = host.items.iter().filter(|item| matches!(item.state, State::Symlink(_))).map(|item| &item.path);
    let maybe_symlinks = symlinks.chain(host.unlisted.keys().filter(is_hidden)).filter(|path| review::is_setting(path));
    let linked: Vec<_> = maybe_symlinks.map(|path| top.join(path)).filter(|path| path.is_symlink()).collect();

    let files = NAMING_PROGRAMS.map(|name| top.join(name));
    let mut programs = own_programs.to_vec();
    for text in files.iter().filter_map(|file| trail::read(site.view, file, MAX_SETTINGS_BYTES)) {
        let is_program =
            |path: &AbsPath| path.starts_with(top) && (is_named_like_a_script(path) || lookup::is_executable(path));
        programs.extend(
            words(&text)
                .filter(|word| !word.contains(&b'*'))
                .flat_map(|word| named_paths(top, word))
                .filter(is_program),
        );
    }
    let below_top = |paths: Vec<RelPath>| paths.into_iter().filter(|path| !path.is_empty()).collect();
    ReviewRules {
        linked_settings: below_top(in_tree(site, top, linked.iter().chain(files.iter().filter(|file| file.exists())))),
        programs: below_top(in_tree(site, top, &programs)),
        has_filters: changes.iter().any(|change| is_attributes(&change.path)) && uses_filters(site, workspace),
        ignores: Some(ignore_facts(workspace, staging, changes, committed)),
    }
}

fn is_attributes(path: &RelPath) -> bool {
    path.split().1.eq_ignore_ascii_case(".gitattributes")
}

/// Whether the host's attributes switch on a clean filter that it has, besides that of LFS.
fn uses_filters(site: &Site<'_>, workspace: &Workspace<'_>) -> bool {
    let names = workspace.repos.iter().flat_map(|repo| repo.filters()).filter(|name| name != filters::LFS);
    let uses: Vec<_> = names.map(|name| format!("filter={name}")).collect();
    let files = workspace.tree.items().iter().filter(|item| !uses.is_empty() && is_attributes(&item.path));
    let mut texts =
        files.filter_map(|item| trail::read(site.view, &workspace.tree.path.join(&item.path), MAX_SETTINGS_BYTES));
    texts.any(|text| text.split(u8::is_ascii_whitespace).any(|word| uses.iter().any(|one| one.as_bytes() == word)))
}

fn ignore_facts(
    workspace: &Workspace<'_>,
    staging: &Staging,
    changes: &[Change],
    mut tracked: BTreeSet<RelPath>,
) -> IgnoreFacts {
    let is_tracked = |path: &RelPath| {
        scan::repo_of(&workspace.repos, path).is_some_and(|(repo, inside)| repo.index.has(inside.as_bytes()))
    };
    let new = changes.iter().filter(|change| change.from.is_none()).map(|change| &change.path);
    tracked.extend(new.filter(|path| is_tracked(path)).cloned());
    IgnoreFacts {
        workspace: workspace.tree.path.clone(),
        rules: workspace.rules.clone(),
        incoming: incoming_rules(staging, changes),
        tracked,
        has_repository: !workspace.repos.is_empty(),
    }
}

/// The text of each `.gitignore` that the changes write. One that they delete, or make no file, has none.
pub fn incoming_rules(staging: &Staging, changes: &[Change]) -> BTreeMap<RelPath, Vec<u8>> {
    let text = |change: &Change| {
        let mut text = Vec::new();
        let file =
            change.to.as_ref().filter(|to| matches!(to, State::File { .. })).map(|to| staging.open(&change.path, to));
        // Rules that cannot be read count as none, which can only hold more back.
        let _ = file.map(|file| file?.take(ignores::MAX_BYTES).read_to_end(&mut text));
        (change.path.clone(), text)
    };
    changes
        .iter()
        .filter(|change| change.touches_content() && ignores::is_ignore_file(&change.path))
        .map(text)
        .collect()
}
