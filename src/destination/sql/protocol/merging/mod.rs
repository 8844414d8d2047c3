//! The guarded MERGE protocol, written once for every warehouse that has transactions.

mod dialect;
mod inbox;
mod order;
mod steps;
mod sweep;

pub use dialect::{Dialect, KeyParts, stage_as_json};
#[cfg(any(feature = "duckdb", feature = "postgres"))]
pub use order::with_times;
#[cfg(any(feature = "duckdb", feature = "postgres"))]
pub use steps::beats;
#[cfg(feature = "postgres")]
pub use steps::beats_or_lacks;
pub use steps::{Changes, Contenders, Steps, apply_in_steps};

use super::{InboxSql, Protocol, Transactions};
use crate::change::OrderToken;
use crate::destination::Counting;
use crate::destination::log_rows::{NAME, NOTE};
use crate::destination::sql::removal::{identity_and_token, match_column};
use crate::destination::sql::{Definitions, Script, all, list, state_row};
use crate::target::{Batch, ColumnType, Field, Row, State, Target, is_set, names, slot, token_of};

/// Every transaction increments this one column, since DuckDB detects conflicts per column.
const COUNTER: &str = "counter";

pub struct Merging<D>(pub D);

impl<D: Dialect> Protocol for Merging<D> {
    fn syntax(&self) -> &dyn Definitions {
        &self.0
    }

    fn create_state(&self, target: &Target) -> Vec<Script> {
        let dialect = &self.0;
        let cell = |column: &str, value: &str, kind| {
            format!("CAST({value} AS {}) AS {}", dialect.cast_type(kind), dialect.quote(column))
        };
        let number =
            |column: &str, value: u32| cell(column, &value.to_string(), ColumnType::Integer);
        let mut row =
            vec![number(state_row::FORMAT_COLUMN, target.state.format), number(COUNTER, 0)];
        for (column, text) in state_row::texts(&target.state) {
            row.push(cell(column, &dialect.literal(&text), ColumnType::Text));
        }
        row.extend(state_row::hints(target).iter().map(|hint| number(hint, 0)));
        let select = format!("SELECT {}", row.join(", "));
        vec![Script::command(dialect.create_table_as(&target.table(names::STATE), &select))]
    }

    fn swap_state(&self, target: &Target, next: &State) -> Script {
        self.transaction(target, |script| script.push(self.store(target, next)))
    }

    fn write(&self, target: &Target, batch: Batch, counting: Counting) -> Vec<Script> {
        let dialect = &self.0;
        let own = &target.fields()[..target.fields().len() - target.data_fields().len()];
        let is_staged = |field: &&Field| {
            !dialect.skips_empty_columns()
                || field.slot < own.len()
                || batch.rows().iter().any(|row| row[field.slot].is_some())
        };
        let staged: Vec<Field> = target.fields().iter().filter(is_staged).cloned().collect();
        let mut opening = Script::default();
        let among =
            target.identity().next().and_then(|key| dialect.among(key, batch.rows(), &mut opening));
        let steps = Steps { dialect, target, staged: &staged, among };
        let is_delete = |row: &&Row| is_set(&row[slot::DELETED]) && target.is_change(row);
        let has_deletes = batch.rows().iter().any(|row| is_delete(&row));
        let tokens: Vec<_> = batch.rows().iter().filter_map(token_of).collect();
        let (least, greatest) = (tokens.iter().copied().min(), tokens.iter().copied().max());
        let stamp = least.filter(|_| tokens.len() > 1 && least == greatest);
        let earliest = target.state.status.streams.earliest_competing_token(tokens.into_iter());
        let since = least.filter(|_| least >= target.state.floor);
        let since = since.map(|least| earliest.unwrap_or(least).min(least).time());
        let in_order = |changes: String, fields: &[Field], script: &mut Script| match earliest {
            Some(earliest) => {
                steps.above_floor(dialect.in_order(&steps, &changes, fields, earliest, script))
            }
            None => changes,
        };
        vec![self.transaction(target, |script| {
            script.payloads = opening.payloads;
            // If each mention of the rows repeats them in the SQL, the tombstones get a smaller payload of their own.
            let deletes = (has_deletes && dialect.inlines_rows()).then(|| {
                let width = target.rescued().slot;
                let keys = batch.rows().iter().filter(is_delete).map(|row| row[..width].to_vec());
                let fields = &target.fields()[..width];
                in_order(self.stage(fields, keys.collect(), script), fields, script)
            });
            let texts = dialect.stage(script, batch.into_rows(), &staged);
            let mut all = steps::typed(dialect, &texts, &staged);
            if target.state.policy.history {
                all = steps.append_versions(dialect.keep_for_reuse(all, script), script);
            }
            let keys = &steps.for_table(steps::typed(dialect, &texts, own));
            let contenders = since.map(|since| Contenders { all: &all, keys, since });
            if let Some(quicker) = contenders.and_then(|them| dialect.shortcut(&steps, &them)) {
                script.shortcut = [script.statements.clone(), quicker].concat();
            }
            let unordered = earliest.map(|earliest| (all.clone(), earliest));
            let all = in_order(all, &staged, script);
            let deletes = has_deletes.then(|| deletes.unwrap_or_else(|| all.clone()));
            let changes = Changes { all, deletes, unordered, stamp };
            dialect.apply(&steps, &changes, self.counts(counting), script);
        })]
    }

