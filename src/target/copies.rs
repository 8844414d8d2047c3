//! Finds private values that an item shows again in another attribute, such as an email address in its key.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use super::parts::CLEAR;
use super::template::MOST_VARIABLES;
use super::{Concealer, HashKey, Observations, Policy, Target, Template, names};
use crate::item::{Item, Key, Value, path};

/// Shorter texts turn up in other attributes by chance.
const SHORTEST_COPY: usize = 5;
/// So does a shorter run of digits, inside a time, an id or a hash.
const SHORTEST_INNER_DIGITS: usize = 8;
const MOST_TEXTS_PER_ITEM: usize = 32;
/// With more templates than this, what was taken for fixed text is probably data.
const MOST_TEMPLATES: usize = 6;
pub const SEPARATORS: [char; 3] = ['#', '|', ':'];
/// Words in lower case that are taken for the fixed text of a key. Any other might be a value, which no message shows.
const LABELS: &str = "user customer account member person contact profile email mail phone tenant org order sess session token";

/// The private texts of one item, in lower case, each with its path.
#[derive(Clone, Debug, Default)]
pub struct PrivateTexts(Vec<(String, String)>);

/// What a sample shows, by private path.
#[derive(Clone, Debug, Default)]
pub struct Copies(BTreeMap<String, OfPath>);

#[derive(Clone, Debug, Default)]
pub struct OfPath {
    /// How many items have a value at the path, and how many of those show it elsewhere.
    pub having: u64,
    pub showing: u64,
    pub attributes: BTreeMap<String, Shapes>,
}

/// The templates that would hide an attribute's copies. `None` stands for a copy that no template describes.
#[derive(Clone, Debug, Default)]
pub struct Shapes(BTreeSet<Option<Template>>);

impl PrivateTexts {
    pub fn add(&mut self, path: &str, text: &str) {
        if text.chars().nth(SHORTEST_COPY - 1).is_some() && self.0.len() < MOST_TEXTS_PER_ITEM {
            self.0.push((text.to_lowercase(), path.to_owned()));
        }
    }

    /// Returns the paths whose values this text shows.
    fn shown_in(&self, text: &str) -> impl Iterator<Item = &String> {
        let text = text.to_lowercase();
        let is_shown = move |private: &str| {
            let may_be_chance = private.len() < SHORTEST_INNER_DIGITS
                && private.bytes().all(|byte| byte.is_ascii_hexdigit());
            match may_be_chance {
                true => {
                    text.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == private)
                }
                false => text.contains(private),
            }
        };
        self.0.iter().filter(move |(private, _)| is_shown(private)).map(|(_, path)| path)
    }
}

impl Copies {
    /// Adds an item to the sample, as `target` would store it.
    pub fn sample(&mut self, target: &Target, key: &Key, item: &Item) {
        let mut seen = Observations::default();
        if any_concealer(target).admitted(key, item, &mut seen).is_ok() {
            self.absorb(seen.copies);
        }
    }

    /// Adds the attributes in which one of these items shows the private value of another, as an order's key shows its
    /// user's address. They count toward no refusal, but advice that left them out would leave a leak.
    pub fn add_across(&mut self, target: &Target, items: &[(&Key, &Item)]) {
        let (policy, mut known) = (&target.state.policy, HashMap::new());
        for (path, _) in self.paths() {
            for value in items.iter().flat_map(|(_, item)| policy.values_at((*item).clone(), path))
            {
                known.extend(
                    Some(value.to_text().to_lowercase())
                        .filter(|text| text.len() >= SHORTEST_INNER_DIGITS)
                        .map(|text| (text, path.clone())),
                );
            }
        }
        let path_of = |piece: &str| known.get(piece.to_lowercase().as_str());
        for (key, item) in items.iter().filter(|_| !known.is_empty()) {
            let stored = any_concealer(target).admitted(key, item, &mut Observations::unsampled());
            let Ok(Some((key, stored))) = stored else { continue };
            for (attribute, value) in key.attributes().iter().chain(stored.iter()) {
                let (Value::S(shown), Some(Value::S(raw))) = (value, item.get(attribute)) else {
                    continue;
                };
                let path = path_of(shown).or_else(|| shown.split(SEPARATORS).find_map(path_of));
                if let Some(found) = path
                    .filter(|_| !policy.is_public(attribute))
                    .and_then(|path| self.0.get_mut(path))
                {
                    let template =
                        template_for(raw, |piece| path_of(piece).map(|path| variable_for(path)));
                    found.attributes.entry(attribute.to_owned()).or_default().add(template);
                }
            }
        }
    }

