//! Dropping, renaming and deleting, and the checks that come before.

use async_trait::async_trait;

use super::Catalogue;
use crate::base::error::Result;
use crate::base::time::Micros;
use crate::change::OrderToken;
use crate::item::Key;
use crate::target::{Erasure, Target};

/// Destructive changes, each safe to repeat. Outside the pipeline, only the owner of a lock gets this trait, and every
/// call fails with a stale layout once that lock is lost.
#[async_trait(?Send)]
pub trait Admin {
    async fn drop_views(&self, target: &Target) -> Result<()>;

    async fn drop_tables(&self, tables: &[String]) -> Result<()>;

    /// Renames each table in turn. A failure may leave only the first few renamed.
    async fn rename_tables(&self, renames: Vec<(String, String)>) -> Result<()>;

    /// Drops the views before the renames, unless they follow a renamed table and so can keep serving readers.
    async fn release_views(&self, target: &Target) -> Result<()>;

    /// Points the views that followed the renamed tables at the new ones, so that the old tables can be dropped.
    async fn rebind_views(&self, target: &Target) -> Result<()>;

    /// Gives `successor` the owner and the grants of `table`, where the warehouse supports that.
    async fn copy_access(&self, table: &str, successor: &str) -> Result<()>;

    /// Recreates each `Dependent::Kept` on the staging target.
    async fn carry_over(&self, dependents: Vec<Dependent>) -> Result<()>;

    /// Deletes each key's rows and history, up to its token. Tombstones have no values, so they stay.
    async fn erase(&self, target: &Target, keys: &[(Key, OrderToken)]) -> Result<()>;

    /// Deletes the old rows and the history's records that have exactly these keys and tokens.
    async fn erase_versions(&self, target: &Target, versions: &[(Key, OrderToken)]) -> Result<()>;

    /// Deletes the erasures that have the digests of these.
    async fn forget_erasures(&self, target: &Target, erasures: &[Erasure]) -> Result<()>;

    /// Deletes the tombstones, erasures and links from before `time`. With `with_versions`, also deletes the versions
    /// that had ended by then.
    async fn prune(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        time: Micros,
        with_versions: bool,
    ) -> Result<()>;
}

/// Read-only checks. No method changes anything or sends an item.
#[async_trait(?Send)]
pub trait Checks {
    /// Returns the statements that grant this user the privileges it needs.
    fn grants(&self) -> String;

    /// Returns what a function's role must be allowed in AWS to reach the destination.
    fn aws_access(&self) -> Vec<AwsAccess> {
        Vec::new()
    }

    /// Returns the settings that are wrong, or that cannot be checked.
    async fn unsafe_settings(&self) -> Vec<&'static Setting>;

    /// Fails if a required setting is wrong, and warns of any other wrong one. Call it before creating a target.
    async fn check_settings(&self) -> Result<()>;

    /// Returns the statements that would keep the public from reading the target's tables and views.
    async fn revokes(&self, target: &Target) -> Result<Vec<String>>;

    /// Describes the masks, row policies and the like that users have put on these tables and views, and that a new one
    /// of the same name would lack. Each must exist.
    async fn protections(&self, names: &[String]) -> Result<Vec<String>>;

    async fn has_secret(&self) -> Result<bool>;

    /// Redacts the secret, its JSON fields and any token made from it in a vendor's text.
    async fn without_secret(&self, text: &str) -> String;

    /// Returns the dependents that a migration from `target` to `next` affects, through `staging` if that is given.
    async fn dependents(
        &self,
        target: &Target,
        next: &Target,
        staging: Option<&str>,
    ) -> Result<Vec<Dependent>>;

    /// Describes the users' objects that would block a DROP of these tables and views of the target.
    async fn drop_blockers(&self, target: &Target, names: &[String]) -> Result<Vec<String>>;
}

/// One statement of an IAM policy.
pub struct AwsAccess {
    pub actions: &'static [&'static str],
    /// ARNs, with the partition, the region and the account as CloudFormation's variables.
    pub resources: Vec<String>,
}

/// An index, grant or view that a user has attached to a table, and what a migration does to it.
pub enum Dependent {
    /// The statement that recreates the dependent on the staging target.
    Kept(String),
    Lost(String),
    /// A dependent that keeps its table or view from being replaced.
    Blocking(String),
}

/// A warehouse setting that the protocol relies on, or that the bill depends on.
pub struct Setting {
    /// The statements of one request, of which the last is a query.
    pub statements: &'static [&'static str],
    /// The setting is right if some cell of the query's result has this value.
    pub expected: &'static str,
    pub risk: &'static str,
    pub fix: &'static str,
    pub stake: Stake,
}

/// What depends on a setting.
#[derive(Clone, Copy, PartialEq)]
pub enum Stake {
    /// Another value is sure to corrupt rows or to fail, so no target is created.
    Required,
    /// Another value may corrupt rows.
    Correctness,
    Cost,
    /// Another value costs more, and has a benefit too.
    Choice,
}
