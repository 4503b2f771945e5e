//! The access model against the kernel, on random trees of modes, owners, ACLs, flags, symlinks and mounts.
#![expect(clippy::disallowed_methods, reason = "the test sets owners and ids itself")]

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::permission::Subject;
use boxhome_fs::access::resolve::Resolved;
use boxhome_fs::{AbsPath, FileKind, LiveView, View};
use boxhome_privileged::identity;
use fastrand::Rng;
use rustix::fs::{Access, access};

use crate::boxed;

const TREES: u64 = 120;
const IS_COMPARING: &str = "BOXHOME_TEST_IS_COMPARING";
const USERS: [&str; 6] = [
    "as-agent",
    "setpriv --reuid 1000 --regid 1000 --clear-groups",
    "env",
    "setpriv --bounding-set -dac_override,-dac_read_search,-fowner",
    "setpriv --reuid 1002 --regid 1002 --clear-groups unshare --user --map-current-user",
    "setpriv --reuid 1002 --regid 1002 --clear-groups unshare --user --map-root-user",
];

enum PlannedEntry {
    Dir,
    File,
    Symlink(PathBuf),
}

/// Plans a random tree. The same seed gives the process that builds it and each user's process the same tree.
fn plan(random: &mut Rng, seed: u64) -> Vec<(PathBuf, PlannedEntry)> {
    let mut entries = vec![(PathBuf::from(format!("/srv/{seed}")), PlannedEntry::Dir)];
    for name in 0..14 {
        let dirs: Vec<_> = entries.iter().filter(|(_, entry)| matches!(entry, PlannedEntry::Dir)).collect();
        let path = dirs[random.usize(..dirs.len())].0.join(name.to_string());
        let entry = match random.u8(..10) {
            0..4 => PlannedEntry::Dir,
            4..8 => PlannedEntry::File,
            8 => PlannedEntry::Symlink(entries[random.usize(..entries.len())].0.clone()),
            _ => PlannedEntry::Symlink(format!("{}{}", ["", "../"][random.usize(..2)], random.u8(..14)).into()),
        };
        entries.push((path, entry));
    }
    entries
}

fn build(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let entries = plan(&mut random, seed);
    let mut commands = Vec::new();
    for (path, entry) in &entries {
        match entry {
            PlannedEntry::Dir => fs::create_dir(path).unwrap(),
            PlannedEntry::File => fs::write(path, "").unwrap(),
            PlannedEntry::Symlink(target) => {
                symlink(target, path).unwrap();
                continue;
            }
        }
        chown(path, random.choice([0, 1000, 1002]), random.choice([0, 900, 1000, 1002])).unwrap();
        // Most modes are permissive, or nothing below the top directory would ever be reached.
        let mode = random.u32(..0o1000) | random.choice([0, 0o111, 0o111, 0o555, 0o777, 0o1777]).unwrap();
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        let path = path.display();
        if random.u8(..3) == 0 {
            let mut acl_entry = |who| (random.bool()).then(|| format!("{who}:{}", random.u8(..8)));
            let acl: Vec<_> =
                ["u:1002", "u:1000", "g:900", "g:1002", "g:", "m:"].into_iter().filter_map(&mut acl_entry).collect();
            commands.extend((!acl.is_empty()).then(|| format!("setfacl -m {} {path}", acl.join(","))));
        }
        commands.extend(match random.u8(..24) {
            0 => Some(format!("chattr +i {path}")),
            1 => Some(format!("chattr +a {path}")),
            2 => Some(format!("mount --bind -o ro {path} {path}")),
            3 => Some(format!("mount --bind -o noexec,rw {path} {path}")),
            _ => None,
        });
    }
    // Mounts last, so that a read-only one does not stop the rest.
    commands.sort_by_key(|line| line.starts_with("mount"));
    assert!(Command::new("sh").args(["-ec", &commands.join("\n")]).status().unwrap().success(), "seed {seed}");
}

