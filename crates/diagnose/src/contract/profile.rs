//! Profiles, which list the paths that each tool reads and writes. `docs/contract.md` has the keys.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use boxhome_fs::access::{Adversary, Resolved};
use boxhome_fs::{AbsPath, Environment, FileKind, Globs, Uid, View, escape, text};
use boxhome_privileged::contract::{Need, Origin, ProfileTool, Role};
use serde::{Deserialize, Serialize};

use super::key_rule::{CheckCommand, JsonExtension, KeyRule, matches_pattern};
use super::tool_setting::ToolSetting;

static PROFILES: LazyLock<Vec<Profile>> = LazyLock::new(|| {
    let files: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));
    let parse = |&(name, text)| Profile { name, ..toml::from_str(text).expect("a test parses every built-in profile") };
    files.iter().map(parse).collect()
});

/// What one tool needs. Its paths are templates, which may start with `~`, `$VARIABLE` or `{name}`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Profile {
    #[serde(skip)]
    pub name: &'static str,
    /// The file of a profile that is not built in. Such a profile has no `name`; see [`Self::label`].
    #[serde(skip)]
    pub file: Option<AbsPath>,
    /// The version of the format, which is 1.
    pub(super) version: Option<i64>,
    pub title: String,
    pub programs: Vec<String>,
    pub daemon: bool,
    pub user_namespaces: bool,
    pub(super) database_variable: Option<String>,
    /// The candidate paths for each `{name}`. The first that can be expanded is used.
    pub(super) places: BTreeMap<String, Vec<String>>,
    /// The places that differ on a Mac.
    pub(super) macos_places: BTreeMap<String, Vec<String>>,
    /// The places that the tool's own settings may name. Each is a candidate only where its key is set.
    pub(super) configured: BTreeMap<String, ToolSetting>,
    folders: Vec<String>,
    /// Trees that must be writable if they exist. A tool that cannot create one uses another place.
    optional: Vec<String>,
    growing: Vec<String>,
    owned: Vec<String>,
    executable: Vec<String>,
    renamed_into: Vec<String>,
    expected: Vec<String>,
    files: Vec<String>,
    databases: Vec<String>,
    temporary: Vec<String>,
    tools: Vec<String>,
    settings: Vec<String>,
    credentials: Vec<String>,
    /// Settings that `seed` sends, but that the contract does not check.
    extras: Vec<String>,
    /// The format of each settings file whose extension does not show it, or that lies in a listed directory.
    formats: BTreeMap<String, SettingsFormat>,
    /// Keys that hold a secret although their names do not say so.
    pub secrets: Vec<String>,
    /// Keys below which a name such as `Authorization` is no sign of a secret.
    pub not_secrets: Vec<String>,
    /// Keys below which a list holds independent entries, so that `seed` keeps the entries of both sides.
    pub lists: Vec<String>,
    /// Keys that exclude each other within a table.
    pub alternatives: Vec<String>,
    /// Keys that say when a login was refreshed, or when it expires.
    pub login_dates: Vec<String>,
    /// Keys of a login whose tokens renew it.
    pub refresh_tokens: Vec<String>,
    /// How to log in if the login is in no file, as when a keychain holds it.
    pub login_advice: Option<String>,
    /// What the tool's JSON parser does not accept.
    pub json_refuses: Vec<JsonExtension>,
    /// Patterns for the Markdown files in which `@PATH` imports another file.
    imports: Vec<String>,
    /// Patterns for the Markdown files of skills, commands and subagents, whose front matter may declare hooks.
    prompts: Vec<String>,
    /// Each `KEY=VALUE` that switches all of the tool's hooks off.
    pub hooks_off: Vec<String>,
    /// For each file that also holds the tool's own state, the only keys that are sent.
    pub only: BTreeMap<String, Vec<String>>,
    /// The further keys of those files that are sent with `--credentials`.
    pub only_with_credentials: Vec<String>,
    pub keys: Vec<KeyRule>,
    pub check: Option<CheckCommand>,
    pub(super) private: Vec<PrivateRule>,
}

