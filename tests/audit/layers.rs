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

/// The layers, the configuration and the manifest, by name. Layer N is `N.tar`, from 1, and was made by `RUN step-N`.
pub fn parts(layers: &[Vec<u8>], settings: Value) -> Vec<(String, Vec<u8>)> {
    let history = (1..=layers.len()).map(|number| json!({ "created_by": format!("RUN step-{number}") }));
    parts_with_history(layers, settings, history.collect())
}

pub fn parts_with_history(layers: &[Vec<u8>], settings: Value, history: Value) -> Vec<(String, Vec<u8>)> {
    let names: Vec<_> = (1..=layers.len()).map(|number| format!("{number}.tar")).collect();
    let diff_ids: Vec<_> = layers.iter().map(|layer| format!("sha256:{}", sha256(layer))).collect();
    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": settings,
        "rootfs": { "type": "layers", "diff_ids": diff_ids },
        "history": history,
    });
    let name = format!("{}.json", sha256(config.to_string().as_bytes()));
    let manifest = json!([{ "Config": name, "RepoTags": ["localhost/image:latest"], "Layers": names }]);
    let documents = [(name, config), ("manifest.json".into(), manifest)];
    names
        .into_iter()
        .zip(layers.to_vec())
        .chain(documents.map(|(name, json)| (name, json.to_string().into())))
        .collect()
}

/// Writes /srv/image.tar, and its parts in /srv/parts.
pub fn write_parts(parts: &[(String, Vec<u8>)]) {
    let _ = fs::remove_dir_all("/srv/parts");
    fs::create_dir("/srv/parts").unwrap();
    parts.iter().for_each(|(name, bytes)| fs::write(format!("/srv/parts/{name}"), bytes).unwrap());
    assert!(
        Command::new("sh")
            .args(["-c", "cd /srv/parts && tar --mtime=@0 -cf ../image.tar *"])
            .status()
            .unwrap()
            .success()
    );
}
