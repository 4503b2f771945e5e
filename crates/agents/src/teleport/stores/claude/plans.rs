//! Claude Code keeps the plans of all projects in one directory, and a transcript names its own by a *slug*. A box that
//! chose the slug of another project's plan would have it overwritten here, and sent along with the next teleport.

use std::io;

use boxhome_fs::AbsPath;
use serde::Deserialize;

use crate::teleport::bytes::FileBytes;
use crate::teleport::listing::{ListedFile, list_files};
use crate::teleport::part::name_as_text;
use crate::teleport::records;
use crate::teleport::request::ConversationOffer;
use crate::teleport::store::is_valid_id;

/// The start of the name of each part that is a plan.
pub const PART_PREFIX: &str = "plans/";

pub fn slug_of(transcript: &AbsPath) -> Option<String> {
    #[derive(Deserialize)]
    struct SlugRecord {
        slug: String,
    }
    let record: SlugRecord = records::last_record_with(&FileBytes::open(transcript).ok()?, r#""slug":"#)?;
    Some(record.slug).filter(|slug| is_valid_id(slug))
}

/// Whether `file` is the plan with this slug, or the plan of one of its subagents.
pub fn is_plan_of(slug: &str, file: &str) -> bool {
    let rest = file.strip_suffix(".md").filter(|stem| is_valid_id(stem)).and_then(|stem| stem.strip_prefix(slug));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("-agent-"))
}

/// Fails if one of the `slugs` that a box has written names a plan in `dir` that is not the project's. A plan that the
/// box offers with the same content is no secret to it.
pub fn check(
    dir: &AbsPath,
    offer: &ConversationOffer,
    slugs: &[String],
    is_projects: impl Fn(&str) -> bool,
) -> io::Result<()> {
    // The file system may fold case.
    let is_named =
        |file: &ListedFile| slugs.iter().any(|slug| is_plan_of(&slug.to_lowercase(), &file.file_name().to_lowercase()));
    let is_offered = |file: &ListedFile| {
        let name = format!("{PART_PREFIX}{}", file.file_name());
        let digest = FileBytes::open(&file.path).and_then(|bytes| bytes.digest()).ok();
        offer.parts.iter().any(|part| name_as_text(&part.name) == name && Some(part.digest) == digest)
    };
    let mut named = list_files(dir, 0).into_iter().filter(is_named);
    let Some(other) = named.find(|file| !is_offered(file) && !is_projects(file.file_name())) else { return Ok(()) };
    Err(io::Error::other(format!(
        "it names the plan {}, which no conversation of this project has; move that away, and run this again",
        other.path
    )))
}
