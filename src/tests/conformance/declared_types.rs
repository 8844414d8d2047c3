//! Declared types lose nothing: either the cell holds the item's value, or `_skippr_rescued` does.

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use jiff::civil::{Date, DateTime};
use serde_json::{Map, Value, json};

use super::encodings::records_and_rows;
use crate::tests::bed::Bed;
use crate::tests::records::{id, n, put, s};

/// A unit of time: its name, and its length in nanoseconds.
type Unit = (&'static str, i128);

const UNITS: [Unit; 5] = [
    ("days", 86_400_000_000_000),
    ("seconds", 1_000_000_000),
    ("milliseconds", 1_000_000),
    ("microseconds", 1000),
    ("nanoseconds", 1),
];

pub async fn times_are_read_or_rescued(bed: &Bed) {
    // ClickHouse's times end with the year 2299.
    let late = |text| (bed.name != "clickhouse").then_some(text);
    let cases = [
        ("at", n(50_000_000_000_i64), late("3554-06-09 16:53:20.000000"), true),
        ("at", n(253_402_300_799_i64), Some("1978-01-11 21:31:40.799000"), true),
        ("at", n(1_772_359_200_000_001_000_i64), Some("2026-03-01 10:00:00.000001"), false),
        ("at", s("2026-03-01 10:00:00 UTC"), Some("2026-03-01 10:00:00.000000"), false),
        ("at", s("2026-03-01 11:00:00 +0100"), Some("2026-03-01 10:00:00.000000"), false),
        ("ms", n(50_000_000_000_i64), Some("1971-08-02 16:53:20.000000"), false),
        ("secs", n(253_402_300_799_i64), late("9999-12-31 23:59:59.000000"), late("").is_none()),
        ("day", n(253_402_214_400_000_000_i64), late("9999-12-31"), true),
        ("day", n(20_000), Some("1970-01-01"), true),
        ("day", s("9999-12-31"), late("9999-12-31"), late("").is_none()),
        ("days", n(20_000), Some("2024-10-04"), false),
        ("days", n(-1), Some("1969-12-31"), false),
    ];
    let writer = bed.configured(
        "[tables.'*'.columns]\nat = 'timestamp'\nday = 'date'\ndays = { type = 'date', encoding = 'days' }\n\
         ms = { type = 'timestamp', encoding = 'milliseconds' }\nsecs = { type = 'timestamp', encoding = 'seconds' }",
    );
    let (records, rows) = records_and_rows(cases);
    writer.commit(&records).await;
    bed.assert_rows(rows.into()).await;
}

/// A random value and its meaning. The expectations use none of the product's parsers.
struct Sample {
    value: Value,
    /// The nanoseconds since 1970, if the value is text that names an instant.
    instant: Option<i128>,
}

pub async fn no_value_is_lost_in_any_type(bed: &Bed) {
    let plain =
        ["text", "integer", "decimal(38,9)", "decimal(5,2)", "float", "boolean", "binary", "json"];
    let encodings = [None].into_iter().chain(UNITS.map(Some));
    let times = encodings.flat_map(|unit| [("timestamp", unit), ("date", unit)]);
    let columns: Vec<_> = plain.map(|kind| (kind, None)).into_iter().chain(times).collect();
    let declare = |(position, (kind, unit)): (usize, &(&str, Option<Unit>))| {
        let encoding = unit.map(|(name, _)| format!(", encoding = '{name}'")).unwrap_or_default();
        format!("columns.c{position} = {{ type = '{kind}'{encoding} }}\n")
    };
    let writer = bed.configured(&columns.iter().enumerate().map(declare).collect::<String>());

    let seed = fastrand::u64(..);
    let mut random = Rng::with_seed(seed);
    let samples: Vec<_> =
        (0..if bed.is_in_process { 1500 } else { 300 }).map(|_| sample(&mut random)).collect();
    let record = |(key, sample): (usize, &Sample)| {
        let item: Map<_, _> = (0..columns.len())
            .map(|position| (format!("c{position}"), sample.value.clone()))
            .collect();
        put(1, id(&key.to_string()), item.into())
    };
    writer.commit(&samples.iter().enumerate().map(record).collect::<Vec<_>>()).await;

    let (rows, mut held) = (bed.rows().await, vec![0; columns.len()]);
    assert_eq!(rows.len(), samples.len());
    for row in rows {
        let sample = &samples[row["id"].as_str().unwrap().parse::<usize>().unwrap()];
        let rescued: Value =
            serde_json::from_str(row["_skippr_rescued"].as_str().unwrap_or("{}")).unwrap();
        for (position, (kind, unit)) in columns.iter().enumerate() {
            let name = format!("c{position}");
            let cell = row[&name].as_str();
            let is_held =
                cell.is_some_and(|cell| holds(cell, kind, unit.map(|unit| unit.1), sample));
            held[position] += usize::from(is_held && rescued[&name].is_null());
            assert!(
                is_held || rescued[&name] == sample.value,
                "seed {seed}: {} as {kind} in {unit:?} gave {cell:?}",
                sample.value
            );
        }
    }
    assert!(held[..plain.len() + 1].iter().all(|count| *count > 0), "seed {seed}: {held:?}");
}

fn holds(cell: &str, kind: &str, unit: Option<i128>, Sample { value, instant }: &Sample) -> bool {
    match kind {
        "text" => value["S"] == cell,
        "boolean" => value["BOOL"] == (cell == "true"),
        "binary" => value["B"] == BASE64_STANDARD.encode(hex::decode(cell).unwrap()),
        "json" => value["L"][0]["N"].as_str().is_some_and(|number| cell == format!("[{number}]")),
        "timestamp" | "date" => {
            let stored = nanoseconds(cell.parse().unwrap());
            // A guessed unit is accepted only from September 2001 to 2286, where at most one unit can fit.
            let is_sure = (10_i128.pow(18)..10_i128.pow(19)).contains(&stored);
            let guesses = UNITS[1..].iter().map(|unit| unit.1).filter(|_| is_sure);
            let mut units = unit.map_or(guesses.collect(), |unit| vec![unit]).into_iter();
            *instant == Some(stored) || units.any(|unit| counts(value, unit, stored))
        }
        _ => value["N"] == cell,
    }
}

fn counts(value: &Value, unit: i128, nanoseconds: i128) -> bool {
    let Some(number) = value["N"].as_str() else { return false };
    let decimals = number.split_once('.').map_or(0, |(_, fraction)| fraction.len() as u32);
    let product =
        number.replace('.', "").parse::<i128>().ok().and_then(|digits| digits.checked_mul(unit));
    product.is_some()
        && product == 10_i128.checked_pow(decimals).and_then(|scale| nanoseconds.checked_mul(scale))
}

fn nanoseconds(at: DateTime) -> i128 {
    at.duration_since(Date::constant(1970, 1, 1).at(0, 0, 0, 0)).as_nanos()
}

fn sample(random: &mut Rng) -> Sample {
    let value = match random.u8(..10) {
        0 => json!({"BOOL": random.bool()}),
        1 => json!({"B": BASE64_STANDARD.encode(random.u32(..).to_be_bytes())}),
        2 => json!({"L": [n(number(random))]}),
        3 => s(["soon", "", "12", "true", "2024-02-30", "10:00"][random.usize(..6)]),
        4 | 5 => return instant(random),
        _ => n(number(random)),
    };
    Sample { value, instant: None }
}

/// Returns a random number as canonical text. Its magnitude varies widely, and it often ends in zeros.
fn number(random: &mut Rng) -> String {
    let mut digits = |most: usize| -> String {
        (0..random.usize(..=most)).map(|_| random.char('1'..='9')).collect()
    };
    let (start, fraction) = (digits(12), digits(12));
    let integer =
        format!("{}{start}{}", random.u8(1..10), "0".repeat(random.usize(..12).saturating_sub(3)));
    let sign = if random.u8(..5) == 0 { "-" } else { "" };
    let point = if fraction.is_empty() || random.u8(..3) > 0 {
        String::new()
    } else {
        format!(".{fraction}")
    };
    format!("{sign}{integer}{point}")
}

fn instant(random: &mut Rng) -> Sample {
    let year = [1, 1899, 1900, 1969, 2026, 2299, 2300, 9999][random.usize(..8)];
    let date =
        if random.bool() { Date::constant(year, 1, 1) } else { Date::constant(year, 12, 31) };
    let at = date.at(random.i8(0..24), 59, 59, [0, 5_000_000, 7000, 1][random.usize(..4)]);
    let (zone, minutes_ahead) =
        [("", 0), ("Z", 0), (" UTC", 0), ("+05:30", 330), (" -0800", -480)][random.usize(..5)];
    let (text, instant) = match random.u8(..4) {
        0 => (date.to_string(), nanoseconds(date.at(0, 0, 0, 0))),
        _ => (format!("{at}{zone}"), nanoseconds(at) - minutes_ahead * 60_000_000_000),
    };
    Sample { value: s(&text), instant: Some(instant) }
}
