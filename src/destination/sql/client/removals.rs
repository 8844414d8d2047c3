//! What `erase` and `prune` store and delete. Each delete can be repeated, and is harmless if late.

use super::Removals;
use super::reading::require;
use crate::base::error::{Error, Result};
use crate::base::hash::random_id;
use crate::base::time::{self, Micros};
use crate::change::OrderToken;
use crate::destination::sql::history::History;
use crate::destination::sql::removal::{identity_and_token, match_columns};
use crate::destination::sql::script::field_name;
use crate::destination::sql::syntax::{all, list};
use crate::destination::sql::{Catalogue, Script, tables};
use crate::item::Key;
use crate::target::{ColumnType, Erasure, Erasures, Field, Row, Target, names, slot};

const TOKEN: &str = "order_token";
const COLUMNS: [(&str, ColumnType); 4] = [
    ("id", ColumnType::Text),
    (TOKEN, ColumnType::Token),
    ("erased_at", ColumnType::Timestamp),
    ("key_digest", ColumnType::Text),
];

impl Removals<'_> {
    /// Fails with a stale layout if their table is missing.
    pub async fn erasures(&self, target: &Target) -> Result<Erasures> {
        let (syntax, table) = (self.0.syntax(), target.table(names::ERASED));
        let columns = list(&COLUMNS[1..], |(name, kind)| {
            syntax.to_text(&format!("t.{}", syntax.quote(name)), *kind)
        });
        let read = |row: &Row| {
            let [Some(token), Some(erased_at), Some(key_digest)] = &row[..] else { return None };
            let (token, erased_at) = (OrderToken::parse(token)?, time::from_iso(erased_at)?.micros);
            Some(Erasure { token, erased_at, key_digest: key_digest.to_string() })
        };
        let damaged = || {
            Error::fatal(format!("{table} has a row that dynamerge did not write; delete that row"))
        };
        let mut erasures = Erasures::default();
        let take = async |page: Vec<Row>| {
            page.iter().try_for_each(|row| {
                read(row).map(|erasure| erasures.add(erasure)).ok_or_else(damaged)
            })
        };
        let select = format!("SELECT {columns} FROM {} AS t", syntax.table(&table));
        self.0.stream(Script::query(select), take).await.map(|()| erasures)
    }

    pub async fn create_erasures(&self, target: &Target) -> Result<()> {
        self.0.schema().create_log(target, names::ERASED, &COLUMNS).await
    }

    pub async fn add_erasures(&self, target: &Target, erasures: &[Erasure]) -> Result<()> {
        // Staging gives the slots before these a meaning of their own.
        let fields = COLUMNS.iter().zip(slot::FIRST_KEY..);
        let fields: Vec<_> =
            fields.map(|((name, kind), slot)| Field::new(slot, name, *kind)).collect();
        let row = |Erasure { token, erased_at, key_digest }: &Erasure| {
            let cells = [
                Some(random_id().into()),
                Some(token.to_text()),
                time::to_sql(*erased_at),
                Some(key_digest.into()),
            ];
            std::iter::repeat_n(None, slot::FIRST_KEY).chain(cells).collect()
        };
        let (syntax, mut script) = (self.0.syntax(), Script::default());
        let staged =
            self.0.protocol.stage(target, &fields, erasures.iter().map(row).collect(), &mut script);
        script.push(format!(
            "INSERT INTO {} ({}) {staged}",
            syntax.table(&target.table(names::ERASED)),
            list(COLUMNS, |(name, _)| syntax.quote(name))
        ));
        self.0.run(script).await.map(drop)
    }

    /// Hands over the key and token of whatever any table holds of these keys, old versions too.
    /// With `partition`, the keys have only that attribute, and a loose collation may add others.
    pub async fn traces(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        keys: &[Row],
        partition: Option<&Field>,
        mut take: impl FnMut(Key, OrderToken),
    ) -> Result<()> {
        let matched: Vec<_> =
            partition.map_or_else(|| target.identity().collect(), |field| vec![field]);
        for table in tables::shaped(&target.state.policy).map(|prefix| target.table(prefix)) {
            require(catalogue, &table)?;
            let table = self.0.syntax().table(&table);
            self.0.reads().tokens_in(target, &table, &matched, keys.to_vec(), &mut take).await?;
        }
        Ok(())
    }

    /// Deletes each key's values, up to its token. The tombstones hold none, and stay.
    pub async fn erase(&self, target: &Target, keys: &[(Key, OrderToken)]) -> Result<()> {
        let syntax = self.0.syntax();
        let row = |(key, token): &(Key, OrderToken)| {
            let mut row = target.encode_key(key);
            row[slot::TOKEN] = Some(token.to_text());
            row
        };
        let mut fields: Vec<_> = identity_and_token(target).cloned().collect();
        fields.sort_by_key(|field| field.slot);
        let compare = |field: &Field, sign: &str| {
            format!("{} {sign} s.{}", syntax.column("t", field), field_name(field.slot))
        };
        for prefix in
            tables::shaped(&target.state.policy).filter(|prefix| *prefix != names::TOMBSTONES)
        {
            let mut script = Script::default();
            let staged =
                self.0.protocol.stage(target, &fields, keys.iter().map(row).collect(), &mut script);
            let selected = format!(
                "SELECT DISTINCT {} FROM {} AS t JOIN ({staged}) AS s ON {} WHERE {}",
                match_columns(syntax, target),
                syntax.table(&target.table(prefix)),
                all(target.identity(), |field| compare(field, "=")),
                compare(target.field(slot::TOKEN), "<=")
            );
            script.statements.extend(self.0.protocol.delete(target, prefix, &selected));
            self.0.run_all(self.0.fenced(script, false)).await?;
        }
        Ok(())
    }

    /// Deletes the tombstones and the erasures from before `time`, and `with_versions` those that
    /// had ended by then.
    pub async fn prune(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        time: Micros,
        with_versions: bool,
    ) -> Result<()> {
        let (syntax, protocol, horizon) =
            (self.0.syntax(), &self.0.protocol, OrderToken::first_at(time));
        let mut statements = protocol.prune_table(target, horizon);
        for (prefix, token) in [
            (names::TOMBSTONES, &*target.field(slot::TOKEN).name),
            (names::ERASED, TOKEN),
            (names::TIES, super::links::ID),
        ] {
            let is_old = format!("{} < {}", syntax.quote(token), syntax.token(horizon));
            let table = target.table(prefix);
            statements.extend(catalogue.has(&table).then(|| syntax.delete_where(&table, &is_old)));
        }
        if let Some(history) = History::of(syntax, target).filter(|_| with_versions) {
            statements.extend(protocol.prune_history(target, &history.prunable(horizon)));
        }
        let scripts =
            statements.into_iter().flat_map(|sql| self.0.fenced(Script::command(sql), false));
        self.0.run_all(scripts.collect()).await.map(drop)
    }
}
