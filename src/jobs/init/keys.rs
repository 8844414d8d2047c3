//! Tells the fixed parts of keys, such as `USER` in `USER#17`, from the parts that are data.

use std::collections::{BTreeMap, BTreeSet};

use super::words;
use crate::base::time;
use crate::item::{Item, Value};

/// If one position of a key has more distinct words than this, they are data and not labels.
const MOST_KINDS: usize = 40;
const MOST_PIECES: usize = 8;

/// Labels that only mean "the partition's main item", and so name no kind.
const FILLERS: &str = "profile metadata meta details detail info main root self a";
/// If more words than this stand beside a label, they are not taken for labels on its account.
const MOST_SIBLINGS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Piece<'a> {
    Fixed(&'a str),
    Variable,
}

/// How one key attribute splits into fixed and variable pieces, over the whole sample.
pub struct KeyPatterns<'a> {
    pub attribute: &'a str,
    pub separator: char,
    /// The texts and the pieces of each item's key, in the order of the sample.
    parts: Vec<Vec<&'a str>>,
    pieces: Vec<Vec<Piece<'a>>>,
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

pub fn is_filler(label: &str) -> bool {
    words::is(label, FILLERS)
}

pub fn is_time(text: &str) -> bool {
    text.get(4..5) == Some("-") && time::from_iso(text).is_some()
}

/// Returns whether this is a name as libraries write them into keys, such as `$order_1` or `_index`.
fn is_reserved(text: &str) -> bool {
    let name = text.strip_prefix(['$', '_']).unwrap_or_default();
    is_word(name.trim_end_matches(|last: char| last.is_ascii_digit()))
}

fn is_word(text: &str) -> bool {
    let text = text.trim_matches('"');
    text.len() <= 40
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|letter| letter.is_ascii_alphabetic() || "_-".contains(letter))
}

/// Returns how much two sets of attributes have in common, in tenths.
pub fn likeness(a: &BTreeSet<&str>, b: &BTreeSet<&str>) -> usize {
    (a.intersection(b).count() * 10).checked_div(a.union(b).count()).unwrap_or(10)
}

/// Returns what separates the pieces of these keys, and how many pieces a key has at most.
fn separator_of(texts: &[&str]) -> (char, usize) {
    if let Some(usual) =
        ['#', '|'].into_iter().find(|usual| texts.iter().any(|text| text.contains(*usual)))
    {
        return (usual, MOST_PIECES);
    }
    let prefixes = |separator: char| {
        let split = texts.iter().filter_map(move |text| text.split_once(separator));
        split.filter(|(word, rest)| is_word(word) && !rest.starts_with('/'))
    };
    // Times and URLs have colons too.
    if prefixes(':').next().is_some() {
        let has_time = |text: &&str| {
            text.contains("://")
                || text.split(':').any(|part| part.get(4..5) == Some("-") && part.contains('T'))
        };
        return (':', if texts.iter().any(has_time) { 2 } else { MOST_PIECES });
    }
    // These are common inside ids, so most keys must have a word before them and digits after.
    let is_usual = |separator: &char| {
        let numbered = prefixes(*separator)
            .filter(|(_, id)| id.contains(|digit: char| digit.is_ascii_digit()));
        let words = Vec::from_iter(numbered.map(|(word, _)| word));
        words.len() * 2 >= texts.len()
            && (2..=MOST_KINDS).contains(&BTreeSet::from_iter(words).len())
    };
    ['/', '_', '-']
        .into_iter()
        .find(is_usual)
        .map_or(('#', MOST_PIECES), |separator| (separator, 2))
}

