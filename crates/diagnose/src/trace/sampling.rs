//! Samples long series of denials that have one cause, so that a million of them need not each be inspected.

use std::collections::VecDeque;
use std::rc::Rc;

use boxhome_fs::AbsPath;
use rustix::process::Pid;

use super::evidence::Evidence;
use super::relevance::{self, Relevance};
use crate::checks::observed::FileAction;

/// After this many similar denials, only one in this many is inspected.
const SAMPLE_INTERVAL: u64 = 100;
const MAX_SERIES: usize = 8;

/// What is known about a denial without reading the file tree. Denials with equal keys count as similar.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SampleKey(Pid, FileAction, i32, Option<Relevance>);

impl SampleKey {
    pub fn of(process: Pid, action: FileAction, errno: i32, path: &AbsPath) -> Self {
        Self(process, action, errno, relevance::of_path(path))
    }
}

/// Similar denials that were all found to have the same cause.
struct DenialSeries<'a> {
    key: SampleKey,
    evidence: Rc<Evidence<'a>>,
    /// The deepest directory that contains all the denied paths.
    dir: AbsPath,
    count: u64,
}

/// The most recent series of denials, newest first.
#[derive(Default)]
pub struct DenialSampler<'a>(VecDeque<DenialSeries<'a>>);

impl<'a> DenialSampler<'a> {
    /// Returns the evidence of an earlier denial if this one continues a long series and need not be inspected.
    pub fn reuse_evidence(&mut self, key: SampleKey, path: &AbsPath) -> Option<Rc<Evidence<'a>>> {
        let mut long = self.0.iter_mut().filter(|series| series.count >= SAMPLE_INTERVAL);
        let series = long.find(|series| series.key == key && path.starts_with(&series.dir))?;
        series.count += 1;
        (series.count % SAMPLE_INTERVAL != 0).then(|| Rc::clone(&series.evidence))
    }

    /// Records the result of inspecting a denial.
    pub fn record(&mut self, key: SampleKey, path: &AbsPath, evidence: &Rc<Evidence<'a>>) {
        let cause = (&evidence.key, evidence.relevance);
        let has_same_cause = |series: &DenialSeries| (&series.evidence.key, series.evidence.relevance) == cause;
        // Forget a series once another cause turns up in its directory, because it no longer predicts the next path.
        self.0.retain(|series| series.key != key || has_same_cause(series) || !path.starts_with(&series.dir));
        match self.0.iter_mut().find(|series| series.key == key && has_same_cause(series)) {
            Some(series) => (series.dir, series.count) = (series.dir.common_ancestor(path), series.count + 1),
            None => {
                self.0.truncate(MAX_SERIES - 1);
                self.0.push_front(DenialSeries { key, evidence: Rc::clone(evidence), dir: path.clone(), count: 1 });
            }
        }
    }
}
