//! Reading refs and moving them: through git, or as plain files in a box that has none.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use super::Repo;
use crate::access::trail;
use crate::model::entry::{Name, RelPath, Shape};
use crate::model::error::{Error, ErrorCode};
use crate::model::name::AbsPath;
use crate::model::stream::Receipt;
use crate::transfer::site::Site;
use crate::wire::workspace::{HEADS, Head, Oid, REMOTES, RefName, TAGS};
use crate::workspace::send::put_bytes;

const MOST_BYTES: u64 = 16 << 20;

/// From lines of "OID NAME".
fn pairs(text: &[u8]) -> BTreeMap<RefName, Oid> {
    let pair = |line: &[u8]| {
        let (oid, name) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
        RefName::parse(name).zip(Oid::parse(oid))
    };
    text.split(|&byte| byte == b'\n').filter_map(pair).collect()
}

pub fn through_git(repo: &Repo<'_>) -> Result<(Head, BTreeMap<RefName, Oid>), Error> {
    // A symbolic ref gets a space into its name, and so is left out.
    let format = "--format=%(objectname) %(refname) %(symref)";
    let refs = pairs(&repo.git(&["for-each-ref", format, HEADS, TAGS, REMOTES])?.output(b"")?);
    let head = match repo.git(&["symbolic-ref", "--quiet", "HEAD"])?.output(b"") {
        Ok(name) => Head::Branch(RefName::parse(&name).ok_or_else(|| {
            ErrorCode::Refused.because(format!("{} is on a branch whose name is not plain text; rename it", repo.top))
        })?),
        Err(_) => Head::Detached(repo.git(&["rev-parse", "--verify", "HEAD"])?.oid(b"")?),
    };
    Ok((head, refs))
}

pub fn from_files(mut repo: Repo<'_>) -> Repo<'_> {
    let read = |path: &AbsPath| trail::read(repo.site.view, path, MOST_BYTES).unwrap_or_default();
    let (mut refs, mut pending) = (pairs(&read(&repo.common.join("packed-refs"))), vec![repo.common.join("refs")]);
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let path = folder.join(entry.file_name());
            match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                true => pending.push(path),
                false => {
                    let name = path
                        .strip_prefix(&repo.common)
                        .ok()
                        .and_then(|name| RefName::parse(name.as_os_str().as_bytes()));
                    refs.extend(name.zip(Oid::parse(&read(&path))));
                }
            }
        }
    }
    let text = read(&repo.own.join("HEAD"));
    let head = text.strip_prefix(b"ref:").and_then(RefName::parse).map(Head::Branch);
    if let Some(head) = head.or_else(|| Oid::parse(&text).map(Head::Detached)) {
        repo.history.head = head;
    }
    repo.history.refs = refs;
    repo
}

/// A ref's name, what it must still be unless that does not matter, and what it is to be.
pub type Move<'m> = (&'m str, Option<Option<&'m Oid>>, Option<&'m Oid>);

/// All of them, or none.
pub fn update(repo: &Repo<'_>, moves: &[Move<'_>], why: &str) -> Result<(), Error> {
    let line = |&(name, old, new): &Move<'_>| match (old, new) {
        (Some(None), Some(new)) => format!("create {name} {new}\n"),
        (old, Some(new)) => {
            format!("update {name} {new}{}\n", old.flatten().map_or(String::new(), |old| format!(" {old}")))
        }
        (old, None) => format!("delete {name}{}\n", old.flatten().map_or(String::new(), |old| format!(" {old}"))),
    };
    if moves.is_empty() {
        return Ok(());
    }
    let lines = format!("start\n{}commit\n", moves.iter().map(line).collect::<String>());
    let run = signed(repo.git(&["update-ref", "--create-reflog", "--no-deref", "-m", why, "--stdin"])?);
    run.undisturbed().output(lines.as_bytes()).map(drop)
}

pub fn set_head(repo: &Repo<'_>, head: &Head, why: &str) -> Result<(), Error> {
    match head {
        Head::Detached(oid) => update(repo, &[("HEAD", None, Some(oid))], why),
        Head::Branch(name) => {
            signed(repo.git(&["symbolic-ref", "-m", why, "HEAD", name.as_str()])?).undisturbed().output(b"").map(drop)
        }
    }
}

/// git need not have been told who its user is.
pub fn signed(run: super::Run<'_>) -> super::Run<'_> {
    let names = ["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"].map(|variable| (variable, "boxhome"));
    let addresses = ["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"].map(|variable| (variable, "boxhome@localhost"));
    names.into_iter().chain(addresses).fold(run, |run, (variable, value)| run.env(variable, value))
}

/// Without git. `HEAD` comes last, since it is what makes the folder a repository.
pub fn write_files(site: &Site<'_>, folder: &AbsPath, refs: &[(RefName, Option<Oid>)], head: Option<&Head>) -> Receipt {
    let write = |files: Vec<(&str, String)>| {
        let mut writer = site.open(&site.plan(folder, Shape::Archive)?)?;
        let flow = files.into_iter().try_for_each(|(name, text)| {
            let path = RelPath::new(name.as_bytes()).unwrap_or_default();
            put_bytes(&mut writer, Name { top: 0, path }, text.as_bytes())
        });
        Some(Receipt::close(&mut writer, flow, Vec::new()).unwritten())
            .filter(|done| !done.is_success())
            .map_or(Ok(()), Err)
    };
    for (name, _) in refs.iter().filter(|(_, oid)| oid.is_none()) {
        // One that is packed stays, and is in no one's way. So does a folder that has other refs.
        let _ = fs::remove_file(folder.join(name.as_str()));
    }
    for name in ["refs", "objects"] {
        // If this is refused, so is the next step, which says why.
        let _ = fs::create_dir(folder.join(name));
    }
    let line = |head: &Head| format!("{}{}\n", head.branch().map_or("", |_| "ref: "), head.as_str());
    let files = refs.iter().filter_map(|(name, oid)| Some((name.as_str(), format!("{}\n", oid.as_ref()?))));
    let written = write(files.collect()).and_then(|()| write(head.iter().map(|head| ("HEAD", line(head))).collect()));
    written.err().unwrap_or_default()
}
