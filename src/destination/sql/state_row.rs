//! A target's state, as the one row of its state table.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::syntax::{Syntax, list};
use crate::base::error::{Error, Result};
use crate::base::hash;
use crate::change::OrderToken;
use crate::destination::damaged_state;
use crate::target::{ColumnType, FORMAT, Row, State, Target, names};

pub const FORMAT_COLUMN: &str = "storage_format";
pub const VERSION: &str = "version";
pub const COLUMNS: [&str; 6] = ["source", "policy", "layout", "floor", "upkeep", VERSION];

/// Returns the name and value of each text column. An absent floor is empty text.
pub fn texts(state: &State) -> impl Iterator<Item = (&'static str, String)> {
    fn json(value: &impl Serialize) -> String {
        serde_json::to_string(value).unwrap_or_default()
    }
    let floor = state.floor.map(|floor| floor.to_text().into()).unwrap_or_default();
    let State { source, policy, layout, status, version, .. } = state;
    let values = [json(source), json(policy), json(layout), floor, json(status), version.clone()];
    COLUMNS.into_iter().zip(values)
}

/// Returns the name of the hint that a target has items of this source table. A hint is a column of the state table
/// whose name alone matters. One catalogue request lists all targets' hints, so few states have to be read.
pub fn holds(table: &str) -> String {
    format!("holds_{}", hash::short(table, 16))
}

pub const MAY_BE_PRIVATE: &str = "may_be_private";
/// The hint that is added last. Without it the other hints may be incomplete, so the state has to be read.
pub const HAS_HINTS: &str = "has_hints";

/// Returns the hints that the target should have. Hints are never removed, so only the state is authoritative.
pub fn hints(target: &Target) -> Vec<String> {
    let state = &target.state;
    let sources = state.status.former_sources.iter().filter(|name| **name != state.source.name);
    let is_private = state.policy.is_private() || target.name.starts_with(names::DROPPED);
    let flags = is_private.then_some(MAY_BE_PRIVATE).into_iter().chain([HAS_HINTS]);
    let sources = sources.chain([&state.source.name]).map(|name| holds(name));
    sources.chain(flags.map(String::from)).collect()
}

/// Returns the condition that the stored state still has the fence of this target's lock.
pub fn has_fence(syntax: &dyn Syntax, target: &Target) -> String {
    let fence = target.state.status.lock.as_ref().map_or("", |lock| &lock.fence);
    format!("{} > 0", syntax.position(&syntax.quote("upkeep"), &syntax.literal(fence)))
}

pub fn select(syntax: &dyn Syntax, target: &str) -> String {
    select_with(syntax, target, "")
}

/// Returns a SELECT of several states, each followed by its target's name.
pub fn select_many(syntax: &dyn Syntax, targets: &[String]) -> String {
    let select = |target: &String| {
        let name = syntax.cast(&syntax.literal(target), ColumnType::Text);
        select_with(syntax, target, &format!(", {name} AS {}", syntax.quote("target_name")))
    };
    targets.iter().map(select).collect::<Vec<_>>().join(" UNION ALL ")
}

fn select_with(syntax: &dyn Syntax, target: &str, more: &str) -> String {
    let format = syntax.to_text(&format!("s.{}", syntax.quote(FORMAT_COLUMN)), ColumnType::Integer);
    let texts = list(COLUMNS, |column| format!("s.{}", syntax.quote(column)));
    let table = syntax.table(&format!("{}{target}", names::STATE));
    format!("SELECT {format}, {texts}{more} FROM {table} AS s")
}

/// Reads one target's state from the result of `select_many`.
pub fn read_among(target: &str, rows: &[Row]) -> Result<Option<State>> {
    let own = rows.iter().filter_map(|row| row.split_last());
    let own = own.filter(|(name, _)| name.as_deref() == Some(target));
    read(target, &own.map(|(_, state)| state.to_vec()).collect::<Vec<_>>())
}

pub fn read(target: &str, rows: &[Row]) -> Result<Option<State>> {
    let Some(row) = rows.first() else { return Ok(None) };
    let texts: Vec<&str> = row.iter().map(|cell| cell.as_deref().unwrap_or_default()).collect();
    let table = format!("{}{target}", names::STATE);
    match texts.first().and_then(|format| format.parse::<u32>().ok()) {
        Some(format) if format > FORMAT => Err(Error::fatal(format!(
            "{table} has storage format {format}, and this release reads up to {FORMAT}; upgrade dynamerge"
        ))),
        _ => parse(&texts)
            .filter(|_| rows.iter().all(|other| other == row))
            .map(Some)
            .ok_or_else(|| damaged_state(target)),
    }
}

fn parse(texts: &[&str]) -> Option<State> {
    fn json<T: DeserializeOwned>(text: &str) -> Option<T> {
        serde_json::from_str(text).ok()
    }
    let [format, source, policy, layout, floor, status, version] = *texts else { return None };
    Some(State {
        format: format.parse().ok()?,
        version: version.to_owned(),
        source: json(source)?,
        policy: json(policy)?,
        layout: json(layout)?,
        floor: if floor.is_empty() { None } else { Some(OrderToken::parse(floor)?) },
        status: json(status)?,
    })
}
