//! DynamoDB Streams: records, the Lambda events that carry them, and shards.

#[cfg(feature = "lambda")]
pub mod event;
mod kinesis;
pub mod record;
#[cfg(feature = "cli")]
pub mod shard;
mod wire;
