//! Draws a resolved path for a finding, with one line for each component and its mode and owner.

use boxhome_fs::access::{PathStep, Resolution};
use boxhome_fs::text::rwx;
use boxhome_fs::{Accounts, DiagramLine, FileKind, escape};

/// A long path is shortened to this many lines at each end, and the lines around the blocker.
const LINES_AT_EACH_END: usize = 8;

/// Returns the lines for `resolved`, with the step at index `blocker` marked.
pub fn draw(accounts: &Accounts, resolved: &Resolution, blocker: usize) -> Vec<DiagramLine> {
    let mut depths: Vec<usize> = Vec::new();
    for step in &resolved.steps {
        depths.push(step.parent.map_or(0, |parent| depths[parent] + 1));
    }
    let unreached =
        |depth, name| DiagramLine { mode: String::new(), owner: String::new(), depth, name, is_blocker: false };
    let total = resolved.steps.len() + resolved.unresolved.len();
    let is_kept =
        |index: usize| index < LINES_AT_EACH_END || total - index <= LINES_AT_EACH_END || index.abs_diff(blocker) <= 1;
    let mut lines = Vec::new();
    for index in 0..total {
        let beyond = index.saturating_sub(resolved.steps.len());
        let depth = depths.get(index).copied().unwrap_or(depths[resolved.last_index] + 1 + beyond);
        match resolved.steps.get(index) {
            _ if !is_kept(index) => lines.extend(is_kept(index - 1).then(|| unreached(depth, "...".into()))),
            Some(step) => lines.push(DiagramLine {
                mode: mode(step),
                owner: format!("{}:{}", accounts.owner_name(step.inode.uid), accounts.group_name(step.inode.gid)),
                depth,
                name: name(step, resolved.is_mount_point(index) && index == blocker),
                is_blocker: index == blocker,
            }),
            None => {
                let note = if resolved.is_missing() && beyond == 0 { "  (missing)" } else { "" };
                let name = escape(&resolved.unresolved[beyond]) + note;
                lines.push(DiagramLine { is_blocker: index == blocker, ..unreached(depth, name) });
            }
        }
    }
    lines
}

fn name(step: &PathStep, shows_mount: bool) -> String {
    let name = escape(&step.name);
    match &step.symlink_target {
        Some(target) => format!("{name} -> {}", escape(target)),
        None if shows_mount => format!("{name}  ({}mount)", if step.mount.read_only { "read-only " } else { "" }),
        None => name,
    }
}

/// Formats the type and mode as `ls -l` does.
fn mode(step: &PathStep) -> String {
    let mode = step.inode.mode;
    let mut text = String::from(match step.inode.kind {
        FileKind::File => '-',
        FileKind::Dir => 'd',
        FileKind::Symlink => 'l',
        FileKind::Fifo => 'p',
        FileKind::Socket => 's',
        FileKind::Device => 'c',
    });
    for (shift, special, letters) in [(6, 0o4000, ['S', 's']), (3, 0o2000, ['S', 's']), (0, 0o1000, ['T', 't'])] {
        let bits = (mode >> shift) as u8 & 7;
        text += &rwx(bits);
        if mode & special != 0 {
            text.pop();
            text.push(letters[usize::from(bits & 1)]);
        }
    }
    text.extend(step.acl.is_some().then_some('+'));
    text
}
