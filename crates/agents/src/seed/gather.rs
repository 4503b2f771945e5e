//! The host's side of a seed: reads the files that the profiles list, and redacts their secrets.

use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use boxhome_copy::reader::ResolvedSource;
use boxhome_copy::{Endpoint, Problem, ProblemLog, source};
use boxhome_diagnose::contract::profile::{Profile, SettingsFormat};
use boxhome_fs::ordered_walk::{OrderedWalk, SortedNames};
use boxhome_fs::{AbsPath, Error, Fault, FileKind, Globs, Handle, RelPath, staged};
use rustix::fs::OFlags;

use super::document::ConfigDocument;
use super::findings::{self, secrets_left_out};
use super::manifest::{self, MAX_FILE_BYTES, MAX_SETTINGS_BYTES, SeedContent, SeedItem};
use super::request::{SeedOptions, SeedPath};
use super::secrets::{self, Redacted};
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
pub struct SeedFiles {
    pub settings: Vec<SeedPath>,
    pub items: Vec<SeedItem>,
    /// The source of each item's content, in the same order as `items`.
    pub sources: Vec<ItemSource>,
    pub faults: Vec<Fault>,
}

/// Where an item's content comes from on the host.
pub struct ItemSource {
    pub display_path: AbsPath,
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
        match (bytes, &item.content) {
            (Some(bytes), SeedContent::File { digest, .. }) if *digest == manifest::digest(&bytes) => Ok(bytes),
            _ => Err(io::Error::other("it changed after it was checked for secrets")),
        }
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
pub fn gather(endpoint: &Endpoint<'_>, options: &SeedOptions<'_>, profiles: &[&Profile]) -> Result<SeedFiles, Error> {
    let globs = |globs: &[&str]| Globs::new(&globs.iter().map(|&glob| glob.into()).collect::<Vec<_>>());
    let mut gatherer = FileGatherer {
        excludes: Globs::new(options.exclude)?,
        always_excluded: globs(&ALWAYS_EXCLUDED)?,
        credentials: globs(&CREDENTIAL_NAMES)?,
        has_credentials: options.credentials,
        problems: ProblemLog::default(),
        files: SeedFiles::default(),
    };
    for profile in profiles {
        let before = gatherer.files.settings.len();
        for (template, is_credential) in profile.seed_templates() {
            let path = profile_path(endpoint, profile.name, template)?;
            let name = RelPath::new(path.file_name().unwrap_or_default().as_bytes()).unwrap_or_default();
            let is_wanted = options.credentials || !is_credential;
            if !is_wanted || !path.exists() || gatherer.excludes.matches_relative(&name, path.is_dir()) {
                continue;
            }
            let root = endpoint.resolve_source(&path)?;
            let shape = source::source_kind(&root);
            gatherer.add_tree(&SeedRoot { root, profile, format: profile.format(template), is_credential });
            let setting = SeedPath { profile: profile.name.into(), template: template.into(), shape, is_credential };
            gatherer.files.settings.push(setting);
        }
        if gatherer.files.settings.len() == before {
            let home = endpoint.home.clone().unwrap_or_else(AbsPath::root);
            gatherer.files.faults.push(findings::nothing_sent(&home, &profile.title));
        }
    }
    gatherer.files.faults.extend(gatherer.problems.faults());
    Ok(gatherer.files)
}

struct FileGatherer {
    excludes: Globs,
    always_excluded: Globs,
    credentials: Globs,
    has_credentials: bool,
    problems: ProblemLog,
    files: SeedFiles,
}

/// One of the paths that a profile lists.
struct SeedRoot<'a> {
    root: ResolvedSource,
    profile: &'a Profile,
    format: Option<SettingsFormat>,
    is_credential: bool,
}

impl FileGatherer {
    /// Adds a path and everything below it, without following symlinks. The box relies on a directory's entries
    /// following it directly.
    fn add_tree(&mut self, top: &SeedRoot<'_>) {
        let mut walk = OrderedWalk::<Handle>::new(RelPath::default());
        while let Some(path) = walk.next_path() {
            let name = path.split().1;
            let entry = walk.parent().map_or_else(|| Handle::open_physical(&top.root.physical), |dir| dir.child(name));
            let is_dir = entry.as_ref().is_ok_and(|entry| entry.inode().is_dir());
            let matches = |globs: &Globs| !path.is_empty() && globs.matches_relative(&path, is_dir);
            if matches(&self.excludes) || matches(&self.always_excluded) || staged::is_temporary(name) {
                continue;
            }
            let problem = match entry.and_then(|entry| self.add(top, &path, entry, &mut walk)) {
                Ok(()) => continue,
                Err(error) if error.kind() == io::ErrorKind::NotFound => Problem::Vanished,
                Err(error) => Problem::ReadFailed(error),
            };
            self.problems.add(problem, top.root.display_path.join(&path));
        }
    }

