//! Logging to stderr. Only this crate's events are logged, since drivers log vendors' errors, which may quote items.

use std::fmt::Debug;
use std::io::{self, Write, stderr};
use std::sync::{Mutex, MutexGuard};

use serde_json::Value;
use tracing::field::Field;
use tracing::{Event, Level};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry, fmt};

use super::suggest::Suggestions;

pub fn as_json(suggestions: &Suggestions) {
    let suggestions = suggestions.clone();
    let print = move |line: &str| {
        let Some(mut event) = line.contains('`').then(|| line.parse::<Value>().ok()).flatten()
        else {
            return stderr().write_all(line.as_bytes());
        };
        event["message"] = suggestions.complete(event["message"].as_str().unwrap_or("")).into();
        stderr().write_all(format!("{event}\n").as_bytes())
    };
    let json = fmt::layer().json().flatten_event(true).with_span_list(false).with_target(false);
    install(json.with_writer(Mutex::new(Lines(print))).and_then(KeepWarnings));
}

#[cfg(feature = "cli")]
pub fn as_text(suggestions: &Suggestions) {
    let suggestions = suggestions.clone();
    let print = move |line: &str| {
        super::progress::paused(|| stderr().write_all(suggestions.complete(line).as_bytes()))
    };
    install(fmt::layer().without_time().with_target(false).with_writer(Mutex::new(Lines(print))));
}

/// A writer that passes each event to a function. It relies on the subscriber writing an event in one call.
struct Lines<F>(F);

impl<F: Fn(&str) -> io::Result<()>> Write for Lines<F> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0(&String::from_utf8_lossy(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn install(layer: impl Layer<Registry> + Send + Sync) {
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    // It fails only if a subscriber is installed already.
    let _ =
        tracing::subscriber::set_global_default(Registry::default().with(layer.with_filter(ours)));
}

/// Runs `work`, and also returns the first warnings that were logged meanwhile, for a caller that cannot see this
/// process's log. The buffer is global, which is safe since the Lambda function runs one invocation at a time.
pub async fn with_warnings<T>(work: impl Future<Output = T>) -> (T, Vec<String>) {
    *KeepWarnings::kept() = Some(Vec::new());
    let outcome = work.await;
    (outcome, KeepWarnings::kept().take().unwrap_or_default())
}

struct KeepWarnings;

impl KeepWarnings {
    const MOST: usize = 20;

    fn kept() -> MutexGuard<'static, Option<Vec<String>>> {
        static KEPT: Mutex<Option<Vec<String>>> = Mutex::new(None);
        super::threads::locked(&KEPT)
    }
}

impl Layer<Registry> for KeepWarnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, Registry>) {
        if *event.metadata().level() == Level::WARN
            && let Some(kept) = Self::kept().as_mut().filter(|kept| kept.len() < Self::MOST)
        {
            event.record(&mut |field: &Field, text: &dyn Debug| {
                kept.extend((field.name() == "message").then(|| format!("{text:?}")));
            });
        }
    }
}
