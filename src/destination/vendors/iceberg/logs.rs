//! The small tables beside a target. Checkpoints are the properties of theirs, so saving one writes no file of ours.

use async_trait::async_trait;

use super::Lake;
use super::merge::tidy;
use super::table::{Edit, Found, Keys, Scan};
use super::tables::PART;
use crate::base::error::Result;
use crate::base::time::{self, Micros};
use crate::change::OrderToken;
use crate::destination::log_rows::{self, ID, KEY_DIGEST, LOGGED_AT};
use crate::destination::{Catalogue, Logs, Schema};
use crate::item::Key;
use crate::target::tables::{self, Log};
use crate::target::ties::Logged;
use crate::target::{Erasure, Erasures, Field, Row, Target, names, slot};

/// The start of a checkpoint's property.
pub const CHECKPOINT: &str = "dynamerge.checkpoint.";

#[async_trait(?Send)]
impl Logs for Lake {
    async fn create_log(&self, target: &Target, log: Log) -> Result<()> {
        self.ensure(
            &log.table(target),
            PART,
            &Vec::from_iter(&log_rows::fields(log)),
            Default::default(),
        )
        .await
        .map(drop)
    }

    async fn checkpoint(
        &self,
        target: &Target,
        _: &Catalogue,
        name: &str,
    ) -> Result<Option<String>> {
        let table = self.table(&Log::Checkpoints.table(target)).await?;
        Ok(table.and_then(|table| table.property(&format!("{CHECKPOINT}{name}")).map(String::from)))
    }

    async fn save_checkpoint(&self, target: &Target, name: &str, text: &str) -> Result<()> {
        let table = self.own(&Log::Checkpoints.table(target), PART).await?;
        self.confirm(target).await?;
        table.set_properties([(format!("{CHECKPOINT}{name}"), text.to_owned())].into()).await
    }

    async fn add_links(&self, target: &Target, entries: &[Logged]) -> Result<()> {
        self.append_to(
            target,
            names::TIES,
            &log_rows::fields(Log::Ties),
            log_rows::of_links(entries),
        )
        .await
    }

    async fn links_beside(&self, target: &Target, entries: &[Logged]) -> Result<Vec<Logged>> {
        let (fields, span, mut rows) =
            (log_rows::fields(Log::Ties), log_rows::span_of(entries), Vec::new());
        let keys = Keys::new(
            fields.iter().filter(|field| field.name == KEY_DIGEST),
            &log_rows::of_links(entries),
        );
        let note = |Found { row, .. }| {
            let id = row[slot::FIRST_KEY].as_deref().and_then(OrderToken::parse);
            rows.extend(
                id.is_some_and(|id| span.contains(&id))
                    .then(|| row[slot::FIRST_KEY + 1..].to_vec()),
            );
        };
        let scan = Scan { fields: fields.iter().collect(), keys: Some(&keys), ..Scan::default() };
        self.contents(target, names::TIES).await?.visit(&scan, note).await?;
        log_rows::links_in(&rows, &target.table(names::TIES))
    }

    async fn forget_links_before(&self, target: &Target, time: Micros) -> Result<()> {
        let horizon = OrderToken::first_at(time).to_text();
        self.delete_from(target, Log::Ties, ID, |id| id < horizon.as_str()).await
    }

    async fn erasures(&self, target: &Target) -> Result<Erasures> {
        let (fields, mut erasures) = (log_rows::fields(Log::Erasures), Erasures::default());
        let take = async |page: Vec<Found>| {
            let table = target.table(names::ERASED);
            let read =
                |found: &Found| log_rows::erasure_in(&found.row[slot::FIRST_KEY + 1..], &table);
            page.iter().try_for_each(|found| read(found).map(|erasure| erasures.add(erasure)))
        };
        let scan = Scan { fields: fields.iter().collect(), ..Scan::default() };
        self.contents(target, names::ERASED).await?.scan(&scan, take).await.map(|()| erasures)
    }

    async fn add_erasures(&self, target: &Target, erasures: &[Erasure]) -> Result<()> {
        self.append_to(
            target,
            names::ERASED,
            &log_rows::fields(Log::Erasures),
            log_rows::of_erasures(erasures),
        )
        .await
    }

    async fn clear_audited(&self, target: &Target) -> Result<()> {
        let table = tables::audited(target);
        self.drop_own(&table.name, PART).await?;
        self.ensure(&table.name, PART, &table.fields, Default::default()).await.map(drop)
    }

    async fn add_audited(&self, target: &Target, keys: &[Key], token: OrderToken) -> Result<()> {
        let fields: Vec<_> = tables::audited(target).fields.into_iter().cloned().collect();
        self.append_to(target, names::AUDITED, &fields, log_rows::of_keys(target, keys, token))
            .await
    }
}

impl Lake {
    async fn append_to(
        &self,
        target: &Target,
        prefix: &str,
        fields: &[Field],
        mut rows: Vec<Row>,
    ) -> Result<()> {
        let contents = self.contents(target, prefix).await?;
        let mut edit = Edit::new(&contents);
        if fields.iter().any(|field| field.name == LOGGED_AT) {
            rows.iter_mut().for_each(|row| row.push(time::to_sql(edit.loaded_at)));
        }
        self.ask(edit.append(&Vec::from_iter(fields), &rows)).await?;
        tidy(&self.ask(edit.commit()).await?).await;
        Ok(())
    }

    /// Deletes the log's rows whose cell in this column `goes`.
    pub(super) async fn delete_from(
        &self,
        target: &Target,
        log: Log,
        column: &str,
        goes: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let (contents, fields) =
            (self.own(&log.table(target), PART).await?.contents().await?, log_rows::fields(log));
        let mut edit = Edit::new(&contents);
        let scan = Scan {
            fields: fields.iter().filter(|field| field.name == column).collect(),
            ..Scan::default()
        };
        contents
            .visit(&scan, |found| {
                if found.row.iter().flatten().any(|cell| goes(cell)) {
                    edit.purge(found.place);
                }
            })
            .await?;
        self.check_fence().await?;
        if edit.is_empty() { Ok(()) } else { self.ask(edit.commit()).await.map(drop) }
    }
}
