//! The two ways of keeping the contract of `Writes` in SQL.

pub mod inbox;
pub mod merging;

pub use inbox::InboxSql;

use crate::change::OrderToken;
use crate::destination::sql::script::field_name;
use crate::destination::sql::syntax::all;
use crate::destination::sql::{Script, Syntax};
use crate::destination::{Catalogue, Counting};
use crate::target::{Batch, Field, Row, State, Target};

/// The columns of the table of checkpoints.
pub const NAME: &str = "name";
pub const NOTE: &str = "note";

/// Builds the scripts that change a target. There are two: `Merging`, for warehouses with
/// transactions, and ClickHouse's, which only inserts.
pub trait Protocol: Send + Sync {
    fn syntax(&self) -> &dyn Syntax;

    /// Makes the state table and its row, unless they exist.
    fn create_state(&self, target: &Target) -> Vec<Script>;

    /// Stores `next` if `target`'s version is still the stored one.
    fn swap_state(&self, target: &Target, next: &State) -> Script;

    /// If scripts return rows, they add up to the number of changes that won.
    fn write(&self, target: &Target, batch: Batch, counting: Counting) -> Vec<Script>;

    /// Stores `next`, and tombstones each live row below `floor` at its own token. The row is then
    /// removed, or marked where deletes are soft. Kept rows stay as they are. `also` follows.
    fn sweep(
        &self,
        target: &Target,
        next: &State,
        floor: OrderToken,
        also: Option<String>,
    ) -> Vec<Script>;

    /// Attaches the rows to the script, and returns a SELECT of these fields, with their types and
    /// under their `field_name`s. They are keys, tokens, times or text, in the order of their slots.
    fn stage(
        &self,
        target: &Target,
        fields: &[Field],
        rows: Vec<Row>,
        script: &mut Script,
    ) -> String;

    /// What follows `FROM rows AS t` to choose the rows that equal one of `staged` in these fields.
    fn choose(&self, fields: &[&Field], staged: &str) -> String {
        let same = all(fields, |field| {
            format!("{} = s.{}", self.syntax().column("t", field), field_name(field.slot))
        });
        format!("JOIN ({staged}) AS s ON {same}")
    }

    /// Statements that delete from the table with this prefix what a SELECT of `removal::doomed`
    /// names. The writers must be stopped.
    fn delete(&self, target: &Target, prefix: &str, selected: &str) -> Vec<String>;

    /// Like `delete`, for the history and a SELECT that has window functions.
    fn prune_history(&self, target: &Target, selected: &str) -> Vec<String> {
        self.delete(target, crate::target::names::HISTORY, selected)
    }

    /// Statements that remove from the target table whatever still names a key that was deleted
    /// before the horizon.
    fn prune_table(&self, _target: &Target, _horizon: OrderToken) -> Vec<String> {
        Vec::new()
    }

    /// The script, so that it fails with a stale layout unless the stored mark still has the holder
    /// that `target`'s has. A definition changes a table's name, or drops one.
    fn fence(&self, target: &Target, script: Script, is_definition: bool) -> Vec<Script>;

    /// Replaces the note of that name.
    fn save_checkpoint(&self, target: &Target, name: &str, note: &str) -> Script;

    /// How much memory a bulk load may fill with rows for one write. `None` where it uses the inbox.
    fn buffer_bytes(&self) -> Option<usize>;

    fn has_transactions(&self) -> bool;

    fn inbox(&self) -> Option<&(dyn InboxSql + Sync)> {
        None
    }

    /// What this protocol needs of the target table, beyond its columns.
    fn prepare_table(&self, _target: &Target, _catalogue: &Catalogue) -> Vec<String> {
        Vec::new()
    }
}
