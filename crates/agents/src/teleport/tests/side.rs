//! A host or a box in a temporary home, and both ends of an exchange in one process.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, SystemTime};

use boxhome_copy::{CopyResult, Endpoint};
use boxhome_fs::{AbsPath, RelPath};
use boxhome_protocol::Channel;
use serde_json::Value;

use crate::teleport::agent::Agent;
use crate::teleport::bring_back::{BroughtBack, receive_all};
use crate::teleport::comparison::OfferReason;
use crate::teleport::exchanged;
use crate::teleport::receiver::ConversationReceiver;
use crate::teleport::request::{ConversationOffer, ConversationPart};
use crate::teleport::select::Conversations;
use crate::teleport::send_all::send_all;
use crate::testing::{TestHome, channel, messages};

pub const ID: &str = "aaaaaaaa-0000-4000-8000-000000000001";
pub const OTHER_ID: &str = "aaaabbbb-0000-4000-8000-000000000002";
pub const THIRD_ID: &str = "cccccccc-0000-4000-8000-000000000003";

pub struct TestSide {
    pub home: TestHome,
    /// The project.
    pub dir: AbsPath,
    is_host: bool,
}

/// Returns a host and a box.
pub fn sides() -> (TestSide, TestSide) {
    let side = |name: &str, is_host| {
        let home = TestHome::with_files(&[(&format!("{name}/.git/HEAD"), "")]);
        TestSide { dir: home.path.join(name), home, is_host }
    };
    (side("app", true), side("ws", false))
}

pub fn lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

/// Runs `far` on a thread and `near` here, with a channel between them.
fn connected<T>(far: impl FnOnce(&mut Channel) + Send, near: impl FnOnce(&mut Channel) -> T) -> T {
    let (near_socket, far_socket) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut channel = channel(far_socket);
            far(&mut channel);
            let _ = channel.close_output();
        });
        let mut channel = channel(near_socket);
        let outcome = near(&mut channel);
        let _ = channel.close_output();
        outcome
    })
}

impl TestSide {
    pub fn read(&self, name: &str) -> String {
        self.home.read(name).unwrap_or_else(|| panic!("{name} is missing"))
    }

    pub fn records(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn append(&self, name: &str, text: &str) {
        self.home.write(name, &(self.home.read(name).unwrap_or_default() + text));
    }

    pub fn backdate(&self, name: &str, seconds: u64) {
        let then = SystemTime::now() - Duration::from_secs(seconds);
        File::open(self.home.path.join(name)).unwrap().set_modified(then).unwrap();
    }

    /// Returns the names in a directory of the home.
    pub fn names(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.home.path.join(dir)).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn with_store<T>(&self, agent: Agent, action: impl FnOnce(&Conversations<'_>) -> T) -> T {
        self.home
            .as_endpoint(self.is_host, |endpoint| action(&Conversations::open(endpoint, agent, &self.dir).unwrap()))
    }

    /// Returns the id that `typed` selects, or the error's message.
    pub fn select(&self, agent: Agent, typed: Option<&str>) -> Result<String, String> {
        let sender = self.with_store(agent, |local| local.select(typed, &[&self.dir]));
        sender.map(|sender| sender.offer.id).map_err(|error| error.message)
    }

    /// Sends the conversation `ID`, and returns the receiver's result.
    pub fn teleport(&self, agent: Agent, to: &Self) -> CopyResult {
        self.teleport_edited(agent, to, OfferReason::Named, |_| {})
    }

    /// The same, from a sender that changes its offer first.
    pub fn teleport_edited(
        &self,
        agent: Agent,
        to: &Self,
        reason: OfferReason,
        edit: impl FnOnce(&mut ConversationOffer),
    ) -> CopyResult {
        let mut sender = self.with_store(agent, |local| {
            let sender = local.select(Some(ID), &[&self.dir]).unwrap();
            sender.owner_ids.iter().for_each(|id| exchanged::record(&local.context, id));
            sender
        });
        edit(&mut sender.offer);
        // The receiver's result is the one under test.
        let send = |channel: &mut _| drop(self.home.as_endpoint(self.is_host, |it| sender.send(it, channel)));
        connected(send, |channel| {
            to.with_store(agent, |local| {
                let receiver = ConversationReceiver::new(&local.context, &*local.store, &sender.offer, reason);
                receiver.and_then(|receiver| receiver.receive(channel)).unwrap_or_else(CopyResult::from)
            })
        })
    }

    /// The same, when it must go without a finding. Returns how many files were written.
    #[track_caller]
    pub fn moves(&self, agent: Agent, to: &Self) -> u64 {
        let result = self.teleport(agent, to);
        assert_eq!(messages(&result), "");
        result.files
    }

    /// Brings everything back from a box.
    pub fn bring_back(&self, from: &Self, dry_run: bool) -> (BroughtBack, String) {
        let in_mode = |side: &Self, action: &mut dyn FnMut(&Endpoint<'_>)| {
            side.home.as_endpoint(side.is_host, |it| {
                action(&Endpoint { dry_run, explain: it.explain.clone(), home: it.home.clone(), ..*it })
            });
        };
        let (mut result, mut brought) = (CopyResult::default(), BroughtBack::default());
        connected(
            |channel| in_mode(from, &mut |it| send_all(it, &from.dir, &self.dir, channel).unwrap()),
            |channel| in_mode(self, &mut |it| brought = receive_all(it, &self.dir, channel, &mut result).unwrap()),
        );
        (brought, messages(&result))
    }

    /// Returns why an offer of parts with these names is refused.
    pub fn refusal(&self, agent: Agent, id: &str, names: &[&str]) -> String {
        let part =
            |name: &&str| ConversationPart { name: RelPath::new(name.as_bytes()).unwrap(), ..Default::default() };
        let offer = ConversationOffer { id: id.into(), parts: names.iter().map(part).collect() };
        let error = self.with_store(agent, |local| {
            ConversationReceiver::new(&local.context, &*local.store, &offer, OfferReason::Named).err()
        });
        error.map_or_else(|| "accepted".into(), |error| error.message)
    }
}

/// Returns the path in the home of Claude Code's directory for a working directory, which is relative to the home.
pub fn claude_project(side: &TestSide, dir: &str) -> String {
    let name = side.home.path.join(dir).to_string().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!(".claude/projects/{name}")
}

pub fn claude_transcript(side: &TestSide, id: &str) -> String {
    format!("{}/{id}.jsonl", claude_project(side, side.dir.file_name().unwrap().to_str().unwrap()))
}

pub fn rollout(id: &str) -> String {
    format!(".codex/sessions/2026/01/31/rollout-2026-01-31T23-59-59-{id}.jsonl")
}
