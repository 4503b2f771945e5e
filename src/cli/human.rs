//! Reports for a person. Every name is escaped before it gets here, or is escaped here.

use std::collections::HashSet;

use anstyle::{AnsiColor, Style};
use boxhome_diagnose::SandboxKind;
use boxhome_fs::{AbsPath, Code, Error, Severity, escape, quote, text};

use crate::model::report::{Change, CopyChange, Finding, Report, Summary};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default().bold();
const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
const GREEN: Style = AnsiColor::Green.on_default().bold();
const CYAN: Style = AnsiColor::Cyan.on_default().bold();

const MAX_INDENT: usize = 12;
/// Two names of the 32 characters that `useradd` allows.
const MAX_OWNER_WIDTH: usize = 65;
const MAX_PROGRAMS_NAMED: usize = 12;
const MAX_CHANGES_SHOWN: usize = 20;

pub fn error(error: &Error) -> String {
    format!("{RED}error{RED:#}: {error}\n")
}

/// With `threshold`, only the findings of that severity or more, and no summary.
pub fn report(report: &Report, threshold: Option<Severity>) -> String {
    let findings: Vec<_> = report
        .findings
        .iter()
        .filter(|finding| threshold.is_none_or(|threshold| finding.severity >= threshold))
        .collect();
    let mut text: String = report.boxes.iter().map(|one| fleet_member(one, threshold)).collect();
    let mut dirs_shown = HashSet::new();
    for finding in &findings {
        match path_dir(finding) {
            None => text += &diagnostic(finding, None),
            Some(dir) if dirs_shown.insert(dir) => {
                let is_listed = |other: &&&Finding| {
                    other.code == Code::ReplaceableTool && other.path != finding.path && path_dir(other) == Some(dir)
                };
                text += &diagnostic(finding, programs(findings.iter().filter(is_listed).copied().collect()));
            }
            Some(_) => {}
        }
    }
    if threshold.is_none() {
        text += &summary(report);
    }
    text
}

/// Each line begins with the box, so that any one of them can be found or read alone.
fn fleet_member(one: &Report, threshold: Option<Severity>) -> String {
    let name = one.box_name.as_deref().unwrap_or_default();
    let text = report(&Report { box_name: None, ..one.clone() }, threshold)
        + &one.error.as_ref().map(error).unwrap_or_default();
    text.lines()
        .map(|line| if line.is_empty() { "\n".into() } else { format!("{DIM}{name}{DIM:#} {line}\n") })
        .collect()
}

/// The directory of PATH that a finding is grouped under.
fn path_dir(finding: &Finding) -> Option<&std::path::Path> {
    match finding.code {
        Code::WritablePathDir => Some(&finding.path),
        Code::ReplaceableTool => finding.path.parent(),
        _ => None,
    }
}

fn programs(findings: Vec<&Finding>) -> Option<String> {
    let mut names: Vec<_> = findings
        .iter()
        .take(MAX_PROGRAMS_NAMED)
        .map(|tool| escape(tool.path.file_name().unwrap_or_default()))
        .collect();
    names.extend((findings.len() > names.len()).then(|| format!("and {} more", findings.len() - MAX_PROGRAMS_NAMED)));
    let count = text::count(findings.len() as u64, "program", "programs");
    (!names.is_empty()).then(|| {
        format!(
            "{count} in this directory can be changed or replaced [{}]: {}",
            Code::ReplaceableTool,
            names.join(", ")
        )
    })
}

fn diagnostic(finding: &Finding, also: Option<String>) -> String {
    let (style, label) = if finding.severity == Severity::Error { (RED, "error") } else { (YELLOW, "warning") };
    let title = format!("{style}{label}[{}]{style:#}: {BOLD}{}{BOLD:#}", finding.code, finding.what);
    // What was merely left alone takes one line.
    if finding.code.as_str().starts_with("skipped-") {
        return format!("{title}: {}; {}\n", finding.why, finding.remedy.text);
    }
    let mut text = format!("{title}\n");
    let width = finding.diagram.iter().map(|line| line.owner.chars().count()).max().unwrap_or(0).min(MAX_OWNER_WIDTH);
    for line in &finding.diagram {
        let indent = "  ".repeat(line.depth.min(MAX_INDENT));
        let (mode, owner, name) = (&line.mode, &line.owner, &line.name);
        text += &match line.is_blocker {
            true => format!("    {mode:11} {owner:width$}  {indent}{style}{name}  <-- blocker{style:#}\n"),
            false => format!("    {DIM}{mode:11} {owner:width$}{DIM:#}  {indent}{name}\n"),
        };
    }
    text += &format!("  {CYAN}cause{CYAN:#}: {}\n", finding.why);
    text.extend(finding.step.iter().map(|step| format!("  {CYAN}from{CYAN:#}: {step}\n")));
    text.extend(also.map(|also| format!("  {CYAN}also{CYAN:#}: {also}\n")));
    text += &format!("  {CYAN}remedy{CYAN:#}: {}\n", finding.remedy.text);
    if let Some(argv) = &finding.remedy.command {
        text += &format!("    {BOLD}{}{BOLD:#}\n", argv.iter().map(quote).collect::<Vec<_>>().join(" "));
    }
    text.extend(finding.remedy.containerfile.iter().map(|line| format!("    {BOLD}{line}{BOLD:#}\n")));
    text + "\n"
}

