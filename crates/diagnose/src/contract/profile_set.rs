//! Finds the profiles that a command may apply: those built in, those installed, and those that `--profile` names.

use std::ffi::OsStr;

use boxhome_fs::access::{Adversary, Resolved};
use boxhome_fs::{AbsPath, Environment, Error, ErrorCode, Fault, FileKind, View, text};

use super::file::ContractFile;
use super::profile::Profile;
use super::profile_file;
pub use super::profile_file::is_name;
use super::reader::{ContractReader, PROFILE_DIR};
use super::selection::{Selection, SentProfile};

const MAX_INSTALLED: usize = 64;

/// The profiles of one run.
#[derive(Debug, Default)]
pub struct ProfileSet {
    /// Those that are not built in. Each takes the place of a built-in one with its name.
    own: Vec<Profile>,
    /// The names that the flags or the contract chose. `None` means each profile that is in use.
    chosen: Option<Vec<String>>,
    /// The files that `--profile` named on this machine.
    pub named_files: Vec<NamedProfileFile>,
}

#[derive(Debug)]
pub struct NamedProfileFile {
    /// The value of `--profile`.
    pub word: String,
    pub path: AbsPath,
    /// Whether root would accept the file, so that a remedy under sudo may name it.
    pub is_for_root: bool,
}

/// Whether a value of `--profile` is a file, and not a name.
pub fn is_file(word: &str) -> bool {
    word.contains('/') || word.ends_with(".toml")
}

/// Reads and checks the files among the values of `--profile`, for use in a box or an image.
pub(super) fn export(
    reader: &ContractReader<'_, impl View>,
    words: &[String],
    environment: &Environment,
) -> Result<Vec<SentProfile>, Error> {
    let read = |word: &String| {
        let path = environment.absolute(word.as_ref())?;
        let text = reader.read_named_profile(&path)?;
        profile_file::parse(&path, &text).map(|_| SentProfile { word: word.clone(), path, text })
    };
    words.iter().filter(|word| is_file(word)).map(read).collect()
}

impl ProfileSet {
    /// Reads the profiles that may apply. `reader` says who must be unable to change a file that a flag names.
    pub(super) fn read(
        reader: &ContractReader<'_, impl View>,
        options: &Selection,
        file: &ContractFile,
        environment: &Environment,
        faults: &mut Vec<Fault>,
    ) -> Result<Self, Error> {
        let mut set = Self::default();
        let mut by_flag = Vec::new();
        for word in options.profiles.iter().filter(|word| is_file(word)) {
            by_flag.push(set.add_named_file(reader, word, options, environment)?);
        }

        // Nobody named the installed files, so root obeys only those that no other uid can change, whoever the user is.
        let only_root = (Adversary::AnyoneButRoot(reader.view.id_map()), "someone other than root".to_owned());
        let reader = ContractReader { view: reader.view, adversary: reader.adversary.as_ref().map(|_| only_root) };
        let mut warnings = Vec::new();
        let mut installed = list_installed(&reader, &mut warnings)?;
        installed.retain(|path| reader.trusts_installed_profile(path, &mut warnings));

        let known = || Profile::all().iter().map(Profile::label).chain(installed.iter().filter_map(stem));
        let lookup = |word: &str| {
            let found = known().find(|name| name.eq_ignore_ascii_case(word.trim()));
            found.map(String::from).ok_or_else(|| {
                let skipped = warnings.first().map(|fault| format!(" ({}: {})", fault.what, fault.why));
                text::unknown_name("profile", word, known()) + &skipped.unwrap_or_default()
            })
        };
        for word in options.profiles.iter().filter(|word| !is_file(word)) {
            by_flag.push(lookup(word).map_err(|why| ErrorCode::Usage.error(why))?);
        }
        let by_contract = file.profiles.as_ref().map(|names| {
            names.iter().map(|name| lookup(&name.text).map_err(|why| name.error(why))).collect::<Result<Vec<_>, _>>()
        });
        set.chosen = Some(by_flag).filter(|names| !names.is_empty()).or(by_contract.transpose()?);

        for path in &installed {
            let name = stem(path).unwrap_or_default();
            if set.is_candidate(name) && set.find_own(name).is_none() {
                set.own.push(profile_file::parse(path, &reader.read_named_profile(path)?)?);
            }
        }
        faults.append(&mut warnings);
        Ok(set)
    }

    /// Adds a file that `--profile` names, and returns the profile's name.
    fn add_named_file(
        &mut self,
        reader: &ContractReader<'_, impl View>,
        word: &str,
        options: &Selection,
        environment: &Environment,
    ) -> Result<String, Error> {
        let profile = match options.sent_profiles.iter().find(|sent| sent.word == word) {
            Some(sent) => profile_file::parse(&sent.path, &sent.text)?,
            None => {
                let path = environment.absolute(word.as_ref())?;
                self.named_files.push(NamedProfileFile { word: word.into(), path: path.clone(), is_for_root: false });
                profile_file::parse(&path, &reader.read_named_profile(&path)?)?
            }
        };
        let name = profile.label().to_owned();
        match self.find_own(&name) {
            Some(other) if other.file == profile.file => {}
            Some(_) => {
                return Err(ErrorCode::Usage.error(format!("two files are both the profile `{name}`; rename one")));
            }
            None => self.own.push(profile),
        }
        Ok(name)
    }

    fn find_own(&self, name: &str) -> Option<&Profile> {
        self.own.iter().find(|profile| profile.label().eq_ignore_ascii_case(name))
    }

    fn is_candidate(&self, name: &str) -> bool {
        self.chosen.as_ref().is_none_or(|chosen| chosen.iter().any(|one| one.eq_ignore_ascii_case(name)))
    }

    /// Whether the candidates were asked for by name, so that they apply even where their tools are absent.
    pub(super) fn is_chosen(&self) -> bool {
        self.chosen.is_some()
    }

    /// The profiles that were chosen, or else all of them. The built-in ones come first.
    pub(super) fn candidates(&self) -> impl Iterator<Item = &Profile> {
        let built_in = Profile::all().iter().filter(|profile| self.find_own(profile.name).is_none());
        let mut all: Vec<&Profile> = built_in.collect();
        all.extend(&self.own);
        all.into_iter().filter(|profile| self.is_candidate(profile.label()))
    }
}

fn stem(path: &AbsPath) -> Option<&str> {
    path.file_stem()?.to_str()
}

/// Lists the `.toml` files in the directory of installed profiles, unless root may not trust that directory.
fn list_installed(reader: &ContractReader<'_, impl View>, faults: &mut Vec<Fault>) -> Result<Vec<AbsPath>, Error> {
    let dir = AbsPath::root().join(PROFILE_DIR);
    let Some(resolved) = Resolved::resolve(reader.view, &dir).ok().filter(|resolved| resolved.is(FileKind::Dir)) else {
        return Ok(Vec::new());
    };
    if !reader.trusts_installed_profile(&dir, faults) {
        return Ok(Vec::new());
    }
    // Editors and Kubernetes keep files of their own under hidden names.
    let is_profile = |name: &OsStr| {
        let name = name.as_encoded_bytes();
        name.ends_with(b".toml") && !name.starts_with(b".")
    };
    let names = reader.view.names(&resolved.node, is_profile);
    if names.len() > MAX_INSTALLED {
        return Err(ErrorCode::BadContract.error(format!("{dir} is past the limit of {MAX_INSTALLED} profiles")));
    }
    Ok(names.into_iter().map(|name| dir.join(name)).collect())
}
