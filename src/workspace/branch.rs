//! `pull --branch`: the box's commits, and one more with all that it has not committed. No file or index changes.

use std::path::Path;

use super::apply::Applier;
use super::git::{Repo, import, refs};
use super::meeting::{self, Far, MOST_NAMED};
use super::pull::fetch;
use super::store::{self, Turn};
use super::tree::Tree;
use crate::model::entry::{RelPath, Shape};
use crate::model::error::{Error, ErrorCode};
use crate::model::name::escape;
use crate::model::place::BoxName;
use crate::model::travel::{Log, PullRequest};
use crate::transfer::site::{Dial, Site};
use crate::tree::handle::Handle;
use crate::wire::trip::Goal;
use crate::wire::workspace::{HEADS, Oid, RefName, Repository};

const WITHOUT_BRANCH: &str = "pull it without --branch before the box is removed";

pub fn pull(
    site: &Site<'_>,
    request: &PullRequest,
    (name, there): (&BoxName, &Path),
    dial: Dial<'_>,
    log: &mut Log,
) -> Result<(), Error> {
    let (typed, usage) =
        (request.branch.as_deref().unwrap_or_default().trim(), |why: String| ErrorCode::Usage.because(why));
    let branch = RefName::parse(format!("{HEADS}{}", typed.strip_prefix(HEADS).unwrap_or(typed)).as_bytes());
    let branch = branch.filter(|branch| !branch.short().starts_with('-') && branch.short() != "HEAD");
    let branch = branch
        .ok_or_else(|| usage(format!("`{}` cannot be a branch's name; see git-check-ref-format(1)", escape(typed))))?;
    if !request.exclude.is_empty() {
        return Err(usage("--branch takes all that git does not ignore; leave out --exclude".into()));
    }
    let plan = site.plan(&request.folder, Shape::Archive)?;
    let no_repository =
        || usage(format!("{} is not the top of a git repository; name that, or leave out --branch", plan.landing.base));
    let top = Repo::locate(site, &plan.physical, RelPath::default()).ok_or_else(no_repository)?.read()?;
    if top.history.head.branch() == Some(&branch) || top.busy_branches()?.contains(&branch) {
        return Err(ErrorCode::Refused
            .because(format!("`{}` is checked out; name another branch, or leave out --branch", branch.short())));
    }
    let state = store::folder_for(site, &plan.physical)?;
    let turn = (!site.dry_run).then(|| Turn::take(&state, &store::key(&[branch.as_str().as_bytes()]))).transpose()?;
    let mut far = Far::meet(dial, Goal::Pull { folder: there.into(), excludes: Vec::new(), wants_snapshot: true })?;

    let mut pairs: Vec<(Repo<'_>, &Repository)> = Vec::new();
    let failed = |why: &str| {
        ErrorCode::Io
            .because(format!("cannot make a branch of {} in {name}: {why}; or leave out --branch", far.survey.folder))
    };
    let theirs = far.survey.repositories.first().filter(|first| first.history.path.is_empty());
    pairs.push((top, theirs.ok_or_else(|| failed("it is not the top of a git repository; name that"))?));
    // A submodule counts only if the host's own index says that it is one.
    for theirs in &far.survey.repositories[1..] {
        let path = &theirs.history.path;
        let lists =
            |repo: &Repo<'_>| Some(repo.index.get(path.below(&repo.history.path)?.as_bytes())?.starts_with(b"160000"));
        let folder = plan.physical.join(path);
        let is_ours = pairs.iter().any(|(repo, _)| lists(repo) == Some(true))
            && Handle::at(&folder).is_ok_and(|found| found.inode().is_folder());
        match is_ours.then(|| Repo::locate(site, &folder, path.clone())).flatten() {
            Some(repo) => pairs.push((repo.read()?, theirs)),
            None if log.receipt.faults.len() < MOST_NAMED => {
                let why = "it is a repository of its own, and no submodule that is checked out here";
                log.find(meeting::left_in_box("the work", &folder, why, WITHOUT_BRANCH));
            }
            None => {}
        }
    }
    for (repo, _) in pairs.iter().filter(|(_, theirs)| !theirs.stashes.is_empty()) {
        log.find(meeting::left_in_box("the stash", &repo.top, "--branch writes only that branch", WITHOUT_BRANCH));
    }
    if let Some(trouble) = pairs.iter().find_map(|(_, theirs)| theirs.trouble.as_ref()) {
        return Err(failed(trouble));
    }
    let Some(turn) = turn else {
        let (repo, theirs) = &pairs[0];
        log.moved(repo.change(branch.as_str(), Some(theirs.history.commit().map_or("", Oid::as_str))));
        return Ok(());
    };
    let mut wishes = Vec::new();
    for (repo, theirs) in &pairs {
        let tips = theirs.history.commit().into_iter().chain(&theirs.snapshot);
        wishes.extend(repo.wish(tips, theirs.history.tips().chain(repo.history.tips()))?);
    }
    let holds: Vec<_> = (0..wishes.len()).map(|at| turn.scratch.join(at.to_string())).collect();
    // No file is asked for, so the tree that could take one is a scratch folder.
    let scratch = site.plan(&turn.scratch, Shape::Archive)?;
    let mut tree = Tree::new(site, scratch.physical.clone(), Default::default());
    let Ok(writer) = site.open(&scratch).map_err(|refusal| log.add(refusal)) else { return Ok(()) };
    let applier = Applier {
        tree: &mut tree,
        landing: &scratch.landing,
        writer,
        changes: &[],
        force: false,
        holds: holds.clone(),
        is_cargo: import::is_cargo,
    };
    if !fetch(&mut far.client.channel, applier, &wishes, log)?.1 {
        return Ok(());
    }
    let origin = format!("Pulled-From: {name}:{}", escape(far.survey.folder.as_os_str()));
    for (repo, theirs) in pairs.iter().rev() {
        for (wish, hold) in wishes.iter().zip(&holds).filter(|(wish, _)| wish.path == repo.history.path) {
            repo.receive(wish, hold, log)?;
        }
        advance(repo, theirs, &branch, &origin, log)?;
    }
    Ok(())
}

/// The branch only moves forward, so an earlier pull's commit of uncommitted work becomes a parent.
fn advance(repo: &Repo<'_>, theirs: &Repository, branch: &RefName, origin: &str, log: &mut Log) -> Result<(), Error> {
    let (old, head) = (repo.history.refs.get(branch), theirs.history.commit());
    let Some(tree) = &theirs.snapshot else {
        return Err(ErrorCode::ConnectionLost.because("the box sent no tree for the branch"));
    };
    repo.check_whole(head.into_iter().chain([tree]))?;
    let is_busy = repo.history.head.branch() == Some(branch) || repo.busy_branches()?.contains(branch);
    let text_of = |commit: &Oid| repo.git(&["cat-file", "commit", commit.as_str()])?.output(b"");
    let has_tree =
        |commit: &Oid| text_of(commit).is_ok_and(|text| text.starts_with(format!("tree {tree}\n").as_bytes()));
    let mut leave = |why| {
        let what = format!("did not move `{}` in {}", branch.short(), repo.top);
        log.find(meeting::conflict(&repo.top, what, why, "name another branch"));
        Ok(())
    };
    let mut parents: Vec<_> = head.into_iter().collect();
    if let Some(old) = old.filter(|old| !head.is_some_and(|head| repo.is_ancestor(old, head))) {
        if !text_of(old)?.ends_with(format!("\n{origin}\n").as_bytes()) {
            return leave("it has commits that are not this box's");
        }
        parents.retain(|head| !repo.is_ancestor(head, old));
        parents.insert(0, old);
    }
    let new = match parents[..] {
        [only] if has_tree(only) => only.clone(),
        _ => {
            let arguments = ["commit-tree", tree.as_str()]
                .into_iter()
                .chain(parents.iter().flat_map(|parent| ["-p", parent.as_str()]));
            let message = format!("Add the box's uncommitted work\n\n{origin}\n");
            refs::signed(repo.git(&arguments.collect::<Vec<_>>())?).oid(message.as_bytes())?
        }
    };
    let is_an_untouched_submodule = !repo.history.path.is_empty() && repo.history.commit() == Some(&new);
    if old != Some(&new) && !is_an_untouched_submodule {
        if is_busy {
            return leave("it is checked out");
        }
        refs::update(repo, &[(branch.as_str(), Some(old), Some(&new))], "boxhome pull --branch")?;
        log.moved(repo.change(branch.as_str(), Some(new.as_str())));
    }
    Ok(())
}
