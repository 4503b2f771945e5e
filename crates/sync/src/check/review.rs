//! Decides what a pull holds back until the user accepts it: whatever could act on the host before a diff is read.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

use boxhome_fs::{AbsPath, RelPath, casefold};

use crate::baseline::HoldReason;
use crate::conflict_copy;
use crate::ignores::{self, IgnoreMatcher, RuleTexts};
use crate::listing::{SyncSide, folded_path};
use crate::messages::{ChangeRole, PathChange, PathState};

/// An agent, an editor or a shell that starts in a directory runs commands from these paths, or takes permissions from
/// them. Each matches at any depth, and a directory includes everything in it.
pub const SETTINGS: [&str; 59] = [
    // Agents.
    ".agents",
    ".aider.conf.yml",
    ".amazonq",
    ".amp",
    ".augment",
    ".claude",
    ".clinerules/hooks",
    ".codex",
    ".continue",
    ".crush.json",
    ".cursor",
    ".cursorignore",
    ".factory",
    ".gemini",
    ".geminiignore",
    ".github/agents",
    ".github/copilot",
    ".github/hooks",
    ".github/mcp.json",
    ".junie",
    ".kilocode",
    ".kiro",
    ".mcp.json",
    ".opencode",
    ".pi",
    ".qwen",
    ".roo",
    ".windsurf",
    "crush.json",
    "opencode.json",
    "opencode.jsonc",
    // Editors.
    ".devcontainer",
    ".devcontainer.json",
    ".dir-locals-2.el",
    ".dir-locals.el",
    ".exrc",
    ".helix",
    ".idea",
    ".lazy.lua",
    ".nvim.lua",
    ".nvimrc",
    ".vim",
    ".vimrc",
    ".vscode",
    ".zed",
    // Shells, through direnv, mise and their like.
    ".autoenv",
    ".autoenv.zsh",
    ".config/mise",
    ".direnv",
    ".envrc",
    ".mise",
    ".mise-tasks",
    ".miserc.toml",
    ".rtx.toml",
    ".tool-versions",
    "mise-tasks",
    "mise/conf.d",
    "mise/config.toml",
    "mise/tasks",
];
/// The first component of each of [`SETTINGS`], which spares most names a search of the whole list.
static FIRST_NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| first_components(&SETTINGS));
/// The settings directories whose `rules` are instructions for the model, and nothing that a program runs.
const WITH_PROSE_RULES: [&str; 8] =
    [".agents", ".amazonq", ".claude", ".continue", ".cursor", ".kilocode", ".roo", ".windsurf"];
const INSTRUCTIONS: [&str; 4] = ["agents.md", "claude.md", "gemini.md", "qwen.md"];

/// The indices of the changes that are held back, each with the reason.
type Holds = BTreeMap<usize, HoldReason>;

/// The facts about the host that the review needs besides its listing.
#[derive(Debug, Default)]
pub struct ReviewRules {
    /// The case-folded paths that symlinks among the settings lead to.
    pub symlink_targets: Vec<RelPath>,
    /// The case-folded paths of the scripts that settings name, and of the programs that boxhome is told to run.
    pub programs: Vec<RelPath>,
    /// Whether the host's attributes switch on a clean filter, besides that of LFS.
    pub has_filters: bool,
    pub ignores: Option<IgnoreFacts>,
}

#[derive(Debug)]
pub struct IgnoreFacts {
    pub workspace: AbsPath,
    pub rules: RuleTexts,
    /// The new text of each `.gitignore` that the plan changes. It is empty for a deleted one.
    pub incoming: BTreeMap<RelPath, Vec<u8>>,
    /// The new files that the host's git tracks, or will once its branch has moved.
    pub tracked: BTreeSet<RelPath>,
    /// Whether the host has a repository. Without one it cannot tell which ignored files the box tracks.
    pub has_repository: bool,
}

