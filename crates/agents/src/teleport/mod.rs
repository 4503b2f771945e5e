//! `teleport`: moves one conversation between the agent on the host and the agent in a box.
//!
//! A conversation is a few append-only files, called its parts. [`ConversationStore`] hides how each agent keeps them.
//! The exchange itself is the same for every agent and in both directions.

pub mod agent;
mod claude;
mod codex;
mod exchange;
mod export;
mod jsonl;
mod opencode;
mod permissions;
mod receiver;
pub mod request;
mod worktree;

use std::collections::HashSet;
use std::path::Path;

use boxhome_copy::{Connect, CopyResult, Endpoint, SourceKind, into_error};
use boxhome_fs::{AbsPath, Error, ErrorCode, Fault, RelPath, escape, sanitize, text, view};
use boxhome_protocol::Channel;

use self::exchange::ConversationSender;
use self::jsonl::PartSource;
use self::permissions::AgentPermissions;
use self::receiver::ConversationReceiver;
use crate::profile_path::profile_path;
use crate::teleport::agent::Agent;
use crate::teleport::request::{ConversationOffer, TeleportMessage};

const MAX_SUGGESTIONS: usize = 5;

/// One agent's conversations on this side, as seen from one working directory.
trait ConversationStore {
    fn list(&self) -> Result<Vec<ListedConversation>, Error>;
    /// Whether a conversation was held in the given working directory.
    fn belongs_to(&self, listed: &ListedConversation, dir: &AbsPath) -> bool;
    /// Returns the parts of a conversation, with those that it builds on first. The list is empty for an unknown id.
    fn parts(&self, id: &str) -> Result<Vec<(RelPath, PartSource)>, Error>;
    /// Returns the path at which a part belongs on this side, or `None` if no part can have that name.
    fn target(&self, id: &str, name: &RelPath) -> Option<AbsPath>;
    /// Returns this side's copy of each offered part. Fails if the offer cannot be a single conversation.
    fn local_copies(&self, offer: &ConversationOffer) -> Result<Vec<Option<PartSource>>, Error>;
    /// Whether a part that is new on this side may begin with the given record.
    fn accepts_first_record(&self, _offer: &ConversationOffer, _name: &RelPath, _first: &[u8]) -> bool {
        true
    }
    /// Whether the agent has a part open, and so would keep writing to the old file after it was replaced.
    fn is_open(&self, _name: &RelPath) -> bool {
        false
    }
    /// Returns a finding if something must be done to this side's copy before it can be resumed.
    fn resume_blocker(&self, _id: &str) -> Option<Fault> {
        None
    }
    /// Whether the other parts only accompany the first, and are not needed unless the first has grown.
    fn depends_on_first_part(&self) -> bool {
        false
    }
    /// Whether a part is the conversation's own transcript.
    fn is_transcript(&self, id: &str, name: &RelPath) -> bool {
        jsonl::is_jsonl(name) && name.split().1.to_string_lossy().contains(id)
    }
    /// Returns the path that messages show for a part stored at `path`.
    fn display_path(&self, path: &AbsPath) -> AbsPath {
        path.clone()
    }
    /// Completes the import, after all parts have arrived.
    fn finish_import(&self, _id: &str) -> Result<(), Error> {
        Ok(())
    }
    /// Returns a check for the bytes appended to a part, if a record in them could widen the agent's permissions.
    fn inspector(&self, _id: &str, _name: &RelPath) -> Option<Box<dyn PartInspector>> {
        None
    }
}

/// Reads the new bytes of a part as they arrive, and may reject them.
trait PartInspector {
    fn read(&mut self, bytes: &[u8]);
    /// Accepts or rejects the bytes that were read. The error gives the cause and a remedy.
    fn finish(&mut self) -> Result<(), &'static str>;
}

