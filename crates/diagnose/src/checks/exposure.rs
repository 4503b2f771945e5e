//! Finds what the user can change but should not be able to: protected paths, and programs on `PATH`.

use std::collections::HashSet;
use std::io;
use std::sync::Mutex;

use boxhome_fs::access::control::{Adversary, Control};
use boxhome_fs::access::trail::{Reached, Trail};
use boxhome_fs::{AbsPath, Advice, Code, Fault, Kind, Scanner, Severity, Sighting, View, escape, lock};
use boxhome_privileged::contract::Protected;

use super::Checker;
use super::request::Depth;

const MOST_LOOKED_AT: usize = 5000;
const MOST_PER_PROTECTED_TREE: usize = 10;

/// Collects the entries that the user might control: writable entries and symlinks.
struct Openings<'a> {
    user: Adversary<'a>,
    goes_deep: bool,
    /// Set if the user controls the directory itself, and therefore every entry in it.
    picks_all: bool,
    writable: Mutex<Vec<AbsPath>>,
    others: Mutex<Vec<AbsPath>>,
}

impl Scanner for Openings<'_> {
    type Scope = ();

    fn look(&self, entry: &impl Sighting, (): &()) -> Option<()> {
        let inode = entry.inode();
        let is_writable = inode.kind != Kind::Link && self.user.has_write_access(inode, || entry.acl());
        if is_writable || self.picks_all || inode.kind == Kind::Link {
            // The lists are separate, so that many symlinks cannot crowd out a writable entry.
            let mut picked = lock(if is_writable { &self.writable } else { &self.others });
            if picked.len() < MOST_LOOKED_AT {
                picked.push(entry.path());
            }
        }
        (self.goes_deep && !is_writable).then_some(())
    }

    /// Errors are ignored: the user has no direct way to change a directory that it cannot list.
    fn unreadable(&self, _: &dyn Fn() -> AbsPath, _: &io::Error) {}
}

impl<V: View> Checker<'_, V> {
    fn control(&self, trail: &Trail) -> Option<Control> {
        Adversary::User(self.user).control(trail)
    }

    /// Returns the entries of a directory that the user controls, each with the kind of control.
    fn openings<'s>(
        &'s self,
        path: &'s AbsPath,
        folder: &'s Reached<V::Node>,
        goes_deep: bool,
    ) -> impl Iterator<Item = (AbsPath, Trail, Control)> + 's {
        let picks_all = self.control(folder).is_some();
        let scanner = Openings {
            user: Adversary::User(self.user),
            goes_deep,
            picks_all,
            writable: Mutex::default(),
            others: Mutex::default(),
        };
        self.view.scan(&folder.node, path, (), &scanner);
        let mut picked = [lock(&scanner.writable).clone(), lock(&scanner.others).clone()].concat();
        picked.sort();
        picked.into_iter().filter_map(move |entry| {
            let trail = folder.join(self.view, entry.strip_prefix(path).ok()?);
            let control = self.control(&trail)?;
            Some((entry, trail.trail, control))
        })
    }

    fn exposed(&self, code: Code, path: &AbsPath, trail: &Trail, control: Control, what: &str, advice: &str) -> Fault {
        let user = &self.contract.user;
        let (verb, step) = match control {
            Control::Change(step) => ("change", step),
            Control::Create(step) => ("create", step),
            Control::Replace(step) => ("replace", trail.steps[step].parent.unwrap_or(0)),
        };
        let blocker = trail.path_of(step);
        let access = if trail.steps[step].inode.uid == user.ids.uid { "owns" } else { "can write" };
        let so = match control {
            Control::Replace(step) => format!(", and so can rename {} away", escape(&trail.steps[step].name)),
            _ => String::new(),
        };
        Fault {
            code,
            severity: if code == Code::ProtectedWritable { Severity::Error } else { Severity::Warning },
            path: path.clone(),
            physical: trail.physical(),
            what: format!("{user} can {verb} {path}, {what}"),
            why: format!("{user} {access} {blocker}{so}"),
            blocker,
            advice: Advice::for_root(advice),
            drawing: self.draw(trail, step),
        }
    }

    pub(super) fn check_protected(&self) {
        let advice = "make it root's, and keep it where no folder above it can be written by the user, \
                      such as /etc or /usr/local; or mount it read-only";
        let report = |path: &AbsPath, trail: &Trail, control| {
            self.report(self.exposed(
                Code::ProtectedWritable,
                path,
                trail,
                control,
                "which the contract protects",
                advice,
            ));
        };
        for protected in &self.contract.protected {
            let mut found: Vec<_> = protected
                .candidates(&self.contract.search_path)
                .into_iter()
                .map(|path| (self.resolve(&path).trail, path))
                .collect();
            if let Protected::Program(name) = protected {
                let mut seen = HashSet::new();
                found.retain(|(trail, _)| {
                    trail.is(Kind::File) && (self.control(trail).is_none() || seen.insert(trail.physical()))
                });
                if found.is_empty() && self.depth == Depth::Full {
                    self.report_unreachable(name);
                }
            }
            for (trail, path) in &found {
                if let Some(control) = self.control(trail) {
                    report(path, trail, control);
                } else if trail.is(Kind::Folder) && self.depth == Depth::Full {
                    // systemd and others disable a file by making it a symlink to /dev/null.
                    let folder = self.resolve(path);
                    let openings = self.openings(path, &folder, true).filter(|(_, trail, _)| !trail.is(Kind::Device));
                    openings
                        .take(MOST_PER_PROTECTED_TREE)
                        .for_each(|(path, trail, control)| report(&path, &trail, control));
                }
            }
        }
    }

    fn report_unreachable(&self, name: &str) {
        let path = self.contract.search_path.first().cloned().unwrap_or_else(AbsPath::root).join(name);
        let what = format!("the protected program {} was not checked", escape(name));
        let advice = Advice::for_user(
            "correct its name in the contract, add its folder to PATH, or protect it by its whole path",
        );
        self.report(Fault::warning(Code::UnreachableTool, &path, what, "it is in no folder of PATH".into(), advice));
    }

    pub(super) fn check_search_path(&self) {
        if self.user.ids.overrides_modes {
            return;
        }
        let advice = "install tools as root, in a folder such as /usr/local/bin, and leave only their caches \
                      to the user; or accept this with `ignore` in the contract";
        let mut seen = HashSet::new();
        let mut room = MOST_LOOKED_AT;
        for path in &self.contract.search_path {
            let folder = self.resolve(path);
            let control = self.control(&folder);
            if let Some(control) = control {
                self.report(self.exposed(Code::WritablePathDir, path, &folder, control, "a folder on PATH", advice));
            }
            // /bin is often a symlink to /usr/bin.
            if !folder.is(Kind::Folder) || !seen.insert((folder.last().inode.id, control.is_some())) {
                continue;
            }
            let is_program = |trail: &Trail| trail.is(Kind::File) && trail.last().inode.mode & 0o111 != 0;
            for (program, trail, control) in
                self.openings(path, &folder, false).filter(|(_, trail, _)| is_program(trail)).take(room)
            {
                self.report(self.exposed(
                    Code::ReplaceableTool,
                    &program,
                    &trail,
                    control,
                    "a program on PATH",
                    advice,
                ));
                room -= 1;
            }
        }
    }
}
