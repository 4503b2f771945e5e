//! Finds the build step that caused a finding.

use std::ffi::OsStr;
use std::path::Path;

use boxhome_fs::{AbsPath, Code, Fault, View, text};

use super::auditor::{Auditor, is_set_by_flag};
use super::containerfile::Containerfile;
use super::policy;
use crate::report::BuildStep;

/// No builder allows more steps than this in one file. Earlier steps are still identified by their layers.
const MAX_STEPS_READ: usize = 500;
const MAX_STEP_CHARS: usize = 10_000;
const KEYWORDS: &[&str] = &[
    "ADD",
    "ARG",
    "CMD",
    "COPY",
    "ENTRYPOINT",
    "ENV",
    "EXPOSE",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "ONBUILD",
    "RUN",
    "SHELL",
    "STOPSIGNAL",
    "USER",
    "VOLUME",
    "WORKDIR",
];

pub struct BuildHistory<'a> {
    auditor: &'a Auditor<'a>,
    file: Option<&'a str>,
    /// The indices of the steps that made a layer.
    layers: Vec<usize>,
    /// The index of the first step that was parsed. `instructions` and `lines` start at this step.
    first: usize,
    instructions: Vec<RecordedInstruction<'a>>,
    lines: Vec<Option<u64>>,
}

/// A history step in Containerfile form, whichever builder recorded it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RecordedInstruction<'a> {
    pub keyword: &'static str,
    pub arguments: &'a str,
}

impl<'a> RecordedInstruction<'a> {
    fn parse(created_by: &'a str) -> Self {
        let text = &created_by[..created_by.char_indices().nth(MAX_STEP_CHARS).map_or(created_by.len(), |at| at.0)];
        let recorded = Self::split_keyword(text.trim().trim_end_matches("# buildkit"));
        // A command is preceded by the build arguments, as in `|1 A=b`, and by the shell.
        let command = match recorded.arguments.split_once("/bin/sh -c ") {
            Some((before, command)) if before.is_empty() || before.starts_with('|') => command.trim(),
            _ => return recorded,
        };
        command.strip_prefix("#(nop)").map_or(Self { arguments: command, ..recorded }, Self::split_keyword)
    }

    /// Splits off the keyword. Text without a keyword is a `RUN` command.
    fn split_keyword(text: &'a str) -> Self {
        let (word, rest) = text.trim().split_once(' ').unwrap_or_default();
        let known = KEYWORDS.iter().find(|&&keyword| keyword == word);
        known
            .map_or(Self { keyword: "RUN", arguments: text.trim() }, |keyword| Self { keyword, arguments: rest.trim() })
    }

    /// Returns whether the instruction names a variable or a path. Naming a directory also counts for its parents,
    /// which are created with it.
    fn mentions(&self, word: &OsStr) -> bool {
        let mut words = self.arguments.split(|c: char| c.is_whitespace() || "=:,[]\"'".contains(c)).map(Path::new);
        words.any(|own| if self.keyword == "ENV" { own == word } else { own.starts_with(word) })
    }

    fn makes_files(&self) -> bool {
        matches!(self.keyword, "RUN" | "COPY" | "ADD")
    }
}

impl<'a> BuildHistory<'a> {
    pub fn new(auditor: &'a Auditor<'a>, containerfile: Option<&'a Containerfile>) -> Self {
        let steps = &auditor.image.config.history;
        let first = steps.len().saturating_sub(MAX_STEPS_READ);
        let instructions: Vec<_> = steps[first..]
            .iter()
            .map(|step| step.created_by.as_deref().map(RecordedInstruction::parse).unwrap_or_default())
            .collect();
        Self {
            auditor,
            file: containerfile.map(|file| file.name.as_str()),
            layers: (0..steps.len()).filter(|&index| steps[index].layer.is_some()).collect(),
            first,
            lines: containerfile.map(|file| file.lines_of(&instructions)).unwrap_or_default(),
            instructions,
        }
    }

    /// Returns the step that most likely caused a fault.
    pub fn blame(&self, fault: &Fault) -> Option<BuildStep> {
        let (auditor, path, blocker) = (self.auditor, fault.path.as_os_str(), fault.blocker.as_os_str());
        let last = |keyword, word| self.steps_mentioning(keyword, word).next_back().map(|index| self.build_step(index));
        let by_policy = || {
            let file = auditor.resolve(&AbsPath::root().join(policy::IMAGE_FILE)).physical_path();
            auditor.grants.filter(|grants| grants.is_in_image).and_then(|_| self.step_that_made(&file))
        };
        match fault.code {
            Code::SandboxDenies => by_policy(),
            Code::UnreachableTool if !auditor.resolve(&fault.path).is_found() => last("ENV", "PATH".as_ref()),
            Code::UnreachableTool if auditor.blocking_step(&auditor.resolve(&fault.path)).is_none() => by_policy(),
            Code::HiddenByVolume => last("VOLUME", blocker).or_else(|| self.step_that_made(&fault.physical_path)),
            Code::NoAccount if auditor.request.user.is_some() => None,
            Code::NoAccount => self.steps_with("USER").next_back().map(|index| self.build_step(index)),
            Code::ImplicitHome if is_set_by_flag(auditor.request, "PATH") => None,
            // Take the first match, because each later `ENV PATH=…:$PATH` is recorded with the directory too.
            Code::ImplicitHome => self.steps_mentioning("ENV", path).next().map(|index| self.build_step(index)),
            Code::HomeMismatch => last("ENV", path),
            _ if fault.blocker.parent().is_none() => None,
            // An entry that comes from no layer is created by the runtime.
            _ => self
                .step_that_made(&fault.blocker)
                .or_else(|| last("VOLUME", blocker))
                .or_else(|| last("WORKDIR", blocker)),
        }
    }

