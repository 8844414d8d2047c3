//! `dynamerge init`, on tables as people design them. Every value that must not be printed says "private".

use serde_json::{Value, json};

use crate::support::dynamodb::{LOCAL, Table, unique_name};
use crate::support::values::{b, gzipped, typed};
use crate::support::{Run, Sandbox};

fn shop() -> Table {
    let table = Table::with_keys(LOCAL, &[("PK", "S"), ("SK", "S")]);
    let user = |n: u32| {
        json!({
            "PK": format!("USER#private{n}"), "SK": "PROFILE", "type": "user", "email": format!("private{n}@example.org"),
            "passwordHash": "private hash", "name": "private name", "address": {"city": "private city", "street": "private street"}, "isActive": n % 2,
            "createdAt": format!("2024-01-{:02}T09:30:00.000Z", n + 1), "visits": {format!("private{n}"): n},
        })
    };
    let order = |n: u32| {
        let line = |line| json!({"sku": format!("private{line}"), "qty": line + 1, "price": 2.5, "gift": line == 1});
        json!({
            "PK": format!("USER#private{}", n % 10), "SK": format!("ORDER#private{n}"), "type": "order", "status": "private",
            "total": 20 + n, "placedAt": 1_710_000_000_000_u64 + u64::from(n), "lines": (0..=n % 3).map(line).collect::<Value>(),
            "GSI1PK": "STATUS#private",
        })
    };
    let product = |n: u32| {
        let mut item = typed(json!({
            "PK": format!("PRODUCT#private{n}"), "SK": format!("PRODUCT#private{n}"), "type": "product", "stock": (n * 7).to_string(),
            "ean": "4006381333931", "specs": json!({"colour": "private"}).to_string(),
        }));
        item["tags"] = json!({"SS": ["private1", "private2"]});
        item
    };
    table
        .put_all((0..10).map(user).chain((0..30).map(order)).map(typed).chain((0..5).map(product)));
    table
}

/// Returns what `init` proposes. Asserts that it is repeatable, and loads the table with no rescued value or warning.
fn proposed(table: &Table) -> (String, Sandbox) {
    let (sandbox, name) = (table.sandbox(), &table.name);
    let Run { stdout: text, stderr, .. } = sandbox.run(&["init", name]);
    assert_eq!((stderr.as_str(), &text), ("", &sandbox.run(&["init", name]).exits(0).stdout));
    assert!(
        !text.to_lowercase().contains("private") && !sandbox.path(Sandbox::DATABASE).exists(),
        "{text}"
    );
    sandbox.write("proposed.toml", &text);
    let sandbox = sandbox.with("DYNAMERGE_CONFIG", "proposed.toml");
    let log = &sandbox.run(&["backfill", name]).exits(0).stderr.clone();
    assert!(!log.contains("WARN"), "{log}{text}");
    assert_eq!(sandbox.run(&["status", "--json"]).json()[0]["rescued"], 0, "{text}");
    sandbox.assert_verified(name);

    let is_setting = |line: &&str| line.contains(" = ") && !line.contains("Amplify");
    let uncommented: Vec<_> = text
        .lines()
        .map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line))
        .collect();
    let other = table.sandbox().with("DYNAMERGE_HASH_KEY", "another key that only tests use");
    other.run(&["backfill", name, "--config", &uncommented.join("\n")]).exits(0);
    (text.replace(name, "TABLE"), sandbox)
}

#[test]
fn a_shops_single_table_gets_views_that_dbt_can_join() {
    let table = shop();
    let (text, sandbox) = proposed(&table);
    insta::assert_snapshot!("shop", text);
    let root = env!("CARGO_MANIFEST_DIR");
    let mut dbt = sandbox.command(format!("{root}/.tools/dbt/bin/dbt"));
    dbt.arg("build").env("TARGET", &table.name).env("DBT_SEND_ANONYMOUS_USAGE_STATS", "false");
    for (name, folder) in [
        ("PROJECT_DIR", format!("{root}/tests/dbt")),
        ("PROFILES_DIR", format!("{root}/tests/dbt")),
    ] {
        dbt.env(format!("DBT_{name}"), folder);
    }
    dbt.env("DBT_TARGET_PATH", sandbox.path("target")).env("DBT_LOG_PATH", sandbox.path("logs"));
    Run::from(dbt.output().expect("dbt is installed; run `scripts/tool dbt`"))
        .exits(0)
        .prints(&["ERROR=0"]);
    let sums = sandbox.query("SELECT concat_ws(' ', count(*), sum(units)::float, sum(revenue)::float, min(first_day)) FROM revenue_by_user");
    assert_eq!(sums, ["10 100.0 250.0 2024-03-09"]);
}

#[test]
fn a_table_of_events_gets_its_times_and_its_payload() {
    let table = Table::with_keys(LOCAL, &[("deviceId", "S"), ("ts", "N")]);
    table.expire_by("removeAfter");
    table.put_all((0..60_u64).map(|n| {
        let mut item = typed(json!({
            "deviceId": format!("private{}", n % 4), "ts": 1_710_000_000_000 + n, "removeAfter": 4_000_000_000 + n,
            "type": if n % 2 == 0 { "private-a" } else { "private-b" }, "temperature": 20, "retries": n % 2, "ok": (n % 3 > 0).to_string(),
            "serial": 1_500_000_000 + n, "batch": format!("{}", 51_000 + n), "day": "2024-03-09", "clientIp": "private ip",
        }));
        item["payload"] = b(&gzipped(&json!({"note": "private", "email": "private@example.org"}).to_string()));
        item
    }));
    insta::assert_snapshot!("events", proposed(&table).0);
}

