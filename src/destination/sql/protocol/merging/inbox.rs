//! The statements that append to an inbox and merge it.

use super::steps::{Changes, Steps, typed};
use super::{Dialect, Merging};
use crate::destination::log_rows::{INBOX, inbox as column};
use crate::destination::sql::protocol::inbox::{Append, InboxSql};
use crate::destination::sql::{Payload, Script, field_name, list};
use crate::destination::{Counting, Limits};
use crate::target::{Row, Target, names, slot};

impl<D: Dialect> InboxSql for Merging<D> {
    fn limits(&self) -> Limits {
        self.0.limits()
    }

    fn copies(&self, target: &Target, counting: Counting) -> usize {
        let further = usize::from(self.counts(counting)) + usize::from(target.state.policy.history);
        1 + if self.0.inlines_rows() { further } else { 0 }
    }

    fn append(&self, target: &Target, id: &str, rows: &[Row]) -> Vec<Script> {
        let (dialect, Append { id, shape, changes, json }) =
            (&self.0, Append::new(target, id, rows));
        let (id, shape, bytes) = (dialect.literal(id), dialect.literal(shape), json.len());
        let mut script = Script::command(format!(
            "INSERT INTO {} ({}) SELECT {id}, {shape}, {changes}, {bytes}, {}, {}",
            dialect.table(&target.table(names::INBOX)),
            list(INBOX, |(name, _)| dialect.quote(name)),
            dialect.now(),
            dialect.parameter(0),
        ));
        script.attach(Payload::Json(json));
        // Rows too large for the SQL text go in a bind parameter, which needs a request with only that statement.
        if dialect.inlines_rows() && bytes > dialect.limits().write_bytes {
            return vec![script, Script::command(self.check_version(target))];
        }
        script.push(self.check_version(target));
        vec![script]
    }

    fn append_many(&self, target: &Target, parts: &[(String, &[Row])]) -> Option<Script> {
        let mut appends = parts.iter().map(|(id, rows)| Append::new(target, id, rows));
        let mut script = Script::command(self.check_version(target));
        script.attach(self.0.load(&target.table(names::INBOX), &mut appends)?);
        Some(script)
    }

    fn merge(&self, target: &Target, ids: &[&str], counting: Counting) -> Script {
        let dialect = &self.0;
        let inbox = dialect.table(&target.table(names::INBOX));
        let chosen =
            format!("{} IN ({})", dialect.quote(column::ID), list(ids, |id| dialect.literal(id)));
        // An append of another shape was never acknowledged, so it is deleted with the rest and not merged.
        let [shape_column, rows] = [column::SHAPE, column::ROWS].map(|name| dialect.quote(name));
        let shape = format!("{shape_column} = {}", dialect.literal(&target.state.status.shape));
        let appends =
            format!("(SELECT {rows} AS appended FROM {inbox} WHERE {chosen} AND {shape}) AS i");
        let steps = Steps::new(dialect, target);
        let staged = dialect.unnest("i.appended", Some(&appends), target.fields().len());
        let changes = typed(dialect, &staged, target.fields());

        let (token, deleted) = (field_name(slot::TOKEN), field_name(slot::DELETED));
        let earliest = target.state.status.streams.starts().last();
        let key = steps.key();
        let newest = |changes: String| {
            let changes = if earliest.is_some() { steps.at_one_time(&changes) } else { changes };
            format!(
                "SELECT n.* FROM (SELECT s.*, ROW_NUMBER() OVER (PARTITION BY {key} ORDER BY s.{token} DESC, s.{deleted} DESC) AS newness \
             FROM ({changes}) AS s) AS n WHERE n.newness = 1"
            )
        };
        self.transaction(target, |script| {
            let mut newest =
                dialect.keep_for_reuse(newest(steps.append_versions(changes, script)), script);
            let unordered = earliest.map(|earliest| (newest.clone(), earliest));
            if let Some(earliest) = earliest {
                newest = dialect.in_order(&steps, &newest, target.fields(), earliest, script);
            }
            let all = steps.above_floor(newest);
            let changes = Changes { deletes: Some(all.clone()), all, unordered, stamp: None };
            dialect.apply(&steps, &changes, self.counts(counting), script);
            script.push(format!("DELETE FROM {inbox} WHERE {chosen}"));
        })
    }
}
