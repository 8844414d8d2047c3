//! Runs scripts so that no session state outlives a transaction, and the server never waits for us with a row locked.
//!
//! The rows go first, into a setting or a table that ends with the transaction. All the statements follow in one
//! message, so once the server has locked a row it needs nothing more to reach the COMMIT.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use secrecy::ExposeSecret;
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, SimpleQueryMessage};

use super::dialect::{BEGIN, VACUUM, setting_name};
use super::errors::{may_be_the_sslmode, translate};
use super::payload::send;
use super::tls::Tls;
use crate::aws::Secret;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Kind, Result};
use crate::destination::sql::script::stage_name;
use crate::destination::sql::{Pages, Payload, Script, Transport};
use crate::destination::vendors::idle::Idle;

/// Long enough for a suspended server to wake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;

/// The lock timeout of a write. It can be long, since writers that queue for the state row block no reader.
const WRITERS_WAIT: &str = "30s";
/// The lock timeout of any other statement. It is short, since DDL that waits for one reader blocks all the others.
const OTHERS_WAIT: &str = "3s";

/// The settings that the statements rely on, whatever the defaults of the server, the database or the role.
const SETTINGS: [&str; 6] = [
    "SET LOCAL idle_in_transaction_session_timeout = '30s'",
    "SET LOCAL extra_float_digits = 3",
    // With this off, a policy makes a statement fail instead of hiding rows from it.
    "SET LOCAL row_security = off",
    "SET LOCAL jit = off",
    "SET LOCAL client_min_messages = error",
    // An acknowledged batch is not sent again, so it has to survive a crash.
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
];

pub struct Server {
    config: Config,
    tls: Tls,
    secret: Arc<Secret>,
    idle: Idle<Connection>,
}

/// A connection whose socket is closed on drop, even in the middle of a reply.
struct Connection {
    client: Client,
    socket: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

#[async_trait]
impl Transport for Server {
    async fn run(&self, script: Script, deadline: Deadline, pages: Pages) -> Result<()> {
        let work = async {
            let connection = match self.idle.take().filter(|idle| !idle.client.is_closed()) {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            let outcome = connection.execute(&script, deadline, &pages).await;
            match outcome.as_ref().map_err(Error::kind) {
                Ok(()) => self.idle.put(connection),
                Err(Kind::StaleLayout | Kind::Rejected) => {
                    connection.client.batch_execute("ROLLBACK").await.map_err(translate)?;
                    self.idle.put(connection);
                }
                // After a restart or a failover, the idle connections are broken too.
                Err(_) => self.idle.clear(),
            }
            outcome
        };
        deadline.limit(work).await
    }

    async fn disconnect(&self) {
        self.idle.clear();
    }
}

impl Server {
    pub fn new(config: Config, tls: Tls, secret: Arc<Secret>) -> Self {
        Self { config, tls, secret, idle: Idle::new() }
    }

