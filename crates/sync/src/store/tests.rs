//! Checks that every version of every stored format loads. Real runs wrote the fixtures; never regenerate them.

use boxhome_fs::RelPath;

use super::{Stored, *};
use crate::apply::rescue::SwapLog;
use crate::baseline::{Baseline, HoldReason, PendingKind, PushIntent};
use crate::box_commits::BoxCommits;
use crate::journal::PullRecord;
use crate::kept_back::KeptBack;
use crate::listing;
use crate::messages::PathState;
use crate::testing::path;
use crate::tree::HashCache;

fn fixture(name: &str) -> Vec<u8> {
    fs::read(format!("{}/../../tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Loads the fixture of a format's current version, and checks that encoding it gives the same bytes.
fn current_version<T: Stored>() -> T {
    let bytes = fixture(&format!("{}-v{}", T::KIND, T::VERSION));
    let (value, mut written) = (decode(&bytes).unwrap(), Vec::new());
    encode(&value, &mut written).unwrap();
    assert_eq!(written, bytes, "{} has changed, and needs a new version", T::KIND);
    value
}

fn file(content: &str, is_executable: bool) -> PathState {
    PathState::File { size: content.len() as u64, hash: listing::hash_of(content.as_bytes()), is_executable }
}

fn names<'p>(paths: impl IntoIterator<Item = &'p RelPath>) -> Vec<&'p str> {
    paths.into_iter().map(|path| str::from_utf8(path.as_bytes()).unwrap()).collect()
}

#[test]
fn the_first_baseline_and_listing_open() {
    let (baseline, cache): (Baseline, HashCache) = (decode(&fixture("baseline-v1")).unwrap(), current_version());
    for items in [&baseline.items, &cache.items] {
        assert_eq!(names(items.iter().map(|item| &item.path)), ["bin", "bin/run", "link"]);
        let states: Vec<_> = items.iter().map(|item| item.state.clone()).collect();
        assert_eq!(states, [PathState::Dir, file("run\n", true), PathState::Symlink(b"bin/run".into())]);
    }
    assert_eq!((baseline.identity.pairing.unwrap().generation, cache.pairing), (1, baseline.identity.pairing));
    assert_eq!((baseline.repos[0].host_head.branch().unwrap().short(), cache.signatures.len()), ("main", 3));
}

#[test]
fn the_second_baseline_opens() {
    let baseline: Baseline = current_version();
    assert_eq!(baseline.identity.box_name, "cmd:x");
    assert_eq!(listing::find(&baseline.items, &path("a")), Some(&file("box\n", false)));
    assert_eq!(names(baseline.repos[0].staged.keys()), ["d"]);
    let [held, conflict, discarded] = &baseline.pending[..] else { panic!("{:?}", baseline.pending) };
    assert_eq!(names([&held.path, &conflict.path, &discarded.path]), [".mcp.json", "b", "c"]);
    assert_eq!([&held.kind, &discarded.kind], [&PendingKind::Held(HoldReason::Settings), &PendingKind::Discarded]);
    assert_eq!(conflict.copy(), Some(&path("b.boxhome-conflict-cmd-x")));
}

#[test]
fn the_records_of_a_run_open() {
    let record: PullRecord<'_> = current_version();
    let replaced = record.changes.iter().find(|change| change.path == path("a")).unwrap();
    assert_eq!((&replaced.from, &replaced.to), (&Some(file("a\n", false)), &Some(file("box\n", false))));
    assert_eq!((&record.repos[0].refs[0].name[..], record.modes.len()), ("refs/heads/main", record.changes.len()));
    assert_eq!(record.baseline.unwrap().update.pending.len(), 3);

    let (intent, swaps): (PushIntent, SwapLog) = (current_version(), current_version());
    assert_eq!((&intent.changes[0].path, &intent.changes[0].to), (&path("a"), &Some(file("pushed\n", false))));
    assert_eq!((&swaps.0[0].path, &swaps.0[0].to), (&path("a"), &intent.changes[0].to));
}

#[test]
fn the_list_of_what_is_kept_back_opens() {
    let kept_back: KeptBack = current_version();
    assert_eq!(kept_back.names, [AbsPath::root().join("x.log")].into());
    let mut is_loosened = kept_back.loosened(&AbsPath::root());
    assert_eq!([is_loosened(&path("x.log"), false), is_loosened(&path("y.log"), false)], [true, false]);
}

#[test]
fn the_list_of_a_boxs_commits_opens() {
    assert_eq!(current_version::<BoxCommits>().commits.len(), 1);
}

#[test]
fn any_cut_or_changed_byte_is_noticed() {
    for bytes in ["baseline-v1", "baseline-v2"].map(fixture) {
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert!(decode::<Baseline>(&changed).is_err() && decode::<Baseline>(&bytes[..at]).is_err(), "{at}");
        }
    }
}
