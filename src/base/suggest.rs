//! Messages suggest commands such as `dynamerge verify TABLE`. Whatever prints a message completes
//! them with the table and the flags of this run, so that they can be pasted.

use std::sync::{Arc, OnceLock};

use super::scope;

const START: &str = "`dynamerge ";
/// A longer value is no help on a command line, so it is replaced by a placeholder, as is one with several lines.
const LONGEST_VALUE: usize = 500;

/// The flags and the table of this run. Clones share them, since they are known only after logging has started.
#[derive(Clone, Default)]
pub struct Suggestions(Arc<OnceLock<(String, Option<String>)>>);

impl Suggestions {
    /// Sets the flags, and the table if there is just one. The flags must hold no secret.
    pub fn set(&self, flags: String, table: Option<&str>) {
        self.0.get_or_init(|| (flags, table.map(String::from)));
    }

    /// Returns the command `dynamerge WORDS FLAGS`, with the table's name for the word TABLE.
    pub fn command(&self, words: &str) -> String {
        let (flags, table) = self.0.get().cloned().unwrap_or_default();
        let table = scope::table().or(table).map_or("TABLE".to_owned(), |table| quote(&table));
        let words = words.split(' ').map(|word| if word == "TABLE" { &table } else { word });
        format!("dynamerge {}{flags}", words.collect::<Vec<_>>().join(" "))
    }

    /// Completes each command that stands between backticks.
    pub fn complete(&self, text: &str) -> String {
        let mut pieces = text.split(START);
        let before = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(before, |text, piece| match piece.split_once('`') {
            Some((words, after)) => format!("{text}`{}`{after}", self.command(words)),
            None => format!("{text}{START}{piece}"),
        })
    }

    /// Completes a line of a shell script, if it runs dynamerge.
    pub fn complete_line(&self, line: &str) -> String {
        let (command, comment) = line.split_at(line.find("  #").unwrap_or(line.len()));
        let words = command.strip_prefix("dynamerge ");
        words.map_or(line.to_owned(), |words| self.command(words) + comment)
    }
}

/// Returns ` NAME VALUE`, or nothing without a value. `placeholder` replaces an unwieldy value.
pub fn flag(name: &str, value: Option<&str>, placeholder: &str) -> String {
    let Some(value) = value else { return String::new() };
    let is_short = value.len() <= LONGEST_VALUE && !value.contains(char::is_control);
    format!(" {name} {}", is_short.then(|| quote(value)).as_deref().unwrap_or(placeholder))
}

/// Quotes the text as one word for a shell.
pub fn quote(word: &str) -> String {
    shlex::try_quote(&word.replace(char::is_control, "?")).unwrap_or_default().into_owned()
}
