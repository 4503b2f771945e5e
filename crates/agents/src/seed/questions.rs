//! What the host has to know about the box before it can adapt the settings, and the meaning of the box's answers.

use std::path::Path;

use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::{AbsPath, escape};

use super::dependencies::{Dependency, is_in_virtual_environment};
use super::gathered::SeedFiles;
use super::path_map::PathMap;
use super::places::{PROJECT, SeedSide};
use super::request::{BoxAnswers, BoxNeed, NeedAnswer, SeedPlace};

pub struct SeedQuestions<'a> {
    side: SeedSide<'a>,
    /// The places to ask for, each with its path on the host. Those of the roots come first, in their order.
    places: Vec<(SeedPlace, AbsPath)>,
    roots: usize,
    needs: Vec<BoxNeed>,
}

/// The box, as far as the settings depend on it.
pub struct BoxFacts<'a> {
    questions: SeedQuestions<'a>,
    answers: BoxAnswers,
    /// Maps every path that has a counterpart in the box.
    pub all_paths: PathMap,
    /// Maps only what is really there: the seeded paths and the project.
    pub sent_paths: PathMap,
}

impl<'a> SeedQuestions<'a> {
    pub fn new(side: SeedSide<'a>, profiles: &[&Profile], files: &SeedFiles) -> Self {
        let places = files.roots.iter().map(|root| (root.setting.place.clone(), root.path.clone())).collect();
        let mut questions = Self { side, places, roots: files.roots.len(), needs: Vec::new() };
        for profile in profiles {
            let place = |(template, path)| (SeedPlace { profile: profile.name.into(), template }, path);
            questions.places.extend(side.bases(profile).into_iter().map(place));
        }
        for entry in &files.entries {
            for dependency in entry.references.iter().flat_map(|reference| &reference.dependencies) {
                let profile = files.roots[entry.root].profile;
                if let Dependency::Parent(dir) = dependency {
                    questions.places.push((side.destination_of(profile, dir), dir.clone()));
                }
                let need = questions.need(profile, dependency, files);
                questions.needs.extend(need.filter(|need| !questions.needs.contains(need)));
            }
        }
        questions
    }

    pub fn places(&self) -> Vec<SeedPlace> {
        self.places.iter().map(|(place, _)| place.clone()).collect()
    }

    pub fn needs(&self) -> Vec<BoxNeed> {
        self.needs.clone()
    }

    /// Returns what to ask the box about a dependency, unless the seed or a push brings it.
    fn need(&self, profile: &Profile, dependency: &Dependency, files: &SeedFiles) -> Option<BoxNeed> {
        let missing = |path| (!files.is_sent(path)).then(|| self.side.place_of(profile, path));
        match dependency {
            Dependency::Binary(path, header) if files.is_sent(path) => Some(BoxNeed::Machine(header.clone().into())),
            Dependency::ProgramAt(path) | Dependency::Binary(path, _) => {
                let is_in_bin =
                    ["bin", "sbin", "shims"].iter().any(|name| path.parent().is_some_and(|dir| dir.ends_with(name)));
                Some(BoxNeed::ProgramAt {
                    place: missing(path)?,
                    or_by_name: is_in_bin && !is_in_virtual_environment(path),
                })
            }
            Dependency::Sent(path, _) | Dependency::Path(path) => missing(path).map(BoxNeed::Path),
            Dependency::Directory(path) => missing(path).map(BoxNeed::Directory),
            Dependency::Program(name) => Some(BoxNeed::Program(name.clone())),
            Dependency::Port(port) => Some(BoxNeed::Port(*port)),
            Dependency::Optional(..) | Dependency::Parent(_) | Dependency::Impossible(_) => None,
        }
    }

    /// Returns `None` if the answers do not fit the questions.
    pub fn answered(self, answers: BoxAnswers, files: &SeedFiles) -> Option<BoxFacts<'a>> {
        if (answers.places.len(), answers.needs.len()) != (self.places.len(), self.needs.len()) {
            return None;
        }
        let pairs = self.places.iter().zip(&answers.places).enumerate();
        let pairs =
            pairs.filter_map(|(index, ((place, on_host), in_box))| Some((index, place, on_host, in_box.as_ref()?)));
        let homes = pairs.clone().find(|(_, place, ..)| place.template == "~");
        let mut all_paths = PathMap::with_homes(homes.map(|(_, _, on_host, in_box)| (on_host.clone(), in_box.clone())));
        let mut sent_paths = all_paths.clone();
        for (index, place, on_host, in_box) in pairs.clone() {
            all_paths.add(on_host, in_box);
            if index < self.roots || place.template == PROJECT {
                sent_paths.add(on_host, in_box);
            }
        }
        let mut facts = BoxFacts { questions: self, answers, all_paths, sent_paths };
        for entry in &files.entries {
            for dependency in entry.references.iter().flat_map(|reference| &reference.dependencies) {
                if let Dependency::ProgramAt(path) | Dependency::Binary(path, _) = dependency
                    && let NeedAnswer::Elsewhere(found) =
                        facts.answer(files.roots[entry.root].profile, dependency, files)
                {
                    facts.all_paths.add(path, &found);
                }
            }
        }
        Some(facts)
    }
}

impl BoxFacts<'_> {
    fn answer(&self, profile: &Profile, dependency: &Dependency, files: &SeedFiles) -> NeedAnswer {
        let Some(need) = self.questions.need(profile, dependency, files) else { return NeedAnswer::Met };
        let index = self.questions.needs.iter().position(|asked| *asked == need);
        index.map_or(NeedAnswer::Unmet, |index| self.answers.needs[index].clone())
    }

    /// Returns why a dependency is not met in the box, if it is not.
    pub fn obstacle(&self, profile: &Profile, dependency: &Dependency, files: &SeedFiles) -> Option<String> {
        let in_box = |path: &AbsPath| self.all_paths.translate(path);
        let is_unmet = || self.answer(profile, dependency, files) == NeedAnswer::Unmet;
        Some(match dependency {
            Dependency::Impossible(why) => why.clone(),
            _ if !is_unmet() => return None,
            Dependency::Binary(path, _) if files.is_sent(path) => format!("{path} is built for another system"),
            Dependency::Program(name) => format!("the box has no program `{}`", escape(Path::new(name))),
            Dependency::ProgramAt(path) | Dependency::Binary(path, _) => {
                format!("the box has no program {}", in_box(path))
            }
            Dependency::Sent(path, _) if path.exists() => format!("{path} was not sent"),
            Dependency::Sent(path, _) => format!("{path} does not exist"),
            Dependency::Path(path) if path.exists() => {
                format!("the box has no {}, and seed does not send it", in_box(path))
            }
            Dependency::Path(path) => format!("the box has no {}", in_box(path)),
            Dependency::Directory(path) => format!("the agent cannot write to {} in the box", in_box(path)),
            Dependency::Optional(..) | Dependency::Parent(_) => return None,
            Dependency::Port(port) => format!("nothing listens on port {port} in the box"),
        })
    }
}
