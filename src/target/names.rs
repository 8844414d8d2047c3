//! Folds DynamoDB's names to snake_case, and makes them legal and distinct.

use super::Rules;
use crate::base::hash;
use crate::item::path;

pub const RESERVED: &str = "_skippr";
pub const STATE: &str = "_skippr_state_";
pub const TOMBSTONES: &str = "_skippr_tombstones_";
pub const HISTORY: &str = "_skippr_history_";
pub const ERASED: &str = "_skippr_erased_";
pub const INBOX: &str = "_skippr_inbox_";
pub const TIES: &str = "_skippr_ties_";
/// On ClickHouse, the records that a `prune` is deleting.
pub const PRUNING: &str = "_skippr_pruning_";
pub const CHECKPOINTS: &str = "_skippr_progress_";
/// The keys of the items that the audit has met in its current pass.
pub const AUDITED: &str = "_skippr_audited_";
/// The staging target, which `migrate` fills and then swaps with the real one.
pub const STAGING: &str = "_skippr_next_";
/// The state table that `drop` leaves behind.
pub const DROPPED: &str = "_skippr_dropped_";
/// The scratch target of `doctor`.
pub const PROBE: &str = "_skippr_probe_";
pub const LOADED_AT: &str = "_skippr_loaded_at";
pub const KEY_COMPANION: &str = "_skippr_key_";

const HASH_DIGITS: usize = 8;

/// Returns the name prefix of a target's staging targets. The prefix identifies the owner even if the state is gone.
pub fn stagings_of(target: &str) -> String {
    format!("{STAGING}{}", hash::short(target, HASH_DIGITS))
}

pub fn new_staging(target: &str) -> String {
    format!("{}{}", stagings_of(target), &hash::random_id()[..HASH_DIGITS])
}

/// Whether the staging target's name has the prefix from `stagings_of`. Names from formats 1 and 2 are shorter.
pub fn has_owner(staging: &str) -> bool {
    staging.len() == STAGING.len() + 2 * HASH_DIGITS
}

/// Returns the name under which a target's former tables and state are kept during a swap.
pub fn backup(staging: &str) -> String {
    format!("{staging}_old")
}

pub fn dropped(target: &str) -> String {
    format!("{DROPPED}{}", hash::short(target, 16))
}

pub fn fold(name: &str) -> String {
    let letters: Vec<char> = name.chars().collect();
    let mut folded = String::with_capacity(name.len());
    let (mut wants_break, mut follows_small_letter) = (false, false);
    for (position, &letter) in letters.iter().enumerate() {
        if letter == '_' {
            folded.push('_');
            (wants_break, follows_small_letter) = (false, false);
        } else if !(letter.is_alphabetic() || letter.is_ascii_digit()) {
            wants_break = true;
        } else {
            let starts_word = letter.is_uppercase()
                && (follows_small_letter || starts_lower_case_word(&letters[position + 1..]));
            if (wants_break || starts_word) && !folded.is_empty() && !folded.ends_with('_') {
                folded.push('_');
            }
            folded.extend(letter.to_lowercase().filter(|lower| lower.is_alphanumeric()));
            // A digit belongs to the word before it: `address2Line`, but `GSI1PK`.
            follows_small_letter = if letter.is_ascii_digit() {
                follows_small_letter && !wants_break
            } else {
                !letter.is_uppercase()
            };
            wants_break = false;
        }
    }
    folded
}

/// Whether `rest` continues a word: true after the `S` of `HTTPServer`, but not after the `D` of the plural `IDs`.
fn starts_lower_case_word(rest: &[char]) -> bool {
    let is_small = |letter: Option<&char>| letter.is_some_and(|letter| letter.is_lowercase());
    is_small(rest.first()) && (rest.first() != Some(&'s') || is_small(rest.get(1)))
}

/// Warehouses differ in how they ignore case, so names must differ in more than case.
pub fn comparable(name: &str) -> String {
    name.to_uppercase()
}

/// Whether the names differ at most in case and in the punctuation between words, so that one may be a misspelling of
/// the other. However, `_id` is not like `id`, and `a.b` is not like `ab`.
pub fn are_alike(a: &str, b: &str) -> bool {
    fn essence(name: &str) -> impl Iterator<Item = char> {
        let name = name.trim();
        let (lead, rest) = name.split_at(name.len() - name.trim_start_matches('_').len());
        let letters = rest.chars().filter(|letter| letter.is_alphanumeric() || *letter == '.');
        lead.chars().chain(letters.flat_map(char::to_lowercase))
    }
    // A column's name has an underscore where its attribute has a dot.
    let is_column_of_b = || b.contains('.') && a.contains('_') && fold(b) == a;
    a == b || (a.contains(char::is_alphanumeric) && essence(a).eq(essence(b))) || is_column_of_b()
}

