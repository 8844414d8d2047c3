//! A history is two tables. Writers append records to one. The other, which readers query, has the versions that the
//! rules make of them, and its properties say how far it has come.

use foldhash::{HashMap, HashSet};

use super::Lake;
use super::catalog::Properties;
use super::groups::in_groups;
use super::merge::{heads, identity};
use super::table::{Contents, Edit, Found, Keys, Place, Scan, Table, Writer};
use super::tables::{PART, VERSIONS, versions_of};
use crate::base::error::Result;
use crate::base::hash;
use crate::base::time::Micros;
use crate::change::OrderToken;
use crate::destination::{Schema, stale_layout};
use crate::target::history::records::Records;
use crate::target::history::rules::{NEWEST, VALID_TO, VERSION_COLUMNS, VersionRules};
use crate::target::history::terms::{Term, column};
use crate::target::{ColumnType, Field, Row, Target, names, slot, token_of};

/// The records' table and its sequence number, up to which every record has its versions.
const READ_TO: &str = "dynamerge.read-to";
/// The mark of the rules under which every key was last worked out.
const RULES: &str = "dynamerge.rules";
/// A random id that changes whenever records are removed. The versions have the id that they reflect.
pub const REMOVAL: &str = "dynamerge.removal";
/// With more new records than this, it takes less memory to work every key out.
const MOST_NEW_RECORDS: u64 = 500_000;

/// Which keys' versions are worked out, besides those that have new records.
pub enum Scope<'a> {
    New,
    /// All, if the rules have changed or records were removed.
    Due,
    /// These, whose records were removed just now. The removal before had this id.
    Erased(&'a [Row], &'a str),
}

/// Returns the columns of the versions. Those beyond a row's own follow it in their slots.
pub fn version_fields(target: &Target) -> Vec<Field> {
    let own = VERSION_COLUMNS
        .into_iter()
        .zip(target.fields().len()..)
        .map(|((name, kind), slot)| Field::new(slot, name, kind));
    target.row_fields().into_iter().cloned().chain(own).collect()
}

/// Returns a scan of the records, with the items' values or without.
pub fn records<'a>(target: &'a Target, keys: Option<&'a Keys>, with_values: bool) -> Scan<'a> {
    let mut fields = target.history_fields();
    fields.retain(|field| {
        with_values || !(target.data_fields().contains(field) || *field == target.rescued())
    });
    Scan { fields, keys, ..Scan::default() }
}

/// Returns the versions of a group's records, with `version_fields` in their slots.
pub fn versions(target: &Target, group: Vec<Found>) -> Vec<Row> {
    let Some(rules) = VersionRules::of(target) else { return Vec::new() };
    let mut rows: Vec<_> = group.into_iter().map(|found| found.row).collect();
    let mut records = Records::new(target, &rows);
    records.apply(rules.all(false));
    let results = VERSION_COLUMNS.map(|(name, kind)| records.cells(&column(name), kind));
    let version = |(number, place): (usize, usize)| {
        let mut row = std::mem::take(&mut rows[place]);
        row.resize(target.fields().len(), None);
        row.extend(results.iter().map(|cells| cells[number].clone()));
        row
    };
    records.into_places().into_iter().enumerate().map(version).collect()
}

pub fn valid_to<'a>(target: &Target, version: &'a Row) -> Option<&'a str> {
    version[target.fields().len() + 1].as_deref()
}

/// Returns a group's records without duplicates.
pub fn distinct(target: &Target, group: Vec<Found>) -> Vec<Row> {
    let mut rows: Vec<_> = group.into_iter().map(|found| found.row).collect();
    let mut records = Records::new(target, &rows);
    records.apply(VersionRules::of(target).map(|rules| rules.records(false)));
    records.into_places().into_iter().map(|place| std::mem::take(&mut rows[place])).collect()
}

/// Returns the deletes that a sweep appends.
pub async fn ends(
    log: &Contents,
    target: &Target,
    floor: OrderToken,
    read_by: Micros,
) -> Result<Vec<Row>> {
    let (Some(rules), mut ends) = (VersionRules::of(target), Vec::new()) else {
        return Ok(Vec::new());
    };
    let take = async |group: Vec<Found>| {
        let rows: Vec<_> = group.into_iter().map(|found| found.row).collect();
        let mut records = Records::new(target, &rows);
        records.apply([rules.swept(floor)]);
        let values = rules
            .end(floor, read_by)
            .map(|(field, value)| (field.slot, records.cells(&value, field.kind)));
        for (number, place) in records.into_places().into_iter().enumerate() {
            let mut row = rows[place].clone();
            row.resize(target.fields().len(), None);
            values.iter().for_each(|(slot, cells)| row[*slot].clone_from(&cells[number]));
            ends.push(row);
        }
        Ok(())
    };
    in_groups(log, target, &records(target, None, false), take).await.map(|()| ends)
}

