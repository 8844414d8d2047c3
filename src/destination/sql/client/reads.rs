//! Reads rows, the same way on every warehouse.

use async_trait::async_trait;

use super::SqlReads;
use crate::base::error::{Error, Result};
use crate::change::OrderToken;
use crate::destination::sql::history::History;
use crate::destination::sql::removal::identity_and_token;
use crate::destination::sql::{Script, Syntax, all, field_name, list};
use crate::destination::{Catalogue, Reads, RowSet, Sink, Statistics, Totals, collect_into};
use crate::item::Key;
use crate::target::{Field, Row, Target, names, normalise, slot, tables};

#[async_trait(?Send)]
impl Reads for SqlReads<'_> {
    async fn read(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        selection: RowSet,
        take: &mut dyn Sink,
    ) -> Result<()> {
        self.read_slots(target, catalogue, selection, usize::MAX, take).await
    }

    async fn read_keys(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        selection: RowSet,
        take: &mut dyn Sink,
    ) -> Result<()> {
        self.read_slots(target, catalogue, selection, target.rescued().slot, take).await
    }

    async fn read_whole(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        selection: RowSet,
        take: &mut dyn Sink,
    ) -> Result<u64> {
        let before = self.fingerprint(target, catalogue).await?;
        let (Totals { rows, kept, tombstones, .. }, mut read) = (before.totals, 0);
        let is_history = matches!(selection, RowSet::Records);
        let mut counted = match selection {
            RowSet::Live { limit } => rows.min(limit.unwrap_or(u64::MAX)),
            RowSet::All => rows + kept,
            RowSet::Tombstones => tombstones,
            RowSet::Records => before.records,
            _ => 0,
        };
        let mut count = async |page: Vec<Row>| {
            read += page.len() as u64;
            take.take(page).await
        };
        self.read(target, catalogue, selection, &mut count).await?;
        if is_history && read < counted {
            // The history may have been settled meanwhile.
            counted = counted.min(self.fingerprint(target, catalogue).await?.records);
        }
        // Only a delete removes a row, and each delete writes a tombstone, so new tombstones bound the shortfall.
        if read >= counted || counted - read <= self.deletes_since(target, &before).await? {
            return Ok(read);
        }
        Err(Error::fatal(format!(
            "the warehouse returned {read} of the {counted} rows of {}; lift the limit on the size of this user's results",
            target.name
        )))
    }

    async fn tokens(
        &self,
        target: &Target,
        prefix: &str,
        keys: &[&Key],
        earliest: OrderToken,
    ) -> Result<Vec<(Key, OrderToken)>> {
        // On some warehouses the keys are part of the query's text.
        const KEYS_PER_QUERY: usize = 10_000;
        let (syntax, mut found) = (self.0.syntax(), Vec::new());
        let table = syntax.table(&target.table(prefix));
        let token = syntax.column("", target.field(slot::TOKEN));
        let recent = format!("(SELECT * FROM {table} WHERE {token} >= {})", syntax.token(earliest));
        let identity: Vec<_> = target.identity().collect();
        for keys in keys.chunks(KEYS_PER_QUERY) {
            let keys = keys.iter().map(|key| target.encoder().encode_key(key)).collect();
            self.tokens_in(target, &recent, &identity, keys, |key, token| found.push((key, token)))
                .await?;
        }
        Ok(found)
    }

    async fn tied(&self, target: &Target) -> Result<Vec<(Key, OrderToken)>> {
        let (syntax, mut found) = (self.0.syntax(), Vec::new());
        let fields: Vec<_> =
            target.key_fields().iter().chain([target.field(slot::TOKEN)]).collect();
        let same = all(identity_and_token(target), |field| {
            format!("{} = {}", syntax.column("t", field), syntax.column("g", field))
        });
        let select = format!(
            "SELECT {} FROM {} AS t JOIN {} AS g ON {same} WHERE {}",
            as_texts(syntax, fields.iter().copied()),
            syntax.rows(target),
            syntax.tombstones(target),
            syntax.is_live("t", target)
        );
        self.by_slot(target, &fields, Script::query(select), collect_into(&mut found)).await?;
        Ok(found.iter().filter_map(|row| target.decoder().key_and_token(row)).collect())
    }

    async fn traces(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        keys: &[Row],
        partition: Option<&Field>,
        take: &mut dyn FnMut(Key, OrderToken),
    ) -> Result<()> {
        let matched: Vec<_> =
            partition.map_or_else(|| target.identity().collect(), |field| vec![field]);
        for prefix in tables::item_prefixes(&target.state.policy) {
            catalogue.require(&target.table(prefix))?;
            let stored = self.stored(target, catalogue, prefix);
            self.tokens_in(target, &stored, &matched, keys.to_vec(), &mut *take).await?;
        }
        Ok(())
    }
}

