//! The host's side of a seed: reads the files that the profiles list, and redacts their secrets.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use boxhome_copy::reader::ResolvedSource;
use boxhome_copy::{Endpoint, Problem, ProblemLog, source};
use boxhome_diagnose::contract::profile::{Profile, SettingsFormat};
use boxhome_fs::{AbsPath, Advice, Code, Error, Fault, FileKind, Globs, Handle, RelPath, staged};
use rustix::fs::OFlags;

use super::document::ConfigDocument;
use super::manifest::{self, MAX_FILE_BYTES, MAX_SETTINGS_BYTES, SeedContent, SeedItem};
use super::request::SeedOptions;
use super::request::SeedPath;
use super::{findings, secrets};
use crate::profile_path::profile_path;

const MAX_DEPTH: usize = 64;
/// Globs for what is never sent from a settings directory: databases, history, what a tool installs there by itself,
/// and the backups left by seeds into this machine.
const ALWAYS_EXCLUDED: [&str; 8] =
    ["*.sqlite", "*.sqlite3", "*.db", "*-wal", "*-shm", ".git", "/.system", "*.boxhome-*.bak"];
/// Globs for the files in a settings directory whose name alone marks them as credentials.
const CREDENTIAL_NAMES: [&str; 16] = [
    ".env",
    ".env.*",
    "!.env.example",
    "!.env.sample",
    "!.env.template",
    "auth.json",
    ".credentials.json",
    ".git-credentials",
    ".netrc",
    ".pgpass",
    ".pypirc",
    "*.p12",
    "*.pfx",
    "*.jks",
    "*.keystore",
    "*.ppk",
];

/// Everything that the host has to send, and the findings about what it left out.
#[derive(Default)]
pub struct GatheredFiles {
    pub settings: Vec<SeedPath>,
    pub items: Vec<SeedItem>,
    /// The source of each item's content, in the same order as `items`.
    pub sources: Vec<ItemSource>,
    pub faults: Vec<Fault>,
}

/// Where an item's content comes from on the host.
pub struct ItemSource {
    pub shown: AbsPath,
    physical: AbsPath,
    /// The redacted content, if the file held secrets.
    redacted: Option<Vec<u8>>,
}

impl ItemSource {
    /// Returns the bytes that were scanned for secrets. A file that had none is read again, and must be unchanged.
    pub fn bytes(&self, item: &SeedItem) -> io::Result<Vec<u8>> {
        if let Some(redacted) = &self.redacted {
            return Ok(redacted.clone());
        }
        let bytes = read_bounded(&Handle::open_physical(&self.physical)?, MAX_FILE_BYTES)?;
        let is_as_scanned = |bytes: &Vec<u8>| matches!(item.content, SeedContent::File { digest, .. } if digest == manifest::digest(bytes));
        bytes.filter(is_as_scanned).ok_or_else(|| io::Error::other("it changed after it was checked for secrets"))
    }
}

/// Reads a regular file. Returns `None` if it is larger than `limit`.
pub fn read_bounded(file: &Handle, limit: u64) -> io::Result<Option<Vec<u8>>> {
    if file.inode().kind != FileKind::File {
        return Err(io::Error::other("it is not a regular file"));
    }
    if file.inode().size > limit {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(file.inode().size as usize);
    file.reopen(OFlags::RDONLY)?.take(limit + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= limit).then_some(bytes))
}

/// Collects the files of `profiles` that exist on the host and are not excluded.
pub fn gather(
    endpoint: &Endpoint<'_>,
    request: &SeedOptions<'_>,
    profiles: &[&Profile],
) -> Result<GatheredFiles, Error> {
    let globs = |globs: &[&str]| Globs::new(&globs.iter().map(|&glob| glob.into()).collect::<Vec<_>>());
    let mut gatherer = FileGatherer {
        excludes: Globs::new(&request.exclude)?,
        always_excluded: globs(&ALWAYS_EXCLUDED)?,
        credentials: globs(&CREDENTIAL_NAMES)?,
        has_credentials: request.credentials,
        notes: ProblemLog::default(),
        gathered: GatheredFiles::default(),
    };
    for profile in profiles {
        let before = gatherer.gathered.settings.len();
        for (template, is_credential) in profile.seed_templates() {
            let path = profile_path(endpoint, profile.name, template)?;
            let name = RelPath::new(path.file_name().unwrap_or_default().as_bytes()).unwrap_or_default();
            let is_wanted = request.credentials || !is_credential;
            if !is_wanted || !path.exists() || gatherer.excludes.matches_relative(&name, path.is_dir()) {
                continue;
            }
            let root = endpoint.resolve_source(&path)?;
            let shape = source::source_kind(&root);
            let top = SeedRoot { root, profile, format: profile.format(template), is_credential };
            gatherer.add(&top, RelPath::default(), Handle::open_physical(&top.root.physical));
            let setting = SeedPath { profile: profile.name.into(), template: template.into(), shape, is_credential };
            gatherer.gathered.settings.push(setting);
        }
        if gatherer.gathered.settings.len() == before {
            gatherer.gathered.faults.push(Fault::warning(
                Code::SkippedPath,
                &endpoint.home.clone().unwrap_or_else(AbsPath::root),
                format!("sent nothing for {}", profile.title),
                "it has no settings here that may be sent".into(),
                Advice::for_user("nothing needs doing"),
            ));
        }
    }
    gatherer.gathered.faults.extend(gatherer.notes.faults());
    Ok(gatherer.gathered)
}

