//! gzip and zstd. The format is detected from the content when reading, and chosen by file name when writing.

use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::path::Path;

use boxhome_fs::{Error, ErrorCode, escape};
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

/// A zstd window of 32 MiB, four times what level 19 uses. Only `--long` and `--ultra` ask for more.
const MAX_WINDOW_BITS: u32 = 25;
const READ_BYTES: usize = 128 * 1024;
const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
/// The magic number of a skippable frame, which `pzstd` writes first.
const ZSTD_SKIPPABLE: &[u8] = b"\x50\x2a\x4d\x18";
const UNSUPPORTED: [(&[u8], &str); 3] = [(b"\xfd7zXZ\0", "xz"), (b"BZh91AY&SY", "bzip2"), (b"PK\x03\x04", "zip")];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

pub enum Encoder<W: Write> {
    None(W),
    Gzip(GzEncoder<W>),
    Zstd(zstd::Encoder<'static, W>),
}

impl Compression {
    pub fn for_file(path: &Path) -> Result<Self, Error> {
        match extension(path).as_str() {
            "gz" | "tgz" => Ok(Self::Gzip),
            "zst" | "zstd" | "tzst" => Ok(Self::Zstd),
            other @ ("xz" | "txz" | "bz2" | "tbz" | "tbz2" | "lz4" | "lzma" | "zip" | "7z") => Err(ErrorCode::Usage
                .error(format!(
                    "{} asks for .{other}, which boxhome does not write; end it with .tar, .tar.gz or .tar.zst",
                    escape(path)
                ))),
            _ => Ok(Self::None),
        }
    }

    pub fn encoder<W: Write>(self, to: W) -> io::Result<Encoder<W>> {
        Ok(match self {
            Self::None => Encoder::None(to),
            Self::Gzip => Encoder::Gzip(GzEncoder::new(to, flate2::Compression::default())),
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(to, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Encoder::Zstd(encoder)
            }
        })
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub fn has_archive_extension(path: &Path) -> bool {
    extension(path) == "tar" || !matches!(Compression::for_file(path), Ok(Compression::None))
}

/// Reads the first `length` bytes, or all of them if there are fewer.
pub fn read_head(from: impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    from.take(length as u64).read_to_end(&mut head)?;
    Ok(head)
}

fn is_zstd(head: &[u8]) -> bool {
    head.starts_with(ZSTD) || head.starts_with(ZSTD_SKIPPABLE)
}

/// Whether a stream that begins with `head` is compressed, in a supported format or not.
pub fn is_compressed(head: &[u8]) -> bool {
    head.starts_with(GZIP) || is_zstd(head) || UNSUPPORTED.iter().any(|(magic, _)| head.starts_with(magic))
}

/// Returns a reader of the decompressed stream. A stream that is not compressed is passed through.
pub fn decoder<'a>(mut from: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let head = read_head(&mut from, 16)?;
    if let Some((_, name)) = UNSUPPORTED.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Err(io::Error::other(format!("it is in the {name} format")));
    }
    let (is_gzip, is_zstd) = (head.starts_with(GZIP), is_zstd(&head));
    let stream = Cursor::new(head).chain(from);
    if !is_gzip && !is_zstd {
        return Ok(Box::new(stream));
    }
    Ok(Box::new(MultiFrameDecoder(Some(FrameDecoder::new(BufReader::with_capacity(READ_BYTES, stream), is_zstd)?))))
}

enum FrameDecoder<R: BufRead> {
    Gzip(Box<GzDecoder<R>>),
    Zstd(zstd::Decoder<'static, R>),
}

impl<R: BufRead> FrameDecoder<R> {
    fn new(from: R, is_zstd: bool) -> io::Result<Self> {
        if !is_zstd {
            return Ok(Self::Gzip(GzDecoder::new(from).into()));
        }
        let mut decoder = zstd::Decoder::with_buffer(from)?.single_frame();
        decoder.window_log_max(MAX_WINDOW_BITS)?;
        Ok(Self::Zstd(decoder))
    }

    fn next_frame(self) -> io::Result<Option<Self>> {
        let (mut from, is_zstd) = match self {
            Self::Gzip(decoder) => (decoder.into_inner(), false),
            Self::Zstd(decoder) => (decoder.finish(), true),
        };
        loop {
            match from.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
                0 => break,
                zeros => from.consume(zeros),
            }
        }
        if from.fill_buf()?.is_empty() { Ok(None) } else { Self::new(from, is_zstd).map(Some) }
    }
}

/// Decodes concatenated frames, skipping zeros between them. The libraries' own decoders reject the zeros with which
/// bsdtar pads its last block in a pipe.
struct MultiFrameDecoder<R: BufRead>(Option<FrameDecoder<R>>);

impl<R: BufRead> Read for MultiFrameDecoder<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = match &mut self.0 {
                Some(FrameDecoder::Gzip(decoder)) => decoder.read(into)?,
                Some(FrameDecoder::Zstd(decoder)) => decoder.read(into)?,
                None => return Ok(0),
            };
            if length > 0 || into.is_empty() {
                return Ok(length);
            }
            self.0 = self.0.take().map_or(Ok(None), FrameDecoder::next_frame)?;
        }
    }
}

impl<W: Write> Encoder<W> {
    pub fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::None(to) => to,
            Self::Gzip(to) => to,
            Self::Zstd(to) => to,
        }
    }

    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::None(mut to) => to.flush(),
            Self::Gzip(to) => to.finish()?.flush(),
            Self::Zstd(to) => to.finish()?.flush(),
        }
    }
}
