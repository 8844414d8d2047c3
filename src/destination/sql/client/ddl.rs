//! The statements that give a target the tables, columns and views that it lacks.

use super::Warehouse;
use super::reads::as_texts;
use crate::base::error::Result;
use crate::destination::sql::state_row;
use crate::destination::sql::views::{self, ViewRepairs};
use crate::destination::{Catalogue, foreign};
use crate::target::history::settled::SETTLED;
use crate::target::tables::Role;
use crate::target::{ColumnType, FORMAT, Field, Target, names, slot, tables};

#[derive(Debug, Default)]
pub struct Ddl {
    pub statements: Vec<String>,
    pub views: ViewRepairs,
    /// Queries that fail unless each new table has its last column. Another writer, with fewer columns claimed, may
    /// have created the table first.
    pub checks: Vec<String>,
    /// Whether a table or column that held data was dropped.
    pub is_damaged: bool,
}

impl Ddl {
    pub fn new(warehouse: &Warehouse, target: &Target, catalogue: &Catalogue) -> Result<Self> {
        let syntax = warehouse.syntax();
        let mut ddl = Self::default();
        for table in tables::specs(target) {
            let missing = catalogue.missing(&table.name, &table.fields);
            if !catalogue.has(&table.name) {
                ddl.statements.push(syntax.create_table(&table));
                let last = target.data_fields().last().filter(|_| table.role != Role::Tombstones);
                ddl.checks.extend(last.map(|last| {
                    let (table, text) = (syntax.table(&table.name), as_texts(syntax, [last]));
                    format!("SELECT {text} FROM {table} AS t WHERE 1 = 0")
                }));
            } else if catalogue.is_foreign(&table) {
                return Err(foreign(&table.name));
            } else if !missing.is_empty() {
                ddl.statements.extend(syntax.add_columns(&table.name, &missing));
            }
            let is_settled = |field: &&Field| target.settled_fields().contains(field);
            ddl.is_damaged |= missing.iter().any(|field| target.was_built(field))
                || (missing.iter().any(is_settled) && catalogue.has_column(&table.name, SETTLED));
        }
        ddl.is_damaged |=
            target.state.status.has_inbox && !catalogue.has(&target.table(names::INBOX));
        let state = target.table(names::STATE);
        if target.state.format == FORMAT
            && catalogue.has(&state)
            && !target.name.starts_with(names::RESERVED)
        {
            let mut hints = state_row::hints(target);
            hints.retain(|hint| !catalogue.has_column(&state, hint));
            let field = |hint: &String| Field::new(slot::FIRST_KEY, hint, ColumnType::Integer);
            let hints: Vec<_> = hints.iter().map(field).collect();
            if !hints.is_empty() {
                ddl.statements.extend(syntax.add_columns(&state, &Vec::from_iter(&hints)));
            }
        }
        ddl.statements.extend(warehouse.protocol.prepare_table(target, catalogue));
        ddl.views = views::repairs(syntax, target, catalogue, !ddl.statements.is_empty())?;
        ddl.statements.append(&mut ddl.views.statements);
        Ok(ddl)
    }

    pub fn into_statements(self) -> impl Iterator<Item = String> {
        self.statements.into_iter().chain(self.views.replacements.into_iter().map(|(_, sql)| sql))
    }
}
