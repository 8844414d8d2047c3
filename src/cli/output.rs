//! Prints results, for people or as JSON Lines.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::rc::Rc;

use comfy_table::{Table, presets};
use serde_json::Value;

use crate::base::error::{Error, Result};
use crate::base::progress;
use crate::base::suggest::Suggestions;
use crate::item::Key;

/// How many keys are printed for people. `--json` prints all.
pub const LISTED_KEYS: u64 = 100;

#[derive(Default)]
pub struct Output {
    pub is_json: bool,
    pub suggestions: Suggestions,
    reader_left: Rc<Cell<bool>>,
    /// The table that every line is about, when a command runs for several.
    table: Option<String>,
    summary: RefCell<Value>,
}

impl Output {
    pub fn new(is_json: bool, suggestions: Suggestions) -> Self {
        Self { is_json, suggestions, ..Self::default() }
    }

    pub fn about(&self, table: &str) -> Self {
        Self {
            reader_left: self.reader_left.clone(),
            table: Some(table.to_owned()),
            ..Self::new(self.is_json, self.suggestions.clone())
        }
    }

    /// Returns whether the summaries are printed as one table at the end.
    pub fn is_tabulated(&self) -> bool {
        self.table.is_some() && !self.is_json
    }

    /// Prints one result in the form that was asked for.
    pub fn result(&self, json: Value, text: impl AsRef<str>) -> Result<()> {
        if self.is_json { self.json(&json.to_string()) } else { self.text(text.as_ref()) }
    }

    /// Prints a table's last result. When summaries are tabulated, its row replaces the first line of `text`.
    pub fn summary(&self, json: Value, text: impl AsRef<str>) -> Result<()> {
        if !self.is_tabulated() {
            return self.result(json, text);
        }
        self.summary.replace(json);
        text.as_ref().lines().skip(1).try_for_each(|sentence| self.text(sentence))
    }

    pub fn into_summary(self) -> Value {
        self.summary.into_inner()
    }

    /// Prints a non-empty JSON object. Also escapes the terminal control characters that JSON allows unescaped.
    pub fn json(&self, json: &str) -> Result<()> {
        let named = self.table.as_deref().zip(json.strip_prefix('{'));
        let named =
            named.map(|(table, members)| format!(r#"{{"table":{},{members}"#, Value::from(table)));
        let spell = |letter| format!("\\u{:04x}", u32::from(letter));
        self.write(&escape(named.as_deref().unwrap_or(json), spell))
    }

    /// Prints the keys, each labelled with `kind`. Only the JSON output lists them all.
    pub fn keys(&self, kind: &str, keys: &[Key]) -> Result<()> {
        let most = if self.is_json { usize::MAX } else { LISTED_KEYS as usize };
        for key in keys.iter().take(most).map(|key| key.attributes().to_plain_json()) {
            match self.is_json {
                true => self.json(&format!(r#"{{"kind":"{kind}","key":{key}}}"#))?,
                false => self.text(&printable(&format!("{kind:8} {key}")))?,
            }
        }
        if keys.len() > most { self.text("--json lists every key") } else { Ok(()) }
    }

    pub fn text(&self, text: &str) -> Result<()> {
        let Some(table) = &self.table else { return self.write(text) };
        text.lines().try_for_each(|line| self.write(&format!("{}: {line}", printable(table))))
    }

    fn write(&self, text: &str) -> Result<()> {
        progress::paused(|| writeln!(io::stdout(), "{text}")).map_err(|error| {
            self.reader_left.set(error.kind() == io::ErrorKind::BrokenPipe);
            Error::fatal(format!("the output cannot be written: {error}"))
        })
    }

    pub fn table(&self, header: &[&str], rows: Vec<Vec<String>>) -> Result<()> {
        let mut table = Table::new();
        table.load_preset(presets::UTF8_FULL_CONDENSED).set_header(header);
        table.add_rows(rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
        self.text(&table.to_string())
    }

    /// Returns whether the output was piped into a program, such as `head`, that has closed the pipe.
    pub fn reader_left(&self) -> bool {
        self.reader_left.get()
    }
}

pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Escapes the text, so that it cannot move the cursor, change colours or reverse a line.
pub fn printable(text: &str) -> String {
    escape(text, |letter| letter.escape_default().to_string())
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control()
            || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            safe.push_str(&spell(letter));
        } else {
            safe.push(letter);
        }
    }
    safe
}
