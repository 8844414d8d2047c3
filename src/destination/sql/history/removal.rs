//! The history's part in a sweep and in `prune`.

use super::History;
use crate::base::time::Micros;
use crate::change::OrderToken;
use crate::destination::sql::removal::match_columns;
use crate::destination::sql::syntax::list;
use crate::target::history::rules::NEWEST;
use crate::target::slot;

impl History<'_> {
    /// Returns a statement that appends a delete for each item that the snapshot did not find.
    pub fn sweep(&self, floor: OrderToken, read_by: Micros) -> String {
        let ours = self
            .rules
            .end(floor, read_by)
            .map(|(field, value)| (field, self.spelling.term(&value)));
        let now = (self.target.field(slot::LOADED_AT), self.syntax.now().to_owned());
        let keys = self.target.key_fields().iter().map(|field| (field, self.named(&field.name)));
        let cells =
            keys.chain(ours).chain([now]).map(|(field, value)| (field.name.as_str(), value));
        self.append(
            cells.collect(),
            &self.spelling.steps(self.unfolded(), [self.rules.swept(floor)]),
        )
    }

    /// Returns a SELECT, with the `match_columns`, of the records from before the horizon that no later version needs.
    /// A key's newest record stays while the key has a version, to show that the last snapshot found the item.
    pub fn prunable(&self, horizon: OrderToken) -> String {
        let identity = list(self.target.identity(), |key| self.named(&key.name));
        let token = self.named(&self.target.field(slot::TOKEN).name);
        let is_needed = self.named("_skippr_is_needed");
        let part = |token: &str, is_needed: u8, from: &str| {
            let [token_name, flag] = [&self.target.field(slot::TOKEN).name, "_skippr_is_needed"]
                .map(|name| self.syntax.quote(name));
            format!("SELECT {identity}, {token} AS {token_name}, {is_needed} AS {flag} FROM {from}")
        };
        let lasting = format!(
            "(SELECT {identity}, {token} AS {}, {} FROM {} AS t WHERE {} OR NOT ({})) AS t",
            self.syntax.quote("_skippr_own_token"),
            self.named(NEWEST),
            self.worked_out(),
            self.is_open(),
            self.has_ended_before(horizon.time())
        );
        let parts = [
            part(&token, 0, &format!("{} AS t", self.table)),
            part(&self.named("_skippr_own_token"), 1, &lasting),
            part(&self.named(NEWEST), 1, &lasting),
        ];
        format!(
            "SELECT {} FROM ({}) AS t WHERE {token} < {} GROUP BY {identity}, {token} HAVING MAX({is_needed}) = 0",
            match_columns(self.syntax, self.target),
            parts.join(" UNION ALL "),
            self.syntax.token(horizon)
        )
    }
}