/// Whether one slip of the finger makes `typed` of `name`. Digits are ignored, since `orders1` is no typo for `orders2`.
pub fn is_typo(typed: &str, name: &str) -> bool {
    let letters =
        |name: &str| name.to_lowercase().replace(|letter: char| letter.is_ascii_digit(), "");
    name.len() > 3
        && typed.len().abs_diff(name.len()) <= 4
        && strsim::osa_distance(&letters(typed), &letters(name)) == 1
}

/// Like `are_alike`, for a segment of a path, which may have a wildcard.
pub fn nearly_fits(piece: &str, name: &str) -> bool {
    if !path::has_wildcard(piece) {
        return are_alike(piece, name);
    }
    let lower = || piece.to_lowercase();
    path::fits(piece, name)
        || path::fits(&lower(), &name.to_lowercase())
        || path::fits(&lower(), &fold(name))
}

/// Returns the default target name for a source that has no `target` setting.
pub fn table(source: &str, rules: &Rules) -> String {
    let limit = max_table_bytes(rules);
    choose(source, "table", limit, |name| is_plain(name, limit))
}

/// Returns the limit on a target's name, which leaves room for the longest prefix of its own tables.
pub fn max_table_bytes(rules: &Rules) -> usize {
    rules.max_name_bytes - TOMBSTONES.len()
}

pub fn column(
    attribute: &str,
    limit: usize,
    rules: &Rules,
    is_taken: impl Fn(&str) -> bool,
) -> String {
    let is_free = |name: &str| is_legal_column(name, limit, rules) && !is_taken(name);
    choose(attribute, "column", limit, is_free)
}

pub fn is_legal_column(name: &str, limit: usize, rules: &Rules) -> bool {
    is_plain(name, limit)
        && !rules.forbidden_names.contains(&name)
        && !rules.forbidden_prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether the name is already folded, is short enough, and does not have our reserved prefix.
pub fn is_plain(name: &str, limit: usize) -> bool {
    !name.is_empty() && name.len() <= limit && !name.starts_with(RESERVED) && fold(name) == name
}

fn choose(original: &str, fallback: &str, limit: usize, is_free: impl Fn(&str) -> bool) -> String {
    let folded = fold(original);
    if is_free(&folded) {
        return folded;
    }
    // Every reserved prefix starts with an underscore.
    let stem = folded.trim_matches('_');
    let stem = &stem[..stem.floor_char_boundary(limit - HASH_DIGITS - 1)];
    let mut seed = original.to_owned();
    let mut stem = if stem.is_empty() { fallback } else { stem };
    loop {
        let name = format!("{stem}_{}", hash::short(&seed, HASH_DIGITS));
        if is_free(&name) {
            return name;
        }
        // The fallback is always legal, so the loop ends as soon as a hash is unused.
        (seed, stem) = (name, fallback);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fold_to_snake_case() {
        for (name, folded) in [
            ("accountId", "account_id"),
            ("userID", "user_id"),
            ("userIDs", "user_ids"),
            ("GSI1PK", "gsi1pk"),
            ("address2", "address2"),
            ("address2Line", "address2_line"),
            ("HTTPServer", "http_server"),
            ("Orders-Prod", "orders_prod"),
            ("aws:rep:updatetime", "aws_rep_updatetime"),
            ("__typename", "__typename"),
            ("_lastChangedAt", "_last_changed_at"),
            ("Größe", "größe"),
            ("名前", "名前"),
            (" a - b! ", "a_b"),
        ] {
            assert_eq!(fold(name), folded);
        }
    }

    #[test]
    fn an_unusable_name_ends_in_a_hash() {
        let rules =
            Rules { forbidden_names: &["rowid"], forbidden_prefixes: &["_table_"], ..Rules::PLAIN };
        let name = |attribute: &str| column(attribute, 20, &rules, |name| name == "id");
        assert_eq!(name("ID"), "id_3843971d");
        for (attribute, stem) in [
            ("!", "column"),
            ("_skippr_x", "skippr_x"),
            ("rowid", "rowid"),
            ("_TABLE_X", "table_x"),
            ("ééééééééééé", "ééééé"),
        ] {
            assert_eq!(name(attribute), format!("{stem}_{}", hash::short(attribute, 8)));
        }
    }
}