/// The syntax of a settings file that `seed` can merge by key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum SettingsFormat {
    Toml,
    /// JSON, which may have comments and trailing commas.
    Json,
    /// git's config.
    Git,
    /// Sections and keys, as Python reads them.
    Ini,
    /// `NAME=VALUE` on each line.
    Assignments,
    /// One entry on each line.
    Lines,
}

/// A path that its tool refuses to use if the mode has any of `refused_bits`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub(super) struct PrivateRule {
    pub path: String,
    /// Globs for entries of `path`. Without them the rule is about `path` itself.
    pub names: Option<Vec<String>>,
    pub refused_bits: u16,
}

/// The values that a profile's path templates are expanded with.
pub struct TemplateContext<'a> {
    pub environment: &'a Environment,
    pub home: Option<&'a AbsPath>,
    pub temporary: &'a Need,
    pub uid: Uid,
    /// Whether the tool's settings may move a path. A repair never goes by them.
    pub reads_settings: bool,
}

impl TemplateContext<'_> {
    fn with_uid(&self, template: &str) -> String {
        template.replace("{uid}", &self.uid.to_string())
    }
}

/// The path that a template stands for, and what decided it.
#[derive(Clone)]
struct ExpandedPath {
    path: AbsPath,
    variable: Option<String>,
    /// The key and the file that moved the path.
    setting: Option<String>,
    /// Whether the profile spells the path out from `/`.
    is_literal_path: bool,
}

/// The places that a tool's settings name, by their names in the profile.
type ConfiguredPlaces<'a> = BTreeMap<&'a str, ExpandedPath>;

impl ExpandedPath {
    fn new(path: AbsPath, variable: Option<String>) -> Self {
        Self { path, variable, setting: None, is_literal_path: false }
    }
}

