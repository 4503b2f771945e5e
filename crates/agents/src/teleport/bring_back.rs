//! Brings back all that the agents in a box have kept of one project: their conversations and their memory.
//!
//! The box offers one thing after another, and the host takes or declines each. Something that cannot come is a
//! finding, and does not stop the rest.

use std::collections::HashSet;
use std::path::Path;

use boxhome_copy::{Connect, CopyResult, Endpoint, SourceKind};
use boxhome_fs::{AbsPath, Advice, Code, Error, Fault, RelPath, Severity, sanitize, text};
use boxhome_protocol::Channel;
use serde::{Deserialize, Serialize};

use super::agent::{ALL_AGENTS, Agent};
use super::comparison::OfferReason;
use super::memory::{MEMORY_ID, MemoryStore};
use super::permissions::AgentPermissions;
use super::receiver::ConversationReceiver;
use super::request::{ConversationOffer, PartState, TeleportMessage};
use super::select::Conversations;
use super::sender::ConversationSender;
use super::single::dir_as_text;
use super::store::{ConversationStore, DirScope, StoreContext, is_valid_id, refusal, subdir_of};

const MAX_OFFERS: usize = 10_000;

#[derive(Serialize, Deserialize)]
struct ReturnOffer {
    agent: Agent,
    /// The directory in the project that it belongs to.
    subdir: RelPath,
    subject: ReturnSubject,
    /// The offer, or why the box cannot make it.
    offer: Result<ConversationOffer, Error>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum ReturnSubject {
    Conversation,
    /// A conversation that names only the host's directory. The box may have another project at that path, so the host
    /// takes it only if it has the conversation already.
    HostsConversation,
    Memory,
}

/// What became of something that the box has. In a dry run, what would become of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnOutcome {
    /// The host already had all of it.
    Unchanged,
    /// The host lacked some of it, and has it now.
    Changed,
    /// The box has what the host cannot take. A finding says why.
    Blocked,
}

