//! An agent's memory of a project, presented as a conversation whose parts are all documents.

use boxhome_fs::{AbsPath, Error, RelPath};

use super::listing::list_all_files;
use super::part::{LocalPart, PartKind, PartSource, is_boxhomes_own, name_below};
use super::request::{ConversationOffer, ConversationPart};
use super::store::{ConversationStore, DirScope, ListedConversation, MemoryDir, PartTarget};

pub struct MemoryStore<'a> {
    agent: &'a dyn ConversationStore,
    pub dir: MemoryDir,
}

impl<'a> MemoryStore<'a> {
    pub fn of(agent: &'a dyn ConversationStore) -> Option<Self> {
        Some(Self { agent, dir: agent.memory()? })
    }

    fn holds(&self, name: &RelPath) -> bool {
        let is_hidden = name.components().any(|(component, _)| component.as_encoded_bytes().starts_with(b"."));
        name_below(name, "").is_some() && !is_hidden && !is_boxhomes_own(name) && (self.dir.holds)(name)
    }
}

impl ConversationStore for MemoryStore<'_> {
    fn list(&self, _: i64) -> Result<Vec<ListedConversation>, Error> {
        Ok(Vec::new())
    }

    fn held_in(&self, _: &ListedConversation, _: DirScope<'_>) -> Option<AbsPath> {
        None
    }

    fn parts(&self, _: &str) -> Result<Vec<LocalPart>, Error> {
        let files = list_all_files(&self.dir.path)?.into_iter().filter(|file| self.holds(&file.name));
        Ok(files.map(|file| LocalPart { name: file.name, source: PartSource::at(file.path) }).collect())
    }

    fn target(&self, _: &ConversationOffer, name: &RelPath) -> Option<PartTarget> {
        self.holds(name).then(|| PartTarget { path: self.dir.path.join(name), kind: PartKind::Document })
    }

    fn local_copies(&self, offer: &ConversationOffer) -> Result<Vec<Option<PartSource>>, Error> {
        Ok(offer.parts.iter().map(|_| None).collect())
    }

    fn prepare(&self, id: &str, _: &ConversationPart) -> Result<(), Error> {
        // The name of a memory file means nothing to the agent's store.
        self.agent.prepare(id, &ConversationPart::default())
    }
}
