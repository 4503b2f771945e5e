//! The protocol between boxhome processes: one request and one reply, each in a versioned frame of bounded size.

use std::io::{self, Read};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::contract::Contract;
use crate::model::fault::Fault;
use crate::model::trial::Confinement;

/// The last byte is the version. It changes with any type that is sent.
const GREETING: [u8; 8] = *b"boxhome\x02";
pub const MOST_BYTES: usize = 64 << 20;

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
    Ok([&GREETING[..], &length(body.len())?.to_be_bytes(), &body].concat())
}

pub fn decode<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let (mut greeting, mut size) = ([0; GREETING.len()], [0; 4]);
    from.read_exact(&mut greeting)?;
    if greeting != GREETING {
        return Err(io::Error::other("the other side is not this version of boxhome"));
    }
    from.read_exact(&mut size)?;
    let mut body = vec![0; length(u32::from_be_bytes(size) as usize)? as usize];
    from.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

fn length(size: usize) -> io::Result<u32> {
    let too_long = || io::Error::other(format!("a message of {size} bytes is past the limit of {MOST_BYTES}"));
    (size <= MOST_BYTES).then_some(size as u32).ok_or_else(too_long)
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
        assert!(says(b"boxhome\x02\xff\xff\xff\xff", "limit"));
    }
}