/// Performs the operation for real, and then undoes it.
fn perform(operation: Operation, path: &Path) -> io::Result<()> {
    let temporary = format!("temporary-{}", std::process::id());
    match operation {
        Operation::Read if fs::metadata(path)?.is_dir() => {
            fs::read_dir(path.join(".")).and(fs::metadata(path.join(".."))).map(drop)
        }
        Operation::Read => File::open(path).map(drop),
        Operation::Write => File::options().write(true).open(path).map(drop),
        Operation::Chmod => fs::set_permissions(path, Permissions::from_mode(fs::metadata(path)?.mode())),
        Operation::Create => {
            File::create_new(path.join(&temporary)).and_then(|_| fs::remove_file(path.join(&temporary)))
        }
        Operation::Execute => {
            let program = path.join(&temporary);
            File::create_new(&program)?.set_permissions(Permissions::from_mode(0o700))?;
            let allowed = access(&program, Access::EXEC_OK);
            fs::remove_file(&program).and(Ok(allowed?))
        }
        _ => {
            let real = fs::canonicalize(path)?;
            fs::rename(&real, real.with_file_name(&temporary))
                .map(|()| fs::rename(real.with_file_name(&temporary), &real).unwrap())
        }
    }
}

/// Compares the model's predictions with the kernel's results, as the user that this process runs as.
fn compare_with_kernel() {
    let (view, ids) = (LiveView::new(), identity::current());
    let user = Subject { ids: &ids, map: view.id_map() };
    let mut outcomes = BTreeMap::<String, usize>::new();
    for seed in 0..TREES {
        for (path, entry) in plan(&mut Rng::with_seed(seed), seed) {
            let through_parent =
                matches!(entry, PlannedEntry::Dir).then(|| path.join("..").join(path.file_name().unwrap()));
            for path in through_parent.into_iter().chain([path]) {
                let resolved = Resolved::resolve(&view, &AbsPath::new(&path).unwrap()).unwrap();
                let metadata = fs::metadata(&path);
                let is_refused = metadata.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
                assert_eq!(
                    (resolved.is_found(), user.check_search(&resolved).is_err()),
                    (metadata.is_ok(), is_refused),
                    "{path:?}: {resolved:#?}"
                );
                if !resolved.is_found() {
                    continue;
                }
                assert_eq!(*resolved.physical_path(), fs::canonicalize(&path).unwrap());
                let mut operations = vec![Operation::Read, Operation::Chmod, Operation::Replace];
                operations.push(if resolved.is(FileKind::Dir) { Operation::Create } else { Operation::Write });
                operations.extend(
                    (resolved.is(FileKind::Dir) && user.check(&resolved, Operation::Create).is_ok())
                        .then_some(Operation::Execute),
                );
                for operation in operations {
                    let (predicted, real) = (user.check(&resolved, operation), perform(operation, &path));
                    assert_eq!(
                        predicted.is_ok(),
                        real.is_ok(),
                        "{operation:?} {path:?}: {predicted:?}, {real:?}: {resolved:#?}"
                    );
                    let outcome =
                        predicted.map_or_else(|blocked| format!("{:?}", blocked.denial), |()| "Allowed".into());
                    *outcomes.entry(outcome.split(' ').next().unwrap().into()).or_default() += 1;
                }
            }
        }
    }
    // The trees must reach every branch of the model, or agreement means little.
    if ids.uid.0 == 1002 && !view.id_map().is_remapped() {
        assert!(outcomes.len() == 11 && outcomes.values().all(|&count| count >= 5), "{outcomes:?}");
    }
}

#[test]
fn the_model_agrees_with_the_kernel() {
    boxed::run(&[], &["setfacl", "chattr"], || {
        if env::var_os(IS_COMPARING).is_some() {
            return compare_with_kernel();
        }
        (0..TREES).for_each(build);
        for user in USERS {
            let output = Command::new("env")
                .args(user.split(' '))
                .args(boxed::this_test())
                .env(IS_COMPARING, "1")
                .output()
                .unwrap();
            let passed = String::from_utf8_lossy(&output.stdout).contains("1 passed");
            assert!(passed, "under `{user}`: {}", String::from_utf8_lossy(&output.stderr));
        }
    });
}
