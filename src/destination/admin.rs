//! Dropping, renaming and deleting, and the checks that come before.

use async_trait::async_trait;

use super::Catalogue;
use crate::base::error::Result;
use crate::base::time::Micros;
use crate::change::OrderToken;
use crate::item::Key;
use crate::target::Target;
/// Every call can be repeated. Outside the pipeline, only the holder of a lock gets this trait, and
/// each call then fails with a stale layout once that lock is lost.
#[async_trait(?Send)]
pub trait Admin {
    async fn drop_views(&self, target: &Target) -> Result<()>;

    async fn drop_tables(&self, tables: &[String]) -> Result<()>;

    /// Renames each table in turn. It may stop between any two.
    async fn rename_tables(&self, renames: Vec<(String, String)>) -> Result<()>;

    /// Before the renames. A view that follows its table stays, and serves its readers meanwhile.
    async fn release_views(&self, target: &Target) -> Result<()>;

    /// After the renames, so that the former tables can be dropped.
    async fn rebind_views(&self, target: &Target) -> Result<()>;

    /// Gives a new table the owner and the grants of another, where that can be done.
    async fn copy_access(&self, table: &str, successor: &str) -> Result<()>;

    /// Gives the staging target the dependents that are kept.
    async fn carry_over(&self, dependents: Vec<Dependent>) -> Result<()>;

    /// Deletes each key's values, up to its token. The tombstones hold none, and stay.
    async fn erase(&self, target: &Target, keys: &[(Key, OrderToken)]) -> Result<()>;

    /// Deletes the tombstones and the erasures from before `time`, and `with_versions` those that
    /// had ended by then.
    async fn prune(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        time: Micros,
        with_versions: bool,
    ) -> Result<()>;
}

/// Nothing here changes anything, or sends an item.
#[async_trait(?Send)]
pub trait Checks {
    /// The statements that give this user what it needs.
    fn grants(&self) -> String;

    /// The settings that are wrong, or that cannot be seen to be right.
    async fn unsafe_settings(&self) -> Vec<&'static Setting>;

    /// Before a target is made: fails for a wrong setting that is required, and warns of any other.
    async fn check_settings(&self) -> Result<()>;

    /// The statements that would keep the public from reading the target's tables and views.
    async fn revokes(&self, target: &Target) -> Result<Vec<String>>;

    async fn has_secret(&self) -> Result<bool>;

    /// For a vendor's text, which may repeat the secret, a field of it, or a token made from it.
    async fn without_secret(&self, text: &str) -> String;

    /// Of going from `target` to `next`, through a shadow if one is named.
    async fn dependents(
        &self,
        target: &Target,
        next: &Target,
        staging: Option<&str>,
    ) -> Result<Vec<Dependent>>;

    /// What is attached to these tables and views of the target, and would stop their DROP.
    async fn in_the_way(&self, target: &Target, names: &[String]) -> Result<Vec<String>>;
}

/// An index, grant or view that a user has attached to a table, and what a migration does to it.
pub enum Dependent {
    /// This statement gives it to the shadow.
    Kept(String),
    Lost(String),
    /// The table or view cannot be replaced while it exists.
    InTheWay(String),
}

/// A setting of the warehouse's that the protocol relies on.
pub struct Setting {
    pub query: &'static str,
    /// What some cell of the result is when all is well.
    pub expected: &'static str,
    pub risk: &'static str,
    pub fix: &'static str,
    /// Without it rows are sure to go wrong, so no target is created.
    pub is_required: bool,
}
