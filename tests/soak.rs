//! `make soak`: many writers, killed and disconnected at random, still produce the model's table.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::proxy::{Passage, proxied};
use crate::support::{Record, Sandbox, lines, service, wait_for};

const WRITERS: u64 = 25;
const CHANGES: u64 = 2000;
const KEYS: u64 = 150;
/// A bound, so that a fault cannot keep the writers going for ever.
const GIVE_UP_AFTER: Duration = Duration::from_secs(900);

#[test]
#[ignore = "takes minutes; run by make soak"]
fn duckdb_survives_kills() {
    let sandbox = Sandbox::new();
    soak(&sandbox, &["--to", &format!("duckdb:{}", Sandbox::DATABASE)], || {});
}

#[test]
fn clickhouse_survives_kills_and_dropped_connections() {
    static CUTS: AtomicU32 = AtomicU32::new(0);
    let url = unreliable(&service("DYNAMERGE_TEST_CLICKHOUSE"), 30, &CUTS);
    soak(&Sandbox::new().with_clickhouse(), &["--to", &url], || {});
    assert!(CUTS.load(Ordering::Relaxed) > 0);
}

#[test]
fn postgres_survives_kills_dropped_connections_and_crashes() {
    static CUTS: AtomicU32 = AtomicU32::new(0);
    let url = unreliable(&service("DYNAMERGE_TEST_POSTGRES_SPARE"), 100, &CUTS);
    let pid = || std::fs::read_to_string(service("DYNAMERGE_TEST_POSTGRES_SPARE_PID")).unwrap();
    // On SIGQUIT the server stops at once, without a WAL checkpoint, and the test bed restarts it.
    let crash = || {
        let before = pid();
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -QUIT {before}")])
                .status()
                .unwrap()
                .success()
        );
        wait_for("the server to start again", || (pid() != before).then_some(()));
    };
    soak(&Sandbox::new().with_postgres(&url), &[], crash);
    assert!(CUTS.load(Ordering::Relaxed) > 0);
}

/// Applies random batches with many writers, and checks the table. `halfway` runs once, while the others are writing.
fn soak(sandbox: &Sandbox, destination: &[&str], halfway: impl Fn() + Sync) {
    let seed = std::env::var("SEED").map_or(fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    let table = format!("Soak{:x}", fastrand::u64(..));
    let (records, model) = history(&mut Rng::with_seed(seed), &table);
    let files = records.chunks(25).enumerate().map(|(number, batch)| {
        let name = format!("{number}.jsonl");
        sandbox.write(&name, lines(batch));
        name
    });
    let (pending, kills) = (Mutex::new(files.collect::<Vec<_>>()), AtomicU32::new(0));
    let (started, next) = (Instant::now(), || pending.lock().unwrap().pop());
    let write = |mut random: Rng| {
        while let Some(file) = next() {
            if file == "40.jsonl" {
                halfway();
            }
            // As Lambda does, a batch is sent again until it is acknowledged.
            while !apply_or_kill(sandbox, &file, destination, &mut random, &kills) {
                assert!(started.elapsed() < GIVE_UP_AFTER, "{file} was never acknowledged");
            }
        }
    };
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            scope.spawn(move || write(Rng::with_seed(seed ^ writer)));
        }
    });

    let show = || sandbox.run(&[&["show", &table, "--json"], destination].concat());
    let shown = std::iter::repeat_with(show).take(20).find(|run| run.code == Some(0)).unwrap();
    let mut rows = shown.json();
    for row in &mut rows {
        let is_ours = |name: &str| name.starts_with("_skippr") && name != "_skippr_rescued";
        row.as_object_mut().unwrap().retain(|name, value| !is_ours(name) && !value.is_null());
    }
    assert_eq!(rows, model);
    println!("{} kills", kills.load(Ordering::Relaxed));
    assert!(kills.into_inner() > 0);
}

/// Returns shuffled records with repeats, and the rows that they must give. New columns keep appearing.
fn history(random: &mut Rng, table: &str) -> (Vec<Record>, Vec<Value>) {
    let (mut records, mut rows) = (Vec::new(), BTreeMap::new());
    for sequence in 1..=CHANGES {
        let id = format!("k{:03}", random.u64(..KEYS));
        let record = if random.u8(..4) == 0 {
            rows.remove(&id);
            Record::remove(&id, sequence)
        } else {
            let (column, text) =
                (format!("c{}", random.u32(1..).leading_zeros()), sequence.to_string());
            rows.insert(id.clone(), json!({"id": id, &column: text}));
            Record::put(&id, sequence).text(&column, &text)
        };
        records.extend(vec![record.table(table); 1 + usize::from(random.u8(..5) == 0)]);
    }
    random.shuffle(&mut records);
    (records, rows.into_values().collect())
}

/// Applies a file, kills the process half of the time, and returns whether the batch was acknowledged.
fn apply_or_kill(
    sandbox: &Sandbox,
    file: &str,
    destination: &[&str],
    random: &mut Rng,
    kills: &AtomicU32,
) -> bool {
    let mut command = sandbox.command(Sandbox::CLI);
    let mut child = command
        .args(["apply", file])
        .args(destination)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    if random.bool() {
        thread::sleep(Duration::from_millis(random.u64(..1500)));
        child.kill().unwrap();
    }
    let status = child.wait().unwrap();
    assert!(matches!(status.code(), None | Some(0 | 1)), "{status}");
    kills.fetch_add(u32::from(status.code().is_none()), Ordering::Relaxed);
    status.success()
}

/// Returns `url` routed through a proxy that sometimes cuts a request or a reply in half.
fn unreliable(url: &str, odds: u8, cuts: &'static AtomicU32) -> String {
    proxied(
        url,
        |port| port,
        move |_| {
            let is_cut = fastrand::u8(..odds) == 0;
            cuts.fetch_add(u32::from(is_cut), Ordering::Relaxed);
            if is_cut { Passage::Cut } else { Passage::Whole }
        },
    )
}
