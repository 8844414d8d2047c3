//! The function's zip: a built one, with the configuration and any certificates added.

use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use zip::result::{ZipError, ZipResult};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::failed_at;
use crate::base::error::{Error, Result};
use crate::config::USUAL_FILE;

const ARCHITECTURES: [&str; 2] = ["arm64", "x86_64"];
/// From the command's own folder: in an archive or a wheel, and in a checkout.
const FOLDERS: [&str; 2] = ["functions", "../../dist"];

pub struct Package {
    pub source: PathBuf,
    pub architecture: &'static str,
    pub bytes: Vec<u8>,
}

impl Package {
    pub fn new(chosen: Option<&Path>, vendor: &str, files: Vec<(String, Vec<u8>)>) -> Result<Self> {
        // A `remote` zip has every warehouse but these two, whose libraries are large.
        let is_remote = !["duckdb", "iceberg"].contains(&vendor);
        let kinds = [vendor].into_iter().chain(is_remote.then_some("remote"));
        let mut names = kinds.flat_map(|kind| {
            ARCHITECTURES.map(|architecture| {
                (format!("dynamerge-lambda-{kind}-{architecture}.zip"), architecture)
            })
        });
        let (source, architecture) = match chosen {
            Some(path) => names.find(|(name, _)| path.ends_with(name)).map(|(_, architecture)| (path.to_owned(), architecture)).ok_or_else(|| {
                Error::usage(format!(
                    "--function needs a zip for this warehouse, under the name that it was built with, such as dynamerge-lambda-{vendor}-arm64.zip"
                ))
            })?,
            None => names.find_map(|(name, architecture)| Some((installed(&name)?, architecture))).ok_or_else(|| {
                Error::usage(format!(
                    "this installation has no Lambda function for {vendor}; name its zip with --function, or in a checkout run `make package WAREHOUSE={vendor}`"
                ))
            })?,
        };
        let built = std::fs::read(&source).map_err(failed_at(&source))?;
        let bytes = with_files(&built, USUAL_FILE, files).map_err(failed_at(&source))?;
        Ok(Self { source, architecture, bytes })
    }

    pub fn add(&mut self, name: &str, content: Vec<u8>) -> Result<()> {
        let files = vec![(name.to_owned(), content)];
        self.bytes = with_files(&self.bytes, name, files).map_err(failed_at(&self.source))?;
        Ok(())
    }
}

fn installed(name: &str) -> Option<PathBuf> {
    let command = std::env::current_exe().ok()?.canonicalize().ok()?;
    FOLDERS.iter().find_map(|folder| command.with_file_name(folder).join(name).canonicalize().ok())
}

/// The same input gives the same bytes, so that a deploy sees when nothing has changed.
fn with_files(source: &[u8], without: &str, files: Vec<(String, Vec<u8>)>) -> ZipResult<Vec<u8>> {
    let (mut built, mut zip) =
        (ZipArchive::new(Cursor::new(source))?, ZipWriter::new(Cursor::new(Vec::new())));
    if built.index_for_name("bootstrap").is_none() {
        return Err(ZipError::InvalidArchive("it has no file named bootstrap".into()));
    }
    for index in 0..built.len() {
        let file = built.by_index_raw(index)?;
        if file.name() != without && files.iter().all(|(name, _)| name != file.name()) {
            zip.raw_copy_file(file)?;
        }
    }
    for (name, content) in files {
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        zip.start_file(name, stored.unix_permissions(0o644))?;
        zip.write_all(&content)?;
    }
    Ok(zip.finish()?.into_inner())
}
