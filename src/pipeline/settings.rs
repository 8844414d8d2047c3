//! What the configuration and the secrets say about a table. Nothing here calls the destination.

use std::collections::BTreeSet;
use std::sync::Arc;

use secrecy::ExposeSecret;

use super::Caller;
use crate::aws::{Aws, Secret};
use crate::base::environment::variable;
use crate::base::error::{Error, Result};
use crate::base::hash;
use crate::base::time::Micros;
use crate::config::{AuditEvery, Config, MergeEvery, Project, ProjectFile, Section};
use crate::destination::{Access, Address, Billing, Capabilities, Destination};
use crate::source::inbox::S3Inbox;
use crate::target::{HashKey, Policy, Rules, names};

pub struct Settings {
    pub config: Option<Config>,
    pub project: Project,
    /// The destination's URL, which holds no secret.
    pub url: String,
    /// Where Secrets Manager holds the destination's secret, if it does.
    pub secret_arn: Option<String>,
    pub hash_key: Secret,
    pub aws: Aws,
    /// The destination's rules for names and columns.
    pub rules: Rules,
    /// Whether the destination has inbox tables.
    pub has_inbox: bool,
    pub billing: Billing,
    /// The inbox in S3 that `DYNAMERGE_INBOX` names.
    pub inbox: Option<S3Inbox>,
    /// A digest of the function's name, by which it knows its objects there.
    pub function: String,
    /// How much JSON of stored batches is in memory at once.
    pub group_bytes: u64,
}

/// Changes and their rows take up to four times as much memory as their JSON.
const MEMORY_PER_GROUP: u64 = 12;
const COMMAND_MEGABYTES: u64 = 1024;

impl Settings {
    /// Reads the file that `--config` or `DYNAMERGE_CONFIG` names, or the TOML itself. An error names the setting.
    pub fn read_file(config: Option<&str>, caller: Caller) -> Result<ProjectFile> {
        Self::read_project(config).map_err(|error| error.at(caller.setting("CONFIG", "--config")))
    }

    pub fn read_project(config: Option<&str>) -> Result<ProjectFile> {
        let read = |config| {
            let file = ProjectFile::load(config)?;
            // The URL is checked even if another outranks it, since the file is shared and packaged.
            let mut url = file.project.destination.iter();
            let checked = url.try_for_each(|url| Address::parse(url)?.check_has_no_password());
            checked.map(|()| file).map_err(|error| error.at("`destination` in [project]"))
        };
        config.map(read).transpose().map(Option::unwrap_or_default)
    }

    /// Checks the URL and the secrets' variables. An error names the setting at fault.
    pub fn load(
        aws: &Aws,
        url: &str,
        file: ProjectFile,
        access: Access,
        caller: Caller,
    ) -> Result<(Arc<dyn Destination>, Arc<Self>)> {
        let ProjectFile { project, config } = file;
        let at_setting = |error: Error| match project.destination.as_deref() == Some(url) {
            true => error.at("`destination` in [project]"),
            false => error.at(caller.setting("DESTINATION", "--to")),
        };
        let address = Address::parse(url).map_err(at_setting)?;
        // The project's password must not be sent to another server.
        let own = project.destination.as_deref().map(Address::parse).transpose()?;
        let secret_arn = project.secret_arn.as_ref();
        let secret_arn = secret_arn.filter(|_| own.is_none_or(|own| own.has_same_login(&address)));
        let secret = Secret::from_environment(aws, "DYNAMERGE_SECRET", secret_arn)?;
        let secret_arn = secret.arn.clone();
        let destination = address.connect(Arc::new(secret), access).map_err(at_setting)?;
        let hash_key =
            Secret::from_environment(aws, "DYNAMERGE_HASH_KEY", project.hash_key_arn.as_ref())?;
        let mut settings = Self::new(&*destination, ProjectFile { project, config }, hash_key);
        let inbox = variable("DYNAMERGE_INBOX")?.map(|url| S3Inbox::parse(aws, &url));
        settings.inbox = inbox.transpose().map_err(|error| error.at("DYNAMERGE_INBOX"))?;
        settings.function =
            hash::short(&variable("AWS_LAMBDA_FUNCTION_NAME")?.unwrap_or_default(), 8);
        let megabytes = variable("AWS_LAMBDA_FUNCTION_MEMORY_SIZE")?;
        if let Some(megabytes) = megabytes.and_then(|text| text.parse::<u16>().ok()) {
            settings.group_bytes = group_bytes(megabytes.into());
        }
        Ok((destination, Arc::new(Self { url: url.trim().to_owned(), secret_arn, ..settings })))
    }

