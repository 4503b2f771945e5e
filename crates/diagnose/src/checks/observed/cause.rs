//! Uses the access model to find why the kernel denied an action. This runs while the program is stopped, so it builds
//! no messages.

use boxhome_fs::Kind;
use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::rights::{Blocked, Denial, READ, SEARCH, Subject, WRITE};
use boxhome_fs::access::trail::{End, Trail};
use libc::{EACCES, EBUSY, EEXIST, EIO, EISDIR, ENOENT, EPERM, EROFS, ETXTBSY, EXDEV};

use super::action::{self, Action};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The access model denies the action too.
    Denied(Blocked),
    /// The file lacks the `x` bit.
    NotExecutable,
    /// Only root may perform the action.
    Privilege,
    CrossDevice,
    /// A program cannot be both running and open for writing.
    InUse,
    /// A symlink dangles or loops, or an entry is of the wrong type.
    Misshapen,
    /// git does not trust the repository's owner.
    Distrusted,
    /// The model allows the action, so the filesystem or a security policy denied it.
    Surroundings,
}

impl Cause {
    /// Returns the index of the step that is to blame. Denials with one cause share that step.
    pub fn step(self, trail: &Trail, errno: i32) -> usize {
        match self {
            Self::Denied(blocked) => blocked.step,
            Self::Surroundings if matches!(errno, EACCES | EPERM) => trail.at,
            Self::Surroundings | Self::Privilege | Self::CrossDevice => trail.mount_point(trail.at),
            Self::NotExecutable | Self::InUse | Self::Misshapen | Self::Distrusted => trail.at,
        }
    }
}

/// The path of a call on which a cause lies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Target,
    /// The old path of a rename or a hard link.
    Source,
}

/// Finds the cause of a failed call. Returns `None` if the call could not have done anything even if it had been
/// allowed.
pub fn find(
    user: Subject<'_>,
    action: Action,
    errno: i32,
    target: &Trail,
    source: Option<&Trail>,
) -> Option<(Cause, Side)> {
    if action::is_about_shape(errno) {
        return is_misshapen(errno, target).then_some((Cause::Misshapen, Side::Target));
    }
    if errno == ETXTBSY {
        return Some((Cause::InUse, Side::Target));
    }
    // EIO on a device comes from its driver, not from a filesystem. gVisor returns it for `/dev/tty` to any shell
    // without a terminal.
    if errno == EIO && target.is(Kind::Device) {
        return None;
    }
    // A read-only mount returns EROFS before it checks whether the name exists.
    if (action.removes() && target.is_missing()) || source.is_some_and(Trail::is_missing) {
        return None;
    }
    if let Some(source) =
        source.filter(|source| errno == EXDEV && source.last().inode.mount != target.last().inode.mount)
    {
        // Blame the deeper of the two mount points, because that one separates the paths.
        let depth = |trail: &Trail| trail.upwards(trail.mount_point(trail.at)).count();
        return Some((Cause::CrossDevice, if depth(source) > depth(target) { Side::Source } else { Side::Target }));
    }
    let by_model = || {
        let on_target = || Some((judge(user, action, errno, target).err()?, Side::Target));
        let on_source = || Some((Cause::Denied(judge_source(user, action, source?, target).err()?), Side::Source));
        if action == Action::Link { on_target().or_else(on_source) } else { on_source().or_else(on_target) }
    };
    // Access to an open file was checked when it was opened.
    let is_about_access =
        matches!(errno, 0 | EACCES | EPERM | EROFS | EBUSY) && !matches!(action, Action::Store | Action::Lock);
    match is_about_access.then(by_model).flatten() {
        None if action == Action::Execute && target.is(Kind::Folder) => None,
        found => found.or(Some((Cause::Surroundings, Side::Target))),
    }
}

