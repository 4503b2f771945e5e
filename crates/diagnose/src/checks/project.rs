//! Finds the project that `doctor` was started in.

use boxhome_fs::access::{Resolved, Subject};
use boxhome_fs::{AbsPath, Accounts, FileKind, View};
use boxhome_privileged::chown::scope::RepairScope;
use boxhome_privileged::contract::{Contract, Role};

/// The entries that show a directory outside git to be the top of a project.
const MARKERS: [&str; 7] =
    ["package.json", "node_modules", "pyproject.toml", ".venv", "Cargo.toml", "go.mod", "Makefile"];

/// Returns the physical path of the project around `working_dir`, unless the contract already covers it.
pub fn find<V: View>(view: &V, accounts: &Accounts, contract: &Contract, working_dir: &AbsPath) -> Option<AbsPath> {
    let resolve = |path: &AbsPath| Resolved::resolve(view, path).ok();
    let physical = |path: &AbsPath| resolve(path).map(|resolved| resolved.physical_path());
    let user = Subject { ids: &contract.user.ids, map: view.id_map() };
    let start = resolve(working_dir).filter(|dir| dir.is(FileKind::Dir) && user.check_search(dir).is_ok())?;
    let (owner, start) = (start.last().inode.uid, start.physical_path());

    let paths_of = |role| contract.needs.iter().filter(move |need| need.role == role).map(|need| &need.path);
    let own_homes: Vec<_> = paths_of(Role::Home).chain(&contract.user.home).filter_map(physical).collect();
    let people = accounts.users().iter().filter(|other| other.uid.is_root() || other.is_regular());
    let mut homes: Vec<_> = people.flat_map(|other| &other.home).filter_map(physical).collect();
    homes.extend(own_homes.iter().cloned());
    homes.retain(|home| home.parent().is_some());
    let enclosing_home = homes.iter().filter(|home| start.starts_with(home)).max();
    if enclosing_home.is_some_and(|home| !own_homes.contains(home)) || is_installed(&start) {
        return None;
    }

    let scope = RepairScope::new(view, contract, accounts);
    let may_be_top = |path: &AbsPath| {
        let Some(dir) = resolve(path) else { return false };
        // Anyone can put a `.git` into a sticky directory, which must not make everything in it the user's.
        scope.exclusion_at(&dir, dir.last_index).is_none()
            && !dir.last().inode.is_sticky()
            && !homes.iter().any(|home| home.starts_with(path))
    };
    let dirs: Vec<_> = std::iter::successors(Some(start.clone()), AbsPath::parent).take_while(may_be_top).collect();
    let has = |dir: &AbsPath, name: &str| resolve(dir).is_some_and(|dir| view.child(&dir.node, name.as_ref()).is_ok());
    let is_plainly_for_work = enclosing_home.is_none()
        && ((owner == user.ids.uid && !owner.is_root())
            || start.starts_with("/workspace")
            || start.starts_with("/workspaces"));
    let top = (dirs.iter().find(|dir| has(dir, ".git")))
        .or_else(|| dirs.iter().find(|dir| MARKERS.iter().any(|name| has(dir, name))))
        .or_else(|| dirs.first().filter(|_| is_plainly_for_work))?;

    let is_covered = paths_of(Role::Writable).filter_map(physical).any(|tree| top.starts_with(tree));
    (!is_covered).then(|| top.clone())
}

/// Whether a physical path is among the installed packages, many of which look like projects.
fn is_installed(path: &AbsPath) -> bool {
    path.starts_with("/usr") && !path.starts_with("/usr/src") && !path.starts_with("/usr/local/src")
}
