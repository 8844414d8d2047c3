//! What a deployment costs in a month, by arithmetic on list prices, if its tables are written to all day.

pub mod prices;

use crate::aws::Table;
use crate::base::time::{self, DAY, MINUTE, Micros};
use crate::destination::Billing;
use crate::pipeline::Settings;

/// The template's batching window and memory.
pub const WINDOW_SECONDS: u64 = 10;
const FUNCTION_GB: f64 = 0.5;

const DAYS: f64 = 30.0;
const SECONDS: f64 = DAYS * 86_400.0;
const GB: f64 = (1 << 30) as f64;

/// How long a commit is assumed to take on a hosted warehouse, during which it blocks other writers.
pub const COMMIT_SECONDS: u64 = 2;
/// How long a batch takes the function otherwise.
const BATCH_SECONDS: f64 = 0.1;
const LOG_BYTES_PER_BATCH: f64 = 1500.0;
const METRICS_PER_TABLE: f64 = 9.0;
const METRICS_PER_STACK: f64 = 15.0;
const ALARMS_PER_STACK: f64 = 11.0;
/// A merge is assumed to take this long, and a second more for each GB of its tables.
const MERGE_SECONDS: f64 = 10.0;
/// The seconds that a MERGE is sure to get of the template's timeout.
const MERGE_TIME_BY_DEFAULT: f64 = 45.0;
const AUTO_SUSPEND_SECONDS: f64 = 60.0;
/// BigQuery bills at least 10 MiB for each table that a statement reads. A write reads the state and the tombstones
/// twice each, besides the target.
const LEAST_BILLED: f64 = (10 << 20) as f64;
const OTHER_READS: f64 = 4.0;

/// What the estimate knows of one table.
#[derive(Clone, Copy)]
pub struct Workload {
    pub bytes: u64,
    pub shards: u64,
    pub window_seconds: u64,
    pub audit_every: Option<Micros>,
    /// The time between merges, or `None` if each batch is written directly.
    pub merge_every: Option<Micros>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Month {
    pub aws: f64,
    /// `None` for a warehouse whose bill is not by the write.
    pub warehouse: Option<f64>,
}

pub struct Estimate {
    pub billing: Billing,
    pub tables: Vec<Workload>,
}

impl Workload {
    /// Describes the table as a stack would run it. A stream that cannot be described counts as one shard.
    pub async fn of(settings: &Settings, table: &Table) -> Self {
        let shards = match &table.stream {
            Some(stream) => table.aws.shards(&stream.arn).await.unwrap_or_default(),
            None => Vec::new(),
        };
        let name = &table.source.name;
        Self {
            bytes: table.bytes,
            shards: shards.iter().filter(|shard| shard.is_open).count().max(1) as u64,
            window_seconds: WINDOW_SECONDS,
            audit_every: settings.audit_every(name),
            merge_every: settings.defers(name).then(|| settings.merge_every().length()),
        }
    }

    fn batches(&self) -> f64 {
        self.shards as f64 * SECONDS / self.window_seconds.max(1) as f64
    }

    fn writes(&self) -> f64 {
        self.merge_every
            .map_or(self.batches(), |every| DAYS * DAY as f64 / every.max(MINUTE) as f64)
    }

    fn merge_seconds(&self) -> f64 {
        MERGE_SECONDS + self.bytes as f64 / GB
    }
}

impl Estimate {
    pub fn as_configured(&self) -> Month {
        let of_tables: f64 = self.tables.iter().map(|table| self.aws(table)).sum();
        let of_stack = METRICS_PER_STACK * prices::METRIC
            + ALARMS_PER_STACK * prices::ALARM
            + prices::DASHBOARD;
        let warehouse = match self.billing {
            Billing::ByTime => Some(self.seconds_awake() / 3600.0 * prices::SNOWFLAKE_CREDIT),
            Billing::ByScan => Some(self.bytes_scanned() / (1024.0 * GB) * prices::BIGQUERY_TIB),
            Billing::Flat | Billing::ByUse | Billing::ByCommit => None,
        };
        Month { aws: of_stack + of_tables, warehouse }
    }

    /// Returns the cost if every table were merged this often, or with `None` were written directly.
    pub fn at(&self, merge_every: Option<Micros>) -> Month {
        let tables = self.tables.iter().map(|table| Workload { merge_every, ..*table }).collect();
        Self { tables, ..*self }.as_configured()
    }

