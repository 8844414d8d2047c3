//! The URLs of Iceberg's catalogues.

use std::sync::Arc;

use super::Lake;
use super::catalog::{Catalog, Folder, Rest, Service};
use super::table::COPY_ON_WRITE;
use crate::aws::Secret;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Result};
use crate::destination::Destination;
use crate::destination::vendors::http::base_url;
use crate::destination::vendors::{Access, Address, Scheme};

const FOLDER: Scheme = Scheme {
    form: "iceberg:PATH",
    vendor: "iceberg",
    options: &["write"],
    files: &[],
    connect: folder,
};

const REST: Scheme = Scheme {
    form: "iceberg+https://HOST/PATH?warehouse=WAREHOUSE&namespace=NAMESPACE",
    options: &["warehouse", "namespace", "write"],
    connect: |address, secret, _| rest(address, secret, "https"),
    ..FOLDER
};

pub(in crate::destination::vendors) const SCHEMES: &[Scheme] = &[
    FOLDER,
    Scheme { form: "iceberg+s3tables://BUCKET/NAMESPACE", connect: s3_tables, ..FOLDER },
    Scheme {
        form: "iceberg+glue://DATABASE?location=s3://BUCKET/FOLDER",
        options: &["location", "write"],
        connect: glue,
        ..FOLDER
    },
    REST,
    Scheme {
        form: "iceberg+http://localhost:PORT/PATH?warehouse=WAREHOUSE&namespace=NAMESPACE",
        connect: |address, secret, _| rest(address, secret, "http"),
        ..REST
    },
];

fn folder(address: &Address, secret: Arc<Secret>, _: Access) -> Result<Arc<dyn Destination>> {
    let path = address.path.strip_prefix("//").unwrap_or(&address.path);
    let fault = match path {
        _ if path.starts_with("file:") => {
            Some("has `file:` before its path, which it does not need")
        }
        _ if path.contains("://") => {
            Some("takes a local folder (for S3 use iceberg+s3tables:// or iceberg+glue://)")
        }
        _ if path.starts_with("~/") => Some("starts with `~`, which only a shell expands"),
        _ if path.contains("&write=") => {
            Some("has `&` before its first option, which follows a `?`")
        }
        _ => None,
    };
    fault.map_or(Ok(()), |fault| Err(address.wrong(fault)))?;
    let path = std::path::absolute(path)
        .ok()
        .filter(|path| path.to_str().is_some_and(|text| !text.contains('\0')));
    let path = path.ok_or_else(|| address.wrong("needs the path of a folder"))?;
    if path.is_file() {
        return Err(address.wrong("names a file, and needs a folder"));
    }
    // A table's location is stored, so it must not depend on the folder in which this runs.
    let real = path.parent().and_then(|parent| parent.canonicalize().ok()).zip(path.file_name());
    let path = real.map_or(path.clone(), |(parent, name)| parent.join(name));
    // Dropping a table removes its whole folder, so no other table may lie in there.
    if let Some(table) = path.ancestors().find(|folder| Folder::is_table(folder)) {
        let lake = table.parent().unwrap_or(table).display();
        return Err(address.wrong(&format!(
            "points into one table; name the folder that holds the tables, {lake}"
        )));
    }
    open(address, Arc::new(Folder(path)), None, "main".to_owned(), secret)
}

fn s3_tables(address: &Address, secret: Arc<Secret>, _: Access) -> Result<Arc<dyn Destination>> {
    if address.path.starts_with("//arn:") {
        return Err(address.wrong("takes the table bucket's name, and not its ARN"));
    }
    let (server, [namespace]) = address.server()?;
    check_name(address, &namespace)?;
    if !server.host.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '-'))
        || server.port.is_some()
        || server.user.is_some()
    {
        return Err(
            address.wrong("needs a table bucket's name, which has only a to z, digits and `-`")
        );
    }
    served(address, Service::S3Tables { bucket: server.host }, namespace, secret)
}

fn glue(address: &Address, secret: Arc<Secret>, _: Access) -> Result<Arc<dyn Destination>> {
    let (server, []) = address.server()?;
    check_name(address, &server.host)?;
    let location = address.option("location").map(|location| location.trim_end_matches('/'));
    let location = location.filter(|location| location.starts_with("s3://"));
    let location =
        location.ok_or_else(|| address.wrong("needs a `location` in S3, for its tables' files"))?;
    // The location goes into a policy, where other signs have a meaning.
    if !location["s3://".len()..]
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "/._-=".contains(letter))
    {
        return Err(address.wrong("has a `location` with more than letters, digits and `/._-=`"));
    }
    served(address, Service::Glue { location: location.to_owned() }, server.host, secret)
}

fn rest(address: &Address, secret: Arc<Secret>, scheme: &str) -> Result<Arc<dyn Destination>> {
    address.check_has_no_password()?;
    let base = base_url(&format!("{scheme}:{}", address.path));
    let base = base.ok_or_else(|| {
        address.wrong("needs a host with no user, and iceberg+https unless that is on loopback")
    })?;
    let namespace =
        address.option("namespace").ok_or_else(|| address.wrong("needs a `namespace`"))?;
    let (base, warehouse) =
        (base.trim_end_matches("/v1").to_owned(), address.option("warehouse").map(String::from));
    served(address, Service::Other { base, warehouse }, namespace.to_owned(), secret)
}

fn check_name(address: &Address, name: &str) -> Result<()> {
    match super::tables::is_legal(name) {
        true => Ok(()),
        false => Err(address.wrong(
            "has a name that AWS does not take, which is any with more than a to z, digits and `_`",
        )),
    }
}

fn served(
    address: &Address,
    service: Service,
    namespace: String,
    secret: Arc<Secret>,
) -> Result<Arc<dyn Destination>> {
    let catalog = Arc::new(Rest::new(service.clone(), namespace.clone(), secret.clone()));
    open(address, catalog, Some(service), namespace, secret)
}

fn open(
    address: &Address,
    catalog: Arc<dyn Catalog>,
    service: Option<Service>,
    namespace: String,
    secret: Arc<Secret>,
) -> Result<Arc<dyn Destination>> {
    let write_mode = address.option("write").map(String::from);
    if write_mode.as_deref().is_some_and(|mode| ![COPY_ON_WRITE, "merge-on-read"].contains(&mode)) {
        return Err(Error::usage(
            "the destination's `write` must be copy-on-write or merge-on-read",
        ));
    }
    let (cache, deadline) = (Arc::default(), Deadline::NONE);
    Ok(Arc::new(Lake {
        catalog,
        service,
        namespace,
        write_mode,
        secret,
        cache,
        deadline,
        error_file: None,
        locked: None,
    }))
}
