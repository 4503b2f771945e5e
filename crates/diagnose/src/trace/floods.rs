//! Not looking again at each of a million refusals that have one cause.

use std::collections::VecDeque;
use std::rc::Rc;

use boxhome_fs::AbsPath;
use rustix::process::Pid;

use super::evidence::Evidence;
use super::standing::{self, Standing};
use crate::checks::observed::action::Action;

/// After this many alike, only one in this many is looked at.
const ALIKE: u64 = 100;
const MOST_FLOODS: usize = 8;

/// What is known of a refusal without a look at the tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Likeness(Pid, Action, i32, Option<Standing>);

impl Likeness {
    pub fn of(process: Pid, action: Action, errno: i32, path: &AbsPath) -> Self {
        Self(process, action, errno, standing::by_name(path))
    }
}

struct Flood<'a> {
    likeness: Likeness,
    evidence: Rc<Evidence<'a>>,
    /// The deepest folder that holds all of its paths.
    folder: AbsPath,
    count: u64,
}

#[derive(Default)]
pub struct Floods<'a>(VecDeque<Flood<'a>>);

impl<'a> Floods<'a> {
    pub fn recall(&mut self, likeness: Likeness, path: &AbsPath) -> Option<Rc<Evidence<'a>>> {
        let is_alike =
            |flood: &&mut Flood| flood.likeness == likeness && flood.count >= ALIKE && path.starts_with(&flood.folder);
        let flood = self.0.iter_mut().find(is_alike)?;
        flood.count += 1;
        (flood.count % ALIKE != 0).then(|| Rc::clone(&flood.evidence))
    }

    pub fn note(&mut self, likeness: Likeness, path: &AbsPath, evidence: &Rc<Evidence<'a>>) {
        let has_the_cause =
            |flood: &Flood| flood.evidence.key == evidence.key && flood.evidence.standing == evidence.standing;
        // Another cause in its folder shows that a flood says nothing about the next path.
        self.0.retain(|flood| flood.likeness != likeness || has_the_cause(flood) || !path.starts_with(&flood.folder));
        match self.0.iter_mut().find(|flood| flood.likeness == likeness && has_the_cause(flood)) {
            Some(flood) => (flood.folder, flood.count) = (flood.folder.shared_with(path), flood.count + 1),
            None => {
                self.0.truncate(MOST_FLOODS - 1);
                self.0.push_front(Flood { likeness, evidence: Rc::clone(evidence), folder: path.clone(), count: 1 });
            }
        }
    }
}
