//! Disarms the checkpoints that a box has recorded for `/rewind`.
//!
//! They name files by any path. With each later prompt, Claude Code copies every such file into `file-history/`, from
//! where the next teleport would send it to a box, and `/rewind` overwrites them with the box's backups.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::teleport::mask::MaskRule;
use crate::teleport::records::word_pattern;

pub static CHECKPOINTS: MaskRule = MaskRule {
    candidates: LazyLock::new(|| word_pattern("file-history-(?:snapshot|delta)")),
    applies_to: names_a_file,
    word: br#""file-history-"#,
    replacement: br#""file_history_"#,
    holds_in_box: false,
    refusal: "one of its checkpoints could name any file here; continue it in the box",
};

fn names_a_file(record: &Value) -> bool {
    record["type"] == "file-history-delta"
        || (record["type"] == "file-history-snapshot" && record["snapshot"]["trackedFileBackups"] != json!({}))
}
