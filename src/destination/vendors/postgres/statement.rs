//! The guarded write as one statement, so that each key is looked up once to be judged, and once to be changed.

use crate::destination::sql::protocol::merging::{
    Changes, Steps, beats, beats_or_lacks, with_times,
};
use crate::destination::sql::{all, staged_field};
use crate::target::{Field, names, slot};

/// Returns a query that applies the changes, and counts those that won. All its parts see the tables as they were.
pub fn judge_and_write(steps: &Steps, changes: &Changes) -> String {
    let Steps { dialect, target, .. } = steps;
    let (given, ([token, time], follows)) = match &changes.unordered {
        Some((given, earliest)) => {
            (given, steps.ordering(|alias| format!(" AND {}", steps.is_recent(alias, *earliest))))
        }
        None => (&changes.all, ([slot::TOKEN, slot::CHANGED_AT].map(staged_field), "TRUE".into())),
    };
    let stored = ["t", "g"].map(|alias| {
        let lacks = all(target.identity(), |key| format!("{} IS NULL", dialect.column(alias, key)));
        format!("{} AS {alias}_token, {lacks} AS lacks_{alias}", steps.token(alias))
    });
    let judged = steps.above_floor(format!(
        "SELECT {}, {} FROM {} WHERE {follows}",
        with_times(steps.staged, &token, &time),
        stored.join(", "),
        steps.beside_stored(given, |_| String::new()),
    ));

    let replaces = |alias: &str| {
        format!("NOT s.lacks_{alias} AND {} AND {}", steps.same_key("t"), beats(&steps.token("t")))
    };
    let upsert = |table: &str, fields: &[&Field], alias: &str, is_chosen: &str| {
        let (table, (columns, values)) = (dialect.table(table), steps.columns_and_values(fields));
        let assignments = steps.assignments(fields);
        [
            format!(
                "UPDATE {table} AS t SET {assignments} FROM _skippr_judged AS s WHERE {is_chosen} AND {}",
                replaces(alias)
            ),
            format!(
                "INSERT INTO {table} ({columns}) SELECT {values} FROM _skippr_judged AS s WHERE {is_chosen} AND s.lacks_{alias}"
            ),
        ]
    };
    let (is_newer, is_kept) = (steps.beats_tombstone("s.g_token"), steps.is_set(slot::KEPT));
    let mut writes = Vec::new();
    if changes.deletes.is_some() {
        let (tombstones, is_delete) =
            (target.table(names::TOMBSTONES), steps.is_set(slot::DELETED));
        writes.extend(upsert(&tombstones, &target.tombstone_fields(), "g", &is_delete));
        writes.push(format!(
            "DELETE FROM {} AS t USING _skippr_judged AS s WHERE {is_newer} AND NOT ({is_kept}) AND {}",
            dialect.table(&target.name),
            replaces("t"),
        ));
    }
    let is_written = format!("{is_newer} AND {is_kept}");
    writes.extend(upsert(&target.name, &target.row_fields(), "t", &is_written));
    let writes =
        writes.iter().enumerate().map(|(number, sql)| format!(",\n_skippr_{number} AS ({sql})"));
    format!(
        "WITH _skippr_judged AS MATERIALIZED ({judged}){}\nSELECT CAST(COUNT(*) AS text) FROM _skippr_judged AS s WHERE {}",
        writes.collect::<String>(),
        all(["s.t_token", "s.g_token"], beats_or_lacks),
    )
}
