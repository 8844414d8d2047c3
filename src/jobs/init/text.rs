//! Writes the proposal as TOML that loads as it is. Doubtful settings are commented out.

use std::collections::BTreeMap;

use super::interpretations::{self, Interpretation};
use super::personal::Personal;
use super::privacy::Privacy;
use super::records::{self, Values};
use super::views::{Proposal, Proposer};
use super::{Sample, entities};
use crate::base::words::counted;
use crate::config::write::{self, array, key, quoted};
use crate::item::{Item, KeyType, Value};
use crate::target::{ColumnType, Policy, Test, names};

/// The shortest limit that any warehouse has on a name.
const NAME_BYTES: usize = 63;
const MOST_NESTED_PER_MAP: usize = 8;

type Interpretations<'a> = BTreeMap<&'a str, Interpretation>;

pub struct Section {
    pub text: String,
    /// Whether hashing is on, and so needs a key.
    pub hashes: bool,
}

/// Returns a configuration section for each sample.
pub fn propose(samples: &[Sample]) -> Vec<Section> {
    let models: Vec<_> = samples.iter().map(amplify_model).collect();
    let is_unique = |model: &&String| {
        models.iter().flatten().filter(|other| other == model).count() == 1
            && samples.iter().all(|sample| names::fold(&sample.table) != **model)
    };
    let pairs = samples.iter().zip(&models);
    pairs.map(|(sample, model)| section(sample, model.as_ref().filter(is_unique))).collect()
}

/// Amplify names a table `Model-apiId-environment`, and each item has its model in `__typename`.
fn amplify_model(sample: &Sample) -> Option<String> {
    let (model, _) = sample.table.split_once('-')?;
    let is_of_model = |item: &Item| item.get("__typename") == Some(&Value::S(model.into()));
    let name = names::fold(model);
    (sample.items.iter().any(is_of_model) && names::is_plain(&name, NAME_BYTES / 2)).then_some(name)
}

fn section(sample: &Sample, target: Option<&String>) -> Section {
    let values = records::attributes(&sample.items);
    let mut interpretations = read(sample, &values);
    let decode = |item: &Item| decoded(item, &interpretations);
    let items: Vec<_> = sample.items.iter().map(decode).collect();
    let mut inner = records::attributes(&items);
    inner.retain(|name, _| !sample.is_key(name));
    let mut personal = Personal::among(&inner);
    personal.look_beside_labels(sample);
    let is_stored = |name: &str| !personal.secrets.contains(name);
    let is_plain = |name: &str| sure(&interpretations, name).is_none() && is_stored(name);
    let entities = entities::find(sample, &is_plain, &is_stored);
    personal.judge_names(sample, &values, &entities);
    let room = NAME_BYTES.saturating_sub(1 + target.unwrap_or(&names::fold(&sample.table)).len());
    let (mut views, mut omissions) =
        Proposer { sample, personal: &personal, decode: &decode, room }.propose(&entities);
    // A hash is text, so a column of another type is not proposed for `hash`. Its declaration gets a comment instead.
    let privacy = Privacy::of(sample, &personal, &|path| sure(&interpretations, path).is_none());
    views.retain(|Proposal { name, view, .. }| {
        let hashed = privacy.blocks(view);
        omissions.extend(
            hashed.map(|key| format!("There is no view {name:?}, because {key:?} is hashed.")),
        );
        hashed.is_none()
    });

    // Declaring these attributes gives them columns from the start, of the type that the views need.
    for Proposal { view, .. } in &views {
        for name in view.needs().filter(|name| !sample.is_key(name)) {
            let (is_list, known) =
                (view.each.as_deref() == Some(name), sure(&interpretations, name));
            let kind = match view.tests.get(name) {
                _ if is_list => ColumnType::Json,
                Some(Test::Exists(_)) => {
                    let first = values.get(name).and_then(|values| ColumnType::of(values.first()?));
                    known.map(|known| known.kind).or(first).unwrap_or(ColumnType::Text)
                }
                _ => ColumnType::Text,
            };
            if known.is_none_or(|known| known.kind != kind) {
                interpretations.insert(name, Interpretation::of(kind));
            }
        }
    }
    interpretations.retain(|name, _| !personal.secrets.contains(*name));

    let name = format!("tables.{}", key(&sample.table));
    let items = counted(sample.items.len() as u64, "item");
    let mut lines = vec![
        format!(
            "# Proposed from a sample of {items}. The settings that are in doubt are commented out."
        ),
        format!("[{name}]"),
    ];
    lines.extend(target.map(|target| format!("target = {}", quoted(target))));
    lines.push(format!("keys = {}", array(sample.keys.iter().map(|(key, _)| key))));
    lines.extend(advice(sample, &values));
    lines.extend(privacy.lines(&views));
    let columns =
        [columns(sample, &interpretations, &personal), nested(&inner, &personal)].concat();
    lines.extend(with_heading(&format!("\n[{name}.columns]"), columns));
    lines.extend(omissions.iter().map(|omission| format!("\n# {omission}")));
    for Proposal { name: view_name, view, note, doubts } in &views {
        lines.push(format!("\n[{name}.views.{}]  # {note}", key(view_name)));
        lines.extend(doubts.iter().map(|doubt| format!("# {doubt}")));
        for (setting, value) in write::view(view, key) {
            lines.push(format!("{setting} = {value}"));
        }
    }
    Section { text: lines.join("\n") + "\n", hashes: privacy.hashes() }
}

