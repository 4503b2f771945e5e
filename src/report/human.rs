//! Reports for a person. Every name is escaped before it gets here, or is escaped here.

use std::collections::HashSet;

use anstyle::{AnsiColor, Style};
use boxhome_diagnose::SandboxKind;
use boxhome_fs::{AbsPath, Code, Error, Severity, escape, quote, text};

use super::document::Report;
use super::finding::Finding;
use super::summary::Summary;
use super::travel_summary::CopyChange;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
pub const GREEN: Style = AnsiColor::Green.on_default().bold();
pub const CYAN: Style = AnsiColor::Cyan.on_default().bold();

const MAX_INDENT: usize = 12;
/// Two names of the 32 characters that `useradd` allows.
const MAX_OWNER_WIDTH: usize = 65;
const MAX_PROGRAMS_NAMED: usize = 12;

/// A command's own last line for a person. It is empty where the error has said everything.
pub type LastLine = fn(&Report, &Phrases) -> String;

/// The parts of a last line that all commands word alike.
pub struct Phrases {
    /// "ok" or "failed", in colour.
    pub status: String,
    /// The user, why that one was chosen, and the box or sandbox.
    pub who: String,
    /// The numbers of errors and warnings, each after a semicolon.
    pub counts: String,
}

pub fn error(error: &Error) -> String {
    format!("{RED}error{RED:#}: {error}\n")
}

/// Renders a report. With a `threshold`, renders only the findings of that severity or worse, and no last line.
pub fn report(report: &Report, threshold: Option<Severity>, last_line: LastLine) -> String {
    let findings: Vec<_> = report
        .findings
        .iter()
        .filter(|finding| threshold.is_none_or(|threshold| finding.severity >= threshold))
        .collect();
    let mut text: String = report.boxes.iter().map(|one| fleet_member(one, threshold, last_line)).collect();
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
        text += &summary(report, last_line);
    }
    text
}

/// Renders the report of one box of a fleet. Each line begins with the box's name, so it can be found or read alone.
fn fleet_member(one: &Report, threshold: Option<Severity>, last_line: LastLine) -> String {
    let name = one.box_name.as_deref().unwrap_or_default();
    let text = report(&Report { box_name: None, ..one.clone() }, threshold, last_line)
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
    // An entry that was only skipped gets a single line.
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

fn summary(report: &Report, last_line: LastLine) -> String {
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
    match report.summary {
        Summary::Fleet { boxes, failed } => {
            format!("{status}: {} of {} ok\n", boxes - failed, text::count(boxes, "box", "boxes"))
        }
        _ => last_line(report, &Phrases { status, who, counts }),
    }
}

/// Lists the paths that a copy changed, of `all` that it changed in total.
pub fn copy_listing(changes: &[CopyChange], all: u64) -> String {
    let line = |change: &CopyChange| {
        format!("{} {}\n", if change.deleted { "delete" } else { "write " }, AbsPath::root().join(&change.path))
    };
    let unlisted = all.saturating_sub(changes.len() as u64);
    changes.iter().map(line).chain((unlisted > 0).then(|| format!("and {unlisted} more\n"))).collect()
}