impl Profile {
    pub fn all() -> &'static [Self] {
        &PROFILES
    }

    pub fn named(name: &str) -> Result<&'static Self, String> {
        let found = Self::all().iter().find(|profile| profile.name.eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| text::unknown_name("profile", name, Self::all().iter().map(|profile| profile.name)))
    }

    /// The name by which flags, contracts and reports refer to the profile.
    pub fn label(&self) -> &str {
        self.file.as_ref().and_then(|file| file.file_stem()?.to_str()).unwrap_or(self.name)
    }

    /// The templates of the paths that `seed` may send, each with whether it is a credential.
    pub fn seed_templates(&self) -> impl Iterator<Item = (&str, bool)> {
        let settings = self.settings.iter().chain(&self.extras).map(|template| (&template[..], false));
        settings.chain(self.credentials.iter().map(|template| (&template[..], true)))
    }

    /// The templates of the paths that hold the tool's logins, ids and history.
    pub fn private_templates(&self) -> impl Iterator<Item = &str> {
        self.credentials.iter().chain(&self.growing).chain(&self.files).chain(self.only.keys()).map(String::as_str)
    }

    /// The format of a settings file. `None` for a directory, and for a file that is never merged. An extension counts
    /// only for a file that the profile lists, because a skill may hold any JSON.
    pub fn format(&self, template: &str) -> Option<SettingsFormat> {
        let is_listed = || self.seed_templates().any(|(listed, _)| matches_path(listed, template));
        match self.formats.iter().find(|(pattern, _)| matches_path(pattern, template)) {
            Some((_, format)) => Some(*format),
            None if template.ends_with(".toml") && is_listed() => Some(SettingsFormat::Toml),
            None if (template.ends_with(".json") || template.ends_with(".jsonc")) && is_listed() => {
                Some(SettingsFormat::Json)
            }
            None => None,
        }
    }

    pub fn has_imports(&self, template: &str) -> bool {
        self.imports.iter().any(|pattern| matches_path(pattern, template))
    }

    pub fn is_prompt(&self, template: &str) -> bool {
        self.prompts.iter().any(|pattern| matches_path(pattern, template))
    }

    /// Expands a path template for a user with this environment and home.
    pub fn resolve_template(&self, template: &str, env: &Environment, home: Option<&AbsPath>) -> Option<AbsPath> {
        let temporary = &Need::new(env.temp_dir(), Role::Temporary, Origin::Account);
        Some(
            self.expand(
                template,
                &TemplateContext { environment: env, home, temporary, uid: Uid::ROOT, reads_settings: false },
            )?
            .path,
        )
    }

    /// Every path template with its role, except those of the `private` rules.
    pub(super) fn templates(&self) -> impl Iterator<Item = (&String, Role)> {
        let lists = [
            (&self.folders, Role::Dir),
            (&self.optional, Role::Dir),
            (&self.growing, Role::Growing),
            (&self.owned, Role::Owned),
            (&self.executable, Role::Executable),
            (&self.renamed_into, Role::RenamedInto),
            (&self.expected, Role::Expected),
            (&self.files, Role::File),
            (&self.databases, Role::Databases),
            (&self.temporary, Role::PrivateTemporary),
            (&self.tools, Role::ReadOnly),
            (&self.settings, Role::ReadOnly),
            (&self.credentials, Role::Credential),
        ];
        lists.into_iter().flat_map(|(templates, role)| templates.iter().map(move |template| (template, role)))
    }

    /// Expands the profile's templates into needs.
    pub fn needs(&self, view: &impl View, context: &TemplateContext<'_>) -> Vec<Need> {
        let configured = self.configured_places(view, context);
        let need = |template: &String, role: Role| {
            let expanded = self.expand_with(&context.with_uid(template), context, &configured)?;
            let tool = ProfileTool {
                profile: self.label().into(),
                title: self.title.clone(),
                // The variable would not override the setting.
                database_variable: self.database_variable.clone().filter(|_| expanded.setting.is_none()),
                is_literal_path: expanded.is_literal_path && self.file.is_some() && role.is_written(),
                setting: expanded.setting,
            };
            Some(Need { path: expanded.path, role, origin: Origin::Profile(tool), variable: expanded.variable })
        };
        let exists = |need: &Need| Resolved::resolve(view, &need.path).is_ok_and(|found| found.names_an_entry());
        let wanted = |(template, role): (&String, Role)| {
            need(template, role).filter(|need| !self.optional.contains(template) || exists(need))
        };
        let mut needs: Vec<_> = self.templates().filter_map(wanted).collect();
        for rule in &self.private {
            let Some(whole) = need(&rule.path, Role::Private(rule.refused_bits)) else { continue };
            match &rule.names {
                Some(globs) => needs.extend(matching_entries(view, &whole, globs, context.uid).unwrap_or_default()),
                None => needs.push(whole),
            }
        }
        needs
    }

    fn configured_places(&self, view: &impl View, context: &TemplateContext<'_>) -> ConfiguredPlaces<'_> {
        let read = |setting: &ToolSetting| {
            let file = self.expand(&context.with_uid(&setting.file), context)?.path;
            let path = setting.path(&setting.read(view, &file, context.uid)?, context.home, context.environment)?;
            let setting = Some(format!("`{}` in {file}", escape(&setting.key)));
            Some(ExpandedPath { setting, ..ExpandedPath::new(path, None) })
        };
        let settings = self.configured.iter().filter(|_| context.reads_settings);
        settings.filter_map(|(name, setting)| Some((name.as_str(), read(setting)?))).collect()
    }

    /// Expands a template as if the tool had no settings.
    fn expand(&self, template: &str, context: &TemplateContext<'_>) -> Option<ExpandedPath> {
        self.expand_with(template, context, &ConfiguredPlaces::new())
    }

    /// Returns `None` if a variable is unset or there is no home.
    fn expand_with(
        &self,
        template: &str,
        context: &TemplateContext<'_>,
        configured: &ConfiguredPlaces<'_>,
    ) -> Option<ExpandedPath> {
        let (head, rest) = template.split_once('/').unwrap_or((template, ""));
        let base = match head {
            "" => ExpandedPath { is_literal_path: true, ..ExpandedPath::new(AbsPath::root(), None) },
            "~" => ExpandedPath::new(context.home?.clone(), None),
            "{tmp}" => ExpandedPath::new(context.temporary.path.clone(), context.temporary.variable.clone()),
            _ if head.starts_with('$') => {
                ExpandedPath::new(context.environment.path(&head[1..])?, Some(head[1..].into()))
            }
            _ => {
                let name = head.trim_matches(['{', '}']);
                let on_a_mac = self.macos_places.get(name).filter(|_| cfg!(target_os = "macos"));
                let expand = |candidate: &String| self.expand_with(&context.with_uid(candidate), context, configured);
                match on_a_mac.or(self.places.get(name)) {
                    Some(candidates) => candidates.iter().find_map(expand)?,
                    None => configured.get(name)?.clone(),
                }
            }
        };
        Some(ExpandedPath { path: base.path.join(rest), ..base })
    }
}