    async fn connect(&self) -> Result<Connection> {
        let (mut config, password) = (self.config.clone(), self.secret.get().await?);
        // RDS keeps the passwords that it manages as JSON.
        let managed: serde_json::Value =
            serde_json::from_str(password.expose_secret()).unwrap_or_default();
        let password = managed["password"].as_str().unwrap_or(password.expose_secret());
        if !password.is_empty() {
            config.password(password);
        }
        let connector = self.tls.connector()?;
        let open =
            async |mode: SslMode| config.clone().ssl_mode(mode).connect(connector.clone()).await;
        let (first, second) = self.tls.attempts;
        let both = async {
            match (open(first).await, second) {
                (Err(error), Some(second)) if may_be_the_sslmode(&error) => open(second)
                    .await
                    .map_err(|later| if may_be_the_sslmode(&later) { error } else { later }),
                (outcome, _) => outcome,
            }
        };
        let silence = "PostgreSQL does not answer; check the host, the port and the firewall";
        let answer = tokio::time::timeout(CONNECT_TIMEOUT, both).await;
        let (client, socket) = answer.map_err(|_| Error::transient(silence))?.map_err(translate)?;
        Ok(Connection { client, socket: tokio::spawn(socket).abort_handle() })
    }
}

impl Connection {
    async fn execute(&self, script: &Script, deadline: Deadline, pages: &Pages) -> Result<()> {
        let statements: Vec<_> = script.statements.iter().map(String::as_str).collect();
        let transact = async |statements: &[&str], result, wait| {
            let opening = opening(deadline, wait);
            let is_needed = |(position, _): &(usize, _)| {
                let names = [setting_name(*position), stage_name(*position)];
                statements.iter().any(|sql| names.iter().any(|name| sql.contains(name)))
            };
            let payloads: Vec<_> = script.payloads.iter().enumerate().filter(is_needed).collect();
            self.transact(opening, &payloads, statements, result, pages).await
        };
        if let [BEGIN, inside @ .., _] = &statements[..] {
            let result = script.result.and_then(|position| position.checked_sub(1));
            return transact(inside, result, WRITERS_WAIT).await;
        }
        if let [vacuum] = &statements[..]
            && vacuum.starts_with(VACUUM)
        {
            return self.client.batch_execute(vacuum).await.map_err(translate);
        }
        // Each statement commits before the next begins, which an append and its check rely on.
        for (position, statement) in statements.iter().enumerate() {
            transact(&[statement], (script.result == Some(position)).then_some(0), OTHERS_WAIT)
                .await?;
        }
        Ok(())
    }

    async fn transact(
        &self,
        mut message: Vec<String>,
        payloads: &[(usize, &Payload)],
        statements: &[&str],
        result: Option<usize>,
        pages: &Pages,
    ) -> Result<()> {
        if !payloads.is_empty() {
            let opening = std::mem::take(&mut message).join(";");
            let sending = async {
                for (position, payload) in payloads {
                    send(&self.client, *position, payload).await?;
                }
                Ok(())
            };
            tokio::try_join!(biased; self.client.batch_execute(&opening), sending)
                .map_err(translate)?;
        }
        let result = result.map(|position| message.len() + position);
        message.extend(statements.iter().chain(&["COMMIT"]).map(ToString::to_string));
        let replies =
            self.client.simple_query_raw(&message.join(";\n")).await.map_err(translate)?;
        let (mut replies, mut page, mut bytes, mut done) = (pin!(replies), Vec::new(), 0, 0);
        while let Some(reply) = replies.try_next().await.map_err(translate)? {
            match reply {
                SimpleQueryMessage::CommandComplete(_) => done += 1,
                SimpleQueryMessage::Row(row) if result == Some(done) => {
                    let cells = (0..row.len()).map(|column| row.try_get(column));
                    let cells = cells.collect::<Result<Vec<_>, _>>().map_err(translate)?;
                    bytes += cells.iter().flatten().map(|cell| cell.len()).sum::<usize>();
                    page.push(cells.into_iter().map(|cell| cell.map(Into::into)).collect());
                }
                _ => {}
            }
            if page.len() == PAGE_ROWS || bytes >= PAGE_BYTES {
                bytes = 0;
                pages.send(std::mem::take(&mut page)).await?;
            }
        }
        pages.send(page).await
    }
}

/// Returns the statements that open a transaction. With their timeout, the server cancels at the deadline by itself.
fn opening(deadline: Deadline, wait: &str) -> Vec<String> {
    let milliseconds =
        deadline.remaining().map_or(0, |left| left.as_millis().clamp(1, i32::MAX as u128));
    let timeouts = [
        format!("SET LOCAL statement_timeout = {milliseconds}"),
        format!("SET LOCAL lock_timeout = '{wait}'"),
    ];
    [BEGIN.to_owned()].into_iter().chain(timeouts).chain(SETTINGS.map(String::from)).collect()
}
