//! What a transport is asked to run.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::target::{Field, Row};

/// Statements to run in order on one connection. A transaction begins and ends within its script.
#[derive(Clone, Debug, Default)]
pub struct Script {
    pub statements: Vec<String>,
    /// Item values, which travel as data and not as SQL. Statements refer to them by position.
    pub payloads: Vec<Payload>,
    /// The position of the statement whose rows are returned. Each of its columns is text.
    pub result: Option<usize>,
    /// If not empty, a quicker transaction that the transport may try first. See `Dialect::shortcut`.
    pub shortcut: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Payload {
    /// Rows for a temporary table, which has a column for each of `slots`.
    Table { slots: Vec<usize>, rows: Vec<Row> },
    /// An array of rows, each an array of strings and nulls.
    Json(String),
    /// The members of an array parameter.
    #[cfg(feature = "bigquery")]
    Texts(Vec<String>),
    /// Rows as lines of JSON, which a load job appends to the table before the statements run.
    #[cfg(feature = "bigquery")]
    Load { table: String, lines: bytes::Bytes },
    /// The body of the script's one INSERT.
    #[cfg(feature = "clickhouse")]
    Binary(Vec<u8>),
}

impl Payload {
    pub fn json(&self) -> Option<&str> {
        match self {
            Self::Json(json) => Some(json),
            _ => None,
        }
    }
}

impl Script {
    pub fn command(statement: String) -> Self {
        Self { statements: vec![statement], ..Self::default() }
    }

    pub fn query(select: String) -> Self {
        Self { result: Some(0), ..Self::command(select) }
    }

    pub fn push(&mut self, statement: String) {
        self.statements.push(statement);
    }

    pub fn push_query(&mut self, select: String) {
        self.result = Some(self.statements.len());
        self.push(select);
    }

    /// Adds a payload, and returns its position.
    pub fn attach(&mut self, payload: Payload) -> usize {
        self.payloads.push(payload);
        self.payloads.len() - 1
    }

    /// Adds the rows as a payload, and returns the name of their temporary table.
    pub fn attach_table(&mut self, rows: Vec<Row>, fields: &[Field]) -> String {
        let slots = fields.iter().map(|field| field.slot).collect();
        stage_name(self.attach(Payload::Table { slots, rows }))
    }

    /// Returns the statements with each `inline_marker` replaced by its JSON payload, in base64.
    pub fn inlined(&self) -> Vec<String> {
        let mut statements = self.statements.clone();
        for (position, payload) in self.payloads.iter().enumerate() {
            let marker = inline_marker(position);
            let encoded = BASE64_STANDARD.encode(payload.json().unwrap_or_default());
            statements.iter_mut().for_each(|sql| *sql = sql.replace(&marker, &encoded));
        }
        statements
    }

    pub fn surround(&mut self, before: &[&str], after: &[&str]) {
        let shortcut = Some(&mut self.shortcut).filter(|shortcut| !shortcut.is_empty());
        for statements in shortcut.into_iter().chain([&mut self.statements]) {
            statements.splice(..0, before.iter().map(ToString::to_string));
            statements.extend(after.iter().map(ToString::to_string));
        }
        self.result = self.result.map(|position| position + before.len());
    }
}

/// Returns the name of the temporary table that a transport fills from a payload.
pub fn stage_name(position: usize) -> String {
    format!("_skippr_rows_{position}")
}

/// Returns a payload's placeholder, for statements that take no parameters. No table or column name looks like it.
pub fn inline_marker(position: usize) -> String {
    format!("<rows {position}>")
}

/// Encodes rows as JSON arrays. Trailing NULLs are left out, since a position past the end reads as NULL.
pub fn rows_to_json(rows: &[Row]) -> String {
    let mut json = String::from("[");
    for (position, row) in rows.iter().enumerate() {
        json.push_str(if position > 0 { ",[" } else { "[" });
        let width = row.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        for (slot, cell) in row[..width].iter().enumerate() {
            json.push_str(if slot > 0 { "," } else { "" });
            match cell {
                Some(text) => crate::item::push_json_string(&mut json, text),
                None => json.push_str("null"),
            }
        }
        json.push(']');
    }
    json + "]"
}

/// Returns a staged field's name. It has only the slot, so that no attribute name reaches a path expression.
pub fn field_name(slot: usize) -> String {
    format!("f{slot}")
}

/// Returns a staged field's name, qualified by the alias `s`.
pub fn staged_field(slot: usize) -> String {
    format!("s.{}", field_name(slot))
}
