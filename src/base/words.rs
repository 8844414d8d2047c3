//! English for messages.

/// Returns the number with its noun, as in "1 item" and "2 items".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
