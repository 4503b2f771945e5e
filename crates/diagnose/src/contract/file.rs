//! Parses `boxhome.toml`, with errors that name the line.

use std::ops::Range;

use boxhome_fs::{AbsPath, Code, Error, ErrorCode, escape, text};
use boxhome_privileged::contract::Protected;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::profile::Profile;

pub const MAX_BYTES: u64 = 1 << 20;
pub const KEYS: &[&str] = &["version", "user", "profiles", "writable", "sqlite", "protected", "daemons", "ignore"];
pub const IGNORE_KEYS: &[&str] = &["code", "path", "reason"];

/// A parsed `boxhome.toml`. Its paths are not resolved, because `~` depends on the user, who is chosen later.
#[derive(Debug, Default)]
pub struct ContractFile {
    pub path: Option<AbsPath>,
    pub user: Option<SpannedString>,
    /// The names are looked up later, since a box may have profiles of its own.
    pub profiles: Option<Vec<SpannedString>>,
    pub writable: Vec<SpannedString>,
    pub sqlite: Vec<SpannedString>,
    pub protected: Vec<SpannedString>,
    /// `None` allows every daemon.
    pub daemons: Option<Vec<&'static Profile>>,
    pub ignores: Vec<(Code, Option<SpannedString>)>,
}

/// A string from the contract file, with its `FILE:LINE` for error messages.
#[derive(Debug)]
pub struct SpannedString {
    pub text: String,
    location: String,
}

impl SpannedString {
    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        ErrorCode::BadContract.error(format!("{}: {problem}", self.location))
    }
}

type TomlValue<'a> = Spanned<DeValue<'a>>;

/// Extracts typed values from the TOML of one contract file.
struct ContractParser<'a> {
    path: &'a AbsPath,
    /// The byte offset of each newline.
    newlines: Vec<usize>,
}