    /// Returns the cost as configured and at the usual choices, and then the assumptions.
    pub fn lines(&self) -> Vec<String> {
        let direct = self.tables.iter().filter(|table| table.merge_every.is_none()).count();
        let how = match (direct, self.tables.len()) {
            (0, _) => "with scheduled merges".to_owned(),
            (direct, all) if direct == all => "with direct writes".to_owned(),
            (direct, all) => format!("with direct writes for {direct} of {all} tables"),
        };
        let month = self.as_configured();
        let apart =
            if month.warehouse.is_some() { "" } else { ", besides the warehouse's own bill" };
        let mut lines = vec![format!("as configured, {how}, a month costs about {month}{apart}")];
        for minutes in [None, Some(15), Some(60)] {
            let every = minutes.map(|minutes| minutes * MINUTE);
            let choice = every.map(|every| format!("a merge every {}", time::to_length(every)));
            lines.push(format!(
                "with {}, it would be {}",
                choice.as_deref().unwrap_or("direct writes"),
                self.at(every)
            ));
        }
        let shards: u64 = self.tables.iter().map(|table| table.shards).sum();
        let bytes = indicatif::HumanBytes(self.tables.iter().map(|table| table.bytes).sum());
        let warehouse = match self.billing {
            Billing::ByTime => format!(
                "an X-Small warehouse at ${:.2} an hour, which suspends after {AUTO_SUSPEND_SECONDS} s, and merges in {MERGE_SECONDS} s and 1 s for each GB",
                prices::SNOWFLAKE_CREDIT
            ),
            Billing::ByScan => {
                format!("each write scanning its whole table at ${:.2} a TiB", prices::BIGQUERY_TIB)
            }
            Billing::Flat | Billing::ByUse | Billing::ByCommit => {
                "a warehouse whose own bill is not counted".to_owned()
            }
        };
        lines.push(format!(
            "this is arithmetic on the list prices of {}, without storage; it assumes {bytes} in DynamoDB, changes all day on every shard ({shards} in all), and {warehouse}",
            prices::DATE
        ));
        let is_slow = |table: &Workload| {
            table.merge_every.is_some() && table.merge_seconds() > MERGE_TIME_BY_DEFAULT
        };
        if self.billing.is_per_write() && self.tables.iter().any(is_slow) {
            lines.push("a merge into a table this large may not fit in the function's default timeout; deploy with TimeoutSeconds=300".to_owned());
        }
        lines
    }

    fn aws(&self, table: &Workload) -> f64 {
        let commit =
            if self.billing == Billing::Flat { BATCH_SECONDS } else { COMMIT_SECONDS as f64 };
        let (seconds, in_s3) = match table.merge_every {
            None => (table.batches() * commit, 0.0),
            Some(_) => (
                table.batches() * BATCH_SECONDS + table.writes() * table.merge_seconds(),
                prices::S3_PUT + prices::S3_GET,
            ),
        };
        let per_batch = prices::LAMBDA_REQUEST + in_s3 + LOG_BYTES_PER_BATCH / GB * prices::LOGS_GB;
        // The audit reads the table twice in `audit_every`.
        let passes = table.audit_every.map_or(0.0, |every| 2.0 * DAYS * DAY as f64 / every as f64);
        table.batches() * per_batch
            + seconds * FUNCTION_GB * prices::LAMBDA_GB_SECOND
            + passes * table.bytes as f64 / 4096.0 * prices::DYNAMODB_READ_UNIT
            + METRICS_PER_TABLE * prices::METRIC
            + prices::ALARM
    }

    /// The tables are merged together, so the warehouse wakes once for all.
    fn seconds_awake(&self) -> f64 {
        let wakings = self.tables.iter().map(Workload::writes).fold(0.0, f64::max);
        let work: f64 =
            self.tables.iter().map(|table| table.writes() * table.bytes as f64 / GB).sum();
        (wakings * (MERGE_SECONDS + AUTO_SUSPEND_SECONDS) + work).min(SECONDS)
    }

    fn bytes_scanned(&self) -> f64 {
        let of_table = |table: &Workload| {
            let audits = if table.audit_every.is_some() { DAYS } else { 0.0 };
            (table.writes() + audits)
                * ((table.bytes as f64).max(LEAST_BILLED) + OTHER_READS * LEAST_BILLED)
        };
        self.tables.iter().map(of_table).sum()
    }
}

impl Month {
    pub fn total(self) -> f64 {
        self.aws + self.warehouse.unwrap_or(0.0)
    }
}

impl std::fmt::Display for Month {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} in AWS", dollars(self.aws))?;
        self.warehouse
            .map_or(Ok(()), |cost| write!(formatter, " and {} in the warehouse", dollars(cost)))
    }
}

pub fn dollars(amount: f64) -> String {
    format!("${}", indicatif::HumanCount(amount.ceil() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_table(billing: Billing, gigabytes: u64) -> Estimate {
        let table = Workload {
            bytes: gigabytes << 30,
            shards: 1,
            window_seconds: WINDOW_SECONDS,
            audit_every: Some(30 * DAY),
            merge_every: Some(15 * MINUTE),
        };
        Estimate { billing, tables: vec![table] }
    }

    #[test]
    fn the_default_costs_a_tenth_of_direct_writes_or_less() {
        for (billing, direct) in [(Billing::ByScan, 15_884.0), (Billing::ByTime, 1440.0)] {
            let estimate = one_table(billing, 10);
            assert_eq!(estimate.at(None).warehouse.map(f64::round), Some(direct));
            assert!(estimate.as_configured().warehouse <= Some(direct / 10.0));
        }
    }

    #[test]
    fn the_manual_has_these_figures() {
        let manual = include_str!("../../../docs/scale.md");
        for (name, billing) in [
            ("Snowflake", Billing::ByTime),
            ("BigQuery", Billing::ByScan),
            ("Any other", Billing::Flat),
        ] {
            for gigabytes in [1, 10, 100] {
                let estimate = one_table(billing, gigabytes);
                let costs = [None, Some(15 * MINUTE), Some(60 * MINUTE)]
                    .map(|every| dollars(estimate.at(every).total()));
                let row = format!("| {name} | {gigabytes} GB | {} |", costs.join(" | "));
                assert!(manual.contains(&row), "docs/scale.md lacks {row}");
            }
        }
    }
}
