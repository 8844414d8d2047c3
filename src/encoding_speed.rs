//! Times the conversion of an event to encoded rows, which cannot be measured from outside the function.

use std::hint::black_box;
use std::time::Instant;

use serde::de::IgnoredAny;
use serde_json::json;

use crate::base::error::{Error, Result};
use crate::change::Change;
use crate::pipeline::SourceTable;
use crate::source::stream::event::{self, Event};
use crate::target::{
    Batch, Concealer, Layout, Observations, Policy, Rules, State, Storable, StoredChange, Target,
};

const ROUNDS: usize = 101;

/// Returns JSON with the number of rows, and the median seconds of encoding and of a pass that keeps nothing.
pub fn measure(json: &str) -> Result<String, String> {
    let target = changes_of(json).and_then(|changes| target_for(&changes));
    let target = target.map_err(|error| error.to_string())?;
    let encode = || {
        let changes = changes_of(black_box(json))?;
        Ok::<_, Error>(black_box(Batch::new(&target, &stored(&target, &changes)?)).rows().len())
    };
    let pass = || serde_json::from_str::<IgnoredAny>(black_box(json));
    let (encoding, pass) = (0..ROUNDS).map(|_| (seconds(encode), seconds(pass))).unzip();
    let rows = encode().map_err(|error| error.to_string())?;
    Ok(json!({"rows": rows, "encoding": median(encoding), "pass": median(pass)}).to_string())
}

fn changes_of(json: &str) -> Result<Vec<Change>> {
    match event::read(json)? {
        Event::Records(records, _) if !records.is_empty() => records.into_iter().collect(),
        _ => Err(Error::usage("this event has no records")),
    }
}

fn stored<'a>(target: &Target, changes: &'a [Change]) -> Result<Vec<StoredChange<'a>>> {
    let (concealer, seen) = (Concealer { target, hash_key: None }, &mut Observations::unsampled());
    changes.iter().map(|change| change.to_stored(concealer, seen)).collect()
}

/// Returns the target as a warm function has it cached, with a column for every attribute.
fn target_for(changes: &[Change]) -> Result<Target> {
    let (wanted, policy, rules) = (SourceTable::of(&changes[0]), Policy::default(), Rules::PLAIN);
    let layout = Layout::new(&wanted.keys, &policy, &rules)?;
    let bare = Target::new("orders", State::new(wanted.source, policy, layout), &rules);
    let (stored, mut state) = (stored(&bare, changes)?, bare.state.clone());
    let images = stored.iter().filter_map(|change| change.image.as_ref());
    state.layout.claim(&bare.unclaimed(images), &[], &rules)?;
    Ok(bare.with_state(state))
}

fn seconds<T>(work: impl Fn() -> T) -> f64 {
    let start = Instant::now();
    black_box(work());
    start.elapsed().as_secs_f64()
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