    /// Returns the step that gave an entry its owner and mode. One layer may hold several steps: Podman and Buildah
    /// merge steps when told to, and when a step only creates a working directory.
    fn step_that_made(&self, physical: &AbsPath) -> Option<BuildStep> {
        let node = self.auditor.node_at(physical)?;
        let (layer, inode) = (self.auditor.image.layer_of(node)?, self.auditor.view.inode(&node));
        let own = *self.layers.get(layer)?;
        let steps = layer.checked_sub(1).map_or(0, |below| self.layers[below] + 1)..=own;
        let is_default_dir = inode.is_dir() && inode.uid.is_root() && inode.mode == 0o755;
        let mut dirs = self.steps_mentioning("WORKDIR", physical.as_os_str());
        if is_default_dir && let Some(index) = dirs.find(|index| steps.contains(index)) {
            return Some(self.build_step(index));
        }
        let mut makers = (self.first.max(*steps.start())..=own).filter(|&index| self.instruction(index).makes_files());
        let last = makers.next_back().filter(|_| !self.instruction(own).keyword.is_empty()).unwrap_or(own);
        let shared_from = makers.next().map(|index| index as u64 + 1);
        Some(BuildStep {
            layer: self.auditor.image.config.history[own].layer.clone(),
            shared_from,
            ..self.build_step(last)
        })
    }

    fn build_step(&self, index: usize) -> BuildStep {
        let (step, RecordedInstruction { keyword, arguments }) =
            (&self.auditor.image.config.history[index], self.instruction(index));
        let line = index.checked_sub(self.first).and_then(|index| *self.lines.get(index)?);
        let words = [keyword].into_iter().chain(arguments.split_whitespace());
        BuildStep {
            number: index as u64 + 1,
            created_by: step.created_by.as_deref().map(|text| brief(text.chars())),
            layer: step.layer.clone(),
            file: self.file.filter(|_| line.is_some()).map(Into::into),
            line,
            instruction: (!keyword.is_empty())
                .then(|| brief(words.flat_map(|word| " ".chars().chain(word.chars())).skip(1))),
            shared_from: None,
        }
    }

    /// Returns a step's instruction, which is empty if it is not known.
    fn instruction(&self, index: usize) -> RecordedInstruction<'a> {
        index.checked_sub(self.first).map(|index| self.instructions[index]).unwrap_or_default()
    }

    fn steps_with(&self, keyword: &'static str) -> impl DoubleEndedIterator<Item = usize> {
        let known = self.first..self.first + self.instructions.len();
        known.filter(move |&index| self.instruction(index).keyword == keyword)
    }

    fn steps_mentioning(&self, keyword: &'static str, word: &OsStr) -> impl DoubleEndedIterator<Item = usize> {
        self.steps_with(keyword).filter(move |&index| self.instruction(index).mentions(word))
    }
}

/// Shortens a text for a report, without first copying all of it.
fn brief(text: impl Iterator<Item = char>) -> String {
    text::truncated(text.take(1000).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_builders_record_reads_as_the_instruction() {
        for (recorded, keyword, arguments) in [
            ("/bin/sh -c go install ./x", "RUN", "go install ./x"),
            ("|2 A=b C=d e /bin/sh -c go install ./x", "RUN", "go install ./x"),
            ("RUN |1 A=b /bin/sh -c go install ./x # buildkit", "RUN", "go install ./x"),
            ("RUN env /bin/sh -c x", "RUN", "env /bin/sh -c x"),
            ("/bin/bash -c a && /bin/sh -c b", "RUN", "/bin/bash -c a && /bin/sh -c b"),
            ("/bin/sh -c echo '#(nop) USER x'", "RUN", "echo '#(nop) USER x'"),
            ("go install ./x", "RUN", "go install ./x"),
            ("/bin/sh -c #(nop)  USER agent", "USER", "agent"),
            ("COPY a /b # buildkit", "COPY", "a /b"),
        ] {
            assert_eq!(RecordedInstruction::parse(recorded), RecordedInstruction { keyword, arguments });
        }
    }
}