fn is_misshapen(errno: i32, trail: &Trail) -> bool {
    match trail.end {
        End::Loop(_) | End::Missing { dangling: Some(_) } => true,
        End::NotFolder => errno != ENOENT,
        End::Found => errno == if trail.is(Kind::Folder) { EISDIR } else { EEXIST },
        _ => false,
    }
}

fn judge(user: Subject<'_>, action: Action, errno: i32, trail: &Trail) -> Result<(), Cause> {
    user.reach(trail).map_err(Cause::Denied)?;
    let (entry, step) = (trail.last(), trail.at);
    let check = |operation| user.check_step(trail, step, operation).map_err(Cause::Denied);
    let bits = |wanted| {
        user.permission(&entry.inode, || entry.acl.clone(), wanted)
            .map_err(|denial| Cause::Denied(Blocked { step, denial }))
    };
    let execute = || match entry.inode.kind {
        Kind::Folder => Ok(()),
        _ if entry.inode.mode & 0o111 == 0 => Err(Cause::NotExecutable),
        _ => check(Operation::Execute).and_then(|()| bits(SEARCH)),
    };
    let is_root = user.ids.overrides_owners;
    match action {
        _ if trail.is_missing() && action.places() => {
            check(Operation::Create)?;
            let is_device = action == Action::MakeEntry && errno == EPERM && !entry.mount.is_remote();
            if is_device && !is_root { Err(Cause::Privilege) } else { Ok(()) }
        }
        _ if !trail.is_found() => Ok(()),
        Action::Enter => bits(SEARCH),
        Action::Read => bits(READ),
        Action::Ask(wanted) if wanted & WRITE != 0 => check(Operation::Write).and_then(|()| bits(wanted)),
        Action::Ask(wanted) if wanted & SEARCH != 0 => execute().and_then(|()| bits(wanted)),
        Action::Ask(wanted) => bits(wanted),
        Action::Connect => bits(WRITE),
        // A read-only mount does not restrict devices and FIFOs.
        Action::Write { .. } if !matches!(entry.inode.kind, Kind::File | Kind::Folder) => bits(WRITE),
        Action::Write { creates, reads } => {
            check(Operation::Write)?;
            bits(if reads { READ } else { 0 })?;
            // With fs.protected_regular, O_CREAT does not open another user's file in a sticky directory.
            let is_guarded = |&folder: &usize| creates && !user.passes_sticky(&trail.steps[folder].inode, &entry.inode);
            entry
                .parent
                .filter(is_guarded)
                .map_or(Ok(()), |step| Err(Cause::Denied(Blocked { step, denial: Denial::Sticky })))
        }
        Action::Rename | Action::Remove | Action::RemoveFolder => check(Operation::Replace),
        Action::Chmod | Action::Annotate => check(Operation::Chmod),
        Action::Chown => match check(Operation::Chmod) {
            Ok(()) | Err(Cause::Denied(Blocked { denial: Denial::NotOwner, .. })) if !is_root => Err(Cause::Privilege),
            verdict => verdict,
        },
        Action::Execute => execute(),
        Action::Load => check(Operation::Execute),
        Action::Trust => check(Operation::Write).and(Err(Cause::Distrusted)),
        Action::Look | Action::MakeFolder | Action::MakeEntry | Action::Link | Action::Store | Action::Lock => Ok(()),
    }
}

fn judge_source(user: Subject<'_>, action: Action, source: &Trail, target: &Trail) -> Result<(), Blocked> {
    user.reach(source)?;
    let entry = source.last();
    if !source.is_found() {
        return Ok(());
    }
    let needs_write = match action {
        // With fs.protected_hardlinks, only a user who can write a file may hard-link it.
        Action::Link => !user.acts_as_owner(&entry.inode),
        _ => {
            user.check_step(source, source.at, Operation::Replace)?;
            // Moving a directory to another parent rewrites its `..` entry.
            entry.inode.is_folder() && source.physical().parent() != target.physical().parent()
        }
    };
    if needs_write { user.check_step(source, source.at, Operation::Write) } else { Ok(()) }
}
