//! What users have attached to a target's tables and views, and what a migration does to it.

use super::Swaps;
use crate::base::error::Result;
use crate::destination::sql::{tables, views};
use crate::target::{Row, Target};

pub enum Dependent {
    /// This statement gives it to the shadow.
    Kept(String),
    Lost(String),
    /// The table or view cannot be replaced while it exists.
    InTheWay(String),
}

impl Swaps<'_> {
    /// Whether indexes and grants are carried over to a copy.
    pub fn keeps_dependents(&self) -> bool {
        self.0.syntax().dependents().is_some()
    }

    /// Of going from `target` to `next`, through a shadow if one is named.
    pub async fn dependents(
        &self,
        target: &Target,
        next: &Target,
        staging: Option<&str>,
    ) -> Result<Vec<Dependent>> {
        let syntax = self.0.syntax();
        let Some(sql) = syntax.dependents() else { return Ok(Vec::new()) };
        let mut dependents = Vec::new();
        for (staging, prefix) in staging.iter().flat_map(|staging| {
            tables::shaped(&target.state.policy).map(move |prefix| (staging, prefix))
        }) {
            let has_successor = tables::shaped(&next.state.policy).any(|kept| kept == prefix);
            let select = sql.select(&target.table(prefix), &format!("{prefix}{staging}"));
            let rows = self.0.query(select).await?;
            let of_table = rows.iter().filter_map(|row| dependent(row, target, next));
            dependents.extend(
                of_table
                    .filter(|dependent| has_successor || !matches!(dependent, Dependent::Kept(_))),
            );
        }
        for view in views::narrowed(syntax, target, next) {
            let rows = self.0.query(sql.select(&view, &view)).await?;
            let of_view = rows.iter().filter_map(|row| dependent(row, target, next));
            dependents.extend(of_view.filter(|dependent| !matches!(dependent, Dependent::Kept(_))));
        }
        Ok(dependents)
    }

    /// What is attached to these tables and views of the target, and would stop their DROP.
    pub async fn in_the_way(&self, target: &Target, names: &[String]) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for name in names {
            let Some(dependents) = self.0.syntax().dependents() else { break };
            for row in self.0.query(dependents.select(name, name)).await? {
                if let Some(Dependent::InTheWay(what)) = dependent(&row, target, target) {
                    found.push(what);
                }
            }
        }
        Ok(found)
    }

    /// Gives a new table the owner and the grants of another, where that can be done.
    pub async fn copy_access(&self, table: &str, successor: &str) -> Result<()> {
        let Some(dependents) = self.0.syntax().dependents() else { return Ok(()) };
        let rows = self.0.query(dependents.select_access(table, successor)).await?;
        self.0.define(rows.into_iter().flatten().flatten().map(String::from).collect()).await
    }

    pub async fn carry_over(&self, dependents: Vec<Dependent>) -> Result<()> {
        let statement = |dependent| {
            if let Dependent::Kept(statement) = dependent { Some(statement) } else { None }
        };
        self.0.define(dependents.into_iter().filter_map(statement).collect()).await
    }

    /// Before the renames. A view that follows its table stays, and serves its readers meanwhile.
    pub async fn release_views(&self, target: &Target) -> Result<()> {
        if self.keeps_dependents() { Ok(()) } else { self.0.schema().drop_views(target).await }
    }

    /// After the renames, so that the former tables can be dropped.
    pub async fn rebind_views(&self, target: &Target) -> Result<()> {
        let follows = self.keeps_dependents();
        self.0
            .define(if follows { views::rebind(self.0.syntax(), target) } else { Vec::new() })
            .await
    }
}

fn dependent(row: &Row, target: &Target, next: &Target) -> Option<Dependent> {
    let [what, view, blocks, statement, columns, ..] = &row[..] else { return None };
    if view
        .as_ref()
        .is_some_and(|view| target.state.status.views.owned.iter().any(|ours| ours == view))
    {
        return None;
    }
    let columns: Vec<String> =
        columns.as_ref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let (before, after) = (target.row_fields(), next.row_fields());
    let stays = |name: &String| {
        // Two columns may have swapped their names.
        let attribute = |target: &Target| {
            let mut columns = target.state.layout.all_columns();
            columns.find(|column| column.name == *name).map(|column| column.attribute.clone())
        };
        attribute(target) == attribute(next)
            && before.iter().any(|field| field.name == *name && field.is_among(&after))
    };
    let what = what.as_deref().unwrap_or_default().to_owned();
    Some(match statement {
        _ if blocks.is_some() => Dependent::InTheWay(what),
        Some(statement) if columns.iter().all(stays) => Dependent::Kept(statement.to_string()),
        _ => Dependent::Lost(what),
    })
}
