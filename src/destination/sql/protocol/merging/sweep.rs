//! The statements of the sweep that follows a complete snapshot.

use super::steps::Steps;
use super::{Dialect, field_name};
use crate::change::OrderToken;
use crate::destination::sql::syntax::list;
use crate::target::{ColumnType, Target, slot};

/// Returns statements that tombstone each live row below the floor at its own token, then delete or soft-delete it.
pub fn sweep(dialect: &dyn Dialect, target: &Target, floor: OrderToken) -> Vec<String> {
    let (table, is_swept) = (dialect.table(&target.name), dialect.is_live_below("", target, floor));
    let copied = target
        .key_fields()
        .iter()
        .chain([slot::TOKEN, slot::CHANGED_AT].map(|slot| target.field(slot)));
    let fields = list(copied, |field| {
        format!("{} AS {}", dialect.column("w", field), field_name(field.slot))
    });
    let not_expired = format!(
        "CAST({} AS {}) AS {}",
        dialect.boolean(false),
        dialect.cast_type(ColumnType::Boolean),
        field_name(slot::EXPIRED)
    );
    let rows = format!(
        "SELECT {fields}, {not_expired} FROM {table} AS w WHERE {}",
        dialect.is_live_below("w", target, floor)
    );
    let mut statements = Steps::new(dialect, target).write_tombstones(&rows);
    let [deleted, loaded_at] =
        [slot::DELETED, slot::LOADED_AT].map(|slot| dialect.column("", target.field(slot)));
    statements.push(if target.state.policy.keeps(false) {
        format!(
            "UPDATE {table} SET {deleted} = {}, {loaded_at} = {} WHERE {is_swept}",
            dialect.boolean(true),
            dialect.now()
        )
    } else {
        format!("DELETE FROM {table} WHERE {is_swept}")
    });
    statements
}
