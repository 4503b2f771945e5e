//! Brings back all that the agents in a box have kept of one project: their conversations and their memory.
//!
//! The box offers one thing after another, and the host takes or declines each. Something that cannot come is a
//! finding, and does not stop the rest.

use std::path::Path;

use boxhome_copy::{Connect, CopyResult, Endpoint};
use boxhome_fs::{AbsPath, Error, RelPath};
use boxhome_protocol::Channel;

use super::agent::Agent;
use super::comparison::OfferReason;
use super::findings::left_in_box;
use super::memory::MemoryStore;
use super::permissions::AgentPermissions;
use super::project_dirs::{is_own, resume_dir};
use super::receiver::ConversationReceiver;
use super::request::{
    ConversationOffer, MAX_BYTES, OfferReply, ReturnContent, ReturnOffer, ReturnSubject, TeleportMessage,
};
use super::select::Conversations;
use super::single::dir_as_text;
use super::store::{ConversationStore, StoreContext, is_valid_id, refusal, subdir_of};

const MAX_OFFERS: usize = 10_000;
const MAX_FILES: usize = 1_000_000;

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
    /// By agent. Of those that are not unchanged, the last is the box's newest.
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

pub fn receive_all(
    endpoint: &Endpoint<'_>,
    top: &AbsPath,
    channel: &mut Channel,
    result: &mut CopyResult,
) -> Result<BroughtBack, Error> {
    let mut run = ReturnRun { endpoint, top, channel, result, brought: BroughtBack::default(), last_store: None };
    let (mut files, mut bytes) = (0, 0u64);
    for _ in 0..=MAX_OFFERS {
        let Some(ReturnOffer { agent, subdir, content }) = run.channel.receive_message()? else {
            return Ok(run.brought);
        };
        match content {
            ReturnContent::Failure(error) => {
                run.result.faults.push(left_in_box(agent, &resume_dir(agent, top, &subdir), "work", error));
                run.brought.is_incomplete = true;
            }
            ReturnContent::Summary { id, .. } | ReturnContent::Files(_, ConversationOffer { id, .. })
                if !is_valid_id(&id) =>
            {
                return Err(run.channel.protocol_error("it offered a conversation under a name that is no id"));
            }
            ReturnContent::Summary { id, digest } => {
                let local = run.open(agent, top)?;
                let is_same = local.store.summary(&id) == Some(digest);
                run.last_store = Some(local);
                run.channel.queue_message(&is_same)?;
                if is_same {
                    run.add_conversation(agent, id, &resume_dir(agent, top, &subdir), ReturnOutcome::Unchanged)?;
                }
            }
            ReturnContent::Files(subject, offer) => {
                // A conversation that is too large by itself is declined, and stops nothing.
                bytes += Some(offer.total_length()).filter(|&length| length <= MAX_BYTES).unwrap_or(0);
                files += offer.parts.len();
                if files > MAX_FILES || bytes > MAX_BYTES {
                    break;
                }
                run.receive(agent, &subdir, subject, offer)?;
            }
        }
    }
    let limits = format!("{MAX_OFFERS} conversations, {MAX_FILES} files or {} GiB", MAX_BYTES >> 30);
    Err(run.channel.protocol_error(&format!("it offered more than {limits}")))
}

struct ReturnRun<'a> {
    endpoint: &'a Endpoint<'a>,
    top: &'a AbsPath,
    channel: &'a mut Channel,
    result: &'a mut CopyResult,
    brought: BroughtBack,
    last_store: Option<Conversations<'a>>,
}

impl<'a> ReturnRun<'a> {
    fn open(&mut self, agent: Agent, dir: &AbsPath) -> Result<Conversations<'a>, Error> {
        let context = StoreContext { endpoint: self.endpoint, dir: dir.clone(), workspace: self.top.clone() };
        Conversations::reuse_or_open(self.last_store.take(), context, agent)
    }

    fn receive(
        &mut self,
        agent: Agent,
        subdir: &RelPath,
        subject: ReturnSubject,
        offer: ConversationOffer,
    ) -> Result<(), Error> {
        let is_memory = subject == ReturnSubject::Memory;
        // Memory is never run in, and that of another directory must not be mixed into the top's.
        let dir = if is_memory { self.top.join(subdir) } else { resume_dir(agent, self.top, subdir) };
        let local = self.open(agent, &dir)?;
        let Some(mut received) = receive_one(&local, subdir, subject, &offer, self.channel)? else { return Ok(()) };
        // If the connection is at fault, receiving the next offer fails too.
        if let Some(error) = received.error.take() {
            let what = if is_memory { "memory".into() } else { format!("conversation {}", offer.id) };
            received.faults.push(left_in_box(agent, &dir, &what, error));
        }
        let outcome = match received.files {
            _ if !received.is_success() => ReturnOutcome::Blocked,
            0 => ReturnOutcome::Unchanged,
            _ => ReturnOutcome::Changed,
        };
        self.result.add(received);
        // A store lists its files once, so it is out of date after a write.
        self.last_store = (outcome == ReturnOutcome::Unchanged || self.endpoint.dry_run).then_some(local);
        if is_memory {
            self.brought.memories.push(ReturnedMemory { agent, outcome });
            return Ok(());
        }
        self.add_conversation(agent, offer.id, &dir, outcome)
    }

    fn add_conversation(
        &mut self,
        agent: Agent,
        id: String,
        dir: &AbsPath,
        outcome: ReturnOutcome,
    ) -> Result<(), Error> {
        let flags = AgentPermissions::of_fresh_start(self.endpoint, agent, dir)?.flags();
        let resume = [agent.resume_command(&id, &dir_as_text(dir)?), flags].concat();
        let resume = (outcome != ReturnOutcome::Blocked).then_some(resume);
        let subdir = subdir_of(self.top, dir).unwrap_or_default();
        self.brought.conversations.push(ReturnedConversation { agent, id, subdir, outcome, resume });
        Ok(())
    }
}

/// Takes or declines one offer. Returns `None` for a conversation that is not this project's.
fn receive_one(
    local: &Conversations<'_>,
    subdir: &RelPath,
    subject: ReturnSubject,
    offer: &ConversationOffer,
    channel: &mut Channel,
) -> Result<Option<CopyResult>, Error> {
    let decline = |channel: &mut Channel| channel.queue_message(&OfferReply::default());
    if subject == ReturnSubject::HostsConversation {
        let all = local.list(i64::MIN).unwrap_or_default();
        if !all.iter().any(|listed| listed.id == offer.id && local.context.holds(&*local.store, listed)) {
            return decline(channel).map(|()| None);
        }
    }
    let memory = MemoryStore::of(&*local.store);
    let store: Result<&dyn ConversationStore, _> = match &memory {
        _ if subject != ReturnSubject::Memory => Ok(&*local.store),
        Some(_) if !is_own(local.agent, &local.context.workspace, subdir) => {
            Err(refusal(&offer.id, "here, that directory's could be another project's; copy it with `boxhome cp`"))
        }
        Some(memory) => Ok(memory),
        None => Err(refusal(&offer.id, "that agent keeps no memory")),
    };
    match store.and_then(|store| ConversationReceiver::new(&local.context, store, offer, OfferReason::Listed)) {
        Ok(receiver) => receiver.receive(channel).map(Some),
        Err(error) => decline(channel).map(|()| Some(error.into())),
    }
}
