//! Transports that wrap a real one, to inject faults or to record scripts.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use crate::base::deadline::Deadline;
use crate::base::error::{Error, Result};
use crate::destination::sql::{Pages, Payload, Script, Transport};
use crate::tests::store::Store;

pub enum Fault {
    None,
    /// The script is not run, and the caller gets this error.
    Refuse(Error),
    /// The script commits, but the caller gets this error.
    LoseReply(Error),
}

/// Returns a warehouse that passes every script to `decide`, which may change it and chooses its fault.
pub fn inject(
    warehouse: &Store,
    decide: impl FnMut(&mut Script) -> Fault + Send + 'static,
) -> Store {
    warehouse.through(|inner| Arc::new(Faulty { inner, decide: Mutex::new(decide) }))
}

/// Returns a warehouse that fails one script in `odds` before its commit, and as many after.
pub fn unreliable(warehouse: &Store, seed: u64, odds: u32) -> Store {
    // A write to Iceberg takes several calls, and a fault in any of them repeats them all.
    let odds = if warehouse.lake().is_some() { 6 * odds } else { odds };
    let mut random = fastrand::Rng::with_seed(seed);
    inject(warehouse, move |_| match random.u32(..odds) {
        0 => Fault::Refuse(Error::transient("injected: connection refused")),
        1 => Fault::LoseReply(Error::transient("injected: reply lost")),
        _ => Fault::None,
    })
}

/// Returns a warehouse that runs `scripts` scripts and fails all later ones, as if the process had been killed.
pub fn dying_after(warehouse: &Store, mut scripts: usize) -> Store {
    inject(warehouse, move |_| match scripts.checked_sub(1) {
        Some(left) => {
            scripts = left;
            Fault::None
        }
        None => Fault::Refuse(Error::fatal("injected: killed")),
    })
}

/// Returns a warehouse that rejects every script that carries `text`, as if for a bad value.
pub fn rejecting(warehouse: &Store, text: &str) -> Store {
    let text = text.to_owned();
    inject(warehouse, move |script| match script.carries(&text) {
        true => Fault::Refuse(Error::rejected("injected: bad value")),
        false => Fault::None,
    })
}

/// Returns how many of the recorded scripts carry `text`.
pub fn times_sent(scripts: &Mutex<Vec<Script>>, text: &str) -> usize {
    scripts.lock().unwrap().iter().filter(|script| script.carries(text)).count()
}

/// Returns a warehouse that records every script, and the list that it records them in.
pub fn recorded(warehouse: &Store) -> (Store, Arc<Mutex<Vec<Script>>>) {
    let scripts = Arc::new(Mutex::new(Vec::new()));
    let log = scripts.clone();
    let record = move |script: &mut Script| {
        log.lock().unwrap().push(script.clone());
        Fault::None
    };
    (inject(warehouse, record), scripts)
}

/// Returns a warehouse that hides the targets whose names lack `part`. Tests share a schema, and one test's target
/// with private paths would stop another test from creating a target without a configuration.
pub fn alone(warehouse: &Store, part: &str) -> Store {
    warehouse.through(|inner| Arc::new(Alone { inner, part: part.to_owned() }))
}

struct Alone {
    inner: Arc<dyn Transport>,
    part: String,
}

#[async_trait]
impl Transport for Alone {
    async fn run(&self, mut script: Script, deadline: Deadline, pages: Pages) -> Result<()> {
        if let [sql] = &mut script.statements[..]
            && sql.starts_with("SELECT TABLE_NAME")
            && sql.to_lowercase().contains("has_hints")
        {
            *sql += &format!(" AND LOWER(TABLE_NAME) LIKE '%{}%'", self.part);
        }
        self.inner.run(script, deadline, pages).await
    }

    async fn protections(&self, name: &str, deadline: Deadline) -> Result<Vec<String>> {
        self.inner.protections(name, deadline).await
    }

    async fn disconnect(&self) {
        self.inner.disconnect().await;
    }
}

struct Faulty<F> {
    inner: Arc<dyn Transport>,
    decide: Mutex<F>,
}

#[async_trait]
impl<F: FnMut(&mut Script) -> Fault + Send> Transport for Faulty<F> {
    async fn run(&self, mut script: Script, deadline: Deadline, pages: Pages) -> Result<()> {
        let fault = self.decide.lock().unwrap()(&mut script);
        match fault {
            Fault::None => self.inner.run(script, deadline, pages).await,
            Fault::Refuse(error) => Err(error),
            Fault::LoseReply(error) => {
                self.inner.run(script, deadline, pages).await.and(Err(error))
            }
        }
    }
}

impl Script {
    /// Returns whether `text` is in this script's statements or payloads.
    pub fn carries(&self, text: &str) -> bool {
        let holds = |payload: &Payload| match payload {
            Payload::Table { rows, .. } => {
                rows.iter().flatten().flatten().any(|cell| cell.contains(text))
            }
            Payload::Binary(bytes) => String::from_utf8_lossy(bytes).contains(text),
            Payload::Json(json) => json.contains(text),
            Payload::Texts(texts) => texts.iter().any(|each| each.contains(text)),
            Payload::Load { lines, .. } => String::from_utf8_lossy(lines).contains(text),
        };
        self.payloads.iter().any(holds) || self.statements.iter().any(|sql| sql.contains(text))
    }
}
