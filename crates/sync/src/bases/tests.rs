//! Tests of the store of bases, in a temporary directory.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use boxhome_fs::AbsPath;

use super::{BaseStore, FileVersionAt, batches, prune};
use crate::messages::PathState;
use crate::testing::*;
use crate::{listing, store};

fn add(store: &BaseStore, text: &str) -> u64 {
    store.add(vec![FileVersionAt { path: &path("f"), state: &file(text) }], |_| Some(text.into()))
}

/// Returns those of `texts` that the store gives back.
fn stored(store: &BaseStore, texts: &[&str]) -> BTreeSet<String> {
    let found = store.read(&texts.iter().map(|text| listing::hash_of(text.as_bytes())).collect());
    found.into_values().map(|text| String::from_utf8(text).unwrap()).collect()
}

#[test]
fn a_pack_is_private_and_no_damage_gives_other_content() {
    let dir = tempfile::tempdir().unwrap();
    let store = BaseStore::new(&AbsPath::new(dir.path()).unwrap());
    assert!(add(&store, "text\n") > 0 && add(&store, "text\n") == 0);
    let pack = store.packs().next().unwrap().path;
    assert_eq!([&store.dir, &pack].map(|path| path.metadata().unwrap().permissions().mode() & 0o777), [0o700, 0o600]);

    // A pack of the first version has the same content.
    let bytes = fs::read(format!("{}/../../tests/fixtures/bases-v1", env!("CARGO_MANIFEST_DIR"))).unwrap();
    fs::write(&pack, &bytes).unwrap();
    assert_eq!(stored(&store, &["text\n", "other"]), ["text\n".into()].into());
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 0x41;
        for damaged in [&changed, &bytes[..at]] {
            fs::write(&pack, damaged).unwrap();
            assert!(stored(&store, &["text\n"]).iter().all(|text| text == "text\n"), "{at}");
        }
    }
}

#[test]
fn pruning_keeps_what_any_baseline_has_and_bounds_the_packs() {
    let dir = tempfile::tempdir().unwrap();
    let state = AbsPath::new(dir.path()).unwrap();
    let store = BaseStore::new(&state);
    store::save(&state.join("other.baseline"), &baseline_of(&disk(&["f=0"]))).unwrap();
    for version in 0..40 {
        let written = add(&store, &version.to_string());
        store::save(&state.join("one.baseline"), &baseline_of(&disk(&[&format!("f={version}")]))).unwrap();
        prune(&state, written);
        assert!(store.packs().count() <= 16);
    }
    assert_eq!(stored(&store, &["0", "1", "20", "39"]), ["0".into(), "39".into()].into());
}

#[test]
fn a_batch_fits_in_memory() {
    let states =
        [5, 2, 2, 8, 1, 1].map(|size| PathState::File { size: size << 20, hash: [0; 16], is_executable: false });
    let name = path("f");
    let versions: Vec<_> = states.iter().map(|state| FileVersionAt { path: &name, state }).collect();
    assert_eq!(batches(&versions).map(<[_]>::len).collect::<Vec<_>>(), [2, 1, 1, 2]);
}
