//! A target is a set of tables under one state row. Creating, repairing, swapping, renaming and
//! dropping all walk this one list.

use super::{Field, Policy, Target, names};

pub struct TableSpec<'a> {
    pub name: String,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub target: &'a Target,
    pub role: Role,
    pub fields: Vec<&'a Field>,
    /// What rows are looked up by, most significant first.
    pub identity: Vec<&'a Field>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Rows,
    Tombstones,
    /// Only appended to, so it may hold a record twice.
    History,
    /// Inboxes, progress notes and erasures.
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
            Self::Checkpoints => names::PROGRESS,
        })
    }
}

/// The role and the columns of a table that holds items or their keys. It is made with the
/// target, follows its layout, and is replaced by a migration.
type Shape = (Role, fn(&Target) -> Vec<&Field>);

/// By prefix, in the order in which they are made. The state is dropped last.
const TABLES: [(&str, Option<Shape>); 9] = [
    (names::HISTORY, Some((Role::History, Target::history_fields))),
    (names::TOMBSTONES, Some((Role::Tombstones, Target::tombstone_fields))),
    ("", Some((Role::Rows, Target::row_fields))),
    (names::ERASED, None),
    (names::INBOX, None),
    (names::TIES, None),
    (names::PRUNING, None),
    (names::PROGRESS, None),
    (names::STATE, None),
];

pub fn prefixes() -> impl Iterator<Item = &'static str> {
    TABLES.iter().map(|(prefix, _)| *prefix)
}

pub fn all(target: &str) -> impl Iterator<Item = String> {
    prefixes().map(move |prefix| format!("{prefix}{target}"))
}

/// The prefixes of the tables that hold items or their keys under this policy.
pub fn shaped(policy: &Policy) -> impl Iterator<Item = &'static str> {
    shapes(policy).map(|(prefix, _)| prefix)
}

fn shapes(policy: &Policy) -> impl Iterator<Item = (&'static str, Shape)> {
    let all = TABLES.iter().filter_map(|(prefix, shape)| Some((*prefix, (*shape)?)));
    all.filter(|(_, (role, _))| *role != Role::History || policy.history)
}

pub fn specs(target: &Target) -> impl Iterator<Item = TableSpec<'_>> {
    shapes(&target.state.policy).map(move |(prefix, (role, fields))| {
        let identity = target.identity().collect();
        TableSpec { name: target.table(prefix), target, role, fields: fields(target), identity }
    })
}
