//! Recognises passwords, tokens and the like, by an attribute's name or by the form of its values.

use super::words;
use crate::item::Value;

const LAST_WORDS: &str = "password passwords passwd pwd passphrase passcode secret secrets token jwt salt otp credential \
    credentials cookie authorization api_key api_keys apikey access_key secret_key private_key signing_key encryption_key \
    session_key license_key recovery_code recovery_codes backup_codes reset_code verification_code totp_seed \
    access_tokens refresh_tokens ssn social_security_number cvv cvc iban card_number credit_card passport \
    passport_number tax_id national_id";
/// The words that may follow one of those, as in `passwordHash`.
const FORMS: &str = "hash hashed digest encrypted enc cipher value sha256 b64 base64";
const STARTS: [&str; 14] = [
    "$2a$",
    "$2b$",
    "$2y$",
    "$argon2",
    "$scrypt$",
    "$pbkdf2",
    "pbkdf2_sha",
    "sk_live_",
    "rk_live_",
    "ghp_",
    "github_pat_",
    "xoxb-",
    "xoxp-",
    "Bearer ",
];

pub fn is_name(name: &str) -> bool {
    let folded = crate::target::names::fold(name);
    let stem = folded.rsplit_once('_').filter(|(_, last)| words::is(last, FORMS));
    words::ends_with(stem.map_or(&folded, |(stem, _)| stem), LAST_WORDS)
}

pub fn is_value(value: &Value) -> bool {
    let Value::S(text) = value else { return value.members().iter().any(is_value) };
    let is_jwt = text.starts_with("eyJ") && text.split('.').count() == 3;
    let is_aws_key = text.starts_with("AKIA") && text.len() == 20;
    let is_private_key = text.starts_with("-----BEGIN") && text.contains("PRIVATE KEY");
    is_jwt || is_aws_key || is_private_key || STARTS.iter().any(|start| text.starts_with(start))
}