impl ContractFile {
    pub fn parse(path: &AbsPath, bytes: &[u8]) -> Result<Self, Error> {
        let newlines = bytes.iter().enumerate().filter(|(_, byte)| **byte == b'\n').map(|(at, _)| at).collect();
        let parser = ContractParser { path, newlines };
        if bytes.len() as u64 > MAX_BYTES {
            return Err(ErrorCode::BadContract.error(format!("{path}: a contract may have at most {MAX_BYTES} bytes")));
        }
        let not_text = |at: usize| parser.error(at..at, "this is not UTF-8 text; save the file as UTF-8");
        let content = str::from_utf8(bytes).map_err(|error| not_text(error.valid_up_to()))?;
        let table = DeTable::parse(content).map_err(|error| {
            let problem = format!("this is not valid TOML: {}", escape(error.message()));
            parser.error(error.span().unwrap_or_default(), problem)
        })?;
        let table = table.into_inner();
        // Check the version first, so that a newer format is reported as such and not as an unknown key.
        if let Some(version) = table.get("version")
            && version.get_ref().as_integer().is_none_or(|number| number.as_str() != "1")
        {
            let problem = "this boxhome reads only `version = 1`, without quotes; a later one needs a newer boxhome";
            return Err(parser.error(version.span(), problem));
        }
        parser.check_keys(&table, KEYS)?;

        let strings = |key| table.get(key).map(|value| parser.strings(key, value)).transpose();
        let daemon = |name: &SpannedString| {
            let daemons = Profile::all().iter().filter(|profile| profile.daemon).map(|profile| profile.name);
            let found = Profile::named(&name.text).ok().filter(|profile| profile.daemon);
            found.ok_or_else(|| name.error(text::unknown_name("daemon", &name.text, daemons)))
        };
        let rules = table.get("ignore").map(|value| parser.list("ignore", value, r#"[{ code = "…", path = "…" }]"#));
        Ok(Self {
            path: Some(path.clone()),
            user: table.get("user").map(|value| parser.user(value)).transpose()?,
            profiles: strings("profiles")?,
            writable: strings("writable")?.unwrap_or_default(),
            sqlite: strings("sqlite")?.unwrap_or_default(),
            protected: strings("protected")?.unwrap_or_default(),
            daemons: strings("daemons")?.map(|names| names.iter().map(daemon).collect()).transpose()?,
            ignores: rules.unwrap_or(Ok(&[]))?.iter().map(|rule| parser.ignore(rule)).collect::<Result<_, _>>()?,
        })
    }

    /// Parses a contract from another machine. Its directory does not exist here, so relative paths are errors.
    pub fn parse_without_dir(path: &AbsPath, bytes: &[u8]) -> Result<Self, Error> {
        Ok(Self { path: None, ..Self::parse(path, bytes)? })
    }

    /// Resolves the `protected` list. An entry that does not look like a path is the name of a program.
    pub fn protected(&self, home: Option<&AbsPath>) -> Result<Vec<Protected>, Error> {
        let is_path = |text: &str| text.contains(['/', '~', '$']) || text.starts_with('.');
        let protected = |entry: &SpannedString| match entry.text.as_str() {
            text if is_path(text) => self.resolve(entry, home).map(Protected::Path),
            text if text.trim().is_empty() => Err(entry.error("a protected name is empty; remove it")),
            text => Ok(Protected::Program(text.trim().into())),
        };
        self.protected.iter().map(protected).collect()
    }

    /// Resolves a path from the contract: absolute, relative to `~`, or relative to the contract's directory.
    pub fn resolve(&self, path: &SpannedString, home: Option<&AbsPath>) -> Result<AbsPath, Error> {
        let text = path.text.as_str();
        let refuse = |problem: &str| Err(path.error(format!("the path `{}` {problem}", escape(text))));
        let dir = self.path.as_ref().and_then(AbsPath::parent).filter(|dir| dir.as_os_str() != "/etc");
        if text.is_empty() || text.trim() != text {
            return refuse("is empty, or has a space at one end; remove that");
        }
        if text.contains(['*', '\0']) || text.starts_with('$') {
            return refuse("has a pattern or a variable, which are not expanded; write it out, with `~/` for the home");
        }
        match (text.strip_prefix('~'), home, dir) {
            (Some(rest), ..) if !rest.is_empty() && !rest.starts_with('/') => {
                refuse("names a home by its user; write `~/`, or the whole path")
            }
            (Some(rest), Some(home), _) => Ok(home.join(rest.trim_start_matches('/'))),
            (Some(_), None, _) => refuse("starts at the home, and the user has none; add the account to /etc/passwd"),
            (None, _, Some(dir)) => Ok(dir.join(text)),
            (None, _, None) => AbsPath::new(text).map_or_else(|| refuse("is relative; start it with `/` or `~/`"), Ok),
        }
    }
}

impl ContractParser<'_> {
    fn spanned(&self, span: Range<usize>, text: &str) -> SpannedString {
        let line = self.newlines.partition_point(|&end| end < span.start) + 1;
        SpannedString { text: text.into(), location: format!("{}:{line}", self.path) }
    }

    fn error(&self, span: Range<usize>, problem: impl std::fmt::Display) -> Error {
        self.spanned(span, "").error(problem)
    }

    fn check_keys(&self, table: &DeTable<'_>, known: &[&str]) -> Result<(), Error> {
        let unknown = table.keys().filter(|key| !known.contains(&key.get_ref().as_ref()));
        let Some(key) = unknown.min_by_key(|key| key.span().start) else { return Ok(()) };
        Err(self.error(key.span(), text::unknown_name("key", key.get_ref(), known.iter().copied())))
    }

    fn string(&self, key: &str, value: &TomlValue<'_>) -> Result<SpannedString, Error> {
        let problem = || format!("`{key}` takes text in quotes, not this {}", value.get_ref().type_str());
        let text = value.get_ref().as_str().ok_or_else(|| self.error(value.span(), problem()))?;
        Ok(self.spanned(value.span(), text))
    }

    fn user(&self, value: &TomlValue<'_>) -> Result<SpannedString, Error> {
        match value.get_ref().as_integer() {
            Some(uid) => Ok(self.spanned(value.span(), &uid.to_string())),
            None => self.string("user", value),
        }
    }

    fn list<'a, 'b>(&self, key: &str, value: &'a TomlValue<'b>, example: &str) -> Result<&'a [TomlValue<'b>], Error> {
        let items = value.get_ref().as_array().map(|items| &items[..]);
        items.ok_or_else(|| self.error(value.span(), format!("`{key}` takes a list; write `{key} = {example}`")))
    }

    fn strings(&self, key: &str, value: &TomlValue<'_>) -> Result<Vec<SpannedString>, Error> {
        self.list(key, value, r#"["…"]"#)?.iter().map(|item| self.string(key, item)).collect()
    }

    fn ignore(&self, rule: &TomlValue<'_>) -> Result<(Code, Option<SpannedString>), Error> {
        let incomplete =
            || self.error(rule.span(), r#"each `ignore` rule needs a code, as in `{ code = "…", path = "…" }`"#);
        let table = rule.get_ref().as_table().ok_or_else(incomplete)?;
        self.check_keys(table, IGNORE_KEYS)?;
        let field = |key| table.get(key).map(|value| self.string(key, value)).transpose();
        field("reason")?;
        let name = field("code")?.ok_or_else(incomplete)?;
        let code = Code::ALL.iter().find(|code| code.as_str().eq_ignore_ascii_case(name.text.trim()));
        let unknown = || name.error(text::unknown_name("code", &name.text, Code::ALL.iter().map(|code| code.as_str())));
        Ok((*code.ok_or_else(unknown)?, field("path")?))
    }
}
