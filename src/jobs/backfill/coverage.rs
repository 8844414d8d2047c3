//! Tracks the time spans that exports have covered, to order one export against the others and to detect a gap.

use crate::base::error::{Error, Result};
use crate::base::time::{Micros, SECOND, to_iso};
use crate::change::OrderToken;
use crate::pipeline::{Checkpoint, Pipeline, SourceTable};
use crate::source::export::Export;
use crate::target::Target;

/// The start and end of the time that an export covers. A full export starts at 0.
pub type Span = (Micros, Micros);

/// How far the time of an export may be from that of a stream's record.
const CUT_MARGIN: Micros = 60 * SECOND;

pub struct Coverage<'a> {
    pipeline: &'a Pipeline,
    target: Target,
    loaded: Spans<'a>,
    /// Incremental exports that were begun, finished or not. Their rows must not be mistaken for a stream's.
    begun: Spans<'a>,
}

struct Spans<'a> {
    checkpoint: Checkpoint<'a>,
    spans: Vec<Span>,
}

impl Spans<'_> {
    async fn add(&mut self, span: Option<Span>) -> Result<()> {
        let Some(span) = span else { return Ok(()) };
        self.spans = joined(self.spans.iter().copied().chain([span]).collect());
        self.checkpoint.save(&self.spans).await
    }
}

impl<'a> Coverage<'a> {
    pub async fn open(pipeline: &'a Pipeline, source_table: &'a SourceTable) -> Result<Self> {
        let open = async |name| {
            let (checkpoint, target, saved) =
                Checkpoint::open(pipeline, source_table, name).await?;
            Ok::<_, Error>((Spans { checkpoint, spans: saved.unwrap_or_default() }, target))
        };
        let ((begun, _), (loaded, target)) = (open("exports-begun").await?, open("exports").await?);
        Ok(Self { pipeline, target, loaded, begun })
    }

    /// Returns the token for `Export::bounded` that keeps full and incremental exports in order. A full export's stamp
    /// lies five minutes back, where an earlier incremental export could outrank it.
    pub fn bound(&self, export: &Export) -> Option<OrderToken> {
        let (state, (_, end)) = (&self.target.state, export.span?);
        let Some(stamp) = export.stamp else {
            let floor = state.floor.filter(|_| state.snapshot_time() >= Some(end))?;
            return Some(OrderToken::unsequenced(floor.time() - 1));
        };
        let ends = self.begun.spans.iter().map(|span| span.1);
        let earlier = ends.filter(|other| (stamp.time()..end).contains(other)).max()?;
        let latest = if self.is_streamed() { end - CUT_MARGIN } else { end };
        let raised = (earlier + SECOND).min(latest);
        Some(stamp.max(OrderToken::first_at(raised - raised % SECOND)))
    }

    /// Records that a load has begun. Call this before the first row of an export is written.
    pub async fn begin(&mut self, span: Option<Span>) -> Result<()> {
        self.begun.add(span.filter(|span| span.0 > 0)).await
    }

    pub async fn finish(&mut self, span: Option<Span>) -> Result<()> {
        self.loaded.add(span).await
    }

    /// Returns an error if a gap in the coverage lies next to one of the `loaded` spans.
    pub async fn gap_beside(&self, loaded: &[Span]) -> Result<Option<Error>> {
        // A full snapshot holds whatever happened before it.
        let snapshot = self.target.state.snapshot_time().map(|time| (0, time));
        let spans = joined(self.loaded.spans.iter().copied().chain(snapshot).collect());
        if !loaded.is_empty() && spans.first().is_some_and(|first| first.0 > 0) {
            tracing::warn!(
                "{} has had no full backfill, so it lacks the items that have not changed",
                self.target.name
            );
        }
        let mut gaps = Vec::new();
        for (before, after) in spans.iter().zip(spans.iter().skip(1)) {
            if loaded.iter().all(|span| span.1 < before.0 || span.0 > after.1) {
                continue;
            }
            let (from, until) = (before.1, after.0);
            let gap =
                format!("no export that was loaded covers {} to {}", to_iso(from), to_iso(until));
            if self.has_stream_changes(from, until).await? {
                tracing::warn!(
                    "{gap}; that is fine if the stream covered that time, and it did bring changes from then"
                );
            } else {
                gaps.push(gap);
            }
        }
        Ok((!gaps.is_empty()).then(|| {
            Error::fatal(format!(
                "every export that you named is loaded, but {}; unless the stream covered that time, load an export of it, or a full export",
                gaps.join(", and ")
            ))
        }))
    }

    async fn has_stream_changes(&self, from: Micros, until: Micros) -> Result<bool> {
        let overlaps = |span: &Span| span.0 < until && span.1 > from;
        if !self.is_streamed() || self.begun.spans.iter().any(overlaps) {
            return Ok(false);
        }
        let end = OrderToken::first_at(until - SECOND);
        let newest = async || self.pipeline.newest(&self.target, Some(end)).await;
        Ok(self.pipeline.retry.run(newest).await?.is_some_and(|token| token.time() > from))
    }

    fn is_streamed(&self) -> bool {
        self.target.state.status.ties.carrier.is_some()
    }
}

/// Sorts the spans, and merges those that touch or overlap.
fn joined(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_unstable();
    spans.dedup_by(|next, previous| {
        let touches = next.0 <= previous.1;
        previous.1 = if touches { previous.1.max(next.1) } else { previous.1 };
        touches
    });
    spans
}
