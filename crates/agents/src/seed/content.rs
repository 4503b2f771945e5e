//! Reads one file of the host, and removes what must not be sent from it.

use std::io::{self, Read};
use std::time::SystemTime;

use boxhome_copy::ContentHash;
use boxhome_diagnose::contract::profile::{Profile, SettingsFormat};
use boxhome_fs::{AbsPath, Error, Fault, FileKind, Globs, Handle};
use rustix::fs::OFlags;

use super::document::{ConfigDocument, ConfigValue};
use super::listing::HostEntry;
use super::manifest::{self, MAX_FILE_BYTES, MAX_SETTINGS_BYTES};
use super::path_map::PathMap;
use super::request::SentCredentials;
use super::rules::RuleSet;
use super::secrets::{self, Redacted};
use super::selection::{self, HostProject};
use super::{findings, logins, markdown};

/// Globs for the files whose name alone marks them as credentials.
#[rustfmt::skip]
const CREDENTIAL_NAMES: [&str; 16] = [
    ".env", ".env.*", "!.env.example", "!.env.sample", "!.env.template", "auth.json", ".credentials.json",
    ".git-credentials", ".netrc", ".pgpass", ".pypirc", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.ppk",
];

/// What is sent of a file, before the box's paths are put in.
pub enum FileContent {
    /// The file as it is on disk. Most files are not held in memory, and are read again when the box asks for them.
    OnDisk {
        digest: ContentHash,
        size: u64,
    },
    Edited(Vec<u8>),
    Settings {
        document: ConfigDocument,
        original: ConfigValue,
    },
}

/// The result of reading a file.
#[derive(Default)]
pub struct ScannedFile {
    /// `None` if the file is left out.
    pub content: Option<FileContent>,
    /// Whether the content holds a secret, so that only the agent may read it.
    pub is_private: bool,
    /// Whether the file is a text that holds a path of the host.
    pub has_paths: bool,
    pub has_front_matter_hooks: bool,
    /// Whether the project's entry is left out because the box has no directory for the project.
    pub lacks_project: bool,
    /// When the login that the file holds expires, if it is sent without the token that renews it.
    pub expires: Option<SystemTime>,
    pub faults: Vec<Fault>,
}

/// How one file is to be read.
pub struct FileToScan<'a> {
    pub entry: &'a HostEntry,
    pub profile: &'static Profile,
    pub template: &'a str,
    pub format: Option<SettingsFormat>,
    pub is_credential: bool,
}

pub struct FileScanner<'a> {
    credentials: SentCredentials,
    credential_names: Globs,
    project: Option<&'a HostProject>,
    /// The paths of the host that mean something else in the box.
    host_paths: PathMap,
}

/// Reads a regular file. Returns `None` if it is larger than `limit`.
pub fn read_bounded(file: &Handle, limit: u64) -> io::Result<Option<Vec<u8>>> {
    if file.inode().kind != FileKind::File {
        return Err(io::Error::other("it is not a regular file"));
    }
    if file.inode().size > limit {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(file.inode().size as usize + 1);
    file.reopen(OFlags::RDONLY)?.take(limit + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= limit).then_some(bytes))
}

/// Opens files by their resolved paths. It keeps the last directory open, since the next file is usually in it too.
#[derive(Default)]
pub struct FileOpener(Option<(AbsPath, Handle)>);

impl FileOpener {
    pub fn open(&mut self, physical: &AbsPath) -> io::Result<Handle> {
        let (parent, name) = physical.parent().zip(physical.file_name()).ok_or(io::ErrorKind::NotFound)?;
        let dir = match self.0.take() {
            Some((known, dir)) if known == parent => dir,
            _ => Handle::open_physical(&parent)?,
        };
        self.0.insert((parent, dir)).1.child(name)
    }

    /// Returns the bytes that were scanned for secrets. A file on disk must not have changed since.
    pub fn bytes(&mut self, physical: &AbsPath, content: &FileContent) -> io::Result<Vec<u8>> {
        match content {
            FileContent::Edited(bytes) => Ok(bytes.clone()),
            FileContent::Settings { document, .. } => Ok(document.bytes.clone()),
            FileContent::OnDisk { digest, .. } => read_bounded(&self.open(physical)?, MAX_FILE_BYTES)?
                .filter(|bytes| manifest::digest(bytes) == *digest)
                .ok_or_else(|| io::Error::other("it changed after it was checked for secrets")),
        }
    }
}

impl ScannedFile {
    fn left_out(fault: Fault) -> Self {
        Self { faults: vec![fault], ..Self::default() }
    }
}

impl<'a> FileScanner<'a> {
    pub fn new(
        credentials: SentCredentials,
        project: Option<&'a HostProject>,
        host_paths: PathMap,
    ) -> Result<Self, Error> {
        let credential_names = Globs::new(&CREDENTIAL_NAMES.map(String::from))?;
        Ok(Self { credentials, credential_names, project, host_paths })
    }

