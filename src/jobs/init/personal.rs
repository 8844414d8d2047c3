//! Paths that look like personal data, by their names or by the form of their values.

use std::collections::{BTreeMap, BTreeSet};

use super::entities::Entity;
use super::records::{self, Values};
use super::{Sample, credentials, keys, words};
use crate::item::{Value, path};
use crate::target::SEPARATORS;

/// How many levels of nesting are searched.
const LEVELS: usize = 4;
/// A longer word in capitals may be a token that several items share.
const LONGEST_LABEL: usize = 10;

#[derive(Default)]
pub struct Personal {
    /// Paths to exclude, since their values are credentials or official numbers, and of no use to an analyst.
    pub secrets: BTreeSet<String>,
    /// Paths to hash, since their hashes are still good for joining and counting.
    pub identifying: BTreeSet<String>,
    /// Sentences about what neither list fits.
    pub remarks: Vec<String>,
}

impl Personal {
    pub fn has(&self, path: &str) -> bool {
        self.secrets.contains(path) || self.identifying.contains(path)
    }

    pub fn among(values: &Values) -> Self {
        let mut personal = Self::default();
        personal.look("", values, LEVELS);
        for (name, values) in
            values.iter().filter(|(name, _)| !personal.secrets.contains(**name)).collect::<Vec<_>>()
        {
            personal.look_for_rare_secrets(name, values, LEVELS);
        }
        personal.widen_secrets();
        personal
    }

    /// Finds the credentials that only an item's key gives away: the `value` of `SECRET#github`, and an attribute that
    /// repeats the token in `SESSION#token`.
    pub fn look_beside_labels(&mut self, sample: &Sample) {
        for item in &sample.items {
            let keys = || sample.keys.iter().filter_map(|(key, _)| keys::text(item, key));
            let is_credential = keys().flat_map(|key| key.split('#')).any(credentials::is_name);
            for (name, _) in
                item.iter().filter(|(name, _)| !sample.is_any_key(name) && is_path(name))
            {
                let Some(text) = keys::text(item, name) else { continue };
                if (is_credential && credentials::is_holder(name))
                    || keys().any(|key| label_of_secret(key, text).is_some())
                {
                    self.secrets.insert(name.to_owned());
                }
            }
        }
    }

    /// Where several entries of a map have the same credential, later entries will have it too.
    fn widen_secrets(&mut self) {
        let widened = |path: &String| {
            let (entry, last) = path.rsplit_once('.')?;
            Some(format!("{}.*.{last}", entry.rsplit_once('.')?.0))
        };
        let mut counts = BTreeMap::<_, usize>::new();
        self.secrets
            .iter()
            .filter_map(widened)
            .for_each(|wide| *counts.entry(wide).or_default() += 1);
        let widen =
            |path: &String| widened(path).filter(|wide| counts[wide] > 1).unwrap_or(path.clone());
        self.secrets = self.secrets.iter().map(widen).collect();
    }

    /// Decides whose a bare `name` is, by the kinds of item that have one.
    pub fn judge_names(&mut self, sample: &Sample, values: &Values, entities: &[Entity]) {
        let names = values.keys().copied();
        for name in names.filter(|name| words::is(name, "name") && !sample.is_key(name)) {
            let named = entities
                .iter()
                .filter(|kind| kind.items.iter().any(|item| item.get(name).is_some()));
            let (people, others): (Vec<_>, Vec<_>) = named.partition(|kind| {
                let noun = if entities.len() == 1 && kind.name.is_empty() {
                    &sample.table
                } else {
                    &kind.name
                };
                is_of_person(noun, &records::attributes(kind.items.iter().copied()))
            });
            let list =
                |kinds: &[&Entity]| Vec::from_iter(kinds.iter().map(|kind| &*kind.name)).join(", ");
            match (people.is_empty(), others.is_empty()) {
                (true, _) => {}
                (false, true) => drop(self.identifying.insert(name.to_owned())),
                (false, false) => self.remarks.push(format!(
                    "{name:?} is a person's name in some items ({}) and not in others ({}). Hashing it would hide both.",
                    list(&people),
                    list(&others)
                )),
            }
        }
    }

    /// A credential is excluded even if only one item has it, or if its map is no record.
    fn look_for_rare_secrets(&mut self, path: &str, values: &[&Value], levels: usize) {
        if levels <= 1 || !is_path(path) {
            return;
        }
        let fields = records::attributes(records::maps(values));
        // A list of settings has members such as `{"name": "DB_PASSWORD", "value": …}`.
        let has_named_secret =
            fields.iter().filter(|(name, _)| words::is(name, "name key")).any(|(_, values)| {
                values
                    .iter()
                    .any(|value| matches!(value, Value::S(name) if credentials::is_name(name)))
            });
        for (name, values) in &fields {
            let (exact, is_field) = (format!("{path}.{name}"), records::is_name(name));
            if self.secrets.iter().any(|known| path::fits(known, &exact)) {
                continue;
            }
            let inner = if is_field { exact } else { format!("{path}.*") };
            match is_secret(name, values) || (has_named_secret && words::is(name, "value val")) {
                true => drop(self.secrets.insert(inner)),
                false => self.look_for_rare_secrets(&inner, values, levels - 1),
            }
        }
    }

