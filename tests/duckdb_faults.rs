//! A DuckDB file that is contended, on a full disk, read-only, or not a database at all.

use std::env::consts::DLL_SUFFIX;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::{
    Answer, Function, Record, Run, Sandbox, assert_mentions, event, lines, wait_for,
};

#[test]
fn eight_applies_at_once_on_one_new_file_all_succeed() {
    let sandbox = Sandbox::new();
    std::thread::scope(|scope| {
        for writer in 1..=8 {
            let (sandbox, name) = (&sandbox, format!("writer{writer}"));
            scope.spawn(move || {
                let own = Record::put(&name, writer).text(&name, "mine");
                sandbox
                    .apply(&[own, Record::put("shared", 10 + writer).text("by", &name)])
                    .exits(0);
            });
        }
    });
    let rows = sandbox.rows("Items");
    assert_eq!(rows.len(), 9);
    assert_eq!(rows[0]["by"], "writer8");
    assert!(rows[1..].iter().all(|row| row[row["id"].as_str().unwrap()] == "mine"));
}

/// Returns a command for `program` whose writes fail once a file has `blocks` blocks of 512 bytes.
fn with_little_room(sandbox: &Sandbox, program: &str, blocks: u32) -> Command {
    let mut command = sandbox.command("/bin/sh");
    let script = format!(r#"trap '' XFSZ; ulimit -f {blocks}; exec "$0" "$@""#);
    command.args(["-c", &script, program]);
    command
}

/// Returns a megabyte of records that do not compress.
fn bulky_records() -> Vec<Record> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = || (0..10_000).map(|_| random.alphanumeric()).collect::<String>();
    (1..=100).map(|n| Record::put(&n.to_string(), n).text("noise", &noise())).collect()
}

#[test]
fn a_full_disk_is_named_and_the_same_command_succeeds_once_there_is_room() {
    // The first limit is too small for the tables, and the second for the rows.
    for blocks in [32, 200] {
        let sandbox = Sandbox::new();
        sandbox.write("in.json", lines(&bulky_records()));
        let arguments = ["apply", "in.json", "--json"];
        let output = with_little_room(&sandbox, Sandbox::CLI, blocks).args(arguments).output();
        Run::from(output.unwrap()).exits(1).counts(0, 0, 100).logs(&["disk is full"]);
        sandbox.run(&arguments).exits(0).counts(100, 0, 0);
    }
}

#[test]
fn on_a_full_disk_the_function_acknowledges_nothing_and_loses_nothing() {
    let sandbox = Sandbox::new();
    sandbox.apply(&[Record::put("earlier", 1)]).exits(0);
    let mut function = Function::start(with_little_room(&sandbox, Function::PROGRAM, 200));
    for _attempt in 0..2 {
        assert_eq!(function.invoke(event(&bulky_records())), Answer::failed_at("1"));
    }
    assert_mentions(&function.output(), &["disk is full"]);
    drop(function);
    assert_eq!(sandbox.column("Items", "id"), json!(["earlier"]));
}

#[test]
fn a_file_whose_header_did_not_fit_on_the_disk_is_made_again() {
    let sandbox = Sandbox::new();
    sandbox.write("in.json", lines(&[Record::put("a", 1)]));
    let output = with_little_room(&sandbox, Sandbox::CLI, 12).args(["apply", "in.json"]).output();
    Run::from(output.unwrap()).exits(1).logs(&["disk is full"]);
    sandbox.run(&["apply", "in.json"]).exits(0);
    let whole = fs::read(sandbox.path(Sandbox::DATABASE)).unwrap();
    sandbox.write(Sandbox::DATABASE, &whole[..6000]);
    sandbox.run(&["apply", "in.json"]).exits(1).logs(&["cut short", "restore it"]);
}

/// Returns a command that runs `program` as a user other than root, since root ignores file permissions.
fn without_privileges(sandbox: &Sandbox, program: &str) -> Command {
    const NOBODY: u32 = 65534;
    if fs::metadata(sandbox.path("")).unwrap().uid() != 0 {
        return sandbox.command(program);
    }
    // `nobody` may be unable to reach the build folder, so the program is copied. `cp` keeps this process from holding
    // the copy open for writing while other tests fork, which would make it fail to run.
    let program = Path::new(program);
    let library = program.with_file_name(format!("libduckdb{DLL_SUFFIX}"));
    for file in [program, &library].into_iter().filter(|file| file.exists()) {
        let copy = sandbox.path("").join(file.file_name().unwrap());
        if !copy.exists() && fs::hard_link(file, &copy).is_err() {
            assert!(Command::new("cp").args([file, &copy]).status().unwrap().success());
        }
    }
    fs::set_permissions(sandbox.path(""), Permissions::from_mode(0o755)).unwrap();
    let mut command = sandbox.command(sandbox.path("").join(program.file_name().unwrap()));
    command.uid(NOBODY).gid(NOBODY);
    command
}

#[test]
fn a_read_only_file_is_named_acknowledges_nothing_and_can_still_be_shown() {
    let sandbox = Sandbox::new();
    sandbox.apply(&[Record::put("earlier", 1)]).exits(0);
    let batch = event(&[Record::put("later", 2)]);
    sandbox.write("in.json", batch.to_string());
    fs::set_permissions(sandbox.path(Sandbox::DATABASE), Permissions::from_mode(0o444)).unwrap();
    let run = |arguments: [&str; 3]| {
        Run::from(without_privileges(&sandbox, Sandbox::CLI).args(arguments).output().unwrap())
    };
    let cause = [Sandbox::DATABASE, "read-only"];
    run(["apply", "in.json", "--json"]).exits(1).counts(0, 0, 1).logs(&cause);

    let mut function = Function::start(without_privileges(&sandbox, Function::PROGRAM));
    assert_eq!(function.invoke(batch), Answer::failed_at("2"));
    assert_mentions(&function.output(), &cause);

    let rows = run(["show", "Items", "--json"]).exits(0).json();
    assert_eq!(json!([rows.len(), rows[0]["id"]]), json!([1, "earlier"]));
}

#[test]
fn a_file_that_is_not_a_database_is_left_as_it_is() {
    let notes = "my notes\n".repeat(5000);
    // The last name contains words of other errors, which must not change how this error is classified.
    for name in ["notes.txt", "notes.json", "out of memory, read-only.txt"] {
        let sandbox = Sandbox::new().with("DYNAMERGE_DESTINATION", &format!("duckdb:{name}"));
        sandbox.write(name, &notes);
        sandbox.apply(&[Record::put("a", 1)]).exits(1).counts(0, 0, 1).logs(&["not a DuckDB file"]);
        assert_eq!(fs::read_to_string(sandbox.path(name)).unwrap(), notes);
    }
}

#[test]
fn a_warm_function_rebuilds_a_dropped_table_whose_name_sounds_like_an_error() {
    let sandbox = Sandbox::new();
    let mut function = sandbox.function();
    let batch = |id, sequence| event(&[Record::put(id, sequence).table("Conflicts")]);
    assert_eq!(function.invoke(batch("a", 1)), Answer::committed());
    let open = || duckdb::Connection::open(sandbox.path(Sandbox::DATABASE)).ok();
    wait_for("the file to be free", open).execute_batch("DROP TABLE conflicts").unwrap();
    assert_eq!(function.invoke(batch("b", 2)), Answer::committed());
    drop(function);
    assert_eq!(sandbox.column("Conflicts", "id"), json!(["b"]));
}