#[derive(Clone, Debug)]
pub struct ReturnedConversation {
    pub agent: Agent,
    pub id: String,
    /// The directory in the project that it is resumed in.
    pub subdir: RelPath,
    pub outcome: ReturnOutcome,
    /// The argv that resumes it on the host, unless it is blocked.
    pub resume: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct ReturnedMemory {
    pub agent: Agent,
    pub outcome: ReturnOutcome,
}

#[derive(Debug, Default)]
pub struct BroughtBack {
    /// By agent, and oldest first. The last is the box's newest.
    pub conversations: Vec<ReturnedConversation>,
    pub memories: Vec<ReturnedMemory>,
    /// Whether the box has something that it could not list or read. A finding says what.
    pub is_incomplete: bool,
}

impl BroughtBack {
    /// After a dry run: whether the box holds work that the host lacks, or may hold some.
    pub fn has_work(&self) -> bool {
        let conversations = self.conversations.iter().map(|conversation| conversation.outcome);
        let mut outcomes = conversations.chain(self.memories.iter().map(|memory| memory.outcome));
        self.is_incomplete || outcomes.any(|outcome| outcome != ReturnOutcome::Unchanged)
    }
}

/// Runs the host's side, and adds the files and the findings to `result`.
pub fn bring_back(
    endpoint: &Endpoint<'_>,
    project: &Path,
    box_dir: &Path,
    connect: Connect<'_, TeleportMessage>,
    result: &mut CopyResult,
) -> Result<BroughtBack, Error> {
    let top = endpoint.resolve_source(&project.join("."))?.physical;
    let mut client = connect(TeleportMessage::SendAll { dir: box_dir.into(), host_dir: top.clone() })?;
    receive_all(endpoint, &top, &mut client.channel, result)
}

/// Returns the directory on the host in which a conversation of the box's `subdir` is resumed. That is the top of the
/// project if the host has no such directory, as with a worktree, or if it leads through a symlink or into `.git`.
fn resume_dir(top: &AbsPath, subdir: &RelPath) -> AbsPath {
    let dir = top.join(subdir);
    let is_gits = subdir.components().any(|(name, _)| name.eq_ignore_ascii_case(".git"));
    let is_plain = dir.is_dir() && dir.canonicalize().is_ok_and(|resolved| resolved == *dir);
    if is_plain && !is_gits && dir.to_str().is_some() { dir } else { top.clone() }
}

fn left_in_box(agent: Agent, dir: &AbsPath, what: &str, error: Error) -> Fault {
    let (what, mut why) = (format!("left {}'s {what} in the box", agent.title()), text::truncated(error.message));
    sanitize(&mut why);
    let advice = Advice::for_user("keep the box until this is settled, and run the command again");
    Fault::warning(Code::SkippedPath, dir, what, why, advice).with_severity(Severity::Error)
}

pub fn receive_all(
    endpoint: &Endpoint<'_>,
    top: &AbsPath,
    channel: &mut Channel,
    result: &mut CopyResult,
) -> Result<BroughtBack, Error> {
    let (mut brought, mut last_store) = (BroughtBack::default(), None);
    for _ in 0..=MAX_OFFERS {
        let Some(ReturnOffer { agent, subdir, subject, offer }) = channel.receive_message()? else {
            return Ok(brought);
        };
        let dir = resume_dir(top, &subdir);
        let offer = match offer {
            Ok(offer) if is_valid_id(&offer.id) => offer,
            Ok(_) => return Err(channel.protocol_error("it offered a conversation under a name that is no id")),
            Err(error) => {
                result.faults.push(left_in_box(agent, &dir, "work", error));
                brought.is_incomplete = true;
                continue;
            }
        };
        // Memory is never run in, and that of another directory must not be mixed into the top's.
        let dir = if subject == ReturnSubject::Memory { top.join(&subdir) } else { dir };
        let context = StoreContext { endpoint, dir: dir.clone(), workspace: top.clone() };
        let local = reuse_or_open(last_store.take(), context, agent)?;
        let Some(mut received) = receive_one(&local, subject, &offer, channel)? else { continue };
        // If the connection is at fault, receiving the next offer fails too.
        if let Some(error) = received.error.take() {
            let what =
                if subject == ReturnSubject::Memory { "memory".into() } else { format!("conversation {}", offer.id) };
            received.faults.push(left_in_box(agent, &dir, &what, error));
        }
        let outcome = match received.files {
            _ if !received.is_success() => ReturnOutcome::Blocked,
            0 => ReturnOutcome::Unchanged,
            _ => ReturnOutcome::Changed,
        };
        result.add(received);
        // A store lists its files once, so it is out of date after a write.
        last_store = (outcome == ReturnOutcome::Unchanged || endpoint.dry_run).then_some(local);
        if subject == ReturnSubject::Memory {
            brought.memories.push(ReturnedMemory { agent, outcome });
            continue;
        }
        let flags = AgentPermissions::of_fresh_start(endpoint, agent, &dir)?.flags();
        let resume = [agent.resume_command(&offer.id, &dir_as_text(&dir)?), flags].concat();
        let (subdir, resume) = (subdir_of(top, &dir).unwrap_or_default(), Some(resume));
        let resume = resume.filter(|_| outcome != ReturnOutcome::Blocked);
        brought.conversations.push(ReturnedConversation { agent, id: offer.id, subdir, outcome, resume });
    }
    Err(channel.protocol_error(&format!("it offered more than {MAX_OFFERS} conversations")))
}

fn reuse_or_open<'a>(
    last: Option<Conversations<'a>>,
    context: StoreContext<'a>,
    agent: Agent,
) -> Result<Conversations<'a>, Error> {
    let is_same = |last: &Conversations<'_>| last.agent == agent && last.context.dir == context.dir;
    last.filter(is_same).map_or_else(|| Conversations::open_in(context, agent), Ok)
}

/// Takes or declines one offer. Returns `None` for a conversation that is not this project's.
fn receive_one(
    local: &Conversations<'_>,
    subject: ReturnSubject,
    offer: &ConversationOffer,
    channel: &mut Channel,
) -> Result<Option<CopyResult>, Error> {
    let decline = |channel: &mut Channel| channel.queue_message(&Vec::<PartState>::new());
    if subject == ReturnSubject::HostsConversation {
        let all = local.list(i64::MIN).unwrap_or_default();
        let scope = DirScope::below(&local.context.workspace);
        if !all.iter().any(|listed| listed.id == offer.id && local.store.held_in(listed, scope).is_some()) {
            return decline(channel).map(|()| None);
        }
    }
    let memory = MemoryStore::of(&*local.store);
    let store: Result<&dyn ConversationStore, _> = match &memory {
        _ if subject != ReturnSubject::Memory => Ok(&*local.store),
        Some(memory) => Ok(memory),
        None => Err(refusal(&offer.id, "that agent keeps no memory")),
    };
    match store.and_then(|store| ConversationReceiver::new(local.context.endpoint, store, offer, OfferReason::Listed)) {
        Ok(receiver) => receiver.receive(channel).map(Some),
        Err(error) => decline(channel).map(|()| Some(error.into())),
    }
}

