//! Finds and reads the contract file, and decides whether root may trust it.

use boxhome_fs::access::control::{Adversary, Control};
use boxhome_fs::access::trail::{End, Reached, Trail};
use boxhome_fs::{AbsPath, Advice, Code, Error, ErrorCode, Fault, Kind, View, quote, text};

use super::file::{self, File};

pub const SYSTEM_FILE: &str = "/etc/boxhome.toml";

/// Reads contract files for one caller.
pub struct Reader<'a, V> {
    pub view: &'a V,
    /// Who must be unable to change the file, and a description for messages. `None` if the caller is not root.
    ///
    /// This is fixed before the file is read, so that a file cannot vouch for itself by naming another user.
    pub adversary: Option<(Adversary<'a>, String)>,
}

impl<V: View> Reader<'_, V> {
    /// Reads the file that `--config` names. An untrusted file is an error.
    pub fn named(&self, path: &AbsPath) -> Result<File, Error> {
        File::parse(path, &self.named_text(path)?)
    }

    pub fn named_text(&self, path: &AbsPath) -> Result<Vec<u8>, Error> {
        let trail = self.resolve(path)?;
        match self.distrust(&trail).filter(|_| trail.is_found()) {
            Some(why) => {
                Err(ErrorCode::Refused
                    .because(format!("root does not act on the contract {path}: {why}; {}", cure(path))))
            }
            None => self.read(path, &trail),
        }
    }

    /// Reads the first of `paths` that exists and is trusted. Each untrusted file adds a warning to `faults`.
    pub fn first(&self, paths: &[AbsPath], notes: &mut Vec<Fault>) -> Result<File, Error> {
        for path in paths {
            let trail = self.resolve(path)?;
            // The caller may be unable to search its working directory, which is no sign of a contract there.
            if matches!(trail.end, End::Missing { dangling: None } | End::Unreadable(_)) && trail.shortage().is_none() {
                continue;
            }
            let Some(why) = self.distrust(&trail) else {
                return File::parse(path, &self.read(path, &trail)?);
            };
            let what = format!("root ignored the contract {path}");
            notes.push(Fault::warning(Code::UntrustedContract, path, what, why, Advice::for_root(cure(path))));
        }
        Ok(File::default())
    }

    fn resolve(&self, path: &AbsPath) -> Result<Reached<V::Node>, Error> {
        Reached::resolve(self.view, path).map_err(|error| unreadable(path, &text::reason(&error)))
    }

    fn distrust(&self, trail: &Trail) -> Option<String> {
        let (adversary, name) = self.adversary.as_ref()?;
        Some(match adversary.control(trail)? {
            Control::Change(_) | Control::Create(_) => format!("{name} can write it"),
            Control::Replace(step) => {
                format!("{name} can replace it, by writing {}", trail.path_of(trail.steps[step].parent.unwrap_or(0)))
            }
        })
    }

    fn read(&self, path: &AbsPath, trail: &Reached<V::Node>) -> Result<Vec<u8>, Error> {
        let bytes = match &trail.end {
            End::Found if trail.is(Kind::File) => {
                self.view.read(&trail.node, file::MOST_BYTES + 1).map_err(|error| text::reason(&error))
            }
            End::Found => Err(format!("it is a {}", trail.last().inode.kind.noun())),
            End::Missing { .. } | End::NotFolder if trail.physical() == *path => Err("it does not exist".into()),
            End::Missing { .. } | End::NotFolder => Err(format!("{} does not exist", trail.physical())),
            End::Loop(_) => Err("its links never end".into()),
            End::Unreadable(error) => Err(text::reason(error)),
        };
        bytes.map_err(|why| unreadable(path, &why))
    }
}

fn unreadable(path: &AbsPath, why: &str) -> Error {
    ErrorCode::BadContract
        .because(format!("cannot read the contract {path}: {why}; it must be a regular file that the caller can read"))
}

fn cure(path: &AbsPath) -> String {
    match path.as_os_str() == SYSTEM_FILE {
        true => format!("read it, then make it root's alone: `chown root: {SYSTEM_FILE} && chmod 644 {SYSTEM_FILE}`"),
        false => format!(
            "read it, then install it as root's own: `install -m 644 {} {SYSTEM_FILE}`",
            quote(path.as_os_str())
        ),
    }
}
