//! The access model against the kernel, on random trees of modes, owners, ACLs, flags, links and mounts.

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
const JUDGE: &str = "BOXHOME_TEST_JUDGE";
const USERS: [&str; 6] = [
    "as-agent",
    "setpriv --reuid 1000 --regid 1000 --clear-groups",
    "env",
    "setpriv --bounding-set -dac_override,-dac_read_search,-fowner",
    "setpriv --reuid 1002 --regid 1002 --clear-groups unshare --user --map-current-user",
    "setpriv --reuid 1002 --regid 1002 --clear-groups unshare --user --map-root-user",
];

enum Shape {
    Dir,
    File,
    Link(PathBuf),
}

/// The same seed gives the builder and each judge the same tree.
fn plan(random: &mut Rng, seed: u64) -> Vec<(PathBuf, Shape)> {
    let mut entries = vec![(PathBuf::from(format!("/srv/{seed}")), Shape::Dir)];
    for name in 0..14 {
        let dirs: Vec<_> = entries.iter().filter(|(_, shape)| matches!(shape, Shape::Dir)).collect();
        let path = dirs[random.usize(..dirs.len())].0.join(name.to_string());
        let shape = match random.u8(..10) {
            0..4 => Shape::Dir,
            4..8 => Shape::File,
            8 => Shape::Link(entries[random.usize(..entries.len())].0.clone()),
            _ => Shape::Link(format!("{}{}", ["", "../"][random.usize(..2)], random.u8(..14)).into()),
        };
        entries.push((path, shape));
    }
    entries
}

fn build(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let entries = plan(&mut random, seed);
    let mut later = Vec::new();
    for (path, shape) in &entries {
        match shape {
            Shape::Dir => fs::create_dir(path).unwrap(),
            Shape::File => fs::write(path, "").unwrap(),
            Shape::Link(target) => {
                symlink(target, path).unwrap();
                continue;
            }
        }
        chown(path, random.choice([0, 1000, 1002]), random.choice([0, 900, 1000, 1002])).unwrap();
        // Mostly open, or nothing below the top would ever be reached.
        let mode = random.u32(..0o1000) | random.choice([0, 0o111, 0o111, 0o555, 0o777, 0o1777]).unwrap();
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        let path = path.display();
        if random.u8(..3) == 0 {
            let mut entry = |who| (random.bool()).then(|| format!("{who}:{}", random.u8(..8)));
            let acl: Vec<_> =
                ["u:1002", "u:1000", "g:900", "g:1002", "g:", "m:"].into_iter().filter_map(&mut entry).collect();
            later.extend((!acl.is_empty()).then(|| format!("setfacl -m {} {path}", acl.join(","))));
        }
        later.extend(match random.u8(..24) {
            0 => Some(format!("chattr +i {path}")),
            1 => Some(format!("chattr +a {path}")),
            2 => Some(format!("mount --bind -o ro {path} {path}")),
            3 => Some(format!("mount --bind -o noexec,rw {path} {path}")),
            _ => None,
        });
    }
    // Mounts last, so that a read-only one does not stop the rest.
    later.sort_by_key(|line| line.starts_with("mount"));
    assert!(Command::new("sh").args(["-ec", &later.join("\n")]).status().unwrap().success(), "seed {seed}");
}

/// Really does it, and puts things back.
fn kernel(operation: Operation, path: &Path) -> io::Result<()> {
    let scratch = format!("scratch-{}", std::process::id());
    match operation {
        Operation::Read if fs::metadata(path)?.is_dir() => {
            fs::read_dir(path.join(".")).and(fs::metadata(path.join(".."))).map(drop)
        }
        Operation::Read => File::open(path).map(drop),
        Operation::Write => File::options().write(true).open(path).map(drop),
        Operation::Chmod => fs::set_permissions(path, Permissions::from_mode(fs::metadata(path)?.mode())),
        Operation::Create => File::create_new(path.join(&scratch)).and_then(|_| fs::remove_file(path.join(&scratch))),
        Operation::Execute => {
            let program = path.join(&scratch);
            File::create_new(&program)?.set_permissions(Permissions::from_mode(0o700))?;
            let allowed = access(&program, Access::EXEC_OK);
            fs::remove_file(&program).and(Ok(allowed?))
        }
        _ => {
            let real = fs::canonicalize(path)?;
            fs::rename(&real, real.with_file_name(&scratch))
                .map(|()| fs::rename(real.with_file_name(&scratch), &real).unwrap())
        }
    }
}

fn judge() {
    let (view, ids) = (LiveView::new(), identity::current());
    let user = Subject { ids: &ids, map: view.id_map() };
    let mut verdicts = BTreeMap::<String, usize>::new();
    for seed in 0..TREES {
        for (path, shape) in plan(&mut Rng::with_seed(seed), seed) {
            let through_parent = matches!(shape, Shape::Dir).then(|| path.join("..").join(path.file_name().unwrap()));
            for path in through_parent.into_iter().chain([path]) {
                let trail = Resolved::resolve(&view, &AbsPath::new(&path).unwrap()).unwrap();
                let reached = fs::metadata(&path);
                let is_refused = reached.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
                assert_eq!(
                    (trail.is_found(), user.check_search(&trail).is_err()),
                    (reached.is_ok(), is_refused),
                    "{path:?}: {trail:#?}"
                );
                if !trail.is_found() {
                    continue;
                }
                assert_eq!(*trail.physical_path(), fs::canonicalize(&path).unwrap());
                let mut operations = vec![Operation::Read, Operation::Chmod, Operation::Replace];
                operations.push(if trail.is(FileKind::Dir) { Operation::Create } else { Operation::Write });
                operations.extend(
                    (trail.is(FileKind::Dir) && user.check(&trail, Operation::Create).is_ok())
                        .then_some(Operation::Execute),
                );
                for operation in operations {
                    let (predicted, real) = (user.check(&trail, operation), kernel(operation, &path));
                    assert_eq!(
                        predicted.is_ok(),
                        real.is_ok(),
                        "{operation:?} {path:?}: {predicted:?}, {real:?}: {trail:#?}"
                    );
                    let verdict =
                        predicted.map_or_else(|blocked| format!("{:?}", blocked.denial), |()| "Allowed".into());
                    *verdicts.entry(verdict.split(' ').next().unwrap().into()).or_default() += 1;
                }
            }
        }
    }
    // The trees must reach every branch of the model, or agreement means little.
    if ids.uid.0 == 1002 && !view.id_map().is_remapped() {
        assert!(verdicts.len() == 11 && verdicts.values().all(|&count| count >= 5), "{verdicts:?}");
    }
}

#[test]
fn the_model_agrees_with_the_kernel() {
    boxed::run(&[], &["setfacl", "chattr"], || {
        if env::var_os(JUDGE).is_some() {
            return judge();
        }
        (0..TREES).for_each(build);
        for user in USERS {
            let judged =
                Command::new("env").args(user.split(' ')).args(boxed::this_test()).env(JUDGE, "1").output().unwrap();
            let passed = String::from_utf8_lossy(&judged.stdout).contains("1 passed");
            assert!(passed, "under `{user}`: {}", String::from_utf8_lossy(&judged.stderr));
        }
    });
}
