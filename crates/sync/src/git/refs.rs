//! Reads and moves refs: through git, or as plain files in a box where git cannot run.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use boxhome_copy::io_error;
use boxhome_fs::ordered_walk::OrderedWalk;
use boxhome_fs::{AbsPath, ErrorCode, RelPath, escape};
use serde::{Deserialize, Serialize};

use super::{GitLock, Repo};
use crate::Result;
use crate::messages::{HEADS, Head, Oid, REMOTES, RefName, Refs, TAGS};

const MAX_BYTES: u64 = 16 << 20;

/// An update of one ref, which applies only if the ref is still at `old`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefMove {
    pub name: String,
    pub old: Option<Oid>,
    pub new: Option<Oid>,
}

impl RefMove {
    pub fn new(name: &str, old: Option<&Oid>, new: Option<&Oid>) -> Self {
        Self { name: name.into(), old: old.cloned(), new: new.cloned() }
    }
}

/// Whether git cannot store both refs, because one name is a directory of the other.
pub fn collide(a: &str, b: &str) -> bool {
    let is_below = |long: &str, short: &str| long.strip_prefix(short).is_some_and(|rest| rest.starts_with('/'));
    is_below(a, b) || is_below(b, a)
}

/// Parses lines of "OID NAME".
fn parse_refs(text: &[u8]) -> Refs {
    let pair = |line: &[u8]| {
        let (oid, name) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
        RefName::parse(name).zip(Oid::parse(oid))
    };
    text.split(|&byte| byte == b'\n').filter_map(pair).collect()
}

/// Returns the escaped name of a branch or tag that [`parse_refs`] leaves out, though it is no symbolic ref.
fn find_unusable(text: &[u8]) -> Option<String> {
    let lines = text.split(|&byte| byte == b'\n');
    let mut names = lines.filter_map(|line| line.strip_suffix(b" ")?.split(|&byte| byte == b' ').nth(1));
    let name = names.find(|name| !name.starts_with(REMOTES.as_bytes()) && RefName::parse(name).is_none())?;
    Some(escape(OsStr::from_bytes(name)))
}

pub struct ListedRefs {
    pub head: Head,
    pub refs: Refs,
    /// A branch or tag that is left out of `refs` for its name.
    pub unusable: Option<String>,
}

pub fn read_with_git(repo: &Repo<'_>) -> Result<ListedRefs> {
    // A symbolic ref gets a space into its name, and so is left out.
    let format = "--format=%(objectname) %(refname) %(symref)";
    let text = repo.git(&["for-each-ref", format, HEADS, TAGS, REMOTES])?.output(b"")?;
    Ok(ListedRefs { head: read_head(repo)?, refs: parse_refs(&text), unusable: find_unusable(&text) })
}

pub fn read_head(repo: &Repo<'_>) -> Result<Head> {
    let bad_name = format!("{} is on a branch whose name is not plain text; rename it", repo.top);
    Ok(match repo.git(&["symbolic-ref", "--quiet", "HEAD"])?.output_if_true(b"")? {
        Some(name) => Head::Branch(RefName::parse(&name).ok_or_else(|| ErrorCode::Refused.error(bad_name))?),
        None => Head::Detached(repo.git(&["rev-parse", "--verify", "HEAD"])?.oid(b"")?),
    })
}

/// Reads `HEAD` and the packed and loose refs without git.
pub fn read_from_files(mut repo: Repo<'_>) -> Repo<'_> {
    let read = |path: &AbsPath| repo.read_file(path, MAX_BYTES);
    let mut refs = parse_refs(&read(&repo.common_dir.join("packed-refs")));
    let mut walk = OrderedWalk::new(RelPath::new(b"refs").unwrap_or_default());
    while let Some(name) = walk.next_path() {
        let path = repo.common_dir.join(&name);
        // Only `refs` itself may be a symlink to a directory, as git-new-workdir makes it.
        if walk.parent().is_none() || path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            walk.enter(&name, entries.flat_map(|entry| RelPath::new(entry.file_name().as_bytes())).collect(), ());
        } else {
            refs.extend(RefName::parse(name.as_bytes()).zip(Oid::parse(&read(&path))));
        }
    }
    let text = read(&repo.git_dir.join("HEAD"));
    let head = text.strip_prefix(b"ref:").and_then(RefName::parse).map(Head::Branch);
    if let Some(head) = head.or_else(|| Oid::parse(&text).map(Head::Detached)) {
        repo.history.head = head;
    }
    repo.history.refs = refs;
    repo
}

/// The refs whose names begin with one of `prefixes`.
pub fn list(repo: &Repo<'_>, prefixes: &[&str]) -> Result<BTreeMap<String, Oid>> {
    let text = repo.git(&["for-each-ref", "--format=%(objectname) %(refname)"])?.args(prefixes).output(b"")?;
    let pair =
        |line: &str| line.split_once(' ').and_then(|(oid, name)| Some((name.into(), Oid::parse(oid.as_bytes())?)));
    Ok(String::from_utf8_lossy(&text).lines().filter_map(pair).collect())
}

