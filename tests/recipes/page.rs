//! The code blocks of a page, and what they say is printed.

use crate::shell::*;

/// All of them, so that a page cannot gain one that its test does not run.
#[track_caller]
pub fn blocks<const N: usize>(page: &str) -> [&str; N] {
    let blocks: Vec<_> = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1).collect();
    blocks.try_into().expect("the page has as many blocks as its test names")
}

/// In `shown`, `…` stands for any text. Control characters anchor the two ends.
#[track_caller]
pub fn reads_as(printed: &str, shown: &str) {
    let [text, pattern] = [printed, shown].map(|text| format!("\u{2}{}\u{3}", text.trim()));
    let rest = pattern.split('…').try_fold(&*text, |rest, part| Some(rest.split_once(part)?.1));
    assert!(rest.is_some(), "the page shows\n{shown}\nand this was printed:\n{printed}");
}

/// Runs the one `$ COMMAND` of a console block, as `wrapped` words it, and compares the rest with what it prints.
#[track_caller]
pub fn replay(block: &str, status: i32, wrapped: impl Fn(&str) -> String) {
    let (command, shown) = block.strip_prefix("$ ").unwrap().split_once('\n').unwrap();
    let ran = run(&wrapped(&format!("{command} 2>&1")));
    reads_as(&ran.out, shown);
    assert_eq!(ran.status, status, "{command}");
}

#[track_caller]
pub fn fails_with(script: &str, words: &str) {
    let ran = run(&format!("set -eo pipefail\n{script}"));
    assert!(ran.status != 0 && ran.err.contains(words), "{script}\n{ran:?}");
}
