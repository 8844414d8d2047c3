//! The objects of an S3 bucket.

use aws_sdk_s3::Client;
use bytes::Bytes;
use tokio::sync::OnceCell;

use super::{config, failed};
use crate::base::error::{Error, Result};
use crate::base::time::{self, Micros, SECOND};

pub struct Bucket(pub String);

pub struct Object {
    pub key: String,
    pub bytes: u64,
    pub written_at: Micros,
}

pub async fn s3() -> &'static Client {
    static CLIENT: OnceCell<Client> = OnceCell::const_new();
    let make = || async {
        let config = config().await;
        // A custom endpoint rarely has a host name for each bucket.
        let settings = aws_sdk_s3::config::Builder::from(config)
            .force_path_style(config.endpoint_url().is_some());
        Client::from_conf(settings.build())
    };
    CLIENT.get_or_init(make).await
}

/// A place for objects. Every call is safe to repeat.
pub trait Store {
    /// In the order of their keys, and without the console's empty folders.
    async fn list(&self, prefix: &str) -> Result<Vec<Object>>;

    /// `None` if it is gone.
    async fn get(&self, key: &str) -> Result<Option<Bytes>>;

    async fn put(&self, key: &str, text: String) -> Result<()>;

    async fn delete(&self, key: &str) -> Result<()>;
}

impl Store for Bucket {
    async fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let request = s3().await.list_objects_v2().bucket(&self.0).prefix(prefix);
        let (mut pages, mut objects) = (request.into_paginator().send(), Vec::new());
        while let Some(page) = pages.try_next().await.map_err(failed("s3:ListBucket"))? {
            objects.extend(page.contents.into_iter().flatten().filter_map(|object| {
                Some(Object {
                    key: object.key.filter(|key| !key.ends_with('/'))?,
                    bytes: object.size.unwrap_or(0).unsigned_abs(),
                    written_at: object
                        .last_modified
                        .map_or_else(time::now, |at| at.secs().saturating_mul(SECOND)),
                })
            }));
        }
        Ok(objects)
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let object = match s3().await.get_object().bucket(&self.0).key(key).send().await {
            Err(error) if error.as_service_error().is_some_and(|error| error.is_no_such_key()) => {
                return Ok(None);
            }
            reply => reply.map_err(failed("s3:GetObject"))?,
        };
        let body = object
            .body
            .collect()
            .await
            .map_err(|_| Error::transient("s3:GetObject: the download broke"))?;
        Ok(Some(body.into_bytes()))
    }

    async fn put(&self, key: &str, text: String) -> Result<()> {
        let request =
            s3().await.put_object().bucket(&self.0).key(key).body(text.into_bytes().into());
        request.send().await.map(drop).map_err(failed("s3:PutObject"))
    }

    async fn delete(&self, key: &str) -> Result<()> {
        let request = s3().await.delete_object().bucket(&self.0).key(key);
        request.send().await.map(drop).map_err(failed("s3:DeleteObject"))
    }
}
