//! One step of a migration's plan, and what it costs.

use crate::base::words::counted;

#[derive(Default)]
pub struct Step {
    pub text: String,
    /// Stored rows have to be written again.
    pub rewrites: bool,
    pub destroys: bool,
    /// After this step, values that were private are stored.
    pub exposes: bool,
    pub needs_backfill: bool,
    /// The user has to take this step first.
    pub is_in_the_way: bool,
    pub subject: Option<Subject>,
    /// How many stored values the step affects, once they are counted.
    pub values: Option<u64>,
    /// How many records of the history it removes, where `values` counts only rows.
    pub records: u64,
}

#[derive(Clone)]
pub enum Subject {
    /// The values at this path are removed.
    Path(String),
    /// Attributes lose what `include` does not name.
    NotIncluded,
    /// Some values of this attribute may not fit its new type.
    Column(String),
    /// The rows that fail `where` are removed.
    Filter,
    /// The values of this attribute are hashed, or lose their hash.
    Hashed(String),
}

impl Step {
    pub(super) fn about(self, subject: Subject) -> Self {
        Self { subject: Some(subject), ..self }
    }

    /// Returns the harm that the step needs the user's consent for, if any.
    pub fn harm(&self) -> Option<&'static str> {
        match (self.destroys, self.exposes) {
            (true, true) => Some("destroys data and exposes private values"),
            (true, false) => Some("destroys data"),
            (false, exposes) => exposes.then_some("exposes private values"),
        }
    }

    /// Returns the step's text, with the count of affected values.
    pub fn describe(&self) -> String {
        let text = &self.text;
        let values = |count| counted(count, "value");
        match (&self.subject, self.values) {
            (Some(Subject::Path(_)), Some(0)) => {
                format!("{text}: 0 values, as it MATCHES NOTHING that is stored")
            }
            (Some(Subject::Path(_) | Subject::NotIncluded), Some(count)) => {
                format!("{text}: {}", values(count))
            }
            (Some(Subject::Hashed(_)), Some(0)) => {
                format!("{text}: 0 rows, as it MATCHES NOTHING that is stored")
            }
            (Some(Subject::Filter | Subject::Hashed(_)), Some(count)) => {
                let records =
                    (self.records > 0).then(|| format!(", and {} in the history", self.records));
                format!("{text}: {}{}", counted(count, "row"), records.unwrap_or_default())
            }
            (Some(Subject::Column(_)), Some(0)) => format!("{text}: every value fits"),
            (Some(Subject::Column(_)), Some(count)) => {
                format!("{text}: {} will not fit, and will be in _skippr_rescued", values(count))
            }
            _ => text.clone(),
        }
    }

    pub fn matches_nothing(&self) -> Option<&str> {
        match &self.subject {
            Some(Subject::Path(path)) if self.values == Some(0) => Some(path),
            _ => None,
        }
    }
}

pub(super) fn step(text: impl Into<String>) -> Step {
    Step { text: text.into(), ..Step::default() }
}

pub(super) fn refill(text: String) -> Step {
    Step { needs_backfill: true, ..step(text) }
}

pub(super) fn expose(text: String) -> Step {
    Step { exposes: true, ..refill(text) }
}

pub(super) fn rewrite(text: impl Into<String>, needs_backfill: bool) -> Step {
    Step { rewrites: true, needs_backfill, ..step(text) }
}

pub(super) fn destroy(text: impl Into<String>, needs_backfill: bool) -> Step {
    Step { destroys: true, ..rewrite(text, needs_backfill) }
}
