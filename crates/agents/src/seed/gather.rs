//! Collects what the host sends: the files that the profiles list, and those that these files name in turn.

use std::collections::HashMap;
use std::{fs, io, thread};

use boxhome_copy::{Endpoint, Problem, SourceKind};
use boxhome_diagnose::contract::key_rule::matches_pattern;
use boxhome_diagnose::contract::profile::{Profile, SettingsFormat};
use boxhome_fs::{AbsPath, Error, Fault, RelPath, Stamp};

use super::content::{FileContent, FileOpener, FileScanner, FileToScan, ScannedFile};
use super::dependencies::{Dependency, SentAs};
use super::listing::{HostEntry, HostEntryKind, SeedLister};
use super::path_map::PathMap;
use super::places::{MEMORY, PROJECT, SeedSide};
use super::references::{Reference, ReferenceSearch};
use super::request::{SeedOptions, SeedPath, SeedPlace, SentCredentials};
use super::selection::HostProject;
use super::{findings, project_git};

const MAX_THREADS: usize = 4;
/// Fewer files than this are not worth another thread.
const MIN_FILES_PER_THREAD: usize = 64;

/// A file or directory that is seeded in its own right.
pub struct SeedRoot {
    pub profile: &'static Profile,
    pub path: AbsPath,
    pub physical: AbsPath,
    pub setting: SeedPath,
}

/// An entry at or below a root.
pub struct GatheredEntry {
    /// The index of its root.
    pub root: usize,
    pub host: HostEntry,
    pub read_as: SentAs,
    pub format: Option<SettingsFormat>,
    pub scanned: ScannedFile,
    pub references: Vec<Reference>,
}

/// Everything that the host has to send, and the findings about what it left out.
#[derive(Default)]
pub struct SeedFiles {
    pub roots: Vec<SeedRoot>,
    pub entries: Vec<GatheredEntry>,
    /// The index of each entry, by its path.
    positions: HashMap<AbsPath, usize>,
    pub faults: Vec<Fault>,
}

impl GatheredEntry {
    pub fn is_sent(&self) -> bool {
        self.host.kind != HostEntryKind::File || self.scanned.content.is_some()
    }
}

impl SeedFiles {
    pub fn is_sent(&self, path: &AbsPath) -> bool {
        // What lies behind a symlink that stays one is sent under its other name.
        let is_symlink = |index: &usize| matches!(self.entries[*index].host.kind, HostEntryKind::Symlink(_));
        let mut above = std::iter::successors(path.parent(), AbsPath::parent);
        match self.positions.get(path) {
            Some(&index) => self.entries[index].is_sent(),
            None => above.any(|dir| self.positions.get(&dir).is_some_and(is_symlink)) && path.exists(),
        }
    }

    /// Returns the template of an entry's own path, which the patterns of its profile are matched against.
    fn template(&self, root: usize, below: &RelPath) -> String {
        let top = &self.roots[root].setting.place.template;
        if below.is_empty() { top.clone() } else { format!("{top}/{}", String::from_utf8_lossy(below.as_bytes())) }
    }
}

struct FileGatherer<'a> {
    side: SeedSide<'a>,
    project: Option<&'a HostProject>,
    lister: SeedLister<'a>,
    scanner: FileScanner<'a>,
    files: SeedFiles,
    /// The indexes of the entries that have to be read.
    unread: Vec<usize>,
    /// The titles of the tools that know something about the project which is left out.
    lacking_project: Vec<&'static str>,
}

