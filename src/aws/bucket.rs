//! The objects of an S3 bucket.

use std::ops::Range;

use aws_sdk_s3::operation::list_objects_v2::builders::ListObjectsV2FluentBuilder;
use aws_sdk_s3::types::{Delete, ObjectIdentifier};
use bytes::Bytes;

use super::Aws;
use crate::base::error::{Error, Result};
use crate::base::time::{self, Micros, SECOND};

/// S3's limit for one request.
const MOST_DELETES: usize = 1000;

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

#[derive(Clone)]
pub struct Object {
    pub key: String,
    pub bytes: u64,
    pub written_at: Micros,
}

/// Up to 1,000 objects in key order, without the empty folder objects that the S3 console makes.
pub struct Page {
    pub objects: Vec<Object>,
    /// The key after which the next page starts, unless this page is the last.
    pub next: Option<String>,
}

/// Every call is safe to repeat.
impl Bucket {
    pub async fn page(&self, prefix: &str, after: &str) -> Result<Page> {
        let after = Some(after.to_owned()).filter(|after| !after.is_empty());
        let reply = self.listing(prefix).await.set_start_after(after).send().await;
        let reply = reply.map_err(self.aws.failed("s3:ListBucket"))?;
        let listed = reply.contents.unwrap_or_default();
        let next = listed.last().filter(|_| reply.is_truncated == Some(true));
        let next = next.and_then(|last| last.key.clone());
        let objects = listed.into_iter().filter_map(|object| {
            Some(Object {
                key: object.key.filter(|key| !key.ends_with('/'))?,
                bytes: object.size.unwrap_or(0).unsigned_abs(),
                written_at: object
                    .last_modified
                    .map_or_else(time::now, |at| at.secs().saturating_mul(SECOND)),
            })
        });
        Ok(Page { objects: objects.collect(), next })
    }

    pub async fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        self.list_except(prefix, &[]).await
    }

    /// Lists the objects that are in none of these folders, and reads at most one page of each folder.
    pub async fn list_except(&self, prefix: &str, folders: &[&str]) -> Result<Vec<Object>> {
        let folder_of = |key: &str| folders.iter().find(|folder| key.starts_with(**folder));
        let (mut all, mut after) = (Vec::new(), String::new());
        loop {
            let Page { objects, next } = self.page(prefix, &after).await?;
            all.extend(objects.into_iter().filter(|object| folder_of(&object.key).is_none()));
            let Some(last) = next else { return Ok(all) };
            let past = folder_of(&last).map(|folder| format!("{folder}{}", char::MAX));
            after = past.unwrap_or_default().max(last);
        }
    }

    /// Returns the names of the folders that lie directly below `prefix`.
    pub async fn folders(&self, prefix: &str) -> Result<Vec<String>> {
        let mut pages = self.listing(prefix).await.delimiter("/").into_paginator().send();
        let mut names = Vec::new();
        while let Some(page) = pages.try_next().await.map_err(self.aws.failed("s3:ListBucket"))? {
            let paths = page.common_prefixes().iter().filter_map(|folder| folder.prefix());
            let below = paths.filter_map(|path| path.strip_prefix(prefix)?.strip_suffix('/'));
            names.extend(below.map(String::from));
        }
        Ok(names)
    }

    /// Returns `None` if the object does not exist.
    pub async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.get_part(key, None).await
    }

    /// Like `get`, for all of the object or a range of its bytes that is not empty.
    pub async fn get_part(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let range =
            range.map(|range| format!("bytes={}-{}", range.start, range.end.saturating_sub(1)));
        let request = self.aws.s3().await.get_object().bucket(&self.name).key(key);
        let reply = request.set_range(range).send().await;
        let object = self.aws.optional("s3:GetObject", reply, |error| error.is_no_such_key())?;
        let Some(object) = object else { return Ok(None) };
        let broke = |_| Error::transient("s3:GetObject: the download broke");
        let body = object.body.collect().await.map_err(broke)?;
        Ok(Some(body.into_bytes()))
    }

    pub async fn put(&self, key: &str, body: impl Into<Bytes>) -> Result<()> {
        let request = self.aws.s3().await.put_object().bucket(&self.name).key(key);
        let reply = request.body(body.into().into()).send().await;
        reply.map(drop).map_err(self.aws.failed("s3:PutObject"))
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        let request = self.aws.s3().await.delete_object().bucket(&self.name).key(key);
        request.send().await.map(drop).map_err(self.aws.failed("s3:DeleteObject"))
    }

    pub async fn delete_all(&self, keys: &[&str]) -> Result<()> {
        let unnamed = |_| Error::fatal("s3:DeleteObject: an object has no name");
        for keys in keys.chunks(MOST_DELETES) {
            let objects = keys.iter().map(|key| ObjectIdentifier::builder().key(*key).build());
            let objects = objects.collect::<Result<_, _>>().map_err(unnamed)?;
            let delete = Delete::builder().set_objects(Some(objects)).quiet(true).build();
            let request = self.aws.s3().await.delete_objects().bucket(&self.name);
            let reply = request.delete(delete.map_err(unnamed)?).send().await;
            let reply = reply.map_err(self.aws.failed("s3:DeleteObject"))?;
            // The request succeeds even if it deletes nothing. Deleting a key alone succeeds, or says why not.
            for key in reply.errors().iter().filter_map(|error| error.key()) {
                self.delete(key).await?;
            }
        }
        Ok(())
    }

    async fn listing(&self, prefix: &str) -> ListObjectsV2FluentBuilder {
        self.aws.s3().await.list_objects_v2().bucket(&self.name).prefix(prefix)
    }
}
