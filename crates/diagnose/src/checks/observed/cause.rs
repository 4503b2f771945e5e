//! Uses the access model to find why the kernel denied an action. This runs while the program is stopped, so it builds
//! no messages.

use boxhome_fs::FileKind;
use boxhome_fs::access::{Blocked, Denial, Operation, READ, Resolution, ResolveEnd, SEARCH, Subject, WRITE};
use libc::{EACCES, EBUSY, EEXIST, EIO, EISDIR, ENOENT, EPERM, EROFS, ETXTBSY, EXDEV};

use self::CallOperand::*;
use self::DenialCause::*;
use super::action::FileAction::{self, *};
use super::action::is_lookup_error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DenialCause {
    /// The access model denies the action too.
    Denied(Blocked),
    /// The file lacks the `x` bit.
    NotExecutable,
    /// Only root may perform the action.
    NeedsRoot,
    CrossDevice,
    /// A program cannot be both running and open for writing.
    InUse,
    /// A symlink dangles or loops, or an entry is of the wrong type.
    BadPath,
    /// git does not trust the repository's owner.
    DubiousOwner,
    /// The model allows the action, so the filesystem or a security policy denied it.
    External,
}

impl DenialCause {
    /// Returns the index of the step that is to blame. Denials with one cause share that step.
    pub fn step(self, resolved: &Resolution, errno: i32) -> usize {
        match self {
            Denied(blocked) => blocked.step,
            External if matches!(errno, EACCES | EPERM) => resolved.last_index,
            External | NeedsRoot | CrossDevice => resolved.mount_point(resolved.last_index),
            NotExecutable | InUse | BadPath | DubiousOwner => resolved.last_index,
        }
    }
}

/// The path of a call on which a cause lies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallOperand {
    Target,
    /// The old path of a rename or a hard link.
    Source,
}

/// Finds the cause of a failed call. Returns `None` if the call would have done nothing even if it were allowed.
pub fn find_cause(
    user: Subject<'_>,
    action: FileAction,
    errno: i32,
    target: &Resolution,
    source: Option<&Resolution>,
) -> Option<(DenialCause, CallOperand)> {
    if is_lookup_error(errno) {
        return is_bad_path(errno, target).then_some((BadPath, Target));
    }
    if errno == ETXTBSY {
        return Some((InUse, Target));
    }
    // EIO on a device comes from its driver, not from a filesystem. gVisor returns it for `/dev/tty` to any shell
    // without a terminal.
    if errno == EIO && target.is(FileKind::Device) {
        return None;
    }
    // A read-only mount returns EROFS before it checks whether the name exists.
    if (action.removes() && target.is_missing()) || source.is_some_and(Resolution::is_missing) {
        return None;
    }
    let mount = |resolved: &Resolution| resolved.last().inode.mount;
    if let Some(source) = source.filter(|source| errno == EXDEV && mount(source) != mount(target)) {
        // Blame the deeper of the two mount points, because that one separates the paths.
        let depth = |resolved: &Resolution| resolved.ancestors(resolved.mount_point(resolved.last_index)).count();
        return Some((CrossDevice, if depth(source) > depth(target) { Source } else { Target }));
    }
    let by_model = || {
        let on_target = || Some((check_target(user, action, errno, target).err()?, Target));
        let on_source = || Some((Denied(check_source(user, action, source?, target).err()?), Source));
        if action == HardLink { on_target().or_else(on_source) } else { on_source().or_else(on_target) }
    };
    // Access to an open file was checked when it was opened.
    let is_about_access = matches!(errno, 0 | EACCES | EPERM | EROFS | EBUSY) && !matches!(action, WriteData | Lock);
    match is_about_access.then(by_model).flatten() {
        None if action == Execute && target.is(FileKind::Dir) => None,
        found => found.or(Some((External, Target))),
    }
}

