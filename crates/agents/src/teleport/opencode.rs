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

use boxhome_copy::{Site, cannot};
use boxhome_fs::{AbsPath, Error, ErrorCode, RelPath, defuse, staged, text};
use serde::Deserialize;

use super::export::rewrite;
use super::records::{self, Source};
use super::request::Offer;
use super::{Known, Store};
use crate::profile_path::profile_path;

const OUTLINE: &str = "outline.jsonl";
const EXPORT: &str = "export.json";

pub struct Sessions<'a> {
    site: &'a Site<'a>,
    folder: AbsPath,
    /// The directory where an export waits to be imported. It is created when first needed.
    scratch: AbsPath,
    is_made: OnceCell<()>,
}

impl<'a> Sessions<'a> {
    pub fn open(site: &'a Site<'a>, folder: &AbsPath) -> Self {
        Self {
            site,
            folder: folder.clone(),
            scratch: site.contract.temporary.join(staged::temporary_name()),
            is_made: OnceCell::new(),
        }
    }

    /// Runs `opencode` and returns its output, or `None` if it knows no such session. The output goes to a file,
    /// because OpenCode can truncate what it writes to a pipe.
    fn run(&self, arguments: &[&str]) -> Result<Option<File>, Error> {
        let side = if self.site.is_host { "here" } else { "in the box" };
        let missing = || {
            ErrorCode::Io
                .because(format!("opencode is not on PATH {side}, and only it can move its conversations; install it"))
        };
        let (mut command, mut file) = (self.site.command("opencode").ok_or_else(missing)?, self.site.temporary_file()?);
        // Disable the directory's own plugins and settings, which may have come from a box.
        command
            .args(arguments)
            .env("OPENCODE_PURE", "1")
            .env("OPENCODE_DISABLE_PROJECT_CONFIG", "1")
            .env("NO_COLOR", "1");
        let folder = if self.folder.is_dir() { &self.folder } else { &self.site.contract.temporary };
        command.current_dir(folder).env("PWD", folder.as_os_str()).stdin(Stdio::null());
        let ran = file
            .try_clone()
            .and_then(|output| command.stdout(output).output())
            .and_then(|ran| file.rewind().map(|()| ran));
        let said = match &ran {
            Ok(ran) if ran.status.success() => return Ok(Some(file)),
            Ok(ran) => String::from_utf8_lossy(&ran.stderr).split_whitespace().collect::<Vec<_>>().join(" "),
            Err(error) => text::reason(error),
        };
        if arguments[0] == "export" && said.contains("not found") {
            return Ok(None);
        }
        let mut said = text::shortened(said);
        defuse(&mut said);
        Err(ErrorCode::Io.because(format!(
            "`opencode {}` failed {side}: {said}; run `boxhome doctor --profile opencode`",
            arguments[0]
        )))
    }

    /// Returns a session's outline, and its export up to the last finished message.
    fn export(&self, id: &str) -> Result<Option<[File; 2]>, Error> {
        let Some(printed) = id.starts_with("ses").then(|| self.run(&["export", id])).transpose()?.flatten() else {
            return Ok(None);
        };
        let files = [self.site.temporary_file()?, self.site.temporary_file()?];
        rewrite(printed, id, false, [&files[0], &files[1]]).map(|()| Some(files))
    }

    fn database(&self) -> AbsPath {
        profile_path(self.site, "opencode", "{data}/opencode.db").unwrap_or_else(|_| self.folder.clone())
    }
}

impl Drop for Sessions<'_> {
    fn drop(&mut self) {
        if self.is_made.get().is_some() {
            // A leftover is harmless: it is private, and in the temporary directory.
            let _ = fs::remove_dir_all(&self.scratch);
        }
    }
}

impl Store for Sessions<'_> {
    fn list(&self) -> Result<Vec<Known>, Error> {
        #[derive(Deserialize)]
        struct Listed {
            id: String,
            updated: i64,
            directory: String,
        }
        let printed = self.run(&["session", "list", "--format", "json"])?.map(BufReader::new);
        // OpenCode prints nothing if there are no sessions.
        let listed: Vec<Listed> = printed.and_then(|text| serde_json::from_reader(text).ok()).unwrap_or_default();
        let known = |one: Listed| Known {
            id: one.id,
            modified: one.updated.saturating_mul(1_000_000),
            place: AbsPath::root().join(one.directory),
        };
        Ok(listed.into_iter().map(known).collect())
    }

    fn is_of(&self, known: &Known, folder: &AbsPath) -> bool {
        known.place == *folder
    }

    fn parts(&self, id: &str) -> Result<Vec<(RelPath, Source)>, Error> {
        let part = |(name, file): (&str, File)| {
            (RelPath::new(name.as_bytes()).unwrap_or_default(), Source { path: self.database(), made: Some(file) })
        };
        Ok([OUTLINE, EXPORT].into_iter().zip(self.export(id)?.into_iter().flatten()).map(part).collect())
    }

    fn target(&self, _: &str, name: &RelPath) -> Option<AbsPath> {
        [OUTLINE, EXPORT]
            .into_iter()
            .find(|ours| ours.as_bytes() == name.as_bytes())
            .map(|name| self.scratch.join(name))
    }

    fn copies(&self, offer: &Offer) -> Result<Vec<Option<Source>>, Error> {
        if !offer.parts.iter().map(|part| part.name.as_bytes()).eq([OUTLINE, EXPORT].map(str::as_bytes)) {
            return Err(ErrorCode::Refused
                .because(format!("refusing the conversation {}: it is no export of OpenCode's", offer.id)));
        }
        DirBuilder::new().mode(0o700).create(&self.scratch).map_err(|error| cannot("make", &self.scratch, &error))?;
        self.is_made.get_or_init(|| ());
        let outline = self.export(&offer.id)?.map(|[outline, _]| Source { path: self.database(), made: Some(outline) });
        Ok(vec![outline, None])
    }

    fn hangs_on_first(&self) -> bool {
        true
    }

    fn is_main(&self, _: &str, name: &RelPath) -> bool {
        records::has_records(name)
    }

    fn shown(&self, _: &AbsPath) -> AbsPath {
        self.database()
    }

    fn complete(&self, id: &str) -> Result<(), Error> {
        let [outline, export, checked] = [OUTLINE, EXPORT, "checked.json"].map(|name| self.scratch.join(name));
        let (found, unreadable) = (self.site.temporary_file()?, |error| cannot("use", &self.scratch, &error));
        let (from, to) = (File::open(&export).map_err(unreadable)?, File::create(&checked).map_err(unreadable)?);
        rewrite(from, id, self.site.is_host, [&found, &to])?;
        let whole = |file: &File| records::digest(file, u64::MAX);
        if whole(&found).map_err(unreadable)?
            != File::open(outline).and_then(|file| whole(&file)).map_err(unreadable)?
        {
            return Err(ErrorCode::Refused
                .because(format!("refusing the conversation {id}: its messages are not those that were offered")));
        }
        self.run(&["import", &checked.to_string_lossy()]).map(drop)
    }
}