impl SqlReads<'_> {
    /// Reads the fields below the slot `end`.
    async fn read_slots(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        selection: RowSet,
        end: usize,
        take: &mut dyn Sink,
    ) -> Result<()> {
        let (table, mut fields) = match selection {
            RowSet::Tombstones => (target.table(names::TOMBSTONES), target.tombstone_fields()),
            RowSet::Records | RowSet::OpenVersions(_) => {
                (target.table(names::HISTORY), target.history_fields())
            }
            _ => (target.name.clone(), target.row_fields()),
        };
        catalogue.require(&table)?;
        // A column that is claimed but not yet added, or dropped, reads as NULL.
        fields.retain(|field| field.slot < end && catalogue.has_column(&table, &field.name));
        let script = self.select(target, catalogue, &fields, selection);
        self.by_slot(target, &fields, script, async |page| take.take(page).await).await
    }

    /// Returns a relation with all that the table with this prefix stores.
    pub(super) fn stored(&self, target: &Target, catalogue: &Catalogue, prefix: &str) -> String {
        match History::as_listed(self.0.syntax(), target, catalogue) {
            Some(history) if prefix == names::HISTORY => history.unfolded(),
            _ => self.0.syntax().table(&target.table(prefix)),
        }
    }

    /// Runs a SELECT of these fields as text, and passes on its rows normalised and indexed by slot.
    pub(super) async fn by_slot(
        &self,
        target: &Target,
        fields: &[&Field],
        script: Script,
        mut take: impl AsyncFnMut(Vec<Row>) -> Result<()>,
    ) -> Result<()> {
        let by_slot = |read: Row| {
            if read.len() != fields.len() {
                return Err(Error::transient("the warehouse returned something other than a row"));
            }
            let mut row = vec![None; target.fields().len()];
            for (field, cell) in fields.iter().zip(read) {
                row[field.slot] = cell.map(|text| normalise(text, field.kind, &target.rules));
            }
            Ok(row)
        };
        let take = async |page: Vec<Row>| {
            take(page.into_iter().map(by_slot).collect::<Result<_>>()?).await
        };
        self.0.stream(script, take).await
    }

    /// Passes to `take` the key and token of each row of `relation` that equals one of `keys` in the `matched` fields.
    pub(super) async fn tokens_in(
        &self,
        target: &Target,
        relation: &str,
        matched: &[&Field],
        keys: Vec<Row>,
        mut take: impl FnMut(Key, OrderToken),
    ) -> Result<()> {
        let (syntax, mut script) = (self.0.syntax(), Script::default());
        let fields: Vec<_> =
            target.key_fields().iter().chain([target.field(slot::TOKEN)]).collect();
        let columns = as_texts(syntax, fields.iter().copied());
        let choice = self.matching(target, matched, keys, &mut script);
        script.push_query(format!("SELECT {columns} FROM {relation} AS t {choice}"));
        let take = async |page: Vec<Row>| {
            let found = page.iter().filter_map(|row| target.decoder().key_and_token(row));
            found.for_each(|(key, token)| take(key, token));
            Ok(())
        };
        self.by_slot(target, &fields, script, take).await
    }

    fn select(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        fields: &[&Field],
        selection: RowSet,
    ) -> Script {
        let syntax = self.0.syntax();
        let limit = match selection {
            RowSet::Live { limit } => limit,
            RowSet::Unaudited { limit, .. } => Some(limit),
            _ => None,
        };
        let identity: Vec<_> = target.identity().collect();
        let (rows, mut script) = (syntax.rows(target), Script::default());
        let from = match selection {
            RowSet::Keys(keys) => {
                format!("{rows} AS t {}", self.with_keys(target, keys, &mut script))
            }
            RowSet::Audited(token) => {
                let is_of_step = format!(
                    "{} = {}",
                    syntax.column("a", target.field(slot::TOKEN)),
                    syntax.token(token)
                );
                let keys =
                    format!("SELECT DISTINCT {} WHERE {is_of_step}", self.audited_keys(target));
                format!("{rows} AS t {}", self.0.protocol.choose(&identity, &keys))
            }
            RowSet::Unaudited { below, .. } => {
                let is_unmet = self
                    .0
                    .protocol
                    .is_not_among(&identity, &format!("SELECT {}", self.audited_keys(target)));
                format!(
                    "{rows} AS t WHERE {} AND {is_unmet}",
                    syntax.is_live_below("t", target, below)
                )
            }
            RowSet::All => format!("{rows} AS t"),
            RowSet::Tombstones => format!("{} AS t", syntax.tombstones(target)),
            RowSet::Records => {
                let records =
                    History::as_listed(syntax, target, catalogue).map(|history| history.records());
                format!("{} AS t", records.unwrap_or_default())
            }
            RowSet::OpenVersions(keys) => {
                let history = self.history(target, catalogue, keys, &mut script);
                format!("{} AS t", history.map(|all| all.open_versions()).unwrap_or_default())
            }
            RowSet::Live { .. } => {
                let sortable = target.key_fields().iter().filter(|key| syntax.can_sort(key.kind));
                let order = list(sortable, |field| syntax.column("t", field));
                format!("{rows} AS t WHERE {} ORDER BY {order}", syntax.is_live("t", target))
            }
        };
        let select = format!("{} FROM {from}", as_texts(syntax, fields.iter().copied()));
        script.push_query(match limit {
            Some(limit) => syntax.select_first(limit, &select),
            None => format!("SELECT {select}"),
        });
        script
    }

    /// Returns what follows SELECT to read the audit's keys, named as staged keys are.
    fn audited_keys(&self, target: &Target) -> String {
        let syntax = self.0.syntax();
        let keys = list(target.identity(), |field| {
            format!("{} AS {}", syntax.column("a", field), field_name(field.slot))
        });
        format!("{keys} FROM {} AS a", syntax.table(&target.table(names::AUDITED)))
    }

    fn with_keys(&self, target: &Target, keys: Vec<Row>, script: &mut Script) -> String {
        self.matching(target, &target.identity().collect::<Vec<_>>(), keys, script)
    }

    /// Returns the clause after `FROM … AS t` that selects the rows equal to one of `keys` in these key fields.
    fn matching(
        &self,
        target: &Target,
        fields: &[&Field],
        mut keys: Vec<Row>,
        script: &mut Script,
    ) -> String {
        keys.iter_mut().for_each(|key| key.truncate(target.rescued().slot));
        let staged: Vec<_> = fields.iter().copied().cloned().collect();
        let (protocol, syntax) = (&self.0.protocol, self.0.syntax());
        let among = fields.first().and_then(|key| {
            Some(format!(
                " AND {} {}",
                syntax.column("t", key),
                protocol.among(key, &keys, script)?
            ))
        });
        protocol.choose(fields, &protocol.stage(&staged, keys, script)) + &among.unwrap_or_default()
    }

    pub(super) fn history<'a>(
        &'a self,
        target: &'a Target,
        catalogue: &Catalogue,
        keys: Option<Vec<Row>>,
        script: &mut Script,
    ) -> Option<History<'a>> {
        let history = History::as_listed(self.0.syntax(), target, catalogue)?;
        Some(match keys {
            Some(keys) => history.choosing(&self.with_keys(target, keys, script)),
            None => history,
        })
    }
}

/// Lists these fields of `t` for a SELECT, each as text.
pub(super) fn as_texts<'a>(
    syntax: &dyn Syntax,
    fields: impl IntoIterator<Item = &'a Field>,
) -> String {
    list(fields, |field| syntax.to_text(&syntax.column("t", field), field.kind))
}
