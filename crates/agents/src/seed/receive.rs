//! The box's side of the exchange, which runs as the agent: answer, plan, record the intent, write, record, verify.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use boxhome_copy::Endpoint;
use boxhome_fs::Error;
use boxhome_protocol::Channel;
use serde_bytes::ByteBuf;

use super::codex_hooks::{self, HookApproval};
use super::document::ConfigDocument;
use super::manifest::{SeedContent, SeedItem};
use super::places::{SeedSide, as_codex_records};
use super::receiver::SeedReceiver;
use super::request::SeedMessage;
use super::{answers, findings};

/// Receives a seed from the host. A path that cannot be written does not stop the others from being written.
pub fn receive(endpoint: &Endpoint<'_>, message: &SeedMessage, channel: &mut Channel) {
    if let Err(error) = exchange(endpoint, message, channel) {
        // If this fails too, the host has gone and cannot be told.
        let _ = channel.send_error(&error);
    }
}

fn exchange(endpoint: &Endpoint<'_>, message: &SeedMessage, channel: &mut Channel) -> Result<(), Error> {
    let project = message.project.as_ref().map(|dir| endpoint.environment.absolute(Path::new(OsStr::from_bytes(dir))));
    // The agents know a project by its resolved path.
    let project = project.transpose()?.and_then(|dir| endpoint.resolve(&dir).pop());
    let side = SeedSide { endpoint, project: project.as_ref() };
    channel.queue_message(&answers::answer(side, message))?;

    let (has_credentials, approvals): (bool, Vec<HookApproval>) = channel.receive_message()?;
    let mut items: Vec<SeedItem> = channel.receive_list()?;
    let mut receiver = SeedReceiver::new(side, &message.settings, has_credentials)?;
    receiver.add_approvals(&mut items, &approvals);
    let changes = receiver.plan(&items)?;
    let needs_content = |item: &SeedItem| matches!(item.content, SeedContent::File { .. }) && !endpoint.dry_run;
    let wanted = changes.iter().filter(|change| needs_content(change.item));
    channel.queue_message(&wanted.map(|change| change.position).collect::<Vec<_>>())?;
    receiver.save_baseline();

    for change in &changes {
        let chunks: Vec<ByteBuf> = if needs_content(change.item) { channel.receive_list()? } else { Vec::new() };
        receiver.apply(change, &chunks.into_iter().map(ByteBuf::into_vec).collect::<Vec<_>>().concat());
    }
    receiver.record(&changes);
    receiver.check_hooks_are_on(&items)?;
    let checks = receiver.check_tools(&message.profiles, &items)?;
    receiver.save_baseline();
    channel.queue_message(&(receiver.result, checks))
}

impl SeedReceiver<'_> {
    /// Adds the approvals of Codex's hooks to the host's `config.toml`, under the keys that the hooks get in this box.
    fn add_approvals(&mut self, items: &mut [SeedItem], approvals: &[HookApproval]) {
        let mut tables = String::new();
        for item in items.iter().filter(|item| item.path.is_empty()) {
            let own: Vec<_> = approvals.iter().filter(|approval| approval.setting == item.setting).collect();
            let Some((path, merged)) = (!own.is_empty()).then(|| self.preview(item)).flatten() else { continue };
            tables += &codex_hooks::state_tables(&own, &as_codex_records(self.endpoint, &path), &merged.value);
        }
        let is_config = |item: &&mut SeedItem| self.settings.get(item.setting).is_some_and(codex_hooks::is_config);
        let config = items.iter_mut().find(is_config).filter(|_| !tables.is_empty());
        if let Some(SeedItem { setting, content: SeedContent::Settings(format, bytes), .. }) = config
            && let Ok(mut document) = ConfigDocument::parse(*format, bytes)
        {
            if !document.append(&tables) {
                let path = self.destinations[*setting].as_ref().map(|destination| &destination.path);
                self.result.faults.extend(path.map(findings::approvals_not_stored));
            }
            *bytes = document.bytes.into();
        }
    }
}
