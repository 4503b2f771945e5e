//! Finds the session ids and the slugs that the records of a transcript name.
//!
//! Claude Code looks a conversation's permission mode up by the session id of its last message, which need not be the
//! one in the file's name.

use std::io;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::pattern::{Regex, pattern};
use crate::teleport::bytes::FileBytes;
use crate::teleport::records::{self, word_pattern};
use crate::teleport::store::is_valid_id;

const MAX_NAMES: usize = 100;
const WINDOW_BYTES: u64 = 1 << 20;
/// It exceeds the length of any match of `KEY_AND_NAME`.
const OVERLAP_BYTES: u64 = 256;
static KEY: LazyLock<Regex> = LazyLock::new(|| word_pattern("sessionId|slug"));
static KEY_AND_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"[^\\](?:"(sessionId|slug)"(?::"([\w-]{1,128})")?|\\u00[4-7])"#));

#[derive(Default)]
pub struct RecordedNames {
    pub sessions: Vec<String>,
    pub slugs: Vec<String>,
    /// Whether the lists may lack a name.
    pub is_incomplete: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NamingRecord {
    session_id: Option<String>,
    slug: Option<String>,
}

impl RecordedNames {
    pub fn of(transcript: &FileBytes) -> io::Result<Self> {
        let mut names = Self::default();
        records::scan(transcript, &KEY, |record| match record.line.and_then(records::parse) {
            Some(NamingRecord { session_id, slug }) => {
                session_id.iter().for_each(|id| names.add(true, id));
                slug.iter().for_each(|slug| names.add(false, slug));
            }
            None => {
                let text = transcript.slice(record.offset, record.offset + record.length);
                names.is_incomplete |= names.search(&text).is_err();
            }
        })?;
        Ok(names)
    }

    fn add(&mut self, is_session: bool, name: &str) {
        let list = if is_session { &mut self.sessions } else { &mut self.slugs };
        if list.iter().any(|known| known == name) {
            return;
        }
        if is_valid_id(name) && list.len() < MAX_NAMES {
            list.push(name.into());
        } else {
            self.is_incomplete = true;
        }
    }

    /// Takes the names at any depth of a record that is torn or too long to hold, since Claude Code may still read it.
    fn search(&mut self, record: &FileBytes) -> io::Result<()> {
        for start in (0..record.length()).step_by(WINDOW_BYTES as usize) {
            let window = record.slice(start, start + WINDOW_BYTES + OVERLAP_BYTES).to_vec()?;
            let matches = KEY_AND_NAME.captures_iter(&window);
            for found in matches.filter(|found| found.get(0).is_some_and(|all| all.start() < WINDOW_BYTES as usize)) {
                match found.get(2) {
                    Some(name) => self.add(&found[1] == b"sessionId", &String::from_utf8_lossy(name.as_bytes())),
                    None => self.is_incomplete = true,
                }
            }
        }
        Ok(())
    }
}
