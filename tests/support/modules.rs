//! Finds cycles among the modules of a crate, from the paths in their source text.
//!
//! The children of each module are the nodes of one graph, and the module's own code is one more. A path from anywhere
//! inside one node to anywhere inside another is an edge. `mod` and `pub use` lines are no edges, and neither are tests.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

type Module = Vec<String>;

/// Expands a `use` tree such as `a::{b, c::d}` into its paths.
fn expand(tree: &str) -> Vec<String> {
    let Some((prefix, group)) = tree.split_once('{') else {
        return vec![tree.split(" as ").next().unwrap().trim().into()];
    };
    let mut depth = 0;
    let is_separator = |c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    };
    let items: Vec<_> = group.trim_end().strip_suffix('}').unwrap().split(is_separator).collect();
    items
        .into_iter()
        .filter(|item| !item.trim().is_empty())
        .flat_map(expand)
        .map(|path| format!("{}{path}", prefix.trim()))
        .collect()
}

/// Makes a path absolute. One that begins with another crate's name leads to the module itself, and so is no edge.
fn absolute(from: &Module, path: &str) -> Module {
    let mut resolved = from.clone();
    for part in path.split("::") {
        match part {
            "crate" => resolved.clear(),
            "super" => drop(resolved.pop()),
            "self" => {}
            name => resolved.push(name.into()),
        }
    }
    resolved
}

/// Describes each edge that lies on a cycle.
pub fn cycles(sources: &[(Module, String)]) -> Vec<String> {
    let noise = Regex::new(r"(?s)#\[cfg\(test\)\]\nmod \w+ \{.*|//[^\n]*").unwrap();
    let uses = Regex::new(r"(?m)^ *(pub(?:\(\w+\))? )?use ([\w:{},\s*]+);").unwrap();
    let paths = Regex::new(r"\b\w+(?:::\w+)+").unwrap();
    let (mut reexports, mut references) = (BTreeMap::new(), Vec::new());
    for (module, text) in sources {
        let code = noise.replace_all(text, "");
        for statement in uses.captures_iter(&code) {
            for target in expand(&statement[2]).iter().map(|path| absolute(module, path)) {
                match statement.get(1) {
                    Some(_) => drop(reexports.insert([&module[..], &target[target.len() - 1..]].concat(), target)),
                    None => references.push((module, target)),
                }
            }
        }
        let rest = uses.replace_all(&code, "");
        references.extend(paths.find_iter(&rest).map(|path| (module, absolute(module, path.as_str()))));
    }

    let modules: BTreeSet<_> = sources.iter().map(|(module, _)| &module[..]).collect();
    let mut edges = BTreeMap::new();
    for (from, mut target) in references {
        while let Some(original) = (1..=target.len()).find_map(|end| {
            reexports
                .get(&target[..end])
                .filter(|original| !target.starts_with(original) && !modules.contains(&target[..end]))
        }) {
            target = original.clone();
        }
        let to =
            (0..=target.len()).rev().map(|end| &target[..end]).find(|module| modules.contains(module)).unwrap_or(&[]);
        let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
        let node = |module: &[String]| {
            module[..module.len().min(shared + 1)].join("::") + if module.len() == shared { " (own code)" } else { "" }
        };
        if from != to {
            edges
                .entry((node(from), node(to)))
                .or_insert_with(|| format!("{} uses {}", from.join("::"), target.join("::")));
        }
    }
    let reaches = |start: &String, goal: &String| {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(node) = pending.pop() {
            pending.extend(edges.keys().filter(|(from, to)| from == node && seen.insert(to)).map(|(_, to)| to));
        }
        seen.contains(goal)
    };
    edges
        .iter()
        .filter(|((from, to), _)| reaches(to, from))
        .map(|((from, to), example)| format!("{from} -> {to}, as {example}"))
        .collect()
}
