//! Finds the imports and the hooks of a Markdown file. Nothing here touches the disk.

use std::sync::LazyLock;

use crate::pattern::{Regex, pattern};

/// Returns each `@PATH` outside code, as it is spelled, without the `@`.
pub fn imports(markdown: &str) -> impl Iterator<Item = &str> {
    static IMPORT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?s:```.*?```)|`[^`\n]*`|(?:^|\s|\xEF\xBB\xBF)@((?:\\ |[^\s\\#`])+)"));
    IMPORT.captures_iter(markdown.as_bytes()).filter_map(|found| markdown.get(found.get(1)?.range()))
}

/// Returns the commands below the key `hooks` of the front matter.
pub fn hook_commands(markdown: &str) -> impl Iterator<Item = String> {
    let mut lines = markdown.trim_start_matches('\u{feff}').lines().map(str::trim_end);
    let has_front_matter = lines.next() == Some("---");
    let hooks = lines.take_while(move |line| has_front_matter && *line != "---").skip_while(|line| *line != "hooks:");
    hooks.skip(1).take_while(|line| line.is_empty() || line.starts_with(' ')).filter_map(|line| {
        let value = line.trim_start_matches([' ', '-']).strip_prefix("command:")?.trim();
        let in_single_quotes = value.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).map(String::from);
        Some(in_single_quotes.or_else(|| serde_json::from_str(value).ok()).unwrap_or_else(|| value.into()))
    })
}
