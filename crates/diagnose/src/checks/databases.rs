//! Checks a directory that must hold SQLite WAL databases, and the databases in it.

use boxhome_fs::access::{Blocked, Denial, Operation, WRITE};
use boxhome_fs::{Advice, Code, Fault, FileKind, Severity, View, escape, sqlite};

use super::request::CheckDepth;
use super::{CheckCase, Checker};

/// Confirming that a lock stays held takes a second, so only this many are reported.
const MAX_LOCKS_AWAITED: usize = 5;

impl<V: View> Checker<'_, V> {
    pub(super) fn check_databases(&self, dir: &CheckCase<'_>, is_writable: bool) {
        if self.depth == CheckDepth::Full {
            self.check_filesystem(dir);
            if is_writable {
                self.require(dir, Operation::Database);
            }
        }
        if !dir.resolved.is_found() {
            return;
        }
        let (mut faults, mut locks) = (Vec::new(), 0);
        let open = self.resolve(dir.path);
        for name in sqlite::files_in(self.view, &open.node) {
            let (path, resolved) = (dir.path.join(&name), open.join(self.view, &name));
            let physical = dir.need.physical.join(&name);
            if self.excludes.covers(self.glob_base(&dir.need.physical), &physical, false) {
                continue;
            }
            let case = &CheckCase { path: &path, resolved: &resolved, ..*dir };
            if let Some(fault) = self.check_type(case) {
                faults.push(fault);
                continue;
            }
            if !resolved.is(FileKind::File) {
                continue;
            }
            // SQLite keeps the `-wal` and `-shm` files beside the target of a symlink.
            if let Some(parent) = resolved.physical_path().parent().filter(|parent| *parent != dir.need.physical) {
                let target_dir = CheckCase { path: &parent, resolved: &self.resolve(&parent), ..*dir };
                faults.extend(self.check_operation(&target_dir, Operation::Create).0);
            }
            let (refused, is_writable) = self.check_operation(case, Operation::Write);
            faults.extend(refused);
            faults.extend(self.owner_fault_on_read_only_mount(case));
            if !is_writable {
                continue;
            }
            faults.extend(self.check_operation(case, Operation::Read).0);
            if locks < MAX_LOCKS_AWAITED
                && !sqlite::is_sidecar(&name)
                && let Some(holder) = self.prober.and_then(|prober| prober.lock_holder(&resolved.physical_path()))
            {
                locks += 1;
                let what = format!("{} cannot write {}", self.contract.user, self.describe_path(case));
                let why = format!("{holder} has held its write lock for a whole second");
                let advice = Advice::for_user(
                    "let that process finish its transaction, or stop it. Never delete the -wal or -shm file, which \
                     may hold committed data",
                );
                faults.push(self.fault(case, Code::SqliteLocked, resolved.last_index, what, why, advice));
            }
        }
        self.report_grouped(faults, None);
    }

    /// Finds a wrong owner that a read-only mount hides, since the database will still fail after a remount.
    fn owner_fault_on_read_only_mount(&self, case: &CheckCase<'_>) -> Option<Fault> {
        let (resolved, file) = (case.resolved, case.resolved.last());
        let denial = self.user.check_mode(&file.inode, || file.acl.clone(), WRITE).err();
        let blocked = Blocked { step: resolved.last_index, denial: Denial::OtherOwner };
        (file.mount.read_only && denial == Some(Denial::OtherOwner))
            .then(|| self.explain_denial(case, Operation::Write, blocked))
    }

    fn check_filesystem(&self, case: &CheckCase<'_>) {
        let (resolved, mount) = (case.resolved, &case.resolved.last().mount);
        if !mount.is_remote() {
            return;
        }
        let top = resolved.mount_point(resolved.last_index);
        let what = format!("a WAL database is not safe in {}", self.describe_path(case));
        let why = format!(
            "{} is a {} mount. WAL needs shared memory and locks that every process sees, and without them a \
             database is corrupted silently",
            resolved.path_of(top),
            escape(&mount.filesystem)
        );
        let advice = Advice::for_user(match case.need.tool().and_then(|tool| tool.database_variable.as_ref()) {
            Some(name) => format!("set {name} to a directory on a local filesystem, which moves only the databases"),
            None => "keep the databases on a local filesystem".into(),
        });
        let fault = self.fault(case, Code::SqliteUnsafeFilesystem, top, what, why, advice);
        self.report(fault.with_severity(Severity::Warning));
    }
}