fn summary(report: &Report) -> String {
    let mut who = report.user.as_ref().map_or_else(String::new, |user| match &user.name {
        Some(name) => format!("{} (uid {}, {})", escape(name), user.uid, user.chosen_because),
        None => format!("uid {} ({})", user.uid, user.chosen_because),
    });
    who.extend(report.box_name.as_ref().map(|name| format!(" in {name}")));
    who += match report.sandbox.as_ref().map(|sandbox| sandbox.kind) {
        Some(SandboxKind::Codex) => " in the sandbox of Codex",
        Some(SandboxKind::Claude) => " in the sandbox of Claude Code",
        Some(SandboxKind::Bubblewrap) => " under bubblewrap",
        Some(SandboxKind::Landlock) => " under Landlock",
        _ => "",
    };
    let number = |severity| report.findings.iter().filter(|finding| finding.severity == severity).count() as u64;
    let counts = [(number(Severity::Error), "error", "errors"), (number(Severity::Warning), "warning", "warnings")];
    let counts: String = counts
        .iter()
        .filter(|(n, ..)| *n > 0)
        .map(|&(n, one, many)| format!("; {}", text::count(n, one, many)))
        .collect();
    let status = if report.ok { format!("{GREEN}ok{GREEN:#}") } else { format!("{RED}failed{RED:#}") };
    match &report.summary {
        Summary::Nothing {} => String::new(),
        #[cfg(target_os = "linux")]
        Summary::Daemon(status) => super::boot::daemon_summary(report, status, &who),
        Summary::Audit(audit) => format!("{status}: {}\n", super::audit::summary(audit, &who, &counts)),
        #[cfg(target_os = "linux")]
        Summary::Why(why) => super::why::summary(report, why, &who, &counts),
        #[cfg(not(target_os = "linux"))]
        Summary::Daemon(_) | Summary::Why(_) => String::new(),
        Summary::Travel(done) => super::travel::summary(report, done, [&status, &who, &counts]),
        Summary::Doctor { profiles, checked, scanned, ignored } => {
            let below = if *scanned > 0 { format!(" and {} below", text::entries(*scanned)) } else { String::new() };
            let tools = if profiles.is_empty() { String::new() } else { format!(", for {}", profiles.join(", ")) };
            let ignored = if *ignored > 0 { format!("; {ignored} ignored") } else { String::new() };
            format!(
                "{status}: checked {}{below} as {who}{tools}{counts}{ignored}\n",
                text::count(*checked, "path", "paths")
            )
        }
        Summary::Fix { dry_run, scanned, changed, skipped, changes } => {
            let verb = if *dry_run { "would change" } else { "changed" };
            let skipped = if *skipped > 0 { format!("; left {skipped} alone") } else { String::new() };
            // A real repair that succeeds says so in one line.
            let listing = if *dry_run { listing(changes, *changed) } else { String::new() };
            format!("{listing}{status}: {verb} {changed} of {} for {who}{skipped}{counts}\n", text::entries(*scanned))
        }
        // The error says it all.
        Summary::Copy { files: 0, unchanged: 0, .. } if report.error.is_some() => String::new(),
        Summary::Copy { dry_run, files, bytes, unchanged, deleted, changes } => {
            let (did, would) = match report.command {
                "pack" => ("packed", "would pack"),
                "unpack" => ("unpacked", "would unpack"),
                _ => ("copied", "would copy"),
            };
            let (verb, gone) = if *dry_run { (would, "to delete") } else { (did, "deleted") };
            let who = if report.user.is_some() { format!(" as {who}") } else { String::new() };
            let others = [(unchanged, "unchanged"), (deleted, gone)].into_iter().filter(|(n, _)| **n > 0);
            let others: String = others.map(|(n, word)| format!("; {n} {word}")).collect();
            let listing = if *dry_run { copy_listing(changes, files.saturating_add(*deleted)) } else { String::new() };
            let (files, bytes) = (text::count(*files, "file", "files"), text::byte_size(*bytes));
            format!("{listing}{status}: {verb} {files} ({bytes}){who}{others}{counts}\n")
        }
        Summary::Fleet { boxes, failed } => {
            format!("{status}: {} of {} ok\n", boxes - failed, text::count(*boxes, "box", "boxes"))
        }
    }
}

pub fn copy_listing(changes: &[CopyChange], all: u64) -> String {
    let line = |change: &CopyChange| {
        format!("{} {}\n", if change.deleted { "delete" } else { "write " }, AbsPath::root().join(&change.path))
    };
    let unlisted = all.saturating_sub(changes.len() as u64);
    changes.iter().map(line).chain((unlisted > 0).then(|| format!("and {unlisted} more\n"))).collect()
}

fn listing(changes: &[Change], changed: u64) -> String {
    let shown = &changes[..changes.len().min(MAX_CHANGES_SHOWN)];
    let line = |change: &Change| {
        let below =
            if change.entries > 1 { format!(" ({} in all)", text::entries(change.entries)) } else { String::new() };
        format!("{}: {}{below}\n", AbsPath::root().join(&change.path), change.description)
    };
    let unlisted = shown.iter().fold(changed, |rest, change| rest.saturating_sub(change.entries));
    shown.iter().map(line).chain((unlisted > 0).then(|| format!("and {unlisted} more\n"))).collect()
}