/// Returns the attribute's interpretation, unless it is in doubt.
fn sure<'a>(interpretations: &'a Interpretations, name: &str) -> Option<&'a Interpretation> {
    interpretations.get(name).filter(|interpretation| interpretation.doubt.is_none())
}

/// Puts the heading above the lines, unless there are none.
pub fn with_heading(heading: &str, lines: Vec<String>) -> Vec<String> {
    (!lines.is_empty()).then(|| heading.to_owned()).into_iter().chain(lines).collect()
}

fn read<'a>(sample: &'a Sample, values: &Values<'a>) -> Interpretations<'a> {
    let interpretation = |(name, values): (&&'a str, &Vec<&Value>)| {
        // A text key stays text, unless it is a time.
        let is_text_key = sample.keys.contains(&((*name).to_owned(), KeyType::S));
        let suits = |interpretation: &Interpretation| {
            !sample.is_key(name)
                || interpretation.kind.is_time()
                || (!is_text_key && interpretation.encoding.is_none())
        };
        Some((*name, interpretations::interpretation(name, values).filter(suits)?))
    };
    // Room is left for the keys and for what the views need.
    let mut interpretations: Interpretations =
        values.iter().filter_map(interpretation).take(Policy::default().max_columns - 50).collect();
    let is_number = |value: &&Value| matches!(value, Value::N(_));
    let ttl = sample.ttl.as_deref();
    let ttl = ttl.filter(|ttl| values.get(ttl).is_none_or(|values| values.iter().all(is_number)));
    // A TTL value that is not in seconds never expires, but it is still a time, in its own unit.
    let is_otherwise = |ttl: &&str| {
        interpretations.get(ttl).is_some_and(|interpretation| {
            interpretation.kind.is_time()
                && interpretation.encoding != Interpretation::of_ttl().encoding
        })
    };
    interpretations
        .extend(ttl.filter(|ttl| !is_otherwise(ttl)).map(|ttl| (ttl, Interpretation::of_ttl())));
    // Amplify gives these only to deleted items, which the proposed `where` leaves out.
    interpretations.retain(|name, _| !is_synced(values) || !["_deleted", "_ttl"].contains(name));
    interpretations
}

/// Returns whether Amplify's conflict detection is on.
fn is_synced(values: &Values) -> bool {
    values.contains_key("_version") && values.contains_key("_lastChangedAt")
}

fn decoded(item: &Item, interpretations: &Interpretations) -> Item {
    let mut item = item.clone();
    item.retain(|name, value| {
        let json = sure(interpretations, name).filter(|known| known.kind == ColumnType::Json);
        if let Some((document, _)) = json.and_then(|json| json.encoding.decode(value, json.kind)) {
            *value = document;
        }
        true
    });
    item
}

fn advice(sample: &Sample, values: &Values) -> Vec<String> {
    let advice = [
        (sample.ttl.is_some(), "# keep_expired = true  # keeps the rows that TTL removes".to_owned()),
        (is_synced(values), "where = { _deleted = { not = true } }  # Amplify only marks a deleted item, until TTL removes it".to_owned()),
        (
            !sample.filter.is_empty() && !is_synced(values),
            format!("where = {}  # leaves out the items that OneTable stores for itself", write::table(sample.filter.iter().map(|(name, test)| (key(name), write::test(test))).collect())),
        ),
        (
            values.len() > Policy::default().max_columns,
            format!("# packed = true  # the sample has {} attributes, more than get a column", values.len()),
        ),
    ];
    advice.into_iter().filter_map(|(applies, line)| applies.then_some(line)).collect()
}

fn columns(sample: &Sample, interpretations: &Interpretations, personal: &Personal) -> Vec<String> {
    let line = |(name, interpretation): (&&str, &Interpretation)| {
        let column = write::column(None, interpretation.kind, None, interpretation.encoding);
        let line = format!("{} = {column}", key(name));
        match &interpretation.doubt {
            Some(doubt) => format!("# {line}  # {doubt}"),
            None if sample.ttl.as_deref() == Some(name)
                && interpretation.encoding == Interpretation::of_ttl().encoding =>
            {
                format!("{line}  # TTL")
            }
            None if personal.identifying.contains(*name) => {
                format!("{line}  # may be personal data")
            }
            None => line,
        }
    };
    let (doubtful, sure): (Vec<_>, Vec<_>) =
        interpretations.iter().partition(|(_, interpretation)| interpretation.doubt.is_some());
    sure.into_iter().chain(doubtful).map(line).collect()
}

fn nested(values: &Values, personal: &Personal) -> Vec<String> {
    let mut lines = Vec::new();
    for (parent, values) in
        values.iter().filter(|(_, values)| values.iter().all(|value| matches!(value, Value::M(_))))
    {
        let line = |(field, values): (&&str, &Vec<&Value>)| {
            let (from, name) =
                (format!("{parent}.{field}"), names::fold(&format!("{parent} {field}")));
            let is_private = personal.has(parent) || personal.has(&from);
            let interpretation = interpretations::interpretation(field, values)
                .filter(|interpretation| interpretation.doubt.is_none());
            let first = values.first().and_then(|value| ColumnType::of(value));
            let Interpretation { kind, encoding, .. } =
                interpretation.or(first.map(Interpretation::of))?;
            let is_wanted = !is_private && (kind != ColumnType::Json || !encoding.is_none());
            is_wanted.then(|| {
                format!("# {} = {}", key(&name), write::column(Some(&from), kind, None, encoding))
            })
        };
        let fields = records::fields(&records::maps(values));
        lines.extend(fields.iter().filter_map(line).take(MOST_NESTED_PER_MAP));
    }
    with_heading("# Nested values that could have columns:", lines)
}
