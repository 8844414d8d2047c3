//! Works out what the labels in a table's keys stand for, such as `c` in `c#17`.

use std::collections::{BTreeMap, BTreeSet};

use super::Sample;
use super::entities::Mark;
use super::keys::{KeyPatterns, is_time, text};
use super::words::{self, plain};

/// The labels of up to three letters that are whole words. Any other is an abbreviation.
const SHORT_WORDS: &str = "ad api app bed bid bot box bus car day doc fan fee gym ip job key kit lab log lot map org pet pin \
    row run sku tag tax tip url van vin vm zip";

#[derive(Default)]
pub struct Glossary {
    meanings: BTreeMap<String, Meaning>,
    /// The labels that several kinds have, and by whose ids they join.
    shared: BTreeSet<String>,
}

struct Meaning {
    noun: String,
    /// The attribute that has the same values as the label's variable, in some kind of item.
    attribute: Option<String>,
    /// Whether only the first letters suggest the noun.
    is_guess: bool,
}

impl Glossary {
    pub fn of(
        sample: &Sample,
        patterns: &[KeyPatterns],
        kinds: &BTreeMap<Mark, Vec<usize>>,
    ) -> Self {
        let labelled = |item: usize| patterns.iter().flat_map(move |key| key.labelled(item));
        let mut copies = BTreeMap::<_, BTreeMap<_, usize>>::new();
        for (position, item) in sample.items.iter().enumerate() {
            // A shorter value may equal an attribute's by chance.
            for (label, value) in
                labelled(position).filter(|(_, value)| value.len() > 3 && !is_time(value))
            {
                let is_copy =
                    |name: &&str| !sample.is_any_key(name) && text(item, name) == Some(value);
                for name in item.iter().map(|(name, _)| name).filter(is_copy) {
                    *copies.entry(label).or_default().entry(name).or_default() += 1;
                }
            }
        }
        let named = kinds.iter().filter_map(|(mark, items)| match mark {
            Mark::Named(kind) => Some((plain(kind), items[0])),
            Mark::Labelled(..) => None,
        });
        let named: Vec<_> = named.collect();
        let firsts = kinds.values().map(|items| items[0]);
        let labels: BTreeSet<_> =
            firsts.flat_map(|item| patterns.iter().flat_map(move |key| key.labels(item))).collect();
        let ids = sample.items.iter().flat_map(|item| item.iter().map(|(name, _)| name));
        let ids: BTreeSet<_> = ids.collect();

        let meaning = |label: &str| {
            let short = plain(label);
            // The kind that the label numbers is the one whose keys end in it, above all if they start with it too.
            let is_numbered = |(kind, item): &&(String, usize)| {
                labelled(*item).last().is_some_and(|(own, _)| own == label)
                    && abbreviates(&short, kind)
            };
            let rank = |(kind, item): &&(String, usize)| {
                (labelled(*item).any(|(other, _)| other != label), kind.len())
            };
            let kind =
                named.iter().filter(is_numbered).min_by_key(rank).map(|(kind, _)| kind.clone());
            let copies = copies.get(label).into_iter().flatten().filter(|(name, _)| {
                !noun_of(name).is_empty() && (short.len() <= 3 || abbreviates(&short, &plain(name)))
            });
            let attribute = copies
                .max_by_key(|(name, count)| (words::ends_with(name, "id"), **count))
                .map(|(name, _)| *name);
            let completions = [
                completion(&short, named.iter().map(|(kind, _)| kind.clone())),
                completion(&short, labels.iter().map(|label| plain(label))),
                completion(
                    &short,
                    ids.iter()
                        .filter(|name| short.len() > 2 && words::ends_with(name, "id"))
                        .map(|name| plain(name)),
                ),
            ];
            let guess = completions.into_iter().flatten().next().filter(|_| !is_whole_word(&short));
            // `custId` spells out `CUST#`, but `likingUsername` says nothing about `LIKE#`.
            let is_telling = |name: &&str| !is_whole_word(&short) || noun_of(name) != plain(name);
            let known = kind.or(attribute.filter(is_telling).map(noun_of));
            let (is_guess, noun) = (known.is_none(), known.or(guess)?);
            // `ORDER#` numbers orders, even where only the kind `orderItem` ends in it.
            let noun =
                if is_whole_word(&short) && words::has(&noun, &short) { short } else { noun };
            let attribute = attribute.filter(|name| noun_of(name) == noun).map(String::from);
            Some(Meaning { noun, attribute, is_guess })
        };
        let meanings =
            labels.iter().filter_map(|label| Some(((*label).to_owned(), meaning(label)?)));
        let is_shared = |label: &&&str| {
            let has_it = |items: &&Vec<usize>| labelled(items[0]).any(|(own, _)| own == **label);
            kinds.values().filter(has_it).count() > 1
        };
        let shared = labels.iter().filter(is_shared).map(|label| (*label).to_owned()).collect();
        Self { meanings: meanings.collect(), shared }
    }

    /// Returns whether the label's id should have one name in every view.
    pub fn is_joined_on(&self, label: &str) -> bool {
        self.shared.contains(label) && self.is_known(label)
    }

    /// Returns what the label stands for, or else the label itself. Either is folded.
    pub fn noun(&self, label: &str) -> String {
        self.meanings.get(label).map_or_else(|| plain(label), |meaning| meaning.noun.clone())
    }

    pub fn attribute(&self, label: &str) -> Option<&str> {
        self.meanings.get(label)?.attribute.as_deref()
    }

    pub fn is_known(&self, label: &str) -> bool {
        self.meanings.contains_key(label) || is_whole_word(&plain(label))
    }

    /// Returns a sentence for the user, if the label's meaning is guessed or not known.
    pub fn doubt(&self, label: &str) -> Option<String> {
        match self.meanings.get(label) {
            Some(Meaning { noun, is_guess: true, .. }) => {
                Some(format!("The names assume that {label:?} stands for {noun}."))
            }
            _ if label.is_empty() || self.is_known(label) => None,
            _ => Some(format!(
                "The sample does not show what {label:?} stands for, so check the names."
            )),
        }
    }
}

pub fn is_whole_word(label: &str) -> bool {
    label.len() > 3 || words::is(label, SHORT_WORDS)
}

/// Returns whether `long` starts like `short`, and has its other letters in order, as `payment` has those of `pmn`.
pub fn abbreviates(short: &str, long: &str) -> bool {
    let mut letters = long.chars();
    short.chars().next() == long.chars().next()
        && short.chars().all(|wanted| letters.any(|letter| letter == wanted))
}

/// `vehicleId` gives `vehicle`, and `id` nothing.
fn noun_of(attribute: &str) -> String {
    let name = plain(attribute);
    let (noun, last) = name.rsplit_once('_').unwrap_or(("", &name));
    if words::is(last, "id uuid key name number no code") { noun.to_owned() } else { name }
}

/// Returns the one first word of these names that starts with `short` and is longer.
fn completion(short: &str, names: impl Iterator<Item = String>) -> Option<String> {
    let first_words = names.filter_map(|name| name.split('_').next().map(String::from));
    let mut fitting: BTreeSet<_> = first_words
        .filter(|word| word.starts_with(short) && is_whole_word(word) && word != short)
        .collect();
    fitting.pop_first().filter(|_| fitting.is_empty())
}