    /// Searches one item's stored attributes for its private texts. `raw` is the item as DynamoDB has it.
    pub(super) fn review<'a>(
        &mut self,
        policy: &Policy,
        texts: &PrivateTexts,
        raw: &Item,
        stored: impl Iterator<Item = (&'a str, &'a Value)>,
    ) {
        let mut showing = BTreeSet::new();
        for (attribute, value) in
            stored.filter(|(name, _)| !texts.0.is_empty() && !policy.is_public(name))
        {
            let document = policy.document_at(attribute);
            let decoded = document.and_then(|(kind, encoding)| encoding.decode(value, kind));
            let mut paths = BTreeSet::new();
            for_each_text(
                decoded.as_ref().map_or(value, |(decoded, _)| decoded),
                true,
                &mut |text| {
                    paths.extend(texts.shown_in(text));
                },
            );
            for path in paths {
                let variable =
                    |piece: &str| texts.shown_in(piece).next().map(|path| variable_for(path));
                let template = match raw.get(attribute) {
                    Some(Value::S(text)) if decoded.is_none() => template_for(text, variable),
                    _ => None,
                };
                let of_path = self.0.entry(path.clone()).or_default();
                of_path.attributes.entry(attribute.to_owned()).or_default().add(template);
                showing.insert(path);
            }
        }
        for path in texts.0.iter().map(|(_, path)| path).collect::<BTreeSet<_>>() {
            let of_path = self.0.entry(path.clone()).or_default();
            of_path.having += 1;
            of_path.showing += u64::from(showing.contains(path));
        }
    }

    pub(super) fn absorb(&mut self, other: Self) {
        for (path, theirs) in other.0 {
            let ours = self.0.entry(path).or_default();
            (ours.having, ours.showing) =
                (ours.having + theirs.having, ours.showing + theirs.showing);
            for (attribute, shapes) in theirs.attributes {
                ours.attributes.entry(attribute).or_default().absorb(&shapes);
            }
        }
    }

    /// Returns the paths that have a copy.
    pub fn paths(&self) -> impl Iterator<Item = (&String, &OfPath)> {
        self.0.iter().filter(|(_, of_path)| of_path.showing > 0)
    }

    /// Returns each attribute that has a copy, with the private path.
    pub fn attributes(&self) -> impl Iterator<Item = (&String, &String)> {
        self.paths().flat_map(|(path, found)| found.attributes.keys().map(move |name| (name, path)))
    }
}

impl OfPath {
    pub fn describe(&self, path: &str) -> String {
        let Self { having, showing, attributes } = self;
        let names: Vec<_> = attributes.keys().map(|name| format!("{name:?}")).collect();
        format!(
            "{showing} of the {having} sampled items that have the private {path:?} show its value elsewhere too, and such values are in {}",
            names.join(" and ")
        )
    }

    pub fn is_usual(&self) -> bool {
        self.showing * 2 > self.having
    }
}

