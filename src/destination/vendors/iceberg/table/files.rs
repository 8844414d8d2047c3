//! Reads and writes a table's files, in S3 or on this machine.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

use crate::aws::{Aws, Bucket};
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Kind, Result};
use crate::base::time::Micros;

pub const REQUESTS_AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Files {
    pub aws: Aws,
    /// Only a local catalogue may name local files.
    pub may_be_local: bool,
    pub deadline: Deadline,
}

enum Place<'a> {
    Local(&'a Path),
    S3(Bucket, &'a str),
}

impl Files {
    /// Reads the whole file, or a range of it.
    pub async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        match self.place(path)? {
            Place::S3(bucket, key) => self
                .in_time(Box::pin(bucket.get_part(key, range)))
                .await?
                .ok_or_else(|| missing(path)),
            Place::Local(file) => {
                let read = || {
                    let (mut file, range) = (File::open(file)?, range.unwrap_or(0..u64::MAX));
                    let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
                    let mut bytes = Vec::with_capacity(length as usize);
                    file.seek(SeekFrom::Start(range.start))?;
                    file.take(length).read_to_end(&mut bytes).map(|_| bytes.into())
                };
                self.in_time(async { read().map_err(on_disk(file)) }).await
            }
        }
    }

    pub async fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        match self.place(path)? {
            Place::S3(bucket, key) => self.in_time(Box::pin(bucket.put(key, bytes))).await,
            Place::Local(file) => self.in_time(async { write_durably(file, &bytes) }).await,
        }
    }

    pub async fn delete(&self, paths: &[String]) -> Result<()> {
        let mut in_s3 = Vec::new();
        for path in paths {
            match self.place(path)? {
                Place::S3(bucket, key) => in_s3.push((bucket, key)),
                Place::Local(file) => match fs::remove_file(file) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    removed => removed.map_err(on_disk(file))?,
                },
            }
        }
        for together in in_s3.chunk_by(|a, b| a.0 == b.0) {
            let keys: Vec<_> = together.iter().map(|(_, key)| *key).collect();
            self.in_time(Box::pin(together[0].0.delete_all(&keys))).await?;
        }
        Ok(())
    }

    /// Lists the files whose paths start with `folder`, a slash and `start`, each with the time of its writing.
    pub async fn list(&self, folder: &str, start: &str) -> Result<Vec<(String, Micros)>> {
        match self.place(folder)? {
            Place::S3(bucket, key) => {
                let objects =
                    self.in_time(Box::pin(bucket.list(&format!("{key}/{start}")))).await?;
                let path = |object: &str| {
                    format!("{folder}{}", object.strip_prefix(key).unwrap_or_default())
                };
                Ok(objects.iter().map(|object| (path(&object.key), object.written_at)).collect())
            }
            Place::Local(path) => {
                let listed = |entry: std::io::Result<fs::DirEntry>| {
                    let entry = entry.ok()?;
                    let name = entry
                        .file_name()
                        .into_string()
                        .ok()
                        .filter(|name| name.starts_with(start))?;
                    let age = entry
                        .metadata()
                        .ok()?
                        .modified()
                        .ok()?
                        .duration_since(std::time::UNIX_EPOCH)
                        .ok()?;
                    Some((format!("{folder}/{name}"), age.as_micros() as Micros))
                };
                Ok(fs::read_dir(path).map_err(on_disk(path))?.filter_map(listed).collect())
            }
        }
    }

    fn place<'a>(&self, path: &'a str) -> Result<Place<'a>> {
        let local = path.strip_prefix("file://").or(path.strip_prefix("file:")).unwrap_or(path);
        let in_s3 = ["s3://", "s3a://"].iter().find_map(|scheme| path.strip_prefix(scheme));
        match in_s3.map(|rest| rest.split_once('/').unwrap_or((rest, ""))) {
            Some((bucket, key)) if !self.may_be_local => {
                Ok(Place::S3(self.aws.bucket(bucket), key))
            }
            None if self.may_be_local && Path::new(local).is_absolute() => {
                Ok(Place::Local(Path::new(local)))
            }
            _ => Err(Error::fatal(format!(
                "the table has a file at {path}; dynamerge reaches a catalogue's files only in S3, and a folder's only on this machine"
            ))),
        }
    }

    /// Callers box a request to S3, since its future would make each of theirs many times as large.
    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        // A local file never makes its reader wait, so a long job would leave no turn for renewing its lease.
        tokio::task::yield_now().await;
        // The next attempt loads the table again, and a catalogue that lends credentials then gives new ones.
        self.deadline.limit(work).await.map_err(|error| match error.to_string() {
            message if message.contains("ExpiredToken") => {
                Error::new(Kind::Authentication, message)
            }
            _ => error,
        })
    }
}

pub fn write_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = File::create(path)?;
        file.write_all(bytes).and_then(|()| file.sync_all())
    };
    write().map_err(on_disk(path))
}

pub fn on_disk(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::NotFound => missing(path.display()),
        _ => Error::fatal(format!("{}: {error}", path.display())),
    }
}

/// Another process may have just dropped the table, or removed an old snapshot's files.
fn missing(path: impl Display) -> Error {
    Error::stale(format!(
        "{path} is missing; if it was deleted by hand, drop its table and run a backfill"
    ))
}

/// The libraries' own messages may quote a value.
pub fn unreadable<E: Display>(path: &str) -> impl Fn(E) -> Error {
    move |error| {
        Error::fatal(format!("{path} is damaged; restore it, or drop its table and run a backfill"))
            .with_vendor_text(error.to_string())
    }
}

pub fn unwritable(error: impl Display) -> Error {
    Error::fatal("a file of the table cannot be put together; --vendor-errors FILE shows why")
        .with_vendor_text(error.to_string())
}