fn matches_path(pattern: &str, template: &str) -> bool {
    matches_pattern(pattern.as_bytes(), template.as_bytes(), b'/')
}

/// Returns a need for each entry of a directory that matches `globs`. The user controls the entries, so their number is
/// limited. A symlink that the user could have planted is followed only to the user's own directory.
fn matching_entries(view: &impl View, dir: &Need, globs: &[String], user: Uid) -> Option<Vec<Need>> {
    const MAX_MATCHES: usize = 64;
    let resolved = Resolved::resolve(view, &dir.path).ok().filter(|resolved| resolved.is(FileKind::Dir))?;
    let is_own = resolved.last().inode.uid == user;
    if !is_own && Adversary::AnyoneButRoot(view.id_map()).planted_symlink(&resolved).is_some() {
        return None;
    }
    let globs = Globs::new(globs).ok()?;
    let names = view.names(&resolved.node, |name| globs.matches_name(name));
    Some(names.into_iter().take(MAX_MATCHES).map(|name| Need { path: dir.path.join(name), ..dir.clone() }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_profile_parses_and_every_path_in_it_expands() {
        let (environment, home) = (Environment::default(), AbsPath::root().join("h"));
        let temporary = Need::new(AbsPath::root().join("t"), Role::Temporary, Origin::Account);
        let context = TemplateContext {
            environment: &environment,
            home: Some(&home),
            temporary: &temporary,
            uid: Uid(7),
            reads_settings: false,
        };
        assert_eq!(Profile::all().len(), 19);
        for p in Profile::all() {
            for template in p.templates().map(|(template, _)| template).chain(p.private.iter().map(|rule| &rule.path)) {
                // A bare variable expands only when it is set, so it must be one that `places` lists.
                let moves_a_place =
                    template.starts_with('$') && p.places.values().flatten().any(|place| place == template);
                assert!(moves_a_place || p.expand(template, &context).is_some(), "{}: {template}", p.name);
            }
            let patterns = p.formats.keys().chain(p.only.keys()).chain(&p.imports).chain(&p.prompts);
            for template in p.seed_templates().map(|(template, _)| template).chain(patterns.map(String::as_str)) {
                let is_of_project = template.starts_with("{project}") || template == "{memory}";
                assert!(is_of_project || p.expand(template, &context).is_some(), "{}: {template}", p.name);
            }
            assert!(p.private.iter().flat_map(|rule| &rule.names).all(|globs| Globs::new(globs).is_ok()));
            assert!(!p.title.is_empty() && !p.programs.is_empty(), "{}", p.name);
        }
    }
}