fn transact<'m>(repo: &Repo<'_>, moves: impl Iterator<Item = &'m RefMove>, message: &str, end: &str) -> Result<()> {
    let line = |RefMove { name, old, new }: &RefMove| match (old, new) {
        (None, Some(new)) => format!("create {name} {new}\n"),
        (Some(old), Some(new)) => format!("update {name} {new} {old}\n"),
        (Some(old), None) => format!("delete {name} {old}\n"),
        (None, None) => String::new(),
    };
    let lines: String = moves.map(line).collect();
    if lines.is_empty() {
        return Ok(());
    }
    let run = repo.git(&["update-ref", "--create-reflog", "--no-deref", "-m", message, "--stdin"])?;
    run.with_identity().in_own_group().output(format!("start\n{lines}{end}\n").as_bytes()).map(drop)
}

/// Whether a move deletes a ref that collides with a new one. git cannot do both in one transaction.
fn frees_name(step: &RefMove, moves: &[RefMove]) -> bool {
    step.new.is_none() && moves.iter().any(|other| other.new.is_some() && collide(&step.name, &other.name))
}

/// Has git lock and check each ref and then abort, so that a refusal comes before any other change.
pub fn verify_moves(repo: &Repo<'_>, moves: &[RefMove]) -> Result<()> {
    let deleted: Vec<_> = moves.iter().filter(|step| frees_name(step, moves)).collect();
    let is_free = |step: &&RefMove| !deleted.iter().any(|other| collide(&step.name, &other.name));
    transact(repo, moves.iter().filter(is_free), "boxhome", "prepare\nabort").map_err(|cause| {
        let code = if cause.retryable { cause.code } else { ErrorCode::Refused };
        let mut error = code.error(format!("nothing was changed, since {cause}"));
        // git names the lock file, or the ref that is no longer where it was.
        error.retryable = cause.retryable || cause.message.contains(".lock");
        error
    })
}

/// Applies the moves atomically, after the deletions that free names for them.
pub fn update(repo: &Repo<'_>, moves: &[RefMove], message: &str) -> Result<()> {
    let (first, rest): (Vec<_>, Vec<_>) = moves.iter().partition(|step| frees_name(step, moves));
    transact(repo, first.into_iter(), message, "commit")?;
    transact(repo, rest.into_iter(), message, "commit")
}

pub fn set_head(repo: &Repo<'_>, head: &Head, message: &str) -> Result<()> {
    let run = match head {
        Head::Detached(oid) => repo.git(&["update-ref", "--no-deref", "-m", message, "HEAD", oid.as_str()])?,
        Head::Branch(name) => repo.git(&["symbolic-ref", "-m", message, "HEAD", name.as_str()])?,
    };
    run.with_identity().in_own_group().output(b"").map(drop)
}

/// Moves refs without git. `HEAD` comes last, since it is what makes a directory a repository.
pub fn write_files(common: &AbsPath, git_dir: &AbsPath, moves: &[RefMove], head: Option<&Head>) -> Result<()> {
    let write = |file: AbsPath, text: String| {
        let (new, unwritable) = (git_dir.join("boxhome-ref"), |error| io_error("write", &file, &error));
        // An empty directory that held deleted refs may still have this name.
        let _ = fs::remove_dir(&file);
        file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&new, text)).map_err(unwritable)?;
        let lock = GitLock::take(&file)?.ok_or_else(|| unwritable(std::io::ErrorKind::PermissionDenied.into()))?;
        lock.replace_with(&new)
    };
    let deleted: Vec<_> = moves.iter().filter(|step| step.new.is_none()).map(|step| &step.name[..]).collect();
    let packed = fs::read_to_string(common.join("packed-refs")).unwrap_or_default();
    let kept = without_packed(&packed, &deleted);
    if kept != packed {
        write(common.join("packed-refs"), kept)?;
    }
    for name in deleted {
        // A ref that was only packed has no file.
        let _ = fs::remove_file(common.join(name));
    }
    for name in ["refs", "objects"] {
        // If this is refused, so is the next step, which says why.
        let _ = fs::create_dir_all(common.join(name));
    }
    for RefMove { name, new, .. } in moves {
        new.as_ref().map_or(Ok(()), |new| write(common.join(name), format!("{new}\n")))?;
    }
    let Some(head) = head else { return Ok(()) };
    write(git_dir.join("HEAD"), format!("{}{}\n", head.branch().map_or("", |_| "ref: "), head.as_str()))
}

/// Returns the text of `packed-refs` without `names`. A line that begins with `^` belongs to the tag before it.
fn without_packed(text: &str, names: &[&str]) -> String {
    let mut is_deleted = false;
    let kept = text.split_inclusive('\n').filter(|line| {
        if !line.starts_with('^') {
            is_deleted = line.trim_end().split_once(' ').is_some_and(|(_, name)| names.contains(&name));
        }
        !is_deleted
    });
    kept.collect()
}
