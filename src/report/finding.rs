//! A finding and its remedy, as a report gives them.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use boxhome_diagnose::Refused;
use boxhome_fs::{Advice, Code, DiagramLine, Fault, Severity, escape, text};
use serde::{Serialize, Serializer};

use super::json::{self, JsonPath};

/// One cause of failure, with its remedy.
#[derive(Clone, Debug, Serialize)]
#[serde(into = "JsonFinding")]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "JsonFinding", !into))]
#[non_exhaustive]
pub struct Finding {
    /// The stable kind.
    pub code: Code,
    /// Whether it breaks the contract.
    pub severity: Severity,
    /// The path as the user knows it, made absolute.
    pub path: PathBuf,
    /// The path with every symlink resolved.
    pub physical_path: PathBuf,
    /// The one directory, file or mount point that causes it.
    pub blocker: PathBuf,
    /// What to do about it.
    pub remedy: Remedy,
    /// From [`audit`](crate::audit): the step of the image's build that made the blocker.
    pub step: Option<BuildStep>,
    /// From [`why`](crate::why()), the call that was refused.
    pub refused: Option<Refused>,
    pub(crate) what: String,
    pub(crate) why: String,
    pub(crate) diagram: Vec<DiagramLine>,
}

impl Finding {
    /// The remedy gets the advice's text, and no command.
    pub(crate) fn new(fault: &Fault) -> Self {
        Self {
            code: fault.code,
            severity: fault.severity,
            path: fault.path.to_path_buf(),
            physical_path: fault.physical_path.to_path_buf(),
            blocker: fault.blocker.to_path_buf(),
            remedy: Remedy::new(&fault.advice),
            step: None,
            refused: None,
            what: fault.what.clone(),
            why: fault.why.clone(),
            diagram: fault.diagram.clone(),
        }
    }

    /// What fails and why, with names escaped. The wording may change between releases.
    pub fn message(&self) -> String {
        let step = self.step.as_ref().map(|step| format!(" (from {step})")).unwrap_or_default();
        format!("{}: {}{step}", self.what, self.why)
    }
}

/// What to do about a [`Finding`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Remedy {
    /// Advice for a person.
    pub text: String,
    /// An argv that cures it, ready to run for the caller. `None` where a person has to decide.
    /// In JSON it is also null if an argument is not UTF-8.
    #[serde(serialize_with = "serialize_argv")]
    #[cfg_attr(test, schemars(with = "Option<Vec<String>>"))]
    pub command: Option<Vec<OsString>>,
    /// Whether the remedy takes root.
    pub needs_root: bool,
    /// From [`audit`](crate::audit): lines that fix it, to add at the end of the Containerfile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub containerfile: Vec<String>,
}

impl Remedy {
    pub(crate) fn new(advice: &Advice) -> Self {
        Self { text: advice.text.clone(), command: None, needs_root: advice.needs_root, containerfile: Vec::new() }
    }
}

/// One step of an image's history.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct BuildStep {
    /// The step's position in the history, counted from 1.
    pub number: u64,
    /// The command that the builder recorded for the step, up to 400 characters.
    pub created_by: Option<String>,
    /// The diff id of the layer that holds the step's changes, if there is one.
    pub layer: Option<String>,
    /// The Containerfile, if one was given and the step was found in it.
    pub file: Option<String>,
    /// The step's line in the Containerfile, counted from 1. For a step of the base image, the line of `FROM`.
    pub line: Option<u64>,
    /// The step, written as a Containerfile instruction.
    #[serde(skip)]
    pub(crate) instruction: Option<String>,
    /// The number of the first step whose changes may be in the same layer.
    #[serde(skip)]
    pub(crate) shared_from: Option<u64>,
}

impl fmt::Display for BuildStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "step {}", self.number)?;
        if let (Some(file), Some(line)) = (&self.file, self.line) {
            write!(f, ", {}:{line}", escape(file))?;
        }
        match (&self.instruction, &self.layer) {
            (Some(instruction), _) => write!(f, ": {}", text::truncated(escape(instruction))),
            (None, Some(layer)) => write!(f, ": the layer {layer}"),
            (None, None) => Ok(()),
        }?;
        self.shared_from.map_or(Ok(()), |first| write!(f, "; or one from step {first} on, as they share a layer"))
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct JsonFinding {
    /// The stable kind.
    code: Code,
    /// Whether it breaks the contract.
    severity: Severity,
    #[serde(flatten)]
    path: JsonPath,
    /// The path with every symlink resolved.
    physical_path: String,
    /// The bytes of `physical_path`, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    physical_path_base64: Option<String>,
    /// The one directory, file or mount point that causes it.
    blocker: String,
    /// The bytes of `blocker`, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    blocker_base64: Option<String>,
    /// What fails and why, with names escaped. The wording may change between releases.
    message: String,
    /// What to do about it.
    remedy: Remedy,
    /// From `audit`: the step of the image's build that made the blocker.
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<BuildStep>,
    /// From `why`: the call that was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<Refused>,
}

impl From<Finding> for JsonFinding {
    fn from(finding: Finding) -> Self {
        Self {
            code: finding.code,
            severity: finding.severity,
            path: JsonPath::new(&finding.path),
            physical_path: json::text(&finding.physical_path),
            physical_path_base64: json::bytes(&finding.physical_path),
            blocker: json::text(&finding.blocker),
            blocker_base64: json::bytes(&finding.blocker),
            message: finding.message(),
            remedy: finding.remedy,
            step: finding.step,
            refused: finding.refused,
        }
    }
}

/// Writes null if a word is not UTF-8, because a lossy conversion would name another file.
fn serialize_argv<S: Serializer>(argv: &Option<Vec<OsString>>, to: S) -> Result<S::Ok, S::Error> {
    let words: Option<Vec<_>> = argv.as_ref().and_then(|argv| argv.iter().map(|word| word.to_str()).collect());
    words.serialize(to)
}
