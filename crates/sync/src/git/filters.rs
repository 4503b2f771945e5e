//! Clean filters, such as git-crypt's, which make a file's content in the repository differ from that in the tree.

use std::collections::{BTreeMap, BTreeSet};

use boxhome_fs::RelPath;

use super::Repo;
use super::pipes::{join_nul, split_nul};
use crate::{Result, listing};

pub const LFS: &str = "lfs";

/// Whether a filter encrypts, going by the names that such tools install theirs under.
pub fn encrypts(filter: &str) -> bool {
    let name = filter.to_lowercase();
    let words = ["age", "sops", "gpg", "strongbox", "vault", "secret", "secrets", "openssl"];
    name.contains("crypt") || name.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| words.contains(&word))
}

/// Whether git may take the file at this path for a `.gitattributes`, on any filesystem.
pub fn is_attributes(path: &RelPath) -> bool {
    listing::folded_name(path.split().1) == ".gitattributes"
}

impl Repo<'_> {
    /// Whether a tracked file passes through one of `filters`.
    pub fn uses_any(&self, filters: &BTreeSet<String>) -> Result<bool> {
        let paths: Vec<_> = if filters.is_empty() { Vec::new() } else { self.index.paths().collect() };
        Ok(!self.filtered(filters, &paths)?.is_empty())
    }

    /// Returns the names of the filters for which this side has a clean command.
    pub fn filters(&self) -> BTreeSet<String> {
        let name = |key: &str| {
            let rest = key.strip_prefix("filter.")?;
            rest.strip_suffix(".clean").or_else(|| rest.strip_suffix(".process")).map(String::from)
        };
        self.settings.iter().filter(|entry| !entry.value.is_empty()).filter_map(|entry| name(&entry.key)).collect()
    }

    /// Returns a (path, attribute, value) triple for each of `attributes` that is set on each of `paths`.
    pub fn attributes(&self, attributes: &[&str], paths: &[RelPath]) -> Result<Vec<(RelPath, String, String)>> {
        let mut all = self.attribute_values(attributes, paths)?;
        all.retain(|(.., value)| value != "unspecified" && value != "unset");
        Ok(all)
    }

    /// Like [`Self::attributes`], but also with those whose value is `unspecified` or `unset`.
    pub fn attribute_values(&self, attributes: &[&str], paths: &[RelPath]) -> Result<Vec<(RelPath, String, String)>> {
        let input = join_nul(paths.iter().map(RelPath::as_bytes));
        if input.is_empty() {
            return Ok(Vec::new());
        }
        let text = self.git(&["check-attr", "-z", "--stdin"])?.args(attributes).output(&input)?;
        let fields: Vec<_> = split_nul(&text).collect();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(fields
            .chunks_exact(3)
            .filter_map(|triple| Some((RelPath::new(triple[0]).ok()?, text(triple[1]), text(triple[2]))))
            .collect())
    }

    /// Returns those of `paths` that pass through one of `filters`, each with its filter.
    pub fn filtered(&self, filters: &BTreeSet<String>, paths: &[RelPath]) -> Result<BTreeMap<RelPath, String>> {
        if filters.is_empty() {
            return Ok(BTreeMap::new());
        }
        let found = self.attributes(&["filter"], paths)?.into_iter();
        Ok(found.filter(|(.., filter)| filters.contains(filter)).map(|(path, _, filter)| (path, filter)).collect())
    }
}