    fn look(&mut self, parent: &str, values: &Values, levels: usize) {
        // The name on a parcel or a bill is its recipient's.
        let noun = parent.trim_end_matches(['.', '*']).rsplit('.').next().unwrap_or_default();
        let is_addressed = !parent.is_empty()
            && (is_of_person(noun, values)
                || words::has(
                    noun,
                    "shipping billing delivery address ship_to bill_to next_of_kin",
                ));
        for (name, values) in values.iter().filter(|(name, _)| is_path(name) && !name.contains('*'))
        {
            let (path, maps) = (format!("{parent}{name}"), records::maps(values));
            if values.iter().all(|value| matches!(value, Value::Bool(_))) {
                continue;
            }
            if is_secret(name, values) {
                self.secrets.insert(path);
            } else if maps.is_empty()
                && (identifies(name)
                    || has_contacts(values)
                    || (words::has(noun, "phone phones") && words::is(name, "number"))
                    || (is_addressed && words::is(name, "name")))
            {
                self.identifying.insert(path);
            } else if levels > 1 {
                let fields = records::fields(&maps);
                self.look(&format!("{path}."), &fields, levels - 1);
                if fields.is_empty() {
                    let entries: Vec<_> =
                        maps.iter().flat_map(|map| map.iter().map(|(_, value)| value)).collect();
                    let fields = records::fields(&records::maps(&entries));
                    self.look(&format!("{path}.*."), &fields, levels - 1);
                }
            }
        }
    }
}

/// Returns whether a path can be written with this name. `*` stands for a dictionary's keys.
fn is_path(name: &str) -> bool {
    !name.contains(['[', '$']) && !name.is_empty()
}

/// A flag such as `hasPassword` is no secret, nor is a count such as `maxToken`, a circuit's `pin`, or a currency in `token`.
pub fn is_secret(name: &str, values: &[&Value]) -> bool {
    let is_harmless = |value: &&Value| match value {
        Value::N(number) if words::is(name, "pin") => number.integer_digits() < 3,
        Value::N(number) => words::ends_with(name, "token") && number.integer_digits() < 6,
        other => matches!(other, Value::Bool(_)),
    };
    let is_label = words::is(name, "token authorization") && {
        let texts = Vec::from_iter(values.iter().map(|value| value.to_text()));
        let texts = Vec::from_iter(texts.iter().map(|text| &**text));
        keys::are_states(&texts) && texts.iter().all(|text| text.len() <= LONGEST_LABEL)
    };
    let is_harmless = !values.is_empty() && (is_label || values.iter().all(is_harmless));
    (credentials::is_name(name) && !is_harmless)
        || values.iter().any(|value| credentials::is_value(value))
        || credentials::are_card_numbers(name, values)
}

/// Returns the label that marks this piece of the text as a credential.
pub fn label_of_secret<'a>(text: &'a str, piece: &str) -> Option<&'a str> {
    let mut pairs = text.split(SEPARATORS).zip(text.split(SEPARATORS).skip(1));
    pairs
        .find(|(label, next)| *next == piece && credentials::follows_label(label, piece))
        .map(|(label, _)| label)
}

/// Returns whether an item or a map with this noun and these attributes is about a person.
fn is_of_person(noun: &str, attributes: &Values) -> bool {
    let has = |phrases: &str| attributes.keys().any(|name| words::has(name, phrases));
    let has_own_contact = attributes
        .keys()
        .any(|name| words::is(name, "email phone mobile phone_number email_address"));
    let is_business = has("vat website domain industry plan seats employees");
    !words::is_impersonal(noun)
        && (words::is_person(noun)
            || has("password dob birth birthday gender first_name last_name")
            || (has_own_contact && !is_business))
}

fn identifies(name: &str) -> bool {
    let contacts = "email e_mail emails phone phone_number mobile telephone tel ip address street zip zip_code postcode postal_code";
    let names = "first_name last_name full_name given_name family_name display_name customer_name user_name username surname maiden_name";
    let births = "dob birth birth_date birthdate birthday born_at";
    [contacts, names, births, "account_number"].iter().any(|last| words::ends_with(name, last))
        || words::plain(name).strip_suffix("_name").is_some_and(words::is_person)
        || words::is(name, "owner line1 address1 address_line1")
}

fn has_contacts(values: &[&Value]) -> bool {
    let is_phone = |text: &str| {
        let digits = text.strip_prefix('+').unwrap_or_default();
        (10..=15).contains(&digits.len()) && digits.bytes().all(|digit| digit.is_ascii_digit())
    };
    values.iter().any(|value| matches!(value, Value::S(text) if is_email(text) || is_phone(text)))
}

pub fn is_email(text: &str) -> bool {
    let (user, host) = text.split_once('@').unwrap_or_default();
    !text.contains([' ', '"', '/']) && !user.is_empty() && host.contains('.')
}
