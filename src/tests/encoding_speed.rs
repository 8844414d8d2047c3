//! Times the conversion of an event to encoded rows, which cannot be measured from outside an executable.

use std::hint::black_box;
use std::time::Instant;

use serde::de::IgnoredAny;
use serde_json::json;

use super::bed::batch_of;
use crate::change::Change;
use crate::pipeline::SourceTable;
use crate::source::stream::event;
use crate::source::stream::event::Event;
use crate::target::{Concealer, Layout, Policy, Rules, State, Storable, Target};

const ROUNDS: usize = 51;

/// `DYNAMERGE_BENCH_EVENT` names a file with one event, in which no key comes twice.
#[test]
#[ignore = "a benchmark; run by make bench"]
fn encoding_beside_one_pass() {
    let path = std::env::var("DYNAMERGE_BENCH_EVENT").expect("run `make bench ONLY=encoding`");
    let json = std::fs::read_to_string(path).unwrap();
    let target = target_for(&changes_of(&json));
    let encode = || {
        let changes = changes_of(black_box(&json));
        black_box(batch_of(&target, &changes.iter().collect::<Vec<_>>())).rows().len()
    };
    let pass = || black_box(serde_json::from_str::<IgnoredAny>(black_box(&json)).unwrap());
    let (encoding, pass) = (0..ROUNDS).map(|_| (seconds(encode), seconds(pass))).unzip();
    println!("\n{}", json!({"rows": encode(), "encoding": median(encoding), "pass": median(pass)}));
}

fn changes_of(json: &str) -> Vec<Change> {
    let Event::Records(records, _) = event::read(json).unwrap() else {
        panic!("it has no records")
    };
    records.into_iter().map(Result::unwrap).collect()
}

/// Returns the target as a warm function has it cached, with a column for every attribute.
fn target_for(changes: &[Change]) -> Target {
    let (wanted, policy, rules) = (SourceTable::of(&changes[0]), Policy::default(), Rules::PLAIN);
    let layout = Layout::new(&wanted.keys, &policy, &rules).unwrap();
    let bare = Target::new("orders", State::new(wanted.source, policy, layout), &rules);
    let (concealer, seen) = (Concealer { target: &bare, hash_key: None }, &mut Default::default());
    let stored = Vec::from_iter(changes.iter().map(|it| it.to_stored(concealer, seen).unwrap()));
    let images = stored.iter().filter_map(|change| change.image.as_ref());
    let mut state = bare.state.clone();
    state.layout.claim(&bare.unclaimed(images), &[], &rules).unwrap();
    bare.with_state(state)
}

fn seconds<T>(work: impl Fn() -> T) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
