//! The host's record of the conversations that it has exchanged with a box, and from which directories.
//!
//! A box may extend only the project's own conversations. The record adds those that the user has sent from the project
//! although they were held elsewhere, such as the one that a fork builds on.

use boxhome_fs::AbsPath;
use boxhome_fs::access::resolve;
use serde::{Deserialize, Serialize};

use super::store::StoreContext;
use super::writing::write_text;

const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct StoredExchanges {
    version: u32,
    dirs: Vec<String>,
}

fn path(context: &StoreContext<'_>, id: &str) -> Option<AbsPath> {
    Some(context.endpoint.state_dir().ok()?.join("conversations").join(format!("{id}.json")))
}

/// Returns the host's directories from which the conversation `id` has gone to a box, or to which it has come.
pub fn dirs(context: &StoreContext<'_>, id: &str) -> Vec<String> {
    let bytes = path(context, id).and_then(|path| resolve::read_file(context.endpoint.view, &path, MAX_FILE_BYTES));
    let stored = serde_json::from_slice::<StoredExchanges>(&bytes.unwrap_or_default()).ok();
    stored.filter(|stored| stored.version == VERSION).map(|stored| stored.dirs).unwrap_or_default()
}

/// Adds the working directory to a conversation's record.
pub fn record(context: &StoreContext<'_>, id: &str) {
    if !context.endpoint.is_host || context.endpoint.dry_run {
        return;
    }
    let (mut dirs, dir) = (dirs(context, id), context.dir.to_string_lossy().into_owned());
    let Some(path) = path(context, id).filter(|_| !dirs.contains(&dir)) else { return };
    dirs.push(dir);
    let text = serde_json::to_string(&StoredExchanges { version: VERSION, dirs }).expect("it holds only text");
    // Without the record nothing is lost: the user then has to name that conversation in order to bring it back.
    let _ = write_text(context.endpoint, &path, &text);
}
