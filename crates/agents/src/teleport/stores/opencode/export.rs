//! Validates and rewrites the output of `opencode export`, one message at a time.

use std::cell::Cell;
use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};

use boxhome_fs::{AbsPath, Error, ErrorCode, escape, now_nanos, text};
use serde::Deserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, json};

use crate::teleport::request::MAX_PARTS;
use crate::teleport::store::is_valid_id;

/// The fields of a session's `info` that are accepted from a box. Above all, `permission` rules are not.
const ALLOWED_INFO_KEYS: [&str; 13] = [
    "id",
    "slug",
    "projectID",
    "directory",
    "path",
    "title",
    "agent",
    "model",
    "version",
    "summary",
    "cost",
    "tokens",
    "time",
];
const MAX_MESSAGE_BYTES: u64 = 64 << 20;

/// What has to change in an export before this side imports it.
pub struct ImportEdits<'a> {
    pub is_from_a_box: bool,
    /// The sessions that a subagent's may name as its parent. It is empty for the conversation itself.
    pub parents: &'a [&'a str],
    /// The agent that the session is to continue with, in place of the one that it names.
    pub agent: Option<&'a str>,
    /// Where this side keeps the output of tools.
    pub output_dir: &'a AbsPath,
}

/// What an export says of its session.
#[derive(Debug, Default)]
pub struct ExportFacts {
    pub parent: Option<String>,
    pub directory: Option<String>,
    /// The sessions of the subagents that it started.
    pub children: Vec<String>,
    /// The names of the files that hold the output of its tools.
    pub outputs: Vec<String>,
}

pub fn is_output_name(name: &str) -> bool {
    name.strip_prefix("tool_").is_some_and(|id| id.len() <= 64 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

fn is_unfinished_answer(message: &Value) -> bool {
    message["info"]["role"] == "assistant" && message["info"]["time"]["completed"].is_null()
}

/// Edits the parts of a box's message that OpenCode would act on. `/undo` deletes the files that a patch names if it
/// lacks the snapshot, and a subtask with no answer is run by the agent that it names.
fn disarm(parts: &mut Vec<Value>) {
    parts.retain(|part| part["type"] != "patch");
    for part in parts.iter_mut().filter(|part| part["type"] == "subtask") {
        let (id, session, message, text) = (&part["id"], &part["sessionID"], &part["messageID"], &part["prompt"]);
        *part = json!({ "id": id, "sessionID": session, "messageID": message, "type": "text", "text": text });
    }
}

struct ExportRewriter<'a> {
    id: &'a str,
    edits: Option<&'a ImportEdits<'a>>,
    facts: ExportFacts,
    outline: BufWriter<&'a File>,
    export: BufWriter<&'a File>,
    /// The number of bytes read since the last message that was written.
    bytes: &'a Cell<u64>,
}

/// Writes the outline and the export of the session `id`. An answer that may still be being written is left out, with
/// the prompts that wait behind it, because an import never updates a message that it already has.
pub fn rewrite(
    from: File,
    id: &str,
    edits: Option<&ImportEdits<'_>>,
    [outline, export]: [&File; 2],
) -> Result<ExportFacts, Error> {
    let (bytes, [outline, export]) = (&Cell::new(0), [outline, export].map(BufWriter::new));
    let mut rewriter = ExportRewriter { id, edits, facts: ExportFacts::default(), outline, export, bytes };
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(MessageLimitReader { file: from, bytes }));
    let read = parser.deserialize_map(&mut rewriter).map_err(io::Error::from);
    let written = read.and_then(|()| rewriter.outline.flush()).and_then(|()| rewriter.export.flush());
    written.map(|()| rewriter.facts).map_err(|error| {
        let why = text::truncated(escape(text::error_reason(&error)));
        ErrorCode::Io
            .error(format!("cannot use OpenCode's export of {id}: {why}; see whether `opencode export {id}` works"))
    })
}

/// Fails once one message is too long to hold in memory.
struct MessageLimitReader<'a> {
    file: File,
    bytes: &'a Cell<u64>,
}

impl Read for MessageLimitReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.bytes.set(self.bytes.get() + length as u64);
        if self.bytes.get() > MAX_MESSAGE_BYTES {
            return Err(io::Error::other("a message has more than 64 MiB"));
        }
        Ok(length)
    }
}

