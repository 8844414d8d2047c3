//! TDS connections. A script is one batch.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use tiberius::error::Error as TdsError;
use tiberius::{Client, ColumnData, Command, Config};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::auth::Login;
use super::dialect::parameter_name;
use super::errors::translate;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Result};
use crate::destination::sql::{Pages, Payload, Script, Transport, list};
use crate::destination::vendors::idle::Idle;
use crate::item::Text;

type Connection = Client<Compat<TcpStream>>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_ROWS: usize = 1000;

pub struct Tds {
    config: Config,
    login: Login,
    idle: Idle<Connection>,
}

#[async_trait]
impl Transport for Tds {
    // A connection that failed or ran out of time is closed, which ends its batch and rolls it back.
    async fn run(&self, script: Script, deadline: Deadline, pages: Pages) -> Result<()> {
        let mut connection = match self.idle.take() {
            Some(connection) => connection,
            None => {
                let connecting = Deadline::after(CONNECT_TIMEOUT).limit(self.connect(deadline));
                deadline.limit(connecting).await?
            }
        };
        deadline.limit(execute(&mut connection, &script, &pages)).await?;
        self.idle.put(connection);
        Ok(())
    }

    async fn disconnect(&self) {
        self.idle.clear();
    }

    fn secret_purpose(&self) -> Option<&'static str> {
        Some("the Synapse login's password, or an Entra application's credentials as JSON")
    }
}

impl Tds {
    pub fn new(config: Config, login: Login) -> Self {
        Self { config, login, idle: Idle::new() }
    }

    async fn connect(&self, deadline: Deadline) -> Result<Connection> {
        let mut config = self.config.clone();
        config.authentication(self.login.method(deadline).await?);
        match open(config.clone()).await {
            // Azure's gateway hands the session on to the node that holds the pool.
            Err(TdsError::Routing { host, port }) => {
                config.host(host.split('\\').next().unwrap_or(&host));
                config.port(port);
                open(config).await.map_err(translate)
            }
            connection => connection.map_err(translate),
        }
    }
}

async fn open(config: Config) -> tiberius::Result<Connection> {
    let socket = TcpStream::connect(config.get_addr()).await?;
    socket.set_nodelay(true)?;
    Client::connect(config, socket.compat_write()).await
}

async fn execute(connection: &mut Connection, script: &Script, pages: &Pages) -> Result<()> {
    let sql = format!("{};", script.statements.join(";\n"));
    let payloads: Vec<&str> = script.payloads.iter().filter_map(Payload::json).collect();
    let mut rows = if payloads.is_empty() {
        connection.simple_query(sql).await.map_err(translate)?.into_row_stream()
    } else {
        execute_sql(sql, &payloads).exec(connection).await.map_err(translate)?.into_row_stream()
    };
    let mut page = Vec::new();
    // An error is reported only at the end of the stream, so it is always read to its end.
    while let Some(row) = rows.try_next().await.map_err(translate)? {
        page.push(row.into_iter().map(to_cell).collect::<Result<_>>()?);
        if page.len() == PAGE_ROWS {
            pages.send(std::mem::take(&mut page)).await?;
        }
    }
    pages.send(page).await
}

/// Builds a call of `sp_executesql`. tiberius's `query` omits the `@` of the first two arguments, which Synapse needs.
fn execute_sql<'a>(sql: String, payloads: &[&'a str]) -> Command<'a> {
    let names = || (0..payloads.len()).map(parameter_name);
    let mut call = Command::new("sp_executesql");
    call.bind_param("", sql);
    call.bind_param("", list(names(), |name| format!("{name} NVARCHAR(MAX)")));
    names().zip(payloads).for_each(|(name, json)| call.bind_param(name, *json));
    call
}

fn to_cell(value: ColumnData) -> Result<Option<Text>> {
    match value {
        ColumnData::String(text) => Ok(text.map(|text| text.as_ref().into())),
        ColumnData::F64(number) => Ok(number.map(|number| format!("{number:e}").into())),
        _ => Err(Error::fatal("Synapse returned a column that is not text")),
    }
}
