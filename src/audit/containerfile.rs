//! Which line of a Containerfile became which step of an image's history.
//!
//! Builders add steps of their own, and the base image brings more. So the two lists are aligned by their texts, and
//! a step that matches no line gets none.

use std::path::Path;

use parse_dockerfile::{Command, Instruction as Parsed, Stage};

use super::history::Instruction;
use super::source;
use crate::model::error::{Error, ErrorCode};
use crate::model::name::escape;
use crate::model::text;

const MOST_BYTES: usize = 1 << 20;
const MOST_INSTRUCTIONS: usize = 2000;
/// Of each text, this much is compared.
const MOST_COMPARED: usize = 1000;

pub struct Containerfile {
    pub name: String,
    /// Each stage, with the instructions of the stages that it is built on.
    builds: Vec<Build>,
}

#[derive(Clone)]
struct Build {
    from_line: u64,
    written: Vec<Written>,
}

#[derive(Clone)]
struct Written {
    line: u64,
    keyword: &'static str,
    /// What the history should repeat of it, squeezed.
    mark: String,
}

/// Without what builders and line continuations change.
fn squeezed(text: &str) -> String {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.flat_map(str::chars).filter(|&c| !c.is_whitespace() && !"\\`\"',[]".contains(c)).take(MOST_COMPARED).collect()
}

impl Containerfile {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let bad =
            |why: String| ErrorCode::Usage.because(format!("cannot use the Containerfile {}: {why}", escape(path)));
        let text = source::local_text(path, MOST_BYTES).map_err(bad)?;
        let parsed = parse_dockerfile::parse(&text).map_err(|error| {
            bad(format!("{}; give the file that the image was built from", text::shortened(escape(error.to_string()))))
        })?;
        if parsed.instructions.len() > MOST_INSTRUCTIONS {
            return Err(bad(format!("it is past the limit of {MOST_INSTRUCTIONS} instructions")));
        }
        let newlines: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let line_at = |at: usize| newlines.partition_point(|&end| end < at) as u64 + 1;
        let (stages, mut builds): (Vec<_>, Vec<Build>) = (parsed.stages().collect(), Vec::new());
        for (index, stage) in stages.iter().enumerate() {
            let is_base = |earlier: &Stage<'_, '_>| {
                earlier
                    .from
                    .as_
                    .as_ref()
                    .is_some_and(|(_, name)| name.value.eq_ignore_ascii_case(&stage.from.image.value))
            };
            let base = stages[..index].iter().rposition(is_base).map(|base| builds[base].clone());
            let mut build =
                base.unwrap_or(Build { from_line: line_at(stage.from.from.span.start), written: Vec::new() });
            build.written.extend(stage.instructions.iter().filter_map(written).map(|(at, keyword, mark)| Written {
                line: line_at(at),
                keyword,
                mark: squeezed(&mark),
            }));
            builds.push(build);
        }
        Ok(Self { name: path.to_string_lossy().into(), builds })
    }

    /// For each step, its line. The stage that was built is the one that matches best.
    pub fn lines_of(&self, steps: &[Instruction]) -> Vec<Option<u64>> {
        let steps: Vec<_> = steps.iter().map(|step| (step.keyword, squeezed(&step.arguments))).collect();
        let aligned = self.builds.iter().map(|build| build.align(&steps));
        aligned.max_by_key(|(score, _)| *score).map(|(_, lines)| lines).unwrap_or_default()
    }
}

/// Those that can be behind a finding: where each begins, its keyword and its mark.
fn written(instruction: &Parsed<'_>) -> Option<(usize, &'static str, String)> {
    let (keyword, name, mark): (_, _, String) = match instruction {
        Parsed::Run(run) => {
            let command = match &run.arguments {
                Command::Shell(line) => line.value.into(),
                Command::Exec(words) => words.value.iter().map(|word| &*word.value).collect(),
                _ => String::new(),
            };
            let body = run.here_docs.first().map(|document| document.value.to_string());
            (&run.run, "RUN", body.unwrap_or(command))
        }
        Parsed::Copy(copy) => (&copy.copy, "COPY", copy.dest.value.to_string()),
        Parsed::Add(add) => (&add.add, "ADD", add.dest.value.to_string()),
        Parsed::Env(env) => (&env.env, "ENV", env.arguments.value.split(['=', ' ']).next()?.into()),
        Parsed::User(user) => (&user.user, "USER", user.arguments.value.to_string()),
        Parsed::Workdir(folder) => (&folder.workdir, "WORKDIR", folder.arguments.value.to_string()),
        Parsed::Volume(volume) => (&volume.volume, "VOLUME", String::new()),
        _ => return None,
    };
    Some((keyword.span.start, name, mark))
}

impl Written {
    /// 0 where the step cannot be this instruction.
    fn likeness(&self, (keyword, arguments): &(&str, String)) -> u32 {
        match self.keyword {
            _ if self.keyword != *keyword => 0,
            "RUN" if *arguments == self.mark => 4,
            // After another SHELL, or as a here-document. The end of a long one is cut off.
            "RUN" => {
                2 * u32::from(
                    !self.mark.is_empty()
                        && arguments.contains(&self.mark.chars().take(MOST_COMPARED / 2).collect::<String>()),
                )
            }
            _ if arguments.contains(&self.mark) => 2,
            // The history has the variable's value.
            _ => u32::from(self.mark.contains('$')),
        }
    }
}

impl Build {
    /// The best match that keeps both orders, and of equal ones the latest in the history.
    fn align(&self, steps: &[(&str, String)]) -> (u32, Vec<Option<u64>>) {
        let mut best = vec![vec![0; steps.len() + 1]; self.written.len() + 1];
        for (row, written) in self.written.iter().enumerate() {
            for (column, step) in steps.iter().enumerate() {
                let matched = best[row][column] + written.likeness(step);
                best[row + 1][column + 1] = matched.max(best[row][column + 1]).max(best[row + 1][column]);
            }
        }
        let (mut row, mut column) = (self.written.len(), steps.len());
        let (score, mut lines) = (best[row][column], vec![None; steps.len()]);
        let mut has_first = self.written.is_empty();
        while row > 0 && column > 0 {
            let likeness = self.written[row - 1].likeness(&steps[column - 1]);
            if likeness > 0 && best[row][column] == best[row - 1][column - 1] + likeness {
                (row, column) = (row - 1, column - 1);
                (lines[column], has_first) = (Some(self.written[row].line), row == 0);
            } else if best[row][column] == best[row][column - 1] {
                column -= 1;
            } else {
                row -= 1;
            }
        }
        // What comes before the first instruction is the base image's.
        if has_first {
            lines[..column].fill(Some(self.from_line));
        }
        (score, lines)
    }
}
