//! Checks that each layer imports only from earlier ones, and that only the warehouses' code uses the SQL module.

use std::fs;
use std::path::Path;

/// The layers. Each may import only from those before it.
const LAYERS: [&str; 13] = [
    "base",
    "item",
    "change",
    "target",
    "config",
    "aws",
    "source",
    "destination",
    "pipeline",
    "deploy",
    "jobs",
    "cli",
    "lambda",
];

/// Returns each file's path relative to `folder`, and its text.
fn sources(folder: &str) -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder);
    let files = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap);
    let read = |path: &Path| {
        (path.strip_prefix(&root).unwrap().display().to_string(), fs::read_to_string(path).unwrap())
    };
    files.filter(|file| file.file_type().is_file()).map(|file| read(file.path())).collect()
}

/// Returns the imports that refer to neither the same layer nor an earlier one.
fn wrong_imports(layers: &[&str]) -> Vec<String> {
    let mut wrong = Vec::new();
    for (rank, layer) in layers.iter().enumerate() {
        for (file, text) in sources(layer) {
            // A relative import like this could leave the layer without naming the layer that it enters.
            let escapes = if file == "mod.rs" { "\nuse super::" } else { "super::super::" };
            let paths = text.split("crate::").skip(1);
            let first_names = paths
                .map(|rest| rest.split(|letter: char| !letter.is_alphanumeric()).next().unwrap());
            let named = first_names.filter(|name| !layers[..=rank].contains(name));
            let named = named.chain(text.matches(escapes));
            wrong.extend(named.map(|name| format!("{layer}/{file}: {name:?}")));
        }
    }
    wrong
}

#[test]
fn imports_point_one_way() {
    assert_eq!(wrong_imports(&LAYERS), [""; 0]);
    assert!(!wrong_imports(&["target", "item", "base"]).is_empty());
}

#[test]
fn every_file_is_in_a_layer() {
    let is_placed = |file: &String| {
        let mut places = LAYERS.iter().chain(&["bin", "tests", "lib.rs", "encoding_speed.rs"]);
        places.any(|layer| Path::new(file).starts_with(layer))
    };
    let loose: Vec<_> =
        sources("").into_iter().map(|(file, _)| file).filter(|file| !is_placed(file)).collect();
    assert_eq!(loose, [""; 0]);
}

#[test]
fn sql_stays_behind_the_traits() {
    let names_sql = |(file, text): &(String, String)| {
        let folders = ["destination/sql/", "destination/vendors/", "tests/"];
        let may = folders.iter().any(|folder| file.starts_with(folder));
        !may && (text.contains("destination::sql") || text.contains("super::sql"))
    };
    let wrong = sources("").into_iter().filter(names_sql).map(|(file, _)| file);
    assert_eq!(Vec::from_iter(wrong), [""; 0]);
}
