//! What a push and a pull begin and end with on the host: both listings, and the baseline that belongs to them.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::items::{self, content};
use super::merge::Merge;
use super::scan::{self, Filter};
use super::store::{self, Baseline, Memory, Turn};
use super::tree::Tree;
use crate::model::code::Code;
use crate::model::entry::RelPath;
use crate::model::error::{Error, ErrorCode};
use crate::model::fault::{Advice, Fault};
use crate::model::name::{AbsPath, defuse};
use crate::model::place::BoxName;
use crate::model::text;
use crate::model::travel::Log;
use crate::remote::client::Client;
use crate::transfer::site::{Dial, Site};
use crate::wire::trip::Goal;
use crate::wire::workspace::{Change, Fate, Head, History, Item, MOST_STASHES, Pairing, Repository, Survey};

/// So many conflicts are findings of their own.
pub const MOST_NAMED: usize = 100;

/// To read this much again is quicker than to store a large listing.
const MOST_UNSAVED_BYTES: u64 = 1 << 20;

/// The box, once it has listed its side.
pub struct Far {
    pub client: Box<Client>,
    pub survey: Survey,
    pub items: Vec<Item>,
    /// What it could not list.
    pub faults: Vec<Fault>,
}

pub struct Meeting<'a> {
    pub tree: Tree<'a>,
    pub far: Far,
    pub ledger: Ledger,
    /// A dry run takes none.
    pub turn: Option<Turn>,
}

pub struct Ledger {
    pub base: Baseline,
    /// Why the baseline is empty, if it is.
    pub lack: Option<Lack>,
    file: AbsPath,
    memory_file: AbsPath,
    is_new: bool,
}

pub enum Lack {
    Missing,
    Unusable(String),
}

/// A box's name as a part of a file's or a ref's.
pub fn label(name: &BoxName) -> String {
    name.to_string().chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).take(64).collect()
}

/// Among a baseline's histories, that of the host's own `HEAD`. No repository has this path.
fn own_path() -> RelPath {
    RelPath::new(b".git").unwrap_or_default()
}

fn birth(folder: &AbsPath) -> Option<std::time::SystemTime> {
    folder.metadata().and_then(|found| found.created()).ok()
}

impl Far {
    pub fn meet(dial: Dial<'_>, goal: Goal) -> Result<Self, Error> {
        let mut client = dial(goal)?;
        let channel = &mut client.channel;
        let (mut survey, items, faults): (Survey, Vec<Item>, _) =
            (channel.hear()?, channel.hear_list()?, channel.hear_faults()?);
        survey.repositories.iter_mut().flat_map(|one| &mut one.trouble).for_each(defuse);
        survey.repositories.iter_mut().for_each(|one| one.stashes.truncate(MOST_STASHES));
        survey.repositories.sort_by(|one, other| one.history.path.as_bytes().cmp(other.history.path.as_bytes()));
        survey.repositories.dedup_by(|one, other| one.history.path == other.history.path);
        if items::is_sorted(&items) {
            Ok(Self { client, survey, items, faults })
        } else {
            Err(channel.untrue("its listing is out of order"))
        }
    }
}

impl<'a> Meeting<'a> {
    /// The two sides list at the same time.
    pub fn open(
        site: &'a Site<'a>,
        folder: AbsPath,
        filter: &Filter,
        name: &BoxName,
        dial: Dial<'_>,
        goal: Goal,
    ) -> Result<Self, Error> {
        let state = store::folder_for(site, &folder)?;
        let turn = (!site.dry_run).then(|| Turn::take(&state, "tree")).transpose()?;
        let memory_file = state.join("listing");
        let list = || {
            let memory: Memory = store::load(&memory_file).ok().flatten().unwrap_or_default();
            scan::scan(site, folder, memory, filter)
        };
        let (tree, far) = thread::scope(|scope| {
            let no_thread = |error| ErrorCode::Io.for_now(format!("cannot start a thread: {}", text::reason(&error)));
            let listing = thread::Builder::new().spawn_scoped(scope, list).map_err(no_thread)?;
            let far = Far::meet(dial, goal);
            Ok::<_, Error>((listing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?, far?))
        })?;
        let key = store::key(&[name.to_string().as_bytes(), far.survey.folder.as_os_str().as_bytes()]);
        let file = state.join(format!("{key}.baseline"));
        let is_the_same = |base: &Baseline| {
            let pairings = base.pairing.zip(far.survey.pairing);
            // A folder that was emptied was made anew, and that is no wish to delete everything.
            let is_emptied = |items: &[Item], has_git: bool| items.is_empty() && !has_git && base.items.len() > 1;
            pairings.is_some_and(|(then, now)| then.id == now.id && then.age <= now.age)
                && base.born == birth(&tree.path)
                && !is_emptied(&far.items, !far.survey.repositories.is_empty())
                && !is_emptied(tree.items(), !tree.repos.is_empty())
        };
        let (base, lack) = match store::load::<Baseline>(&file) {
            Ok(Some(base)) if is_the_same(&base) => (base, None),
            Ok(Some(_)) => (
                Baseline::default(),
                Some(Lack::Unusable(
                    "one side's folder is not the one that it was made for, or is an older copy".into(),
                )),
            ),
            Ok(None) => (Baseline::default(), Some(Lack::Missing)),
            Err(why) => (Baseline::default(), Some(Lack::Unusable(why))),
        };
        Ok(Self { tree, far, ledger: Ledger { is_new: lack.is_some(), base, lack, file, memory_file }, turn })
    }
}