    pub fn new(destination: &dyn Destination, file: ProjectFile, hash_key: Secret) -> Self {
        let Capabilities { rules, inbox, billing, .. } = destination.capabilities();
        let (ProjectFile { project, config }, aws) = (file, hash_key.aws.clone());
        Self {
            config,
            project,
            url: String::new(),
            secret_arn: None,
            aws,
            hash_key,
            rules,
            has_inbox: inbox.is_some(),
            billing,
            inbox: None,
            function: String::new(),
            group_bytes: group_bytes(COMMAND_MEGABYTES),
        }
    }

    /// Returns the time within which the table is audited, or `None` if it never is.
    pub fn audit_every(&self, table: &str) -> Option<Micros> {
        let own = self.section(table).ok().flatten().and_then(|section| section.audit_every);
        own.or(self.project.audit_every).unwrap_or(AuditEvery::DEFAULT).0
    }

    /// Returns the size from which the function does not scan the table by itself.
    pub fn auto_backfill_gb(&self, table: &str) -> u64 {
        let own = self.section(table).ok().flatten().and_then(|section| section.auto_backfill_gb);
        own.or(self.project.auto_backfill_gb).unwrap_or(Project::AUTO_BACKFILL_GB)
    }

    /// Returns the table's section, or `None` if there is no configuration at all.
    pub fn section(&self, table: &str) -> Result<Option<&Section>> {
        self.config.as_ref().map(|config| config.section(table)).transpose()
    }

    /// Returns the names that the table's `keys` setting declares, if any.
    pub fn declared_keys(&self, table: &str) -> Result<Vec<String>> {
        Ok(self.section(table)?.map(|section| section.policy.keys.clone()).unwrap_or_default())
    }

    /// Whether the configuration lets this attribute hold a copy of a private value.
    pub fn is_public(&self, table: &str, attribute: &str) -> bool {
        self.section(table)
            .ok()
            .flatten()
            .is_some_and(|section| section.policy.is_public(attribute))
    }

    /// Returns the message that no item passes the table's `where`. `items` says which ones were tested.
    pub fn none_passes(&self, table: &str, items: &str) -> String {
        let line = self.section(table).ok().flatten().and_then(|section| section.filter_line);
        let place =
            line.map(|line| format!(" on line {line} of the configuration")).unwrap_or_default();
        format!(
            "none of {items} passes the `where`{place}; check the spelling of its paths and values, put only text in quotes, and use `not` for an attribute that most items lack"
        )
    }

    /// Returns whether changes may wait in an inbox table, if only from before the inbox moved to S3.
    pub fn may_use_inbox_table(&self) -> bool {
        self.has_inbox && self.config.as_ref().is_some_and(Config::has_inbox)
    }

    pub fn inbox_setting(&self, table: &str) -> Option<bool> {
        self.section(table).ok().flatten()?.inbox
    }

    /// Returns whether the table's changes wait for a merge where there is an inbox in S3, as there is in every stack.
    pub fn defers(&self, table: &str) -> bool {
        self.inbox_setting(table).unwrap_or(self.billing.is_per_write())
    }

    pub fn uses_inbox_table(&self, table: &str) -> bool {
        self.has_inbox && self.inbox.is_none() && self.inbox_setting(table) == Some(true)
    }

    pub fn merge_every(&self) -> MergeEvery {
        self.fixed_merge_every().unwrap_or(MergeEvery::DEFAULT)
    }

    /// Returns the time between merges, unless that is left to a stack's parameter.
    pub fn fixed_merge_every(&self) -> Option<MergeEvery> {
        // A commit wakes no warehouse, so it need not be rare.
        self.project.merge_every.or((self.billing == Billing::ByCommit).then_some(MergeEvery(5)))
    }

    /// Returns the digest by which an object in the inbox names the target that it is meant for.
    pub fn inbox_owner(&self, target: &str) -> String {
        let place = Address::parse(&self.url).map(|address| address.place()).unwrap_or_default();
        hash::short(&format!("{place} {target}"), 12)
    }

    pub fn target_name(&self, table: &str) -> Result<String> {
        let rules = &self.rules;
        let limit = names::max_table_bytes(rules);
        let config = self.config.as_ref();
        match config.map(|config| config.target(table)).transpose()?.flatten() {
            Some(name) if name.len() > limit => {
                Err(Error::usage(format!("`target` is over {limit} bytes long; shorten it")))
            }
            name => Ok(name.unwrap_or_else(|| names::table(table, rules))),
        }
    }