impl Shapes {
    pub fn add(&mut self, template: Option<Template>) {
        let is_same = |own: &Template| {
            template.as_ref().is_some_and(|new| new.is_within(own) && own.is_within(new))
        };
        if !self.0.iter().flatten().any(is_same) {
            self.0.insert(template.filter(|_| self.0.len() < MOST_TEMPLATES));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the templates that fit one of these texts.
    pub fn fitting(&self, texts: &BTreeSet<&str>) -> Vec<String> {
        let fits = |template: &&Template| texts.iter().any(|text| template.read(text).is_some());
        self.0.iter().flatten().filter(fits).cloned().map(String::from).collect()
    }

    pub fn absorb(&mut self, other: &Self) {
        other.0.iter().for_each(|template| self.add(template.clone()));
    }

    /// Returns the templates, or `None` unless they describe every copy.
    pub fn templates(&self) -> Option<Vec<String>> {
        self.0.iter().map(|template| template.clone().map(String::from)).collect()
    }
}

impl Policy {
    /// Whether `public` lets this attribute hold a copy of a private value.
    pub fn is_public(&self, attribute: &str) -> bool {
        self.public.iter().any(|public| path::names(public, attribute))
    }
}

/// Returns the template for a text such as `USER#ann@example.org`, if it has pieces and one of them is private.
/// `variable` returns the name for a private piece.
pub fn template_for(text: &str, variable: impl Fn(&str) -> Option<String>) -> Option<Template> {
    let separator = SEPARATORS.into_iter().find(|separator| text.contains(*separator))?;
    if text.contains(char::is_whitespace) || text.split(separator).nth(MOST_VARIABLES).is_some() {
        return None;
    }
    let (is_spelt_out, mut follows_label) = (is_electrodb(text), false);
    let piece = |piece: &str| {
        if is_spelt_out && piece.starts_with('$') {
            return piece.to_owned();
        }
        if is_spelt_out && let Some((name, value)) = spelt_out(piece, &variable) {
            return format!("{name}_${{{}}}", variable(value).as_deref().unwrap_or(CLEAR));
        }
        let is_word = !piece.is_empty()
            && piece.bytes().all(|byte| byte.is_ascii_uppercase() || b"_.".contains(&byte));
        let is_known = LABELS.split(' ').any(|label| label.eq_ignore_ascii_case(piece));
        let name = variable(piece);
        follows_label = name.is_none() && (is_known || (is_word && !follows_label));
        match name {
            None if follows_label || piece.is_empty() => piece.to_owned(),
            name => format!("${{{}}}", name.as_deref().unwrap_or(CLEAR)),
        }
    };
    let pieces: Vec<_> = text.split(separator).map(piece).collect();
    Template::parse(&pieces.join(&separator.to_string()), Some(CLEAR)).ok().filter(Template::hashes)
}

/// ElectroDB's keys are in lower case, as `$shop#email_ann@example.org`: a name after `$`, and then `name_value` pairs.
pub fn is_electrodb(text: &str) -> bool {
    let name = text.strip_prefix('$').and_then(|rest| rest.split_once('#')).map(|(name, _)| name);
    name.is_some_and(|name| names::is_plain(name, 40))
}

/// Splits `name_value` before a private value, or else at the first underscore.
fn spelt_out<'a>(
    piece: &'a str,
    variable: &impl Fn(&str) -> Option<String>,
) -> Option<(&'a str, &'a str)> {
    let mut splits = piece.match_indices('_').map(|(at, _)| (&piece[..at], &piece[at + 1..]));
    splits.find(|(_, value)| variable(value).is_some()).or(piece.split_once('_'))
}

fn any_concealer(target: &Target) -> Concealer<'_> {
    // Any key will do, since no hash is shown or stored.
    static ANY_KEY: LazyLock<HashKey> = LazyLock::new(|| HashKey::new(""));
    Concealer { target, hash_key: Some(&ANY_KEY) }
}

fn variable_for(path: &str) -> String {
    let name = names::fold(path.rsplit('.').next().unwrap_or(path));
    if names::is_plain(&name, 40) { name } else { "value".to_owned() }
}

pub(super) fn for_each_text(value: &Value, with_names: bool, take: &mut impl FnMut(&str)) {
    match value {
        Value::S(text) => take(text),
        Value::N(number) => take(number.as_str()),
        Value::M(item) => item.iter().for_each(|(name, value)| {
            if with_names {
                take(name);
            }
            for_each_text(value, with_names, take)
        }),
        Value::L(members) => {
            members.iter().for_each(|member| for_each_text(member, with_names, take))
        }
        Value::Ss(texts) => texts.iter().for_each(|text| take(text)),
        Value::Ns(numbers) => numbers.iter().for_each(|number| take(number.as_str())),
        Value::Null | Value::Bool(_) | Value::B(_) | Value::Bs(_) => {}
    }
}
