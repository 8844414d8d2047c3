//! Compares what a target should have with what exists, and makes what is missing.

use std::sync::Arc;

use super::Schema;
use super::Warehouse;
use crate::base::error::Result;
use crate::destination::sql::catalogue::foreign;
use crate::destination::sql::syntax::{Role, TableSpec, list};
use crate::destination::sql::vendor_error::stale_layout;
use crate::destination::sql::{Catalogue, Script, state_row, tables, views};
use crate::target::{ColumnType, FORMAT, Field, Target, names, slot};

/// The DDL that a target lacks.
#[derive(Debug, Default)]
pub struct Repairs {
    pub(super) statements: Vec<String>,
    /// Each fails unless a table that was to be created has its last column. A writer with fewer
    /// claims may have created it first.
    checks: Vec<String>,
    /// A table or column that held data was dropped.
    is_damaged: bool,
}

impl Repairs {
    pub fn is_damaged(&self) -> bool {
        self.is_damaged
    }

    pub fn is_empty(&self) -> bool {
        self.statements.is_empty()
    }
}

impl Schema<'_> {
    /// The names of all targets in the schema.
    pub async fn targets(&self) -> Result<Vec<String>> {
        let syntax = self.0.syntax();
        let condition = syntax.starts_with("TABLE_NAME", &syntax.stored_name(names::STATE));
        let rows = self
            .0
            .query(format!(
                "SELECT DISTINCT TABLE_NAME {} AND {condition}",
                syntax.columns_of_schema()
            ))
            .await?;
        let target =
            |table: &str| Some(table.to_lowercase().strip_prefix(names::STATE)?.to_owned());
        let mut targets: Vec<_> =
            rows.iter().filter_map(|row| target(row.first()?.as_ref()?)).collect();
        targets.retain(|target| !target.starts_with(names::RESERVED));
        targets.sort();
        Ok(targets)
    }

    pub async fn catalogue(&self, target: &Target) -> Result<Catalogue> {
        let syntax = self.0.syntax();
        let tables = tables::all(&target.name)
            .chain(views::names(syntax, target))
            .chain(target.state.status.views.owned.clone());
        self.catalogue_of(tables).await
    }

    pub(super) async fn catalogue_of(
        &self,
        tables: impl IntoIterator<Item = String>,
    ) -> Result<Catalogue> {
        if let Some(listing) = &self.0.listing {
            return Ok(listing.only(tables));
        }
        let syntax = self.0.syntax();
        let wanted = list(tables, |table| syntax.literal(&syntax.stored_name(&table)));
        self.read_catalogue(&format!(" AND {} IN ({wanted})", syntax.listed_table())).await
    }

    pub(super) async fn read_catalogue(&self, condition: &str) -> Result<Catalogue> {
        let from = self.0.syntax().columns_of_schema();
        let mut catalogue = Catalogue::default();
        for row in self.0.query(format!("SELECT TABLE_NAME, COLUMN_NAME {from}{condition}")).await?
        {
            if let [Some(table), Some(column)] = &row[..] {
                catalogue.add(table, column);
            }
        }
        Ok(catalogue)
    }

    /// The same warehouse, with the catalogue as it is now. Asking about one table costs as much
    /// as asking about all, so work on many targets starts with this.
    pub async fn listed(&self) -> Result<Warehouse> {
        Ok(Warehouse { listing: Some(Arc::new(self.read_catalogue("").await?)), ..self.0.clone() })
    }

    pub fn repairs(&self, target: &Target, catalogue: &Catalogue) -> Result<Repairs> {
        let syntax = self.0.syntax();
        let built_columns = target.state.status.built_columns;
        let first_unbuilt =
            target.fields().len() - target.state.layout.columns.len() + built_columns.unwrap_or(0);
        let was_built = |field: &&Field| built_columns.is_some() && field.slot < first_unbuilt;
        let mut repairs = Repairs::default();
        for table in tables::specs(target) {
            let is_missing = |field: &&Field| !catalogue.has_column(&table.name, &field.name);
            let missing: Vec<&Field> = table.fields.iter().copied().filter(is_missing).collect();
            if !catalogue.has(&table.name) {
                repairs.statements.push(syntax.create_table(&table));
                let last = target.data_fields().last().filter(|_| table.role != Role::Tombstones);
                repairs.checks.extend(last.map(|last| {
                    let (table, column) = (syntax.table(&table.name), syntax.column("t", last));
                    format!(
                        "SELECT {} FROM {table} AS t WHERE 1 = 0",
                        syntax.to_text(&column, last.kind)
                    )
                }));
            } else if is_missing(&target.field(slot::TOKEN))
                || table.identity.iter().any(is_missing)
            {
                return Err(foreign(&table.name));
            } else if !missing.is_empty() {
                repairs.statements.extend(syntax.add_columns(&table.name, &missing));
            }
            repairs.is_damaged |= missing.iter().any(was_built);
        }
        repairs.is_damaged |=
            target.state.status.has_inbox && !catalogue.has(&target.table(names::INBOX));
        let state = target.table(names::STATE);
        if target.state.format == FORMAT
            && catalogue.has(&state)
            && !target.name.starts_with(names::RESERVED)
        {
            let hints = state_row::hints(target)
                .into_iter()
                .filter(|hint| !catalogue.has_column(&state, hint));
            let hints: Vec<_> =
                hints.map(|hint| Field::new(slot::FIRST_KEY, &hint, ColumnType::Integer)).collect();
            if !hints.is_empty() {
                repairs
                    .statements
                    .extend(syntax.add_columns(&state, &hints.iter().collect::<Vec<_>>()));
            }
        }
        repairs.statements.extend(self.0.protocol.prepare_table(target, catalogue));
        repairs.statements.extend(views::repairs(syntax, target, catalogue)?);
        Ok(repairs)
    }

    /// Fails if a name that a new target needs is in use.
    pub async fn check_vacant(&self, target: &Target) -> Result<()> {
        let catalogue = self.catalogue(target).await?;
        let mut needed = [target.name.clone()].into_iter().chain(self.view_names(target));
        let Some(taken) = needed.find(|name| catalogue.has(name)) else { return Ok(()) };
        match self.0.load(&target.name).await? {
            Some(_) => Err(stale_layout()),
            None if catalogue.has(&target.table(names::STATE)) => {
                Err(state_row::damaged(&target.name))
            }
            None => Err(self.taken(&taken, target).await?),
        }
    }

    /// Fails if a view that `target` should have would replace something that is not ours.
    pub async fn check_view_names(&self, target: &Target) -> Result<()> {
        let catalogue = self.catalogue(target).await?;
        let is_taken =
            |view: &String| catalogue.has(view) && !target.state.status.views.owned.contains(view);
        match self.view_names(target).into_iter().find(is_taken) {
            Some(view) => Err(self.taken(&view, target).await?),
            None => views::repairs(self.0.syntax(), target, &catalogue).map(drop),
        }
    }

    pub async fn repair(&self, repairs: Repairs) -> Result<()> {
        self.0.define(repairs.statements).await?;
        self.0.run_all(repairs.checks.into_iter().map(Script::query).collect()).await.map(drop)
    }

    /// Drops everything that belongs to `target`, its state last.
    pub async fn drop_target(&self, target: &Target) -> Result<()> {
        let (_, tables) = self.belongings(target).await?;
        self.drop_views(target).await?;
        self.drop_tables(&tables).await
    }

    /// The views, and the tables, of `target` that exist, with the state last. A table
    /// that has taken the name of one, but was not made for it, is not among them.
    pub async fn belongings(&self, target: &Target) -> Result<(Vec<String>, Vec<String>)> {
        let catalogue = self.catalogue(target).await?;
        let views = target.state.status.views.owned.iter().filter(|view| catalogue.has(view));
        let is_ours = |table: &String| match *table == target.name {
            true => catalogue.has_column(table, &target.field(slot::TOKEN).name),
            false => catalogue.has(table),
        };
        Ok((views.cloned().collect(), tables::all(&target.name).filter(is_ours).collect()))
    }

    /// Fails if any name that `target` would have is in use.
    pub async fn check_all_vacant(&self, target: &Target) -> Result<()> {
        let catalogue = self.catalogue(target).await?;
        let mut needed = tables::all(&target.name).chain(self.view_names(target));
        match needed.find(|name| catalogue.has(name)) {
            Some(name) => Err(self.taken(&name, target).await?),
            None => Ok(()),
        }
    }

    /// Only those that exist, so that work which is cut short gets further the next time. The state
    /// goes first, so that no writer mends the rest.
    pub async fn drop_own_tables(&self, target: &str) -> Result<()> {
        let catalogue = self.catalogue_of(tables::all(target)).await?;
        let mut tables: Vec<_> = tables::all(target).filter(|table| catalogue.has(table)).collect();
        tables.reverse();
        self.drop_tables(&tables).await
    }

    /// A table of ours whose columns never change. The first is its key.
    pub(super) async fn create_log(
        &self,
        target: &Target,
        prefix: &str,
        columns: &[(&str, ColumnType)],
    ) -> Result<()> {
        let fields: Vec<_> =
            columns.iter().map(|(name, kind)| Field::new(0, name, *kind)).collect();
        let table = TableSpec {
            name: target.table(prefix),
            target,
            role: Role::Log,
            fields: fields.iter().collect(),
            identity: fields.iter().take(1).collect(),
        };
        self.0.define(vec![self.0.syntax().create_table(&table)]).await
    }

    pub async fn drop_views(&self, target: &Target) -> Result<()> {
        self.0
            .define(
                target
                    .state
                    .status
                    .views
                    .owned
                    .iter()
                    .map(|view| self.0.syntax().drop_view(view))
                    .collect(),
            )
            .await
    }

    pub async fn drop_tables(&self, tables: &[String]) -> Result<()> {
        self.0.define(tables.iter().map(|table| self.0.syntax().drop_table(table)).collect()).await
    }

    /// The views that `target` should have.
    pub fn namespace(&self) -> (Option<&str>, &str) {
        self.0.syntax().namespace()
    }

    /// As other tools must spell it between quotes.
    pub fn stored_name(&self, name: &str) -> String {
        self.0.syntax().stored_name(name)
    }

    pub fn view_names(&self, target: &Target) -> Vec<String> {
        views::names(self.0.syntax(), target)
    }
}
