//! The settings that both binaries share, checked before any work starts.

use std::sync::Arc;

use super::Caller;
use crate::aws::Secret;
use crate::base::error::Result;
use crate::config::Config;
use crate::destination::{Access, Address, Warehouse};

pub struct Settings {
    pub warehouse: Warehouse,
    pub config: Option<Config>,
    pub hash_key: Secret,
}

impl Settings {
    /// `config` is a path, or the TOML itself. Errors name the setting at fault.
    pub fn new(url: &str, config: Option<&str>, access: Access, caller: Caller) -> Result<Self> {
        let name = |variable, flag| match caller {
            Caller::Function => format!("DYNAMERGE_{variable}"),
            Caller::Command => format!("{flag} (or DYNAMERGE_{variable})"),
        };
        let secret = Arc::new(Secret::from_environment("DYNAMERGE_SECRET")?);
        let warehouse =
            Address::parse(url).and_then(|destination| destination.connect(secret, access));
        Ok(Self {
            warehouse: warehouse.map_err(|error| error.at(name("DESTINATION", "--to")))?,
            config: config
                .map(Config::load)
                .transpose()
                .map_err(|error| error.at(name("CONFIG", "--config")))?,
            hash_key: Secret::from_environment("DYNAMERGE_HASH_KEY")?,
        })
    }

    /// For work that only reads DynamoDB.
    #[cfg(feature = "cli")]
    pub fn unconfigured(url: &str) -> Result<Self> {
        let none = || Secret::given("", None);
        let warehouse = Address::parse(url)?.connect(Arc::new(none()), Access::Read)?;
        Ok(Self { warehouse, config: None, hash_key: none() })
    }

    /// Fails if a secret that will be needed is not set.
    pub async fn check_secrets(&self) -> Result<()> {
        self.warehouse.check_secret().await?;
        if self.config.as_ref().is_some_and(Config::hashes) {
            self.hash_key.check_set("the key for `hash`").await?;
        }
        Ok(())
    }
}
