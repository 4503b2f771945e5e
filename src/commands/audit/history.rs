//! Finds the build step that caused a finding.

use std::ffi::OsStr;

use boxhome_diagnose::image::ImageNode;
use boxhome_fs::{AbsPath, Code, Fault, View, text};

use super::auditor::{Auditor, is_set_by_flag};
use super::containerfile::{Containerfile, RecordedInstruction};
use super::policy;
use crate::report::BuildStep;

/// No builder allows more steps than this in one file. Earlier steps are still identified by their layers.
const MAX_STEPS_READ: usize = 500;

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

impl<'a> BuildHistory<'a> {
    pub fn new(auditor: &'a Auditor<'a>, containerfile: Option<&'a Containerfile>) -> Self {
        let steps = &auditor.image.config.history;
        let first = steps.len().saturating_sub(MAX_STEPS_READ);
        let parse = |text: Option<&'a str>| text.map(RecordedInstruction::parse).unwrap_or_default();
        let instructions: Vec<_> = steps[first..].iter().map(|step| parse(step.created_by.as_deref())).collect();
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
            let file = auditor.physical(&AbsPath::root().join(policy::IMAGE_FILE));
            auditor.grants.filter(|grants| grants.is_in_image).and_then(|_| self.creator_of(&file))
        };
        if let Some(tool) = auditor.broken_tool(fault) {
            let named = || ["ENTRYPOINT", "CMD", "ENV"].into_iter().find_map(|keyword| last(keyword, path));
            return self.creator_of(&tool.source).or_else(named);
        }
        match fault.code {
            Code::SandboxDenies => by_policy(),
            Code::UnreachableTool if !auditor.resolve(&fault.path).is_found() => last("ENV", "PATH".as_ref()),
            Code::UnreachableTool if auditor.blocking_step(&auditor.resolve(&fault.path)).is_none() => by_policy(),
            Code::HiddenByVolume => last("VOLUME", blocker).or_else(|| self.creator_of(&fault.physical_path)),
            Code::NoAccount if auditor.request.user.is_some() => None,
            Code::NoAccount => self.steps_with("USER").next_back().map(|index| self.build_step(index)),
            Code::ImplicitHome if is_set_by_flag(auditor.request, "PATH") => None,
            // Take the first match, because each later `ENV PATH=…:$PATH` is recorded with the directory too.
            Code::ImplicitHome => self.steps_mentioning("ENV", path).next().map(|index| self.build_step(index)),
            Code::HomeMismatch => last("ENV", path),
            _ if fault.blocker.parent().is_none() => None,
            // An entry that comes from no layer is created by the runtime.
            _ => {
                self.creator_of(&fault.blocker).or_else(|| last("VOLUME", blocker)).or_else(|| last("WORKDIR", blocker))
            }
        }
    }

    /// Returns the step that gave an entry its owner and mode. One layer may hold several steps: Podman and Buildah
    /// merge steps when told to, and when a step only creates a working directory.
    fn creator_of(&self, physical: &AbsPath) -> Option<BuildStep> {
        let Auditor { view, image, .. } = self.auditor;
        // The entry itself is meant, even if it is a symlink.
        let node = physical.iter().skip(1).try_fold(ImageNode::ROOT, |dir, name| view.child(&dir, name).ok())?;
        let (layer, inode) = (image.layer_of(node)?, view.inode(&node));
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
        Some(BuildStep { layer: image.config.history[own].layer.clone(), shared_from, ..self.build_step(last) })
    }

    fn build_step(&self, index: usize) -> BuildStep {
        let (step, RecordedInstruction { keyword, arguments }) =
            (&self.auditor.image.config.history[index], self.instruction(index));
        let line = index.checked_sub(self.first).and_then(|index| *self.lines.get(index)?);
        let words = arguments.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
        BuildStep {
            number: index as u64 + 1,
            created_by: step.created_by.as_deref().map(|text| brief(text.chars())),
            layer: step.layer.clone(),
            file: self.file.filter(|_| line.is_some()).map(Into::into),
            line,
            instruction: (!keyword.is_empty()).then(|| brief(keyword.chars().chain(words))),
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
