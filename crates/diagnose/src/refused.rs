//! A refused system call, as a report names it.

use serde::{Deserialize, Serialize};

/// The refused call that a `Finding` explains. Of several with one cause, it is the most informative.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Refused {
    /// The name of the process, as `ps` shows it, escaped.
    pub program: String,
    /// The system call, without its variants: `mkdir` stands for `mkdirat` too.
    pub operation: String,
    /// The error's name, such as `EACCES`. `None` where the program refused by a rule of its own.
    pub errno: Option<String>,
    /// How many refusals had this cause.
    pub count: u64,
}

impl Refused {
    /// Describes the call in a form such as "(mkdir: EACCES, and 2 more like it)".
    #[doc(hidden)]
    pub fn short_description(&self) -> String {
        let more = if self.count > 1 { format!(", and {} more like it", self.count - 1) } else { String::new() };
        format!("({}: {}{more})", self.operation, self.errno.as_deref().unwrap_or_default())
    }
}
