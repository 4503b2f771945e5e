//! The host's part in pushing a repository: which refs move, and the files of a git folder that a box without git
//! can store as they are.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::{fs, io};

use super::{Repo, Setting, lines, listed};
use crate::access::trail;
use crate::model::code::Code;
use crate::model::error::Error;
use crate::model::fault::{Advice, Fault};
use crate::model::name::AbsPath;
use crate::transfer::site::cannot;
use crate::wire::workspace::{History, Oid, REMOTES, Repository, Update};
use crate::workspace::send::{Cargo, Load};
use crate::workspace::{ignores, store};

/// Where the index waits in a box's git folder until the refs have moved.
pub const INDEX: &str = "boxhome-index";

pub struct Export<'e> {
    pub repo: &'e Repo<'e>,
    /// `None` if the box has no repository there.
    pub theirs: Option<&'e Repository>,
    pub base: Option<&'e History>,
    pub depth: Option<NonZeroU32>,
    pub force: bool,
    pub has_lfs: bool,
}

pub struct Decision {
    pub update: Update,
    /// What would be overwritten, though it has not been pulled.
    pub clashes: Vec<String>,
    /// The baseline, once it is done.
    pub base: History,
}

impl Export<'_> {
    /// The box's repository, if it has any commit.
    fn grown(&self) -> Option<&Repository> {
        self.theirs.filter(|theirs| theirs.history.tips().next().is_some())
    }

    fn is_cut_short(&self) -> bool {
        let ours = self.repo.shallow();
        self.grown().map_or(self.depth.is_some(), |theirs| theirs.shallow.iter().any(|oid| !ours.contains(oid)))
    }

    pub fn decide(&self) -> Decision {
        let (repo, ours, none) = (self.repo, &self.repo.history, BTreeMap::new());
        let theirs = self
            .theirs
            .map(|theirs| &theirs.history)
            .filter(|theirs| theirs.tips().next().is_some() || self.base.is_some());
        let was = self.base.filter(|_| theirs.is_some());
        let (their_refs, old_refs) = (theirs.map_or(&none, |one| &one.refs), was.map_or(&none, |one| &one.refs));
        let mut update = Update { path: ours.path.clone(), refs: Vec::new(), head: None };
        let (mut clashes, mut base) = (Vec::new(), History { refs: old_refs.clone(), ..was.unwrap_or(ours).clone() });
        let is_cut_short = self.is_cut_short();
        for name in ours.refs.keys().chain(old_refs.keys()).collect::<BTreeSet<_>>() {
            let (new, old, there) = (ours.refs.get(name), old_refs.get(name), their_refs.get(name));
            let is_current = ours.head.branch() == Some(name);
            if new != there {
                let contains = |one: Option<&Oid>, other: Option<&Oid>| {
                    one.zip(other).is_some_and(|(one, other)| repo.is_ancestor(other, one))
                };
                if (new == old && !self.force) || (is_cut_short && there.is_none() && !is_current) {
                    continue;
                }
                if !(there == old || there.is_none() || self.force || contains(new, there)) {
                    let is_harmless = new.is_none() || name.is_in(REMOTES) || contains(there, new);
                    clashes.extend((!is_harmless).then(|| format!("`{}` has other commits", name.short())));
                    continue;
                }
                update.refs.push((name.clone(), new.cloned()));
            }
            match new {
                Some(new) => base.refs.insert(name.clone(), new.clone()),
                None => base.refs.remove(name),
            };
        }
        let is_like_ours =
            |other: &History, index| (&other.head, other.commit(), index) == (&ours.head, ours.commit(), ours.index);
        if self.force || !was.is_some_and(|was| is_like_ours(was, was.index)) {
            let index = theirs.and_then(|theirs| theirs.index.or(was?.index));
            // A push that was cut may have left some of these as they were, and some as they are to be.
            let objection = |theirs: &History| {
                let is_either = |is_like: &dyn Fn(&History) -> bool| is_like(ours) || was.is_some_and(is_like);
                let is_behind =
                    theirs.commit().is_none_or(|old| ours.commit().is_some_and(|new| repo.is_ancestor(old, new)));
                let branch_lands = ours.head.branch().is_none_or(|name| {
                    their_refs.get(name) == ours.commit() || update.refs.iter().any(|(moved, _)| moved == name)
                });
                [
                    (is_either(&|one| one.head == theirs.head), "another branch or commit is checked out"),
                    (
                        branch_lands && (is_behind || is_either(&|one| one.commit() == theirs.commit())),
                        "there are new commits",
                    ),
                    (index.is_none() || is_either(&|one| one.index == index), "other changes are staged"),
                ]
                .into_iter()
                .find_map(|(is_fine, otherwise)| (!is_fine).then(|| otherwise.to_owned()))
            };
            let objection = theirs.filter(|_| !self.force && clashes.is_empty()).and_then(objection);
            clashes.extend(objection);
            update.head = (!theirs.is_some_and(|theirs| is_like_ours(theirs, index))).then(|| ours.head.clone());
            (base.head, base.index) = (ours.head.clone(), ours.index);
        }
        Decision { update, clashes, base }
    }

    /// `scratch` is a folder that is not there yet.
    pub fn load(&self, update: &Update, scratch: &AbsPath) -> Result<Load, Error> {
        let (repo, mut load) = (self.repo, Load::new());
        let unwritable = |error: io::Error| cannot("write in", scratch, &error);
        // With an object folder of its own, git leaves nothing in the repository, which may be read-only.
        let (objects, shallow_file) = (scratch.join("objects"), scratch.join("shallow"));
        let (shallow, borrowed) = (self.shallow()?, repo.common.join("objects"));
        ["pack", "info"].iter().try_for_each(|name| store::make_folder(&objects.join(name))).map_err(unwritable)?;
        fs::write(objects.join("info/alternates"), [borrowed.as_os_str().as_bytes(), b"\n"].concat())
            .map_err(unwritable)?;
        fs::write(&shallow_file, listed("", &shallow)).map_err(unwritable)?;

        let mut revisions = listed("", update.refs.iter().flat_map(|(_, oid)| oid));
        if update.head.is_some() {
            revisions.extend(listed("", repo.history.commit().into_iter().chain(&self.staged()?)));
        }
        // What the box had last time it nearly always has still, and it checks that before a ref moves.
        let remembered = self.base.filter(|_| self.theirs.is_some() && !self.force);
        let had = self.theirs.map(|theirs| &theirs.history).into_iter().chain(remembered).flat_map(History::tips);
        revisions.extend(listed("^", &repo.known(had)?));
        let mut run = repo.git(&["pack-objects", "--revs", "--non-empty", "--quiet", "--delta-base-offset"])?;
        run.command.arg(objects.join("pack/pack").as_os_str());
        let run =
            run.env("GIT_OBJECT_DIRECTORY", objects.as_os_str()).env("GIT_SHALLOW_FILE", shallow_file.as_os_str());
        for pack in lines(&run.output(&revisions).map_err(|error| self.with_advice(error))?) {
            let names = ["pack", "idx"].map(|ending| format!("objects/pack/pack-{pack}.{ending}"));
            load.extend(names.map(|name| (name.clone(), Cargo::Path(scratch.join(name)))));
        }
        load.extend(repo.lfs_load(&revisions, Some(&shallow_file))?);
        let edge = self.edge(shallow, &revisions, &shallow_file)?;
        load.extend((!edge.is_empty()).then(|| ("shallow".into(), Cargo::Bytes(listed("", &edge)))));
        if self.theirs.is_none() {
            let excludes = trail::read(repo.site.view, &repo.common.join("info/exclude"), ignores::MOST_BYTES);
            load.push(("config".into(), Cargo::Bytes(self.config().into())));
            load.extend(excludes.map(|text| ("info/exclude".into(), Cargo::Bytes(text))));
        }
        if update.head.is_some() {
            load.push((INDEX.into(), Cargo::Path(self.portable_index(scratch.join("index"))?)));
        }
        Ok(load)
    }

    /// The commits whose parents the box is not to have.
    fn shallow(&self) -> Result<BTreeSet<Oid>, Error> {
        let mut shallow: BTreeSet<_> = self.repo.shallow().into_iter().collect();
        match (self.grown(), self.depth.zip(self.repo.history.commit())) {
            (Some(theirs), _) => shallow.extend(self.repo.known(&theirs.shallow)?),
            (None, Some((depth, tip))) => {
                let text = self
                    .repo
                    .git(&["rev-list", "--parents", &format!("--max-count={depth}"), tip.as_str()])?
                    .output(b"")?;
                let families: Vec<Vec<_>> = text
                    .split(|&byte| byte == b'\n')
                    .map(|line| line.split(|&byte| byte == b' ').filter_map(Oid::parse).collect())
                    .collect();
                let sent: BTreeSet<_> = families.iter().filter_map(|family| family.first()).collect();
                let is_cut = |family: &&Vec<Oid>| family.iter().any(|member| !sent.contains(member));
                shallow.extend(families.iter().filter(is_cut).map(|family| family[0].clone()));
            }
            (None, None) => {}
        }
        Ok(shallow)
    }

    /// The box's new list of those, or none if it needs none. A shallow clone gains some with each shallow fetch.
    fn edge(&self, mut shallow: BTreeSet<Oid>, revisions: &[u8], file: &AbsPath) -> Result<BTreeSet<Oid>, Error> {
        let Some(theirs) = self.grown() else { return Ok(shallow) };
        // A box that has the whole history keeps it.
        shallow.retain(|oid| !theirs.shallow.is_empty() && !theirs.shallow.contains(oid));
        if !shallow.is_empty() {
            let run = self.repo.git(&["rev-list", "--stdin"])?.env("GIT_SHALLOW_FILE", file.as_os_str());
            shallow = lines(&run.output(revisions)?).into_iter().filter(|sent| shallow.contains(sent)).collect();
        }
        let old = if shallow.is_empty() { &[][..] } else { &theirs.shallow };
        Ok(shallow.into_iter().chain(old.iter().cloned()).collect())
    }

    fn with_advice(&self, mut error: Error) -> Error {
        if self.repo.settings.iter().any(|setting| setting.key.ends_with(".promisor")) {
            error.message += "; this is a partial clone, so push with --depth 1, or fetch all of it first";
        }
        error
    }

    /// What the box will find otherwise than it is here.
    pub fn caveats(&self, update: &Update, load: &Load) -> impl Iterator<Item = Fault> {
        let top = &self.repo.top;
        let warning = |code, what: String, why: &str, advice: &str| {
            Fault::warning(code, top, what, why.into(), Advice::for_user(advice))
        };
        let midway = (update.head.is_some() && self.repo.is_midway()).then(|| {
            let why = "the box has its files and its index, and cannot finish it";
            let what = format!("left the merge or rebase that is under way in {top} here");
            warning(Code::SkippedRef, what, why, "finish it here, and push again")
        });
        let without_lfs = (!self.has_lfs && load.iter().any(|(name, _)| name.starts_with("lfs/"))).then(|| {
            let why = "the box has no git-lfs, so git there takes the large files for changed, and would commit them";
            let advice = "install git-lfs in the box, and run `git lfs install` there";
            warning(Code::UnsupportedOperation, format!("sent the LFS content of {top}, and no filter"), why, advice)
        });
        midway.into_iter().chain(without_lfs)
    }

    /// The blobs that the index has and the commit has not.
    fn staged(&self) -> Result<BTreeSet<Oid>, Error> {
        let list = |commit: &Oid| self.repo.git(&["ls-tree", "-r", "-z", commit.as_str()])?.output(b"");
        let tree = self.repo.history.commit().map(list).transpose()?.unwrap_or_default();
        let committed: HashSet<_> =
            tree.split(|&byte| byte == 0).filter_map(|line| line.split(|byte| b" \t".contains(byte)).nth(2)).collect();
        let staged: Vec<_> =
            self.repo.index.blobs().filter(|oid| !committed.contains(oid)).filter_map(Oid::parse).collect();
        self.repo.known(&staged)
    }

    /// A copy that needs no other file of the git folder, and no setting.
    fn portable_index(&self, copy: AbsPath) -> Result<AbsPath, Error> {
        let index = self.repo.own.join("index");
        let plain = ["core.splitIndex", "index.sparse", "core.sparseCheckout", "core.untrackedCache", "index.skipHash"];
        let arguments: &[_] = match fs::copy(&index, &copy) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => &["read-tree", "--empty"],
            Err(error) => return Err(cannot("copy", &index, &error)),
            Ok(_) => {
                &["update-index", "--no-split-index", "--no-untracked-cache", "--no-fsmonitor", "--force-write-index"]
            }
        };
        let run = self.repo.git_also(plain.iter().flat_map(|key| ["-c".into(), format!("{key}=false")]), arguments)?;
        run.env("GIT_INDEX_FILE", copy.as_os_str()).output(b"").map(|_| copy)
    }

    /// Only what makes the repository the same one: no program, no path of the host's, and no password.
    fn config(&self) -> String {
        let (repo, mut text) = (self.repo, String::new());
        let is_kept = |Setting { key, .. }: &&Setting| {
            let (section, name) =
                (key.split('.').next().unwrap_or_default(), key.rsplit('.').next().unwrap_or_default());
            matches!(
                (section, name),
                ("core", "autocrlf" | "eol")
                    | ("extensions", "objectformat")
                    | ("remote", "url" | "fetch")
                    | ("branch", "remote" | "merge")
                    | ("submodule", "url" | "active")
            )
        };
        let version = if repo.setting("extensions.objectformat").is_some() { "1" } else { "0" };
        let file_mode = if repo.setting("core.filemode") == Some(b"false") { "false" } else { "true" };
        let fixed = [("core.repositoryformatversion", version), ("core.filemode", file_mode), ("core.bare", "false")];
        let lfs = [
            ("filter.lfs.clean", "git-lfs clean -- %f"),
            ("filter.lfs.smudge", "git-lfs smudge -- %f"),
            ("filter.lfs.process", "git-lfs filter-process"),
            ("filter.lfs.required", "true"),
        ];
        let ours = fixed.into_iter().chain(lfs.into_iter().filter(|_| self.has_lfs && repo.uses_lfs()));
        let kept = repo
            .settings
            .iter()
            .filter(is_kept)
            .filter_map(|one| Some((&one.key[..], str::from_utf8(&one.value).ok()?)));
        let quoted =
            |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
        for (key, value) in ours.chain(kept) {
            let Some((place, name)) = key.rsplit_once('.') else { continue };
            let place =
                place.split_once('.').map_or(place.into(), |(section, which)| format!("{section} {}", quoted(which)));
            text += &format!("[{place}]\n\t{name} = {}\n", quoted(&without_secret(value)));
        }
        text
    }
}

/// A token may stand in the place of a web address's user, too.
fn without_secret(value: &str) -> String {
    let stripped = value.split_once("://").and_then(|(scheme, rest)| {
        let (user, _) = rest.split('/').next()?.rsplit_once('@')?;
        (scheme.contains("http") || user.contains(':')).then(|| format!("{scheme}://{}", &rest[user.len() + 1..]))
    });
    stripped.unwrap_or_else(|| value.into())
}
