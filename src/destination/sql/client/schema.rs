//! Finds targets and tables through the information schema.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;

use super::ddl::Ddl;
use super::{SqlSchema, Warehouse};
use crate::base::error::{Kind, Result};
use crate::destination::sql::{list, state_row, views};
use crate::destination::{Catalogue, Destination, Neighbour, Repairs, Schema};
use crate::target::{Target, names, tables};

#[async_trait(?Send)]
impl Schema for SqlSchema<'_> {
    async fn targets(&self) -> Result<Vec<String>> {
        let tables = self.tables_where(&self.is_state_table()).await?;
        let target =
            |table: &String| Some(table.to_lowercase().strip_prefix(names::STATE)?.to_owned());
        let mut targets: Vec<_> = tables.iter().filter_map(target).collect();
        targets.retain(|target| !target.starts_with(names::RESERVED));
        targets.sort();
        Ok(targets)
    }

    async fn neighbours(&self, table: &str) -> Result<Vec<Neighbour>> {
        let (syntax, holds) = (self.0.syntax(), state_row::holds(table));
        let wanted =
            [state_row::FORMAT_COLUMN, state_row::HAS_HINTS, state_row::MAY_BE_PRIVATE, &holds];
        let catalogue = match &self.0.listing {
            Some(listing) => listing.clone(),
            None => {
                let wanted = list(wanted, |column| syntax.literal(&syntax.stored_name(column)));
                let condition =
                    format!(" AND {} AND COLUMN_NAME IN ({wanted})", self.is_state_table());
                self.read_catalogue(&condition).await?.into()
            }
        };
        let neighbour = |name: &String| {
            let state = format!("{}{name}", names::STATE);
            let [is_state, has_hints, is_private, holds] =
                wanted.map(|column| catalogue.has_column(&state, column));
            let is_target = !name.starts_with(names::RESERVED) || name.starts_with(names::DROPPED);
            (is_target && (is_state || has_hints)).then(|| Neighbour {
                name: name.clone(),
                may_have_source: holds || !has_hints,
                may_be_private: is_private || !has_hints,
                has_hints,
            })
        };
        Ok(catalogue.targets().filter_map(neighbour).collect())
    }

    async fn stagings(&self) -> Result<BTreeSet<String>> {
        let syntax = self.0.syntax();
        let infix = syntax.literal(&syntax.stored_name(names::STAGING));
        let has_staging = format!("{} > 0", syntax.position("TABLE_NAME", &infix));
        let found = self.tables_where(&has_staging).await?;
        Ok(found.iter().filter_map(|table| tables::staging_of(table)).collect())
    }

    async fn load(&self, name: &str) -> Result<Option<Target>> {
        let rows = match self.0.query(state_row::select(self.0.syntax(), name)).await {
            Err(error) if error.kind() == Kind::StaleLayout => Vec::new(),
            rows => rows?,
        };
        Ok(state_row::read(name, &rows)?
            .map(|state| Target::new(name, state, &self.0.syntax().rules())))
    }

    async fn load_all(&self) -> Result<Vec<Target>> {
        const STATES_AT_ONCE: usize = 50;
        let (syntax, mut targets) = (self.0.syntax(), Vec::new());
        for names in self.targets().await?.chunks(STATES_AT_ONCE) {
            // One state that is gone, or is another user's, fails the whole query. Each is then read alone.
            let rows = match self.0.query(state_row::select_many(syntax, names)).await {
                Err(error) if error.kind() == Kind::Transient => return Err(error),
                rows => rows.ok(),
            };
            for name in names {
                let loaded = match &rows {
                    Some(rows) => state_row::read_among(name, rows)
                        .map(|state| state.map(|state| Target::new(name, state, &syntax.rules()))),
                    None => self.load(name).await,
                };
                match loaded {
                    Err(error) if error.kind() == Kind::Fatal => tracing::warn!("{error}"),
                    loaded => targets.extend(loaded?),
                }
            }
        }
        Ok(targets)
    }

    async fn catalogue_of(&self, tables: Vec<String>) -> Result<Catalogue> {
        if let Some(listing) = &self.0.listing {
            return Ok(listing.only(tables));
        }
        let syntax = self.0.syntax();
        let wanted = list(tables, |table| syntax.literal(&syntax.stored_name(&table)));
        self.read_catalogue(&format!(" AND {} IN ({wanted})", syntax.listed_table())).await
    }

    async fn fresh_catalogue(&self, target: &Target) -> Result<Catalogue> {
        // A replica's catalogue, or the copy that a MotherDuck client keeps, can lag behind the state.
        self.0.disconnect().await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        SqlSchema(&Warehouse { listing: None, ..self.0.clone() }).catalogue(target).await
    }

    fn repairs(&self, target: &Target, catalogue: &Catalogue) -> Result<Repairs> {
        let ddl = Ddl::new(self.0, target, catalogue)?;
        Ok(Repairs {
            is_damaged: ddl.is_damaged,
            are_needed: ddl.into_statements().next().is_some(),
        })
    }

    fn check_views(&self, target: &Target, catalogue: &Catalogue) -> Result<()> {
        views::repairs(self.0.syntax(), target, catalogue, false).map(drop)
    }

    fn view_names(&self, target: &Target) -> Vec<String> {
        views::names(self.0.syntax(), target)
    }

    fn namespace(&self) -> (Option<&str>, &str) {
        self.0.syntax().namespace()
    }

    fn stored_name(&self, name: &str) -> String {
        self.0.syntax().stored_name(name)
    }
}

impl SqlSchema<'_> {
    fn is_state_table(&self) -> String {
        self.0.syntax().starts_with("TABLE_NAME", &self.0.syntax().stored_name(names::STATE))
    }

    async fn tables_where(&self, condition: &str) -> Result<Vec<String>> {
        let from = self.0.syntax().columns_of_schema();
        self.0.texts(format!("SELECT DISTINCT TABLE_NAME {from} AND {condition}")).await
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
}
