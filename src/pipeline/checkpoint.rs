//! Durable progress. A note counts only for the generation of the target that it was made on.

use std::cell::Cell;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Pipeline, SourceTable};
use crate::base::error::{Error, Result};
use crate::target::Target;
use crate::target::tables::Log;

/// A save holds the target's lock, so work in between lasts at least this many times as long.
const WORK_PER_SAVE: u32 = 10;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    generation: String,
    /// Keeps a warehouse that drops repeated inserts from dropping this one.
    saved: String,
    progress: T,
}

/// One named note of one target.
pub struct Checkpoint<'a> {
    pipeline: &'a Pipeline,
    source_table: &'a SourceTable,
    name: &'static str,
    generation: String,
    next_save: Cell<Instant>,
}

impl<'a> Checkpoint<'a> {
    /// Opens the target afresh, creating it if need be, and reads the note.
    pub async fn open<T: DeserializeOwned>(
        pipeline: &'a Pipeline,
        source_table: &'a SourceTable,
        name: &'static str,
    ) -> Result<(Self, Target, Option<T>)> {
        let read = async || {
            let opened = pipeline.writer.opener.reopen(source_table).await?;
            Ok((
                opened.target.clone(),
                pipeline
                    .destination
                    .writes()
                    .checkpoint(&opened.target, &opened.catalogue, name)
                    .await?,
            ))
        };
        let (target, text) = pipeline.retry.run(read).await?;
        let generation = target.state.status.generation.clone();
        let envelope = text.and_then(|text| serde_json::from_str::<Envelope<T>>(&text).ok());
        let progress = envelope
            .filter(|envelope| envelope.generation == generation)
            .map(|envelope| envelope.progress);
        let next_save = Cell::new(Instant::now());
        Ok((Self { pipeline, source_table, name, generation, next_save }, target, progress))
    }

    /// Call it only after the data that `progress` speaks of is committed.
    pub async fn save(&self, progress: &impl Serialize) -> Result<()> {
        let (pipeline, opener) = (self.pipeline, &self.pipeline.writer.opener);
        let envelope = Envelope {
            generation: self.generation.clone(),
            saved: crate::base::hash::random_id(),
            progress,
        };
        let text = serde_json::to_string(&envelope).unwrap_or_default();
        let save = async || {
            let (opened, _) = opener.open(self.source_table, &[], false).await?;
            opener.ensure_log(&opened, Log::Checkpoints).await?;
            pipeline
                .destination
                .writes()
                .save_checkpoint(&opened.target, self.name, &text)
                .await
                .map(|()| opened)
        };
        let save = async || opener.evicting(&self.source_table.source, save().await);
        self.check(&pipeline.retry.run(save).await?.target)
    }

    /// For progress that only spares work after a kill, and so may be left unsaved. `commit` is
    /// awaited before a save, and makes the progress true.
    pub async fn save_now_and_then(
        &self,
        commit: impl Future<Output = Result<()>>,
        progress: &impl Serialize,
    ) -> Result<()> {
        let started = Instant::now();
        if started >= self.next_save.get() {
            commit.await?;
            self.save(progress).await?;
            self.next_save.set(Instant::now() + started.elapsed() * WORK_PER_SAVE);
        }
        Ok(())
    }

    pub fn is_for(&self, target: &Target) -> bool {
        target.state.status.generation == self.generation
    }

    pub fn check(&self, target: &Target) -> Result<()> {
        if self.is_for(target) {
            return Ok(());
        }
        Err(Error::fatal(format!(
            "{} was migrated, or lost a table or column, meanwhile; run this again",
            target.name
        )))
    }
}
