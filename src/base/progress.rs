//! Progress bars on stderr, one below the other, shown only on a terminal.

use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::scope;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Adds a progress bar. `expected` is an estimate of the total, or zero if there is none.
pub fn bar(doing: &'static str, expected: u64) -> ProgressBar {
    let template = match expected {
        0 => "{spinner} {msg}: {human_pos} ({per_sec:0})",
        _ => "{msg} {wide_bar} {human_pos} of about {human_len} ({per_sec:0}, {eta} left)",
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let label = scope::table().map_or(doing.to_owned(), |table| format!("{table:32} {doing:13}"));
    BARS.add(ProgressBar::new(expected).with_style(style).with_finish(ProgressFinish::AndClear))
        .with_message(label)
}

/// Hides the bars while `write` prints to the terminal.
pub fn paused<T>(write: impl FnOnce() -> T) -> T {
    BARS.suspend(write)
}