/// Returns the places of the records from before the horizon that no later version needs. A key's newest record stays
/// while the key has a version, to show that the last snapshot found the item.
pub fn prunable(target: &Target, group: Vec<Found>, horizon: OrderToken) -> Vec<Place> {
    let (places, rows): (Vec<_>, Vec<_>) =
        group.into_iter().map(|found| (found.place, found.row)).unzip();
    let mut records = Records::new(target, &rows);
    records.apply(VersionRules::of(target).into_iter().flat_map(|rules| rules.all(false)));
    records
        .keep(&(column(VALID_TO).missing() | !column(VALID_TO).below(Term::Time(horizon.time()))));
    let (newest, mut needed) =
        (records.cells(&column(NEWEST), ColumnType::Token), HashSet::default());
    for (place, newest) in records.into_places().into_iter().zip(newest) {
        needed.extend(
            [newest, rows[place][slot::TOKEN].clone()]
                .map(|token| (identity(target, &rows[place]), token)),
        );
    }
    let is_prunable = |row: &Row| {
        token_of(row) < Some(horizon)
            && !needed.contains(&(identity(target, row), row[slot::TOKEN].clone()))
    };
    places
        .into_iter()
        .zip(&rows)
        .filter(|(_, row)| is_prunable(row))
        .map(|(place, _)| place)
        .collect()
}

/// Writes the versions of these keys, or of all, except those that `is_known`.
pub async fn write_versions(
    log: &Contents,
    target: &Target,
    keys: Option<&Keys>,
    writer: &mut Writer<'_>,
    mut is_known: impl FnMut(&Row) -> bool,
) -> Result<()> {
    let fields = version_fields(target);
    let take = async |group: Vec<Found>| {
        let mut rows = versions(target, group);
        rows.retain(|row| !is_known(row));
        rows.sort_by_cached_key(|row| identity(target, row));
        writer.write_rows(&Vec::from_iter(&fields), &rows).await
    };
    in_groups(log, target, &records(target, keys, true), take).await
}

/// Returns the properties of versions that reflect all of `log`.
pub fn marks(log: &Table, target: &Target) -> Properties {
    let marks = [
        (READ_TO, format!("{} {}", log.metadata.uuid(), log.metadata.last_sequence_number())),
        (RULES, VersionRules::of(target).map(|rules| rules.mark()).unwrap_or_default().to_string()),
        (REMOVAL, log.property(REMOVAL).unwrap_or_default().to_owned()),
    ];
    marks.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

impl Lake {
    /// Brings the versions up to date with the records. Returns their table, if that has changed.
    pub(super) async fn refresh_versions(
        &self,
        name: &str,
        scope: Scope<'_>,
    ) -> Result<Option<Table>> {
        // The state is loaded last, so that the commit fails if the rules have changed since.
        let table = self.own(&versions_of(name), VERSIONS).await?;
        let log = self.own(&format!("{}{name}", names::HISTORY), PART).await?;
        let target = self
            .load(name)
            .await?
            .filter(|target| target.state.policy.history && !target.state.status.is_moving());
        let target = &target.ok_or_else(stale_layout)?;
        let mut marks = marks(&log, target);
        let differs = |name: &str| table.property(name).unwrap_or_default() != marks[name];
        let read_to = table.property(READ_TO).and_then(|text| {
            text.strip_prefix(&log.metadata.uuid().to_string())?.trim().parse().ok()
        });
        let (is_due, erased) = match scope {
            Scope::New => (false, &[][..]),
            Scope::Due => (differs(RULES) || differs(REMOVAL), &[][..]),
            Scope::Erased(keys, before) => {
                (table.property(REMOVAL).unwrap_or_default() != before, keys)
            }
        };
        if !is_due && erased.is_empty() && !differs(READ_TO) {
            return Ok(None);
        }
        let (contents, log) = (table.contents().await?, log.contents().await?);
        let mut keys = None;
        if !is_due && read_to.is_some() && log.rows(read_to) <= MOST_NEW_RECORDS {
            let mut touched = erased.to_vec();
            log.visit(&Scan { after: read_to, ..heads(target) }, |found| touched.push(found.row))
                .await?;
            keys = Some(Keys::new(target.identity(), &touched));
        }
        let purges = differs(REMOVAL) && (keys.is_none() || !erased.is_empty());
        marks.retain(|name, _| keys.is_none() || name == READ_TO || (name == REMOVAL && purges));
        let mut edit = Box::pin(reconcile(&contents, &log, target, keys.as_ref(), purges)).await?;
        edit.properties = marks;
        Box::pin(edit.commit()).await.map(Some)
    }
}

/// Returns the edit that gives these keys, or all, the versions of their records. With `purges`, no file keeps the
/// values of any other version of them.
async fn reconcile<'a>(
    table: &'a Contents,
    log: &Contents,
    target: &Target,
    keys: Option<&Keys>,
    purges: bool,
) -> Result<Edit<'a>> {
    let (fields, mut edit, mut known) =
        (version_fields(target), Edit::new(table), HashMap::<_, Vec<Place>>::default());
    let digest = |row: &Row| {
        let cells = fields.iter().map(|field| &row[field.slot]);
        hash::number(serde_json::to_vec(&Vec::from_iter(cells)).unwrap_or_default())
    };
    let scan =
        Scan { fields: fields.iter().collect(), keys, with_deleted: purges, ..Scan::default() };
    table
        .visit(&scan, |found| match found.is_deleted {
            true => edit.purge(found.place),
            false => known.entry(digest(&found.row)).or_default().push(found.place),
        })
        .await?;
    let mut writer = edit.writer()?;
    let is_known = |row: &Row| known.get_mut(&digest(row)).and_then(Vec::pop).is_some();
    write_versions(log, target, keys, &mut writer, is_known).await?;
    edit.add(writer.finish().await?);
    for place in known.into_values().flatten() {
        if purges { edit.purge(place) } else { edit.delete(place) }
    }
    Ok(edit)
}