struct FileGatherer {
    excludes: Globs,
    always_excluded: Globs,
    credentials: Globs,
    has_credentials: bool,
    notes: ProblemLog,
    gathered: GatheredFiles,
}

/// One of the paths that a profile lists.
struct SeedRoot<'a> {
    root: ResolvedSource,
    profile: &'a Profile,
    format: Option<SettingsFormat>,
    is_credential: bool,
}

impl FileGatherer {
    /// Adds an entry and everything below it, without following symlinks.
    fn add(&mut self, top: &SeedRoot<'_>, path: RelPath, entry: io::Result<Handle>) {
        let added = entry.and_then(|entry| match entry.inode().kind {
            FileKind::Dir => self.add_directory(top, &path, &entry),
            FileKind::File => self.add_file(top, &path, &entry),
            FileKind::Symlink => {
                let target = entry.symlink_target()?.into_os_string().into_vec();
                self.push(top, &path, &entry, SeedContent::Symlink(target.into()));
                Ok(())
            }
            other => {
                self.notes.add(Problem::SpecialFile(other), top.root.display_path.join(&path));
                Ok(())
            }
        });
        if let Err(error) = added {
            let cause =
                if error.kind() == io::ErrorKind::NotFound { Problem::Vanished } else { Problem::ReadFailed(error) };
            self.notes.add(cause, top.root.display_path.join(&path));
        }
    }

    fn push(
        &mut self,
        top: &SeedRoot<'_>,
        path: &RelPath,
        entry: &Handle,
        content: SeedContent,
    ) -> (&mut SeedItem, &mut ItemSource) {
        let GatheredFiles { settings, items, sources, .. } = &mut self.gathered;
        let (position, stamp) = (items.len(), entry.inode().stamp());
        items.push(SeedItem {
            setting: settings.len(),
            path: path.clone(),
            stamp,
            is_private: top.is_credential,
            content,
        });
        sources.push(ItemSource {
            shown: top.root.display_path.join(path),
            physical: top.root.physical.join(path),
            redacted: None,
        });
        (&mut items[position], &mut sources[position])
    }

    fn add_directory(&mut self, top: &SeedRoot<'_>, path: &RelPath, directory: &Handle) -> io::Result<()> {
        if path.components().count() > MAX_DEPTH {
            return Err(io::Error::other(format!("it lies more than {MAX_DEPTH} directories deep")));
        }
        let mut names = Vec::new();
        directory.list(|entry| names.push(entry.name))?;
        names.sort();
        self.push(top, path, directory, SeedContent::Directory);
        for name in names {
            let below = path.child(name.to_bytes()).map_err(io::Error::other)?;
            let entry = directory.child(&name);
            let is_directory = entry.as_ref().is_ok_and(|entry| entry.inode().is_dir());
            let is_excluded = [&self.excludes, &self.always_excluded]
                .iter()
                .any(|globs| globs.matches_relative(&below, is_directory));
            if !is_excluded && !staged::is_temporary(OsStr::from_bytes(name.to_bytes())) {
                self.add(top, below, entry);
            }
        }
        Ok(())
    }

    fn add_file(&mut self, top: &SeedRoot<'_>, path: &RelPath, file: &Handle) -> io::Result<()> {
        let shown = top.root.display_path.join(path);
        let is_credential = top.is_credential || self.credentials.covers_relative(path, false);
        if is_credential && !self.has_credentials {
            self.gathered.faults.push(findings::secret_file_left_out(&shown));
            return Ok(());
        }
        let format = top.format.filter(|_| path.is_empty());
        let limit = if format.is_some() { MAX_SETTINGS_BYTES } else { MAX_FILE_BYTES };
        let Some(mut bytes) = read_bounded(file, limit)? else {
            self.gathered.faults.push(findings::too_large(&shown, limit));
            return Ok(());
        };
        let redaction = match format.map(|format| ConfigDocument::parse(format, &bytes)) {
            _ if is_credential => None,
            Some(Ok(document)) => secrets::redact_settings(&document, top.profile),
            Some(Err(error)) => {
                self.gathered.faults.push(findings::does_not_parse(&shown, "host", &error));
                return Ok(());
            }
            None => secrets::redact_file(&shown.file_name().unwrap_or_default().to_string_lossy(), &bytes),
        };
        let is_private = is_credential || (self.has_credentials && redaction.is_some());
        let is_redacted = redaction.is_some() && !self.has_credentials;
        if let Some(redaction) = redaction.filter(|_| is_redacted) {
            let Some(redacted) = redaction.bytes else {
                self.gathered.faults.push(findings::secret_file_left_out(&shown));
                return Ok(());
            };
            self.gathered.faults.push(findings::secrets_left_out(&shown, &redaction.locations));
            bytes = redacted;
        }
        let (content, redacted) = match format {
            Some(_) => (SeedContent::Settings(bytes.into()), None),
            None => {
                let content = SeedContent::File { digest: manifest::digest(&bytes), size: bytes.len() as u64 };
                (content, is_redacted.then_some(bytes))
            }
        };
        let (item, source) = self.push(top, path, file, content);
        item.is_private = is_private;
        source.redacted = redacted;
        Ok(())
    }
}
