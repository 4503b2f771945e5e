//! Seeded random trees, which must come back as they went, also after random changes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, FileTimes, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use crate::shell::*;
use crate::trees::*;

fn all(top: &Path) -> Vec<PathBuf> {
    let mut paths = vec![top.to_owned()];
    for index in 0.. {
        let Some(path) = paths.get(index).cloned() else { break };
        if path.symlink_metadata().unwrap().is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        }
    }
    paths.sort();
    paths
}

/// Each entry's mode, time in units of `step`, first name and content.
fn describe(top: &str, step: i64) -> BTreeMap<PathBuf, (u32, i64, PathBuf, blake3::Hash)> {
    let mut first_names = BTreeMap::new();
    let entry = |path: PathBuf| {
        let (inode, name) = (path.symlink_metadata().unwrap(), path.strip_prefix(top).unwrap().to_owned());
        let content =
            fs::read_link(&path).map(|target| target.into_os_string().into_vec()).or_else(|_| fs::read(&path));
        let time = if inode.is_symlink() { 0 } else { (inode.mtime() * 1_000_000_000 + inode.mtime_nsec()) / step };
        let first = first_names.entry(inode.ino()).or_insert(name.clone()).clone();
        (name, (inode.mode(), time, first, blake3::hash(&content.unwrap_or_default())))
    };
    all(top.as_ref()).into_iter().skip(1).map(entry).collect()
}

fn name(random: &mut Rng) -> OsString {
    // Mostly from a few, so that one kind of entry often takes another's place.
    let length = *random.choice(&[0, 0, 0, 1, 3, 120, 254]).unwrap();
    let rest: Vec<_> = (0..length).map(|_| random.u8(1..)).filter(|&byte| byte != b'/').collect();
    OsString::from_vec([vec![*random.choice(b"ab- \n").unwrap()], rest].concat())
}

fn change(random: &mut Rng) {
    let paths = all("src".as_ref());
    let mut pick = |wanted: fn(&fs::Metadata) -> bool| {
        let fitting: Vec<_> = paths
            .iter()
            .filter(|path| path.as_os_str().len() < 3000 && wanted(&path.symlink_metadata().unwrap()))
            .collect();
        random.choice(fitting).cloned()
    };
    let (dir, file) = (pick(fs::Metadata::is_dir).unwrap(), pick(fs::Metadata::is_file));
    let path = dir.join(name(random));
    let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    let mode = |random: &mut Rng, least| Permissions::from_mode(random.u32(..0o1000) | least);
    match (random.u8(..10), file.filter(|file| file.exists())) {
        (0..3, _) => fs::create_dir(&path).and_then(|()| fs::set_permissions(&path, mode(random, 0o500))).unwrap(),
        (3, _) => symlink(name(random), &path).unwrap(),
        (4, Some(file)) => fs::hard_link(file, &path).unwrap(),
        (5, Some(file)) => File::options().write(true).open(file).unwrap().write_all_at(&[random.u8(..)], 0).unwrap(),
        _ => {
            let (file, size) =
                (File::create(&path).unwrap(), *random.choice(&[0, 1, 511, 512, 4000, 262_144, 262_145]).unwrap());
            let mut content = vec![0; size];
            random.fill(&mut content);
            file.write_all_at(&content, *random.choice(&[0, 0, 0, 600_000]).unwrap()).unwrap();
            file.set_permissions(mode(random, 0o400)).unwrap();
            file.set_times(
                FileTimes::new().set_modified(SystemTime::UNIX_EPOCH + Duration::from_nanos(random.u64(..1 << 62))),
            )
            .unwrap();
        }
    }
}

#[test]
fn a_random_tree_comes_back_unchanged_from_a_box_and_from_an_archive() {
    in_box_with(&["busybox"], || {
        cached_chroot();
        for seed in 0..6 {
            let mut random = Rng::with_seed(seed);
            sh("rm -rf src back box/work; mkdir src");
            for round in 0..3 {
                (0..40).for_each(|_| change(&mut random));
                sh(&format!("{TO_BOX} --delete src/. cmd:box:/work; {TO_BOX} --delete cmd:box:/work/. back"));
                sh("rm -rf unpacked; boxhome pack src | boxhome unpack - unpacked");
                for (copy, step) in [("box/work", 1), ("back", 1), ("unpacked", 1_000_000_000)] {
                    let (ours, theirs) = (describe("src", step), describe(copy, step));
                    let odd = ours.keys().chain(theirs.keys()).find(|name| ours.get(*name) != theirs.get(*name));
                    assert_eq!(
                        odd.map(|name| (name, ours.get(name), theirs.get(name))),
                        None,
                        "seed {seed}, round {round}, {copy}"
                    );
                }
                assert_eq!(owners("box/work"), BOX_AGENT.to_string());
            }
        }
    });
}
