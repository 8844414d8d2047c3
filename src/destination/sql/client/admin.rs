//! The statements that drop, rename and delete.

use async_trait::async_trait;

use super::SqlAdmin;
use crate::base::error::Result;
use crate::base::time::Micros;
use crate::change::OrderToken;
use crate::destination::log_rows::{ID, KEY_DIGEST, TOKEN};
use crate::destination::sql::history::History;
use crate::destination::sql::removal::{identity_and_token, match_column, match_columns};
use crate::destination::sql::{Script, all, field_name, list, views};
use crate::destination::{Admin, Catalogue, Dependent, Destination};
use crate::item::Key;
use crate::target::{Erasure, Field, Target, names, slot, tables};

#[async_trait(?Send)]
impl Admin for SqlAdmin {
    async fn drop_views(&self, target: &Target) -> Result<()> {
        let views = target.state.status.views.owned.iter();
        self.0.define(views.map(|view| self.0.syntax().drop_view(view)).collect()).await
    }

    async fn drop_tables(&self, tables: &[String]) -> Result<()> {
        self.0.define(tables.iter().map(|table| self.0.syntax().drop_table(table)).collect()).await
    }

    async fn rename_tables(&self, renames: Vec<(String, String)>) -> Result<()> {
        let statements = renames.iter().map(|(from, to)| self.0.syntax().rename_table(from, to));
        self.0.define(statements.collect()).await
    }

    async fn release_views(&self, target: &Target) -> Result<()> {
        if self.0.capabilities().keeps_dependents { Ok(()) } else { self.drop_views(target).await }
    }

    async fn rebind_views(&self, target: &Target) -> Result<()> {
        let follows = self.0.capabilities().keeps_dependents;
        let statements = if follows { views::rebind(self.0.syntax(), target) } else { Vec::new() };
        self.0.define(statements).await
    }

    async fn copy_access(&self, table: &str, successor: &str) -> Result<()> {
        let Some(dependents) = self.0.syntax().dependents() else { return Ok(()) };
        self.0.define(self.0.texts(dependents.select_access(table, successor)).await?).await
    }

    async fn carry_over(&self, dependents: Vec<Dependent>) -> Result<()> {
        let statement = |dependent| {
            if let Dependent::Kept(statement) = dependent { Some(statement) } else { None }
        };
        self.0.define(dependents.into_iter().filter_map(statement).collect()).await
    }

    async fn erase(&self, target: &Target, keys: &[(Key, OrderToken)]) -> Result<()> {
        self.delete_items(target, keys, "<=").await
    }

    async fn erase_versions(&self, target: &Target, versions: &[(Key, OrderToken)]) -> Result<()> {
        self.delete_items(target, versions, "=").await
    }

    async fn forget_erasures(&self, target: &Target, erasures: &[Erasure]) -> Result<()> {
        let syntax = self.0.syntax();
        let digests = list(erasures, |erasure| syntax.literal(&erasure.key_digest));
        let is_listed = format!("{} IN ({digests})", syntax.quote(KEY_DIGEST));
        let delete = Script::command(syntax.delete_where(&target.table(names::ERASED), &is_listed));
        self.0.run_all(self.0.fenced(delete, false)).await.map(drop)
    }

    async fn prune(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        time: Micros,
        with_versions: bool,
    ) -> Result<()> {
        let (syntax, protocol, horizon) =
            (self.0.syntax(), &self.0.protocol, OrderToken::first_at(time));
        let mut statements = protocol.prune_table(target, horizon);
        let token = &*target.field(slot::TOKEN).name;
        let tables = [(names::TOMBSTONES, token), (names::ERASED, TOKEN), (names::TIES, ID)];
        for (prefix, token) in tables {
            let is_old = format!("{} < {}", syntax.quote(token), syntax.token(horizon));
            let table = target.table(prefix);
            statements.extend(catalogue.has(&table).then(|| syntax.delete_where(&table, &is_old)));
        }
        if let Some(history) = History::of(syntax, target).filter(|_| with_versions) {
            let prunable = history.prunable(horizon);
            statements.extend(history.unsettle(&prunable));
            statements.extend(protocol.prune_history(target, &prunable));
        }
        let scripts =
            statements.into_iter().flat_map(|sql| self.0.fenced(Script::command(sql), false));
        self.0.run_all(scripts.collect()).await.map(drop)
    }
}

impl SqlAdmin {
    /// Deletes the rows and records of each key whose token compares with the given one by `sign`.
    async fn delete_items(
        &self,
        target: &Target,
        keys: &[(Key, OrderToken)],
        sign: &str,
    ) -> Result<()> {
        let syntax = self.0.syntax();
        let row = |(key, token): &(Key, OrderToken)| {
            let mut row = target.encoder().encode_key(key);
            row[slot::TOKEN] = Some(token.to_text());
            row
        };
        let mut fields: Vec<_> = identity_and_token(target).cloned().collect();
        fields.sort_by_key(|field| field.slot);
        let compare = |field: &Field, sign: &str| {
            format!("{} {sign} s.{}", syntax.column("t", field), field_name(field.slot))
        };
        let prefixes = tables::item_prefixes(&target.state.policy);
        for prefix in prefixes.filter(|prefix| *prefix != names::TOMBSTONES) {
            let mut script = Script::default();
            let staged =
                self.0.protocol.stage(&fields, keys.iter().map(row).collect(), &mut script);
            let selected = format!(
                "SELECT DISTINCT {} FROM {} AS t JOIN ({staged}) AS s ON {} WHERE {}",
                match_columns(syntax, target),
                syntax.table(&target.table(prefix)),
                all(target.identity(), |field| compare(field, "=")),
                compare(target.field(slot::TOKEN), sign)
            );
            if let Some(history) = History::of(syntax, target).filter(|_| prefix == names::HISTORY)
            {
                let keys = list(target.identity(), |field| {
                    format!("s.{} AS {}", field_name(field.slot), match_column(field))
                });
                script
                    .statements
                    .extend(history.unsettle(&format!("SELECT {keys} FROM ({staged}) AS s")));
            }
            script.statements.extend(self.0.protocol.delete(target, prefix, &selected));
            self.0.run_all(self.0.fenced(script, false)).await?;
        }
        Ok(())
    }
}
