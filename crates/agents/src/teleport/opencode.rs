//! OpenCode's conversations. It keeps them all in one database along with its credentials, so they are moved with
//! `opencode export` and `opencode import`.
//!
//! An import reorders keys and adds to what is already there. Two copies are therefore compared by their outlines,
//! which have one line with the id of each message.

use std::cell::OnceCell;
use std::fs::{self, DirBuilder, File};
use std::io::{BufReader, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::process::Stdio;

use boxhome_copy::{Endpoint, io_error};
use boxhome_fs::{AbsPath, Error, ErrorCode, RelPath, sanitize, staged, text};
use serde::Deserialize;

use super::export::rewrite;
use super::jsonl::{self, PartSource};
use super::request::ConversationOffer;
use super::{ConversationStore, ListedConversation};
use crate::profile_path::profile_path;

const OUTLINE: &str = "outline.jsonl";
const EXPORT: &str = "export.json";

pub struct OpenCodeStore<'a> {
    endpoint: &'a Endpoint<'a>,
    dir: AbsPath,
    /// The directory where an export waits to be imported. It is created when first needed.
    scratch: AbsPath,
    scratch_created: OnceCell<()>,
}

impl<'a> OpenCodeStore<'a> {
    pub fn open(endpoint: &'a Endpoint<'a>, dir: &AbsPath) -> Self {
        Self {
            endpoint,
            dir: dir.clone(),
            scratch: endpoint.contract.temporary.join(staged::temporary_name()),
            scratch_created: OnceCell::new(),
        }
    }

    /// Runs `opencode` and returns its output, or `None` if it knows no such session. The output goes to a file,
    /// because OpenCode can truncate what it writes to a pipe.
    fn run(&self, arguments: &[&str]) -> Result<Option<File>, Error> {
        let side = if self.endpoint.is_host { "here" } else { "in the box" };
        let missing = || {
            ErrorCode::Io
                .error(format!("opencode is not on PATH {side}, and only it can move its conversations; install it"))
        };
        let (mut command, mut file) =
            (self.endpoint.command("opencode").ok_or_else(missing)?, self.endpoint.temporary_file()?);
        // Disable the directory's own plugins and settings, which may have come from a box.
        command
            .args(arguments)
            .env("OPENCODE_PURE", "1")
            .env("OPENCODE_DISABLE_PROJECT_CONFIG", "1")
            .env("NO_COLOR", "1");
        let dir = if self.dir.is_dir() { &self.dir } else { &self.endpoint.contract.temporary };
        command.current_dir(dir).env("PWD", dir.as_os_str()).stdin(Stdio::null());
        let output = file
            .try_clone()
            .and_then(|output| command.stdout(output).output())
            .and_then(|output| file.rewind().map(|()| output));
        let said = match &output {
            Ok(output) if output.status.success() => return Ok(Some(file)),
            Ok(output) => String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" "),
            Err(error) => text::error_reason(error),
        };
        if arguments[0] == "export" && said.contains("not found") {
            return Ok(None);
        }
        let mut said = text::truncated(said);
        sanitize(&mut said);
        Err(ErrorCode::Io.error(format!(
            "`opencode {}` failed {side}: {said}; run `boxhome doctor --profile opencode`",
            arguments[0]
        )))
    }

    /// Returns a session's outline, and its export up to the last finished message.
    fn export(&self, id: &str) -> Result<Option<[File; 2]>, Error> {
        let Some(printed) = id.starts_with("ses").then(|| self.run(&["export", id])).transpose()?.flatten() else {
            return Ok(None);
        };
        let files = [self.endpoint.temporary_file()?, self.endpoint.temporary_file()?];
        rewrite(printed, id, false, [&files[0], &files[1]]).map(|()| Some(files))
    }

    fn database(&self) -> AbsPath {
        profile_path(self.endpoint, "opencode", "{data}/opencode.db").unwrap_or_else(|_| self.dir.clone())
    }
}

impl Drop for OpenCodeStore<'_> {
    fn drop(&mut self) {
        if self.scratch_created.get().is_some() {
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
        let listed: Vec<ListedSession> =
            printed.and_then(|text| serde_json::from_reader(text).ok()).unwrap_or_default();
        let known = |one: ListedSession| ListedConversation {
            id: one.id,
            modified: one.updated.saturating_mul(1_000_000),
            location: AbsPath::root().join(one.directory),
        };
        Ok(listed.into_iter().map(known).collect())
    }

    fn belongs_to(&self, known: &ListedConversation, dir: &AbsPath) -> bool {
        known.location == *dir
    }

    fn parts(&self, id: &str) -> Result<Vec<(RelPath, PartSource)>, Error> {
        let part = |(name, file): (&str, File)| {
            (
                RelPath::new(name.as_bytes()).unwrap_or_default(),
                PartSource { path: self.database(), generated: Some(file) },
            )
        };
        Ok([OUTLINE, EXPORT].into_iter().zip(self.export(id)?.into_iter().flatten()).map(part).collect())
    }

    fn target(&self, _: &str, name: &RelPath) -> Option<AbsPath> {
        [OUTLINE, EXPORT]
            .into_iter()
            .find(|ours| ours.as_bytes() == name.as_bytes())
            .map(|name| self.scratch.join(name))
    }

    fn local_copies(&self, offer: &ConversationOffer) -> Result<Vec<Option<PartSource>>, Error> {
        if !offer.parts.iter().map(|part| part.name.as_bytes()).eq([OUTLINE, EXPORT].map(str::as_bytes)) {
            return Err(ErrorCode::Refused
                .error(format!("refusing the conversation {}: it is no export of OpenCode's", offer.id)));
        }
        DirBuilder::new().mode(0o700).create(&self.scratch).map_err(|error| io_error("make", &self.scratch, &error))?;
        self.scratch_created.get_or_init(|| ());
        let outline =
            self.export(&offer.id)?.map(|[outline, _]| PartSource { path: self.database(), generated: Some(outline) });
        Ok(vec![outline, None])
    }

    fn depends_on_first_part(&self) -> bool {
        true
    }

    fn is_transcript(&self, _: &str, name: &RelPath) -> bool {
        jsonl::is_jsonl(name)
    }

    fn display_path(&self, _: &AbsPath) -> AbsPath {
        self.database()
    }

    fn finish_import(&self, id: &str) -> Result<(), Error> {
        let [outline, export, checked] = [OUTLINE, EXPORT, "checked.json"].map(|name| self.scratch.join(name));
        let (found, unreadable) = (self.endpoint.temporary_file()?, |error| io_error("use", &self.scratch, &error));
        let (from, to) = (File::open(&export).map_err(unreadable)?, File::create(&checked).map_err(unreadable)?);
        rewrite(from, id, self.endpoint.is_host, [&found, &to])?;
        let whole = |file: &File| jsonl::digest(file, u64::MAX);
        if whole(&found).map_err(unreadable)?
            != File::open(outline).and_then(|file| whole(&file)).map_err(unreadable)?
        {
            return Err(ErrorCode::Refused
                .error(format!("refusing the conversation {id}: its messages are not those that were offered")));
        }
        self.run(&["import", &checked.to_string_lossy()]).map(drop)
    }
}
