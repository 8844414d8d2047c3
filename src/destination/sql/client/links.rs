//! The log of links, which `target/ties` describes. A writer appends before it reads, so of two that
//! race, at least one sees both.

use super::Links;
use crate::base::error::{Error, Result};
use crate::base::time::{Micros, SECOND};
use crate::change::{OrderToken, Sequence};
use crate::destination::sql::Script;
use crate::destination::sql::script::field_name;
use crate::destination::sql::syntax::list;
use crate::target::ties::{Carrier, Link};
use crate::target::{ColumnType, Field, Row, Target, names, slot};

/// The change's second and random digits, so that the log is sorted by time.
pub(super) const ID: &str = "id";
const COLUMNS: [(&str, ColumnType); 4] = [
    (ID, ColumnType::Token),
    ("key_digest", ColumnType::Text),
    ("link", ColumnType::Text),
    ("logged_at", ColumnType::Timestamp),
];

#[derive(Clone, Debug)]
pub struct Logged {
    pub key_digest: String,
    pub link: Link,
    /// It was read from the table, and not from a record.
    pub is_row: bool,
}

/// The column `link`: its position in its append, `is_row`, and the link's fields.
type Stored = (usize, bool, Carrier, OrderToken, Option<i64>, i64);

impl Links<'_> {
    pub async fn create_links(&self, target: &Target) -> Result<()> {
        self.0.schema().create_log(target, names::TIES, &COLUMNS).await
    }

    pub async fn log(&self, target: &Target, entries: &[Logged]) -> Result<()> {
        let row = |(position, Logged { key_digest, link, is_row }): (usize, &Logged)| {
            let random = Sequence::parse(&uuid::Uuid::new_v4().as_u128().to_string());
            let id = random.and_then(|random| OrderToken::new(link.token.time(), random));
            let stored: Stored =
                (position, *is_row, link.carrier, link.token, link.before, link.after);
            staged([
                id.map(OrderToken::to_text),
                Some(key_digest.into()),
                serde_json::to_string(&stored).ok().map(Into::into),
            ])
        };
        let (syntax, fields, mut script) = (self.0.syntax(), fields(), Script::default());
        let rows = entries.iter().enumerate().map(row).collect();
        let staged = self.0.protocol.stage(target, &fields[..3], rows, &mut script);
        script.push(format!(
            "INSERT INTO {} ({}) SELECT {}, {} FROM ({staged}) AS s",
            syntax.table(&target.table(names::TIES)),
            list(COLUMNS, |(name, _)| syntax.quote(name)),
            list(&fields[..3], |field| format!("s.{}", field_name(field.slot))),
            syntax.now(),
        ));
        self.0.run(script).await.map(drop)
    }

    /// All that have the key of one of `entries`, from among their times, in the order of their logging.
    pub async fn beside(&self, target: &Target, entries: &[Logged]) -> Result<Vec<Logged>> {
        let (syntax, fields, mut script) = (self.0.syntax(), fields(), Script::default());
        let times = || entries.iter().map(|entry| entry.link.token.time() / SECOND * SECOND);
        let [from, until] = [times().min(), times().max().map(|last| last + SECOND)]
            .map(|time| syntax.token(OrderToken::first_at(time.unwrap_or_default())));
        let mut keys: Vec<_> = entries.iter().map(|entry| &entry.key_digest).collect();
        keys.sort();
        keys.dedup();
        let keys = keys.into_iter().map(|key| staged([None, Some(key.into())])).collect();
        let keys = self.0.protocol.stage(target, &fields[1..2], keys, &mut script);
        let (table, id) = (target.table(names::TIES), syntax.quote(ID));
        script.push_query(format!(
            "SELECT {} FROM (SELECT * FROM {} WHERE {id} >= {from} AND {id} < {until}) AS t {}",
            list(&fields[1..], |field| syntax.to_text(&syntax.column("t", field), field.kind)),
            syntax.table(&table),
            self.0.protocol.choose(&[&fields[1]], &keys),
        ));
        let read = |row: &Row| {
            let [Some(key_digest), Some(link), Some(logged_at)] = &row[..] else { return None };
            let (position, is_row, carrier, token, before, after): Stored =
                serde_json::from_str(link).ok()?;
            let logged = Logged {
                key_digest: key_digest.to_string(),
                link: Link { carrier, token, before, after },
                is_row,
            };
            Some(((crate::base::time::from_iso(logged_at)?.micros, position), logged))
        };
        let damaged = || {
            Error::fatal(format!("{table} has a row that dynamerge did not write; delete that row"))
        };
        let mut found = self
            .0
            .run(script)
            .await?
            .iter()
            .map(read)
            .collect::<Option<Vec<_>>>()
            .ok_or_else(damaged)?;
        found.sort_by_key(|(order, _)| *order);
        Ok(found.into_iter().map(|(_, logged)| logged).collect())
    }

    pub async fn forget_before(&self, target: &Target, time: Micros) -> Result<()> {
        let syntax = self.0.syntax();
        let is_old = format!("{} < {}", syntax.quote(ID), syntax.token(OrderToken::first_at(time)));
        self.0.define(vec![syntax.delete_where(&target.table(names::TIES), &is_old)]).await
    }
}

/// Staging gives the slots before these a meaning of their own.
fn fields() -> Vec<Field> {
    COLUMNS
        .iter()
        .zip(slot::FIRST_KEY..)
        .map(|((name, kind), slot)| Field::new(slot, name, *kind))
        .collect()
}

fn staged<const N: usize>(cells: [Option<crate::item::Text>; N]) -> Row {
    std::iter::repeat_n(None, slot::FIRST_KEY).chain(cells).collect()
}