fn is_bad_path(errno: i32, resolved: &Resolution) -> bool {
    match resolved.end {
        ResolveEnd::Loop(_) | ResolveEnd::Missing { dangling: Some(_) } => true,
        ResolveEnd::NotDir => errno != ENOENT,
        ResolveEnd::Found => errno == if resolved.is(FileKind::Dir) { EISDIR } else { EEXIST },
        _ => false,
    }
}

fn check_target(user: Subject<'_>, action: FileAction, errno: i32, resolved: &Resolution) -> Result<(), DenialCause> {
    user.check_search(resolved).map_err(Denied)?;
    let (entry, step) = (resolved.last(), resolved.last_index);
    let check = |operation| user.check_step(resolved, step, operation).map_err(Denied);
    let bits = |wanted| {
        user.check_mode(&entry.inode, || entry.acl.clone(), wanted).map_err(|denial| Denied(Blocked { step, denial }))
    };
    let execute = || match entry.inode.kind {
        FileKind::Dir => Ok(()),
        _ if entry.inode.mode & 0o111 == 0 => Err(NotExecutable),
        _ => check(Operation::Execute).and_then(|()| bits(SEARCH)),
    };
    let is_root = user.ids.overrides_owners;
    match action {
        _ if resolved.is_missing() && action.creates_or_writes() => {
            check(Operation::Create)?;
            let is_device = action == MakeNode && errno == EPERM && !entry.mount.is_remote();
            if is_device && !is_root { Err(NeedsRoot) } else { Ok(()) }
        }
        _ if !resolved.is_found() => Ok(()),
        Chdir => bits(SEARCH),
        Read => bits(READ),
        Access(wanted) if wanted & WRITE != 0 => check(Operation::Write).and_then(|()| bits(wanted)),
        Access(wanted) if wanted & SEARCH != 0 => execute().and_then(|()| bits(wanted)),
        Access(wanted) => bits(wanted),
        Connect => bits(WRITE),
        // A read-only mount does not restrict devices and FIFOs.
        Write { .. } if !matches!(entry.inode.kind, FileKind::File | FileKind::Dir) => bits(WRITE),
        Write { creates, reads } => {
            check(Operation::Write)?;
            bits(if reads { READ } else { 0 })?;
            // With fs.protected_regular, O_CREAT does not open another user's file in a sticky directory.
            let is_guarded = |&dir: &usize| creates && !user.passes_sticky(&resolved.steps[dir].inode, &entry.inode);
            entry.parent.filter(is_guarded).map_or(Ok(()), |step| Err(Denied(Blocked { step, denial: Denial::Sticky })))
        }
        Rename | Remove | RemoveDir => check(Operation::Replace),
        Chmod | SetAttrs => check(Operation::Chmod),
        Chown => match check(Operation::Chmod) {
            Ok(()) | Err(Denied(Blocked { denial: Denial::NotOwner, .. })) if !is_root => Err(NeedsRoot),
            result => result,
        },
        Execute => execute(),
        MapExec => check(Operation::Execute),
        GitTrust => check(Operation::Write).and(Err(DubiousOwner)),
        Stat | MakeDir | MakeNode | HardLink | WriteData | Lock => Ok(()),
    }
}

fn check_source(user: Subject, action: FileAction, source: &Resolution, target: &Resolution) -> Result<(), Blocked> {
    user.check_search(source)?;
    let entry = source.last();
    if !source.is_found() {
        return Ok(());
    }
    let needs_write = match action {
        // With fs.protected_hardlinks, only a user who can write a file may hard-link it.
        HardLink => !user.acts_as_owner(&entry.inode),
        _ => {
            user.check_step(source, source.last_index, Operation::Replace)?;
            // Moving a directory to another parent rewrites its `..` entry.
            entry.inode.is_dir() && source.physical_path().parent() != target.physical_path().parent()
        }
    };
    if needs_write { user.check_step(source, source.last_index, Operation::Write) } else { Ok(()) }
}
