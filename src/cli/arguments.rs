//! The commands and their flags.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, Parser, Subcommand};

use crate::base::error::Error;
use crate::base::time::Micros;
use crate::config::{Region, StackName};
use crate::destination::Access;
use crate::jobs::backfill::Options;
use crate::jobs::selection::Selection;
use crate::jobs::stack::Feed;

/// Keeps a warehouse table equal to a DynamoDB table.
#[derive(Parser)]
#[command(
    name = "dynamerge",
    version,
    after_help = "Exit status: 0 done, 1 records failed or differences found, 2 wrong usage or configuration."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// The URL of the warehouse to write to [default: $DYNAMERGE_DESTINATION, else the project's, else duckdb:dynamerge.duckdb]
    #[arg(long, global = true, value_name = "URL")]
    pub to: Option<String>,
    /// The project file, in TOML [default: $DYNAMERGE_CONFIG, else ./dynamerge.toml if it exists]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<String>,
    /// The AWS region; it overrides AWS_REGION, the project file and the profile
    #[arg(long, global = true, value_name = "NAME", value_parser = parse_region)]
    pub region: Option<String>,
    /// The AWS profile; it overrides any credentials in the environment
    #[arg(long, global = true, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub profile: Option<String>,
    /// Print one JSON object per line
    #[arg(long, global = true)]
    pub json: bool,
    /// Append the warehouse's own error messages to this file; they may quote your items
    #[arg(long, global = true, value_name = "FILE")]
    pub vendor_errors: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Propose a configuration for each table, from a sample of its items
    Init(Init),
    /// Apply records of DynamoDB Streams or Kinesis from files, folders, S3 or standard input
    Apply(Apply),
    /// Print a table's current rows
    Show(Show),
    /// Say whether each table is healthy and how far behind it is, with its totals
    Status(Status),
    /// Load the items that a table already has; this is safe while its stream is being applied
    Backfill(Backfill),
    /// Keep a copy up to date from this machine: load the table, then read its stream until Ctrl-C
    Follow(Follow),
    /// Compare DynamoDB with the warehouse, and list the keys that differ
    Verify(Verify),
    /// Write a CloudFormation stack that keeps these tables up to date; it deploys nothing
    Stack(Stack),
    /// Print the warehouse tables' columns and settings, as configuration or as dbt sources
    Schema(Schema),
    /// Apply a changed configuration to a table that is already loaded
    Migrate(Migrate),
    /// Remove all that the warehouse keeps of deleted items, such as their history
    Erase(Erase),
    /// Print the hash of each value, as `hash` and `hash_parts` store it
    Hash {
        /// A string exactly as DynamoDB has it, or a number without leading or trailing zeros
        #[arg(required = true, value_name = "VALUE")]
        values: Vec<String>,
    },
    /// Remove the stored keys of items that were deleted long ago, and with --history old versions too
    Prune(Prune),
    /// Remove a table's copy from the warehouse, with its views and dynamerge's own tables
    Drop {
        #[command(flatten)]
        table: OneTable,
        /// Also forget which attributes were private and which keys were erased
        #[arg(long)]
        forget: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Apply the changes that wait for the next scheduled merge, now
    Merge {
        /// The DynamoDB table's name [default: every table in the destination]
        table: Option<String>,
    },
    /// Check the setup in AWS and in the warehouse, and say how to fix each problem
    Doctor(Tables),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Tables {
    /// DynamoDB tables' names, or patterns in quotes, such as 'prod-*'; '!prod-tmp-*' leaves tables out [default: the project's]
    #[arg(value_name = "TABLE")]
    pub names: Vec<String>,
}

#[derive(Args)]
pub struct OneTable {
    /// The DynamoDB table's name [default: the project's, if it has just one]
    #[arg(value_name = "TABLE", num_args = 1, action = clap::ArgAction::Set)]
    names: Vec<String>,
}

impl OneTable {
    pub fn name(&self) -> Result<&str, Error> {
        match &self.names[..] {
            [name] => Ok(name),
            _ => Err(Error::usage(
                "this command takes one table, and the project has several; name one",
            )),
        }
    }
}

#[derive(Args)]
pub struct Status {
    /// DynamoDB tables' names, or patterns in quotes [default: the project's, else every table in the destination]
    #[arg(value_name = "TABLE")]
    pub names: Vec<String>,
    /// Exit with 1 unless every table is ok or loading
    #[arg(long)]
    pub check: bool,
}

impl Tables {
    pub fn selection(&self) -> Selection<'_> {
        Selection(&self.names)
    }

    /// What `flag` names is of one table.
    pub fn check_one_for(&self, flag: &str, is_given: bool) -> Result<(), Error> {
        if is_given && self.selection().only_table().is_none() {
            return Err(Error::usage(format!(
                "{flag} takes one table's name, since what it reads is of one table"
            )));
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Stack {
    #[command(flatten)]
    pub tables: Tables,
    /// The folder to write to
    #[arg(long, value_name = "DIR", default_value = "dynamerge-stack")]
    pub out: PathBuf,
    /// The stack's name [default: `name` in the project file, else the name of the stack in the folder, else one made from the destination]
    #[arg(long, value_parser = parse_stack_name)]
    pub name: Option<String>,
    /// The function's zip [default: the one that came with this command]
    #[arg(long, value_name = "ZIP")]
    pub function: Option<PathBuf>,
    /// Where the tables' changes are read from
    #[arg(long, value_enum, default_value_t)]
    pub source: Feed,
    /// Add the state machine and the workers that `backfill --in-aws` needs
    #[arg(long)]
    pub with_backfill: bool,
    /// Write the stack without asking, even if it may cost over $1,000 a month, or if deploying it would remove a table or a setting from the earlier stack
    #[arg(long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Schema {
    #[command(flatten)]
    pub tables: Tables,
    /// Print the tables as dbt sources, with a freshness check
    #[arg(long)]
    pub dbt: bool,
    /// Print the statements that make an Iceberg table's views in Athena
    #[arg(long, conflicts_with = "dbt")]
    pub sql: bool,
}

#[derive(Args)]
pub struct Init {
    #[command(flatten)]
    pub tables: Tables,
    /// Read the items from these files, such as a NoSQL Workbench model or the output of `aws dynamodb scan`, and not from DynamoDB
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub from_files: Vec<String>,
    /// The key attributes of the items in those files, partition key first [default: what the files say, or a guess]
    #[arg(long, value_name = "NAME,NAME", value_delimiter = ',', requires = "from_files")]
    pub keys: Vec<String>,
    /// About how many items of each table to read; a table with up to 20 times as many is read whole
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub sample: u32,
    /// Write the project file, ./dynamerge.toml or the one that --config names, unless it exists
    #[arg(long)]
    pub write: bool,
    /// The stack's name, for the project file [default: one made from the destination]
    #[arg(long, requires = "write", value_parser = parse_stack_name)]
    pub name: Option<String>,
}

#[derive(Args)]
pub struct Apply {
    /// A file, a folder, s3://BUCKET/PREFIX, or - for standard input
    #[arg(required = true, value_name = "SOURCE")]
    pub sources: Vec<String>,
    /// Treat every record as one of this DynamoDB table, whatever table the record names
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub table: Option<String>,
    /// Print the SQL and write nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    pub table: OneTable,
    /// The most rows to print [default: 40, or all with --json]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..1 << 62))]
    pub limit: Option<u64>,
}

const READ_CAPACITY: &str =
    "Read units per second, 0 for no limit [default: a quarter of the table's]";

#[derive(Args)]
pub struct Scan {
    #[arg(long, value_name = "UNITS", help = READ_CAPACITY)]
    pub read_capacity: Option<u64>,
    /// Delete the rows whose items are gone from DynamoDB, however many; without this, a backfill stops if those rows are both over 100 and over a tenth of the table
    #[arg(long)]
    pub allow_deletes: bool,
}

impl Scan {
    pub fn options(&self) -> Options {
        let Self { read_capacity, allow_deletes } = *self;
        Options { read_capacity, allow_deletes, ..Options::default() }
    }
}

#[derive(Args)]
pub struct Backfill {
    #[command(flatten)]
    pub tables: Tables,
    /// Load the DynamoDB exports in this folder, oldest first, instead of scanning the table; you can repeat this flag
    #[arg(long, value_name = "DIR|s3://…", conflicts_with = "read_capacity")]
    pub from_export: Vec<String>,
    /// Load the items in these files, folders or s3:// prefixes, such as the output of `aws dynamodb scan`; no row is deleted
    #[arg(
        long, value_name = "PATH", num_args = 1..,
        conflicts_with_all = ["from_export", "in_aws", "read_capacity", "allow_deletes", "restart"]
    )]
    pub from_files: Vec<String>,
    /// When you began to save those files, such as 2026-03-10T12:00:00Z [default: the items count as older than every change]
    #[arg(long, value_name = "TIME", requires = "from_files", value_parser = super::backfill::parse_time)]
    pub as_of: Option<Micros>,
    /// Export the table and load it on the workers of this stack, which `stack --with-backfill` wrote
    #[arg(long, value_name = "STACK", conflicts_with = "read_capacity", value_parser = parse_stack_name)]
    pub in_aws: Option<String>,
    /// Keep the rows whose items the backfill does not find
    #[arg(long, conflicts_with = "allow_deletes")]
    pub no_sweep: bool,
    /// Start from the beginning, whatever an earlier run has loaded
    #[arg(long)]
    pub restart: bool,
    #[command(flatten)]
    pub scan: Scan,
}

impl Backfill {
    pub fn options(&self) -> Options {
        Options { no_sweep: self.no_sweep, restart: self.restart, ..self.scan.options() }
    }
}

#[derive(Args)]
pub struct Follow {
    #[command(flatten)]
    pub tables: Tables,
    /// Catch up, then exit
    #[arg(long)]
    pub once: bool,
    #[command(flatten)]
    pub scan: Scan,
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    pub tables: Tables,
    /// Repair the rows that differ
    #[arg(long)]
    pub repair: bool,
    /// How many seconds a change may take to reach the warehouse; make this longer than Lambda's batching window
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u64).range(..=86_400))]
    pub settle: u64,
    /// Compare with a full DynamoDB export instead of scanning the table; only the items that differ are read from the table
    #[arg(long, value_name = "DIR|s3://…")]
    pub from_export: Option<String>,
    #[arg(long, value_name = "UNITS", help = READ_CAPACITY)]
    pub read_capacity: Option<u64>,
}

