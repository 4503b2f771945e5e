//! Selects one image from an archive's index or `manifest.json`, and finds its configuration and layers.

use std::collections::HashMap;

use boxhome_fs::{Error, ErrorCode, RelPath, escape, text};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::bounds::{self, MOST_LAYERS, MOST_MANIFESTS};
use super::config::{Config, Document, Platform};
use super::digest::Digest;
use super::shelf::FORMS;
use super::store::Store;

const NAME_KEYS: [&str; 2] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

/// Selects an image from an archive that holds several.
#[derive(Default)]
pub struct Wanted<'a> {
    pub platform: Option<&'a str>,
    pub tag: Option<&'a str>,
}

/// One part of an image, and the digests that it must have.
#[derive(Clone)]
pub struct Blob {
    pub name: RelPath,
    /// The blob's name in messages.
    pub title: String,
    pub digest: Option<Digest>,
    pub diff_id: Option<Digest>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
    annotations: Option<HashMap<String, String>>,
}

/// An OCI index or manifest. Media types are often left out, so the fields tell which one it is.
#[derive(Deserialize)]
struct Listing {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

/// One image in the `manifest.json` that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

struct Candidate {
    tags: Vec<String>,
    platform: Option<Platform>,
    /// The configuration and the layers. An index may list platforms whose blobs were never fetched.
    parts: Result<(Blob, Vec<Blob>), Error>,
}

impl Blob {
    fn named(name: &str) -> Result<Self, String> {
        let title = text::shortened(escape(name));
        let path = RelPath::new(name.as_bytes()).map_err(|why| format!("it lists {title}, and {why}"))?;
        let digest = name.strip_prefix("blobs/sha256/").and_then(Digest::from_hex);
        Ok(Self { name: path, title, digest, diff_id: None })
    }

