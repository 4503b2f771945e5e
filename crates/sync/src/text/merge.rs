//! The three-way merge of lines. It gives the result of `git merge-file`, wherever that has no conflict.

use std::iter::Peekable;
use std::ops::Range;
use std::vec;

use gix_imara_diff::Hunk;

use super::lines::{compare, lines};

/// One side's version of a text, and its hunks that the merge has yet to reach.
struct EditedText<'t> {
    lines: Vec<&'t [u8]>,
    hunks: Peekable<vec::IntoIter<Hunk>>,
    /// The last hunk that the merge has passed. The lines after it are those of the base, up to the next hunk.
    passed: Hunk,
}

impl<'t> EditedText<'t> {
    fn new(base: &[u8], text: &'t [u8]) -> Option<Self> {
        let (input, mut diff) = compare(base, text)?;
        diff.postprocess_no_heuristic(&input);
        let hunks = Vec::from_iter(diff.hunks()).into_iter().peekable();
        Some(Self { lines: lines(text).collect(), hunks, passed: Hunk::default() })
    }

    fn next_start(&mut self) -> Option<u32> {
        self.hunks.peek().map(|hunk| hunk.before.start)
    }

    /// Passes the next hunk if it overlaps or touches `region`, a range of the base, and extends the range by it.
    fn pass_hunk_at(&mut self, region: &mut Range<u32>) -> bool {
        let Some(hunk) = self.hunks.next_if(|hunk| hunk.before.start <= region.end) else { return false };
        region.end = region.end.max(hunk.before.end);
        self.passed = hunk;
        true
    }

    /// Returns the number that a line of the base has in this version. The line must follow the last passed hunk.
    fn position_of(&self, line: u32) -> usize {
        (line - self.passed.before.end + self.passed.after.end) as usize
    }
}

/// Applies both sides' changes to `base`. Returns `None` if changes that differ overlap or touch, or if a version
/// cannot be compared by lines.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    let (mut ours, mut theirs) = (EditedText::new(base, ours)?, EditedText::new(base, theirs)?);
    let base: Vec<_> = lines(base).collect();
    let (mut merged, mut done) = (Vec::new(), 0);
    while let Some(start) = ours.next_start().into_iter().chain(theirs.next_start()).min() {
        let (our_start, their_start) = (ours.position_of(start), theirs.position_of(start));
        let mut region = start..start;
        while ours.pass_hunk_at(&mut region) || theirs.pass_hunk_at(&mut region) {}
        let old = &base[start as usize..region.end as usize];
        let our_lines = &ours.lines[our_start..ours.position_of(region.end)];
        let their_lines = &theirs.lines[their_start..theirs.position_of(region.end)];
        if our_lines != old && their_lines != old && our_lines != their_lines {
            return None;
        }
        merged.extend(&base[done..start as usize]);
        merged.extend(if our_lines == old { their_lines } else { our_lines });
        done = region.end as usize;
    }
    merged.extend(&base[done..]);
    Some(<[&[u8]]>::concat(&merged))
}
