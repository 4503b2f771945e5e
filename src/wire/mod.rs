//! The protocol between boxhome processes. Each side begins with a greeting that has the version, and all else is
//! in frames of bounded size. Here are the jobs for a worker; [`errand`] has those for a box.

pub mod channel;
pub mod errand;
pub mod stream;
pub mod trip;
pub mod turns;
pub mod workspace;

use std::io::{self, Read};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::contract::Contract;
use crate::model::fault::Fault;
use crate::model::landing::{Landing, Rules};
use crate::model::trial::Confinement;

/// It changes with any type that is sent.
pub const VERSION: u8 = 3;
const GREETING: [u8; 8] = [b'b', b'o', b'x', b'h', b'o', b'm', b'e', VERSION];
pub const MOST_BYTES: usize = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    Examine(Examination),
    /// A stream follows, once the worker has said that it is ready.
    Receive(Delivery),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub contract: Contract,
    pub confinement: Confinement,
    pub landing: Landing,
    pub rules: Rules,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Examination {
    pub contract: Contract,
    pub confinement: Confinement,
    pub depth: Depth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Depth {
    /// Every check, with real operations.
    Full,
    /// Only whether the contract's own paths are writable. Nothing is written to find out.
    Paths,
    /// The same, and the trees below them.
    Trees,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Diagnosis {
    pub faults: Vec<Fault>,
    pub checked: u64,
    pub scanned: u64,
    pub ignored: u64,
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    Ok([&GREETING[..], &length(body.len(), MOST_BYTES)?.to_be_bytes(), &body].concat())
}

pub fn decode<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let mut size = [0; 4];
    expect_greeting(&mut from)?;
    from.read_exact(&mut size)?;
    let mut body = vec![0; length(u32::from_be_bytes(size) as usize, MOST_BYTES)? as usize];
    from.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

fn expect_greeting(mut from: impl Read) -> io::Result<()> {
    let mut greeting = [0; GREETING.len()];
    from.read_exact(&mut greeting)?;
    if greeting == GREETING { Ok(()) } else { Err(io::Error::other("the other side is not this version of boxhome")) }
}

fn length(size: usize, limit: usize) -> io::Result<u32> {
    let too_long = || io::Error::other(format!("a message of {size} bytes is past the limit of {limit}"));
    (size <= limit).then_some(size as u32).ok_or_else(too_long)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_foreign_or_oversized_frame_is_an_error() {
        let frame = encode(&"hello").unwrap();
        assert_eq!(decode::<String>(&frame[..]).unwrap(), "hello");
        assert!((0..frame.len()).all(|cut| decode::<String>(&frame[..cut]).is_err()));
        let says = |frame: &[u8], words| decode::<String>(frame).unwrap_err().to_string().contains(words);
        assert!(says(b"boxhome\x01\0\0\0\0", "version"));
        assert!(says(&[&GREETING[..], &[0xff; 4]].concat(), "limit"));
    }
}
