//! The `[[keys]]` and `[check]` tables of a profile, which tell `seed` what a tool's settings mean and how to test
//! them.

use std::collections::BTreeMap;

use serde::Deserialize;

/// Says what the values of some keys are. Of the rules that match a key, the first applies.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct KeyRule {
    /// Dotted keys, without the indexes of lists. `*` stands for one key or a part of it, and `**` for any number.
    pub names: Vec<String>,
    pub is: KeyMeaning,
    /// The name of the only settings file that the rule is about.
    pub file: Option<String>,
    /// `KEY=VALUE`: the rule applies only in a table that has this entry.
    pub when: Option<String>,
    /// Whether the key restrains the agent, so that it is an error if it cannot work in the box.
    #[serde(default)]
    pub guard: bool,
    /// The enclosing key that is left out whole if the value cannot work in the box.
    pub entry: Option<String>,
    /// Whether the value stays, with a warning, where it cannot work. Without it, the tool might use a public server.
    #[serde(default)]
    pub stays: bool,
    /// A regular expression whose group is the part of the value that the rule is about.
    pub pattern: Option<String>,
    /// What the tool puts before a program's name, such as `git-credential-`.
    #[serde(default)]
    pub prefix: String,
    /// First words that name something built into the tool.
    #[serde(default)]
    pub except: Vec<String>,
    /// Whether a relative path starts at the working directory, and not at the settings file.
    #[serde(default)]
    pub project_relative: bool,
    /// For a switch, the programs that it needs when it is on.
    #[serde(default)]
    pub programs: Vec<String>,
    /// For a table or list of projects, when a project takes the trust of a directory above it.
    pub inherits: Option<TrustInheritance>,
    /// For a table of projects whose entries are tables, the key that holds the trust.
    pub trust: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum KeyMeaning {
    /// A file or directory that comes too.
    File,
    /// A file that comes too, and is read as settings of the same format.
    Include,
    /// An instructions file that comes too if it exists, with its imports.
    Instructions,
    /// The directory of a marketplace. Its list comes too, and the plugins in use.
    Marketplace,
    /// A command. Its script comes too, and the box must have the programs that it runs.
    Script,
    /// A directory of such scripts.
    Scripts,
    /// A command whose program the box must have.
    Program,
    /// A file, directory or socket that the box must have.
    Path,
    /// A directory that the tool creates and writes to.
    Directory,
    /// The address of a server or a proxy. If that is on loopback, something must listen there in the box.
    Address,
    /// A flag that needs the rule's `programs`.
    Switch,
    /// A permission rule, which may hold paths.
    Rule,
    /// A setting that needs a key or a keychain, which never leave the host.
    HostOnly,
    /// A table or list with an entry for each project's directory.
    Projects,
    /// The directory of the one project that the rule's `entry` is for.
    Project,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum TrustInheritance {
    Always,
    OutsideRepositories,
}

/// A command that makes a tool load its settings, and needs no network.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CheckCommand {
    pub command: Vec<String>,
    #[serde(default)]
    pub environment: BTreeMap<String, String>,
    /// Texts by which the tool reports a problem although it exits with 0.
    #[serde(default)]
    pub complaints: Vec<String>,
}

/// Syntax that some tools accept in a JSON file, and others refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum JsonExtension {
    Comments,
    TrailingCommas,
    ByteOrderMark,
}

/// Whether `text` matches `pattern`, in which `*` stands for any text without `separator`, and `**` for any text. A dot
/// in the pattern also matches a NUL, which is the separator of keys, since a key may hold dots.
pub fn matches_pattern(pattern: &[u8], text: &[u8], separator: u8) -> bool {
    let matches_from = |rest: &[u8], most: usize| (0..=most).any(|at| matches_pattern(rest, &text[at..], separator));
    match (pattern, text) {
        ([b'*', b'*', rest @ ..], _) => matches_from(rest, text.len()),
        ([b'*', rest @ ..], _) => matches_from(rest, text.iter().take_while(|&&byte| byte != separator).count()),
        ([wanted, rest @ ..], [found, later @ ..]) => {
            (wanted == found || (*wanted, *found) == (b'.', 0)) && matches_pattern(rest, later, separator)
        }
        _ => pattern.is_empty() && text.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_star_stays_within_a_key() {
        let matches = |pattern: &str, keys: &[&str]| matches_pattern(pattern.as_bytes(), keys.join("\0").as_bytes(), 0);
        assert!(matches("servers.*.command", &["servers", "a.b", "command"]));
        assert!(matches("credential*.helper", &["credential.https://a.b.helper"]));
        assert!(matches("**command", &["servers", "a", "env", "command"]));
        assert!(!matches("servers.*.command", &["servers", "a", "env", "command"]));
        assert!(!matches("servers.*", &["servers"]));
    }
}
