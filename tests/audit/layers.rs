//! Layers and Docker archives, written byte by byte.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar_core::EntryType;
use tar_core::builder::EntryBuilder;

pub const END: [u8; 1024] = [0; 1024];

/// A member that is root's.
pub fn header(kind: EntryType, path: &str, mode: u32) -> EntryBuilder {
    let mut header = EntryBuilder::new_ustar();
    header.path(path).entry_type(kind).mode(mode).unwrap().uid(0).unwrap().gid(0).unwrap().mtime(0).unwrap();
    header
}

pub fn member(header: &mut EntryBuilder, content: &[u8]) -> Vec<u8> {
    let mut bytes = [&header.size(content.len() as u64).unwrap().finish_bytes(), content].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Writes /srv/image.tar, and its parts in /srv/parts. Layer N is `N.tar`, from 1, and was made by `RUN step-N`.
pub fn write_archive(layers: &[Vec<u8>], settings: Value) {
    let _ = fs::remove_dir_all("/srv/parts");
    fs::create_dir("/srv/parts").unwrap();
    let write = |name: &str, bytes: &[u8]| fs::write(format!("/srv/parts/{name}"), bytes).unwrap();
    let names: Vec<_> = (1..=layers.len()).map(|number| format!("{number}.tar")).collect();
    names.iter().zip(layers).for_each(|(name, layer)| write(name, layer));
    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": settings,
        "rootfs": { "type": "layers", "diff_ids": layers.iter().map(|layer| format!("sha256:{}", sha256(layer))).collect::<Vec<_>>() },
        "history": (1..=layers.len()).map(|number| json!({ "created_by": format!("RUN step-{number}") })).collect::<Vec<_>>(),
    })
    .to_string();
    let name = format!("{}.json", sha256(config.as_bytes()));
    write(&name, config.as_bytes());
    write(
        "manifest.json",
        json!([{ "Config": name, "RepoTags": ["localhost/image:latest"], "Layers": names }]).to_string().as_bytes(),
    );
    assert!(Command::new("sh").args(["-c", "cd /srv/parts && tar -cf ../image.tar *"]).status().unwrap().success());
}
