//! Finds a document that base64 or compression hides in a value, by decoding it.

use base64::alphabet;
use base64::engine::{DecodePaddingMode, Engine, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;

use super::Compression;
use crate::item::Text;

/// PynamoDB's binary, as text in JSON, is base64 of base64 of compressed data.
const MOST_LAYERS: usize = 4;
/// The length of a gzip header. A value no longer than this has no room for content.
const HEADER_BYTES: usize = 10;

#[derive(Debug, PartialEq)]
pub enum Wrapped {
    Nothing,
    /// Text that starts like JSON.
    Document(Text),
    /// Compressed data that is damaged, too large, or not a document.
    Opaque,
}

/// Decodes base64 in the standard or the URL-safe alphabet, with or without padding and line breaks.
fn from_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_padding_mode(DecodePaddingMode::Indifferent)
            .with_decode_allow_trailing_bits(true),
    );
    let standard = |byte| match byte {
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        b'+' | b'/' | b'=' => Some(byte),
        _ => byte.is_ascii_alphanumeric().then_some(byte),
    };
    let unbroken = text.bytes().filter(|byte| !b"\r\n".contains(byte));
    let digits: Vec<_> = unbroken.map(standard).collect::<Option<_>>()?;
    LENIENT.decode(digits).ok().filter(|bytes| !bytes.is_empty())
}

/// Whether plain JSON would write some binary as this text.
pub fn is_plain_binary(text: &str) -> bool {
    BASE64_STANDARD.decode(text).is_ok()
}

/// Decodes the text as base64: either all of it, the data of a data URL, or each part of a JSON Web Token.
pub fn in_text(text: &str) -> impl Iterator<Item = Wrapped> {
    let encoded = text.split_once(";base64,").map_or(text, |(_, data)| data);
    encoded.splitn(3, '.').map_while(from_base64).map(|bytes| in_bytes(&bytes))
}

pub fn in_bytes(bytes: &[u8]) -> Wrapped {
    let (mut bytes, mut was_compressed) = (bytes.to_vec(), false);
    for _ in 0..MOST_LAYERS {
        if let Some(method) = Compression::suggested_by(&bytes) {
            match method.expand(&bytes) {
                Some(expanded) => (bytes, was_compressed) = (expanded, true),
                // A zlib header is so short that ids can match it by chance, but those do not decompress far.
                None if method == Compression::Zlib && !Compression::starts_as_zlib(&bytes) => {
                    break;
                }
                None if bytes.len() <= HEADER_BYTES => break,
                None => return Wrapped::Opaque,
            }
            continue;
        }
        let Ok(text) = str::from_utf8(&bytes) else { break };
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.starts_with(['{', '[', '"']) {
            return Wrapped::Document(text.into());
        }
        match from_base64(text) {
            Some(decoded) if !was_compressed => bytes = decoded,
            _ => break,
        }
    }
    if was_compressed { Wrapped::Opaque } else { Wrapped::Nothing }
}
