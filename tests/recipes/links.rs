//! The links between the pages of the manual.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages_in(dir: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(Path::new(ROOT).join(dir)).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.extension().is_some_and(|extension| extension == "md"))
}

fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// Each local link, as a path and the anchor in it.
fn links(page: &Path) -> Vec<(PathBuf, Option<String>)> {
    let text = prose(page);
    let targets = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    let resolve = |target: &str| {
        let (file, anchor) =
            target.split_once('#').map_or((target, None), |(file, anchor)| (file, Some(anchor.into())));
        (if file.is_empty() { page.into() } else { page.with_file_name(file) }, anchor)
    };
    targets.filter(|target| !target.contains("://")).map(resolve).collect()
}

/// Headings get their anchors as on GitHub.
fn has_anchor(page: &Path, anchor: &str) -> bool {
    prose(page).lines().filter_map(|line| line.strip_prefix('#')).any(|heading| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).eq(anchor.chars())
    })
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in ["", "docs", "docs/recipes"].into_iter().flat_map(pages_in) {
        for (target, anchor) in links(&page) {
            if !target.exists() || anchor.as_ref().is_some_and(|anchor| !has_anchor(&target, anchor)) {
                broken.push(format!("{} links to {} {}", page.display(), target.display(), anchor.unwrap_or_default()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let linked: Vec<_> = links(&Path::new(ROOT).join("README.md")).into_iter().map(|(target, _)| target).collect();
    let unlisted: Vec<_> =
        ["docs", "docs/recipes"].into_iter().flat_map(pages_in).filter(|page| !linked.contains(page)).collect();
    assert!(unlisted.is_empty(), "{unlisted:#?}");
}