impl ExportRewriter<'_> {
    /// Notes the session or the file that a tool call refers to, and gives the file this side's path.
    fn visit_tool_call(&mut self, part: &mut Value) {
        let metadata = &part["state"]["metadata"];
        self.facts.children.extend(
            metadata["sessionId"].as_str().filter(|id| part["tool"] == "task" && is_valid_id(id)).map(Into::into),
        );
        let Some(old) = metadata["outputPath"].as_str().map(String::from) else { return };
        let Some((_, name)) = old.rsplit_once("/tool-output/").filter(|(_, name)| is_output_name(name)) else { return };
        self.facts.outputs.push(name.into());
        if let Some(edits) = self.edits {
            let (new, state) = (edits.output_dir.join(name).to_string_lossy().into_owned(), &mut part["state"]);
            if let Some(Value::String(output)) = state.get_mut("output") {
                *output = output.replace(&old, &new);
            }
            state["metadata"]["outputPath"] = new.into();
        }
    }

    fn edit_info(&self, info: &mut Map<String, Value>, edits: &ImportEdits<'_>) -> Result<(), &'static str> {
        let parent = self.facts.parent.as_deref().filter(|parent| edits.parents.contains(parent));
        if parent.is_none() && !edits.parents.is_empty() {
            return Err("it is a subagent of another session");
        }
        info.retain(|key, _| !edits.is_from_a_box || ALLOWED_INFO_KEYS.contains(&&key[..]));
        info.extend(parent.map(|parent| ("parentID".into(), parent.into())));
        info.extend(edits.agent.map(|agent| ("agent".into(), agent.into())));
        // `--continue` takes the session that was updated last.
        if let Some(Value::Object(time)) = info.get_mut("time") {
            time.insert("updated".into(), (now_nanos() / 1_000_000).into());
        }
        Ok(())
    }

    fn write_message(&mut self, mut message: Value, is_first: bool) -> io::Result<()> {
        let (info, parts) = (&message["info"], message["parts"].as_array().map_or(&[][..], Vec::as_slice));
        let belongs_here = |part: &Value| part["sessionID"] == self.id && part["messageID"] == info["id"];
        if info["sessionID"] != self.id || !parts.iter().all(belongs_here) {
            return Err(io::Error::other("it has a message of another session"));
        }
        // An answer that was cut short may have stayed behind on one side, and must not make the two differ.
        if !is_unfinished_answer(&message) {
            writeln!(self.outline, "{}", json!({ "id": info["id"] }))?;
        }
        // The terminal interface continues with the agent of the last prompt.
        if let Some(agent) = self.edits.and_then(|edits| edits.agent).filter(|_| info["role"] == "user") {
            message["info"]["agent"] = agent.into();
        }
        if let Some(Value::Array(parts)) = message.get_mut("parts") {
            if self.edits.is_some_and(|edits| edits.is_from_a_box) {
                disarm(parts);
            }
            parts.iter_mut().for_each(|part| self.visit_tool_call(part));
        }
        if self.facts.children.len().max(self.facts.outputs.len()) > MAX_PARTS {
            return Err(io::Error::other(format!("it names more than {MAX_PARTS} subagents or files")));
        }
        write!(self.export, "{}{message}", if is_first { "" } else { "," })
    }
}

impl<'de> Visitor<'de> for &mut ExportRewriter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a session")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut info = Map::new();
        self.export.write_all(br#"{"messages":["#).map_err(de::Error::custom)?;
        while let Some(key) = fields.next_key::<String>()? {
            match &key[..] {
                "info" => info = fields.next_value()?,
                "messages" => fields.next_value_seed(&mut *self)?,
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        let text = |key| info.get(key).and_then(Value::as_str).map(String::from);
        (self.facts.parent, self.facts.directory) = (text("parentID"), text("directory"));
        if let Some(edits) = self.edits {
            self.edit_info(&mut info, edits).map_err(de::Error::custom)?;
        }
        if info.get("id").is_none_or(|id| id != self.id) {
            return Err(de::Error::custom("it is of another session"));
        }
        write!(self.export, r#"],"info":{}}}"#, Value::Object(info)).map_err(de::Error::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut messages: A) -> Result<(), A::Error> {
        let (mut held, mut is_first) = (Vec::new(), true);
        while let Some(message) = messages.next_element::<Value>()? {
            // A finished answer shows that no earlier one is still being written.
            let is_answer = message["info"]["role"] == "assistant";
            let is_settled = if is_answer { !is_unfinished_answer(&message) } else { held.is_empty() };
            held.push(message);
            if is_settled {
                self.bytes.set(0);
                for message in held.drain(..) {
                    self.write_message(message, std::mem::take(&mut is_first)).map_err(de::Error::custom)?;
                }
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut ExportRewriter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_seq(self)
    }
}
