//! The receiving end of a copy into a directory, in a process that runs as the user. It wraps the tree writer, and
//! diagnoses the writes that the system refused.

use std::io;
use std::sync::Arc;

use boxhome_fs::access::resolve::{ResolveEnd, Resolved};
use boxhome_fs::staged::DEFAULT_DIR_MODE;
use boxhome_fs::{Fault, Handle, LiveView};
use boxhome_privileged::OwnRights;
use boxhome_privileged::contract::Contract;
use rustix::fs::Mode;
use rustix::io::Errno;

use crate::entry::Entry;
use crate::placement::{CopyRules, Placement};
use crate::problems::{Problem, ProblemLog};
use crate::stream::{Content, CopyResult, Sink, StreamError, Want};
use crate::symlink_check::check_symlinks;
use crate::writer::TreeWriter;

/// Replaces the system's bare refusal in each fault with its cause. The checks that do so are in a higher crate.
pub type Explainer = Arc<dyn Fn(Vec<Fault>) -> Vec<Fault> + Send + Sync>;

pub struct CopyReceiver {
    writer: TreeWriter,
    explain: Explainer,
}

impl CopyReceiver {
    /// Resolves the base directory for the last time, and creates any missing part of it.
    pub fn open(
        contract: &Contract,
        placement: Placement,
        rules: CopyRules,
        explain: Explainer,
    ) -> Result<Self, CopyResult> {
        let (view, rights) = (LiveView::new(), OwnRights::of(contract.user.ids.uid)?);
        let refused = |error| {
            let mut problems = ProblemLog::default();
            problems.add(Problem::WriteFailed(error), placement.base.clone());
            CopyResult { faults: explain(problems.faults()), ..CopyResult::default() }
        };
        let resolution = Resolved::resolve(&view, &placement.base).map_err(refused)?;
        check_symlinks(&view, &placement.base, &resolution, rights.uid())?;
        let base = if rules.dry_run && resolution.is_missing() {
            None
        } else {
            Some(create_base(&resolution).map_err(refused)?)
        };
        Ok(Self { writer: TreeWriter::new(base, placement, rules, rights, contract.temporary.clone())?, explain })
    }
}

fn create_base(resolution: &Resolved<Arc<Handle>>) -> io::Result<Handle> {
    if let ResolveEnd::Unreadable(error) = &resolution.end {
        return Err(error.raw_os_error().map_or_else(|| io::Error::other(error.clone()), io::Error::from_raw_os_error));
    }
    resolution.unresolved.iter().try_fold(resolution.node.child(c".")?, |parent, name| {
        let made = rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(DEFAULT_DIR_MODE.into()));
        let dir = made
            .or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })
            .map(|()| parent.child(name))??;
        let inode = dir.inode();
        if !inode.is_dir() || name == ".." {
            return Err(Errno::NOTDIR.into());
        }
        if made.is_ok() && inode.mode & DEFAULT_DIR_MODE != DEFAULT_DIR_MODE {
            // This only undoes the umask. A filesystem that refuses the change has fixed modes of its own.
            let _ = dir.chmod(inode.mode | DEFAULT_DIR_MODE);
        }
        Ok(dir)
    })
}

impl Sink for CopyReceiver {
    fn offer(&mut self, entries: &[Entry]) -> Result<(), StreamError> {
        self.writer.offer(entries)
    }

    fn wants(&mut self) -> Result<Vec<Want>, StreamError> {
        self.writer.wants()
    }

    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), StreamError> {
        self.writer.put(entry, content)
    }

    fn finish(&mut self, is_complete: bool) -> CopyResult {
        let result = self.writer.finish(is_complete);
        CopyResult { faults: (self.explain)(result.faults), ..result }
    }
}
