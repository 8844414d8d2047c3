//! Checks whether this writer may write to a target. When privacy is in doubt, the write is refused.

use crate::base::error::{Error, Result};
use crate::base::suggest::quote;
use crate::change::Source;
use crate::pipeline::Registry;
use crate::pipeline::lock::is_locked;
use crate::target::{HashKey, Policy, Target};

impl Registry {
    /// Fails for another source, a locked target or a differing policy. Returns the hash key for the stored policy.
    pub async fn check_policy(&self, target: &Target, source: &Source) -> Result<Option<HashKey>> {
        let (name, state, table) = (&target.name, &target.state, quote(&source.name));
        check_source(target, source)?;
        if let Some(lock) = &state.status.lock {
            return Err(is_locked(target, lock));
        }
        let configured = self.settings.configured_policy(&source.name).await?;
        let compare = |policy: &Policy| policy.differences(&state.policy, &state.layout);
        let mut differences = configured.as_ref().map(compare).unwrap_or_default();
        let is_former = |policy: &Policy| {
            !differences.is_empty() && state.status.former.has_policy(policy, &state.layout)
        };
        if let Some(former) = configured.filter(is_former) {
            let exposure = if state.policy.conceals_as_much_as(&former) {
                ""
            } else {
                ", which stores values that this one keeps private"
            };
            self.warnings.once(format!(
      "{name} was migrated since this configuration, with a change to {}; the newer one is followed{exposure}",
      std::mem::take(&mut differences).join(", ")
   ));
        }
        if differences.is_empty() {
            return self.hash_key_of(target).await;
        }
        self.settings.hash_key.forget().await;
        if differences == ["the hash key"] {
            return Err(other_hash_key(target));
        }
        Err(Error::usage(format!(
            "the configuration differs from the policy stored with target {name}, in {}; \
             undo the change, or apply it with `dynamerge migrate {table}`",
            differences.join(", ")
        )))
    }

    /// Returns the hash key, if the target needs one. Fails unless it is the one that the target was written with.
    pub async fn hash_key_of(&self, target: &Target) -> Result<Option<HashKey>> {
        let policy = &target.state.policy;
        let hash_key = self.settings.hash_key(policy).await?;
        if hash_key.as_ref().map(HashKey::fingerprint) == policy.hash_key_fingerprint {
            return Ok(hash_key);
        }
        self.settings.hash_key.forget().await;
        Err(other_hash_key(target))
    }
}

fn other_hash_key(target: &Target) -> Error {
    Error::usage(format!(
        "the hash key differs from the one that target {} was written with; set DYNAMERGE_HASH_KEY to that one, or change to this one with `dynamerge migrate {}`",
        target.name,
        quote(&target.state.source.name)
    ))
}

pub fn check_source(target: &Target, source: &Source) -> Result<()> {
    let (name, state, table) = (&target.name, &target.state, quote(&source.name));
    if !state.source.matches(source) {
        if source.account.is_none() && source.name == *name {
            return Err(Error::fatal(format!(
                "target {name} holds table {}, and commands take the table's name, not the target's",
                state.source
            )));
        }
        return Err(Error::fatal(format!(
            "target {name} holds table {}, and this is table {source}; give that table another `target` \
                 or schema, or, if it replaces the first, run `dynamerge migrate {table} --adopt`",
            state.source
        )));
    }
    Ok(())
}

/// Refuses `keep_expired` on a global table: only the region that made a TTL delete flags it, so others lose the row.
pub fn check_global(policy: &Policy, is_global: Option<bool>) -> Result<()> {
    if policy.keeps_only_expired() && is_global == Some(true) {
        return Err(Error::usage(
            "this is a global table, whose stream does not mark every TTL delete, so `keep_expired` would lose rows; write deletes = \"soft\" in its place",
        ));
    }
    Ok(())
}

pub fn warn_not_known_global(error: &Error) {
    tracing::warn!(
        "{error}; dynamerge assumes that this is not a global table, on which `keep_expired` would lose rows"
    );
}