    /// Fails if one of `others` would have the same target.
    pub fn check_target_is_own(&self, table: &str, others: &[String]) -> Result<()> {
        let target = self.target_name(table)?;
        let shares = |other: &&String| {
            *other != table && self.target_name(other).is_ok_and(|name| name == target)
        };
        others.iter().find(shares).map_or(Ok(()), |other| {
            Err(Error::usage(format!(
                "tables {table:?} and {other:?} would both have the target {target}; give one another `target`, or use `{{*}}` in it"
            )))
        })
    }

    /// Returns the policy that the configuration asks for.
    pub async fn configured_policy(&self, table: &str) -> Result<Option<Policy>> {
        let Some(section) = self.section(table)? else { return Ok(None) };
        let hash_key_fingerprint =
            self.hash_key(&section.policy).await?.map(|key| key.fingerprint());
        Ok(Some(Policy { hash_key_fingerprint, ..section.policy.clone() }))
    }

    /// Returns the hash key, if the policy needs one.
    pub async fn hash_key(&self, policy: &Policy) -> Result<Option<HashKey>> {
        if !policy.needs_hash_key() {
            return Ok(None);
        }
        let secret = &self.hash_key;
        secret.check_set("the key for this table's `hash` and `hash_parts`").await?;
        Ok(Some(HashKey::new(secret.get().await?.expose_secret())))
    }

    /// Fails if the hash key is weak. Call this only for a key that no row has been written with yet.
    pub async fn check_hash_key(&self, policy: &Policy) -> Result<()> {
        if !policy.needs_hash_key()
            || HashKey::is_strong(self.hash_key.get().await?.expose_secret())
        {
            return Ok(());
        }
        self.hash_key.forget().await;
        Err(Error::usage(format!(
            "the hash key is too weak: whoever guesses it can tell the hashed values; give DYNAMERGE_HASH_KEY at least {} characters, five of them different, such as those of `openssl rand -hex 32`",
            HashKey::SHORTEST
        )))
    }

    /// Returns warnings about settings that have no effect here, and about sections that nearly name the table.
    pub fn config_warnings(&self, table: &str) -> Vec<String> {
        let (Some(config), Ok(Some(section))) = (&self.config, self.section(table)) else {
            return Vec::new();
        };
        let (policy, limit) = (&section.policy, self.rules.max_columns);
        let mut warnings = Vec::new();
        if section.inbox == Some(true) && !self.has_inbox && self.inbox.is_none() {
            let warning = "`inbox` has no effect on this warehouse, except in a function with DYNAMERGE_INBOX, which every stack sets";
            warnings.push(warning.to_owned());
        }
        if policy.max_columns > limit && !policy.packed {
            warnings.push(format!(
                "`max_columns` has no effect above {limit}, which is this warehouse's limit"
            ));
        }
        let target = self.target_name(table).unwrap_or_default();
        for name in section.views.keys().filter(|_| policy.history) {
            let history = format!("{target}_{name}_history");
            if history.len() > self.rules.max_name_bytes {
                warnings.push(format!("the view {name} gets no history, since {history} is too long a name here; shorten it, or `target`"));
            }
        }
        let is_key = |place: &&str| policy.keys.iter().any(|key| key == place);
        let views = section.views.values();
        let listed = views
            .flat_map(|view| view.columns.iter().flatten().map(String::as_str).chain(view.needs()));
        let listed = listed.filter(|name| !policy.nested.contains_key(*name));
        let places: BTreeSet<_> =
            policy.declarations().map(|(place, ..)| place).chain(listed).collect();
        let withheld = places.into_iter().filter(|place| !is_key(place)).filter_map(|place| {
            let (setting, _) = policy.withholds(place)?;
            Some(format!("table {table:?}: `{setting}` leaves out {place:?}, so unless that is a key, or one name with a dot in it, no column or view gets a value of it"))
        });
        let joined = policy.private_paths().filter(|path| path.contains(", ")).map(|path| format!("table {table:?}: {path:?} is taken as one path; if it is several, put each in its own quotes"));
        warnings.extend(withheld.chain(joined).chain(config.config_warnings(table)));
        warnings
    }
}

fn group_bytes(memory_megabytes: u64) -> u64 {
    (memory_megabytes.clamp(128, 3 * COMMAND_MEGABYTES) << 20) / MEMORY_PER_GROUP
}