/// Runs the box's side.
pub fn send_all(endpoint: &Endpoint<'_>, dir: &Path, host_dir: &AbsPath, channel: &mut Channel) -> Result<(), Error> {
    // The conversations outlive their directory, so it need not exist.
    let top = endpoint.plan(dir, SourceKind::Archive)?.physical;
    let mut listings = Vec::new();
    for agent in ALL_AGENTS {
        let local = Conversations::open(endpoint, agent, &top)?;
        listings.push((held_conversations(&local, &top, host_dir), local));
    }
    // The host takes the conversation that it wrote last for the newest, so the agent that has that one comes last.
    listings.sort_by_key(|(held, _)| held.iter().flatten().filter_map(|held| held.last_used).max());
    for (held, local) in listings {
        AgentsWork { endpoint, agent: local.agent, top: &top, channel }.send(local, held)?;
    }
    channel.queue_message(&None::<ReturnOffer>)
}

/// What one agent in the box has kept of a project.
struct AgentsWork<'a> {
    endpoint: &'a Endpoint<'a>,
    agent: Agent,
    top: &'a AbsPath,
    channel: &'a mut Channel,
}

struct HeldConversation {
    id: String,
    subdir: RelPath,
    subject: ReturnSubject,
    /// When it last changed, if the agent would continue it.
    last_used: Option<i64>,
}

/// Lists the project's conversations, oldest first, so that the newest is also the last to be written on the host.
fn held_conversations(
    local: &Conversations<'_>,
    top: &AbsPath,
    host_dir: &AbsPath,
) -> Result<Vec<HeldConversation>, Error> {
    let (mut held, mut seen) = (Vec::new(), HashSet::new());
    let places = [(top, ReturnSubject::Conversation), (host_dir, ReturnSubject::HostsConversation)];
    for listed in local.list(i64::MIN)? {
        let found = places.into_iter().find_map(|(top, subject)| {
            let subdir = subdir_of(top, &local.store.held_in(&listed, DirScope::below(top))?)?;
            let last_used = listed.is_active.then_some(listed.modified);
            Some(HeldConversation { id: listed.id.clone(), subdir, subject, last_used })
        });
        held.extend(found.filter(|found| seen.insert(found.id.clone())));
    }
    held.reverse();
    Ok(held)
}

impl<'a> AgentsWork<'a> {
    fn context(&self, subdir: &RelPath) -> StoreContext<'a> {
        StoreContext { endpoint: self.endpoint, dir: self.top.join(subdir), workspace: self.top.clone() }
    }

    fn send(&mut self, mut local: Conversations<'a>, held: Result<Vec<HeldConversation>, Error>) -> Result<(), Error> {
        let top = RelPath::default();
        let held = match held {
            Ok(held) => held,
            Err(error) => return self.offer(&top, ReturnSubject::Conversation, Err(error)),
        };
        for HeldConversation { id, subdir, subject, .. } in &held {
            local = reuse_or_open(Some(local), self.context(subdir), self.agent)?;
            self.offer(subdir, *subject, local.sender(id))?;
        }
        let (mut seen_dirs, mut seen_memories) = (HashSet::new(), HashSet::new());
        let own = held.iter().filter(|held| held.subject == ReturnSubject::Conversation).map(|held| &held.subdir);
        for subdir in std::iter::once(&top).chain(own).filter(|subdir| seen_dirs.insert(*subdir)) {
            local = reuse_or_open(Some(local), self.context(subdir), self.agent)?;
            if let Some(memory) = MemoryStore::of(&*local.store).filter(|it| seen_memories.insert(it.dir.path.clone()))
            {
                self.offer(subdir, ReturnSubject::Memory, ConversationSender::new(self.endpoint, &memory, MEMORY_ID))?;
            }
        }
        Ok(())
    }

    fn offer(
        &mut self,
        subdir: &RelPath,
        subject: ReturnSubject,
        sender: Result<Option<ConversationSender>, Error>,
    ) -> Result<(), Error> {
        let Some(sender) = sender.transpose() else { return Ok(()) };
        let offer = sender.as_ref().map(|sender| sender.offer.clone()).map_err(Error::clone);
        self.channel.queue_message(&Some(ReturnOffer { agent: self.agent, subdir: subdir.clone(), subject, offer }))?;
        let Ok(sender) = sender else { return Ok(()) };
        // The host reports a conversation that did not arrive. If the connection is at fault, the next offer fails too.
        sender.send(self.endpoint, self.channel).map(drop)
    }
}
