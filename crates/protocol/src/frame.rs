//! The greeting, which carries the version, and the frame around each message.

use std::io::{self, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// It changes with any type that is sent.
pub const VERSION: u8 = 3;

pub const GREETING: [u8; 8] = [b'b', b'o', b'x', b'h', b'o', b'm', b'e', VERSION];

pub const MAX_BYTES: usize = 64 << 20;

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    Ok([&GREETING[..], &length(body.len(), MAX_BYTES)?.to_be_bytes(), &body].concat())
}

/// One frame: its length, the message, and then `tail` as it is.
pub fn build(message: &impl Serialize, tail: &[u8]) -> io::Result<Vec<u8>> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    Ok([&length(body.len() + tail.len(), MAX_BYTES)?.to_be_bytes()[..], &body, tail].concat())
}

pub fn decode<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let mut size = [0; 4];
    expect_greeting(&mut from)?;
    from.read_exact(&mut size)?;
    let mut body = vec![0; length(u32::from_be_bytes(size) as usize, MAX_BYTES)? as usize];
    from.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

pub fn expect_greeting(mut from: impl Read) -> io::Result<()> {
    let mut greeting = [0; GREETING.len()];
    from.read_exact(&mut greeting)?;
    if greeting == GREETING { Ok(()) } else { Err(io::Error::other("the other side is not this version of boxhome")) }
}

pub fn length(size: usize, limit: usize) -> io::Result<u32> {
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
