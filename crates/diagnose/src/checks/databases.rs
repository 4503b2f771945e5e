//! Checks a directory that must hold SQLite WAL databases, and the databases in it.

use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::rights::{Blocked, Denial, WRITE};
use boxhome_fs::{Advice, Code, Fault, Kind, Severity, View, escape, sqlite as database};

use super::request::Depth;
use super::{Case, Checker};

/// Confirming that a lock stays held takes a second, so only this many are reported.
const MOST_LOCKS_AWAITED: usize = 5;

impl<V: View> Checker<'_, V> {
    pub(super) fn check_databases(&self, folder: &Case<'_>, is_writable: bool) {
        if self.depth == Depth::Full {
            self.check_filesystem(folder);
            if is_writable {
                self.require(folder, Operation::Database);
            }
        }
        if !folder.trail.is_found() {
            return;
        }
        let (mut faults, mut locks) = (Vec::new(), 0);
        let open = self.resolve(folder.path);
        for name in database::files_in(self.view, &open.node) {
            let (path, trail) = (folder.path.join(&name), open.join(self.view, &name));
            let physical = folder.demand.physical.join(&name);
            if self.excludes.covers(self.glob_base(&folder.demand.physical), &physical, false) {
                continue;
            }
            let case = &Case { path: &path, trail: &trail, ..*folder };
            if let Some(fault) = self.misshapen(case) {
                faults.push(fault);
                continue;
            }
            if !trail.is(Kind::File) {
                continue;
            }
            // SQLite keeps the `-wal` and `-shm` files beside the target of a symlink.
            if let Some(elsewhere) = trail.physical().parent().filter(|parent| *parent != folder.demand.physical) {
                let beside = self.resolve(&elsewhere);
                faults.extend(self.judge(&Case { path: &elsewhere, trail: &beside, ..*folder }, Operation::Create).0);
            }
            let (refused, is_writable) = self.judge(case, Operation::Write);
            faults.extend(refused);
            faults.extend(self.behind_a_read_only_mount(case));
            if !is_writable {
                continue;
            }
            faults.extend(self.judge(case, Operation::Read).0);
            if locks < MOST_LOCKS_AWAITED
                && !database::is_companion(&name)
                && let Some(holder) = self.prober.and_then(|prober| prober.lock_holder(&trail.physical()))
            {
                locks += 1;
                let what = format!("{} cannot write {}", self.contract.user, self.subject(case));
                let why = format!("{holder} has held its write lock for a whole second");
                let advice = Advice::for_user(
                    "let that process finish its transaction, or stop it. Never delete the -wal or -shm file, which \
                     may hold committed data",
                );
                faults.push(self.fault(case, Code::SqliteLocked, trail.at, what, why, advice));
            }
        }
        self.report_folded(faults, None);
    }

    /// Reports a wrong owner that a read-only mount hides, since the database will still fail after a remount.
    fn behind_a_read_only_mount(&self, case: &Case<'_>) -> Option<Fault> {
        let (trail, file) = (case.trail, case.trail.last());
        let denial = self.user.permission(&file.inode, || file.acl.clone(), WRITE).err();
        let blocked = Blocked { step: trail.at, denial: Denial::Owner };
        (file.mount.read_only && denial == Some(Denial::Owner)).then(|| self.denied(case, Operation::Write, blocked))
    }

    fn check_filesystem(&self, case: &Case<'_>) {
        let (trail, mount) = (case.trail, &case.trail.last().mount);
        if !mount.is_remote() {
            return;
        }
        let top = trail.mount_point(trail.at);
        let what = format!("a WAL database is not safe in {}", self.subject(case));
        let why = format!(
            "{} is a {} mount. WAL needs shared memory and locks that every process sees, and without them a \
             database is corrupted silently",
            trail.path_of(top),
            escape(&mount.filesystem)
        );
        let advice = Advice::for_user(match case.demand.need.tool().and_then(|tool| tool.database_variable.as_ref()) {
            Some(variable) => {
                format!("set {variable} to a folder on a local filesystem, which moves only the databases")
            }
            None => "keep the databases on a local filesystem".into(),
        });
        self.report(
            self.fault(case, Code::SqliteUnsafeFilesystem, top, what, why, advice).with_severity(Severity::Warning),
        );
    }
}
