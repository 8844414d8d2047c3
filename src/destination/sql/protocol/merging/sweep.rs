//! The statements of the sweep that follows a complete snapshot.

use super::Dialect;
use super::steps::Steps;
use crate::change::OrderToken;
use crate::destination::sql::removal::tombstone_copies;
use crate::destination::sql::{field_name, list};
use crate::target::{ColumnType, Target, slot};

/// Returns statements that tombstone each live row below the floor at its own token, then delete or soft-delete it.
pub fn sweep(dialect: &dyn Dialect, target: &Target, floor: OrderToken) -> Vec<String> {
    let (table, is_swept) = (dialect.table(&target.name), dialect.is_live_below("", target, floor));
    let fields = list(tombstone_copies(target), |field| {
        format!("{} AS {}", dialect.column("w", field), field_name(field.slot))
    });
    let (no, boolean) = (dialect.boolean(false), dialect.cast_type(ColumnType::Boolean));
    let not_expired = format!("CAST({no} AS {boolean}) AS {}", field_name(slot::EXPIRED));
    let is_copied = dialect.is_live_below("w", target, floor);
    let rows = format!("SELECT {fields}, {not_expired} FROM {table} AS w WHERE {is_copied}");
    let mut statements = Steps::new(dialect, target).write_tombstones(&rows);
    let [deleted, loaded_at] =
        [slot::DELETED, slot::LOADED_AT].map(|slot| dialect.column("", target.field(slot)));
    statements.push(if target.state.policy.keeps(false) {
        let (yes, now) = (dialect.boolean(true), dialect.now());
        format!("UPDATE {table} SET {deleted} = {yes}, {loaded_at} = {now} WHERE {is_swept}")
    } else {
        format!("DELETE FROM {table} WHERE {is_swept}")
    });
    statements
}
