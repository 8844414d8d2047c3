//! The tables that make up a target. Creating, repairing, swapping, renaming and dropping all use this one list.

use super::{Field, Policy, Target, names, slot};

pub struct TableSpec<'a> {
    pub name: String,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub target: &'a Target,
    pub role: Role,
    pub fields: Vec<&'a Field>,
    /// The fields that rows are looked up by, most significant first.
    pub identity: Vec<&'a Field>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Rows,
    Tombstones,
    /// Writers only append to it, so it may hold a record twice. The audit's keys are kept the same way.
    History,
    /// Inboxes, links, checkpoints and erasures.
    Log,
}

/// A table that is made when it is first needed, and whose columns never change.
#[derive(Clone, Copy, PartialEq)]
pub enum Log {
    Inbox,
    Ties,
    Erasures,
    Checkpoints,
}

impl Log {
    pub fn table(self, target: &Target) -> String {
        target.table(match self {
            Self::Inbox => names::INBOX,
            Self::Ties => names::TIES,
            Self::Erasures => names::ERASED,
            Self::Checkpoints => names::CHECKPOINTS,
        })
    }
}

/// The role and the columns of a table that holds items or their keys. Such a table is made with the target, follows
/// its layout, and is replaced by a migration.
type Definition = (Role, fn(&Target) -> Vec<&Field>);

/// Each table by its prefix, in the order of creation. The state is dropped last.
const TABLES: [(&str, Option<Definition>); 10] = [
    (names::HISTORY, Some((Role::History, history_columns))),
    (names::TOMBSTONES, Some((Role::Tombstones, Target::tombstone_fields))),
    ("", Some((Role::Rows, Target::row_fields))),
    (names::ERASED, None),
    (names::INBOX, None),
    (names::TIES, None),
    (names::PRUNING, None),
    (names::AUDITED, None),
    (names::CHECKPOINTS, None),
    (names::STATE, None),
];

fn history_columns(target: &Target) -> Vec<&Field> {
    target.history_fields().into_iter().chain(target.settled_fields()).collect()
}

pub fn prefixes() -> impl Iterator<Item = &'static str> {
    TABLES.iter().map(|(prefix, _)| *prefix)
}

pub fn all(target: &str) -> impl Iterator<Item = String> {
    prefixes().map(move |prefix| format!("{prefix}{target}"))
}

/// Returns the staging target that this table, or the backup that it is, belongs to.
pub fn staging_of(table: &str) -> Option<String> {
    let table = table.to_lowercase();
    let (prefix, id) = table.trim_end_matches("_old").split_once(names::STAGING)?;
    let is_ours = prefixes().any(|ours| ours == prefix)
        && id.len() >= 12
        && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_ours.then(|| format!("{}{id}", names::STAGING))
}

/// Returns the prefixes of the tables that hold items or their keys under this policy.
pub fn item_prefixes(policy: &Policy) -> impl Iterator<Item = &'static str> {
    definitions(policy).map(|(prefix, _)| prefix)
}

fn definitions(policy: &Policy) -> impl Iterator<Item = (&'static str, Definition)> {
    let all = TABLES.iter().filter_map(|(prefix, definition)| Some((*prefix, (*definition)?)));
    all.filter(|(_, (role, _))| *role != Role::History || policy.history)
}

pub fn specs(target: &Target) -> impl Iterator<Item = TableSpec<'_>> {
    definitions(&target.state.policy).map(move |(prefix, (role, fields))| {
        let identity = target.identity().collect();
        TableSpec { name: target.table(prefix), target, role, fields: fields(target), identity }
    })
}

/// Returns the table of the audit's keys. Each has the token of the step that met it.
pub fn audited(target: &Target) -> TableSpec<'_> {
    let identity: Vec<_> = target.identity().collect();
    let mut fields = [&[target.field(slot::TOKEN)], &identity[..]].concat();
    fields.sort_by_key(|field| field.slot);
    TableSpec { name: target.table(names::AUDITED), target, role: Role::History, fields, identity }
}
