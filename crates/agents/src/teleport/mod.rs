//! `teleport`: moves one conversation between the agent on the host and the agent in a box.
//!
//! A conversation is a few append-only files, called its parts. [`ConversationStore`] hides how each agent keeps them.
//! The exchange itself is the same for every agent and in both directions.

pub mod agent;
mod claude;
mod codex;
mod exchange;
mod export;
mod opencode;
mod permissions;
mod records;
pub mod request;
mod taker;
mod worktree;

use std::collections::HashSet;
use std::path::Path;

use boxhome_copy::{Dial, Receipt, Shape, Site, as_error};
use boxhome_fs::{AbsPath, Error, ErrorCode, Fault, RelPath, defuse, escape, text, view};
use boxhome_protocol::Channel;

use self::exchange::Giver;
use self::permissions::Permissions;
use self::records::Source;
use self::taker::Taker;
use crate::profile_path::profile_path;
use crate::teleport::agent::Agent;
use crate::teleport::request::{Offer, TeleportMessage};

const MOST_SUGGESTED: usize = 5;

/// One agent's conversations on this side, as seen from one working directory.
trait Store {
    fn list(&self) -> Result<Vec<Known>, Error>;
    /// Whether a conversation was held in the given working directory.
    fn is_of(&self, known: &Known, folder: &AbsPath) -> bool;
    /// Returns the parts of a conversation, with those that it builds on first. The list is empty for an unknown id.
    fn parts(&self, id: &str) -> Result<Vec<(RelPath, Source)>, Error>;
    /// Returns the path at which a part belongs on this side, or `None` if no part can have that name.
    fn target(&self, id: &str, name: &RelPath) -> Option<AbsPath>;
    /// Returns this side's copy of each offered part. Fails if the offer cannot be a single conversation.
    fn copies(&self, offer: &Offer) -> Result<Vec<Option<Source>>, Error>;
    /// Whether a part that is new on this side may begin with the given record.
    fn admits(&self, _offer: &Offer, _name: &RelPath, _first: &[u8]) -> bool {
        true
    }
    /// Whether the agent has a part open, and so would keep writing to the old file after it was replaced.
    fn is_open(&self, _name: &RelPath) -> bool {
        false
    }
    /// Returns a finding if something must be done to this side's copy before it can be resumed.
    fn hindrance(&self, _id: &str) -> Option<Fault> {
        None
    }
    /// Whether the other parts only accompany the first, and are not needed unless the first has grown.
    fn hangs_on_first(&self) -> bool {
        false
    }
    /// Whether a part is the conversation's own transcript.
    fn is_main(&self, id: &str, name: &RelPath) -> bool {
        records::has_records(name) && name.split().1.to_string_lossy().contains(id)
    }
    /// Returns the path that messages show for a part stored at `path`.
    fn shown(&self, place: &AbsPath) -> AbsPath {
        place.clone()
    }
    /// Completes the import, after all parts have arrived.
    fn complete(&self, _id: &str) -> Result<(), Error> {
        Ok(())
    }
    /// Returns a check for the bytes appended to a part, if a record in them could widen the agent's permissions.
    fn inspector(&self, _id: &str, _name: &RelPath) -> Option<Box<dyn Inspector>> {
        None
    }
}

/// Reads the new bytes of a part as they arrive, and may reject them.
trait Inspector {
    fn read(&mut self, bytes: &[u8]);
    /// Accepts or rejects the bytes that were read. The error gives the cause and a remedy.
    fn finish(&mut self) -> Result<(), &'static str>;
}

/// A conversation in a store's listing.
struct Known {
    id: String,
    modified: i64,
    /// The conversation's file or, for OpenCode, the working directory that it records.
    place: AbsPath,
}

impl Agent {
    fn title(self) -> &'static str {
        match self {
            Self::Codex => "Codex",
            Self::Claude => "Claude Code",
            Self::OpenCode => "OpenCode",
        }
    }

    /// Opens this agent's store. `dir` must have every symlink resolved, because that is how the agents see it.
    fn store<'a>(self, site: &'a Site<'a>, folder: &AbsPath) -> Result<Box<dyn Store + 'a>, Error> {
        Ok(match self {
            Self::Codex => Box::new(codex::Rollouts::open(site)?),
            Self::Claude => Box::new(claude::Projects::open(site, folder)?),
            Self::OpenCode => Box::new(opencode::Sessions::open(site, folder)),
        })
    }

    fn resume(self, id: &str, folder: &str, permissions: &Permissions) -> Vec<String> {
        let words: &[_] = match self {
            Self::Codex => &["codex", "resume", id, "-C", folder],
            Self::Claude => &["sh", "-c", r#"cd "$0" && exec "$@""#, folder, "claude", "--resume", id],
            Self::OpenCode => &["opencode", folder, "--session", id],
        };
        words.iter().map(|&word| word.into()).chain(permissions.flags()).collect()
    }
}

