//! Validates and rewrites the output of `opencode export`, one message at a time.

use std::cell::Cell;
use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};

use boxhome_fs::{Error, ErrorCode, escape, text};
use serde::Deserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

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

struct ExportRewriter<'a> {
    id: &'a str,
    is_from_a_box: bool,
    outline: BufWriter<&'a File>,
    export: BufWriter<&'a File>,
    /// The number of bytes read since the last message.
    bytes: &'a Cell<u64>,
}

/// Writes the outline and the export of the session `id`. A last message that is still being written is left out,
/// because an import never updates a message that it already has.
pub fn rewrite(from: File, id: &str, is_from_a_box: bool, [outline, export]: [&File; 2]) -> Result<(), Error> {
    let (bytes, [outline, export]) = (&Cell::new(0), [outline, export].map(BufWriter::new));
    let mut rewriter = ExportRewriter { id, is_from_a_box, outline, export, bytes };
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(MessageLimitReader { file: from, bytes }));
    let read = parser.deserialize_map(&mut rewriter).map_err(io::Error::from);
    let written = read.and_then(|()| rewriter.outline.flush()).and_then(|()| rewriter.export.flush());
    written.map_err(|error| {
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
    fn write_message(&mut self, message: &Value, is_first: bool) -> io::Result<()> {
        let (info, parts) = (&message["info"], message["parts"].as_array().map_or(&[][..], Vec::as_slice));
        let belongs_here = |part: &Value| part["sessionID"] == self.id && part["messageID"] == info["id"];
        if info["sessionID"] != self.id || !parts.iter().all(belongs_here) {
            return Err(io::Error::other("it has a message of another session"));
        }
        writeln!(self.outline, "{}", serde_json::json!({ "id": info["id"] }))?;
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
        info.retain(|key, _| !self.is_from_a_box || ALLOWED_INFO_KEYS.contains(&&key[..]));
        if info.get("id").is_none_or(|id| id != self.id) {
            return Err(de::Error::custom("it is of another session"));
        }
        write!(self.export, r#"],"info":{}}}"#, Value::Object(info)).map_err(de::Error::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut messages: A) -> Result<(), A::Error> {
        let (mut last, mut is_first) = (messages.next_element::<Value>()?, true);
        while let Some(message) = last {
            self.bytes.set(0);
            last = messages.next_element()?;
            let info = &message["info"];
            let is_unfinished = info["role"] == "assistant" && info["time"]["completed"].is_null();
            if last.is_some() || !is_unfinished {
                self.write_message(&message, std::mem::take(&mut is_first)).map_err(de::Error::custom)?;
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