/// Collects the files of `profiles` that exist on the host and are not excluded.
pub fn gather(
    side: SeedSide<'_>,
    options: &SeedOptions<'_>,
    profiles: &[&'static Profile],
) -> Result<SeedFiles, Error> {
    let endpoint: &Endpoint<'_> = side.endpoint;
    let is_project = |dir: &&AbsPath| endpoint.tool_home().is_none_or(|home| !home.starts_with(dir));
    let project = options.project.filter(is_project).map(|dir| HostProject::new(dir, side.project.is_some()));
    let mut host_paths = PathMap::with_homes(endpoint.tool_home().map(|home| (home, AbsPath::root())));
    profiles.iter().flat_map(|profile| side.bases(profile)).for_each(|(_, path)| host_paths.add(&path, &path));
    let mut gatherer = FileGatherer {
        side,
        project: project.as_ref(),
        lister: SeedLister::new(endpoint, options.exclude)?,
        scanner: FileScanner::new(options.credentials, project.as_ref(), host_paths)?,
        files: SeedFiles::default(),
        unread: Vec::new(),
        lacking_project: Vec::new(),
    };
    for profile in profiles {
        gatherer.add_listed(profile, options.credentials != SentCredentials::None)?;
    }
    (0..gatherer.files.roots.len()).for_each(|root| gatherer.list(root));
    while !gatherer.unread.is_empty() {
        gatherer.read();
    }
    if let Some(git) = profiles.iter().find(|profile| profile.name == project_git::PROFILE) {
        gatherer.add_git_identity(git)?;
    }
    Ok(gatherer.finish(options, profiles))
}

impl FileGatherer<'_> {
    /// Adds the roots that a profile lists.
    fn add_listed(&mut self, profile: &'static Profile, has_credentials: bool) -> Result<(), Error> {
        for (template, is_credential) in profile.seed_templates().filter(|(_, is_secret)| has_credentials || !is_secret)
        {
            let is_of_project = template.starts_with(PROJECT) || template.starts_with(MEMORY);
            let side = SeedSide { project: self.project.map(|project| &project.dir), ..self.side };
            let path = match side.resolve(profile.name, template) {
                Err(_) if is_of_project => continue,
                path => path?,
            };
            for (template, path) in matching_paths(template, path) {
                // A push sends the files of the project that git does not ignore.
                let is_pushed =
                    |dir| template.starts_with(PROJECT) && !project_git::is_ignored(side.endpoint, dir, &path);
                let is_empty = || fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_none());
                if is_of_project && (!path.exists() || is_empty() || side.project.is_some_and(is_pushed)) {
                    continue;
                }
                if is_of_project && self.side.project.is_none() {
                    self.lacking_project.push(&profile.title);
                    continue;
                }
                // A listed path may itself be in a private directory, as `~/.ssh/known_hosts` is.
                let is_exempt = |physical: &AbsPath| {
                    is_credential || !path.is_symlink() || physical.file_name() == path.file_name()
                };
                if let Some(physical) = self.lister.resolve_top(&path, is_exempt) {
                    self.add_root(
                        profile,
                        SeedPlace { profile: profile.name.into(), template },
                        path,
                        physical,
                        is_credential,
                    );
                }
            }
        }
        Ok(())
    }

    /// Returns the index of the new root, unless the path is one already.
    fn add_root(
        &mut self,
        profile: &'static Profile,
        place: SeedPlace,
        path: AbsPath,
        physical: AbsPath,
        is_credential: bool,
    ) -> Option<usize> {
        if self.files.roots.iter().any(|root| root.path == path) {
            return None;
        }
        let shape = if physical.is_dir() { SourceKind::Dir } else { SourceKind::File };
        self.lister.seeded.extend((!is_credential).then(|| physical.clone()));
        self.files.roots.push(SeedRoot { profile, path, physical, setting: SeedPath { place, shape, is_credential } });
        Some(self.files.roots.len() - 1)
    }

    fn list(&mut self, root: usize) {
        let SeedRoot { profile, path, physical, .. } = &self.files.roots[root];
        let profile = *profile;
        for host in self.lister.list(path, physical) {
            if self.files.positions.contains_key(&host.path) {
                continue;
            }
            let (index, template) = (self.files.entries.len(), self.files.template(root, &host.below));
            let read_as = if profile.has_imports(&template) { SentAs::Instructions } else { SentAs::Data };
            self.unread.extend((host.kind == HostEntryKind::File).then_some(index));
            self.files.positions.insert(host.path.clone(), index);
            let (format, scanned) = (profile.format(&template), ScannedFile::default());
            self.files.entries.push(GatheredEntry { root, host, read_as, format, scanned, references: Vec::new() });
        }
    }

    /// Reads the unread entries, and adds the files that they name.
    fn read(&mut self) {
        let mut unread = std::mem::take(&mut self.unread);
        unread.sort_unstable();
        unread.dedup();
        for (&index, scanned) in unread.iter().zip(scan_all(&self.scanner, &self.files, &unread)) {
            let entry = &mut self.files.entries[index];
            match scanned {
                Ok(scanned) => entry.scanned = scanned,
                Err(error) => self.lister.problems.add(Problem::ReadFailed(error), entry.host.path.clone()),
            }
        }
        for index in unread {
            let references = self.references(&self.files.entries[index]);
            for dependency in references.iter().flat_map(|reference| &reference.dependencies) {
                if let Dependency::Sent(path, read_as) = dependency {
                    self.add_named(index, path, *read_as);
                }
            }
            self.files.entries[index].references = references;
        }
    }

    fn references(&self, entry: &GatheredEntry) -> Vec<Reference> {
        let search = ReferenceSearch {
            endpoint: self.side.endpoint,
            profile: self.files.roots[entry.root].profile,
            path: &entry.host.path,
            physical: &entry.host.physical,
            unmapped_project: self.project.filter(|project| !project.is_sent).map(|project| &project.dir),
        };
        let template = || self.files.template(entry.root, &entry.host.below);
        let has_hooks = entry.scanned.has_front_matter_hooks && search.profile.has_front_matter_hooks(&template());
        let has_imports = entry.read_as == SentAs::Instructions;
        match &entry.scanned.content {
            Some(FileContent::Settings { document, .. }) => search.in_settings(&document.value),
            Some(content) if has_imports || has_hooks => {
                // A file that cannot be read again is reported when it is sent.
                let bytes = FileOpener::default().bytes(&entry.host.physical, content).unwrap_or_default();
                let text = String::from_utf8_lossy(&bytes);
                let imports = if has_imports { search.imports(&text) } else { Vec::new() };
                imports.into_iter().chain(search.front_matter_hooks(&text).into_iter().filter(|_| has_hooks)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Adds a file or directory that the entry at `from` names.
    fn add_named(&mut self, from: usize, path: &AbsPath, read_as: SentAs) {
        let (profile, format) =
            (self.files.roots[self.files.entries[from].root].profile, self.files.entries[from].format);
        // What is missing from a root was excluded, and a push sends what is in the project.
        let is_covered = self.files.roots.iter().any(|root| path.starts_with(&root.path))
            || self.side.project.is_some_and(|project| path.starts_with(project));
        if !is_covered
            && let Some(physical) = self.lister.resolve_top(path, |_| false)
            && let Some(root) =
                self.add_root(profile, self.side.destination_of(profile, path), path.clone(), physical, false)
        {
            self.list(root);
        }
        let Some(&index) = self.files.positions.get(path) else { return };
        let entry = &mut self.files.entries[index];
        let is_credential = self.files.roots[entry.root].setting.is_credential;
        let is_read_as_data = entry.read_as == SentAs::Data && entry.format.is_none() && !is_credential;
        if is_read_as_data && read_as != SentAs::Data && entry.host.kind == HostEntryKind::File {
            (entry.read_as, entry.format) = (read_as, format.filter(|_| read_as == SentAs::Settings));
            self.unread.push(index);
        }
    }

    /// Adds the user's name to git's global settings, if only the project gives it.
    fn add_git_identity(&mut self, git: &'static Profile) -> Result<(), Error> {
        let section = self.project.and_then(|project| project_git::missing_section(self.side.endpoint, &project.dir));
        let Some(section) = section else { return Ok(()) };
        let (template, format) = (project_git::GLOBAL_CONFIG, SettingsFormat::Git);
        let path = self.side.resolve(git.name, template)?;
        let place = SeedPlace { profile: git.name.into(), template: template.into() };
        if !path.exists()
            && let Some(root) = self.add_root(git, place, path.clone(), path.clone(), false)
        {
            let (below, stamp) = (RelPath::default(), Stamp { mode: 0o644, mtime: boxhome_fs::now_nanos() });
            let host =
                HostEntry { below, path: path.clone(), physical: path.clone(), stamp, kind: HostEntryKind::File };
            let file = FileToScan { entry: &host, profile: git, template, format: Some(format), is_credential: false };
            let (scanned, read_as) = (self.scanner.scan_settings(&file, format, b""), SentAs::Data);
            self.files.positions.insert(path.clone(), self.files.entries.len());
            self.files.entries.push(GatheredEntry {
                root,
                host,
                read_as,
                format: Some(format),
                scanned,
                references: Vec::new(),
            });
        }
        let content =
            self.files.positions.get(&path).and_then(|&index| self.files.entries[index].scanned.content.as_mut());
        if let Some(FileContent::Settings { document, .. }) = content {
            document.append(&section);
        }
        Ok(())
    }

    fn finish(mut self, options: &SeedOptions<'_>, profiles: &[&Profile]) -> SeedFiles {
        let (mut files, home) = (self.files, self.side.endpoint.tool_home().unwrap_or_else(AbsPath::root));
        for entry in &mut files.entries {
            files.faults.append(&mut entry.scanned.faults);
            self.lacking_project
                .extend(entry.scanned.lacks_project.then_some(&files.roots[entry.root].profile.title[..]));
        }
        for profile in profiles {
            let mut roots = files.roots.iter().filter(|root| root.profile.name == profile.name);
            if roots.clone().next().is_none() {
                files.faults.push(findings::nothing_sent(&home, &profile.title));
            }
            let lacks_login =
                options.credentials != SentCredentials::None && !roots.any(|root| root.setting.is_credential);
            let advice = profile.login_advice.as_ref().filter(|_| lacks_login);
            files.faults.extend(advice.map(|advice| findings::no_login(&home, &profile.title, advice)));
        }
        let project = self.project.filter(|_| !self.lacking_project.is_empty());
        files.faults.extend(project.map(|project| findings::project_left_out(&project.dir, self.lacking_project)));
        files.faults.extend(self.lister.faults.into_iter().chain(self.lister.problems.faults()));
        files
    }
}

/// Returns the paths that a template stands for, each with a template of its own. Its last name may hold a `*`.
fn matching_paths(template: &str, path: AbsPath) -> Vec<(String, AbsPath)> {
    let Some(((head, glob), dir)) = template.rsplit_once('/').filter(|(_, name)| name.contains('*')).zip(path.parent())
    else {
        return vec![(template.into(), path)];
    };
    let names =
        fs::read_dir(&dir).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let names = names.filter(|name| matches_pattern(glob.as_bytes(), name.as_bytes(), b'/'));
    let mut found: Vec<_> = names.map(|name| (format!("{head}/{name}"), dir.join(name))).collect();
    found.sort();
    found
}

/// Reads the entries at `indexes` on several threads, since the search for secrets is most of a seed's work.
fn scan_all(scanner: &FileScanner<'_>, files: &SeedFiles, indexes: &[usize]) -> Vec<io::Result<ScannedFile>> {
    let scan_part = |part: &[usize]| {
        let mut opener = FileOpener::default();
        let scan = |&index: &usize| {
            let GatheredEntry { root, host, format, .. } = &files.entries[index];
            let (SeedRoot { profile, setting, .. }, template) =
                (&files.roots[*root], &files.template(*root, &host.below));
            let file =
                FileToScan { entry: host, profile, template, format: *format, is_credential: setting.is_credential };
            scanner.scan(&file, &mut opener)
        };
        part.iter().map(scan).collect::<Vec<_>>()
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut parts = indexes.chunks(indexes.len().div_ceil(threads).max(MIN_FILES_PER_THREAD));
    thread::scope(|scope| {
        let first = parts.next().unwrap_or_default();
        let spawn = |part| (part, thread::Builder::new().spawn_scoped(scope, move || scan_part(part)));
        let others: Vec<_> = parts.map(spawn).collect();
        let mut scanned = scan_part(first);
        for (part, thread) in others {
            // If the thread could not be started, this one does its share.
            scanned.extend(thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| scan_part(part)));
        }
        scanned
    })
}