#[derive(Args)]
pub struct Migrate {
    #[command(flatten)]
    pub tables: Tables,
    /// Let TABLE take over the warehouse table of another DynamoDB table, as after a restore
    #[arg(long)]
    pub adopt: bool,
    /// Rename the warehouse table to the `target` in the configuration
    #[arg(long, conflicts_with = "adopt")]
    pub rename: bool,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Args)]
#[command(group = ArgGroup::new("keys").required(true))]
pub struct Erase {
    #[command(flatten)]
    pub tables: Tables,
    /// The key of one item, or a partition key alone to erase all of its items; write a binary as base64
    #[arg(long, value_name = "NAME=VALUE", num_args = 1.., group = "keys")]
    pub key: Vec<String>,
    /// A file of keys: CSV with the key attributes' names as its header, or JSON objects; - is standard input
    #[arg(long, value_name = "FILE", group = "keys")]
    pub keys_from: Option<String>,
    /// Erase the items that have this value or ever had it; with several, one version of the item must have them all
    #[arg(long = "where", value_name = "PATH=VALUE", num_args = 1.., group = "keys")]
    pub wanted: Vec<String>,
    /// For an item that still exists, keep its row and erase only its earlier versions
    #[arg(long)]
    pub past: bool,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Args)]
pub struct Prune {
    #[command(flatten)]
    pub tables: Tables,
    /// How long to remember a deleted item, such as 30d, 12w or 72h; at least 2d
    #[arg(long, value_name = "AGE", value_parser = super::prune::parse_age)]
    pub older_than: Micros,
    /// Also remove the versions in the history that were replaced before that time
    #[arg(long)]
    pub history: bool,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Args, Clone, Copy)]