/// Whether `id` is safe to use as a conversation id: it cannot be mistaken for an option, a path or a pattern.
fn is_id(id: &str) -> bool {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_plain && id.len() <= 128 && id.starts_with(|c: char| c.is_ascii_alphanumeric())
}

/// Finds the conversation whose id is or starts with `id`. Without an id, takes the newest conversation of the first of
/// `dirs` that has any.
fn choose(agent: Agent, store: &dyn Store, id: Option<&str>, folders: &[&AbsPath], side: &str) -> Result<Giver, Error> {
    let open = |id: &str| if is_id(id) { Giver::new(id, store.parts(id)?) } else { Ok(None) };
    if let Some(giver) = id.map(open).transpose()?.flatten() {
        return Ok(giver);
    }
    let mut all = store.list()?;
    all.retain(|known| is_id(&known.id));
    all.sort_by(|one, other| (other.modified, &other.id).cmp(&(one.modified, &one.id)));
    let mut seen = HashSet::new();
    let newest = || folders.iter().find_map(|folder| all.iter().find(|known| store.is_of(known, folder)));
    let typed = id.map(str::to_lowercase);
    let matching: Vec<_> = match &typed {
        Some(typed) => {
            all.iter().filter(|known| !typed.is_empty() && known.id.to_lowercase().starts_with(typed)).collect()
        }
        None => newest().into_iter().collect(),
    };
    if let Some(first) = matching.first().filter(|first| matching.iter().all(|other| other.id == first.id))
        && let Some(giver) = open(&first.id)?
    {
        return Ok(giver);
    }
    let (title, is_ambiguous) = (agent.title(), matching.len() > 1);
    all.retain(|known| seen.insert(known.id.clone()));
    let likeness =
        |known: &Known| typed.as_ref().map_or(0.0, |typed| strsim::jaro_winkler(typed, &known.id.to_lowercase()));
    all.sort_by(|one, other| likeness(other).total_cmp(&likeness(one)));
    let line = |known: &Known| {
        let whose = if store.is_of(known, folders[0]) { "this folder's" } else { "another folder's" };
        format!("{} ({whose}, {} ago)", known.id, age(known.modified))
    };
    let nearest = all.iter().take(MOST_SUGGESTED).map(line).collect::<Vec<_>>().join(", ");
    Err(ErrorCode::Usage.because(match id {
        _ if all.is_empty() => {
            format!("{title} has no conversations {side}; start one, or check the user and the agent")
        }
        Some(id) if is_ambiguous => {
            format!("several of {title}'s conversations {side} begin with `{}`: {nearest}", escape(id))
        }
        Some(id) => format!("{title} has no conversation `{}` {side}; the nearest are {nearest}", escape(id)),
        None => format!("{title} has no conversation of {} {side}; name one, such as {nearest}", folders[0]),
    }))
}

fn age(modified: i64) -> String {
    match view::now().saturating_sub(modified).max(0) as u64 / 60_000_000_000 {
        minutes @ ..120 => text::count(minutes, "minute", "minutes"),
        minutes @ ..2880 => text::count(minutes / 60, "hour", "hours"),
        minutes => text::count(minutes / 1440, "day", "days"),
    }
}

/// What to teleport. The fields mean the same as those of the library's `TeleportRequest`.
pub struct TeleportOptions<'a> {
    pub agent: Agent,
    pub id: Option<&'a str>,
    pub dir: Option<&'a Path>,
    pub from_box: bool,
}

/// A conversation that was sent or received.
pub struct Teleported {
    pub id: String,
    /// The argv that resumes it, if all of it arrived.
    pub resume: Option<Vec<String>>,
}

