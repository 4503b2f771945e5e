//! Selects one image from an archive's index or `manifest.json`, and finds its configuration and layers.

use std::collections::HashMap;

use boxhome_fs::{Error, ErrorCode, RelPath, escape, text};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::archive_index::FORMATS_ADVICE;
use super::config::{ConfigJson, ImageConfig, Platform};
use super::digest::BlobDigest;
use super::layer::bad_archive;
use super::limits::{self, MAX_LAYERS, MAX_MANIFESTS};
use super::store::{Blob, BlobStore};

const NATIVE_PLATFORM: &str = if cfg!(target_arch = "aarch64") { "linux/arm64" } else { "linux/amd64" };
const NAME_KEYS: [&str; 2] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

/// Selects an image from an archive that holds several.
#[derive(Default)]
pub struct ImageSelector<'a> {
    pub platform: Option<&'a str>,
    pub tag: Option<&'a str>,
}

#[derive(Deserialize)]
struct OciDescriptor {
    digest: String,
    platform: Option<Platform>,
    annotations: Option<HashMap<String, String>>,
}

/// An OCI index or manifest. Media types are often left out, so the fields tell which one it is.
#[derive(Deserialize)]
struct IndexOrManifest {
    manifests: Option<Vec<OciDescriptor>>,
    config: Option<OciDescriptor>,
    layers: Option<Vec<OciDescriptor>>,
}

/// One image in the `manifest.json` that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerSaveEntry {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

struct ImageCandidate {
    tags: Vec<String>,
    platform: Option<Platform>,
    /// The configuration and the layers. An index may list platforms whose blobs were never fetched.
    parts: Result<(Blob, Vec<Blob>), Error>,
}

/// A blob that a document lists, or the reason why its name is invalid.
type ListedBlob = Result<Blob, String>;

impl Blob {
    fn named(name: &str) -> Result<Self, String> {
        let title = text::truncated(escape(name));
        let path = RelPath::new(name.as_bytes()).map_err(|why| format!("it lists {title}, and {why}"))?;
        let digest = name.strip_prefix("blobs/sha256/").and_then(BlobDigest::from_hex);
        Ok(Self { name: path, title, digest, diff_id: None })
    }

    fn from_descriptor(store: &BlobStore, descriptor: &OciDescriptor) -> Result<Self, String> {
        let digest = BlobDigest::parse(&descriptor.digest)?;
        let dir = if is_flat(store) { "" } else { "blobs/sha256/" };
        Ok(Self { digest: Some(digest.clone()), ..Self::named(&format!("{dir}{}", digest.hex()))? })
    }
}

fn find_blob(store: &BlobStore, name: &str) -> Option<Blob> {
    Blob::named(name).ok().filter(|blob| store.has(blob))
}

/// Returns whether the blobs lie beside their manifest, as skopeo writes for `dir:` and Podman for `docker-dir`.
fn is_flat(store: &BlobStore) -> bool {
    find_blob(store, "version").is_some() && find_blob(store, "index.json").is_none()
}

fn parse<T: DeserializeOwned>(store: &BlobStore, blob: &Blob) -> Result<T, Error> {
    serde_json::from_slice(&store.document(blob)?).map_err(|error| {
        store.part_error(&blob.title, &format!("{}; save the image again", text::truncated(escape(error.to_string()))))
    })
}

/// Returns the configuration and the layers of the selected image.
pub fn choose(store: &BlobStore, selector: &ImageSelector<'_>) -> Result<(ImageConfig, Vec<Blob>), Error> {
    let (config, mut layers) = pick(&store.title, candidates(store)?, selector)?.parts?;
    let document: ConfigJson = parse(store, &config)?;
    let (config, diff_ids) = document.into_config(layers.len()).map_err(|why| store.part_error(&config.title, &why))?;
    for (index, (layer, diff_id)) in layers.iter_mut().zip(diff_ids).enumerate() {
        (layer.title, layer.diff_id) = (format!("layer {} ({})", index + 1, layer.title), Some(diff_id));
    }
    Ok((config, layers))
}

fn candidates(store: &BlobStore) -> Result<Vec<ImageCandidate>, Error> {
    let mut found = Vec::new();
    if let Some(index) = find_blob(store, if is_flat(store) { "manifest.json" } else { "index.json" }) {
        expand(store, &index, Vec::new(), None, &mut found, &mut 0)?;
    }
    // Docker leaves the index empty for an image that is saved by its id.
    if let Some(list) = find_blob(store, "manifest.json").filter(|_| found.is_empty()) {
        let saved: Vec<DockerSaveEntry> = parse(store, &list)?;
        limits::check(saved.len(), MAX_MANIFESTS, "manifests").map_err(|why| store.part_error(&list.title, &why))?;
        found.extend(saved.into_iter().map(|saved| {
            // A configuration is named after its digest, in one of several ways.
            let digest = BlobDigest::from_hex(saved.config.trim_start_matches("sha256:").trim_end_matches(".json"));
            let config = Blob::named(&saved.config).map(|blob| Blob { digest: digest.or(blob.digest), ..blob });
            let parts = parts(config, saved.layers.iter().flatten().map(|name| Blob::named(name)));
            let parts = parts.map_err(|why| store.part_error(&list.title, &why));
            ImageCandidate { tags: saved.repo_tags.unwrap_or_default(), platform: None, parts }
        }));
    }
    // Signatures and attestations are listed as images of no platform.
    found.retain(|image| image.platform.as_ref().is_none_or(|platform| platform.os != "unknown"));
    for image in found.iter_mut().filter(|image| image.platform.is_none()) {
        image.platform = image.parts.as_ref().ok().and_then(|(config, _)| parse(store, config).ok());
    }
    if found.is_empty() {
        let why = format!("no index.json or manifest.json in it lists an image; {FORMATS_ADVICE}");
        return Err(bad_archive(&store.title, &why));
    }
    Ok(found)
}