    fn sweep(
        &self,
        target: &Target,
        next: &State,
        floor: OrderToken,
        also: Option<String>,
    ) -> Vec<Script> {
        vec![self.transaction(target, |script| {
            script.statements.extend(sweep::sweep(&self.0, target, floor).into_iter().chain(also));
            script.push(self.store(target, next));
        })]
    }

    fn stage(&self, fields: &[Field], rows: Vec<Row>, script: &mut Script) -> String {
        steps::typed(&self.0, &self.0.stage(script, rows, fields), fields)
    }

    fn among(&self, field: &Field, rows: &[Row], script: &mut Script) -> Option<String> {
        self.0.among(field, rows, script)
    }

    fn delete(&self, target: &Target, prefix: &str, selected: &str) -> Vec<String> {
        let dialect = &self.0;
        let matches = all(identity_and_token(target), |field| {
            format!("{} = s.{}", dialect.column("t", field), match_column(field))
        });
        vec![dialect.delete_matching(&dialect.table(&target.table(prefix)), selected, &matches)]
    }

    fn fence(&self, target: &Target, mut script: Script, is_definition: bool) -> Vec<Script> {
        let dialect = &self.0;
        let state = dialect.table(&target.table(names::STATE));
        let check = dialect
            .abort_unless_any(&format!("{state} WHERE {}", state_row::has_fence(dialect, target)));
        script.surround(&[&check], &[]);
        if is_definition && dialect.defines_in_transactions() {
            script.surround(&[&self.lock(target)], &[]);
            dialect.make_atomic(&mut script);
        }
        vec![script]
    }

    fn save_checkpoint(&self, target: &Target, name: &str, text: &str) -> Script {
        let dialect = &self.0;
        let table = dialect.table(&target.table(names::CHECKPOINTS));
        let [name_column, text_column] = [NAME, NOTE].map(|column| dialect.quote(column));
        let (name, text) = (dialect.literal(name), dialect.literal(text));
        let columns = format!("{name_column}, {text_column}");
        self.transaction(target, |script| {
            script.push(format!("DELETE FROM {table} WHERE {name_column} = {name}"));
            script.push(format!("INSERT INTO {table} ({columns}) SELECT {name}, {text}"));
        })
    }

    fn buffer_bytes(&self) -> Option<usize> {
        self.0.buffer_bytes()
    }

    fn inbox(&self) -> Option<&(dyn InboxSql + Sync)> {
        Some(self)
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        Some(self)
    }
}

impl<D: Dialect> Transactions for Merging<D> {
    fn dialect(&self) -> &dyn Dialect {
        &self.0
    }

    fn locked(&self, target: &Target, statements: Vec<String>) -> Script {
        self.transaction(target, |script| script.statements.extend(statements))
    }
}

impl<D: Dialect> Merging<D> {
    /// Wraps `body` in a transaction that first locks the state row and checks the state version.
    fn transaction(&self, target: &Target, body: impl FnOnce(&mut Script)) -> Script {
        let dialect = &self.0;
        let mut script = Script::command(self.lock(target));
        script.push(self.check_version(target));
        body(&mut script);
        dialect.make_atomic(&mut script);
        if dialect.may_keep_lock_after_failure() {
            // A stale state version is the commonest failure, so it is also checked before the row is locked.
            script.surround(&[&self.check_version(target)], &[]);
        }
        script
    }

    fn lock(&self, target: &Target) -> String {
        let (state, counter) = (self.0.table(&target.table(names::STATE)), self.0.quote(COUNTER));
        format!("UPDATE {state} SET {counter} = {counter} + 1 WHERE 1 = 1")
    }

    fn counts(&self, counting: Counting) -> bool {
        counting == Counting::Exact || self.0.counts_for_free()
    }

    fn check_version(&self, target: &Target) -> String {
        let dialect = &self.0;
        let state = dialect.table(&target.table(names::STATE));
        let (column, version) =
            (dialect.quote(state_row::VERSION), dialect.literal(&target.state.version));
        dialect.abort_unless_any(&format!("{state} WHERE {column} = {version}"))
    }

    fn store(&self, target: &Target, next: &State) -> String {
        let dialect = &self.0;
        let values = list(state_row::texts(next), |(column, text)| {
            format!("{} = {}", dialect.quote(column), dialect.literal(&text))
        });
        let format = (next.format != target.state.format)
            .then(|| format!(", {} = {}", dialect.quote(state_row::FORMAT_COLUMN), next.format));
        let table = dialect.table(&target.table(names::STATE));
        format!("UPDATE {table} SET {values}{} WHERE 1 = 1", format.unwrap_or_default())
    }
}