#[test]
fn an_amplify_table_gets_its_models_name() {
    let table = Table::named(LOCAL, format!("Todo-{}-dev", unique_name()), &[("id", "S")]);
    table.expire_by("_ttl");
    table.put_all((0..20_u64).map(|n| {
        let mut item = json!({
            "id": format!("private-{n}"), "__typename": "Todo", "name": "private", "priority": n % 3, "owner": "private::private",
            "createdAt": "2024-03-09T10:00:00.123Z", "updatedAt": "2024-03-10T10:00:00.123Z", "dueDate": "2024-04-01",
            "_version": n + 1, "_lastChangedAt": 1_710_000_000_123 + n,
        });
        if n == 0 {
            (item["_deleted"], item["_ttl"]) = (true.into(), 4_000_000_000_u64.into());
        }
        typed(item)
    }));
    insta::assert_snapshot!("amplify", proposed(&table).0);
}

#[test]
fn kinds_are_told_by_their_keys_alone() {
    let table = Table::with_keys(LOCAL, &[("pk", "S"), ("sk", "S")]);
    let items = (0..12).flat_map(|n| {
        let (customer, order) =
            (format!("customer#private{n}"), format!("ORDER#2024-01-{:02}#private{n}", n + 1));
        [
            json!({"pk": customer, "sk": "#META#", "nick": "private", "tier": "private"}),
            json!({"pk": customer, "sk": order, "status": "private"}),
            json!({"pk": customer, "sk": format!("{order}#ITEM#{n}"), "units": n}),
        ]
    });
    table.put_all(items.map(typed));
    let (text, sandbox) = proposed(&table);
    insta::assert_snapshot!("keys_alone", text);
    for view in ["customers", "orders", "items"] {
        assert_eq!(
            sandbox.query(&format!("SELECT count(*)::TEXT FROM {}_{view}", table.name)),
            ["12"]
        );
    }
}

#[test]
fn words_in_keys_that_are_data_are_not_printed() {
    for words in [["privatea", "privateb", "privatec"], ["PRIVATEA", "PRIVATEB", "PRIVATEC"]] {
        let table = Table::with_keys(LOCAL, &[("pk", "S"), ("sk", "S")]);
        let item = |(pk, sk): (&str, &str)| json!({"pk": pk, "sk": format!("{sk}#{pk}"), "kind": format!("x-{sk}"), "by": {pk: 1}, "at": 1});
        table.put_all(words.iter().flat_map(|pk| words.map(|sk| typed(item((pk, sk))))));
        proposed(&table);
    }
}

#[test]
fn several_tables_make_one_file_whatever_becomes_of_the_others() {
    let (full, empty) = (shop(), Table::create(LOCAL));
    // The file exists and is empty, as a shell leaves it for `> dynamerge.toml`.
    let sandbox = full.sandbox().with("DYNAMERGE_CONFIG", "dynamerge.toml");
    sandbox.write("dynamerge.toml", "");
    let run =
        sandbox.run(&["init", &full.name, "missing", &empty.name, &full.name, "--sample", "7"]);
    run.exits(1).logs(&["\"missing\"", "is empty"]).prints(&["a sample of 45 items"]);
    sandbox.write("dynamerge.toml", &run.stdout);
    for table in [&full, &empty] {
        sandbox.run(&["backfill", &table.name]).exits(0);
    }
    assert_eq!(sandbox.run(&["init", &full.name, "--json"]).exits(0).json()[0]["items"], 45);
    sandbox.run(&["init", &full.name, "--sample", "0"]).exits(2);
}

/// Each partition has 400 orders, and only then the other kinds.
#[test]
fn a_kind_is_sampled_wherever_it_sorts_in_a_long_partition() {
    let table = Table::with_keys(LOCAL, &[("PK", "S"), ("SK", "S")]);
    let kinds = [
        ("2024-", "at", 30),
        ("ORDER#", "total", 400),
        ("PAYMENT#", "cardNumber", 30),
        ("USER#", "passwordHash", 40),
    ];
    let of_tenant = |tenant: u32| {
        kinds.into_iter().flat_map(move |(prefix, attribute, count)| {
            let item = move |n: u32| json!({"PK": format!("TENANT#{tenant}"), "SK": format!("{prefix}{n:03}"), attribute: "x"});
            (0..count).map(item)
        })
    };
    // Only a read from the end finds this attribute, which the newest user alone has.
    let newest =
        |tenant| json!({"PK": format!("TENANT#{tenant}"), "SK": "USER#999", "apiKey": "x"});
    table.put_all((0..3).flat_map(of_tenant).chain((0..3).map(newest)).map(typed));
    let init = |size| {
        table
            .sandbox()
            .run(&["init", &table.name, "--sample", size, "--json"])
            .exits(0)
            .json()
            .remove(0)
    };
    for (size, read) in [("10", 1..400), ("1000", 1503..1504)] {
        let proposal = init(size);
        assert!(read.contains(&proposal["items"].as_u64().unwrap()), "{proposal}");
        let text = proposal["config"].as_str().unwrap();
        assert!(
            text.contains("\nexclude = [\"apiKey\", \"cardNumber\", \"passwordHash\"]"),
            "{text}"
        );
    }
}
