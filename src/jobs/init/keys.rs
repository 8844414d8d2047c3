//! Tells the fixed parts of keys, such as `USER` in `USER#17`, from the parts that are data.

use std::collections::{BTreeMap, BTreeSet};

use crate::item::{Item, Value};

/// If one position of a key has more distinct words than this, they are data and not labels.
pub const MOST_KINDS: usize = 40;
const MOST_PIECES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Piece {
    Fixed(String),
    Variable,
}

/// How one key attribute splits into fixed and variable pieces, over the whole sample.
pub struct KeyPatterns<'a> {
    pub attribute: &'a str,
    pub separator: char,
    /// The pieces of each item's key, in the order of the sample.
    pub pieces: Vec<Vec<Piece>>,
}

pub struct Reader<'a> {
    pub items: &'a [Item],
    pub keys: Vec<&'a str>,
    /// The attribute that may name each item's kind.
    pub kind: Option<&'a str>,
}

pub fn text<'a>(item: &'a Item, attribute: &str) -> Option<&'a str> {
    if let Value::S(text) = item.get(attribute)? { Some(text) } else { None }
}

pub fn is_word(text: &str) -> bool {
    text.len() <= 40
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|letter| letter.is_ascii_alphabetic() || "_-".contains(letter))
}

/// Returns how much two sets of attributes have in common, in tenths.
pub fn likeness(a: &BTreeSet<&str>, b: &BTreeSet<&str>) -> usize {
    (a.intersection(b).count() * 10).checked_div(a.union(b).count()).unwrap_or(10)
}

impl<'a> Reader<'a> {
    pub fn shapes(&self, attribute: &'a str) -> KeyPatterns<'a> {
        let texts: Vec<_> =
            self.items.iter().map(|item| text(item, attribute).unwrap_or_default()).collect();
        // Times and URLs have colons too.
        let follows_word = |text: &&str| {
            text.split_once(':').is_some_and(|(word, rest)| is_word(word) && !rest.starts_with('/'))
        };
        let is_used = |separator: &char| texts.iter().any(|text| text.contains(*separator));
        let (separator, most) = match ['#', '|'].into_iter().find(is_used) {
            None if texts.iter().any(follows_word) => (':', 2),
            separator => (separator.unwrap_or('#'), MOST_PIECES),
        };
        let parts: Vec<Vec<_>> =
            texts.iter().map(|text| text.splitn(most, separator).collect()).collect();
        let mut pieces = vec![Vec::new(); parts.len()];
        for place in 0..most {
            let mut alike = BTreeMap::<Vec<Piece>, Vec<usize>>::new();
            for item in (0..parts.len()).filter(|item| place < parts[*item].len()) {
                alike.entry(pieces[item].clone()).or_default().push(item);
            }
            for (before, items) in alike {
                let follows_label =
                    matches!(before.last(), Some(Piece::Fixed(label)) if !label.is_empty());
                let labels = if follows_label {
                    BTreeSet::new()
                } else {
                    self.labels(attribute, &parts, place, &items)
                };
                let is_blank = items.iter().all(|item| parts[*item][place].is_empty());
                for item in items {
                    let part = parts[item][place];
                    let is_gap = part.is_empty() && parts[item].len() > 1;
                    let is_fixed =
                        labels.contains(part) || (is_gap && (is_blank || !follows_label));
                    let piece =
                        if is_fixed { Piece::Fixed(part.to_owned()) } else { Piece::Variable };
                    pieces[item].push(piece);
                }
            }
        }
        KeyPatterns { attribute, separator, pieces }
    }

    /// Returns the labels at `place`: words that set their items apart. A word among similar items is only data.
    fn labels(
        &self,
        attribute: &str,
        parts: &[Vec<&'a str>],
        place: usize,
        items: &[usize],
    ) -> BTreeSet<&'a str> {
        let mut groups = BTreeMap::<Option<&str>, Vec<usize>>::new();
        for item in items {
            let word = Some(parts[*item][place]).filter(|part| is_word(part));
            groups.entry(word).or_default().push(*item);
        }
        let attributes: BTreeMap<_, _> =
            groups.iter().map(|(word, items)| (*word, self.attributes(items))).collect();
        let is_label = |word: &str, items: &[usize]| {
            let others = || {
                let others = attributes.iter().filter(|(other, _)| **other != Some(word));
                others.map(|(_, set)| likeness(set, &attributes[&Some(word)]))
            };
            let has_more = items.iter().any(|item| parts[*item].len() > place + 1);
            let names_kind = |item: &usize| {
                let kind = self.kind.and_then(|kind| text(&self.items[*item], kind));
                kind.is_some_and(|kind| kind.to_lowercase().starts_with(&word.to_lowercase()))
            };
            if items.iter().any(names_kind) {
                true
            } else if groups.len() > MOST_KINDS {
                false
            } else if !word.contains(char::is_lowercase)
                && (has_more || self.keys.first() != Some(&attribute))
            {
                // FOLLOWER# and FOLLOWING# may well have the same attributes.
                let may_have_pair = place == 0 && has_more && word.len() > 2;
                others().filter(|likeness| *likeness >= 9).count() <= usize::from(may_have_pair)
            } else {
                let partition =
                    |item: &usize| self.items[*item].get(self.keys.first()?).map(Value::to_text);
                let partitions: BTreeSet<_> = items.iter().map(partition).collect();
                (if has_more { items.len() } else { partitions.len() }) > 1
                    && others().all(|likeness| likeness < 5)
            }
        };
        let labels =
            groups.iter().filter_map(|(word, items)| word.filter(|word| is_label(word, items)));
        labels.collect()
    }

    /// Returns the names of the non-key attributes that any of these items has.
    pub fn attributes(&self, items: &[usize]) -> BTreeSet<&'a str> {
        let names = items.iter().flat_map(|item| self.items[*item].iter().map(|(name, _)| name));
        names.filter(|name| !self.keys.contains(name)).collect()
    }
}

impl KeyPatterns<'_> {
    pub fn labels(&self, item: usize) -> Vec<&str> {
        let labels = self.pieces[item].iter().filter_map(|piece| match piece {
            Piece::Fixed(label) if !label.is_empty() => Some(label.as_str()),
            _ => None,
        });
        labels.collect()
    }

    /// Returns the pieces that all of these items share. The last variable may stand for several pieces.
    pub fn shared(&self, items: &[usize]) -> Vec<Piece> {
        let shapes = || items.iter().map(|item| &self.pieces[*item]);
        let first = shapes().next().cloned().unwrap_or_default();
        let is_shared = |(place, piece): &(usize, Piece)| {
            shapes().all(|shape| shape.get(*place) == Some(piece))
        };
        let mut shared: Vec<_> =
            first.into_iter().enumerate().take_while(is_shared).map(|(_, piece)| piece).collect();
        if shapes().any(|shape| shape.len() > shared.len())
            && shared.last() != Some(&Piece::Variable)
        {
            if shapes().any(|shape| shape.len() == shared.len()) {
                shared.pop();
            }
            shared.push(Piece::Variable);
        }
        shared
    }
}