fn parts(config: ListedBlob, layers: impl Iterator<Item = ListedBlob>) -> Result<(Blob, Vec<Blob>), String> {
    let layers: Vec<_> = layers.take(MAX_LAYERS + 1).collect::<Result<_, _>>()?;
    limits::check(layers.len(), MAX_LAYERS, "layers")?;
    Ok((config?, layers))
}

/// Adds to `found` the images that an index or a manifest lists. `count` limits both the breadth and the depth.
fn expand(
    store: &BlobStore,
    blob: &Blob,
    tags: Vec<String>,
    platform: Option<Platform>,
    found: &mut Vec<ImageCandidate>,
    count: &mut usize,
) -> Result<(), Error> {
    let bad = |why: String| store.part_error(&blob.title, &why);
    let listed = match parse::<IndexOrManifest>(store, blob) {
        Ok(IndexOrManifest { config: Some(config), layers, .. }) => {
            let layers = layers.iter().flatten().map(|layer| Blob::from_descriptor(store, layer));
            let parts = parts(Blob::from_descriptor(store, &config), layers).map_err(bad);
            found.push(ImageCandidate { tags, platform, parts });
            return Ok(());
        }
        Err(mut error) if platform.is_some() => {
            error.message += ", or choose with --platform the one that was fetched";
            found.push(ImageCandidate { tags, platform, parts: Err(error) });
            return Ok(());
        }
        listing => listing?.manifests.unwrap_or_default(),
    };
    *count += listed.len();
    limits::check(*count, MAX_MANIFESTS, "manifests").map_err(bad)?;
    listed.into_iter().try_for_each(|descriptor| {
        let own = NAME_KEYS.iter().filter_map(|&key| descriptor.annotations.as_ref()?.get(key).cloned());
        let tags = tags.iter().cloned().chain(own).map(text::truncated).collect();
        expand(store, &Blob::from_descriptor(store, &descriptor).map_err(bad)?, tags, descriptor.platform, found, count)
    })
}

fn pick(title: &str, mut found: Vec<ImageCandidate>, selector: &ImageSelector) -> Result<ImageCandidate, Error> {
    let listing = |found: &[ImageCandidate]| {
        let describe = |image: &ImageCandidate| {
            let platform = image.platform.as_ref().map(Platform::to_string);
            escape(image.tags.first().cloned().into_iter().chain(platform).collect::<Vec<_>>().join(" for "))
        };
        text::truncated(found.iter().map(describe).collect::<Vec<_>>().join(", "))
    };
    let all = listing(&found);
    let refuse = |why: &str, all: &str| ErrorCode::Usage.error(format!("{title} {why}: {all}"));
    if let Some(tag) = selector.tag {
        let names = [tag.trim().to_owned(), format!("{}:latest", tag.trim())];
        let is_meant = |own: &String| names.iter().any(|name| own == name || own.ends_with(&format!("/{name}")));
        found.retain(|image| image.tags.iter().any(is_meant));
    }
    let is_for = |image: &ImageCandidate, wanted: &str| image.platform.as_ref().is_some_and(|own| own.matches(wanted));
    let is_present = |platform: &&str| found.iter().any(|image| is_for(image, platform));
    let preferred = [NATIVE_PLATFORM, "linux/amd64"].into_iter().find(is_present);
    // Prefer this machine's platform only among the builds of a single image.
    let is_one_image = found.iter().all(|image| image.tags == found[0].tags);
    if let Some(platform) = selector.platform.or(preferred.filter(|_| is_one_image)) {
        found.retain(|image| is_for(image, platform) || (image.platform.is_none() && selector.platform.is_some()));
        let is_default = |image: &ImageCandidate| image.platform.as_ref().is_none_or(Platform::is_default_variant);
        if found.iter().all(|image| image.tags == found[0].tags) && found.iter().any(is_default) {
            found.retain(is_default);
        }
    }
    let config = |image: &ImageCandidate| image.parts.as_ref().ok().map(|(config, _)| config.name.clone());
    match &found[..] {
        [] => Err(refuse("has no such image; give --platform or --tag one of these", &all)),
        [first, rest @ ..] if rest.iter().all(|other| config(other) == config(first)) => Ok(found.swap_remove(0)),
        _ => Err(refuse("holds several images; choose one with --tag or --platform", &listing(&found))),
    }
}
