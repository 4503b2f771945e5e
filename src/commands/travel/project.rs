//! Finds the project that a command is run in, and chooses among its remembered boxes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use boxhome_copy::Endpoint;
use boxhome_fs::{AbsPath, Error, ErrorCode, quote};
use boxhome_remote::BoxName;
use boxhome_sync::{Project, RememberedBox};

use super::chosen_box::{ChosenBox, FileChoice};
use super::host::{TravelOptions, without_box};

/// A project on this machine, and one of its boxes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProjectBox {
    /// Any directory in the project. By default, the working directory.
    pub folder: Option<PathBuf>,
    /// The box, as `BOX` if it is remembered, or else as `BOX:DIR`. By default, the only one that is remembered.
    pub name: Option<OsString>,
}

impl ProjectBox {
    pub fn find(&self, endpoint: &Endpoint<'_>) -> Result<Project, Error> {
        Project::around(endpoint, self.folder.as_deref().unwrap_or(".".as_ref()))
    }

    /// Chooses one box for `command`. The options that were given override the remembered ones.
    pub fn choose(&self, command: &str, options: &TravelOptions, files: &FileChoice) -> Result<ChosenBox, Error> {
        without_box(|endpoint| {
            let project = self.find(endpoint)?;
            let remembered = only_one(command, &project, self.candidates(command, &project)?)?;
            ChosenBox::remembered(endpoint, &project, &remembered, options, files)
        })
    }

    /// Returns the boxes that the name can mean, or all of them if there is no name. There is at least one.
    ///
    /// A directory that is not remembered takes the options of another directory of its box, if there is one.
    pub fn candidates(&self, command: &str, project: &Project) -> Result<Vec<RememberedBox>, Error> {
        let Some(operand) = &self.name else {
            let is_known = !project.boxes.is_empty() && project.unusable.is_none();
            return if is_known { Ok(project.boxes.clone()) } else { Err(not_remembered(project, None)) };
        };
        let (name, dir) = BoxName::parse_with_dir(operand).map_err(|mut error| {
            if command == "push" && Path::new(operand).is_dir() {
                error.message =
                    format!("say where to push it, as in `boxhome push {} docker:NAME:DIR`", quote(operand));
            }
            error
        })?;
        let name = name.to_string();
        let named: Vec<_> = project.boxes.iter().filter(|remembered| remembered.name == name).cloned().collect();
        let operand = match dir {
            Some(dir) => dir,
            None if !named.is_empty() => return Ok(named),
            None if command == "handoff" => Path::new("~").join(project.dir.file_name().unwrap_or_default()),
            None => return Err(not_remembered(project, Some(&name))),
        };
        if let Some(found) = named.iter().find(|remembered| remembered.has_dir(&operand)) {
            return Ok(vec![found.clone()]);
        }
        require_own_dir(project)?;
        let operand = operand.into();
        Ok(vec![RememberedBox { name, operand, dir: None, ..named.into_iter().next().unwrap_or_default() }])
    }
}

/// Returns the project around the working directory and its directory in the box `name`, if exactly one is remembered.
pub fn remembered_dir(endpoint: &Endpoint<'_>, name: &str) -> Option<(AbsPath, PathBuf)> {
    let project = ProjectBox::default().find(endpoint).ok()?;
    let mut named = project.boxes.iter().filter(|remembered| remembered.name == name);
    let only = named.next().filter(|_| named.next().is_none())?;
    Some((project.dir.clone(), only.operand.clone().into()))
}

/// Returns how a user names this box: `BOX`, or `BOX:DIR` if the project has several directories in it.
pub fn operand_for(project: &Project, remembered: &RememberedBox) -> OsString {
    let mut operand = OsString::from(&remembered.name);
    if project.boxes.iter().any(|other| other.name == remembered.name && other != remembered) {
        operand.extend([":".as_ref(), remembered.dir.as_ref().map_or(&*remembered.operand, |dir| dir.as_os_str())]);
    }
    operand
}

pub fn only_one(command: &str, project: &Project, mut boxes: Vec<RememberedBox>) -> Result<RememberedBox, Error> {
    if boxes.len() == 1 {
        return Ok(boxes.remove(0));
    }
    let names: Vec<_> = boxes.iter().map(|remembered| quote(operand_for(project, remembered))).collect();
    let forget = if command == "forget" { "" } else { "; `boxhome forget BOX` drops one that is gone" };
    Err(ErrorCode::Usage.error(format!(
        "{} has been pushed to {}; name one, as in `boxhome {command} {}`{forget}",
        project.dir,
        names.join(", "),
        names[0]
    )))
}

fn not_remembered(project: &Project, name: Option<&str>) -> Error {
    let dir = &project.dir;
    let others: Vec<_> = project.boxes.iter().map(|remembered| quote(operand_for(project, remembered))).collect();
    let only = if others.is_empty() { String::new() } else { format!(", only to {}", others.join(", ")) };
    ErrorCode::Usage.error(match (&project.unusable, name) {
        (Some(why), _) => {
            format!("cannot tell which boxes {dir} has: {why}, and run `boxhome handoff` again; or name one as BOX:DIR")
        }
        (None, Some(name)) => format!(
            "{dir} has not been pushed to {name}{only}; run `boxhome handoff {}`, or name its directory as BOX:DIR",
            quote(name)
        ),
        (None, None) => format!("{dir} has no box yet; take it to one with `boxhome handoff BOX`, as in docker:NAME"),
    })
}

/// Refuses to guess that the home, or a directory above it, is a project. It holds keys and other projects.
fn require_own_dir(project: &Project) -> Result<(), Error> {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    if project.dir.parent().is_none() || home.is_some_and(|home| home.starts_with(&project.dir)) {
        return Err(ErrorCode::Refused.error(format!(
            "{} holds your whole home, and is no project; run this in the project's directory",
            project.dir
        )));
    }
    Ok(())
}
