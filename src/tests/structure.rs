//! Imports point one way, and each job keeps to the warehouse operations that it needs.

use std::fs;
use std::path::Path;

/// Each may import only from those before it.
const LAYERS: [&str; 12] = [
    "base",
    "item",
    "change",
    "target",
    "config",
    "aws",
    "source",
    "destination",
    "pipeline",
    "jobs",
    "cli",
    "lambda",
];
const WAREHOUSE_LAYERS: [&str; 4] = ["sql", "protocol", "client", "vendors"];

const OPERATIONS: [&str; 8] =
    ["reads", "schema", "inbox", "links", "notes", "swaps", "removals", "checks"];
const JOBS: [(&str, &[&str]); 13] = [
    ("backfill", &["reads", "schema"]),
    ("doctor", &["schema", "inbox", "checks"]),
    ("drop.rs", &["schema", "swaps"]),
    ("erase", &["reads", "schema", "removals"]),
    ("follow", &[]),
    ("init", &[]),
    ("migrate", &["reads", "schema", "swaps"]),
    ("prune.rs", &["reads", "schema", "removals"]),
    ("redrive.rs", &[]),
    ("returned.rs", &["reads", "schema"]),
    ("selection.rs", &[]),
    ("stack", &[]),
    ("verify", &["reads", "schema"]),
];

/// Each file's path below `folder`, and its text.
fn sources(folder: &str) -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder);
    let files = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap);
    let read = |path: &Path| {
        (path.strip_prefix(&root).unwrap().display().to_string(), fs::read_to_string(path).unwrap())
    };
    files.filter(|file| file.file_type().is_file()).map(|file| read(file.path())).collect()
}

/// The imports of the layers in `folder` that do not point back to an earlier one. `root` is how
/// their paths start.
fn wrong_imports(folder: &str, root: &str, layers: &[&str]) -> Vec<String> {
    let mut wrong = Vec::new();
    for (rank, layer) in layers.iter().enumerate() {
        for (file, text) in sources(&format!("{folder}{layer}")) {
            // These would leave the layer without naming where to.
            let escapes = if file == "mod.rs" { "\nuse super::" } else { "super::super::" };
            let first_names = text
                .split(root)
                .skip(1)
                .map(|rest| rest.split(|letter: char| !letter.is_alphanumeric()).next().unwrap());
            let named = first_names.filter(|name| !layers[..=rank].contains(name));
            wrong.extend(
                named
                    .chain(text.matches(escapes))
                    .map(|name| format!("{folder}{layer}/{file}: {name:?}")),
            );
        }
    }
    wrong
}

#[test]
fn imports_point_one_way() {
    assert_eq!(wrong_imports("", "crate::", &LAYERS), [""; 0]);
    assert_eq!(wrong_imports("warehouse/", "crate::destination::", &WAREHOUSE_LAYERS), [""; 0]);
    assert!(!wrong_imports("", "crate::", &["target", "item", "base"]).is_empty());
}

#[test]
fn every_file_is_in_a_layer() {
    let is_placed = |file: &String| {
        LAYERS
            .iter()
            .chain(&["bin", "tests", "lib.rs"])
            .any(|layer| Path::new(file).starts_with(layer))
    };
    let loose: Vec<_> =
        sources("").into_iter().map(|(file, _)| file).filter(|file| !is_placed(file)).collect();
    assert_eq!(loose, [""; 0]);
}

#[test]
fn a_job_uses_only_the_operations_that_are_listed_for_it() {
    for (job, listed) in JOBS {
        let text: String =
            sources(&format!("jobs/{job}")).into_iter().map(|(_, text)| text).collect();
        let used: Vec<_> =
            OPERATIONS.into_iter().filter(|group| text.contains(&format!(".{group}()"))).collect();
        assert_eq!(used, listed, "{job}");
    }
}
