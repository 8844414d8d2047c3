//! The manual's examples work, and its links lead somewhere.
//!
//! In a guide, the comment `<!-- run -->` marks a block of shell or SQL that needs no service, and `<!-- save: FILE -->`
//! a block that the reader is to save.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Run, Sandbox};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<(PathBuf, String)> {
    let docs = walkdir::WalkDir::new(Path::new(ROOT).join("docs")).into_iter();
    let docs = docs.map(|entry| entry.unwrap().into_path());
    let all = docs.chain(["README.md", "CHANGELOG.md"].map(|name| Path::new(ROOT).join(name)));
    let pages = all.filter(|path| path.extension().is_some_and(|suffix| suffix == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Returns each fenced block's language and text, and the line before it.
fn blocks(page: &str) -> Vec<(&str, &str, &str)> {
    let parts = Vec::from_iter(page.split("```"));
    let block = |pair: &[_]| {
        let [before, block]: [&str; 2] = pair.try_into().ok()?;
        let (language, text) = block.split_once('\n')?;
        Some((language, text, before.trim_end().lines().last().unwrap_or_default()))
    };
    parts.chunks(2).filter_map(block).collect()
}

/// Follows a guide in an empty folder. Returns that folder, and the rows of the last query.
fn follow(guide: &str) -> (Sandbox, Vec<String>) {
    let path = format!("{}:/usr/bin:/bin", Path::new(Sandbox::CLI).parent().unwrap().display());
    let sandbox = Sandbox::new().with("DYNAMERGE_DESTINATION", "").with("PATH", &path);
    sandbox.write("examples/shop.json", fs::read(format!("{ROOT}/examples/shop.json")).unwrap());
    let (page, mut rows) =
        (fs::read_to_string(format!("{ROOT}/docs/guides/{guide}.md")).unwrap(), Vec::new());
    for (language, text, comment) in blocks(&page) {
        match (comment.strip_prefix("<!-- ").and_then(|rest| rest.strip_suffix(" -->")), language) {
            (None, _) => {}
            (Some("run"), "sh") => {
                let run = Run::from(sandbox.command("sh").args(["-ec", text]).output().unwrap());
                assert!(!run.exits(0).stderr.contains("WARN"), "{text}{}", run.stderr);
            }
            (Some("run"), "sql") if text.starts_with("select") => {
                rows = query(
                    &sandbox,
                    &format!(
                        "SELECT q::TEXT FROM ({}) q ORDER BY 1",
                        text.trim().trim_end_matches(';')
                    ),
                )
            }
            (Some("run"), "sql") => open(&sandbox).execute_batch(text).unwrap(),
            (Some(other), _) => sandbox.write(other.strip_prefix("save: ").unwrap(), text),
        }
    }
    (sandbox, rows)
}

fn open(sandbox: &Sandbox) -> duckdb::Connection {
    duckdb::Connection::open(sandbox.path("shop.duckdb")).unwrap()
}

fn query(sandbox: &Sandbox, sql: &str) -> Vec<String> {
    let database = open(sandbox);
    let mut statement = database.prepare(sql).unwrap();
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn the_first_guide_joins_the_views_and_copies_no_password() {
    let (sandbox, rows) = follow("production");
    let starts =
        ["'kettle', 'revenue': 79.0", "'mug', 'revenue': 56.0", "'teapot', 'revenue': 24.0"];
    let plain = |text: &str| text.replace('\'', "");
    assert_eq!(rows.len(), 3);
    assert!(
        rows.iter().zip(starts).all(|(row, start)| plain(row).contains(&plain(start))),
        "{rows:?}"
    );
    assert!(!query(&sandbox, "SELECT shop::TEXT FROM shop").concat().contains("real hash"));
}

#[test]
fn the_staging_guide_leaves_both_stages_alike() {
    let (sandbox, _) = follow("staging");
    for stage in ["prod", "staging"] {
        let sql = format!("SELECT typeof(min(placed_at)) || count(*) FROM {stage}.shop");
        assert_eq!(query(&sandbox, &sql), ["TIMESTAMP7"]);
    }
}

#[test]
fn the_fivetran_guide_gives_its_columns() {
    let (sandbox, _) = follow("fivetran");
    let sql = "SELECT data->>'status' FROM shop_as_before WHERE sk = 'ORDER#101' AND NOT _fivetran_deleted";
    assert_eq!(query(&sandbox, sql), ["shipped"]);
}

#[test]
fn every_toml_example_loads() {
    let (sandbox, mut count) =
        (Sandbox::new().with("DYNAMERGE_HASH_KEY", "a key that only tests use"), 0);
    for (_, page) in pages() {
        for (_, text, _) in blocks(&page).into_iter().filter(|(language, ..)| *language == "toml") {
            sandbox.write("example.toml", text);
            sandbox.run(&["hash", "x", "--config", "example.toml"]).exits(0);
            count += 1;
        }
    }
    assert!(count >= 10, "{count}");
    sandbox.write("example.toml", "[tables.A]\nexlude = []");
    sandbox.run(&["hash", "x", "--config", "example.toml"]).exits(2);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |line: &str| {
        let heading = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
        let kept =
            heading.chars().filter(|letter| letter.is_alphanumeric() || " -_".contains(*letter));
        Some(kept.collect::<String>().replace(' ', "-"))
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading =
                |text: String| text.lines().filter_map(anchor).any(|own| own == wanted);
            if !fs::read_to_string(file).is_ok_and(|text| wanted.is_empty() || has_heading(text)) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