/// A conversation in a store's listing.
struct ListedConversation {
    id: String,
    modified: i64,
    /// The conversation's file or, for OpenCode, the working directory that it records.
    location: AbsPath,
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
    fn open_store<'a>(
        self,
        endpoint: &'a Endpoint<'a>,
        dir: &AbsPath,
    ) -> Result<Box<dyn ConversationStore + 'a>, Error> {
        Ok(match self {
            Self::Codex => Box::new(codex::CodexStore::open(endpoint)?),
            Self::Claude => Box::new(claude::ClaudeStore::open(endpoint, dir)?),
            Self::OpenCode => Box::new(opencode::OpenCodeStore::open(endpoint, dir)),
        })
    }

    fn resume_command(self, id: &str, dir: &str, permissions: &AgentPermissions) -> Vec<String> {
        let words: &[_] = match self {
            Self::Codex => &["codex", "resume", id, "-C", dir],
            Self::Claude => &["sh", "-c", r#"cd "$0" && exec "$@""#, dir, "claude", "--resume", id],
            Self::OpenCode => &["opencode", dir, "--session", id],
        };
        words.iter().map(|&word| word.into()).chain(permissions.flags()).collect()
    }
}

/// Whether `id` is safe to use as a conversation id: it cannot be mistaken for an option, a path or a pattern.
fn is_valid_id(id: &str) -> bool {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_plain && id.len() <= 128 && id.starts_with(|c: char| c.is_ascii_alphanumeric())
}

/// Finds the conversation whose id is or starts with `id`. Without an id, takes the newest conversation of the first of
/// `dirs` that has any.
fn select_conversation(
    agent: Agent,
    store: &dyn ConversationStore,
    id: Option<&str>,
    dirs: &[&AbsPath],
    side: &str,
) -> Result<ConversationSender, Error> {
    let open = |id: &str| if is_valid_id(id) { ConversationSender::new(id, store.parts(id)?) } else { Ok(None) };
    if let Some(sender) = id.map(open).transpose()?.flatten() {
        return Ok(sender);
    }
    let mut all = store.list()?;
    all.retain(|listed| is_valid_id(&listed.id));
    all.sort_by(|one, other| (other.modified, &other.id).cmp(&(one.modified, &one.id)));
    let mut seen = HashSet::new();
    let newest = || dirs.iter().find_map(|dir| all.iter().find(|listed| store.belongs_to(listed, dir)));
    let typed = id.map(str::to_lowercase);
    let matching: Vec<_> = match &typed {
        Some(typed) => {
            all.iter().filter(|listed| !typed.is_empty() && listed.id.to_lowercase().starts_with(typed)).collect()
        }
        None => newest().into_iter().collect(),
    };
    if let Some(first) = matching.first().filter(|first| matching.iter().all(|other| other.id == first.id))
        && let Some(sender) = open(&first.id)?
    {
        return Ok(sender);
    }
    let (title, is_ambiguous) = (agent.title(), matching.len() > 1);
    all.retain(|listed| seen.insert(listed.id.clone()));
    let similarity = |listed: &ListedConversation| {
        typed.as_ref().map_or(0.0, |typed| strsim::jaro_winkler(typed, &listed.id.to_lowercase()))
    };
    all.sort_by(|one, other| similarity(other).total_cmp(&similarity(one)));
    let line = |listed: &ListedConversation| {
        let whose = if store.belongs_to(listed, dirs[0]) { "this directory's" } else { "another directory's" };
        format!("{} ({whose}, {} ago)", listed.id, age(listed.modified))
    };
    let nearest = all.iter().take(MAX_SUGGESTIONS).map(line).collect::<Vec<_>>().join(", ");
    Err(ErrorCode::Usage.error(match id {
        _ if all.is_empty() => {
            format!("{title} has no conversations {side}; start one, or check the user and the agent")
        }
        Some(id) if is_ambiguous => {
            format!("several of {title}'s conversations {side} begin with `{}`: {nearest}", escape(id))
        }
        Some(id) => format!("{title} has no conversation `{}` {side}; the nearest are {nearest}", escape(id)),
        None => format!("{title} has no conversation of {} {side}; name one, such as {nearest}", dirs[0]),
    }))
}

