//! The findings that report what `seed` leaves out, keeps or replaces.

use boxhome_fs::{AbsPath, Advice, Code, Fault, Severity, escape, text};

use super::document::{KeyPath, SyntaxError};
use super::manifest::MAX_FILE_BYTES;
use super::merge::KeepReason;
use super::plan::SeedRefusal;
use super::secrets::key_name;

/// The maximum number of keys or lines that one finding names.
const MAX_LOCATIONS: usize = 50;
const SEND_CREDENTIALS: &str = "put the secret in a variable that the box sets, or send it with --credentials";

fn skipped(path: &AbsPath, what: String, why: impl Into<String>, advice: &str) -> Fault {
    Fault::warning(Code::SkippedSetting, path, what, why.into(), Advice::for_user(advice))
}

fn failed(path: &AbsPath, what: String, why: impl Into<String>, advice: &str) -> Fault {
    skipped(path, what, why, advice).with_severity(Severity::Error)
}

/// Names some keys or lines of a file, or just the file if `locations` is empty.
fn describe_locations(path: &AbsPath, locations: &[String]) -> String {
    let named: Vec<_> = locations.iter().take(MAX_LOCATIONS).cloned().map(text::truncated).collect();
    match locations.len() - named.len() {
        _ if locations.is_empty() => path.to_string(),
        0 => format!("{} of {path}", named.join(", ")),
        more => format!("{} and {more} more of {path}", named.join(", ")),
    }
}

fn describe_keys<'a>(path: &AbsPath, keys: impl Iterator<Item = &'a KeyPath>) -> String {
    describe_locations(path, &keys.filter(|key| !key.is_empty()).map(|key| key_name(key)).collect::<Vec<_>>())
}

pub fn nothing_sent(home: &AbsPath, tool: &str) -> Fault {
    let (what, why) = (format!("sent nothing for {tool}"), "it has no settings here that may be sent".into());
    Fault::warning(Code::SkippedPath, home, what, why, Advice::for_user("nothing needs doing"))
}

pub fn secrets_left_out(path: &AbsPath, locations: &[String]) -> Fault {
    let what = format!("left out the secret in {}", describe_locations(path, locations));
    skipped(path, what, "it looks like a token, a key or a password", SEND_CREDENTIALS)
}

pub fn secret_file_left_out(path: &AbsPath) -> Fault {
    skipped(path, format!("left out {path}"), "it holds a token, a key or a password", SEND_CREDENTIALS)
}

pub fn too_large(path: &AbsPath, limit: u64) -> Fault {
    let why = format!("it has more than {} MiB, the most that is checked for secrets", limit >> 20);
    failed(path, format!("left out {path}"), why, "send it with `boxhome cp`, or leave it out with --exclude")
}

pub fn does_not_parse(path: &AbsPath, side: &str, error: &SyntaxError) -> Fault {
    let why = format!("line {} of the {side}'s file does not parse: {}", error.line, escape(&error.reason));
    failed(path, format!("did not seed {path}"), why, "correct that line, and seed again")
}

pub fn refused(path: &AbsPath, refusal: &SeedRefusal) -> Fault {
    let what = format!("left {path} as the box has it");
    let advice = "to have the host's, move the box's away and seed again";
    match refusal {
        SeedRefusal::BoxSyntax(error) => does_not_parse(path, "box", error),
        SeedRefusal::HostSyntax(error) => does_not_parse(path, "host", error),
        SeedRefusal::Occupied => {
            let why = format!("it is another kind of entry, another symlink, or over {} MiB", MAX_FILE_BYTES >> 20);
            skipped(path, what, why, advice)
        }
        SeedRefusal::Unmergeable => failed(path, what, "the host's keys do not fit into it", advice),
    }
}

/// Reports the keys that keep the box's value, with one finding for each reason.
pub fn kept(path: &AbsPath, kept: &[(KeepReason, KeyPath)]) -> Vec<Fault> {
    let move_away = "to have the host's, set the same in the box, or move the box's file away and seed again";
    let reasons = [
        (KeepReason::Edited, "it was edited in the box, and has also changed on the host", move_away),
        (KeepReason::Secret, "the box's value holds a secret", "to have the host's, seed with --credentials"),
        (KeepReason::NewerLogin, "the box's login is newer than the host's", move_away),
    ];
    let finding = |(reason, why, advice): (KeepReason, &str, &str)| {
        let mut keys = kept.iter().filter(|(other, _)| *other == reason).map(|(_, key)| key).peekable();
        keys.peek()?;
        Some(skipped(path, format!("left {} as the box has it", describe_keys(path, keys)), why, advice))
    };
    reasons.into_iter().filter_map(finding).collect()
}

pub fn replaced(path: &AbsPath, keys: &[KeyPath], backup: &AbsPath) -> Fault {
    let what = format!("replaced {}", describe_keys(path, keys.iter()));
    let why = format!("the host's differs; the box's file is kept as {backup}");
    let advice = Advice::for_user("copy back what the box needs, which later seeds then leave, and delete that file");
    Fault::warning(Code::Conflict, path, what, why, advice)
}

pub fn no_baseline(path: &AbsPath, why: &str) -> Fault {
    let what = "cannot tell the box's edits from what an earlier seed sent".into();
    let advice = Advice::for_user("nothing is lost: a file that differs is kept beside the one that replaces it");
    Fault::warning(Code::NoBaseline, path, what, format!("{path} {why}"), advice)
}
