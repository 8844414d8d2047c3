//! SHA-256, for names and keys that must come out the same in every process and release.

use aws_lc_rs::digest::{SHA256, digest};

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    // `hex::encode` takes longer than the hash.
    let mut digits = vec![0; 2 * SHA256.output_len()];
    let _ = hex::encode_to_slice(digest(&SHA256, bytes.as_ref()), &mut digits);
    String::from_utf8(digits).unwrap_or_default()
}

/// Returns the first `digits` hex digits of the text's hash.
pub fn short(text: &str, digits: usize) -> String {
    sha256_hex(text).chars().take(digits).collect()
}

/// Returns a random UUID as 32 hex digits.
pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Returns 63 bits from the start of the hash. The result is at least 2, since 0 and 1 have other meanings.
pub fn number(bytes: impl AsRef<[u8]>) -> i64 {
    let first = digest(&SHA256, bytes.as_ref()).as_ref().first_chunk().copied().unwrap_or_default();
    (i64::from_be_bytes(first) & i64::MAX).max(2)
}
