//! What the manual shows.

use crate::shell::*;

#[test]
fn the_example_prints_what_the_manual_says() {
    in_box(|| {
        let (_, rest) = include_str!("../../docs/why.md").split_once("```console\n").unwrap();
        let (commands, printed): (Vec<_>, Vec<_>) =
            rest.split_once("```").unwrap().0.lines().partition(|line| line.starts_with("# "));
        let script: String = commands.iter().map(|line| format!("{} 2>&1\n", &line[2..])).collect();
        assert_eq!(sh(&script), printed.join("\n"));
    });
}
