//! The shards of a stream.

use aws_sdk_dynamodbstreams::Client;

use super::Aws;
use crate::base::error::Result;

#[derive(Clone, Debug)]
pub struct Shard {
    pub id: String,
    pub parent: Option<String>,
    /// A closed shard takes no more records.
    pub is_open: bool,
}

impl Aws {
    pub async fn shards(&self, stream: &str) -> Result<Vec<Shard>> {
        let client = Client::new(self.config().await);
        let (mut shards, mut after) = (Vec::new(), None);
        loop {
            let request =
                client.describe_stream().stream_arn(stream).set_exclusive_start_shard_id(after);
            let reply = request.send().await.map_err(self.failed("dynamodb:DescribeStream"))?;
            let Some(page) = reply.stream_description else { return Ok(shards) };
            shards.extend(page.shards.into_iter().flatten().filter_map(|shard| {
                let range = shard.sequence_number_range();
                let is_open = range.is_none_or(|range| range.ending_sequence_number.is_none());
                Some(Shard { id: shard.shard_id?, parent: shard.parent_shard_id, is_open })
            }));
            after = page.last_evaluated_shard_id;
            if after.is_none() {
                return Ok(shards);
            }
        }
    }
}
