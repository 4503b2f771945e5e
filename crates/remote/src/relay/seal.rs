//! Compresses and encrypts chunks, with a key that the host and the relay agree on for one session.
//!
//! Chunks pass through command lines, a provider's logs and a file API that acts as the agent. File contents must not
//! be visible in any of those, and the agent must not be able to pose as the host to a root helper.

use std::io;

use boxhome_protocol::turns::PIECE_BYTES;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::agreement::{self, EphemeralPrivateKey, UnparsedPublicKey, X25519};
use ring::error::Unspecified;
use ring::rand::{self, SystemRandom};

use super::Then;
use super::scratch::CHUNK_BYTES;

/// A chunk may exceed its size by the piece that fills it.
const MOST_PLAIN_BYTES: usize = CHUNK_BYTES + PIECE_BYTES;
pub const MOST_SEALED_BYTES: usize = MOST_PLAIN_BYTES + PIECE_BYTES;

pub type PublicKey = [u8; 32];

#[derive(Clone, Copy)]
pub enum Speaker {
    Host,
    Relay,
}

pub struct Secret(EphemeralPrivateKey);

pub struct Seal {
    key: LessSafeKey,
    naming: [u8; 32],
}

fn failed(_: Unspecified) -> io::Error {
    io::Error::other("no key could be made or agreed on")
}

/// Returns a cryptographically random number.
pub fn random() -> io::Result<u128> {
    Ok(u128::from_le_bytes(rand::generate(&SystemRandom::new()).map_err(failed)?.expose()))
}

impl Secret {
    pub fn new() -> io::Result<(Self, PublicKey)> {
        let secret = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new()).map_err(failed)?;
        let public = secret.compute_public_key().map_err(failed)?.as_ref().try_into().map_err(io::Error::other)?;
        Ok((Self(secret), public))
    }

    pub fn agree(self, theirs: &PublicKey) -> io::Result<Seal> {
        let derive = |shared: &[u8]| ["boxhome chunks", "boxhome names"].map(|end| blake3::derive_key(end, shared));
        let [key, naming] =
            agreement::agree_ephemeral(self.0, &UnparsedPublicKey::new(&X25519, theirs), derive).map_err(failed)?;
        Ok(Seal { key: LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &key).map_err(failed)?), naming })
    }
}

/// The nonce for a chunk. It is unique because each side encrypts each chunk number only once.
fn nonce(speaker: Speaker, number: u64) -> Nonce {
    let mut nonce = [speaker as u8; 12];
    nonce[4..].copy_from_slice(&number.to_be_bytes());
    Nonce::assume_unique_for_key(nonce)
}

impl Seal {
    /// The file name for one of the host's chunks. A file API follows symlinks, so the agent must not be able to
    /// predict it.
    pub fn name(&self, number: u64) -> String {
        blake3::keyed_hash(&self.naming, &number.to_be_bytes()).to_hex()[..32].into()
    }

    /// Encrypts a chunk. The result begins with its own size, so a reader can tell when the file API has stored it all.
    pub fn close(&self, speaker: Speaker, number: u64, then: &Then, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut sealed = postcard::to_extend(then, vec![0; 4]).map_err(io::Error::other)?;
        sealed.reserve(zstd::zstd_safe::compress_bound(bytes.len()) + CHACHA20_POLY1305.tag_len());
        let mut tail = io::Cursor::new(&mut sealed);
        tail.set_position(tail.get_ref().len() as u64);
        zstd::bulk::Compressor::new(1)?.compress_to_buffer(bytes, &mut tail)?;
        let tag = self.key.seal_in_place_separate_tag(nonce(speaker, number), Aad::empty(), &mut sealed[4..]);
        sealed.extend(tag.map_err(failed)?.as_ref());
        let size = sealed.len() as u32;
        sealed[..4].copy_from_slice(&size.to_be_bytes());
        Ok(sealed)
    }

    /// Decrypts a chunk. Returns `None` unless it is intact, and has this sender and number.
    pub fn open(&self, speaker: Speaker, number: u64, mut sealed: Vec<u8>) -> Option<(Then, Vec<u8>)> {
        let plain = self.key.open_in_place(nonce(speaker, number), Aad::empty(), sealed.get_mut(4..)?).ok()?;
        let (then, packed) = postcard::take_from_bytes(plain).ok()?;
        Some((then, zstd::bulk::decompress(packed, MOST_PLAIN_BYTES).ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_chunk_opens_and_only_in_its_place() {
        let ((host, host_key), (relay, relay_key)) = (Secret::new().unwrap(), Secret::new().unwrap());
        let (host, relay) = (host.agree(&relay_key).unwrap(), relay.agree(&host_key).unwrap());
        let sealed = host.close(Speaker::Host, 3, &Then::Turn, b"secret").unwrap();
        assert_eq!(relay.open(Speaker::Host, 3, sealed.clone()), Some((Then::Turn, b"secret".into())));
        assert_eq!(
            (host.name(3), u32::from_be_bytes(sealed[..4].try_into().unwrap())),
            (relay.name(3), sealed.len() as u32)
        );
        assert!(!sealed.windows(6).any(|part| part == b"secret"));
        assert!(
            relay.open(Speaker::Host, 4, sealed.clone()).or(relay.open(Speaker::Relay, 3, sealed.clone())).is_none()
        );
        assert!((0..sealed.len()).all(|cut| relay.open(Speaker::Host, 3, sealed[..cut].into()).is_none()));
        let bomb = host.close(Speaker::Host, 4, &Then::More, &vec![0; MOST_PLAIN_BYTES + 1]).unwrap();
        assert!(relay.open(Speaker::Host, 4, bomb).is_none());
    }
}
