//! Orders the changes of one stream by sequence number, as `target/streams.rs` describes.
//!
//! A change that follows a stored one takes the stored time, if that is later than its own. A change that comes before
//! a stored one is left out. After that, the guards need only compare tokens.

use super::steps::Steps;
use crate::change::{OrderToken, SEQUENCE_DIGITS, TIME_DIGITS};
use crate::destination::sql::{field_name, list, staged_field};
use crate::target::{Field, slot};

impl Steps<'_> {
    /// Returns a SELECT of these fields of the changes that are not left out, with their new tokens and times. Stored
    /// tokens below `earliest` are ignored.
    pub fn in_order(&self, changes: &str, fields: &[Field], earliest: OrderToken) -> String {
        let (from, [token, changed_at], follows) = self.placing(changes, earliest);
        format!("SELECT {} FROM {from} WHERE {follows}", with_times(fields, &token, &changed_at))
    }

    /// Returns the parts of `in_order`: its FROM clause, the new token and time, and its WHERE condition.
    pub fn placing(&self, changes: &str, earliest: OrderToken) -> (String, [String; 2], String) {
        let is_recent = |alias: &str| format!(" AND {}", self.is_recent(alias, earliest));
        let (times, follows) = self.ordering(|_| String::new());
        (self.beside_stored(changes, is_recent), times, follows)
    }

    /// Returns a FROM clause with each change, its row and its tombstone. `also` gives the end of each join's condition.
    pub fn beside_stored(&self, changes: &str, also: impl Fn(&str) -> String) -> String {
        let (dialect, target) = (self.dialect, self.target);
        let tables = [("t", dialect.table(&target.name)), ("g", dialect.tombstones(target))];
        let joins = tables.map(|(alias, table)| {
            format!("LEFT JOIN {table} AS {alias} ON {}{}", self.same_key(alias), also(alias))
        });
        format!("({changes}) AS s {}", joins.join(" "))
    }

    pub fn is_recent(&self, alias: &str, earliest: OrderToken) -> String {
        format!("{} >= {}", self.token(alias), self.dialect.token(earliest))
    }

    /// Returns the change's new token and time, and the condition that it is not left out. `also` gives the end of the
    /// condition under which the row or the tombstone is compared.
    pub fn ordering(&self, also: impl Fn(&str) -> String) -> ([String; 2], String) {
        let (dialect, target, own) = (self.dialect, self.target, staged_field(slot::TOKEN));
        let same_stream = |alias| {
            let (theirs, ours) = (self.stream_of(&self.token(alias)), self.stream_of(&own));
            format!("{theirs} = {ours}{}", also(alias))
        };
        let follows = ["t", "g"].map(|alias| {
            let (theirs, ours) = (self.sequence_of(&self.token(alias)), self.sequence_of(&own));
            format!("CASE WHEN {theirs} > {ours} AND {} THEN 1 ELSE 0 END = 0", same_stream(alias))
        });
        // A row's token is never below that of its key's tombstone, so the row is checked first.
        let lifted = |value: &dyn Fn(&str) -> String, otherwise: &str| {
            let cases = ["t", "g"].map(|alias| {
                let theirs = self.token(alias);
                format!("WHEN {theirs} > {own} AND {} THEN {}", same_stream(alias), value(alias))
            });
            format!("CASE {} ELSE {otherwise} END", cases.join(" "))
        };
        let token = lifted(&|alias| self.at_time_of(&self.token(alias), &own), &own);
        let stored_time = |alias: &str| dialect.column(alias, target.field(slot::CHANGED_AT));
        let changed_at = lifted(&stored_time, &staged_field(slot::CHANGED_AT));
        ([token, changed_at], follows.join(" AND "))
    }

    /// Returns a condition under which the change wins with its own token, whatever the streams are.
    #[cfg(feature = "duckdb")]
    pub fn plainly_beats(&self, alias: &str) -> String {
        let (theirs, ours) = (self.token(alias), staged_field(slot::TOKEN));
        let is_no_earlier = format!("{} >= {}", self.sequence_of(&ours), self.sequence_of(&theirs));
        format!("{} AND {is_no_earlier}", super::beats(&theirs))
    }

    /// Gives all the changes of one key and one stream the latest of their times.
    pub fn at_one_time(&self, changes: &str) -> String {
        let [own, time] = [slot::TOKEN, slot::CHANGED_AT].map(staged_field);
        let (key, stream) = (self.key(), self.stream_of(&own));
        let latest = |value: &str| format!("MAX({value}) OVER (PARTITION BY {key}, {stream})");
        let unless_unknown = |own: &str, lifted: String| {
            format!("CASE WHEN {stream} IS NULL THEN {own} ELSE {lifted} END")
        };
        let token = unless_unknown(&own, self.at_time_of(&latest(&own), &own));
        let columns = with_times(self.staged, &token, &unless_unknown(&time, latest(&time)));
        format!("SELECT {columns} FROM ({changes}) AS s")
    }

    /// Filters out the puts below the floor.
    pub fn above_floor(&self, changes: String) -> String {
        let Some(floor) = self.target.state.floor else { return changes };
        let (token, floor) = (field_name(slot::TOKEN), self.dialect.token(floor));
        let is_delete = self.is_set(slot::DELETED);
        format!("SELECT s.* FROM ({changes}) AS s WHERE {is_delete} OR s.{token} >= {floor}")
    }

    /// Returns an expression that numbers the token's stream, and is NULL if the stream is not known.
    fn stream_of(&self, token: &str) -> String {
        let (dialect, streams) = (self.dialect, &self.target.state.status.streams);
        let least = dialect.literal(streams.least_sequence().as_str());
        let starts = streams.starts().enumerate().map(|(number, start)| {
            format!(" WHEN {token} >= {} THEN {number}", dialect.token(start))
        });
        let (sequence, starts) = (self.sequence_of(token), starts.collect::<String>());
        format!("CASE WHEN {sequence} < {least} THEN NULL{starts} END")
    }

    fn at_time_of(&self, other: &str, token: &str) -> String {
        let time = self.dialect.digits(other, 1, TIME_DIGITS);
        format!("CONCAT({time}, {})", self.sequence_of(token))
    }

    fn sequence_of(&self, token: &str) -> String {
        self.dialect.digits(token, TIME_DIGITS + 1, SEQUENCE_DIGITS)
    }
}

/// Lists the fields of `s` for a SELECT, with these expressions for the token and the time.
pub fn with_times(fields: &[Field], token: &str, changed_at: &str) -> String {
    list(fields.iter().filter(|field| field.slot != slot::LOADED_AT), |field| {
        let name = field_name(field.slot);
        match field.slot {
            slot::TOKEN => format!("{token} AS {name}"),
            slot::CHANGED_AT => format!("{changed_at} AS {name}"),
            _ => format!("s.{name}"),
        }
    })
}
