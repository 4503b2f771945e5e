//! Finds what a settings or Markdown file refers to, by the rules of its profile.

use std::path::Path;

use boxhome_copy::Endpoint;
use boxhome_diagnose::contract::key_rule::{KeyMeaning, KeyRule};
use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::AbsPath;

use super::dependencies::{Dependency, DependencySearch, KnownDirs, SentAs};
use super::document::{ConfigValue, KeyPath, KeyStep};
use super::places::{expand_glob, normalized};
use super::plugins::PluginStates;
use super::rules::{self, RuleSet};
use super::selection::HostProject;
use super::{markdown, secrets};
use crate::profile_path::profile_path;

/// Values that switch a setting off, and further ones that switch it on, in place of a command or a path.
const OFF: [&str; 6] = ["", "0", "false", "no", "off", "none"];
const ON: [&str; 4] = ["1", "true", "yes", "on"];

/// A value that works in a box only if its dependencies are there.
#[derive(Debug, Default)]
pub struct Reference {
    /// The value's key. It is empty in a Markdown file.
    pub key: KeyPath,
    /// The keys that are left out if a dependency is missing. If there are none, the value stays.
    pub entries: Vec<KeyPath>,
    pub is_guard: bool,
    /// The value, if it is a shell line.
    pub shell_line: Option<String>,
    /// A relative path as it is spelled, and the file that it names on the host.
    pub relative: Option<(String, AbsPath)>,
    pub dependencies: Vec<Dependency>,
}

/// One file of the host that is searched for references.
pub struct ReferenceSearch<'a> {
    pub endpoint: &'a Endpoint<'a>,
    pub profile: &'static Profile,
    /// The file's path as its tool spells it, and with its symlinks resolved.
    pub path: &'a AbsPath,
    pub physical: &'a AbsPath,
    pub project: Option<&'a HostProject>,
    pub plugins: &'a PluginStates,
}

/// Whether a shell line is only `boxhome hook AGENT`, which informs the model and blocks nothing.
fn is_boxhome_hook(line: &str) -> bool {
    let program = line.rsplit_once(" hook ").filter(|(_, agent)| !agent.contains(' ')).map(|(program, _)| program);
    program.is_some_and(|program| program.ends_with("boxhome") && !program.contains(' '))
}

impl Reference {
    /// Returns the reference for a command. One that only notifies the user guards nothing.
    fn to_command(search: DependencySearch<'_>, shell_line: Option<String>, is_guard: bool) -> Self {
        let may_block = shell_line.as_ref().is_some_and(|line| line.contains("exit") || line.contains("echo"));
        let is_guard = is_guard && !shell_line.as_deref().is_some_and(is_boxhome_hook);
        match search.found.is_empty() && !may_block {
            true => Self { shell_line, dependencies: search.notifiers, ..Self::default() },
            false => Self { shell_line, dependencies: search.found, is_guard, ..Self::default() },
        }
    }
}

