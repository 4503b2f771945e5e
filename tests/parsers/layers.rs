//! The stacking of layers. An input has a line for each member, as `KIND PATH TARGET`, and `--` between layers.

#[allow(clippy::duplicate_mod, dead_code)]
#[path = "../audit/layers.rs"]
mod archives;

use std::collections::BTreeMap;

use boxhome_diagnose::image::view::ImageView;
use boxhome_diagnose::image::{Image, ImageNode, ImageSelector, ImageSource};
use boxhome_fs::{View, is_printable};
use serde_json::json;
use tar_core::EntryType::{Char, Directory, Fifo, Link, Regular, Symlink};

use self::archives::{END, header, member, parts};
use super::own_rights;
use super::{Trial, trial};

fn layer(lines: &str) -> Vec<u8> {
    let one = |(number, line): (usize, &str)| {
        let mut words = line.splitn(3, ' ');
        let kinds = [("c", Char), ("d", Directory), ("f", Regular), ("h", Link), ("l", Symlink), ("p", Fifo)];
        let (letter, path) = words.next().zip(words.next())?;
        let mut header = header(kinds.into_iter().find(|(known, _)| *known == letter)?.1, path, number as u32 & 0o777);
        Some(member(header.link_name(words.next().unwrap_or_default()), b""))
    };
    lines.lines().enumerate().filter_map(one).flatten().chain(END).collect()
}

/// Each entry with what it is. `None` if the image is refused.
fn stack(layers: &[&str]) -> Option<BTreeMap<String, String>> {
    let parts = parts(&layers.iter().copied().map(layer).collect::<Vec<_>>(), json!({}));
    let members = parts.iter().map(|(name, bytes)| member(&mut header(Regular, name, 0o644), bytes));
    let archive: Vec<_> = members.flatten().chain(END).collect();
    let image = Image::open(
        own_rights(),
        "it",
        ImageSource::Stream(Box::new(move |read| read(&mut &archive[..]))),
        &ImageSelector::default(),
    );
    let image = image.inspect_err(|error| assert!(is_printable(&error.message))).ok()?;
    let (view, mut entries, mut pending) =
        (ImageView::new(&image), BTreeMap::new(), vec![(String::new(), ImageNode::ROOT)]);
    while let Some((path, dir)) = pending.pop() {
        for name in view.names(&dir, |_| true) {
            let (node, name) = (view.child(&dir, &name).unwrap(), name.to_str().unwrap());
            assert!(view.inode(&dir).is_dir() && !matches!(name, "" | "." | "..") && !name.contains(['/', '\0']));
            let (path, inode) = (format!("{path}/{name}"), view.inode(&node));
            let facts = format!("{:?} {:o} {:?}", inode.kind, inode.mode, view.symlink_target(&node).ok());
            assert_eq!(entries.insert(path.clone(), facts), None);
            pending.push((path, node));
        }
    }
    Some(entries)
}

pub fn layers_give_a_tree_and_an_opaque_root_hides_all_below() -> Trial {
    let samples = [
        "d a\nf a/b\nl c a\nh d a/b\n--\nf a/.wh.b\nl e /a\nf e/f\n--\nd a\nf a/.wh..wh..opq\np a/g\nc d",
        "f ./a/b/c\nl a/l ../a/b\nf a/l/d\n--\nh a/h a/l/c\nf .wh.a\nd a/b/",
    ];
    trial(&samples, &[b"\n--\n", b".wh.", b".wh..wh..opq", b"\nl a ", b"\nh b ", b"\nd a/", b"/a", b"/.."], |input| {
        let text = String::from_utf8_lossy(input);
        let layers: Vec<_> = text.split("\n--\n").take(8).collect();
        let top = format!("{}\nf .wh..wh..opq", layers[layers.len() - 1]);
        // Only a hard link can reach into the layers below.
        if !top.contains("h ")
            && let Some(hidden) = stack(&[&layers[..layers.len() - 1], &[&top]].concat())
        {
            assert_eq!(Some(hidden), stack(&[&top]));
        }
        stack(&layers).is_some()
    })
}
