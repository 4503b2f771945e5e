//! The box's end of a pipe that is made of requests.
//!
//! A relay is a boxhome that stays in the box for one conversation. It starts the helper as any host would, feeds it
//! the numbered chunks that appear in a scratch folder, and stores its answers there. Each command that the host runs
//! is a short-lived caller with one [`Order`]. An order names its conversation and its chunks, so that carrying it out
//! twice changes nothing, and a request whose reply was lost can be made again.

#[cfg(target_os = "linux")]
mod caller;
#[cfg(target_os = "linux")]
mod mailbox;
#[cfg(target_os = "linux")]
mod resident;
pub mod scratch;
pub mod seal;

use std::io;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use boxhome_fs::text;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[cfg(target_os = "linux")]
pub use self::caller::serve;

/// The first argument of a caller, and of the relay. An order follows.
pub const ARGUMENT: &str = "--relay";
/// The first word of a caller's line.
pub const REPLY: &str = "reply";
/// A sealed chunk up to this size travels in a command line, or in its output, and costs no request of its own.
pub const MOST_INLINE_BYTES: usize = 48 << 10;
/// How long a relay waits for a host that has fallen silent.
pub const LIFETIME: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub conversation: u128,
    /// Whether a small answer may come in the reply.
    pub allows_inline: bool,
    pub step: Step,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    /// Starts the relay, unless that has been done.
    Open(Box<Opening>),
    /// The host has said `sent` chunks, the last of which may be here, and waits for the answer with this number.
    Wait {
        sent: u64,
        last: Option<Vec<u8>>,
        wanted: u64,
    },
    Close,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Opening {
    pub key: seal::PublicKey,
    /// The box's own user, where the provider was asked for root.
    pub login: Option<String>,
    /// It counts as the first chunk. One that is too long for a command line is sent as that.
    pub errand: Option<Vec<u8>>,
}

pub type Reply = Result<(Option<Hello>, News), Failure>;

/// What a relay says once its helper runs.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub key: seal::PublicKey,
    /// Which of [`scratch::PLACES`] has the scratch folder, and how many bytes were free there.
    pub place: usize,
    pub room: u64,
    /// What runs a caller: this boxhome, and the sudo that it was started through.
    pub program: String,
    pub sudo: Option<String>,
}

/// Of the answer that is wanted.
#[derive(Serialize, Deserialize)]
pub enum News {
    Nothing,
    Stored,
    Here(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
pub enum Failure {
    Full,
    /// The relay was killed, or has given up on the host.
    Ended,
    /// A chunk of the host's was cut or changed on its way.
    Damaged,
    Other(String),
}

/// What follows the bytes of a chunk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Then {
    More,
    /// The helper waits for the host.
    Turn,
    /// With the last words on the helper's standard error.
    End(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Other(text::reason(&error)),
        }
    }
}

/// A message as one word that every shell and API leaves alone. It ends with its own digest, which is the proof that
/// it is complete.
pub fn to_word(message: &impl Serialize) -> String {
    let bytes = postcard::to_stdvec(message).unwrap_or_default();
    format!("{}.{}", URL_SAFE_NO_PAD.encode(&bytes), blake3::hash(&bytes))
}

pub fn from_word<T: DeserializeOwned>(word: &[u8]) -> Option<T> {
    let (text, digest) = str::from_utf8(word).ok()?.trim_end().split_once('.')?;
    let bytes = URL_SAFE_NO_PAD.decode(text).ok().filter(|bytes| blake3::hash(bytes).to_hex().as_str() == digest)?;
    postcard::from_bytes(&bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_word_passes_for_the_whole() {
        let word = to_word(&vec![7_u8; 40]);
        assert_eq!(from_word(word.as_bytes()), Some(vec![7_u8; 40]));
        for cut in 1..word.len() {
            let (head, tail) = word.split_at(cut);
            for spoilt in [head, tail, &format!("{head}oops{tail}")] {
                assert_eq!(from_word::<Vec<u8>>(spoilt.as_bytes()), None, "{spoilt}");
            }
        }
    }
}