impl ReferenceSearch<'_> {
    fn state_dir(&self) -> Option<AbsPath> {
        profile_path(self.endpoint, self.profile.name, "{state}").ok()
    }

    fn dependency_search(&self, sends_scripts: bool) -> DependencySearch<'_> {
        let dir = self.path.parent().unwrap_or_else(AbsPath::root);
        let is_subdirectory = dir.ends_with("hooks") || dir.to_string_lossy().ends_with("-plugin");
        let plugin = if is_subdirectory { dir.parent() } else { Some(dir) };
        let project = self.project.filter(|project| project.is_sent).map(|project| project.dir.clone());
        DependencySearch::new(self.endpoint, KnownDirs { plugin, project, state: self.state_dir() }, sends_scripts)
    }

    pub fn in_settings(&self, document: &ConfigValue) -> Vec<Reference> {
        let (rules, mut found) = (RuleSet::for_file(self.profile, self.path), Vec::new());
        rules::visit(document, &mut |key, value| {
            let before = found.len();
            if let Some(rule) = rules.whole_value_rule(document, key) {
                found.extend(self.apply(rule, document, key, value));
            }
            if let ConfigValue::Text(text) = value {
                for (rule, part) in rules.parts(key, text) {
                    found.extend(self.apply(rule, document, key, &ConfigValue::Text(part)));
                }
            }
            found.len() == before
        });
        found
    }

    fn apply(&self, rule: &KeyRule, document: &ConfigValue, key: &[KeyStep], value: &ConfigValue) -> Option<Reference> {
        let text = value.text().map(str::trim);
        let first_word = text.and_then(|text| text.split_whitespace().next()).unwrap_or_default();
        let is_one_of = |words: &[&str]| text.is_some_and(|text| words.contains(&&text.to_lowercase()[..]));
        let needing = |dependencies| Reference { dependencies, is_guard: rule.guard, ..Reference::default() };
        let impossible = |why: &str| needing(vec![Dependency::Impossible(why.into())]);
        let reference = match rule.is {
            _ if is_one_of(&OFF) || rule.except.iter().any(|builtin| builtin == first_word) => return None,
            KeyMeaning::Projects | KeyMeaning::Project => return None,
            KeyMeaning::HostOnly => text.map(|_| impossible("it needs a key or a keychain of this machine"))?,
            KeyMeaning::Switch => {
                text.map(|_| needing(rule.programs.iter().cloned().map(Dependency::Program).collect()))?
            }
            _ if is_one_of(&ON) => return None,
            KeyMeaning::Script | KeyMeaning::Program => self.command(rule, value, document.at(key.split_last()?.1))?,
            KeyMeaning::Address => needing(vec![Dependency::Port(loopback_port(text?)?)]),
            KeyMeaning::Rule if text?.contains(secrets::MASK) => impossible("a secret in it was left out"),
            KeyMeaning::Rule => {
                let project = self
                    .project
                    .filter(|project| !project.is_sent && rules::mentions(text.unwrap_or_default(), &project.dir))?;
                impossible(&format!("it is about {}, which has not been pushed to this box", project.dir))
            }
            _ => Reference { is_guard: rule.guard, ..self.path_reference(rule, text?.trim_start_matches("unix://"))? },
        };
        let entries = if rule.stays { Vec::new() } else { rules::entries(rule, document, key) };
        Some(Reference { key: key.into(), entries, ..reference })
    }

    /// Returns the reference for the command that a value holds. The `args` of the value's table complete the command.
    fn command(&self, rule: &KeyRule, value: &ConfigValue, table: Option<&ConfigValue>) -> Option<Reference> {
        let texts =
            |list: &ConfigValue| Some(list.elements()?.iter().filter_map(|word| Some(word.text()?.into())).collect());
        let arguments: Option<Vec<String>> = table.and_then(|table| texts(table.get("args")?));
        let (mut search, mut shell_line) = (self.dependency_search(rule.is == KeyMeaning::Script), None);
        match (value, arguments) {
            (ConfigValue::Array(_), _) => search.add_command(&texts(value)?),
            (ConfigValue::Text(program), Some(arguments)) if !arguments.is_empty() => {
                search.add_command(&[vec![program.clone()], arguments].concat())
            }
            (ConfigValue::Text(line), _) => {
                // git marks a shell line with `!`.
                let line = line.trim_start();
                let prefix = if line.starts_with(['!', '/', '~']) { "" } else { &rule.prefix };
                search.add_line(&format!("{prefix}{}", line.trim_start_matches('!')));
                let is_bare_program =
                    rule.is == KeyMeaning::Program && search.path(line).is_some_and(|path| path.is_file());
                shell_line = (!is_bare_program).then(|| line.into());
            }
            _ => return None,
        }
        Some(Reference::to_command(search, shell_line, rule.guard))
    }

    fn path_reference(&self, rule: &KeyRule, spelled: &str) -> Option<Reference> {
        let (mut search, mut relative) = (self.dependency_search(true), None);
        let path = match search.path(spelled) {
            Some(path) => path,
            // Such a value is an address, a package, a variable or an exception to a list.
            None if spelled.contains([':', '$', '@', '{']) || spelled.starts_with(['!', '-', '+']) => return None,
            None if rule.project_relative => return None,
            None => relative.insert((spelled.to_owned(), self.beside(spelled))).1.clone(),
        };
        let dependencies = match rule.is {
            KeyMeaning::File => match expand_glob(&path) {
                Some((dir, files)) => files
                    .into_iter()
                    .map(|file| Dependency::Sent(file, SentAs::Data))
                    .chain([Dependency::Parent(dir)])
                    .collect(),
                None => vec![Dependency::Sent(path, SentAs::Data)],
            },
            KeyMeaning::Include => vec![Dependency::Sent(path, SentAs::Settings)],
            KeyMeaning::Instructions => vec![Dependency::Optional(path, SentAs::Instructions)],
            KeyMeaning::Marketplace => self.plugins.marketplace(self.endpoint.view, &path),
            KeyMeaning::Scripts => {
                search.add_scripts_in(path);
                search.found
            }
            KeyMeaning::Directory => vec![Dependency::Directory(path)],
            _ => vec![Dependency::Path(path)],
        };
        Some(Reference { relative, dependencies, ..Reference::default() })
    }

    /// Resolves a path relative to this file. If the file is a symlink, the one beside its target is the second choice.
    fn beside(&self, spelled: &str) -> AbsPath {
        let [first, second] = [self.path, self.physical].map(|file| normalized(&file.join(".."), spelled));
        if !first.exists() && second.exists() { second } else { first }
    }

    /// Finds the imports of a file that is read as `Instructions` or as a `Prompt`.
    pub fn imports(&self, text: &str, read_as: SentAs) -> Vec<Reference> {
        // A box can write to the project, so a file there is trusted no more than a stranger's.
        let is_in_project = self.project.is_some_and(|project| self.physical.starts_with(&project.dir));
        let (search, state) = (self.dependency_search(false), self.state_dir());
        let is_agents_markdown = |path: &AbsPath| {
            path.extension().is_some_and(|extension| extension == "md")
                && state.as_ref().is_some_and(|dir| path.starts_with(dir))
        };
        let import = |spelled: &str| {
            let unescaped = spelled.replace("\\ ", " ");
            let absolute = search.path(&unescaped);
            // Unlike a setting, an import in a file that is a symlink starts at the symlink's target.
            let beside_target =
                || Some(normalized(&self.physical.join(".."), &unescaped)).filter(|path| path.is_file());
            let path = absolute.clone().or_else(beside_target).unwrap_or_else(|| self.beside(&unescaped));
            let relative = absolute.is_none().then(|| (spelled.into(), path.clone()));
            let dependency = match read_as {
                // Any other word after `@` is a person or a package.
                _ if !path.is_file() => return None,
                SentAs::Instructions if !is_in_project => Dependency::Sent(path, SentAs::Instructions),
                _ if is_agents_markdown(&path) => Dependency::Optional(path, SentAs::Prompt),
                SentAs::Instructions => Dependency::Path(path),
                _ => return None,
            };
            Some(Reference { relative, dependencies: vec![dependency], ..Reference::default() })
        };
        markdown::imports(text).filter_map(import).collect()
    }

    /// Finds the hooks that a skill or a subagent declares in its front matter.
    pub fn front_matter_hooks(&self, text: &str) -> Vec<Reference> {
        let hook = |line: String| {
            let mut search = self.dependency_search(true);
            search.add_line(&line);
            Reference::to_command(search, Some(line), true)
        };
        markdown::hook_commands(text).map(hook).collect()
    }
}

/// Returns the port of an address on the loopback interface.
fn loopback_port(address: &str) -> Option<u16> {
    let authority = Path::new(address.rsplit("://").next()?).iter().next()?.to_str()?.rsplit('@').next()?;
    let (host, port) = authority.rsplit_once(':')?;
    (["localhost", "[::1]"].contains(&host) || host.starts_with("127.")).then(|| port.parse().ok())?
}
