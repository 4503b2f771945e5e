//! Finds the secrets of a settings file by its keys, and computes the edits that remove them.

use std::sync::LazyLock;

use boxhome_diagnose::contract::profile::Profile;

use super::heuristics::{self, MASK, NameClass, classify_name, is_identifier, is_opaque, is_path, is_random};
use super::text::{self, TextContext};
use crate::pattern::{Regex, pattern};
use crate::seed::document::{ConfigValue, Edit, KeyPath, KeyStep, is_below_any};

/// Returns one edit for each value that is or contains a secret. The edits to a list are in the order of its elements.
pub fn edits(document: &ConfigValue, profile: &Profile) -> Vec<Edit> {
    let mut search = SecretSearch { profile, path: Vec::new(), edits: Vec::new() };
    search.visit(document, "", false);
    search.edits
}

struct SecretSearch<'a> {
    profile: &'a Profile,
    path: KeyPath,
    edits: Vec<Edit>,
}

impl SecretSearch<'_> {
    /// Searches `value`, which belongs to the key or flag `name`. A secret argument is masked rather than removed, so
    /// that the arguments after it keep their meaning.
    fn visit(&mut self, value: &ConfigValue, name: &str, is_argument: bool) {
        match value {
            ConfigValue::Table(table) => {
                for (key, value) in table {
                    self.path.push(KeyStep::Key(key.clone()));
                    if text::find(key.as_bytes(), TextContext::Document).is_empty() {
                        // git and npm put a section or an address before the name.
                        self.visit(value, key.rsplit(['.', ':']).next().unwrap_or(key), false);
                    } else {
                        self.edits.push(Edit::Remove(self.path.clone()));
                    }
                    self.path.pop();
                }
            }
            ConfigValue::Array(elements) | ConfigValue::Repeated(elements) => {
                let is_array = matches!(value, ConfigValue::Array(_));
                for (index, element) in elements.iter().enumerate() {
                    let name = if is_array { argument_name(&elements[..=index], name) } else { name };
                    self.path.push(KeyStep::Index(index));
                    self.visit(element, name, is_array);
                    self.path.pop();
                }
            }
            ConfigValue::Text(text) => self.visit_text(text, name, is_argument),
            ConfigValue::Literal(literal) => {
                let is_pin = literal.len() >= 4 && literal.bytes().all(|byte| byte.is_ascii_digit());
                if is_pin && self.classify(name) == NameClass::Password {
                    self.edits.push(Edit::Remove(self.path.clone()));
                }
            }
        }
    }

    fn is_of_server(&self) -> bool {
        self.path.iter().any(|step| matches!(step, KeyStep::Key(key) if key.starts_with("mcp")))
    }

    fn classify(&self, name: &str) -> NameClass {
        if is_below_any(&self.path, &self.profile.not_secrets) {
            NameClass::Public
        } else if self.profile.secrets.iter().any(|secret| secret.eq_ignore_ascii_case(name)) {
            NameClass::Password
        } else {
            classify_name(name)
        }
    }

    fn visit_text(&mut self, text: &str, name: &str, is_argument: bool) {
        let is_prose = (text.trim().contains('\n') && text.contains(' '))
            || name.contains("instructions")
            || name.contains("prompt");
        let is_rule = is_below_any(&self.path, &self.profile.not_secrets);
        let context = if is_prose || is_rule { TextContext::Document } else { TextContext::Setting };
        let mut found = text::find(text.as_bytes(), context);
        if found.is_empty() && self.is_of_server() {
            found.extend(random_path_segment(text));
        }
        let is_all_secret = self.is_secret(heuristics::without_scheme(text.trim()), name, is_argument)
            || found.iter().any(|secret| secret.range.len() == text.trim().len());
        // A credential helper that prints a masked key would override a login that works, so it is removed.
        let is_broken_helper = is_helper(name) && (!found.is_empty() || prints_literal(text));
        let path = self.path.clone();
        if is_all_secret && is_argument {
            self.edits.push(Edit::SetText(path, MASK.into()));
        } else if is_all_secret || (is_broken_helper && !is_argument) || (name == "extraheader" && !found.is_empty()) {
            self.edits.push(Edit::Remove(path));
        } else if !found.is_empty() {
            let masked = text::replace(text.as_bytes(), &found);
            self.edits.push(Edit::SetText(path, String::from_utf8_lossy(&masked).into()));
        }
    }

    /// Whether a whole value is a secret, by its name and form. Except for a server's, a random argument may be an id.
    fn is_secret(&self, value: &str, name: &str, is_argument: bool) -> bool {
        if heuristics::is_keyword(value) || heuristics::is_reference(value) {
            return false;
        }
        // A table such as `[tokens]` gives its meaning to the keys in it.
        let mut class = self.classify(name);
        if let [.., KeyStep::Key(table), KeyStep::Key(_)] = &self.path[..]
            && (self.path.len() == 2 || name == "value")
            && class == NameClass::Unknown
            && classify_name(table).suggests_secret()
        {
            class = NameClass::Maybe;
        }
        // These are a login as `USER/PASSWORD`, and a database's address without a scheme.
        let lowercase = name.to_ascii_lowercase();
        let is_login = (lowercase.ends_with("_auth") && value.contains(['/', ':']))
            || (lowercase.ends_with("dsn") && value.contains('@'));
        match class {
            NameClass::Public => false,
            _ if is_login && !value.contains("://") && !is_path(value) => true,
            // A server takes its key by any name, or by none.
            NameClass::Unknown
                if self.is_of_server()
                    && (heuristics::is_hexadecimal(value) || (is_random(value) && !value.contains('/'))) =>
            {
                true
            }
            NameClass::Password => true,
            NameClass::Token => !is_path(value),
            NameClass::Maybe if value.len() >= 20 && value.bytes().all(|byte| byte.is_ascii_alphanumeric()) => true,
            NameClass::Maybe => is_opaque(value, 16) && !is_identifier(value) && !is_path(value),
            NameClass::Unknown => !is_argument && is_random(value) && !value.contains("://") && !is_path(value),
        }
    }
}

/// Returns the name that the last of `arguments` belongs to: the flag before it, or else the array's `key`.
fn argument_name<'a>(arguments: &'a [ConfigValue], key: &'a str) -> &'a str {
    match arguments {
        [.., ConfigValue::Text(flag)] if flag.starts_with("--") => "",
        [.., ConfigValue::Text(flag), _] if flag.starts_with('-') && !flag.contains('=') => flag,
        _ => key,
    }
}

/// Whether a key names a command that prints a credential, as `apiKeyHelper` and git's `credential.helper` do.
fn is_helper(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with("helper") || name.ends_with("credentialexport")
}

/// Whether a command ends by printing a literal word, as `echo word` does.
fn prints_literal(command: &str) -> bool {
    static PRINT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"\b(?:echo|printf)\s+(?:-n\s+|['"]?%s(?:\\n)?['"]?\s+)?['"]?[^\s'"$`=|<]+(?:\$[^\s{(]*)?['"\s]*$"#)
    });
    PRINT.is_match(command.as_bytes())
}

/// Finds a random segment in a URL's path. Some hosted MCP servers put the token there.
fn random_path_segment(address: &str) -> Option<text::SecretMatch> {
    let mut start = 0;
    for segment in address.split(['/', '?']).take_while(|_| address.starts_with("http")) {
        if is_random(segment) || heuristics::is_hexadecimal(segment) {
            return Some(text::masked(start..start + segment.len()));
        }
        start += segment.len() + 1;
    }
    None
}
