//! The statements that make the guarded write fast on a DuckDB file, and keep a stream's changes in order.

use crate::change::OrderToken;
use crate::destination::sql::protocol::merging::{Changes, Contenders, Steps, with_times};
use crate::destination::sql::{Script, all, field_name};
use crate::target::{Field, slot};

const MOVED: &str = "temp.main._skippr_moved";
/// The text in the error with which the shortcut gives up.
pub const CONTESTED: &str = "dynamerge_contested";

/// Implements `Dialect::shortcut`, with one pass over the table. Tokens take longer to read than keys, so they are read
/// only for recent rows. Those are told by `_skippr_changed_at`, which is the token's time and is read far quicker.
pub fn if_all_win(steps: &Steps, changes: &Contenders) -> Vec<String> {
    let (Steps { dialect, target, .. }, Contenders { all, keys, since }) = (steps, changes);
    let (table, tombstones) = (dialect.table(&target.name), dialect.tombstones(target));
    let (time, since) =
        (dialect.column("t", target.field(slot::CHANGED_AT)), dialect.instant(*since));
    let (wins, give_up) = (steps.plainly_beats("t"), format!("ERROR '{CONTESTED}'"));
    let merge = |table: &str| {
        format!("MERGE INTO {table} AS t USING ({keys}) AS s ON {}", steps.same_key("t"))
    };
    let (is_delete, buried) = (steps.is_set(slot::DELETED), target.tombstone_fields());
    let [(tombstone_columns, tombstone_values), (columns, values)] =
        [&buried, &target.row_fields()].map(|fields| steps.columns_and_values(fields));
    vec![
        // A time is NULL if its column was dropped and made again.
        format!(
            "SELECT CASE WHEN COUNT(*) > 0 THEN error('{CONTESTED}') END FROM {table} AS t WHERE {time} IS NULL"
        ),
        format!(
            "{} WHEN MATCHED AND ({time} < {since} OR {wins}) IS NOT TRUE THEN {give_up}\n\
             WHEN MATCHED AND {is_delete} THEN UPDATE SET {}\n\
             WHEN NOT MATCHED AND {is_delete} THEN INSERT ({tombstone_columns}) VALUES ({tombstone_values})",
            merge(&tombstones),
            steps.assignments(&buried),
        ),
        format!(
            "{} AND {time} >= {since} WHEN MATCHED AND {wins} THEN DELETE WHEN MATCHED THEN {give_up}",
            merge(&table)
        ),
        format!("{} AND {time} < {since} WHEN MATCHED THEN DELETE", merge(&table)),
        format!(
            "INSERT INTO {table} ({columns}) SELECT {values} FROM ({all}) AS s WHERE {}",
            steps.is_set(slot::KEPT)
        ),
    ]
}

/// Like `Steps::same_key`, but for a relation `alias` that also has the staged field names.
fn is_key_of(steps: &Steps, alias: &str) -> String {
    all(steps.target.identity(), |field| format!("{alias}.{0} = s.{0}", field_name(field.slot)))
}