/// The host's side, in either direction.
/// Runs the host's side of a teleport, in either direction, and adds the outcome to `log`.
pub fn teleport(
    site: &Site<'_>,
    request: &TeleportOptions<'_>,
    there: &Path,
    dial: Dial<'_, TeleportMessage>,
    log: &mut Receipt,
) -> Result<Teleported, Error> {
    let (agent, id) = (request.agent, request.id.map(str::trim));
    let here = site.find(&request.dir.unwrap_or("".as_ref()).join("."))?;
    let store = agent.store(site, &here.physical)?;
    let as_text = |folder: &AbsPath| {
        let unfit = || {
            ErrorCode::Usage
                .because(format!("an agent cannot record {folder}, which is not UTF-8; name another folder"))
        };
        folder.to_str().map(String::from).ok_or_else(unfit)
    };
    let (id, folder, permissions) = if request.from_box {
        let folder = as_text(&here.shown)?;
        let permissions = Permissions::of_fresh_start(site, agent, &here.physical)?;
        let mut client =
            dial(TeleportMessage::Send { agent, dir: there.into(), id: id.map(Into::into), host_dir: here.physical })?;
        let offer: Offer = client.channel.hear()?;
        if !is_id(&offer.id) || id.is_some_and(|id| !offer.id.to_lowercase().starts_with(&id.to_lowercase())) {
            return Err(client.channel.untrue("it offered another conversation than was asked for"));
        }
        Taker::new(site, &*store, &offer)?.take(&mut client.channel, log)?;
        (offer.id, folder, permissions)
    } else {
        let giver = choose(agent, &*store, id, &[&here.physical], "here")?;
        let mut client = dial(TeleportMessage::Receive { agent, dir: there.into(), offer: giver.offer.clone() })?;
        let (told, permissions): (AbsPath, Permissions) = client.channel.hear()?;
        let mut folder = as_text(&AbsPath::new(there).unwrap_or(told))?;
        defuse(&mut folder);
        giver.give(site, &mut client.channel)?;
        log.add(client.channel.hear::<Receipt>()?.defused());
        (giver.offer.id, folder, permissions)
    };
    let resume = log.is_success().then(|| agent.resume(&id, &folder, &permissions));
    Ok(Teleported { id, resume })
}

/// Returns the directories that a conversation is about to be written to, so that root can prepare them for the user.
pub fn folders(site: &Site<'_>, agent: Agent, folder: &Path, offer: &Offer) -> Result<Vec<AbsPath>, Error> {
    let plan = site.plan(folder, Shape::Archive)?;
    let mut folders: Vec<_> = match agent {
        Agent::OpenCode => ["{data}", "{state}", "{config}", "{cache}"]
            .iter()
            .flat_map(|place| profile_path(site, "opencode", place))
            .collect(),
        _ => {
            let store = agent.store(site, &plan.physical)?;
            offer.parts.iter().filter_map(|part| store.target(&offer.id, &part.name)?.parent()).collect()
        }
    };
    folders.push(plan.landing.base);
    folders.dedup();
    Ok(folders)
}

/// Runs the box's side of a teleport into the box.
pub fn arrive(site: &Site<'_>, agent: Agent, folder: &Path, offer: &Offer, channel: &mut Channel) -> Result<(), Error> {
    let (plan, mut log) = (site.plan(folder, Shape::Archive)?, Receipt::default());
    // Create the working directory, since no agent can resume without it.
    site.open(&plan).map_err(as_error)?;
    let store = agent.store(site, &plan.physical)?;
    let taker = Taker::new(site, &*store, offer)?;
    channel.say(&(&plan.landing.base, Permissions::of_fresh_start(site, agent, &plan.physical)?))?;
    taker.take(channel, &mut log)?;
    channel.say(&log)
}

/// Runs the box's side of a teleport out of the box. Until a conversation has been resumed in the box, it still belongs
/// to the host's directory, so that directory is searched too.
pub fn depart(
    site: &Site<'_>,
    agent: Agent,
    [folder, hosts_folder]: [&Path; 2],
    id: Option<&str>,
    channel: &mut Channel,
) -> Result<(), Error> {
    let (folder, hosts_folder) = (site.find(&folder.join("."))?.physical, AbsPath::root().join(hosts_folder));
    let store = agent.store(site, &folder)?;
    let giver = choose(agent, &*store, id, &[&folder, &hosts_folder], "in the box")?;
    channel.say(&giver.offer)?;
    giver.give(site, channel)
}
