//! Tries every kind of statement on a scratch target, which shows the grants as no query can.

use super::Pipeline;
use super::sync_schema::sync_schema;
use crate::base::error::{Error, Result};
use crate::base::hash::random_id;
use crate::base::time;
use crate::change::{Action, Change, OrderToken, Origin, Source, Timing};
use crate::destination::Counting;
use crate::item::{Item, Key, KeyType, Value};
use crate::target::{Batch, ColumnType, Layout, Policy, State, Target, names};

impl Pipeline {
    pub async fn probe(&self) -> Result<()> {
        let rules = self.warehouse.rules();
        let name = format!("{}{}", names::PROBE, &random_id()[..8]);
        // Keeping deleted rows gives the target a view.
        let policy = Policy { keep_expired: true, ..Policy::default() };
        let layout = Layout::new(&[("id".to_owned(), KeyType::S)], &policy, &rules)?;
        let mut draft =
            Target::new(&name, State::new(Source::named(&name), policy, layout), &rules);
        let outcome = self.exercise(&draft).await;
        draft.state.status.views.owned = self.warehouse.schema().view_names(&draft);
        outcome.and(self.warehouse.schema().drop_target(&draft).await)
    }

    async fn exercise(&self, draft: &Target) -> Result<()> {
        let warehouse = &self.warehouse;
        warehouse.create(draft).await?;
        let (target, _) = sync_schema(warehouse, draft, |_| Ok(draft.state.clone())).await?;
        let mut wider = target.state.clone();
        wider.layout.claim(&[("added", ColumnType::Text)], &[], &target.rules)?;
        let (target, _) = sync_schema(warehouse, &target, |_| Ok(wider)).await?;

        let mut item = Item::default();
        item.insert("id", Value::S("probe".into()));
        let change = Change {
            origin: Origin::unstreamed(&target.state.source, Timing::Exact),
            key: Key::new(item.clone())?,
            token: OrderToken::snapshot(time::now())
                .ok_or_else(|| Error::fatal("this machine's clock is not set"))?,
            action: Action::Delete { old: Some(item), expired: true },
            before: Default::default(),
        };
        warehouse
            .write(&target, Batch::new(&target, &[&change], None), Counting::Exact)
            .await
            .map(drop)
    }
}
