//! An image's `View` against what Docker and Podman mount, on random layers. `BOXHOME_TEST_ROUNDS` sets how many.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use boxhome_diagnose::image::view::ImageView;
use boxhome_diagnose::image::{Image, ImageSelector, ImageSource};
use boxhome_fs::Uid;
use boxhome_fs::access::resolve::Resolved;
use boxhome_fs::{AbsPath, Acl, FileKind, LiveView, View};
use boxhome_privileged::OwnRights;
use fastrand::Rng;
use serde_json::json;
use tar_core::EntryType::{self, Directory, Fifo, Link, Regular, Symlink};

use crate::boxed;
use crate::tar_layers::{END, header, member, parts, write_parts};

/// They lie side by side in one image, since loading an image is what takes time.
fn trees() -> u64 {
    std::env::var("BOXHOME_TEST_ROUNDS").map_or(150, |rounds| rounds.parse().unwrap())
}

const LAYERS: u64 = 5;

/// One tree's part of one layer. It has only what an engine can extract.
struct Part {
    random: Rng,
    bytes: Vec<u8>,
    taken: BTreeSet<String>,
    /// Each as it is spelled, and where it really is.
    dirs: Vec<(String, String)>,
    files: Vec<String>,
}

impl Part {
    fn put(&mut self, kind: EntryType, path: &str, target: &str) {
        let random = &mut self.random;
        let mode = random.u32(..0o2000);
        let mut header = header(kind, path, mode);
        header.link_name(target).uid(random.u64(..3) * 500).unwrap().gid(random.u64(..3) * 500).unwrap();
        if matches!(kind, Regular | Directory) && random.u8(..4) == 0 {
            // Three of its entries repeat the mode, as in any archive of real files.
            let [owner, mask, other] = [6, 3, 0].map(|shift| (mode >> shift) as u8 & 7);
            let (named, group) = ((2, random.u8(..8), random.u32(1..9)), (4, random.u8(..8), !0));
            let entries = [(1, owner, !0), named, group, (16, mask, !0), (32, other, !0)];
            let entries =
                entries.into_iter().flat_map(|(tag, rights, id)| [[tag, 0, rights, 0], id.to_le_bytes()].concat());
            header.add_pax(
                "SCHILY.xattr.system.posix_acl_access",
                [2, 0, 0, 0].into_iter().chain(entries).collect::<Vec<_>>(),
            );
        }
        let content =
            if kind == Regular && !path.contains(".wh.") { random.u64(..).to_string() } else { String::new() };
        self.bytes.extend(member(&mut header, content.as_bytes()));
    }

    fn add_something(&mut self) {
        let (spelled, real) = self.random.choice(&self.dirs).unwrap().clone();
        // The last is kept when its layer is read, so that contents can be compared without reading again.
        let name = self.random.choice(["a", "b", "c", "group"]).unwrap();
        let choice = self.random.u8(..16);
        let name = if choice == 0 { ".wh..wh..opq" } else { name };
        let (path, physical) = (format!("{spelled}/{name}"), format!("{real}/{name}"));
        if !self.taken.insert(physical.clone()) {
            return;
        }
        match choice {
            0 => self.put(Regular, &path, ""),
            1 | 2 => self.put(Regular, &format!("{spelled}/.wh.{name}"), ""),
            3 => self.put(Fifo, &path, ""),
            4 if !self.files.is_empty() => {
                let first = self.random.choice(&self.files).unwrap().clone();
                self.put(Link, &path, &first);
            }
            5 => {
                let (_, target) = self.random.choice(&self.dirs).unwrap().clone();
                let up = if self.random.bool() { "/".into() } else { "../".repeat(real.split('/').count()) };
                self.put(Symlink, &path, &format!("{up}{target}"));
                self.dirs.push((path, target));
            }
            6..=8 => {
                self.put(Regular, &path, "");
                self.files.push(physical);
            }
            // A directory that is only implied, by an entry in it.
            9 if spelled == real => {
                self.taken.insert(format!("{physical}/a"));
                self.put(Regular, &format!("{path}/a"), "");
                self.dirs.push((path, physical));
            }
            _ => {
                self.put(Directory, &path, "");
                self.dirs.push((path, physical));
            }
        }
    }
}

