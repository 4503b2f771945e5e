//! SHA-256 digests, by which an image names its parts.

use std::fmt;
use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

// Without the SHA instructions, ring hashes faster than sha2, and hashing is most of an audit.
use ring::digest::{self, Context, SHA256};

use boxhome_fs::{escape, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digest(String);

impl Digest {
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
            format!("`{}` is not a sha256 digest, the only kind that boxhome reads", text::shortened(escape(text)))
        })
    }

    pub fn hex(&self) -> &str {
        &self.0
    }

    /// Fails if `expected` is set and differs. `whose` completes "… digest is" in the message.
    pub fn expect(&self, whose: &str, wanted: Option<&Self>) -> Result<(), String> {
        match wanted.filter(|&wanted| wanted != self) {
            Some(wanted) => Err(format!(
                "{whose} digest is {self}, where the image says {wanted}; it is corrupt or was changed, so save the \
                 image again"
            )),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

/// Hashes the bytes that are read through it. Hashing takes as long as decompressing, so it runs on its own thread.
pub struct Hashing<R> {
    from: R,
    pieces: SyncSender<Vec<u8>>,
    /// Hashed buffers, for reuse. Freeing them would return their pages to the kernel, only to be faulted in again.
    spare: Receiver<Vec<u8>>,
    hasher: JoinHandle<Digest>,
}

impl<R: Read> Hashing<R> {
    pub fn new(from: R) -> io::Result<Self> {
        let (pieces, sent) = mpsc::sync_channel::<Vec<u8>>(8);
        let (done, spare) = mpsc::channel();
        let hash = move || {
            let mut context = Context::new(&SHA256);
            for piece in sent {
                context.update(&piece);
                let _ = done.send(piece);
            }
            Digest::from_bytes(context.finish().as_ref())
        };
        Ok(Self { from, pieces, spare, hasher: thread::Builder::new().spawn(hash)? })
    }

    /// Reads the rest of the input, and returns the digest of all of it.
    pub fn finish(mut self) -> io::Result<Digest> {
        io::copy(&mut self, &mut io::sink())?;
        drop(self.pieces);
        self.hasher.join().map_err(|_| io::Error::other("hashing it failed"))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.from.read(into)?;
        let mut piece = self.spare.try_recv().unwrap_or_default();
        into[..length].clone_into(&mut piece);
        self.pieces.send(piece).map_err(io::Error::other)?;
        Ok(length)
    }
}
