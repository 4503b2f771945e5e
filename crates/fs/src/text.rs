//! Formatting helpers that messages share.

use std::io;

use crate::escape;

/// Formats a count with the singular or plural noun: "1 entry", "2 entries".
pub fn count(n: u64, one: &str, many: &str) -> String {
    format!("{n} {}", if n == 1 { one } else { many })
}

pub fn entries(n: u64) -> String {
    count(n, "entry", "entries")
}

/// Formats three permission bits as `ls` does.
pub fn rwx(bits: u8) -> String {
    [(4, 'r'), (2, 'w'), (1, 'x')].into_iter().map(|(bit, letter)| if bits & bit != 0 { letter } else { '-' }).collect()
}

/// Returns the system's message for an error, without the "(os error 13)" suffix.
pub fn error_reason(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or(&text).into()
}

/// Says that `word` is not a known `noun`. Suggests the most similar known name, or else lists them all.
pub fn unknown_name<'a>(noun: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 12;
    let known: Vec<_> = known.into_iter().collect();
    let typed = word.trim().to_lowercase();
    let similarity = |other: &str| strsim::jaro_winkler(&typed, &other.to_lowercase());
    let nearest = known.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
    let is_worth_suggesting = |name| similarity(name) >= 0.75 || known.len() > MAX_LISTED;
    let hint = match nearest {
        Some(nearest) if is_worth_suggesting(nearest) => format!("; did you mean `{}`?", escape(nearest)),
        Some(_) => format!("; choose from {}", escape(known.join(", "))),
        None => String::new(),
    };
    format!("unknown {noun} `{}`{hint}", escape(word))
}

/// Truncates untrusted text, such as the name of an archive member, to a length that fits in a message.
pub fn truncated(mut name: String) -> String {
    const MAX_CHARACTERS: usize = 400;
    if let Some((end, _)) = name.char_indices().nth(MAX_CHARACTERS) {
        name.replace_range(end.., "[…]");
    }
    name
}

/// Formats a size in decimal units: "512 B", "1.5 MB".
pub fn byte_size(n: u64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    let unit = units.into_iter().find(|&(size, _)| n as f64 >= size);
    unit.map_or_else(|| format!("{n} B"), |(size, unit)| format!("{:.1} {unit}", n as f64 / size))
}
