//! Checks the grants by running every kind of statement on a scratch target, since no query shows them reliably.

use super::{Pipeline, sync_schema};
use crate::base::error::Result;
use crate::base::hash::random_id;
use crate::base::time;
use crate::change::{Action, Change, OrderToken, Origin, Source, Timing};
use crate::destination::{Counting, Destination};
use crate::item::{Item, Key, KeyType, Value};
use crate::target::{
    Batch, ColumnType, Concealer, Layout, Observations, Policy, State, Storable, Target, names,
};

pub async fn probe(pipeline: &Pipeline) -> Result<()> {
    let (destination, rules) = (&*pipeline.destination, &pipeline.settings.rules);
    let name = format!("{}{}", names::PROBE, &random_id()[..8]);
    // Keeping deleted rows gives the target a view.
    let policy = Policy { keep_expired: true, ..Policy::default() };
    let layout = Layout::new(&[("id".to_owned(), KeyType::S)], &policy, rules)?;
    let mut draft = Target::new(&name, State::new(Source::named(&name), policy, layout), rules);
    let outcome = exercise(destination, &draft).await;
    draft.state.status.views.owned = destination.schema().view_names(&draft);
    let drop = async {
        let (_, tables) = destination.schema().owned_objects(&draft).await?;
        destination.admin(None).drop_views(&draft).await?;
        destination.admin(None).drop_tables(&tables).await
    };
    outcome.and(drop.await)
}

async fn exercise(destination: &dyn Destination, draft: &Target) -> Result<()> {
    destination.writes().create(draft).await?;
    let (target, _) = sync_schema(destination, draft, |_| Ok(draft.state.clone())).await?;
    let mut wider = target.state.clone();
    wider.layout.claim(&[("added", ColumnType::Text)], &[], &target.rules)?;
    let (target, _) = sync_schema(destination, &target, |_| Ok(wider)).await?;
    let mut item = Item::default();
    item.insert("id", Value::S("probe".into()));
    let origin = Origin::unstreamed(&target.state.source, Timing::Exact);
    let (key, token) = (Key::new(item.clone())?, OrderToken::first_at(time::now()));
    let change = Change::new(origin, key, token, Action::Delete { old: Some(item), expired: true });
    let concealer = Concealer { target: &target, hash_key: None };
    let change = change.to_stored(concealer, &mut Observations::unsampled())?;
    let batch = Batch::new(&target, &[change]);
    destination.writes().write(&target, batch, Counting::Exact).await.map(drop)
}
