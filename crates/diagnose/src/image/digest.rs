//! SHA-256 digests, by which an image names its parts.

use std::fmt;
use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use boxhome_fs::{escape, text};
// Without the SHA instructions, ring hashes faster than sha2, and hashing is most of an audit.
use ring::digest::{self, Context, SHA256};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlobDigest(String);

impl BlobDigest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::from_bytes(digest::digest(&SHA256, bytes).as_ref())
    }

    fn from_bytes(sum: &[u8]) -> Self {
        Self(sum.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    pub fn from_hex(hex: &str) -> Option<Self> {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        (hex.len() == 64 && hex.bytes().all(is_digit)).then(|| Self(hex.into()))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        text.strip_prefix("sha256:").and_then(Self::from_hex).ok_or_else(|| {
            format!("`{}` is not a sha256 digest, the only kind that boxhome reads", text::truncated(escape(text)))
        })
    }

    pub fn hex(&self) -> &str {
        &self.0
    }

    /// Fails if `expected` is set and differs. `whose` completes "… digest is" in the message.
    pub fn verify(&self, whose: &str, expected: Option<&Self>) -> Result<(), String> {
        let Some(expected) = expected.filter(|&expected| expected != self) else { return Ok(()) };
        let advice = "it is corrupt or was changed, so save the image again";
        Err(format!("{whose} digest is {self}, where the image says {expected}; {advice}"))
    }
}

impl fmt::Display for BlobDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

/// Hashes the bytes that are read through it. Hashing takes as long as decompressing, so it runs on its own thread.
pub struct DigestReader<R> {
    from: R,
    chunks: SyncSender<Vec<u8>>,
    /// Hashed buffers, for reuse. Freeing them would return their pages to the kernel, only to be faulted in again.
    spare: Receiver<Vec<u8>>,
    hasher: JoinHandle<BlobDigest>,
}

impl<R: Read> DigestReader<R> {
    pub fn new(from: R) -> io::Result<Self> {
        let (chunks, sent) = mpsc::sync_channel::<Vec<u8>>(8);
        let (done, spare) = mpsc::channel();
        let hash = move || {
            let mut context = Context::new(&SHA256);
            for chunk in sent {
                context.update(&chunk);
                let _ = done.send(chunk);
            }
            BlobDigest::from_bytes(context.finish().as_ref())
        };
        Ok(Self { from, chunks, spare, hasher: thread::Builder::new().spawn(hash)? })
    }

    /// Reads the rest of the input, and returns the digest of all of it.
    pub fn finish(mut self) -> io::Result<BlobDigest> {
        io::copy(&mut self, &mut io::sink())?;
        drop(self.chunks);
        self.hasher.join().map_err(|_| io::Error::other("hashing it failed"))
    }
}

impl<R: Read> Read for DigestReader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.from.read(into)?;
        let mut chunk = self.spare.try_recv().unwrap_or_default();
        into[..length].clone_into(&mut chunk);
        self.chunks.send(chunk).map_err(io::Error::other)?;
        Ok(length)
    }
}
