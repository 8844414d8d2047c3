//! The objects of an S3 bucket.

use bytes::Bytes;

use super::Aws;
use crate::base::error::{Error, Result};
use crate::base::time::{self, Micros, SECOND};

#[derive(Clone, Debug)]
pub struct Bucket {
    pub aws: Aws,
    pub name: String,
}

impl PartialEq for Bucket {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Aws {
    pub fn bucket(&self, name: &str) -> Bucket {
        Bucket { aws: self.clone(), name: name.to_owned() }
    }
}

pub struct Object {
    pub key: String,
    pub bytes: u64,
    pub written_at: Micros,
}

/// An object store. Every call is safe to repeat.
pub trait Store {
    /// Lists the objects in key order, without the empty folder objects that the S3 console makes.
    async fn list(&self, prefix: &str) -> Result<Vec<Object>>;

    /// Returns `None` if the object does not exist.
    async fn get(&self, key: &str) -> Result<Option<Bytes>>;

    async fn put(&self, key: &str, text: String) -> Result<()>;

    async fn delete(&self, key: &str) -> Result<()>;
}

impl Store for Bucket {
    async fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let request = self.aws.s3().await.list_objects_v2().bucket(&self.name).prefix(prefix);
        let (mut pages, mut objects) = (request.into_paginator().send(), Vec::new());
        while let Some(page) = pages.try_next().await.map_err(self.aws.failed("s3:ListBucket"))? {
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
        let reply = self.aws.s3().await.get_object().bucket(&self.name).key(key).send().await;
        let object = self.aws.optional("s3:GetObject", reply, |error| error.is_no_such_key())?;
        let Some(object) = object else { return Ok(None) };
        let broke = |_| Error::transient("s3:GetObject: the download broke");
        let body = object.body.collect().await.map_err(broke)?;
        Ok(Some(body.into_bytes()))
    }

    async fn put(&self, key: &str, text: String) -> Result<()> {
        let request = self.aws.s3().await.put_object().bucket(&self.name).key(key);
        let reply = request.body(text.into_bytes().into()).send().await;
        reply.map(drop).map_err(self.aws.failed("s3:PutObject"))
    }

    async fn delete(&self, key: &str) -> Result<()> {
        let request = self.aws.s3().await.delete_object().bucket(&self.name).key(key);
        request.send().await.map(drop).map_err(self.aws.failed("s3:DeleteObject"))
    }
}
