//! Compressed values, read within a fixed amount of memory.

use std::io::Read;

use flate2::bufread::{GzEncoder, MultiGzDecoder, ZlibDecoder, ZlibEncoder};

/// The most that one value may expand to. Even when escaped, this much fits in a request to any warehouse.
pub const MOST_BYTES: usize = 2 << 20;
/// 8 MB, which zstd's own levels up to 19 stay within.
const LARGEST_WINDOW_LOG: u32 = 23;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    Gzip,
    Zlib,
    Zstd,
}

impl Compression {
    /// Detects the compression from the first bytes.
    pub fn suggested_by(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => Some(Self::Zlib),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Decompresses the bytes. Returns `None` if they are damaged, have trailing bytes, or expand past the limit.
    pub fn expand(self, mut bytes: &[u8]) -> Option<Vec<u8>> {
        let decoder: Box<dyn Read> = match self {
            _ if bytes.is_empty() => return None,
            Self::Gzip => Box::new(MultiGzDecoder::new(&mut bytes)),
            Self::Zlib => Box::new(ZlibDecoder::new(&mut bytes)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(&mut bytes).ok()?;
                decoder.window_log_max(LARGEST_WINDOW_LOG).ok()?;
                Box::new(decoder)
            }
        };
        let expanded = read(decoder.take(MOST_BYTES as u64 + 1))?;
        (expanded.len() <= MOST_BYTES && bytes.is_empty()).then_some(expanded)
    }

    /// Whether the bytes start to decompress to text, even if they are damaged later on or exceed the limit.
    pub fn starts_as_zlib(bytes: &[u8]) -> bool {
        let mut start = [0; 16];
        ZlibDecoder::new(bytes).read_exact(&mut start).is_ok() && start[..4].is_ascii()
    }

    pub fn compress(self, bytes: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Gzip => read(GzEncoder::new(bytes, flate2::Compression::fast())),
            Self::Zlib => read(ZlibEncoder::new(bytes, flate2::Compression::fast())),
            Self::Zstd => zstd::encode_all(bytes, 1).ok(),
        }
    }
}

fn read(mut source: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).ok().map(|_| bytes)
}
