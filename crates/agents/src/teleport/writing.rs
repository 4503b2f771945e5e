//! Writes one file of an agent's, which appears under its name only when it is whole.

use std::io::Read;

use boxhome_copy::{CopyResult, Endpoint, Entry, EntryKind, EntryName, Sink, SourceKind, into_error};
use boxhome_fs::{AbsPath, Error, RelPath, Stamp, now_nanos};

use super::bytes::ReaderContent;

pub fn file_entry(index: usize, size: u64, mtime: i64) -> Entry {
    let name = EntryName { source: index, path: RelPath::default() };
    Entry { name, kind: EntryKind::File { size, ctime: 0 }, stamp: Stamp { mode: 0o600, mtime } }
}

/// The counts of the result are zero, since the caller knows better what to count.
pub fn write_file(
    endpoint: &Endpoint<'_>,
    path: &AbsPath,
    entry: &Entry,
    content: &mut ReaderContent<'_>,
) -> CopyResult {
    let plan = endpoint.plan(path, SourceKind::File).map_err(CopyResult::from);
    match plan.and_then(|plan| endpoint.open(&plan)) {
        Ok(mut writer) => {
            let flow = writer.put(entry, content);
            CopyResult::finish_stream(&mut writer, flow, Vec::new()).discarded()
        }
        Err(result) => result,
    }
}

/// Writes a file that is no part of a conversation, but is needed beside one.
pub fn write_extra(endpoint: &Endpoint<'_>, path: &AbsPath, size: u64, mut from: impl Read) -> Result<(), Error> {
    let entry = file_entry(0, size, now_nanos());
    let result = write_file(endpoint, path, &entry, &mut ReaderContent::new(&mut from, path, &|| true));
    if result.is_success() { Ok(()) } else { Err(into_error(result)) }
}

pub fn write_text(endpoint: &Endpoint<'_>, path: &AbsPath, text: &str) -> Result<(), Error> {
    write_extra(endpoint, path, text.len() as u64, text.as_bytes())
}
