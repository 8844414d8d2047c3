//! Whether this writer may write to a target. Privacy fails closed.

use secrecy::ExposeSecret;

use super::Pipeline;
use crate::base::error::{Error, Result};
use crate::base::suggest::quote;
use crate::change::Source;
use crate::target::{HashKey, Policy, Target};

impl Pipeline {
    /// The policy that the configuration asks for.
    pub async fn configured_policy(&self, table: &str) -> Result<Option<Policy>> {
        let Some(section) = self.section(table)? else { return Ok(None) };
        let hash_key_fingerprint =
            self.hash_key(&section.policy).await?.map(|key| key.fingerprint());
        Ok(Some(Policy { hash_key_fingerprint, ..section.policy.clone() }))
    }

    async fn hash_key(&self, policy: &Policy) -> Result<Option<HashKey>> {
        if policy.hash.is_empty() {
            return Ok(None);
        }
        let secret = &self.settings().hash_key;
        secret.check_set("the key that this table's `hash` attributes are hashed with").await?;
        Ok(Some(HashKey::new(secret.get().await?.expose_secret())))
    }

    /// For a key that no row was written with yet.
    pub async fn check_hash_key(&self, policy: &Policy) -> Result<()> {
        if policy.hash.is_empty()
            || HashKey::is_strong(self.settings().hash_key.get().await?.expose_secret())
        {
            return Ok(());
        }
        self.settings().hash_key.forget().await;
        Err(Error::usage(format!(
            "the hash key is too weak: whoever guesses it can tell the hashed values; give DYNAMERGE_HASH_KEY at least {} characters, five of them different, such as those of `openssl rand -hex 32`",
            HashKey::SHORTEST
        )))
    }

    pub fn check_source(&self, target: &Target, source: &Source) -> Result<()> {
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

    /// Refuses a second source and a differing policy. Returns the key for the stored policy.
    pub async fn check_policy(&self, target: &Target, source: &Source) -> Result<Option<HashKey>> {
        let (name, state, table) = (&target.name, &target.state, quote(&source.name));
        self.check_source(target, source)?;
        if state.status.migration.is_some() {
            return Err(super::migration::being_migrated(target));
        }
        let configured = self.configured_policy(&source.name).await?;
        let mut differences = configured
            .as_ref()
            .map(|policy| policy.differences(&state.policy, &state.layout))
            .unwrap_or_default();
        let is_former = |policy: &Policy| {
            !differences.is_empty() && state.status.former.has_policy(policy, &state.layout)
        };
        if let Some(former) = configured.filter(is_former) {
            let exposure = if state.policy.conceals_as_much_as(&former) {
                ""
            } else {
                ", which stores values that this one keeps private"
            };
            self.warn_once(format!(
      "{name} was migrated since this configuration, with a change to {}; the newer one is followed{exposure}",
      std::mem::take(&mut differences).join(", ")
   ));
        }
        let hash_key =
            if differences.is_empty() { self.hash_key(&state.policy).await? } else { None };
        if differences.is_empty()
            && hash_key.as_ref().map(HashKey::fingerprint) != state.policy.hash_key_fingerprint
        {
            differences.push("the hash key");
        }
        if differences.is_empty() {
            return Ok(hash_key);
        }
        self.settings().hash_key.forget().await;
        if differences == ["the hash key"] {
            return Err(Error::usage(format!(
                "the hash key differs from the one that target {name} was written with; set DYNAMERGE_HASH_KEY to that one, or change to this one with `dynamerge migrate {table}`"
            )));
        }
        Err(Error::usage(format!(
            "the configuration differs from the policy stored with target {name}, in {}; \
             undo the change, or apply it with `dynamerge migrate {table}`",
            differences.join(", ")
        )))
    }
}