/// Lists the few changes that lose or repeat, then deletes the winners' rows and inserts the new ones, since DuckDB
/// updates in place slowly.
///
/// A row or tombstone older than every change cannot beat any of them, so the guards read only the recent ones. Recent
/// rows lie together at the table's end, and DuckDB skips the rest unread.
///
/// Each join takes memory for every column. So whole rows are inserted with their original tokens, and the few tokens
/// that `in_order` has changed are updated afterwards.
pub fn winners_first(steps: &Steps, changes: &Changes, script: &mut Script) {
    const KNOWN: &str = "temp.main._skippr_known";
    let (table, all_changes) = (steps.dialect.table(&steps.target.name), &changes.all);
    let key = steps.key();
    let [token, deleted] = [slot::TOKEN, slot::DELETED].map(field_name);
    let as_they_came = changes.unordered.as_ref().map_or(all_changes, |(changes, _)| changes);
    let left_out = changes.unordered.as_ref().map(|(changes, _)| format!("\nUNION ALL SELECT {key}, TRUE FROM ({changes}) AS s ANTI JOIN _skippr_changes AS c ON {}", is_key_of(steps, "c")));
    let known_to = |table: &str, alias: &str, loses: &str| {
        let theirs = steps.token(alias);
        format!(
            "SELECT {key}, {loses} AS loses FROM _skippr_changes AS s JOIN {table} AS {alias} ON {} AND {theirs} >= s.{token} \
             WHERE {theirs} >= (SELECT MIN({token}) FROM _skippr_changes)",
            steps.same_key(alias)
        )
    };
    script.push(format!(
        "CREATE OR REPLACE TEMP TABLE _skippr_known AS WITH _skippr_changes AS (SELECT {key}, {token}, {deleted} FROM ({all_changes}) AS s)\n\
         SELECT {key}, bool_or(loses) AS loses FROM ({}\nUNION ALL {}{}) AS s GROUP BY {key}",
        known_to(&table, "t", "TRUE"),
        known_to(&steps.dialect.tombstones(steps.target), "g", &format!("NOT {}", steps.beats_tombstone(&steps.token("g")))),
        left_out.unwrap_or_default(),
    ));
    script.push_query(format!(
        "SELECT CAST(COUNT(*) - (SELECT COUNT(*) FROM {KNOWN}) AS VARCHAR) FROM ({as_they_came})"
    ));
    if let Some(deletes) = &changes.deletes {
        script.statements.extend(steps.write_tombstones(&steps.deletes_in(deletes)));
    }
    let without_losers = |changes: &str| {
        let is_known = is_key_of(steps, "k");
        format!(
            "(SELECT * FROM {changes} AS s ANTI JOIN {KNOWN} AS k ON k.loses AND {is_known}) AS s"
        )
    };
    let winners = without_losers(&format!("({as_they_came})"));
    let (columns, values) = steps.columns_and_values(&steps.target.row_fields());
    let (same_key, is_kept) = (steps.same_key("t"), steps.is_set(slot::KEPT));
    // A winner's stored row never has the winner's token, so the rows that this snapshot has loaded can be skipped.
    let is_other = changes.stamp.map(|stamp| {
        format!(" AND {} IS DISTINCT FROM {}", steps.token("t"), steps.dialect.token(stamp))
    });
    let is_other = is_other.unwrap_or_default();
    script.push(format!(
        "MERGE INTO {table} AS t USING {winners} ON {same_key}{is_other} WHEN MATCHED THEN DELETE"
    ));
    script.push(format!(
        "INSERT INTO {table} ({columns}) SELECT {values} FROM {winners} WHERE {is_kept}"
    ));
    if changes.unordered.is_some() {
        let [token, changed_at] = [slot::TOKEN, slot::CHANGED_AT]
            .map(|slot| steps.dialect.column("", steps.target.field(slot)));
        script.push(format!("UPDATE {table} AS t SET {token} = s.token, {changed_at} = s.changed_at FROM {} WHERE {same_key}", without_losers(MOVED)));
    }
}

/// Implements `Dialect::in_order`. Both forms of the write delete a row, and so its token, before they insert the next.
/// So the few changes that a stored token retimes or leaves out are listed in a temporary table first.
pub fn in_order(
    steps: &Steps,
    changes: &str,
    fields: &[Field],
    earliest: OrderToken,
    script: &mut Script,
) -> String {
    let key = steps.key();
    let [own_token, own_time] = [slot::TOKEN, slot::CHANGED_AT].map(field_name);
    let (from, [token, time], follows) = steps.placing(changes, earliest);
    script.push(format!(
        "CREATE OR REPLACE TEMP TABLE _skippr_moved AS SELECT {key}, bool_and({follows}) AS follows, \
         MAX({token}) AS token, MAX({time}) AS changed_at FROM {from} \
         WHERE NOT ({follows}) OR {token} <> s.{own_token} GROUP BY {key}"
    ));
    let same_key = is_key_of(steps, "m");
    let token = format!("COALESCE(m.token, s.{own_token})");
    let columns = with_times(fields, &token, &format!("COALESCE(m.changed_at, s.{own_time})"));
    format!(
        "SELECT {columns} FROM ({changes}) AS s LEFT JOIN {MOVED} AS m ON {same_key} \
         WHERE m.follows IS NOT FALSE"
    )
}
