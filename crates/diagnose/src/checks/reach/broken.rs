//! Words an obstacle as a fault, and merges the tools that one obstacle stops.

use boxhome_fs::{AbsPath, Advice, Code, Fault, FileKind, Severity, escape, quote, text};

use super::follow::{Obstacle, ObstacleKind, ToolFollower};
use crate::checks::drawing::draw;
use crate::program::ProgramView;

const MAX_CAUSES: usize = 100;

/// A tool that the user cannot run.
pub struct BrokenTool {
    pub fault: Fault,
    pub kind: ObstacleKind,
    /// The physical path of the entry that has to change: a symlink, a script, or a file that records a path.
    pub source: AbsPath,
    /// The number of further tools that the same cause stops.
    pub others: u64,
}

/// A path that was followed, as a message describes it.
pub struct FollowedPath<'a> {
    pub path: &'a AbsPath,
    /// Completes "agent cannot …".
    pub action: String,
    /// What to do if the path leads to a place that is closed or missing.
    pub remedy: String,
    pub severity: Severity,
}

/// Broken tools, one for each cause.
#[derive(Default)]
pub struct BrokenTools(Vec<BrokenTool>);

impl BrokenTools {
    pub fn add(&mut self, tool: BrokenTool) {
        let has_same_cause = |known: &BrokenTool| {
            let is_same_place =
                matches!(tool.kind, ObstacleKind::NotOnPath(_)) || known.fault.blocker == tool.fault.blocker;
            is_same_place && known.kind == tool.kind && known.fault.severity == tool.fault.severity
        };
        if let Some(known) = self.0.iter_mut().find(|known| has_same_cause(known)) {
            known.others += 1;
        } else if self.0.len() < MAX_CAUSES {
            self.0.push(tool);
        } else if tool.fault.is_error()
            && let Some(warning) = self.0.iter_mut().find(|known| !known.fault.is_error())
        {
            // Warnings must not crowd out an error.
            *warning = tool;
        }
    }

    /// Returns the tools. The nouns name the further ones that a cause stops.
    pub fn finish(self, one: &str, many: &str) -> Vec<BrokenTool> {
        let complete = |mut tool: BrokenTool| {
            let others = tool.others;
            tool.fault.what.extend((others > 0).then(|| format!(", or {}", text::count(others, one, many))));
            tool
        };
        self.0.into_iter().map(complete).collect()
    }
}

impl<V: ProgramView> ToolFollower<'_, V> {
    pub(super) fn describe(&self, followed: FollowedPath<'_>, obstacle: Obstacle) -> BrokenTool {
        let Obstacle { kind, path, step, blocker, named_by } = obstacle;
        let (user, resolved) = (self.account, self.resolve(&path));
        let inode = &resolved.steps.get(step).unwrap_or(resolved.last()).inode;
        let quoted = quote(blocker.as_os_str());
        let (cause, remedy) = match &kind {
            ObstacleKind::ClosedDir | ObstacleKind::ClosedEntry => {
                let (owner, mode) = (self.accounts.describe_uid(inode.uid), inode.mode);
                let cause = format!("{blocker} belongs to {owner}, and its mode, {mode:04o}, denies {user} access");
                let open = format!("if it is meant for {user}, run `chmod -R a+rX {quoted}` as its owner");
                (cause, if kind == ObstacleKind::ClosedDir { followed.remedy } else { open })
            }
            ObstacleKind::Missing => (format!("{blocker} does not exist"), followed.remedy),
            ObstacleKind::NotOnPath(name) => (
                format!("the #! line of {blocker} names {}, which {user} finds in no directory of PATH", escape(name)),
                format!("install {} where {user} can reach it, and put it on PATH", escape(name)),
            ),
            ObstacleKind::NotExecutable if inode.kind == FileKind::File => (
                format!("the mode of {blocker}, {:04o}, lets no one execute it", inode.mode),
                format!("make it executable, as with `chmod a+rx {quoted}`"),
            ),
            ObstacleKind::NotExecutable => {
                (format!("{blocker} is a {}", inode.kind.noun()), "put the program in its place".into())
            }
            ObstacleKind::CarriageReturn => (
                format!("the #! line of {blocker} ends in CR, as lines do on Windows"),
                "give it Unix line endings; `eol=lf` in .gitattributes keeps them in every checkout".into(),
            ),
        };
        let physical = resolved.physical_path();
        let way = match &named_by {
            Some(file) if physical == path => format!("{file} needs {path}; "),
            Some(file) => format!("{file} needs {path}, which leads to {physical}; "),
            None if physical != path && physical != blocker => format!("it leads to {physical}; "),
            None => String::new(),
        };
        let source = match kind {
            ObstacleKind::ClosedDir | ObstacleKind::Missing => named_by.unwrap_or_else(|| self.entry_path(&path)),
            _ => blocker.clone(),
        };
        let what = format!("{user} cannot {}", followed.action);
        let advice = Advice { text: remedy, action: None, needs_root: !self.owns(&source) };
        let fault = Fault {
            severity: followed.severity,
            physical_path: self.resolve(followed.path).physical_path(),
            blocker,
            diagram: draw(self.accounts, &resolved, step),
            ..Fault::warning(Code::UnreachableTool, followed.path, what, way + &cause, advice)
        };
        BrokenTool { fault, kind, source, others: 0 }
    }

    /// Returns the physical path of the entry that a path names, which may be a symlink.
    fn entry_path(&self, path: &AbsPath) -> AbsPath {
        match (path.parent(), path.file_name()) {
            (Some(dir), Some(name)) => self.resolve(&dir).physical_path().join(name),
            _ => path.clone(),
        }
    }

    fn owns(&self, entry: &AbsPath) -> bool {
        let dir = self.resolve(&entry.parent().unwrap_or_else(AbsPath::root));
        let node = entry.file_name().filter(|_| dir.is_found()).and_then(|name| self.view.child(&dir.node, name).ok());
        node.is_some_and(|node| self.view.inode(&node).uid == self.user.ids.uid)
    }
}
