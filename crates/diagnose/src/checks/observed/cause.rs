//! Uses the access model to find why the kernel denied an action. This runs while the program is stopped, so it builds
//! no messages.

use boxhome_fs::FileKind;
use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::permission::{Blocked, Denial, READ, SEARCH, Subject, WRITE};
use boxhome_fs::access::resolve::{Resolution, ResolveEnd};
use libc::{EACCES, EBUSY, EEXIST, EIO, EISDIR, ENOENT, EPERM, EROFS, ETXTBSY, EXDEV};

use super::action::{self, FileAction};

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
            Self::Denied(blocked) => blocked.step,
            Self::External if matches!(errno, EACCES | EPERM) => resolved.last_index,
            Self::External | Self::NeedsRoot | Self::CrossDevice => resolved.mount_point(resolved.last_index),
            Self::NotExecutable | Self::InUse | Self::BadPath | Self::DubiousOwner => resolved.last_index,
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

/// Finds the cause of a failed call. Returns `None` if the call could not have done anything even if it had been
/// allowed.
pub fn find(
    user: Subject<'_>,
    action: FileAction,
    errno: i32,
    target: &Resolution,
    source: Option<&Resolution>,
) -> Option<(DenialCause, CallOperand)> {
    if action::is_lookup_error(errno) {
        return is_bad_path(errno, target).then_some((DenialCause::BadPath, CallOperand::Target));
    }
    if errno == ETXTBSY {
        return Some((DenialCause::InUse, CallOperand::Target));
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
    if let Some(source) =
        source.filter(|source| errno == EXDEV && source.last().inode.mount != target.last().inode.mount)
    {
        // Blame the deeper of the two mount points, because that one separates the paths.
        let depth = |resolved: &Resolution| resolved.ancestors(resolved.mount_point(resolved.last_index)).count();
        return Some((
            DenialCause::CrossDevice,
            if depth(source) > depth(target) { CallOperand::Source } else { CallOperand::Target },
        ));
    }
    let by_model = || {
        let on_target = || Some((check_target(user, action, errno, target).err()?, CallOperand::Target));
        let on_source =
            || Some((DenialCause::Denied(check_source(user, action, source?, target).err()?), CallOperand::Source));
        if action == FileAction::HardLink { on_target().or_else(on_source) } else { on_source().or_else(on_target) }
    };
    // Access to an open file was checked when it was opened.
    let is_about_access = matches!(errno, 0 | EACCES | EPERM | EROFS | EBUSY)
        && !matches!(action, FileAction::WriteData | FileAction::Lock);
    match is_about_access.then(by_model).flatten() {
        None if action == FileAction::Execute && target.is(FileKind::Dir) => None,
        found => found.or(Some((DenialCause::External, CallOperand::Target))),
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
    user.check_search(resolved).map_err(DenialCause::Denied)?;
    let (entry, step) = (resolved.last(), resolved.last_index);
    let check = |operation| user.check_step(resolved, step, operation).map_err(DenialCause::Denied);
    let bits = |wanted| {
        user.check_mode(&entry.inode, || entry.acl.clone(), wanted)
            .map_err(|denial| DenialCause::Denied(Blocked { step, denial }))
    };
    let execute = || match entry.inode.kind {
        FileKind::Dir => Ok(()),
        _ if entry.inode.mode & 0o111 == 0 => Err(DenialCause::NotExecutable),
        _ => check(Operation::Execute).and_then(|()| bits(SEARCH)),
    };
    let is_root = user.ids.overrides_owners;
    match action {
        _ if resolved.is_missing() && action.creates_or_writes() => {
            check(Operation::Create)?;
            let is_device = action == FileAction::MakeNode && errno == EPERM && !entry.mount.is_remote();
            if is_device && !is_root { Err(DenialCause::NeedsRoot) } else { Ok(()) }
        }
        _ if !resolved.is_found() => Ok(()),
        FileAction::Chdir => bits(SEARCH),
        FileAction::Read => bits(READ),
        FileAction::Access(wanted) if wanted & WRITE != 0 => check(Operation::Write).and_then(|()| bits(wanted)),
        FileAction::Access(wanted) if wanted & SEARCH != 0 => execute().and_then(|()| bits(wanted)),
        FileAction::Access(wanted) => bits(wanted),
        FileAction::Connect => bits(WRITE),
        // A read-only mount does not restrict devices and FIFOs.
        FileAction::Write { .. } if !matches!(entry.inode.kind, FileKind::File | FileKind::Dir) => bits(WRITE),
        FileAction::Write { creates, reads } => {
            check(Operation::Write)?;
            bits(if reads { READ } else { 0 })?;
            // With fs.protected_regular, O_CREAT does not open another user's file in a sticky directory.
            let is_guarded = |&dir: &usize| creates && !user.passes_sticky(&resolved.steps[dir].inode, &entry.inode);
            entry
                .parent
                .filter(is_guarded)
                .map_or(Ok(()), |step| Err(DenialCause::Denied(Blocked { step, denial: Denial::Sticky })))
        }
        FileAction::Rename | FileAction::Remove | FileAction::RemoveDir => check(Operation::Replace),
        FileAction::Chmod | FileAction::SetAttrs => check(Operation::Chmod),
        FileAction::Chown => match check(Operation::Chmod) {
            Ok(()) | Err(DenialCause::Denied(Blocked { denial: Denial::NotOwner, .. })) if !is_root => {
                Err(DenialCause::NeedsRoot)
            }
            result => result,
        },
        FileAction::Execute => execute(),
        FileAction::MapExec => check(Operation::Execute),
        FileAction::GitTrust => check(Operation::Write).and(Err(DenialCause::DubiousOwner)),
        FileAction::Stat
        | FileAction::MakeDir
        | FileAction::MakeNode
        | FileAction::HardLink
        | FileAction::WriteData
        | FileAction::Lock => Ok(()),
    }
}

fn check_source(
    user: Subject<'_>,
    action: FileAction,
    source: &Resolution,
    target: &Resolution,
) -> Result<(), Blocked> {
    user.check_search(source)?;
    let entry = source.last();
    if !source.is_found() {
        return Ok(());
    }
    let needs_write = match action {
        // With fs.protected_hardlinks, only a user who can write a file may hard-link it.
        FileAction::HardLink => !user.acts_as_owner(&entry.inode),
        _ => {
            user.check_step(source, source.last_index, Operation::Replace)?;
            // Moving a directory to another parent rewrites its `..` entry.
            entry.inode.is_dir() && source.physical_path().parent() != target.physical_path().parent()
        }
    };
    if needs_write { user.check_step(source, source.last_index, Operation::Write) } else { Ok(()) }
}
