//! Tracks which of several tables the running task works on, for its messages and its progress bar.

use tracing::Instrument;

tokio::task_local! {
    static TABLE: String;
}

pub async fn about<T>(table: &str, work: impl Future<Output = T>) -> T {
    let span = tracing::info_span!("table", name = %table.escape_debug());
    TABLE.scope(table.to_owned(), work.instrument(span)).await
}

/// Returns the current task's table, or `None` in a command that has only one table.
pub fn table() -> Option<String> {
    TABLE.try_with(String::clone).ok()
}
