//! Direct SQL access to the test bed's PostgreSQL.

use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::dynamodb::{RUNTIME, unique_name};
use super::{Sandbox, service};

pub const SERVER: &str = "DYNAMERGE_TEST_POSTGRES";

/// Returns the server's URL for one of the users in `testbed/postgres/accounts.py`.
pub fn url_of(user: &str) -> String {
    service(SERVER).replace("tester@", &format!("{user}@"))
}

pub struct Session(Client);

impl Session {
    pub fn open(url: &str) -> Self {
        let mut config: tokio_postgres::Config = url.split('?').next().unwrap().parse().unwrap();
        config.password(service("DYNAMERGE_TEST_POSTGRES_SECRET"));
        let (client, connection) = RUNTIME.block_on(config.connect(NoTls)).unwrap();
        RUNTIME.spawn(connection);
        Self(client)
    }

    /// Runs `sql`, and returns every cell of the result that is not NULL.
    pub fn try_sql(&self, sql: &str) -> Result<Vec<String>, tokio_postgres::Error> {
        let cells = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => {
                (0..row.len()).filter_map(|column| row.get(column).map(String::from)).collect()
            }
            _ => Vec::new(),
        };
        Ok(RUNTIME.block_on(self.0.simple_query(sql))?.iter().flat_map(cells).collect())
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        self.try_sql(sql).unwrap()
    }
}

impl Sandbox {
    pub fn with_postgres(self, url: &str) -> Self {
        let sandbox = if url.contains("schema=") { self } else { self.among_others() };
        sandbox
            .with("DYNAMERGE_DESTINATION", url)
            .with("DYNAMERGE_SECRET", &service("DYNAMERGE_TEST_POSTGRES_SECRET"))
    }

    /// Points the sandbox at a new schema. Also returns a superuser's session whose search path is that schema.
    pub fn in_new_schema(self) -> (Self, Session) {
        let (schema, session) = (unique_name(), Session::open(&url_of("admin")));
        session.sql(&format!("SET search_path = {schema}"));
        (self.with_postgres(&format!("{}?schema={schema}", service(SERVER))), session)
    }
}