    pub fn scan(&self, file: &FileToScan<'_>, opener: &mut FileOpener) -> io::Result<ScannedFile> {
        let HostEntry { below, path, physical, .. } = file.entry;
        let is_named = |path: &AbsPath| self.credential_names.matches_name(path.file_name().unwrap_or_default());
        let has_credential_name =
            self.credential_names.covers_relative(below, false) || is_named(path) || is_named(physical);
        if has_credential_name && !file.is_credential && self.credentials != SentCredentials::All {
            return Ok(ScannedFile::left_out(findings::secret_file_left_out(path)));
        }
        let is_state = file.profile.only.contains_key(file.template);
        let limit = if file.format.is_some() && !is_state { MAX_SETTINGS_BYTES } else { MAX_FILE_BYTES };
        let Some(bytes) = read_bounded(&opener.open(physical)?, limit)? else {
            return Ok(ScannedFile::left_out(findings::too_large(path, limit)));
        };
        Ok(match file.format {
            _ if file.is_credential || has_credential_name => self.scan_credentials(file, bytes),
            Some(format) => self.scan_settings(file, format, &bytes),
            None => self.scan_other(path, &bytes),
        })
    }

    fn scan_credentials(&self, file: &FileToScan<'_>, bytes: Vec<u8>) -> ScannedFile {
        let path = &file.entry.path;
        let mut scanned = ScannedFile { is_private: true, ..ScannedFile::default() };
        if self.credentials == SentCredentials::All {
            scanned.content = Some(FileContent::Edited(bytes));
            return scanned;
        }
        let document = match file.format.map(|format| ConfigDocument::parse(format, &bytes)) {
            Some(Err(error)) => return ScannedFile::left_out(findings::does_not_parse(path, "host", &error)),
            parsed => parsed.and_then(Result::ok),
        };
        let Some(logins) = document.and_then(|document| logins::expiring(&document, file.profile)) else {
            return ScannedFile::left_out(findings::does_not_expire(path, &[]));
        };
        scanned.faults.extend((!logins.lasting.is_empty()).then(|| findings::does_not_expire(path, &logins.lasting)));
        ScannedFile { content: Some(FileContent::Edited(logins.document.bytes)), expires: logins.expires, ..scanned }
    }

    fn scan_settings(&self, file: &FileToScan<'_>, format: SettingsFormat, bytes: &[u8]) -> ScannedFile {
        let (path, profile) = (&file.entry.path, file.profile);
        let mut document = match ConfigDocument::parse_as_tool(profile, format, bytes) {
            Ok(document) => document,
            Err(error) => return ScannedFile::left_out(findings::does_not_parse(path, "host", &error)),
        };
        let only = profile.only.get(file.template);
        if let Some(only) = only {
            let secret = profile.only_with_credentials.iter().filter(|_| self.credentials == SentCredentials::All);
            let patterns: Vec<_> = only.iter().chain(secret).cloned().collect();
            let Some(kept) = selection::only(&document.value, &patterns, &mut Vec::new()) else {
                return ScannedFile::default();
            };
            document = ConfigDocument::from_json(kept);
        }
        let Some(selected) =
            selection::without_other_projects(&document, &RuleSet::for_file(profile, path), self.project)
        else {
            return ScannedFile::left_out(findings::cannot_edit(path));
        };
        let redacted = secrets::redact_settings(&selected.document, profile);
        let mut scanned = self.redacted(path, redacted, |bytes| {
            let document = ConfigDocument::parse(format, bytes.as_ref().unwrap_or(&selected.document.bytes)).ok()?;
            Some(FileContent::Settings { document, original: ConfigValue::Table(Default::default()) })
        });
        if let Some(FileContent::Settings { original, .. }) = &mut scanned.content {
            *original = document.value;
        }
        ScannedFile {
            is_private: scanned.is_private || only.is_some(),
            lacks_project: selected.lacks_project,
            ..scanned
        }
    }

    fn scan_other(&self, path: &AbsPath, bytes: &[u8]) -> ScannedFile {
        let redacted = secrets::redact_file(&path.file_name().unwrap_or_default().to_string_lossy(), bytes);
        let on_disk = || FileContent::OnDisk { digest: manifest::digest(bytes), size: bytes.len() as u64 };
        let mut scanned = self.redacted(path, redacted, |kept| Some(kept.map_or_else(on_disk, FileContent::Edited)));
        if let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) {
            scanned.has_paths = self.host_paths.is_mentioned_in(bytes);
            scanned.has_front_matter_hooks = markdown::hook_commands(text).next().is_some();
        }
        scanned
    }

    /// Completes a scan. `content` is given the redacted bytes, or `None` if the file is sent with all that it holds.
    fn redacted(
        &self,
        path: &AbsPath,
        redacted: Option<Redacted>,
        content: impl FnOnce(Option<Vec<u8>>) -> Option<FileContent>,
    ) -> ScannedFile {
        match redacted {
            None => ScannedFile { content: content(None), ..ScannedFile::default() },
            Some(_) if self.credentials == SentCredentials::All => {
                ScannedFile { content: content(None), is_private: true, ..ScannedFile::default() }
            }
            Some(Redacted { bytes: None, .. }) => ScannedFile::left_out(findings::secret_file_left_out(path)),
            Some(Redacted { bytes, locations }) => ScannedFile {
                content: content(bytes),
                ..ScannedFile::left_out(findings::secrets_left_out(path, &locations))
            },
        }
    }
}
