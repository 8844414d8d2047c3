//! The interface through which `Writes` is implemented in SQL.

pub mod inbox;
pub mod merging;

pub use inbox::InboxSql;

use crate::change::OrderToken;
use crate::destination::sql::{Definitions, Script, all, field_name};
use crate::destination::{Catalogue, Counting};
use crate::target::{Batch, Field, Row, State, Target};

/// Builds the scripts that change a target. There are two protocols: `Merging`, for warehouses with transactions, and
/// ClickHouse's, which only inserts.
pub trait Protocol: Send + Sync {
    fn syntax(&self) -> &dyn Definitions;

    /// Creates the state table and its row, unless they exist.
    fn create_state(&self, target: &Target) -> Vec<Script>;

    /// Stores `next` if `target`'s state version is still the stored one.
    fn swap_state(&self, target: &Target, next: &State) -> Script;

    /// Applies the batch. If the scripts return rows, their sum is the number of changes that won.
    fn write(&self, target: &Target, batch: Batch, counting: Counting) -> Vec<Script>;

    /// Stores `next`, tombstones each live row below `floor` at its own token, and deletes or soft-deletes the row.
    /// Kept rows of deleted items stay as they are. The statement `also` runs afterwards.
    fn sweep(
        &self,
        target: &Target,
        next: &State,
        floor: OrderToken,
        also: Option<String>,
    ) -> Vec<Script>;

    /// Attaches the rows to the script, and returns a SELECT of these fields, typed and named by `field_name`. The
    /// fields must be keys, tokens, times or text, in the order of their slots.
    fn stage(&self, fields: &[Field], rows: Vec<Row>, script: &mut Script) -> String;

    /// Returns the clause after `FROM rows AS t` that selects the rows equal to one of `staged` in these fields.
    fn choose(&self, fields: &[&Field], staged: &str) -> String {
        format!("JOIN ({staged}) AS s ON {}", equals_staged(self.syntax(), fields))
    }

    /// Returns what follows a column to say that it has one of the rows' values of this field. That adds nothing to a
    /// join with those rows, but lets some warehouses read less. It is `None` on the others.
    fn among(&self, _field: &Field, _rows: &[Row], _script: &mut Script) -> Option<String> {
        None
    }

    /// Returns the condition that the row `t` equals none of `staged` in these fields.
    fn is_not_among(&self, fields: &[&Field], staged: &str) -> String {
        format!(
            "NOT EXISTS (SELECT 1 FROM ({staged}) AS s WHERE {})",
            equals_staged(self.syntax(), fields)
        )
    }

    /// Returns statements that delete the `selected` rows from the table with this prefix. `selected` is a SELECT of
    /// `removal::match_columns`. The writers must be stopped.
    fn delete(&self, target: &Target, prefix: &str, selected: &str) -> Vec<String>;

    /// Like `delete`, for the history and a SELECT that has window functions.
    fn prune_history(&self, target: &Target, selected: &str) -> Vec<String> {
        self.delete(target, crate::target::names::HISTORY, selected)
    }

    /// Returns statements that remove from the target table any trace of a key that was deleted before the horizon.
    fn prune_table(&self, _target: &Target, _horizon: OrderToken) -> Vec<String> {
        Vec::new()
    }

    /// Makes the script fail with a stale layout unless the fence of `target`'s lock is still stored. `is_definition`
    /// says that the script may be DDL, such as a rename or a drop.
    fn fence(&self, target: &Target, script: Script, is_definition: bool) -> Vec<Script>;

    /// Replaces the checkpoint with this name.
    fn save_checkpoint(&self, target: &Target, name: &str, text: &str) -> Script;

    /// Returns how much memory a bulk load may fill for one write, or `None` if bulk loads go through the inbox.
    fn buffer_bytes(&self) -> Option<usize>;

    /// Returns the inbox, which a protocol has if and only if it has transactions.
    fn inbox(&self) -> Option<&(dyn InboxSql + Sync)> {
        None
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        None
    }

    /// Returns statements that add what this protocol needs to the target's tables, beyond their fields.
    fn prepare_table(&self, _target: &Target, _catalogue: &Catalogue) -> Vec<String> {
        Vec::new()
    }
}

pub trait Transactions {
    fn dialect(&self) -> &dyn merging::Dialect;

    /// Returns a transaction that runs the statements with the target locked, unless its state has changed.
    fn locked(&self, target: &Target, statements: Vec<String>) -> Script;
}

fn equals_staged(syntax: &dyn Definitions, fields: &[&Field]) -> String {
    all(fields, |field| format!("{} = s.{}", syntax.column("t", field), field_name(field.slot)))
}
