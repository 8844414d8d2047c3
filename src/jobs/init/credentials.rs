//! Recognises passwords, tokens and the like, by an attribute's name or by the form of its values.

use super::words;
use crate::item::Value;
use crate::target::names::fold;

const LAST_WORDS: &str = "password passwords passwd pwd pw passhash passphrase passcode secret secrets token jwt salt otp \
    totp credential credentials creds cookie authorization bearer psk mnemonic seed_phrase recovery_phrase totp_seed \
    mfa_seed security_answer security_answers security_questions connection_string dsn code_verifier service_account apikey privkey access_tokens refresh_tokens \
    api_tokens auth_tokens device_tokens push_tokens fcm_tokens \
    ssn social_security_number cvv cvv2 cvc iban credit_card passport tax_id national_id drivers_license drivers_licence bank_account";
/// The last words that name a credential only after one of their qualifiers, or in some cases alone.
const QUALIFIED: [(&str, &str); 5] = [
    (
        "key keys",
        "api access secret private priv signing encryption session license master deploy recovery ssh auth",
    ),
    (
        "code codes",
        "recovery backup reset verification otp mfa auth security invite invitation activation",
    ),
    ("number no", "card cc passport nhs bank_account"),
    (
        "pass pin",
        "smtp db database ftp admin user login account card security door gate lock alarm access wifi",
    ),
    ("url uri", "database db jdbc redis mongo mongodb postgres reset"),
];
const ALONE: &str = "pass pin";
/// The words that may follow a credential's name, as in `passwordHash`.
const FORMS: &str =
    "hash hashed digest encrypted enc cipher value sha256 b64 base64 pem json string";
/// The labels of keys whose id lets its bearer in, although the word alone is no credential's name.
const LABELS: &str = "session sess reset refresh verify verification invite magic_link magiclink";
/// The names of the attribute that holds the secret, in an item or a map that something else calls a credential.
const HOLDERS: &str = "value val hash digest key code data ciphertext";
const STARTS: &str = "$2a$ $2b$ $2y$ $argon2 $scrypt$ $pbkdf2 pbkdf2_sha sk_live_ sk-proj- sk-ant- rk_live_ whsec_ ghp_ gho_ github_pat_ \
    glpat- xoxb- xoxp- https://hooks.slack.com/ https://discord.com/api/webhooks/";

pub fn is_name(name: &str) -> bool {
    let folded = fold(name);
    let stem = folded.rsplit_once('_').filter(|(_, last)| words::is(last, FORMS));
    let is_credential = |name: &str| {
        let (before, last) = name.rsplit_once('_').unwrap_or_default();
        let fits = |(lasts, qualifiers): &(&str, &str)| {
            words::is(last, lasts) && words::ends_with(before, qualifiers)
        };
        words::ends_with(name, LAST_WORDS) || words::is(name, ALONE) || QUALIFIED.iter().any(fits)
    };
    is_credential(&folded) || stem.is_some_and(|(stem, _)| is_credential(stem))
}

pub fn is_holder(name: &str) -> bool {
    words::is(name, HOLDERS)
}

/// Returns whether the piece of a key after this label is a credential. A short word only names one, as in `SECRET#github`.
pub fn follows_label(label: &str, piece: &str) -> bool {
    let is_word = piece.len() < 16
        && piece.chars().all(|letter| letter.is_ascii_lowercase() || "_-".contains(letter));
    let is_opaque = piece.len() >= 20 && !super::keys::is_time(piece) && !piece.contains('@');
    (is_name(label) && !is_word) || (words::is(label, LABELS) && is_opaque)
}

pub fn is_value(value: &Value) -> bool {
    let text = match value {
        Value::S(text) => text,
        Value::B(bytes) => return has_setting(&String::from_utf8_lossy(bytes)),
        _ => return value.members().iter().any(is_value),
    };
    let is_jwt = text.starts_with("eyJ") && text.split('.').count() == 3;
    let is_aws_key = text.starts_with("AKIA") && text.len() == 20;
    let is_private_key = text.starts_with("-----BEGIN") && text.contains("PRIVATE KEY");
    let login =
        text.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.split_once('@'));
    let has_password = login.is_some_and(|(user, _)| user.contains(':') && !user.contains(' '));
    let has_start =
        STARTS.split_whitespace().chain(["Bearer "]).any(|start| text.starts_with(start));
    is_jwt || is_aws_key || is_private_key || has_password || has_start || has_setting(text)
}

/// Returns whether the text gives a credential's name an opaque value, as YAML, JSON or a URL's query may.
fn has_setting(text: &str) -> bool {
    let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    text.split([':', '=']).zip(text.split([':', '=']).skip(1)).any(|(before, after)| {
        let name = before.trim_end_matches(['"', '\'', ' ']).rsplit(|letter| !is_in_word(letter));
        let value = after.trim_start_matches(['"', '\'', ' ']).split(|letter| !is_in_word(letter));
        name.zip(value).next().is_some_and(|(name, value)| {
            value.len() >= 16
                && value.contains(|digit: char| digit.is_ascii_digit())
                && is_name(name)
        })
    })
}

/// One long number in ten has a card's check digit by chance, so every value must have it.
pub fn are_card_numbers(name: &str, values: &[&Value]) -> bool {
    let is_card = |value: &&Value| {
        let text = value.to_text().replace([' ', '-'], "");
        let digits: Option<Vec<_>> = text.chars().rev().map(|digit| digit.to_digit(10)).collect();
        let weighed = |(place, digit): (usize, &u32)| {
            if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { *digit }
        };
        (15..=16).contains(&text.len())
            && text.starts_with(['2', '3', '4', '5', '6'])
            && digits
                .is_some_and(|digits| digits.iter().enumerate().map(weighed).sum::<u32>() % 10 == 0)
    };
    let needed = if words::has(name, "pan card cc number") { 1 } else { 4 };
    values.len() >= needed && !words::has(name, "imei") && values.iter().all(is_card)
}
