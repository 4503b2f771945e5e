//! Samples long series of denials that have one cause, so that a million of them need not each be inspected.

use std::collections::VecDeque;
use std::rc::Rc;

use boxhome_fs::AbsPath;
use rustix::process::Pid;

use super::evidence::Evidence;
use super::standing::{self, Standing};
use crate::checks::observed::action::Action;

/// After this many similar denials, only one in this many is inspected.
const ALIKE: u64 = 100;
const MOST_FLOODS: usize = 8;

/// What is known about a denial without reading the file tree. Denials with equal keys count as similar.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Likeness(Pid, Action, i32, Option<Standing>);

impl Likeness {
    pub fn of(process: Pid, action: Action, errno: i32, path: &AbsPath) -> Self {
        Self(process, action, errno, standing::by_name(path))
    }
}

/// Similar denials that were all found to have the same cause.
struct Flood<'a> {
    likeness: Likeness,
    evidence: Rc<Evidence<'a>>,
    /// The deepest directory that contains all the denied paths.
    folder: AbsPath,
    count: u64,
}

/// The most recent series of denials, newest first.
#[derive(Default)]
pub struct Floods<'a>(VecDeque<Flood<'a>>);

impl<'a> Floods<'a> {
    /// Returns the evidence of an earlier denial if this one continues a long series and need not be inspected.
    pub fn recall(&mut self, likeness: Likeness, path: &AbsPath) -> Option<Rc<Evidence<'a>>> {
        let is_alike =
            |flood: &&mut Flood| flood.likeness == likeness && flood.count >= ALIKE && path.starts_with(&flood.folder);
        let flood = self.0.iter_mut().find(is_alike)?;
        flood.count += 1;
        (flood.count % ALIKE != 0).then(|| Rc::clone(&flood.evidence))
    }

    /// Records the result of inspecting a denial.
    pub fn note(&mut self, likeness: Likeness, path: &AbsPath, evidence: &Rc<Evidence<'a>>) {
        let has_the_cause =
            |flood: &Flood| flood.evidence.key == evidence.key && flood.evidence.standing == evidence.standing;
        // Forget a series once another cause turns up in its directory, because it no longer predicts the next path.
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
