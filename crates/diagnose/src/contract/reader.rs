//! Finds and reads the contract file and profiles, and decides whether root may trust them.

use boxhome_fs::access::{Adversary, PathControl, Resolution, ResolveEnd, Resolved};
use boxhome_fs::{AbsPath, Advice, Code, Error, ErrorCode, Fault, FileKind, View, quote, text};

use super::file::{self, ContractFile};

pub const SYSTEM_FILE: &str = "/etc/boxhome.toml";
pub const PROFILE_DIR: &str = "/etc/boxhome/profiles";

/// Reads contract files for one caller.
pub struct ContractReader<'a, V> {
    pub view: &'a V,
    /// Who must be unable to change the file, and a description for messages. `None` if the caller is not root.
    ///
    /// This is fixed before the file is read, so that a file cannot vouch for itself by naming another user.
    pub adversary: Option<(Adversary<'a>, String)>,
}

impl<V: View> ContractReader<'_, V> {
    /// Reads the file that `--config` names. An untrusted file is an error.
    pub fn read_named(&self, path: &AbsPath) -> Result<ContractFile, Error> {
        ContractFile::parse(path, &self.read_named_bytes(path)?)
    }

    pub fn read_named_bytes(&self, path: &AbsPath) -> Result<Vec<u8>, Error> {
        let resolved = self.resolve(path)?;
        match self.untrusted_reason(&resolved).filter(|_| resolved.is_found()) {
            Some(why) => Err(ErrorCode::Refused
                .error(format!("root does not act on the contract {path}: {why}; {}", how_to_trust(path)))),
            None => self.read(path, &resolved),
        }
    }

    /// Reads a profile. An untrusted file is an error.
    pub fn read_named_profile(&self, path: &AbsPath) -> Result<Vec<u8>, Error> {
        let resolved = self.resolve(path)?;
        match self.untrusted_reason(&resolved).filter(|_| resolved.is_found()) {
            Some(why) => Err(ErrorCode::Refused.error(format!(
                "root does not act on the profile {path}: {why}; read it, then install it as root's own, and name \
                 that copy: `install -D -m 644 -t {PROFILE_DIR} {}`",
                quote(path.as_os_str())
            ))),
            None => self.content(path, &resolved).map_err(|why| unreadable("profile", path, &why)),
        }
    }

    /// Whether an installed profile, or their directory, is trusted. If not, adds a warning to `faults`.
    pub fn trusts_installed_profile(&self, path: &AbsPath, faults: &mut Vec<Fault>) -> bool {
        let Some(why) = self.resolve(path).ok().and_then(|resolved| self.untrusted_reason(&resolved)) else {
            return true;
        };
        let advice = Advice::for_root("read it, then make it and the directories above it writable by root alone");
        faults.push(Fault::warning(Code::UntrustedContract, path, format!("root ignored {path}"), why, advice));
        false
    }

    /// Reads the first of `paths` that exists and is trusted. Each untrusted file adds a warning to `faults`.
    pub fn read_first(&self, paths: &[AbsPath], faults: &mut Vec<Fault>) -> Result<ContractFile, Error> {
        for path in paths {
            let resolved = self.resolve(path)?;
            // The caller may be unable to search its working directory, which is no sign of a contract there.
            let is_absent = matches!(resolved.end, ResolveEnd::Missing { dangling: None } | ResolveEnd::Unreadable(_));
            if is_absent && resolved.resource_error().is_none() {
                continue;
            }
            let Some(why) = self.untrusted_reason(&resolved) else {
                return ContractFile::parse(path, &self.read(path, &resolved)?);
            };
            let what = format!("root ignored the contract {path}");
            faults.push(Fault::warning(Code::UntrustedContract, path, what, why, Advice::for_root(how_to_trust(path))));
        }
        Ok(ContractFile::default())
    }

    fn resolve(&self, path: &AbsPath) -> Result<Resolved<V::Node>, Error> {
        Resolved::resolve(self.view, path).map_err(|error| unreadable("file", path, &text::error_reason(&error)))
    }

    fn untrusted_reason(&self, resolved: &Resolution) -> Option<String> {
        let (adversary, name) = self.adversary.as_ref()?;
        Some(match adversary.control(resolved)? {
            PathControl::Modify(_) | PathControl::Create(_) => format!("{name} can write it"),
            PathControl::Replace(step) => {
                let parent = resolved.path_of(resolved.steps[step].parent.unwrap_or(0));
                format!("{name} can replace it, by writing {parent}")
            }
        })
    }

    fn read(&self, path: &AbsPath, resolved: &Resolved<V::Node>) -> Result<Vec<u8>, Error> {
        self.content(path, resolved).map_err(|why| unreadable("contract", path, &why))
    }

    fn content(&self, path: &AbsPath, resolved: &Resolved<V::Node>) -> Result<Vec<u8>, String> {
        let physical = resolved.physical_path();
        match &resolved.end {
            ResolveEnd::Found if resolved.is(FileKind::File) => {
                self.view.read(&resolved.node, file::MAX_BYTES + 1).map_err(|error| text::error_reason(&error))
            }
            ResolveEnd::Found => Err(format!("it is a {}", resolved.last().inode.kind.noun())),
            ResolveEnd::Missing { .. } | ResolveEnd::NotDir if physical == *path => Err("it does not exist".into()),
            ResolveEnd::Missing { .. } | ResolveEnd::NotDir => Err(format!("{physical} does not exist")),
            ResolveEnd::Loop(_) => Err("its symlinks never end".into()),
            ResolveEnd::Unreadable(error) => Err(text::error_reason(error)),
        }
    }
}

fn unreadable(noun: &str, path: &AbsPath, why: &str) -> Error {
    ErrorCode::BadContract
        .error(format!("cannot read the {noun} {path}: {why}; it must be a regular file that the caller can read"))
}

fn how_to_trust(path: &AbsPath) -> String {
    let quoted = quote(path.as_os_str());
    match path.as_os_str() == SYSTEM_FILE {
        true => format!("read it, then make it root's alone: `chown root: {SYSTEM_FILE} && chmod 644 {SYSTEM_FILE}`"),
        false => format!("read it, then install it as root's own: `install -m 644 {quoted} {SYSTEM_FILE}`"),
    }
}