    fn add(&mut self, top: &SeedRoot, path: &RelPath, entry: Handle, walk: &mut OrderedWalk<Handle>) -> io::Result<()> {
        match entry.inode().kind {
            FileKind::Dir if path.components().count() > MAX_DEPTH => {
                return Err(io::Error::other(format!("it lies more than {MAX_DEPTH} directories deep")));
            }
            FileKind::Dir => {
                let names = SortedNames::read(&entry)?.iter().flat_map(|name| RelPath::new(name.as_bytes())).collect();
                self.push(top, path, &entry, SeedContent::Directory);
                walk.enter(path, names, entry);
            }
            FileKind::File => {
                let left_out = self.add_file(top, path, &entry)?;
                self.files.faults.extend(left_out);
            }
            FileKind::Symlink => {
                let target = entry.symlink_target()?.into_os_string().into_vec();
                self.push(top, path, &entry, SeedContent::Symlink(target.into()));
            }
            other => self.problems.add(Problem::SpecialFile(other), top.root.display_path.join(path)),
        }
        Ok(())
    }

    /// Appends an item and its source, and returns their index.
    fn push(&mut self, top: &SeedRoot<'_>, path: &RelPath, entry: &Handle, content: SeedContent) -> usize {
        let SeedFiles { settings, items, sources, .. } = &mut self.files;
        let (setting, stamp) = (settings.len(), entry.inode().stamp());
        items.push(SeedItem { setting, path: path.clone(), stamp, is_private: top.is_credential, content });
        let (display_path, physical) = (top.root.display_path.join(path), top.root.physical.join(path));
        sources.push(ItemSource { display_path, physical, redacted: None });
        items.len() - 1
    }

    /// Adds a regular file. Returns a finding if the file, or a secret in it, is left out.
    fn add_file(&mut self, top: &SeedRoot<'_>, path: &RelPath, file: &Handle) -> io::Result<Option<Fault>> {
        let shown = top.root.display_path.join(path);
        let is_credential = top.is_credential || self.credentials.covers_relative(path, false);
        if is_credential && !self.has_credentials {
            return Ok(Some(findings::secret_file_left_out(&shown)));
        }
        let format = top.format.filter(|_| path.is_empty());
        let limit = if format.is_some() { MAX_SETTINGS_BYTES } else { MAX_FILE_BYTES };
        let Some(bytes) = read_bounded(file, limit)? else { return Ok(Some(findings::too_large(&shown, limit))) };
        let redaction = match format.map(|format| ConfigDocument::parse(format, &bytes)) {
            _ if is_credential => None,
            Some(Ok(document)) => secrets::redact_settings(&document, top.profile),
            Some(Err(error)) => return Ok(Some(findings::does_not_parse(&shown, "host", &error))),
            None => secrets::redact_file(&shown.file_name().unwrap_or_default().to_string_lossy(), &bytes),
        };
        let is_private = is_credential || (self.has_credentials && redaction.is_some());
        let (bytes, left_out) = match redaction.filter(|_| !self.has_credentials) {
            Some(Redacted { bytes: Some(kept), locations }) => (kept, Some(secrets_left_out(&shown, &locations))),
            Some(Redacted { bytes: None, .. }) => return Ok(Some(findings::secret_file_left_out(&shown))),
            None => (bytes, None),
        };
        let size = bytes.len() as u64;
        let (content, redacted) = match format {
            Some(_) => (SeedContent::Settings(bytes.into()), None),
            None => (SeedContent::File { digest: manifest::digest(&bytes), size }, left_out.is_some().then_some(bytes)),
        };
        let index = self.push(top, path, file, content);
        self.files.items[index].is_private = is_private;
        self.files.sources[index].redacted = redacted;
        Ok(left_out)
    }
}