pub fn first_components(paths: &[&'static str]) -> HashSet<&'static str> {
    paths.iter().filter_map(|path| path.split('/').next()).collect()
}

/// Whether a path is, or lies in, an agent's, an editor's or a shell's settings.
pub fn is_setting(path: &RelPath) -> bool {
    let folded = casefold::fold_path(path);
    let names: Vec<_> = folded.split('/').collect();
    let starts_setting = |rest: &[&str]| {
        let is_match = |setting: &&str| setting.split('/').enumerate().all(|(at, name)| rest.get(at) == Some(&name));
        FIRST_NAMES.contains(rest[0]) && SETTINGS.iter().any(is_match)
    };
    let (last, parent) = (names[names.len() - 1], names.len().checked_sub(2).map(|at| names[at]));
    let is_mise = last.ends_with(".toml")
        && (last.trim_start_matches('.').starts_with("mise.")
            || (parent == Some("mise") && last.starts_with("config.")));
    match (0..names.len()).find(|&at| starts_setting(&names[at..])) {
        Some(at) => !is_instruction(&names[at..]),
        None => is_mise || last.ends_with(".code-workspace") || last.starts_with(".envrc."),
    }
}

/// Whether a file is only instructions for the model. `names` is its path, starting at the settings directory.
fn is_instruction(names: &[&str]) -> bool {
    match names {
        [_, file] => INSTRUCTIONS.contains(file),
        [top, "rules", between @ .., file] => {
            WITH_PROSE_RULES.contains(top)
                && (file.ends_with(".md") || file.ends_with(".mdc"))
                && !between.iter().any(|name| name.starts_with('.'))
        }
        _ => false,
    }
}

impl ReviewRules {
    pub fn held_changes(&self, changes: &[PathChange], host: &SyncSide, accepted: &BTreeSet<RelPath>) -> Holds {
        let is_in_force = |change: &PathChange| change.source() == &change.path && change.role != ChangeRole::Cleanup;
        let needs_review = |change: &PathChange| change.touches_content() && !accepted.contains(&change.path);
        let reviewed = || changes.iter().enumerate().filter(|(_, change)| is_in_force(change) && needs_review(change));
        let mut holds: Holds = reviewed().filter_map(|(at, change)| Some((at, self.reason_by_name(change)?))).collect();
        let Some(facts) = &self.ignores else { return holds };

        let exposing = facts.exposing(host, accepted);
        let exposes = reviewed().filter(|(_, change)| exposing.contains(&change.path));
        holds.extend(exposes.map(|(at, _)| (at, HoldReason::Exposes)));
        let applied = facts.incoming.iter().filter(|(path, _)| facts.has_repository && !exposing.contains(*path));
        let after = facts.rules.with_files(&facts.workspace, applied);
        let mut matcher = IgnoreMatcher::new(&facts.workspace, &after);
        for (at, change) in reviewed().filter(|(_, change)| change.writes_content()) {
            let is_new = !change.from.as_ref().is_some_and(PathState::is_content);
            // git may track a file in an ignored directory. If the host has files of its own there, as in a virtual
            // environment, the box's would be used with them.
            let has_own = |dir: &RelPath| host.unlisted.contains_key(dir) || host.has_unlisted_below(dir);
            let mut is_ignored = || match facts.tracked.contains(&change.path) {
                true => matcher.ignored_above(&change.path).is_some_and(has_own),
                false => matcher.ignores(&change.path, false),
            };
            if is_new && is_ignored() {
                holds.entry(at).or_insert(HoldReason::Ignored);
            }
        }
        holds
    }

    fn reason_by_name(&self, change: &PathChange) -> Option<HoldReason> {
        let name = folded_path(&change.path);
        let touches = |paths: &[RelPath]| paths.iter().any(|path| name.starts_with(path) || path.starts_with(&name));
        // A symlink can replace a parent directory of settings, such as `.config`, and can lead anywhere.
        let is_symlink = change.from.iter().chain(&change.to).any(|state| matches!(state, PathState::Symlink(_)));
        let stands_for_settings = || {
            let last = name.split().1;
            SETTINGS.iter().filter_map(|setting| setting.split_once('/')).any(|(first, _)| last == first)
        };
        if is_setting(&change.path) || touches(&self.symlink_targets) || (is_symlink && stands_for_settings()) {
            Some(HoldReason::Settings)
        } else if touches(&self.programs) {
            Some(HoldReason::Program)
        } else {
            (self.has_filters && name.split().1 == ".gitattributes").then_some(HoldReason::Attributes)
        }
    }
}

impl IgnoreFacts {
    /// Returns the incoming `.gitignore` files that would make git stop ignoring one of the host's files.
    fn exposing(&self, host: &SyncSide, accepted: &BTreeSet<RelPath>) -> BTreeSet<&RelPath> {
        let mut held = BTreeSet::new();
        // Holding one file back can change the effect of another, so this repeats until nothing more is exposed.
        loop {
            let applied = || self.incoming.iter().filter(|(path, _)| !held.contains(path));
            let after = self.rules.with_files(&self.workspace, applied());
            if !self.rules.may_loosen_into(&after) {
                return held;
            }
            let [mut was, mut is] = [&self.rules, &after].map(|rules| IgnoreMatcher::new(&self.workspace, rules));
            let mut causes = Vec::new();
            for (path, state) in host.unlisted.iter().filter(|(path, _)| !conflict_copy::is_copy(path.as_bytes())) {
                if was.ignores(path, state.is_dir()) && !is.ignores(path, state.is_dir()) {
                    let above = applied().map(|(file, _)| file).filter(|file| path.starts_with(&file.split().0));
                    causes.extend(above.filter(|file| ignores::is_ignore_file(file) && !accepted.contains(*file)));
                }
            }
            if causes.is_empty() {
                return held;
            }
            held.extend(causes);
        }
    }
}