pub struct Consent {
    /// Print the plan and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask before carrying out the plan, whatever it removes or reveals
    #[arg(long)]
    pub yes: bool,
}

fn parse_region(text: &str) -> Result<String, &'static str> {
    Region::try_from(text.to_owned()).map(|region| region.0)
}

fn parse_stack_name(text: &str) -> Result<String, &'static str> {
    StackName::try_from(text.to_owned()).map(|name| name.0)
}

impl Command {
    /// Returns the names and patterns of a command that needs tables.
    pub fn table_names(&mut self) -> Option<&mut Vec<String>> {
        match self {
            Self::Backfill(Backfill { tables, .. })
            | Self::Follow(Follow { tables, .. })
            | Self::Verify(Verify { tables, .. })
            | Self::Migrate(Migrate { tables, .. })
            | Self::Prune(Prune { tables, .. })
            | Self::Schema(Schema { tables, .. })
            | Self::Erase(Erase { tables, .. })
            | Self::Stack(Stack { tables, .. })
            | Self::Doctor(tables) => Some(&mut tables.names),
            Self::Show(Show { table, .. }) | Self::Drop { table, .. } => Some(&mut table.names),
            _ => None,
        }
    }

    /// Where the command has just one.
    pub fn table(&self) -> Option<&str> {
        match self {
            Self::Backfill(Backfill { tables, .. })
            | Self::Follow(Follow { tables, .. })
            | Self::Verify(Verify { tables, .. })
            | Self::Migrate(Migrate { tables, .. })
            | Self::Prune(Prune { tables, .. })
            | Self::Schema(Schema { tables, .. })
            | Self::Erase(Erase { tables, .. })
            | Self::Doctor(tables) => tables.selection().only_table(),
            Self::Show(Show { table, .. }) | Self::Drop { table, .. } => table.name().ok(),
            Self::Apply(Apply { table, .. }) | Self::Merge { table } => table.as_deref(),
            Self::Init(_)
            | Self::Stack(_)
            | Self::Status(_)
            | Self::Hash { .. }
            | Self::Completions { .. } => None,
        }
    }

    pub fn access(&self) -> Access {
        match self {
            Self::Apply(Apply { dry_run: true, .. })
            | Self::Show(_)
            | Self::Status(_)
            | Self::Stack(_)
            | Self::Schema(_) => Access::Read,
            Self::Migrate(Migrate { consent, .. })
            | Self::Erase(Erase { consent, .. })
            | Self::Prune(Prune { consent, .. })
            | Self::Drop { consent, .. }
                if consent.dry_run =>
            {
                Access::Read
            }
            _ => Access::Write,
        }
    }
}
