//! Parses a destination URL.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::VENDORS;
use crate::aws::Secret;
use crate::base::error::{Error, Result};
use crate::destination::Destination;

const IN_OPTION: &AsciiSet = &CONTROLS.add(b'%').add(b'&').add(b' ');

type Connect = fn(&Address, Arc<Secret>, Access) -> Result<Arc<dyn Destination>>;

/// One form of URL.
pub(super) struct Scheme {
    /// The URL's pattern, as messages show it. The text before its colon is the scheme's name.
    pub form: &'static str,
    /// The cargo feature, which is also in the name of the Lambda function's zip.
    pub vendor: &'static str,
    pub options: &'static [&'static str],
    /// The options that may name a local file.
    pub files: &'static [&'static str],
    pub connect: Connect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// Never creates a local file, and shares it with other readers.
    Read,
    Write,
}

/// A parsed destination URL. Messages never repeat the URL, in case someone put a secret in it.
#[derive(Clone)]
pub struct Address {
    scheme: &'static Scheme,
    /// What lies between the scheme's colon and the question mark.
    pub(super) path: String,
    options: BTreeMap<String, String>,
}

pub(super) struct Server {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let (name, rest) = url.trim().split_once(':').unwrap_or_default();
        let schemes = || VENDORS.iter().copied().flatten();
        let Some(scheme) = schemes().find(|scheme| scheme.form.split(':').next() == Some(name))
        else {
            if name.is_empty() && [".duckdb", ".db"].iter().any(|ending| url.ends_with(ending)) {
                return Err(Error::usage(
                    "the destination looks like a file; put `duckdb:` before its name",
                ));
            }
            let forms = schemes().map(|scheme| scheme.form).collect::<Vec<_>>().join(", ");
            let others =
                if cfg!(feature = "full") { "" } else { "; another warehouse needs another build" };
            return Err(Error::usage(format!("the destination must be one of: {forms}{others}")));
        };
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut address = Self { scheme, path: path.to_owned(), options: BTreeMap::new() };
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (option, value) = pair.split_once('=').unwrap_or(("", ""));
            if !scheme.options.contains(&option) {
                let known = scheme.options.join(", ");
                let known = if known.is_empty() { "none" } else { &known };
                return Err(address.wrong(&format!(
                    "has the unknown option {option:?} (its options: {known}; a secret goes in DYNAMERGE_SECRET)"
                )));
            }
            let value = address.decode(value)?;
            if address.options.insert(option.to_owned(), value).is_some() {
                return Err(address.wrong(&format!("has the option {option} twice")));
            }
        }
        Ok(address)
    }

    /// Checks the rest of the URL, and returns the destination. Nothing is opened until the first statement.
    pub fn connect(&self, secret: Arc<Secret>, access: Access) -> Result<Arc<dyn Destination>> {
        (self.scheme.connect)(self, secret, access)
    }

    pub fn check_has_no_password(&self) -> Result<()> {
        match self.login().rsplit_once('@') {
            Some((user, _)) if user.contains(':') => {
                Err(self.wrong("holds a password, which goes in DYNAMERGE_SECRET"))
            }
            _ => Ok(()),
        }
    }

    /// Whether both log in to the same server as the same user, so that one secret serves both.
    pub fn has_same_login(&self, other: &Self) -> bool {
        let endpoint = |address: &Self| address.option("endpoint").map(String::from);
        (self.scheme.form, self.login(), endpoint(self))
            == (other.scheme.form, other.login(), endpoint(other))
    }

    /// Whether both name the same schema of the same server, whatever their users and options.
    pub fn is_same_place(&self, other: &Self) -> bool {
        self.place() == other.place()
    }

    /// Whether both name the same schema, perhaps of one server that has two addresses.
    pub fn may_be_same_place(&self, other: &Self) -> bool {
        let without_server = |address: &Self| {
            let host = address.login().rsplit('@').next().unwrap_or_default();
            address.place().replacen(host, "", 1)
        };
        without_server(self) == without_server(other)
    }

    /// Returns the vendor, the server and the schema, as text that is the same for every user.
    pub fn place(&self) -> String {
        let path = self.path.rsplit_once('@').map_or(self.path.as_str(), |(_, path)| path);
        let names = self
            .option("namespace")
            .map(|name| format!("{} {name}", self.option("warehouse").unwrap_or_default()));
        let schema = names.as_deref().or(self.option("schema")).unwrap_or_default();
        format!("{} {} {schema}", self.vendor(), path.trim_matches('/'))
    }

    /// Returns `USER@HOST:PORT`, or nothing for a URL without a server.
    fn login(&self) -> &str {
        self.path.strip_prefix("//").and_then(|rest| rest.split('/').next()).unwrap_or_default()
    }

    pub fn vendor(&self) -> &'static str {
        self.scheme.vendor
    }

    /// Returns the URL for a Lambda function, and each local file that it needs, with its name in the function's zip.
    pub fn packaged(&self) -> (String, Vec<(String, PathBuf)>) {
        let (mut pairs, mut files) = (Vec::new(), Vec::new());
        for (option, value) in &self.options {
            let mut value = value.clone();
            if self.scheme.files.contains(&option.as_str()) && Path::new(&value).is_file() {
                let name = format!("{option}.pem");
                files.push((name.clone(), std::mem::replace(&mut value, name).into()));
            }
            pairs.push(format!("{option}={}", utf8_percent_encode(&value, IN_OPTION)));
        }
        let scheme = self.scheme.form.split(':').next().unwrap_or_default();
        let mark = if pairs.is_empty() { "" } else { "?" };
        (format!("{scheme}:{}{mark}{}", self.path, pairs.join("&")), files)
    }

    /// Parses `//USER@HOST:PORT/` and the `N` path segments that follow it.
    pub(super) fn server<const N: usize>(&self) -> Result<(Server, [String; N])> {
        let url = Url::parse(&format!("dynamerge:{}", self.path))
            .map_err(|error| self.wrong(&format!("is not a URL ({error})")))?;
        self.check_has_no_password()?;
        let host = url.host_str().filter(|host| !host.is_empty());
        let host = host.ok_or_else(|| self.wrong("has no host"))?.to_owned();
        let user = Some(self.decode(url.username())?).filter(|user| !user.is_empty());
        let names = url.path().split('/').filter(|name| !name.is_empty());
        let names = names.map(|name| self.decode(name)).collect::<Result<Vec<_>>>()?;
        let names = names.try_into().ok().filter(|_| url.fragment().is_none());
        let names =
            names.ok_or_else(|| self.wrong("has the wrong number of names after its host"))?;
        Ok((Server { user, host, port: url.port() }, names))
    }

    pub(super) fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn wrong(&self, problem: &str) -> Error {
        Error::usage(format!("the destination {problem}; write {}", self.scheme.form))
    }

    pub(super) fn decode(&self, text: &str) -> Result<String> {
        match percent_decode_str(text).decode_utf8() {
            Ok(text) if !text.contains(char::is_control) => Ok(text.into()),
            _ => Err(self.wrong("has a control character, or text that is not UTF-8")),
        }
    }
}