impl Ledger {
    pub fn history(&self, path: &RelPath) -> Option<&History> {
        self.base.histories.iter().find(|history| history.path == *path)
    }

    pub fn set_history(&mut self, history: History) {
        if self.history(&history.path) != Some(&history) {
            self.base.histories.retain(|other| other.path != history.path);
            self.base.histories.push(history);
            self.is_new = true;
        }
    }

    /// For a box that has never been pushed to: where it has a clone, the baseline is the commit of that.
    pub fn adopt_clones(&mut self, tree: &Tree<'_>, far: &Far) {
        for Repository { history, .. } in &far.survey.repositories {
            let Some(repo) = tree.repo(&history.path) else { continue };
            // Where git cannot tell, as in a partial clone, each difference stays a conflict.
            if let Ok(Some((history, found))) = repo.as_cloned(history, [tree.items(), &far.items]) {
                let news = found.into_iter().map(|item| (item.path.clone(), Some(item))).collect();
                items::amend(&mut self.base.items, news, |item| &item.path);
                self.set_history(history);
            }
        }
    }

    /// What the host had checked out when files were last pushed or merged. The box may have gone elsewhere.
    pub fn line(&self) -> Option<&Head> {
        self.history(&own_path()).map(|history| &history.head)
    }

    pub fn set_line(&mut self, head: &Head) {
        self.set_history(History { path: own_path(), head: head.clone(), refs: [].into(), index: None });
    }

    /// The warning that there is none, with how to go on.
    pub fn warning(&self, folder: &AbsPath, name: &BoxName, advice: &str) -> Option<Fault> {
        let why = match self.lack.as_ref()? {
            Lack::Missing => "the two have not been pushed or pulled together, or the record of that is gone".into(),
            Lack::Unusable(why) => format!("{} cannot be used, since {why}", self.file),
        };
        let what = format!("{folder} has no baseline for {name}, so no one can tell which side changed a file");
        Some(Fault::warning(Code::NoBaseline, folder, what, why, Advice::for_user(advice)))
    }

    /// Takes in what was done, and what had needed no doing.
    pub fn record(&mut self, merge: Merge, fates: Vec<Fate>) {
        let done = merge.changes.into_iter().zip(fates).filter_map(|(change, fate)| match fate {
            Fate::Done => Some((change.path, change.to)),
            Fate::Newer(state) => Some((change.path, Some(state))),
            Fate::Missed | Fate::Overtaken => None,
        });
        let item = |(path, state): (RelPath, Option<_>)| (path.clone(), state.map(|state| Item { path, state }));
        let news: Vec<_> = merge.agreed.into_iter().chain(done).map(item).collect();
        self.is_new |= !news.is_empty();
        items::amend(&mut self.base.items, news, |item| &item.path);
    }

    pub fn save(&mut self, tree: &Tree<'_>, pairing: Option<Pairing>) -> Result<(), Error> {
        if tree.unsaved > MOST_UNSAVED_BYTES {
            // Without it, the next run only reads more.
            let _ = store::save(&self.memory_file, &tree.memory);
        }
        let is_new = self.is_new || self.base.pairing != pairing;
        (self.base.pairing, self.base.born) = (pairing, birth(&tree.path));
        if is_new { store::save(&self.file, &self.base) } else { Ok(()) }
    }
}

/// Tells the progress bar what is to come, and counts the source's other files as unchanged.
pub fn announce(site: &Site<'_>, source: &[Item], merge: &Merge, log: &mut Log) {
    let files = source.iter().filter(|item| content(Some(&item.state)).is_some()).count();
    let touched = merge.changes.iter().chain(merge.clashes.iter().map(|(change, _)| change));
    log.receipt.unchanged +=
        files.saturating_sub(touched.filter(|one| content(one.to.as_ref()).is_some()).count()) as u64;
    let bytes = merge.changes.iter().flat_map(|change| &change.to).map(items::size).fold(0, u64::saturating_add);
    site.progress.found.store(bytes, Relaxed);
}

/// Counts what was done in `folder`, and reports what was overtaken. A dry run has no fates.
pub fn count(folder: &AbsPath, changes: &[Change], fates: Option<&[Fate]>, log: &mut Log) {
    let mut overtaken = 0;
    for (at, change) in changes.iter().enumerate() {
        let path = || folder.join(change.beside.as_ref().unwrap_or(&change.path));
        match (fates.map_or(Some(&Fate::Done), |fates| fates.get(at)), content(change.to.as_ref())) {
            (Some(Fate::Done), Some(state)) | (Some(Fate::Newer(state)), _) => {
                log.count(path, Some(items::size(state)))
            }
            (Some(Fate::Done), None) if content(change.from.as_ref()).is_some() => log.count(path, None),
            (Some(Fate::Overtaken), _) if overtaken < MOST_NAMED => {
                overtaken += 1;
                let why = "something else has been written there, or was there and is ignored";
                log.find(conflict(&path(), format!("left {} as it is", path()), why, "pull, and then run this again"));
            }
            _ => {}
        }
    }
}

pub fn conflict(path: &AbsPath, what: String, why: &str, advice: &str) -> Fault {
    Fault::warning(Code::Conflict, path, what, why.into(), Advice::for_user(advice)).with_severity(Default::default())
}

pub fn left_in_box(what: &str, folder: &AbsPath, why: &str, advice: &str) -> Fault {
    let what = format!("left {what} of {folder} in the box");
    Fault::warning(Code::SkippedRef, folder, what, why.into(), Advice::for_user(advice))
}