fn age(modified: i64) -> String {
    match view::now_nanos().saturating_sub(modified).max(0) as u64 / 60_000_000_000 {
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
    endpoint: &Endpoint<'_>,
    request: &TeleportOptions<'_>,
    box_dir: &Path,
    dial: Connect<'_, TeleportMessage>,
    log: &mut CopyResult,
) -> Result<Teleported, Error> {
    let (agent, id) = (request.agent, request.id.map(str::trim));
    let here = endpoint.resolve_source(&request.dir.unwrap_or("".as_ref()).join("."))?;
    let store = agent.open_store(endpoint, &here.physical)?;
    let as_text = |dir: &AbsPath| {
        let not_utf8 = || {
            ErrorCode::Usage.error(format!("an agent cannot record {dir}, which is not UTF-8; name another directory"))
        };
        dir.to_str().map(String::from).ok_or_else(not_utf8)
    };
    let (id, dir, permissions) = if request.from_box {
        let dir = as_text(&here.display_path)?;
        let permissions = AgentPermissions::of_fresh_start(endpoint, agent, &here.physical)?;
        let mut client = dial(TeleportMessage::Send {
            agent,
            dir: box_dir.into(),
            id: id.map(Into::into),
            host_dir: here.physical,
        })?;
        let offer: ConversationOffer = client.channel.receive_message()?;
        if !is_valid_id(&offer.id) || id.is_some_and(|id| !offer.id.to_lowercase().starts_with(&id.to_lowercase())) {
            return Err(client.channel.protocol_error("it offered another conversation than was asked for"));
        }
        ConversationReceiver::new(endpoint, &*store, &offer)?.receive(&mut client.channel, log)?;
        (offer.id, dir, permissions)
    } else {
        let sender = select_conversation(agent, &*store, id, &[&here.physical], "here")?;
        let mut client = dial(TeleportMessage::Receive { agent, dir: box_dir.into(), offer: sender.offer.clone() })?;
        let (reported, permissions): (AbsPath, AgentPermissions) = client.channel.receive_message()?;
        let mut dir = as_text(&AbsPath::new(box_dir).unwrap_or(reported))?;
        sanitize(&mut dir);
        sender.send(endpoint, &mut client.channel)?;
        log.add(client.channel.receive_message::<CopyResult>()?.sanitized());
        (sender.offer.id, dir, permissions)
    };
    let resume = log.is_success().then(|| agent.resume_command(&id, &dir, &permissions));
    Ok(Teleported { id, resume })
}

/// Returns the directories that a conversation is about to be written to, so that root can prepare them for the user.
pub fn target_dirs(
    endpoint: &Endpoint<'_>,
    agent: Agent,
    dir: &Path,
    offer: &ConversationOffer,
) -> Result<Vec<AbsPath>, Error> {
    let plan = endpoint.plan(dir, SourceKind::Archive)?;
    let mut dirs: Vec<_> = match agent {
        Agent::OpenCode => ["{data}", "{state}", "{config}", "{cache}"]
            .iter()
            .flat_map(|place| profile_path(endpoint, "opencode", place))
            .collect(),
        _ => {
            let store = agent.open_store(endpoint, &plan.physical)?;
            offer.parts.iter().filter_map(|part| store.target(&offer.id, &part.name)?.parent()).collect()
        }
    };
    dirs.push(plan.placement.base);
    dirs.dedup();
    Ok(dirs)
}

/// Runs the box's side of a teleport into the box.
pub fn receive_in_box(
    endpoint: &Endpoint<'_>,
    agent: Agent,
    dir: &Path,
    offer: &ConversationOffer,
    channel: &mut Channel,
) -> Result<(), Error> {
    let (plan, mut log) = (endpoint.plan(dir, SourceKind::Archive)?, CopyResult::default());
    // Create the working directory, since no agent can resume without it.
    endpoint.open(&plan).map_err(into_error)?;
    let store = agent.open_store(endpoint, &plan.physical)?;
    let receiver = ConversationReceiver::new(endpoint, &*store, offer)?;
    channel
        .queue_message(&(&plan.placement.base, AgentPermissions::of_fresh_start(endpoint, agent, &plan.physical)?))?;
    receiver.receive(channel, &mut log)?;
    channel.queue_message(&log)
}

/// Runs the box's side of a teleport out of the box. Until a conversation has been resumed in the box, it still belongs
/// to the host's directory, so that directory is searched too.
pub fn send_from_box(
    endpoint: &Endpoint<'_>,
    agent: Agent,
    [dir, hosts_dir]: [&Path; 2],
    id: Option<&str>,
    channel: &mut Channel,
) -> Result<(), Error> {
    let (dir, hosts_dir) = (endpoint.resolve_source(&dir.join("."))?.physical, AbsPath::root().join(hosts_dir));
    let store = agent.open_store(endpoint, &dir)?;
    let sender = select_conversation(agent, &*store, id, &[&dir, &hosts_dir], "in the box")?;
    channel.queue_message(&sender.offer)?;
    sender.send(endpoint, channel)
}