impl<'a> Reader<'a> {
    pub fn patterns(&self, attribute: &'a str) -> KeyPatterns<'a> {
        let texts: Vec<_> =
            self.items.iter().map(|item| text(item, attribute).unwrap_or_default()).collect();
        let (separator, most) = separator_of(&texts);
        // The `#` of a URL is no separator.
        let room =
            |text: &str| if text.starts_with("http") && text.contains("://") { 1 } else { most };
        let parts: Vec<Vec<_>> =
            texts.iter().map(|text| text.splitn(room(text), separator).collect()).collect();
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
                    self.labels(attribute, &parts, &before, &items)
                };
                let is_blank = items.iter().all(|item| parts[*item][place].is_empty());
                for item in items {
                    let part = parts[item][place];
                    let is_gap = part.is_empty() && parts[item].len() > 1;
                    let is_fixed = labels.contains(part)
                        || (!follows_label && is_reserved(part))
                        || (is_gap && (is_blank || !follows_label));
                    let piece = if is_fixed { Piece::Fixed(part) } else { Piece::Variable };
                    pieces[item].push(piece);
                }
            }
        }
        KeyPatterns { attribute, separator, parts, pieces }
    }

    /// Returns the labels that come after the pieces `before`: words that set their items apart. A word among similar items is only data.
    fn labels(
        &self,
        attribute: &str,
        parts: &[Vec<&'a str>],
        before: &[Piece],
        items: &[usize],
    ) -> BTreeSet<&'a str> {
        let place = before.len();
        // Labels and their values take turns, so a word after such a pair needs less evidence.
        let follows_pair = matches!(before, [.., Piece::Fixed(_), Piece::Variable]);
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
                // NORMAL# is no label if WARNING1# has its attributes.
                let has_data_beside = attributes.get(&None).is_some_and(|set| {
                    !set.is_empty() && likeness(set, &attributes[&Some(word)]) >= 9
                });
                let may_have_pair = place == 0 && has_more && word.len() > 2 && !has_data_beside;
                others().filter(|likeness| *likeness >= 9).count() <= usize::from(may_have_pair)
            } else {
                let partition =
                    |item: &usize| self.items[*item].get(self.keys.first()?).map(Value::to_text);
                let partitions: BTreeSet<_> = items.iter().map(partition).collect();
                let is_repeated = (if has_more { items.len() } else { partitions.len() }) > 1;
                (is_repeated || (follows_pair && groups.len() > 1))
                    && others().all(|likeness| likeness < 5)
            }
        };
        let words = || groups.iter().filter_map(|(word, items)| Some(((*word)?, items)));
        let mut labels: BTreeSet<_> =
            words().filter(|(word, items)| is_label(word, items)).map(|(word, _)| word).collect();
        // FOLLOWER and FOLLOWING have the same attributes, and are labels because POST beside them is one.
        let style = |word: &str| {
            let has_more = groups[&Some(word)].iter().any(|item| parts[*item].len() > place + 1);
            (word.contains(char::is_lowercase), word.contains(char::is_uppercase), has_more)
        };
        let styles: BTreeSet<_> =
            labels.iter().filter(|word| !is_filler(word)).map(|word| style(word)).collect();
        let is_sibling = |word: &&str| {
            groups.len() <= MOST_SIBLINGS
                && styles.contains(&style(word))
                && (follows_pair || style(word).2)
        };
        let is_main = |word: &&str| {
            is_filler(word) && word.len() > 1 && self.keys.first() != Some(&attribute)
        };
        labels
            .extend(words().map(|(word, _)| word).filter(|word| is_sibling(word) || is_main(word)));
        labels
    }

    /// Returns the names of the non-key attributes that any of these items has.
    pub fn attributes(&self, items: &[usize]) -> BTreeSet<&'a str> {
        let names = items.iter().flat_map(|item| self.items[*item].iter().map(|(name, _)| name));
        names.filter(|name| !self.keys.contains(name)).collect()
    }
}

impl<'a> KeyPatterns<'a> {
    /// Returns each label of the item's key that a value follows, with that value.
    pub fn labelled(&self, item: usize) -> impl Iterator<Item = (&'a str, &'a str)> {
        let pairs = self.pieces[item].windows(2).zip(self.parts[item].iter().skip(1));
        pairs.filter_map(|(pair, value)| match pair {
            [Piece::Fixed(label), Piece::Variable] if !label.is_empty() => Some((*label, *value)),
            _ => None,
        })
    }

    /// Returns the number of pieces in the item's key.
    pub fn length(&self, item: usize) -> usize {
        self.pieces[item].len()
    }

    pub fn labels(&self, item: usize) -> Vec<&'a str> {
        let labels = self.pieces[item].iter().filter_map(|piece| match piece {
            Piece::Fixed(label) if !label.is_empty() => Some(*label),
            _ => None,
        });
        labels.collect()
    }

    /// Returns the labels after the start of the item's key, each with the separators beside it, as in `#LINE#`.
    pub fn inner_labels(&self, item: usize) -> impl Iterator<Item = String> {
        let (pieces, separator) = (&self.pieces[item], self.separator);
        pieces.iter().enumerate().skip(1).filter_map(move |(place, piece)| match piece {
            Piece::Fixed("") | Piece::Variable => None,
            Piece::Fixed(label) if place + 1 == pieces.len() => Some(format!("{separator}{label}")),
            Piece::Fixed(label) => Some(format!("{separator}{label}{separator}")),
        })
    }

    /// Returns the pieces that all of these items share. The last variable may stand for several pieces.
    pub fn shared(&self, items: &[usize]) -> Vec<Piece<'a>> {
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

/// Returns whether the values are words that repeat, like the `OPEN` of `ORDER#OPEN#3`, which is not the order's id.
pub fn are_states(values: &[&str]) -> bool {
    let is_word =
        |value: &&str| value.chars().all(|letter| letter.is_ascii_uppercase() || letter == '_');
    values.iter().all(is_word) && BTreeSet::from_iter(values).len() * 2 <= values.len()
}
