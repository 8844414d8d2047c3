//! What an attribute's name suggests, and English for the names of views.

use crate::target::names::fold;

/// Returns whether the name contains one of the space-separated `phrases`, each a word or words joined by `_`.
pub fn has(name: &str, phrases: &str) -> bool {
    let words = format!("_{}_", fold(name));
    phrases.split_whitespace().any(|phrase| words.contains(&format!("_{phrase}_")))
}

pub fn ends_with(name: &str, phrases: &str) -> bool {
    let words = format!("_{}", plain(name));
    phrases.split_whitespace().any(|phrase| words.ends_with(&format!("_{phrase}")))
}

pub fn is(name: &str, phrases: &str) -> bool {
    let name = plain(name);
    phrases.split_whitespace().any(|phrase| phrase == name)
}

/// Folds the name, and drops the underscores at its ends.
pub fn plain(name: &str) -> String {
    fold(name).trim_matches('_').to_owned()
}

pub fn is_time(name: &str) -> bool {
    let nouns =
        "time date timestamp datetime ts ttl epoch expiry expires expire expiration deadline";
    let events =
        "created updated modified deleted born birth birthday birthdate dob seen last_login";
    let is_said = ends_with(name, "at on until since") || has(name, nouns) || has(name, events);
    is_said && !ends_with(name, "id by count")
}

/// Returns whether the name suggests digits that identify something, rather than a quantity.
pub fn is_identifier(name: &str) -> bool {
    ends_with(name, "id ids code number no num key ref reference sku isbn ean upc pin version v by")
        || has(name, "zip zipcode postcode postal phone mobile tel fax ssn card iban")
}

/// Returns whether the name suggests money, which may have a fraction even if the sample has none.
pub fn is_money(name: &str) -> bool {
    has(name, "price total subtotal amount cost balance fee tax discount revenue salary")
        && !has(name, "cents pence count quantity qty items number bytes ms")
}

pub fn is_measure(name: &str) -> bool {
    let measures = "rate ratio percent percentage weight temperature temp humidity lat latitude lon lng longitude average avg";
    has(name, measures)
}

pub fn is_count(name: &str) -> bool {
    let counts = "count quantity qty age stock size seats points score rating retries attempts views likes cents year";
    has(name, counts)
}

pub fn is_flag(name: &str) -> bool {
    let is_start = |start: &&str| fold(name).trim_start_matches('_').starts_with(start);
    let states = "active enabled disabled verified deleted archived published paid done flag";
    ["is_", "has_", "can_", "was_", "should_"].iter().any(is_start) || ends_with(name, states)
}

/// Returns whether the noun is for a kind of person.
pub fn is_person(noun: &str) -> bool {
    let people = "user customer person people employee staff member contact patient student teacher driver rider guest \
        author owner buyer seller recipient sender subscriber player profile candidate lead follower friend agent holder payee cust";
    ends_with(noun.strip_suffix('s').unwrap_or(noun), people)
}

/// Returns whether the noun is for something whose name is no person's, although it may have an email address.
pub fn is_impersonal(noun: &str) -> bool {
    let things = "company companie org organization organisation tenant team business businesse workspace vendor \
        supplier merchant store shop brand school hotel restaurant warehouse product project group";
    ends_with(noun, things) || ends_with(noun.strip_suffix('s').unwrap_or(noun), things)
}

/// Returns whether the noun can be what one item is to another, as `follower` can.
pub fn is_role(noun: &str) -> bool {
    is_person(noun) || ["er", "or", "ee", "ing"].iter().any(|ending| noun.ends_with(ending))
}

pub fn plural(noun: &str) -> String {
    let ends = |endings: &[&str]| endings.iter().any(|ending| noun.ends_with(ending));
    match noun.strip_suffix('y') {
        Some(stem) if !stem.is_empty() && !stem.ends_with(['a', 'e', 'o', 'u']) => {
            format!("{stem}ies")
        }
        _ if ends(&["ss", "us", "x", "ch", "sh"]) => format!("{noun}es"),
        _ if ends(&["s", "data", "info", "following", "staff"]) => noun.to_owned(),
        _ => format!("{noun}s"),
    }
}

/// `ORDER_LINE` gives `orderLine`.
pub fn camel(name: &str) -> String {
    let capitalise = |(position, word): (usize, &str)| {
        let (first, rest) = word.split_at(word.ceil_char_boundary(usize::from(position > 0)));
        first.to_uppercase() + rest
    };
    fold(name).split('_').filter(|word| !word.is_empty()).enumerate().map(capitalise).collect()
}