fn layer(number: u64) -> Vec<u8> {
    let part = |tree| {
        let (top, random) = (format!("tree-{tree}"), Rng::with_seed(tree * LAYERS + number));
        let dirs = vec![(top.clone(), top.clone())];
        let mut part = Part { random, bytes: Vec::new(), taken: BTreeSet::new(), dirs, files: Vec::new() };
        part.put(Directory, &top, "");
        (0..14).for_each(|_| part.add_something());
        part.bytes
    };
    (0..trees()).flat_map(part).chain(END).collect()
}

/// All that a view tells of each entry below `top`. A file is known by the first of its names.
fn describe<V: View>(view: &V, top: &str) -> BTreeMap<String, String> {
    let top = Resolved::resolve(view, &AbsPath::new(top).unwrap()).unwrap().node;
    let (mut pending, mut entries, mut first_names) = (vec![(String::new(), top)], BTreeMap::new(), BTreeMap::new());
    while let Some((path, dir)) = pending.pop() {
        for name in view.names(&dir, |name| !path.is_empty() || name.as_encoded_bytes().starts_with(b"tree-")) {
            // overlayfs lists a whiteout that hides nothing, although it cannot be opened.
            let Ok(node) = view.child(&dir, &name) else { continue };
            let path = format!("{path}/{}", name.display());
            let inode = view.inode(&node);
            let is_plain = inode.kind == FileKind::File && inode.nlink == 1;
            let content = (is_plain && name == "group").then(|| view.read(&node, 99).unwrap());
            let first = (inode.kind == FileKind::File)
                .then(|| (first_names.entry(inode.id).or_insert(path.clone()).clone(), inode.size));
            let acl: Option<Acl> = (inode.kind != FileKind::Symlink).then(|| view.acl(&node)).flatten();
            let facts = (inode.kind, inode.uid, inode.gid, acl, view.symlink_target(&node).ok(), first, content);
            entries.insert(path.clone(), format!("{:o} {facts:?}", inode.mode));
            pending.extend(inode.is_dir().then_some((path, node)));
        }
    }
    entries
}

#[test]
fn the_view_of_random_layers_is_what_the_engines_mount() {
    let engine = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/engine").into();
    boxed::run(&[engine], &["podman", "dockerd"], || {
        write_parts(&parts(&(0..LAYERS).map(layer).collect::<Vec<_>>(), json!({})));
        let image = Image::open(
            OwnRights::of(Uid::ROOT).unwrap(),
            "image.tar",
            ImageSource::Path("/srv/image.tar".into()),
            &ImageSelector::default(),
        )
        .unwrap();
        let ours = describe(&ImageView::new(&image), "/");
        assert!(ours.len() as u64 > 5 * trees(), "{}", ours.len());
        let podman = "engine podman; podman load -i image.tar >&2; podman mount $(podman create image none)";
        // Docker mounts a container only while it runs, so its layers are mounted here as it would.
        let docker = "engine docker; docker load -i image.tar >&2; mkdir merged; echo /srv/merged
            layers=$(docker inspect -f '{{.GraphDriver.Data.UpperDir}}:{{.GraphDriver.Data.LowerDir}}' localhost/image)
            mount -t overlay -o lowerdir=$layers overlay merged";
        for script in [podman, docker] {
            let mounted = Command::new("bash").args(["-ec", script]).output().unwrap();
            assert!(mounted.status.success(), "{}", String::from_utf8_lossy(&mounted.stderr));
            let theirs = describe(&LiveView::new(), String::from_utf8(mounted.stdout).unwrap().trim());
            for path in ours.keys().chain(theirs.keys()) {
                assert_eq!(ours.get(path), theirs.get(path), "{path}, after `{script}`");
            }
        }
    });
}
