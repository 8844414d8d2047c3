//! The small tables beside a target: its checkpoints, the log of links, its erasures, and the audit's keys.

use async_trait::async_trait;

use super::SqlWrites;
use super::reads::as_texts;
use crate::base::error::Result;
use crate::base::time::Micros;
use crate::change::OrderToken;
use crate::destination::log_rows::{self, ID, NAME, NOTE, fields, slotted};
use crate::destination::sql::{Script, list, staged_field};
use crate::destination::{Catalogue, Logs};
use crate::item::Key;
use crate::target::tables::{self, Log, Role, TableSpec};
use crate::target::ties::Logged;
use crate::target::{Erasure, Erasures, Field, Row, Target, names, slot};

#[async_trait(?Send)]
impl Logs for SqlWrites<'_> {
    async fn create_log(&self, target: &Target, log: Log) -> Result<()> {
        // A column in the token's slot is never nullable.
        let required = |field: Field| Field { slot: slot::TOKEN, ..field };
        let fields = Vec::from_iter(fields(log).into_iter().map(required));
        let table = TableSpec {
            name: log.table(target),
            target,
            role: Role::Log,
            fields: fields.iter().collect(),
            identity: fields.iter().take(1).collect(),
        };
        self.0.define(vec![self.0.syntax().create_table(&table)]).await
    }

    async fn checkpoint(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        name: &str,
    ) -> Result<Option<String>> {
        let (syntax, table) = (self.0.syntax(), target.table(names::CHECKPOINTS));
        if !catalogue.has(&table) {
            return Ok(None);
        }
        let (text, named) =
            (syntax.quote(NOTE), format!("t.{} = {}", syntax.quote(NAME), syntax.literal(name)));
        let select = format!("SELECT t.{text} FROM {} AS t WHERE {named}", syntax.latest(&table));
        Ok(self.0.texts(select).await?.into_iter().next())
    }

    async fn save_checkpoint(&self, target: &Target, name: &str, text: &str) -> Result<()> {
        self.0.run(self.0.protocol.save_checkpoint(target, name, text)).await.map(drop)
    }

    async fn add_links(&self, target: &Target, entries: &[Logged]) -> Result<()> {
        let (syntax, fields, mut script) = (self.0.syntax(), fields(Log::Ties), Script::default());
        let rows = log_rows::of_links(entries);
        let staged = self.0.protocol.stage(&fields[..3], rows, &mut script);
        script.push(format!(
            "INSERT INTO {} ({}) SELECT {}, {} FROM ({staged}) AS s",
            syntax.table(&target.table(names::TIES)),
            list(&fields, |field| syntax.quote(&field.name)),
            list(&fields[..3], |field| staged_field(field.slot)),
            syntax.now(),
        ));
        self.0.run(script).await.map(drop)
    }

    async fn links_beside(&self, target: &Target, entries: &[Logged]) -> Result<Vec<Logged>> {
        let (syntax, fields, mut script) = (self.0.syntax(), fields(Log::Ties), Script::default());
        let span = log_rows::span_of(entries);
        let [from, until] = [span.start, span.end].map(|token| syntax.token(token));
        let mut keys: Vec<_> = entries.iter().map(|entry| &entry.key_digest).collect();
        keys.sort();
        keys.dedup();
        let keys = keys.into_iter().map(|key| slotted([None, Some(key.into())])).collect();
        let keys = self.0.protocol.stage(&fields[1..2], keys, &mut script);
        let (table, id) = (target.table(names::TIES), syntax.quote(ID));
        script.push_query(format!(
            "SELECT {} FROM (SELECT * FROM {} WHERE {id} >= {from} AND {id} < {until}) AS t {}",
            as_texts(syntax, &fields[1..]),
            syntax.table(&table),
            self.0.protocol.choose(&[&fields[1]], &keys),
        ));
        log_rows::links_in(&self.0.run(script).await?, &table)
    }

    async fn forget_links_before(&self, target: &Target, time: Micros) -> Result<()> {
        let syntax = self.0.syntax();
        let is_old = format!("{} < {}", syntax.quote(ID), syntax.token(OrderToken::first_at(time)));
        self.0.define(vec![syntax.delete_where(&target.table(names::TIES), &is_old)]).await
    }

    async fn erasures(&self, target: &Target) -> Result<Erasures> {
        let (syntax, table) = (self.0.syntax(), target.table(names::ERASED));
        let columns = as_texts(syntax, &fields(Log::Erasures)[1..]);
        let mut erasures = Erasures::default();
        let take = async |page: Vec<Row>| {
            let read = |row| log_rows::erasure_in(row, &table);
            page.iter().try_for_each(|row| read(row).map(|erasure| erasures.add(erasure)))
        };
        let select = format!("SELECT {columns} FROM {} AS t", syntax.table(&table));
        self.0.stream(Script::query(select), take).await.map(|()| erasures)
    }

    async fn add_erasures(&self, target: &Target, erasures: &[Erasure]) -> Result<()> {
        let (syntax, fields, mut script) =
            (self.0.syntax(), fields(Log::Erasures), Script::default());
        let staged = self.0.protocol.stage(&fields, log_rows::of_erasures(erasures), &mut script);
        let columns = list(&fields, |field| syntax.quote(&field.name));
        let table = syntax.table(&Log::Erasures.table(target));
        script.push(format!("INSERT INTO {table} ({columns}) {staged}"));
        self.0.run(script).await.map(drop)
    }

    async fn clear_audited(&self, target: &Target) -> Result<()> {
        let (syntax, table) = (self.0.syntax(), tables::audited(target));
        self.0.define(vec![syntax.drop_table(&table.name), syntax.create_table(&table)]).await
    }

    async fn add_audited(&self, target: &Target, keys: &[Key], token: OrderToken) -> Result<()> {
        let (syntax, table, mut script) =
            (self.0.syntax(), tables::audited(target), Script::default());
        let fields: Vec<_> = table.fields.iter().copied().cloned().collect();
        let staged =
            self.0.protocol.stage(&fields, log_rows::of_keys(target, keys, token), &mut script);
        let columns = list(&fields, |field| syntax.quote(&field.name));
        script.push(format!("INSERT INTO {} ({columns}) {staged}", syntax.table(&table.name)));
        self.0.run(script).await.map(drop)
    }
}
