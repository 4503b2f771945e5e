//! OpenCode's conversations. It keeps them all in one database along with its credentials, so they are moved with
//! `opencode export` and `opencode import`.
//!
//! An import reorders keys and adds to what is already there. Two copies are therefore compared by their outlines,
//! which have one line with the id of each message.

use std::cell::Cell;
use std::fs::{self, DirBuilder, File};
use std::io::{BufReader, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::process::Stdio;

use boxhome_copy::{Endpoint, io_error};
use boxhome_fs::{AbsPath, Error, ErrorCode, RelPath, sanitize, staged, text};
use serde::Deserialize;

use super::exchange::side_name;
use super::export::rewrite;
use super::jsonl::{self, PartSource};
use super::request::ConversationOffer;
use super::store::{ConversationStore, ListedConversation, refusal};
use crate::profile_path::profile_path;

/// The names of a session's parts: its outline and its export.
const PARTS: [&str; 2] = ["outline.jsonl", "export.json"];

pub struct OpenCodeStore<'a> {
    endpoint: &'a Endpoint<'a>,
    dir: AbsPath,
    database: AbsPath,
    /// The directory where an export waits to be imported. It is created when first needed.
    scratch: AbsPath,
    scratch_created: Cell<bool>,
}

impl<'a> OpenCodeStore<'a> {
    pub fn open(endpoint: &'a Endpoint<'a>, dir: &AbsPath) -> Self {
        let scratch = endpoint.contract.temporary.join(staged::temporary_name());
        let database = profile_path(endpoint, "opencode", "{data}/opencode.db").unwrap_or_else(|_| dir.clone());
        Self { endpoint, dir: dir.clone(), database, scratch, scratch_created: Cell::new(false) }
    }

    /// Runs `opencode` and returns its output, or `None` if it knows no such session. The output goes to a file,
    /// because OpenCode can truncate what it writes to a pipe.
    fn run(&self, arguments: &[&str]) -> Result<Option<File>, Error> {
        let (side, subcommand) = (side_name(self.endpoint), arguments[0]);
        let missing = || format!("opencode is not on PATH {side}, and only it can move its conversations; install it");
        let mut command = self.endpoint.command("opencode").ok_or_else(|| ErrorCode::Io.error(missing()))?;
        // Disable the directory's own plugins and settings, which may have come from a box.
        command.env("OPENCODE_PURE", "1").env("OPENCODE_DISABLE_PROJECT_CONFIG", "1").env("NO_COLOR", "1");
        let dir = if self.dir.is_dir() { &self.dir } else { &self.endpoint.contract.temporary };
        command.args(arguments).current_dir(dir).env("PWD", dir.as_os_str()).stdin(Stdio::null());
        let mut file = self.endpoint.temporary_file()?;
        let output = file.try_clone().and_then(|stdout| command.stdout(stdout).output());
        let reason = match &output.and_then(|output| file.rewind().map(|()| output)) {
            Ok(output) if output.status.success() => return Ok(Some(file)),
            Ok(output) => String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" "),
            Err(error) => text::error_reason(error),
        };
        if subcommand == "export" && reason.contains("not found") {
            return Ok(None);
        }
        let mut reason = text::truncated(reason);
        sanitize(&mut reason);
        let advice = "run `boxhome doctor --profile opencode`";
        Err(ErrorCode::Io.error(format!("`opencode {subcommand}` failed {side}: {reason}; {advice}")))
    }

    /// Returns a session's outline, and its export up to the last finished message.
    fn export(&self, id: &str) -> Result<Option<[PartSource; 2]>, Error> {
        let printed = if id.starts_with("ses") { self.run(&["export", id])? } else { None };
        let Some(printed) = printed else { return Ok(None) };
        let files = [self.endpoint.temporary_file()?, self.endpoint.temporary_file()?];
        rewrite(printed, id, false, files.each_ref())?;
        Ok(Some(files.map(|file| PartSource { path: self.database.clone(), generated: Some(file) })))
    }
}

impl Drop for OpenCodeStore<'_> {
    fn drop(&mut self) {
        if self.scratch_created.get() {
            // A leftover is harmless: it is private, and in the temporary directory.
            let _ = fs::remove_dir_all(&self.scratch);
        }
    }
}

impl ConversationStore for OpenCodeStore<'_> {
    fn list(&self) -> Result<Vec<ListedConversation>, Error> {
        #[derive(Deserialize)]
        struct ListedSession {
            id: String,
            updated: i64,
            directory: String,
        }
        let printed = self.run(&["session", "list", "--format", "json"])?.map(BufReader::new);
        // OpenCode prints nothing if there are no sessions.
        let sessions: Option<Vec<ListedSession>> = printed.and_then(|text| serde_json::from_reader(text).ok());
        let listed = |one: ListedSession| ListedConversation {
            id: one.id,
            modified: one.updated.saturating_mul(1_000_000),
            location: AbsPath::root().join(one.directory),
        };
        Ok(sessions.into_iter().flatten().map(listed).collect())
    }

    fn belongs_to(&self, listed: &ListedConversation, dir: &AbsPath) -> bool {
        listed.location == *dir
    }

    fn parts(&self, id: &str) -> Result<Vec<(RelPath, PartSource)>, Error> {
        let names = PARTS.map(|name| RelPath::new(name.as_bytes()).unwrap_or_default());
        Ok(names.into_iter().zip(self.export(id)?.into_iter().flatten()).collect())
    }

    fn target(&self, _: &str, name: &RelPath) -> Option<AbsPath> {
        PARTS.map(str::as_bytes).contains(&name.as_bytes()).then(|| self.scratch.join(name))
    }

    fn local_copies(&self, offer: &ConversationOffer) -> Result<Vec<Option<PartSource>>, Error> {
        if !offer.parts.iter().map(|part| part.name.as_bytes()).eq(PARTS.map(str::as_bytes)) {
            return Err(refusal(&offer.id, "it is no export of OpenCode's"));
        }
        DirBuilder::new().mode(0o700).create(&self.scratch).map_err(|error| io_error("make", &self.scratch, &error))?;
        self.scratch_created.set(true);
        Ok(vec![self.export(&offer.id)?.map(|[outline, _]| outline), None])
    }

    fn database(&self) -> Option<AbsPath> {
        Some(self.database.clone())
    }

    fn finish_import(&self, id: &str) -> Result<(), Error> {
        let [outline, export] = PARTS.map(|name| self.scratch.join(name));
        let checked = self.scratch.join("checked.json");
        let (found, unreadable) = (self.endpoint.temporary_file()?, |error| io_error("use", &self.scratch, &error));
        let (from, to) = (File::open(&export).map_err(unreadable)?, File::create(&checked).map_err(unreadable)?);
        rewrite(from, id, self.endpoint.is_host, [&found, &to])?;
        let digest = |file: File| jsonl::digest(&file, u64::MAX);
        if digest(found).map_err(unreadable)? != File::open(outline).and_then(digest).map_err(unreadable)? {
            return Err(refusal(id, "its messages are not those that were offered"));
        }
        self.run(&["import", &checked.to_string_lossy()]).map(drop)
    }
}
