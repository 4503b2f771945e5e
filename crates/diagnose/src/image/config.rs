//! An image's configuration: how it is run, and how it was built.

use std::collections::BTreeMap;
use std::fmt;

use boxhome_fs::{AbsPath, escape, text};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::digest::Digest;

/// The limit on each of: variables, volumes, entrypoint arguments and directories in `PATH`.
const MOST_SETTINGS: usize = 1000;

#[derive(Default)]
pub struct Config {
    pub platform: Option<String>,
    pub user: String,
    /// The variables, as `NAME=VALUE`.
    pub environment: Vec<String>,
    pub working_folder: Option<AbsPath>,
    pub volumes: Vec<AbsPath>,
    pub entrypoint: Vec<String>,
    /// The default arguments that follow the entrypoint.
    pub command: Vec<String>,
    /// The build steps, oldest first. Every layer has one, even if the image does not say what made the layer.
    pub history: Vec<Step>,
}

pub struct Step {
    /// The instruction, as the builder recorded it.
    pub created_by: Option<String>,
    /// The diff id of the layer that the step made, if it made one.
    pub layer: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub os: String,
    architecture: String,
    variant: Option<String>,
}

/// The configuration as it is stored. Lists and maps are optional because Go writes empty ones as `null`.
#[derive(Deserialize)]
pub struct Document {
    os: Option<String>,
    architecture: Option<String>,
    variant: Option<String>,
    config: Option<Settings>,
    rootfs: Filesystem,
    history: Option<Vec<Record>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    user: Option<String>,
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    volumes: Option<BTreeMap<String, IgnoredAny>>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Filesystem {
    diff_ids: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Record {
    created_by: Option<String>,
    empty_layer: Option<bool>,
}

impl Platform {
    pub fn of_this_machine() -> &'static str {
        if cfg!(target_arch = "aarch64") { "linux/arm64" } else { "linux/amd64" }
    }

    /// Returns whether this is the platform `wanted`, which has the form `[OS/]ARCHITECTURE[/VARIANT]`.
    pub fn is(&self, wanted: &str) -> bool {
        let wanted = wanted.trim().to_lowercase().replace("x86_64", "amd64").replace("aarch64", "arm64");
        let wanted = wanted.strip_prefix("linux/").unwrap_or(&wanted);
        let (architecture, variant) = wanted.split_once('/').unwrap_or((wanted, self.variant()));
        self.os == "linux" && (architecture, variant) == (&self.architecture, self.variant())
    }

    /// Returns whether this is the variant that the engines choose when none is named.
    pub fn is_usual_variant(&self) -> bool {
        self.variant() == self.usual_variant()
    }

    fn variant(&self) -> &str {
        self.variant.as_deref().filter(|variant| !variant.is_empty()).unwrap_or(self.usual_variant())
    }

    fn usual_variant(&self) -> &'static str {
        match self.architecture.as_str() {
            "amd64" => "v1",
            "arm" => "v7",
            "arm64" => "v8",
            _ => "",
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        self.variant.iter().filter(|variant| !variant.is_empty()).try_for_each(|variant| write!(f, "/{variant}"))
    }
}

impl Document {
    /// Validates the configuration of an image that has `layers` layers. Also returns the diff id of each.
    pub(super) fn into_config(self, layers: usize) -> Result<(Config, Vec<Digest>), String> {
        let os = self.os.filter(|os| !os.is_empty()).unwrap_or_else(|| "linux".into());
        if os != "linux" {
            return Err(format!("it is for {}, and a box is Linux", text::shortened(escape(os))));
        }
        let diff_ids = self.rootfs.diff_ids.unwrap_or_default();
        if diff_ids.len() != layers {
            return Err(format!("it lists {} layers, and the manifest {layers}; save the image again", diff_ids.len()));
        }
        let digests = diff_ids.iter().map(|id| Digest::parse(id)).collect::<Result<_, _>>()?;
        let settings = self.config.unwrap_or_default();
        let absolute = |path: String| AbsPath::root().join(path);
        let config = Config {
            platform: self.architecture.map(|architecture| {
                text::shortened(escape(Platform { os, architecture, variant: self.variant }.to_string()))
            }),
            // The engines read `:GROUP` as root with that group.
            user: settings
                .user
                .map(|user| if user.starts_with(':') { format!("0{user}") } else { user })
                .unwrap_or_default(),
            environment: settings.env.unwrap_or_default(),
            working_folder: settings.working_dir.filter(|path| !path.is_empty()).map(absolute),
            volumes: settings.volumes.unwrap_or_default().into_keys().map(absolute).collect(),
            entrypoint: settings.entrypoint.unwrap_or_default(),
            command: settings.cmd.unwrap_or_default(),
            history: history(self.history.unwrap_or_default(), diff_ids),
        };
        let folders =
            config.environment.iter().filter(|entry| entry.starts_with("PATH=")).map(|path| path.split(':').count());
        let counts = [config.environment.len(), config.volumes.len(), config.entrypoint.len(), folders.sum()];
        if counts.iter().any(|&count| count > MOST_SETTINGS) {
            return Err(super::bounds::past(MOST_SETTINGS as u64, "variables, volumes, arguments or folders of PATH"));
        }
        Ok((config, digests))
    }
}

/// Pairs the history with the layers. A history that does not account for every layer, as after squashing, is discarded
/// because it would blame the wrong steps.
fn history(records: Vec<Record>, diff_ids: Vec<String>) -> Vec<Step> {
    let has_layer = |record: &Record| record.empty_layer != Some(true);
    let is_whole = records.iter().filter(|record| has_layer(record)).count() == diff_ids.len();
    let mut layers = diff_ids.into_iter();
    if !is_whole {
        return layers.map(|layer| Step { created_by: None, layer: Some(layer) }).collect();
    }
    let step = |record: Record| Step {
        layer: if has_layer(&record) { layers.next() } else { None },
        created_by: record.created_by.filter(|text| !text.trim().is_empty()),
    };
    records.into_iter().map(step).collect()
}
