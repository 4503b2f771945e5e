//! Which step of the build is behind a finding.

use super::containerfile::Containerfile;
use super::policy;
use super::scene::{Scene, is_given};
use crate::model::audit::BuildStep;
use crate::model::code::Code;
use crate::model::fault::Fault;
use crate::model::name::AbsPath;
use crate::model::text;

/// No builder allows more steps in one file. Earlier ones are still cited by their layers.
const MOST_STEPS_READ: usize = 500;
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

pub struct History<'a> {
    scene: &'a Scene<'a>,
    file: Option<&'a str>,
    /// The steps that made a layer.
    layers: Vec<usize>,
    /// The last steps, from `first` on.
    first: usize,
    instructions: Vec<Instruction>,
    lines: Vec<Option<u64>>,
}

/// A step as a Containerfile would have it, whichever builder recorded it.
#[derive(Debug, Default, PartialEq)]
pub struct Instruction {
    pub keyword: &'static str,
    pub arguments: String,
}

impl Instruction {
    fn recorded(created_by: &str) -> Self {
        const MOST_WORDS: usize = 2000;
        let text = created_by.trim().trim_end_matches("# buildkit");
        let text = text.split_once("#(nop)").map_or(text, |(_, rest)| rest);
        let mut words = text.split_whitespace().take(MOST_WORDS).peekable();
        let keyword = KEYWORDS.iter().find(|&keyword| words.peek() == Some(keyword)).inspect(|_| _ = words.next());
        let words: Vec<_> = words.collect();
        let keyword = keyword.copied().unwrap_or("RUN");
        // Before a command stand the build's arguments, as in `|1 A=b`, and the shell.
        let is_prefixed = keyword == "RUN" && words.first().is_some_and(|word| word.starts_with(['|', '/']));
        let shell = words.windows(2).position(|pair| pair[0].ends_with("/sh") && pair[1] == "-c");
        Self { keyword, arguments: words[shell.filter(|_| is_prefixed).map_or(0, |at| at + 2)..].join(" ") }
    }
}

impl<'a> History<'a> {
    pub fn new(scene: &'a Scene<'a>, containerfile: Option<&'a Containerfile>) -> Self {
        let steps = &scene.image.config.history;
        let first = steps.len().saturating_sub(MOST_STEPS_READ);
        let instructions: Vec<_> = steps[first..]
            .iter()
            .map(|step| step.created_by.as_deref().map(Instruction::recorded).unwrap_or_default())
            .collect();
        Self {
            scene,
            file: containerfile.map(|file| file.name.as_str()),
            layers: (0..steps.len()).filter(|&index| steps[index].layer.is_some()).collect(),
            first,
            lines: containerfile.map(|file| file.lines_of(&instructions)).unwrap_or_default(),
            instructions,
        }
    }

    pub fn blame(&self, fault: &Fault) -> Option<BuildStep> {
        let (scene, named) = (self.scene, |keyword, path: &AbsPath| self.last(keyword, &path.to_string_lossy()));
        let by_policy = || {
            let file = scene.resolve(&AbsPath::root().join(policy::IMAGE_FILE)).physical();
            scene.grants.filter(|grants| grants.is_in_image).and_then(|_| self.maker(&file))
        };
        let index = match fault.code {
            Code::SandboxDenies => by_policy(),
            Code::UnreachableTool if !scene.resolve(&fault.path).is_found() => self.last("ENV", "PATH"),
            Code::UnreachableTool if scene.bars(&scene.resolve(&fault.path)).is_none() => by_policy(),
            Code::HiddenByVolume => named("VOLUME", &fault.blocker).or_else(|| self.maker(&fault.physical)),
            Code::NoAccount if scene.request.user.is_some() => None,
            Code::NoAccount => self.last("USER", ""),
            Code::ImplicitHome if is_given(scene.request, "PATH") => None,
            Code::HomeMismatch | Code::ImplicitHome => named("ENV", &fault.path),
            // What no layer made, the runtime makes.
            _ => self.maker(&fault.blocker).or_else(|| {
                let is_made = fault.blocker.parent().is_some();
                named("VOLUME", &fault.blocker).or_else(|| named("WORKDIR", &fault.blocker)).filter(|_| is_made)
            }),
        }?;
        let step = &scene.image.config.history[index];
        let line = index.checked_sub(self.first).and_then(|index| *self.lines.get(index)?);
        let instruction = index.checked_sub(self.first).map(|index| &self.instructions[index]);
        let instruction = instruction.filter(|instruction| !instruction.keyword.is_empty());
        let brief = |text: &str| text::shortened(text.chars().take(401).collect());
        Some(BuildStep {
            number: index as u64 + 1,
            created_by: step.created_by.as_deref().map(brief),
            layer: step.layer.clone(),
            file: self.file.filter(|_| line.is_some()).map(Into::into),
            line,
            instruction: instruction
                .map(|Instruction { keyword, arguments }| format!("{keyword} {}", brief(arguments))),
        })
    }

    fn maker(&self, physical: &AbsPath) -> Option<usize> {
        self.layers.get(self.scene.image.maker(self.scene.node_at(physical)?)?).copied()
    }

    fn last(&self, keyword: &str, text: &str) -> Option<usize> {
        let is_it = |instruction: &Instruction| instruction.keyword == keyword && instruction.arguments.contains(text);
        self.instructions.iter().rposition(is_it).map(|index| self.first + index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_builders_record_reads_as_the_instruction() {
        for (recorded, keyword, arguments) in [
            ("/bin/sh -c go install  ./x", "RUN", "go install ./x"),
            ("|2 A=b C=d e /bin/sh -c go install ./x", "RUN", "go install ./x"),
            ("RUN |1 A=b /bin/sh -c go install ./x # buildkit", "RUN", "go install ./x"),
            ("RUN env /bin/sh -c x", "RUN", "env /bin/sh -c x"),
            ("go install ./x", "RUN", "go install ./x"),
            ("/bin/sh -c #(nop)  USER agent", "USER", "agent"),
            ("COPY a /b # buildkit", "COPY", "a /b"),
        ] {
            assert_eq!(Instruction::recorded(recorded), Instruction { keyword, arguments: arguments.into() });
        }
    }
}
