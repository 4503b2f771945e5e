//! Reads from the text of a script, in any language, what runs it and which files it loads.

use std::path::Path;

/// Returns the program that a `#!` line names, directly or through `env`.
pub fn interpreter(script: &str) -> Option<&str> {
    let mut words = script.lines().next()?.strip_prefix("#!")?.split_whitespace();
    let first = words.next()?;
    if first.ends_with("/env") { words.find(|word| !word.starts_with('-')) } else { Some(first) }
}

/// Whether a path is one that hooks log to. Their logs hold the prompts of every project.
pub fn is_log(path: impl AsRef<Path>) -> bool {
    let path = path.as_ref();
    path.extension().is_some_and(|extension| extension == "log" || extension == "jsonl")
        || path.iter().any(|name| name == "logs")
}

/// Whether a script loads the entry `name` of its own directory. A mere mention is not enough, because a guard mentions
/// the very files that it protects.
pub fn loads(script: &str, name: &str) -> bool {
    let module = [".py", ".js", ".mjs", ".cjs", ".ts", ".rb"].iter().find_map(|ending| name.strip_suffix(ending));
    let loads = |line: &str| {
        // What follows a redirection is written, and not read.
        let line = line.split(" >").next().unwrap_or(line);
        let starts_import =
            ["import ", "from ", "source ", ". ", "require_relative"].iter().any(|start| line.starts_with(start));
        let is_import = starts_import || line.contains("require(");
        let follows = |variable: &&str| line.contains(&format!("{variable}{name}")) && !line.contains("PROJECT_DIR");
        let names_own_dir = ["dirname", "__file__", "BASH_SOURCE", "${0%"].iter().any(|sign| line.contains(sign))
            || ["DIR/", "DIR}/", "DIR\"/", "dir/", "dir}/", "HERE/"].iter().any(follows);
        let is_module = |word: &str| word.trim_start_matches('.').split('.').next() == module.or(Some(name));
        let mut words = line.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
        words.any(|word| (word == name && (is_import || names_own_dir)) || (is_import && is_module(word)))
    };
    let is_mentioned = script.contains(module.unwrap_or(name));
    is_mentioned && script.lines().map(str::trim).any(|line| !line.starts_with('#') && loads(line))
}