    fn described(store: &Store, descriptor: &Descriptor) -> Result<Self, String> {
        let digest = Digest::parse(&descriptor.digest)?;
        let folder = if is_flat(store) { "" } else { "blobs/sha256/" };
        Ok(Self { digest: Some(digest.clone()), ..Self::named(&format!("{folder}{}", digest.hex()))? })
    }
}

fn present(store: &Store, name: &str) -> Option<Blob> {
    Blob::named(name).ok().filter(|blob| store.has(blob))
}

/// Returns whether the blobs lie beside their manifest, as skopeo writes for `dir:` and Podman for `docker-dir`.
fn is_flat(store: &Store) -> bool {
    present(store, "version").is_some() && present(store, "index.json").is_none()
}

fn parse<T: DeserializeOwned>(store: &Store, blob: &Blob) -> Result<T, Error> {
    serde_json::from_slice(&store.document(blob)?).map_err(|error| {
        store.bad(&blob.title, &format!("{}; save the image again", text::shortened(escape(error.to_string()))))
    })
}

/// Returns the configuration and the layers of the selected image.
pub fn choose(store: &Store, wanted: &Wanted<'_>) -> Result<(Config, Vec<Blob>), Error> {
    let (config, mut layers) = pick(store, candidates(store)?, wanted)?.parts?;
    let document: Document = parse(store, &config)?;
    let (config, diff_ids) = document.into_config(layers.len()).map_err(|why| store.bad(&config.title, &why))?;
    for (index, (layer, diff_id)) in layers.iter_mut().zip(diff_ids).enumerate() {
        (layer.title, layer.diff_id) = (format!("layer {} ({})", index + 1, layer.title), Some(diff_id));
    }
    Ok((config, layers))
}

fn candidates(store: &Store) -> Result<Vec<Candidate>, Error> {
    let mut found = Vec::new();
    if let Some(index) = present(store, if is_flat(store) { "manifest.json" } else { "index.json" }) {
        expand(store, &index, Vec::new(), None, &mut found, &mut 0)?;
    }
    // Docker leaves the index empty for an image that is saved by its id.
    if let Some(list) = present(store, "manifest.json").filter(|_| found.is_empty()) {
        let saved: Vec<Saved> = parse(store, &list)?;
        if saved.len() > MOST_MANIFESTS {
            return Err(store.bad(&list.title, &bounds::past(MOST_MANIFESTS as u64, "manifests")));
        }
        found.extend(saved.into_iter().map(|saved| {
            // A configuration is named after its digest, in one of several ways.
            let digest = Digest::from_hex(saved.config.trim_start_matches("sha256:").trim_end_matches(".json"));
            let config = Blob::named(&saved.config).map(|blob| Blob { digest: digest.or(blob.digest), ..blob });
            let parts = parts(config, saved.layers.iter().flatten().map(|name| Blob::named(name)));
            let parts = parts.map_err(|why| store.bad(&list.title, &why));
            Candidate { tags: saved.repo_tags.unwrap_or_default(), platform: None, parts }
        }));
    }
    // Signatures and attestations are listed as images of no platform.
    found.retain(|one| one.platform.as_ref().is_none_or(|platform| platform.os != "unknown"));
    for one in found.iter_mut().filter(|one| one.platform.is_none()) {
        one.platform = one.parts.as_ref().ok().and_then(|(config, _)| parse(store, config).ok());
    }
    if found.is_empty() {
        let why = format!("cannot read {}: no index.json or manifest.json in it lists an image; {FORMS}", store.title);
        return Err(ErrorCode::BadArchive.because(why));
    }
    Ok(found)
}

fn parts(
    config: Result<Blob, String>,
    layers: impl Iterator<Item = Result<Blob, String>>,
) -> Result<(Blob, Vec<Blob>), String> {
    let layers: Vec<_> = layers.take(MOST_LAYERS + 1).collect::<Result<_, _>>()?;
    if layers.len() > MOST_LAYERS { Err(bounds::past(MOST_LAYERS as u64, "layers")) } else { Ok((config?, layers)) }
}

/// Adds to `found` the images that an index or a manifest lists. `count` limits both the breadth and the depth.
fn expand(
    store: &Store,
    blob: &Blob,
    tags: Vec<String>,
    platform: Option<Platform>,
    found: &mut Vec<Candidate>,
    count: &mut usize,
) -> Result<(), Error> {
    let bad = |why: String| store.bad(&blob.title, &why);
    let listed = match parse::<Listing>(store, blob) {
        Ok(Listing { config: Some(config), layers, .. }) => {
            let layers = layers.iter().flatten().map(|layer| Blob::described(store, layer));
            let parts = parts(Blob::described(store, &config), layers).map_err(bad);
            found.push(Candidate { tags, platform, parts });
            return Ok(());
        }
        Err(mut error) if platform.is_some() => {
            error.message += ", or choose with --platform the one that was fetched";
            found.push(Candidate { tags, platform, parts: Err(error) });
            return Ok(());
        }
        listing => listing?.manifests.unwrap_or_default(),
    };
    *count += listed.len();
    if *count > MOST_MANIFESTS {
        return Err(bad(bounds::past(MOST_MANIFESTS as u64, "manifests")));
    }
    listed.into_iter().try_for_each(|descriptor| {
        let own = NAME_KEYS.iter().filter_map(|&key| descriptor.annotations.as_ref()?.get(key).cloned());
        let tags = tags.iter().cloned().chain(own).map(text::shortened).collect();
        expand(store, &Blob::described(store, &descriptor).map_err(bad)?, tags, descriptor.platform, found, count)
    })
}

fn pick(store: &Store, mut found: Vec<Candidate>, wanted: &Wanted<'_>) -> Result<Candidate, Error> {
    let listing = |found: &[Candidate]| {
        let one = |one: &Candidate| {
            let platform = one.platform.as_ref().map(Platform::to_string);
            escape(one.tags.first().cloned().into_iter().chain(platform).collect::<Vec<_>>().join(" for "))
        };
        text::shortened(found.iter().map(one).collect::<Vec<_>>().join(", "))
    };
    let all = listing(&found);
    let refuse = |why: &str, all: &str| ErrorCode::Usage.because(format!("{} {why}: {all}", store.title));
    if let Some(tag) = wanted.tag {
        let names = [tag.trim().to_owned(), format!("{}:latest", tag.trim())];
        let is_meant = |own: &String| names.iter().any(|name| own == name || own.ends_with(&format!("/{name}")));
        found.retain(|one| one.tags.iter().any(is_meant));
    }
    let is_for = |one: &Candidate, wanted: &str| one.platform.as_ref().is_some_and(|platform| platform.is(wanted));
    let usual = [Platform::of_this_machine(), "linux/amd64"]
        .into_iter()
        .find(|&usual| found.iter().any(|one| is_for(one, usual)));
    // Prefer this machine's platform only among the builds of a single image.
    let is_one_image = found.iter().all(|one| one.tags == found[0].tags);
    if let Some(platform) = wanted.platform.or(usual.filter(|_| is_one_image)) {
        found.retain(|one| is_for(one, platform) || (one.platform.is_none() && wanted.platform.is_some()));
        let is_usual = |one: &Candidate| one.platform.as_ref().is_none_or(Platform::is_usual_variant);
        if found.iter().all(|one| one.tags == found[0].tags) && found.iter().any(is_usual) {
            found.retain(is_usual);
        }
    }
    let config = |one: &Candidate| one.parts.as_ref().ok().map(|(config, _)| config.name.clone());
    match &found[..] {
        [] => Err(refuse("has no such image; give --platform or --tag one of these", &all)),
        [first, rest @ ..] if rest.iter().all(|other| config(other) == config(first)) => Ok(found.swap_remove(0)),
        _ => Err(refuse("holds several images; choose one with --tag or --platform", &listing(&found))),
    }
}
